"""Chooses some settings of a new sweep from its training data.

The score and the loss must not reward the majority, and objects that lie in any orientation are aligned.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from pointsea import registry
from pointsea.data.class_counts import class_counts
from pointsea.data.dataset import Dataset
from pointsea.data.prepare import into_unit_sphere
from pointsea.ops.axes import aligned
from pointsea.settings import Flat

UNEVEN = 1.5  # classes are uneven if the commonest is more than this many times as common as the rarest

_COMPARED_CLOUDS, _COMPARED_POINTS = 64, 256
_ALIGNING_GAIN = 0.05  # the share of the points by which aligned shapes must agree better


def _frequencies(dataset: Dataset, per_point: bool) -> NDArray[np.float64]:
    """Return the share of each class that occurs outside the test split."""
    counts = class_counts(dataset, np.concatenate([dataset.splits["train"], dataset.splits["val"]]), per_point).sum(0)
    return np.asarray(counts[counts > 0] / counts.sum())


def label_agreement(dataset: Dataset) -> tuple[float, float]:
    """Return how well labels follow from positions alone: in the shapes as they lie, and once they are aligned.

    Each is the share of a training shape's points whose nearest point in another shape of its class has their label.
    """
    random = np.random.default_rng(0)
    samples = random.permutation(dataset.splits["train"])[:_COMPARED_CLOUDS]
    shapes = []
    for sample in samples[np.argsort(dataset.labels[samples], kind="stable")]:
        rows = random.integers(dataset.sizes[sample], size=_COMPARED_POINTS)
        xyz = torch.from_numpy(into_unit_sphere(dataset.xyz(sample)[rows]))
        forms = torch.stack([xyz, aligned(xyz, (0, len(xyz)))])
        shapes.append((dataset.labels[sample], forms, dataset.point_labels(sample)[rows]))
    agreeing, compared = np.zeros(2), 0
    for (category, forms, labels), (other_category, other_forms, other_labels) in pairwise(shapes):
        if category == other_category:
            nearest = torch.cdist(forms, other_forms).argmin(2).numpy()
            agreeing += ((other_labels[nearest] == labels) & (labels >= 0)).sum(1)
            compared += int((labels >= 0).sum())
    as_they_lie, once_aligned = agreeing / max(compared, 1)
    return float(as_they_lie), float(once_aligned)


def suited_settings(task: str, datasets: Mapping[str, Dataset]) -> Flat:
    """Return the `metric`, `balance` and `align` that suit a user's own data, where those are not the defaults.

    Args:
        task: The name of the sweep's task.
        datasets: The datasets that it retrains on, by name. If one is a built-in benchmark, nothing is changed.
    """
    has_protocol = any(registry.is_built_in("dataset", name) for name in datasets)  # a published one, which is kept
    if task not in ("classification", "parts", "scenes") or has_protocol:
        return {}
    if any(registry.load("task", task).lacks(dataset) for dataset in datasets.values()):
        return {}  # the sweep will be refused, with the reason
    frequencies = [_frequencies(dataset, task != "classification") for dataset in datasets.values()]
    is_uneven = any(shares.max(initial=0) > UNEVEN * shares.min(initial=1) for shares in frequencies)
    if task == "classification":
        return {"metric": "class_accuracy", "balance": "weights"} if is_uneven else {}
    if task == "scenes":
        return {"balance": "weights"} if is_uneven else {}
    gains = (after - before for before, after in map(label_agreement, datasets.values()))
    alignment: Flat = {"align": True} if min(gains) > _ALIGNING_GAIN else {}
    if any(len(dataset.about.classes) > 1 for dataset in datasets.values()):
        return alignment
    # Without categories, a shape may lack most labels, and `instance_miou` would score 1 for each that it lacks.
    has_majority = is_uneven and any(shares.max(initial=0) > 0.5 for shares in frequencies)
    return alignment | ({"metric": "miou", "balance": "weights"} if has_majority else {"metric": "accuracy"})

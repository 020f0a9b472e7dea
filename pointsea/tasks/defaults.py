"""Chooses the score and the loss of a new sweep from its training labels, so that neither rewards the majority."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pointsea import registry
from pointsea.data.class_counts import class_counts
from pointsea.data.dataset import Dataset
from pointsea.settings import Flat

UNEVEN = 1.5  # classes are uneven if the commonest is more than this many times as common as the rarest


def _is_built_in(name: str) -> bool:
    """Return whether a dataset comes with pointsea, and so has a published protocol to keep."""
    is_registered = name in registry.registered("dataset")
    return is_registered and type(registry.load("dataset", name)).__module__.startswith("pointsea.")


def _frequencies(dataset: Dataset, per_point: bool) -> NDArray[np.float64]:
    """Return the share of each class that occurs outside the test split."""
    counts = class_counts(dataset, np.concatenate([dataset.splits["train"], dataset.splits["val"]]), per_point).sum(0)
    return np.asarray(counts[counts > 0] / counts.sum())


def suited_settings(task: str, datasets: Mapping[str, Dataset]) -> Flat:
    """Return the `metric` and `balance` that suit a user's own data, where those differ from the task's defaults.

    Args:
        task: The name of the sweep's task.
        datasets: The datasets that it retrains on, by name. If one is a built-in benchmark, nothing is changed.
    """
    if task not in ("classification", "parts", "scenes") or any(map(_is_built_in, datasets)):
        return {}
    if any(registry.load("task", task).lacks(dataset) for dataset in datasets.values()):
        return {}  # the sweep will be refused, with the reason
    frequencies = [_frequencies(dataset, task != "classification") for dataset in datasets.values()]
    is_uneven = any(shares.max(initial=0) > UNEVEN * shares.min(initial=1) for shares in frequencies)
    if task == "classification":
        return {"metric": "class_accuracy", "balance": "weights"} if is_uneven else {}
    if task == "scenes":
        return {"balance": "weights"} if is_uneven else {}
    if any(len(dataset.about.classes) > 1 for dataset in datasets.values()):
        return {}
    # Without categories, a shape may lack most labels, and `instance_miou` would score 1 for each that it lacks.
    has_majority = is_uneven and any(shares.max(initial=0) > 0.5 for shares in frequencies)
    return {"metric": "miou", "balance": "weights"} if has_majority else {"metric": "accuracy"}

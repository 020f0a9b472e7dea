"""Counts how common each class is, quickly however large the dataset."""

import numpy as np
from numpy.typing import NDArray

from pointsea.data.dataset import Dataset
from pointsea.data.files.cloud import Ids

_COUNTED_POINTS = 2**21  # of all samples together
_FEWEST_POINTS = 256  # of one sample


def class_counts(dataset: Dataset, samples: Ids, per_point: bool) -> NDArray[np.float64]:
    """Return how much of each class each sample holds, as [samples, classes].

    Args:
        dataset: The dataset, as its source numbers the classes.
        samples: The samples to count in.
        per_point: Whether to count points by their labels, and not clouds by their classes. In a large dataset, the
            counts are estimated from evenly spaced rows.
    """
    counts = np.zeros((len(samples), len(dataset.about.point_classes if per_point else dataset.about.classes)))
    if not per_point:
        counts[np.arange(len(samples)), dataset.labels[samples]] = 1
        return counts
    assert dataset.targets is not None
    targets, most = np.asarray(dataset.targets), max(_FEWEST_POINTS, _COUNTED_POINTS // max(len(samples), 1))
    for row, start, stop in zip(counts, dataset.offsets[samples], dataset.offsets[samples + 1], strict=True):
        stride = -(-(stop - start) // most)
        row[:] = stride * np.bincount(targets[start:stop:stride] + 1, minlength=len(row) + 1)[1:]  # -1 is no label
    return counts

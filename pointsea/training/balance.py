"""Makes rare classes count in training, by weights in the loss or by drawing them more often."""

import numpy as np
from numpy.typing import NDArray

from pointsea.data.batch import Ids
from pointsea.data.class_counts import class_counts
from pointsea.data.dataset import Dataset


def class_weights(dataset: Dataset, samples: Ids, per_point: bool) -> NDArray[np.float32]:
    """Return each class's weight in the loss, [classes], such that the mean weight over `samples` is 1.

    A weight is the square root of the inverse of the class's frequency. The inverse itself lets a few rare clouds or
    points decide a whole step: on aneurysms, it gave a lower F1, and even a lower balanced accuracy.
    """
    counts = class_counts(dataset, samples, per_point).sum(0)
    # A class may be too rare to be among the points that were counted. It is then taken to be the rarest that was.
    weights = np.maximum(counts, counts[counts > 0].min(initial=counts.max() or 1)) ** -0.5
    return np.asarray(weights * (counts.sum() or 1) / (weights @ counts or 1), np.float32)


def sampling_chances(dataset: Dataset, samples: Ids, per_point: bool) -> NDArray[np.float64]:
    """Return the chance of drawing each entry of `samples`, in which a sample may be listed several times.

    It is the chance of getting that entry by choosing a class evenly, and then one of that class's clouds or points.
    """
    distinct, entries, repeats = np.unique(samples, return_inverse=True, return_counts=True)
    counts = class_counts(dataset, distinct, per_point)
    chances = ((counts / np.maximum(counts.sum(0), 1)).sum(1) / repeats)[entries]
    return chances / chances.sum() if chances.any() else np.full(len(samples), 1 / len(samples))


def resample(samples: Ids, chances: NDArray[np.float64], random: np.random.Generator) -> Ids:
    """Return as many samples as are given, in a random order, each within one of as often as its chance says."""
    order = random.permutation(len(samples))
    marks = (random.random() + np.arange(len(samples))) / len(samples)
    return random.permutation(samples[order[np.cumsum(chances[order])[:-1].searchsorted(marks, "right")]])

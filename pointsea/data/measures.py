"""An object's real size and its points' real heights, as inputs. Scaling into the unit sphere would hide both.

`size` is the logarithm of the object's radius, and is the same at each of its points. `height` is each point's height
above the object's lowest. Both are in the files' units, and are then standardised by the training samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointsea.data.dataset import Dataset
from pointsea.data.files.cloud import Floats
from pointsea.errors import InputError

MEASURES = ("size", "height")

_MEASURED_SAMPLES = 256  # that the means and deviations come from
_LEAST_SIZE_DEVIATION = 0.05  # if all objects are equally large, rounding errors must not be magnified


class Extent(NamedTuple):
    """Where a sample's stored points lie."""

    centre: Floats  # their mean, [3]
    radius: float  # the distance from there to the farthest, or 1 if they all coincide
    floor: float  # the height of the lowest
    scale: float  # the length, in the file's units, of one unit of theirs


def extent_of(dataset: Dataset, sample: int) -> Extent:
    """Return the extent of one sample."""
    centre = (xyz := dataset.xyz(sample)).mean(0, dtype=np.float64)
    radius, floor = np.linalg.norm(xyz - centre, axis=1).max() or 1, xyz[:, dataset.about.up_column].min()
    return Extent(centre, float(radius), float(floor), (dataset.scales and dataset.scales[sample]) or 1)


def check_real_sizes(dataset: Dataset, names: Sequence[str]) -> None:
    """Raise InputError if any measure is named, but the dataset's clouds were scaled by factors that it lacks."""
    if names and dataset.about.frame == "sphere" and not (dataset.scales and all(dataset.scales)):
        raise InputError(f"channels: {names[0]} needs clouds at their real size, but these come scaled to one size")


def _measure(name: str, heights: NDArray[np.float32], extent: Extent) -> Floats:
    """Return one measure of some points of a sample, [n], given their stored heights."""
    if name == "size":
        return np.full(len(heights), np.log(extent.radius * extent.scale))
    return (heights.astype(float) - extent.floor) * extent.scale


def measure_spreads(dataset: Dataset, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Return `About.measures`: the mean and standard deviation of each named measure, over some training samples."""
    check_real_sizes(dataset, names)
    train, spreads = dataset.splits["train"], {}
    for name in names:
        samples = np.random.RandomState(0).permutation(train)[:_MEASURED_SAMPLES]
        values = (_measure(name, dataset.xyz(n)[:, dataset.about.up_column], extent_of(dataset, n)) for n in samples)
        means, variances = np.array([(each.mean(), each.var()) for each in values]).T
        deviation = float(np.sqrt(variances.mean() + means.var()))
        spreads[name] = float(means.mean()), max(deviation, _LEAST_SIZE_DEVIATION) if name == "size" else deviation or 1
    return spreads


def measure_channels(
    spreads: dict[str, tuple[float, float]], heights: Sequence[NDArray[np.float32]], extents: Sequence[Extent]
) -> NDArray[np.float32]:
    """Return the standardised measures of a batch's points, [points of all clouds, measures].

    Args:
        spreads: `About.measures`.
        heights: For each cloud, its points' stored coordinates along the vertical.
        extents: The extent of the sample that each cloud comes from.
    """
    columns = [
        (np.concatenate([_measure(name, *cloud) for cloud in zip(heights, extents, strict=True)]) - mean) / deviation
        for name, (mean, deviation) in spreads.items()
    ]
    return np.stack(columns, 1, dtype=np.float32)

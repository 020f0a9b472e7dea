"""Subsamples a scene to one point in each voxel, builds a KD-tree of those, and keeps both in the dataset's cache.

The cache also keeps those points' heights above the ground, if a network asks for them.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import scipy
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from pointsea.data.dataset import Dataset
from pointsea.data.files.cloud import Ids
from pointsea.data.ground import ground_channels
from pointsea.ops.grid import grid_cells

# The file holds the tree's nodes as scipy lays them out in memory, so each release of scipy has its voxels.
_FOLDER = f"scenes-1-scipy{scipy.__version__}"
_GROUND_FOLDER = "ground-1"


class SceneIndex(NamedTuple):
    """The occupied voxels of a scene, each represented by its first point.

    Attributes:
        rows: The row of each voxel's first point in the scene, [voxels].
        tree: scipy's KD-tree of those points.
        classes: The voxels of each class that the scene has. It is empty for a scene without labels.
    """

    rows: Ids
    tree: Any
    classes: list[Ids]

    def around(self, centre: int, points: int) -> Ids:
        """Return the `points` voxels that are nearest to the voxel `centre`, nearest first."""
        return np.atleast_1d(self.tree.query(self.tree.data[centre], min(points, len(self.rows)))[1])


def index_points(xyz: NDArray[np.float32], voxel: float) -> tuple[SceneIndex, Ids]:
    """Return the index of [n, 3] points without labels, and each point's voxel, [n]."""
    from scipy.spatial import cKDTree

    cells = grid_cells(torch.from_numpy(np.array(xyz)), (0, len(xyz)), voxel)
    rows = cells.firsts.numpy()
    return SceneIndex(rows, cKDTree(xyz[rows], balanced_tree=False), []), cells.numbers.numpy()


def load_index(dataset: Dataset, sample: int, voxel: float) -> SceneIndex:
    """Return a sample's index from the dataset's cache. The first call on a machine builds it and stores it there."""
    if dataset.prepared is None or dataset.renumbered is not None:  # the cache knows only the stored labels
        return _build(dataset, sample, voxel)
    file = dataset.prepared / f"{_FOLDER}-voxel{voxel!r}" / f"{sample}.safetensors"
    return _from_arrays(_cached(file, lambda: _to_arrays(_build(dataset, sample, voxel))), dataset.xyz(sample))


def load_ground(dataset: Dataset, sample: int, voxel: float, rows: Ids) -> NDArray[np.float16]:
    """Return the `ground_channels` of a sample's voxels, whose `rows` its index has. They are cached as that is."""

    def compute() -> dict[str, NDArray[Any]]:
        return {"channels": ground_channels(dataset.xyz(sample)[rows], voxel, dataset.about.up_column)}

    if dataset.prepared is None:
        return compute()["channels"]
    folder = dataset.prepared / f"{_GROUND_FOLDER}-{dataset.about.up}-voxel{voxel!r}"
    return _cached(folder / f"{sample}.safetensors", compute)["channels"]


def _cached(file: Path, compute: Callable[[], dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """Return the arrays in a file. If it is missing or damaged, compute them and write it."""
    with suppress(FileNotFoundError, SafetensorError):
        return safetensors.numpy.load_file(file)
    arrays = compute()
    with suppress(OSError):  # a full or read-only cache costs only time
        _write(file, safetensors.numpy.save(arrays))
    return arrays


def _build(dataset: Dataset, sample: int, voxel: float) -> SceneIndex:
    """Index a sample, and sort its voxels by their labels if it has any."""
    index = index_points(dataset.xyz(sample), voxel)[0]
    if not dataset.about.point_classes:
        return index
    labels = dataset.point_labels(sample)[index.rows]
    return index._replace(classes=[np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])])


def _to_arrays(index: SceneIndex) -> dict[str, NDArray[Any]]:
    """Return an index as arrays, without the tree's copy of the points, which the dataset has already."""
    nodes, _, _, _, leaf_size, highest, lowest, order, *_ = index.tree.__getstate__()
    indices = {"rows": index.rows, "order": order} | {f"class{n:04d}": ids for n, ids in enumerate(index.classes)}
    tree = {"nodes": nodes.view(np.uint8), "leaf_size": np.array([leaf_size]), "highest": highest, "lowest": lowest}
    return tree | {name: values.astype(np.uint32) for name, values in indices.items()}


def _from_arrays(arrays: dict[str, NDArray[Any]], xyz: NDArray[np.float32]) -> SceneIndex:
    """Restore an index of the scene `xyz` without building its tree again."""
    from scipy.spatial import cKDTree

    rows, order = arrays["rows"].astype(np.int64), arrays["order"].astype(np.intp)
    points, tree = xyz.take(rows, axis=0).astype(np.float64), cKDTree.__new__(cKDTree)
    sizes, bounds = (*points.shape, arrays["leaf_size"].item()), (arrays["highest"], arrays["lowest"])
    tree.__setstate__((arrays["nodes"].view("S1"), points, *sizes, *bounds, order, None, None))
    return SceneIndex(rows, tree, [arrays[name] for name in sorted(arrays) if name.startswith("class")])


def _write(file: Path, content: bytes) -> None:
    """Write a file atomically, as other trials may read or write it at any moment."""
    file.parent.mkdir(exist_ok=True)  # but not its parents: an entry that was deleted must not seem to exist
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        (partial := Path(scratch, file.name)).write_bytes(content)
        os.replace(partial, file)

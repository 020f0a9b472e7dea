"""Reads clouds that are Python objects: arrays, tensors, the items of a torch `Dataset`, or PyG's `Data`.

Objects are known by their attributes, so neither torch nor PyG is imported.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pointsea.data.files.cloud import Cloud, Column
from pointsea.data.files.names import NORMALS, XYZ
from pointsea.errors import InputError


@dataclass(frozen=True)
class Item:
    """The arrays of one cloud, as the user gave them.

    Attributes:
        points: [points, 3 + columns], with x, y and z first. The other columns have no names yet.
        normals: [points, 3], if they came as an attribute of their own.
        faces: A mesh's triangles, [triangles, 3].
        labels: Whatever else came with it, which may be its class, a label for each point, or both.
    """

    points: Column
    normals: Column | None = None
    faces: Column | None = None
    labels: tuple[Any, ...] = ()

    def cloud(self, channels: Sequence[str]) -> Cloud:
        """Return the cloud whose columns after x, y and z are `channels`. With none, those columns are left out.

        Raises:
            ValueError: The names do not fit the columns, or no point is valid.
        """
        if channels and len(channels) != (found := self.points.shape[1] - 3):
            raise ValueError(f"it has {found} columns after x, y and z, which cannot be {', '.join(channels)}")
        columns = list(zip((*XYZ, *channels), self.points.T, strict=False))
        if self.normals is not None:
            columns += zip(NORMALS, self.normals.T, strict=True)
        return Cloud.from_columns(columns, self.faces)


def as_array(values: Any) -> Column:
    """Return a tensor on any device, or anything that NumPy takes, as an array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values  # bfloat16
    array = np.asarray(values)
    is_text = array.dtype.kind in "OT" and all(isinstance(value, str) for value in array.flat)  # as pandas keeps it
    return np.array(array.tolist(), str) if is_text else array


def _table(values: Any, what: str, columns: int | None = None, rows: int | None = None) -> Column:
    """Return a table of numbers, or raise ValueError. A single column may be given as [rows]."""
    array = as_array(values)
    table = array[:, None] if array.ndim == 1 and rows else array
    fits = table.ndim == 2 and table.shape == (rows or len(table), columns or table.shape[1])
    if not fits or table.dtype.kind not in "fiub":
        wanted = f"[{rows or 'points'}, {columns or 'columns'}]"
        raise ValueError(f"its {what} must be numbers of shape {wanted}, not {array.dtype} of shape {array.shape}")
    return table


def _attribute(item: Any, *names: str) -> Any:
    """Return the first of these attributes, or keys of a dict, that is not None."""
    values = (item.get(name) if isinstance(item, Mapping) else getattr(item, name, None) for name in names)
    return next((value for value in values if value is not None), None)


def has_attributes(item: Any) -> bool:
    """Return whether an object holds one cloud under names, as PyG's `Data` does, and is no collection of those."""
    return isinstance(item, Mapping) or (hasattr(item, "to_dict") and hasattr(item, "pos"))


def _read_attributes(item: Any) -> Item:
    """Read an object with PyG's names. Its transforms call normals `normal` or `norm`."""
    if (positions := _attribute(item, "pos")) is None:
        raise ValueError("it has no `pos` with its points")
    if (batch := _attribute(item, "batch")) is not None and as_array(batch).any():
        raise ValueError("it is a batch of several clouds: give the dataset, not its DataLoader")
    points = _table(positions, "pos", columns=3)
    features, normals, faces = _attribute(item, "x"), _attribute(item, "normal", "norm"), _attribute(item, "face")
    return Item(
        points if features is None else np.hstack([points, _table(features, "x", rows=len(points))]),
        None if normals is None else _table(normals, "normals", columns=3, rows=len(points)),
        None if faces is None else _table(faces, "face", rows=3).T,
        tuple(label for name in ("y", "category") if (label := _attribute(item, name)) is not None),
    )


def read_item(item: Any) -> Item:
    """Return the arrays of one cloud.

    Args:
        item: An array or a tensor of [points, 3 or more]. Or PyG's `Data`, or a dict with its keys: `pos`, and any of
            `x`, `normal`, `face`, `y` and `category`. Or a tuple of one of these and its labels.

    Raises:
        ValueError: It is none of these. The message reads on from the cloud's name and a colon.

    Example:
        >>> item = read_item((np.zeros((100, 3)), "chair"))
        >>> item.points.shape, item.labels
        ((100, 3), ('chair',))
    """
    if has_attributes(item):
        return _read_attributes(item)
    if isinstance(item, tuple | list) and item and (has_attributes(item[0]) or as_array(item[0]).ndim > 1):
        first = read_item(item[0])
        return replace(first, labels=first.labels + tuple(item[1:]))
    points = _table(item, "points")
    if points.shape[1] < 3 or (points.shape[1] > len(points) and points.shape[1] > 16):
        raise ValueError(f"its shape is {points.shape}, and must be [points, 3 or more]: does it need transposing?")
    return Item(points)


def each_item(collection: Any) -> Iterator[Any]:
    """Return the items of a list, an array, a torch or PyG dataset, or any other iterable, one at a time.

    Raises:
        InputError: It is one cloud, a path or no collection at all.
    """
    # A torch Dataset has no __iter__, and need not raise IndexError at its end.
    is_indexed = hasattr(collection, "__getitem__") and hasattr(collection, "__len__")
    is_one = has_attributes(collection) or isinstance(collection, str | bytes | os.PathLike)
    if is_one or getattr(collection, "ndim", None) == 2 or not (is_indexed or isinstance(collection, Iterable)):
        shape = f" of shape {tuple(collection.shape)}" if hasattr(collection, "shape") else ""
        wanted = "a list of clouds, an array of [clouds, points, 3 or more], or a dataset"
        raise InputError(f"expected {wanted}, not {type(collection).__name__}{shape}")
    if isinstance(collection, Iterable):
        return iter(collection)
    return (collection[index] for index in range(len(collection)))


@contextmanager
def naming_faults(name: str) -> Iterator[None]:
    """Turn a ValueError in the block into an InputError that names the cloud."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"cloud {name}: {error}") from None

"""NumPy's .npy and .npz. Neither may hold pickles."""

import math
import zipfile
from collections.abc import Sequence
from io import BytesIO
from typing import IO

import numpy as np

from pointsea.data.files.cloud import COLOURS, MAX_BYTES, NORMALS, XYZ, Cloud, Column, field_name, name_columns

_COORDINATES = ("points", "xyz", "pos", "coord", "coords", "vertices", "pointcloud", "pc", "data", "arr_0")
_TRIPLES = dict.fromkeys(("normal", "normals"), NORMALS)
_TRIPLES |= dict.fromkeys(("rgb", "color", "colors", "colour", "colours"), COLOURS)


def load_array(stream: IO[bytes], size: int) -> Column:
    """`size` is the stream's. NumPy would take all the memory that a header asks for."""
    formats = np.lib.format
    read_header = (
        formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    )
    shape, _, kind = read_header(stream)
    if kind.hasobject:
        raise ValueError("it holds pickled objects, which could run code: save a plain array")
    if math.prod(shape) * kind.itemsize > size - stream.tell():
        raise ValueError(f"its header promises an array of shape {shape}, but it has {size:,} bytes")
    stream.seek(0)
    return formats.read_array(stream, allow_pickle=False)


def array_columns(array: Column, names: Sequence[str] = ()) -> list[tuple[str, Column]]:
    if array.dtype.names:
        return [(name, array[name].reshape(-1)) for name in array.dtype.names if array[name].size == array.size]
    if array.ndim != 2 or array.dtype.kind not in "fiu" or (array.shape[1] > 64 and array.shape[1] > len(array)):
        raise ValueError(f"it is {array.dtype} of shape {array.shape}, not numbers of shape (points, 3 or more)")
    if len(array) == 0:
        raise ValueError("it has no points")
    return name_columns(list(array.T), names)


def read_npy(content: bytes, columns: Sequence[str] = ()) -> Cloud:
    return Cloud.from_columns(array_columns(load_array(BytesIO(content), len(content)), columns))


def read_npz(content: bytes, names: Sequence[str] = ()) -> Cloud:
    """One array holds the points. Every other that has a row a point gives fields."""
    with zipfile.ZipFile(BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to over the limit of {MAX_BYTES // 2**30} GiB")
        arrays = {
            field_name(member.filename.removesuffix(".npy")): load_array(archive.open(member), member.file_size)
            for member in archive.infolist()
        }
    keys = [key for key in _COORDINATES if key in arrays] or (list(arrays) if len(arrays) == 1 else [])
    if len(keys) != 1 and not arrays.keys() >= set(XYZ):
        raise ValueError(f"it must have one array named points or xyz, but has {', '.join(arrays) or 'none'}")
    columns = array_columns(arrays.pop(keys[0]), names) if len(keys) == 1 else []
    count = len(columns[0][1] if columns else arrays["x"])
    for key, array in arrays.items():
        if array.ndim in (1, 2) and len(array) == count:
            table = array.reshape(count, -1).T
            own = _TRIPLES.get(key, ()) if len(table) == 3 else [key] * (len(table) == 1)
            columns += zip(own or [f"{key}{n}" for n in range(len(table))], table, strict=True)
        elif array.size > 1 and key != "faces" and (key in _TRIPLES or "label" in key):
            raise ValueError(f"it has {count:,} points, but its {key} have shape {array.shape}")
    return Cloud.from_columns(columns)

"""The contents of one file, under the same field names whatever its format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

MAX_POINTS = 100_000_000
MAX_BYTES = 8 * 2**30

XYZ, NORMALS, COLOURS = ("x", "y", "z"), ("nx", "ny", "nz"), ("red", "green", "blue")

Column = NDArray[Any]

_ALIASES = {
    **dict(zip(("easting", "northing", "elevation"), XYZ, strict=True)),
    **{f"{word}{axis}": axis for axis in XYZ for word in ("pos_", "position_", "point_", "coord_")},
    **{f"normal{gap}{axis}": f"n{axis}" for axis in XYZ for gap in ("", "_")},
    **{alias: name for name in COLOURS for alias in (name[0], f"{name[0]}f", f"diffuse_{name}")},
    **dict.fromkeys(("i", "remission"), "intensity"),
}


def field_name(text: str) -> str:
    """`//X (m)` is x, and CloudCompare's `scalar_Label` is label."""
    name = re.sub(r"\W+", "_", re.sub(r"[(\[].*", "", text).lower()).strip("_").removeprefix("scalar_")
    return _ALIASES.get(name, name)


def check_count(promised: int, found: int | None = None) -> None:
    """Of a header's number of points: first alone, before any memory is taken, then against what was read."""
    if promised > MAX_POINTS:
        raise ValueError(f"its header promises {promised:,} points, and the limit is {MAX_POINTS:,} a file")
    if found is not None and found != promised:
        raise ValueError(f"its header promises {promised:,} points, but it holds {found:,}")


@dataclass(frozen=True)
class Cloud:
    xyz: NDArray[np.float64]  # [n, 3], as in the file: survey coordinates need every digit
    fields: dict[str, Column]  # each [n]
    faces: NDArray[np.int64] | None = None  # [m, 3], if it is a mesh

    @classmethod
    def from_columns(cls, columns: Iterable[tuple[str, Column]], faces: NDArray[np.int64] | None = None) -> Self:
        fields: dict[str, Column] = {}
        for number, (text, values) in enumerate(columns, start=1):
            name = field_name(text) or f"column{number}"
            if name in fields and name in XYZ:
                raise ValueError(f"it has two fields for {name}")
            fields[f"{name}_{number}" if name in fields else name] = values
        if not fields.keys() >= set(XYZ):
            raise ValueError(f"it has no x, y and z among its fields ({', '.join(fields)})")
        for axis in XYZ:
            if fields[axis].dtype.kind not in "fiu":
                raise ValueError(f"its {axis} holds text, such as {str(fields[axis][0])!r}")
        xyz = np.stack([fields.pop(axis) for axis in XYZ], 1, dtype=np.float64)
        if not 0 < len(xyz) <= MAX_POINTS:
            raise ValueError(f"it has over {MAX_POINTS:,} points" if len(xyz) else "it has no points")
        if not np.isfinite(xyz).all():
            raise ValueError(f"point {np.isfinite(xyz).all(1).argmin() + 1:,} has a NaN or infinite coordinate")
        if faces is not None and len(faces) and not 0 <= faces.min() <= faces.max() < len(xyz):
            raise ValueError(f"a face uses a vertex that is not among its {len(xyz):,}")
        return cls(xyz, fields, faces if faces is not None and len(faces) else None)

    def colours(self) -> NDArray[np.float32]:
        """[n, 3] from 0 to 1. Files have 16 bits, 8 bits (also in LAS's 16-bit fields) or fractions."""
        colours = np.stack([self.fields[name] for name in COLOURS], 1, dtype=np.float32, casting="unsafe")
        return colours / np.float32(65535 if colours.max() > 255 else 255 if colours.max() > 1 else 1)


def describe_cloud(cloud: Cloud) -> dict[str, Any]:
    bounds = {"min": cloud.xyz.min(0).tolist(), "max": cloud.xyz.max(0).tolist()}
    return {
        "points": len(cloud.xyz),
        **bounds,
        "faces": 0 if cloud.faces is None else len(cloud.faces),
        "fields": list(cloud.fields),
    }


def name_columns(columns: list[Column], given: Iterable[str] = ()) -> list[tuple[str, Column]]:
    """For a table without a header: x, y and z, then `given` names or, by their values, normals and colours."""
    names = list(given)
    if len(names) == len(columns) + 1 and "label" in names:  # a file to predict has none yet
        names.remove("label")
    if names and len(names) != len(columns):
        raise ValueError(f"it has {len(columns)} columns, not the {len(names)} of {', '.join(names)}")
    if len(columns) < 3:
        raise ValueError(f"it has {len(columns)} columns, and needs x, y and z")
    first = columns[0]
    if not names and len(columns) > 3 and len(first) > 4 and _are_numbers([first]) and _counts_up(first):
        raise ValueError("its first column counts up like an id: add a header that names x, y and z")
    names = names or list(XYZ)
    while len(names) < len(columns):
        triple = columns[len(names) : len(names) + 3]
        # Leica's order, x y z intensity r g b, would otherwise take the intensity for red.
        is_intensity = len(names) == 3 and len(columns) == 7 and _are_colours(columns[4:]) and not _are_colours(triple)
        if NORMALS[0] not in names and _are_normals(triple):
            names += NORMALS
        elif COLOURS[0] not in names and _are_colours(triple):
            names += COLOURS
        else:
            names.append("intensity" if is_intensity else f"column{len(names) + 1}")
    return list(zip(names, columns, strict=True))


def _counts_up(column: Column) -> bool:
    return column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _are_numbers(columns: list[Column]) -> bool:
    return all(column.dtype.kind in "fiu" for column in columns)


def _are_normals(triple: list[Column]) -> bool:
    if len(triple) < 3 or not _are_numbers(triple):
        return False
    lengths = np.linalg.norm(np.stack([column[:1000] for column in triple], dtype=np.float64), axis=0)
    return bool(np.mean(abs(lengths - 1) < 0.02) > 0.9)  # a few normals are often zero


def _are_colours(triple: list[Column]) -> bool:
    if len(triple) < 3 or not _are_numbers(triple):
        return False
    return all(own.min() >= 0 and own.max() <= 255 and (own[:1000] % 1 == 0).all() for own in triple)

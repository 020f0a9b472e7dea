"""PLY, OBJ, OFF and STL. Vertices keep the file's order, and nothing is dropped unseen.

trimesh reads the binary forms. Rows of text go through pyarrow, as trimesh would pass over broken ones in silence.
"""

import io
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pointsea.data.files.cloud import COLOURS, XYZ, Cloud, Column, check_count
from pointsea.data.files.text import plain_lines, read_table

Faces = NDArray[np.int64]

_STL_HEADER, _STL_FACE = 84, 50  # bytes


def _rows(content: bytes) -> list[bytes]:
    content = plain_lines(content)
    content = re.sub(rb"#[^\n]*", b"", content) if b"#" in content else content
    return list(filter(None, map(bytes.strip, content.split(b"\n"))))


def _columns(rows: list[bytes]) -> list[Column]:
    """Of rows that are all numbers."""
    if not rows:
        raise ValueError("it has no points")
    above, columns = read_table(b"\n".join(rows))
    if above or any(column.dtype.kind != "f" for column in columns):
        raise ValueError(f"{rows[0].decode(errors='replace')[:60]!r} is not a row of numbers")
    return columns


def _triangles(polygons: Any) -> Faces:
    """[faces, corners] as fans, face after face."""
    polygons = np.asarray(polygons).astype(np.int64)
    return polygons[:, [[0, n, n + 1] for n in range(1, polygons.shape[1] - 1)]].reshape(-1, 3)


def _faces(rows: list[bytes], count_at: int | None) -> Faces | None:
    """Each row has its number of corners in column `count_at` and then those, or else corners alone."""
    if not rows:
        return None
    first = 0 if count_at is None else count_at + 1
    with suppress(ValueError):  # most meshes have one kind of face, and are one table
        table = np.stack(_columns(rows), 1)
        corners = table.shape[1] if count_at is None else int(table[0, count_at])
        if 3 <= corners <= table.shape[1] - first and (count_at is None or (table[:, count_at] == corners).all()):
            return _triangles(table[:, first : first + corners])
    triangles = []
    for number, cells in enumerate(map(bytes.split, rows), start=1):
        promised = len(cells) if count_at is None else int(cells[count_at])
        own = list(map(int, cells[first : first + promised]))
        if len(own) < max(3, promised):
            raise ValueError(f"face {number:,} has {len(own)} corners, not {max(3, promised)}")
        triangles += [(own[0], a, b) for a, b in pairwise(own[1:])]
    return np.array(triangles)


def read_off(content: bytes) -> Cloud:
    rows = _rows(content)
    head = b"\n".join(rows[:2])
    counts = re.search(rb"OFF\s*(\d+)\s+(\d+)", head)  # ModelNet40 glues the counts to the keyword
    if counts is None:
        raise ValueError("it has no OFF header with vertex and face counts")
    vertices, faces, rows = int(counts[1]), int(counts[2]), rows[head.count(b"\n", 0, counts.end()) + 1 :]
    check_count(vertices)
    if len(rows) != vertices + faces:
        raise ValueError(
            f"its header promises {vertices:,} vertices and {faces:,} faces, but {len(rows):,} rows follow"
        )
    return Cloud.from_columns(zip(XYZ, _columns(rows[:vertices]), strict=False), _faces(rows[vertices:], 0))


def read_obj(content: bytes) -> Cloud:
    rows = _rows(plain_lines(content).replace(b"\\\n", b" ").replace(b"\t", b" "))
    columns = _columns([row[2:] for row in rows if row[:2] == b"v "])
    text = b"\n".join(row[2:] for row in rows if row[:2] == b"f ")
    text = re.sub(rb"/\S*", b"", text) if b"/" in text else text  # texture and normal numbers
    faces = _faces(text.split(b"\n") if text else [], None)
    if faces is not None and faces.min() < 0:  # counted back from the vertices so far
        kinds = np.array([row[:2] for row in rows])
        so_far = np.cumsum(kinds == b"v ")[kinds == b"f "].repeat([len(row.split()) - 2 for row in text.split(b"\n")])
        faces = np.where(faces < 0, faces + so_far[:, None] + 1, faces)
    names = XYZ + COLOURS if len(columns) == 6 else XYZ
    return Cloud.from_columns(zip(names, columns, strict=False), None if faces is None else faces - 1)


def read_stl(content: bytes) -> Cloud:
    """Its points are the distinct corners, in the order of their first use."""
    promised = int.from_bytes(content[_STL_HEADER - 4 : _STL_HEADER], "little")
    if len(content) == _STL_HEADER + promised * _STL_FACE and promised:
        from trimesh.exchange.stl import load_stl_binary

        corners = load_stl_binary(io.BytesIO(content))["vertices"]
    else:
        if b"\0" in content or not re.match(rb"(?i)\s*solid", content := plain_lines(content)):
            raise ValueError(f"its header promises {promised:,} faces, but it has {len(content):,} bytes")
        rows = _rows(content.lower())
        if not rows[-1].startswith(b"endsolid"):
            raise ValueError("it does not end with endsolid: is it truncated?")
        corners = np.stack(_columns([row[6:] for row in rows if row[:6] == b"vertex"]), 1)
        if corners.shape != (3 * sum(row[:5] == b"facet" for row in rows), 3):
            raise ValueError("its facets do not each have three corners")
    corners = np.ascontiguousarray(corners + 0.0)  # -0 is 0
    keys = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(corners[0].nbytes), len(corners), [None, pa.py_buffer(corners)]
    )
    numbers = keys.dictionary_encode().indices.to_numpy().astype(np.int64)
    distinct = np.empty((numbers.max() + 1, 3))
    distinct[numbers] = corners
    return Cloud.from_columns(zip(XYZ, distinct.T, strict=True), numbers.reshape(-1, 3))


def _ply_text(body: bytes, counts: dict[bytes, int], properties: dict[bytes, list[list[bytes]]]) -> Cloud:
    """In float64: text has as many digits as it shows, whatever type its header gives."""
    rows, start, parts = _rows(body), 0, {}
    if len(rows) != sum(counts.values()):
        raise ValueError(f"its header promises {sum(counts.values()):,} rows, but {len(rows):,} follow")
    for element, count in counts.items():
        parts[element], start = rows[start : start + count], start + count
    names, columns = [words[-1].decode() for words in properties[b"vertex"]], _columns(parts[b"vertex"])
    if len(names) != len(columns):
        raise ValueError(f"its header names {len(names)} properties of a vertex, but its rows have {len(columns)}")
    count_at = next((n for n, words in enumerate(properties.get(b"face", ())) if words[1] == b"list"), 0)
    return Cloud.from_columns(zip(names, columns, strict=True), _faces(parts.get(b"face", []), count_at))


def _ply_binary(content: bytes) -> Cloud:
    from trimesh.exchange.ply import load_ply

    try:
        loaded = load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)
    except ValueError as error:
        if "unexpected length" in str(error):
            raise ValueError("its size is not what its header promises: is it truncated?") from None
        raise
    vertices, faces = loaded["metadata"]["_ply_raw"]["vertex"]["data"], loaded.get("faces")
    columns = ((name, vertices[name]) for name in vertices.dtype.names if not vertices.dtype[name].names)
    return Cloud.from_columns(columns, None if faces is None else _triangles(faces))


def read_ply(content: bytes) -> Cloud:
    end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", content[: 2**20])
    header = [row for row in _rows(content[: end.end() if end else 0]) if not row.startswith((b"comment", b"obj_info"))]
    counts, properties = dict[bytes, int](), dict[bytes, list[list[bytes]]]()
    for words in map(bytes.split, header):
        if words[0] == b"element":
            counts[words[1]], properties[words[1]] = int(words[2]), []
        elif words[0] == b"property":
            properties[next(reversed(counts))].append(words)
    if end is None or b"vertex" not in counts:
        raise ValueError("it has no PLY header with a vertex element")
    check_count(counts[b"vertex"])
    if not {axis.encode() for axis in XYZ} <= {words[-1] for words in properties[b"vertex"]}:
        raise ValueError("it has no x, y and z among its properties")
    if b"ascii" in header[1]:
        return _ply_text(content[end.end() :], counts, properties)
    return _ply_binary(b"\n".join([*header, memoryview(content)[end.end() :]]))

"""PLY, OBJ, OFF and STL, through trimesh. Vertices keep the file's order, and nothing is dropped unseen."""

import io
import re
from typing import Any

import numpy as np
import trimesh
from trimesh.exchange.ply import load_ply

from pointsea.data.files.cloud import XYZ, Cloud, check_count
from pointsea.data.files.text import plain_lines, read_table

_STL_HEADER, _STL_FACE = 84, 50  # bytes


def _rows(content: bytes) -> list[bytes]:
    return [row for line in re.sub(rb"#[^\n]*", b"", plain_lines(content)).split(b"\n") if (row := line.strip())]


def _load(rows: list[bytes], kind: str) -> Any:
    return trimesh.load_mesh(io.BytesIO(b"\n".join([*rows, b""])), file_type=kind, process=False, maintain_order=True)


def _cloud(vertices: Any, faces: Any) -> Cloud:
    return Cloud.from_columns(zip(XYZ, np.reshape(vertices, (-1, 3)).T, strict=True), np.asarray(faces))


def _check_faces(rows: list[bytes]) -> None:
    for number, face in enumerate(map(bytes.split, rows), start=1):
        if len(face) <= int(face[0]):  # trimesh would drop it
            raise ValueError(f"face {number} has fewer corners than the {int(face[0])} that it promises")


def read_off(content: bytes) -> Cloud:
    text = b"\n".join(_rows(content))
    counts = re.search(rb"OFF\s*(\d+)\s+(\d+)", text)  # ModelNet40 glues the counts to the keyword
    if counts is None:
        raise ValueError("it has no OFF header with vertex and face counts")
    vertices, faces, rows = int(counts[1]), int(counts[2]), text[counts.end() :].split(b"\n")[1:]
    check_count(vertices)
    if len(rows) != vertices + faces:
        raise ValueError(
            f"its header promises {vertices:,} vertices and {faces:,} faces, but {len(rows):,} rows follow"
        )
    _check_faces(rows[vertices:])
    xyz = np.stack(read_table(b"\n".join(rows[:vertices]))[1][:3], 1)
    blanks = [b"0 0 0"] * vertices  # trimesh only has to triangulate
    return _cloud(
        xyz, _load([b"OFF", b"%d %d 0" % (vertices, faces), *blanks, *rows[vertices:]], "off").faces if faces else []
    )


def read_obj(content: bytes) -> Cloud:
    # With materials or texture corners, trimesh would split the mesh and repeat vertices.
    rows = [b" ".join(row.split()) for row in _rows(plain_lines(content).replace(b"\\\n", b" "))]
    vertices, faces = [], []
    for row in rows:
        if row.startswith(b"v "):
            vertices.append(row[2:])
        elif row.startswith(b"f "):
            corners = [int(corner.partition(b"/")[0]) for corner in row.split()[1:]]
            if len(corners) < 3:
                raise ValueError(f"the face {row.decode()!r} has fewer than three corners")
            faces.append([corner - 1 if corner >= 0 else len(vertices) + corner for corner in corners])
    if not vertices:
        raise ValueError("it has no vertices")
    columns = read_table(b"\n".join(vertices))[1]
    names = (*XYZ, "red", "green", "blue") if len(columns) == 6 else XYZ
    triangles = trimesh.geometry.triangulate_quads(faces) if faces else None
    return Cloud.from_columns(zip(names, columns, strict=False), triangles)


def read_stl(content: bytes) -> Cloud:
    """Its points are the distinct corners, in the order of their first use."""
    promised = int.from_bytes(content[_STL_HEADER - 4 : _STL_HEADER], "little")
    if len(content) != _STL_HEADER + promised * _STL_FACE:
        if b"\0" in content or not re.match(rb"(?i)\s*solid", content := plain_lines(content)):
            raise ValueError(f"its header promises {promised:,} faces, but it has {len(content):,} bytes")
        if not re.search(rb"(?i)endsolid[^\n]*\s*\Z", content):
            raise ValueError("it does not end with endsolid: is it truncated?")
        content = re.sub(rb"(?i)solid[^\n]*", b"solid", content)  # names may be in any encoding
    corners = trimesh.load_mesh(io.BytesIO(content), file_type="stl", process=False).triangles.reshape(-1, 3)
    _, firsts, numbers = np.unique(corners, axis=0, return_index=True, return_inverse=True)
    return _cloud(corners[np.sort(firsts)], firsts.argsort().argsort()[numbers].reshape(-1, 3))


def read_ply(content: bytes) -> Cloud:
    end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", content[: 2**20])
    header = [row for row in _rows(content[: end.end() if end else 0]) if not row.startswith((b"comment", b"obj_info"))]
    counts = {row.split()[1]: int(row.split()[2]) for row in header if row.startswith(b"element")}
    if end is None or b"vertex" not in counts:
        raise ValueError("it has no PLY header with a vertex element")
    check_count(counts[b"vertex"])
    if not {axis.encode() for axis in XYZ} <= {row.split()[-1] for row in header if row.startswith(b"property")}:
        raise ValueError("it has no x, y and z among its properties")
    text, body = b"\n".join([*header, b""]), content[end.end() :]
    if b"ascii" in header[1]:
        rows = _rows(body)
        if len(rows) != sum(counts.values()):
            raise ValueError(f"its header promises {sum(counts.values()):,} rows, but {len(rows):,} follow")
        # Text has as many digits as it shows, whatever type its header gives.
        text, body = re.sub(rb"property float(32)? ", b"property double ", text), b"\n".join(rows)
        if list(counts)[:2] == [b"vertex", b"face"] and re.search(rb"element face \d+\nproperty list", text):
            _check_faces(rows[counts[b"vertex"] :][: counts[b"face"]])
        if next(iter(counts)) == b"vertex" and rows:
            read_table(b"\n".join(rows[: counts[b"vertex"]]))  # trimesh would stop silently at a bad number
    try:
        loaded = load_ply(io.BytesIO(text + body), fix_texture=False, skip_materials=True)
    except ValueError as error:
        if "unexpected length" in str(error):
            raise ValueError("its size is not what its header promises: is it truncated?") from None
        raise
    vertex = loaded["metadata"]["_ply_raw"]["vertex"]
    if not counts[b"vertex"]:
        raise ValueError("it has no points")
    columns = ((name, np.asarray(vertex["data"][name]).reshape(counts[b"vertex"], -1)) for name in vertex["properties"])
    faces = None if loaded.get("faces") is None else trimesh.geometry.triangulate_quads(loaded["faces"])
    return Cloud.from_columns(((name, values[:, 0]) for name, values in columns if values.shape[1] == 1), faces)

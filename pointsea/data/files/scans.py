"""The scanners' formats: LAS and LAZ through laspy, PCD through pypcd4, and KITTI's .bin."""

import io
import re
import struct

import laspy
import lazrs
import numpy as np
from pydantic import ValidationError
from pypcd4 import MetaData, PointCloud

from pointsea.data.files.cloud import COLOURS, XYZ, Cloud, Column, check_count
from pointsea.data.files.text import plain_lines, read_table
from pointsea.errors import describe

_LAS_CHUNK = 1_000_000


def open_las(content: bytes) -> laspy.LasData:
    try:
        with laspy.open(content) as reader:
            header = reader.header
            check_count(header.point_count)
            if not header.are_points_compressed:
                room = max(0, len(content) - header.offset_to_point_data) // header.point_format.size
                check_count(header.point_count, min(header.point_count, room))
            # In chunks, so that a false count fails before its memory is taken.
            chunks = [chunk.array for chunk in reader.chunk_iterator(_LAS_CHUNK)]
    except (laspy.LaspyException, lazrs.LazrsError) as error:
        raise ValueError(f"it is truncated, or not LAS ({error})") from None
    if not chunks:
        raise ValueError("it has no points")
    return laspy.LasData(header, laspy.PackedPointRecord(np.concatenate(chunks), header.point_format))


def read_las(content: bytes) -> Cloud:
    las = open_las(content)
    names = [*XYZ, *(name for name in las.point_format.dimension_names if name not in ("X", "Y", "Z"))]
    return Cloud.from_columns((name, values) for name in names if (values := np.asarray(las[name])).ndim == 1)


def read_pcd(content: bytes) -> Cloud:
    end = re.search(rb"DATA[ \t]+\w+[ \t]*(\r\n|\n|\r)", content[: 2**20])
    if end is None:
        raise ValueError("it has no PCD header that ends in a DATA line")
    lines = [line.strip() for line in plain_lines(content[: end.end()]).decode("latin-1").splitlines()]
    lines = [line for line in lines if line and not line.startswith(("#", "VERSION"))]
    if not any(line.startswith("COUNT") for line in lines):  # it is optional
        lines += ["COUNT" + " 1" * len(line.split()[1:]) for line in lines if line.startswith("FIELDS")]
    try:
        header = MetaData.parse_header(lines)
    except ValidationError as error:
        raise ValueError(f"its header is wrong: {describe(error)}") from None
    check_count(header.points)
    kinds, body = header.build_dtype(), content[end.end() :]
    names, values = list(kinds.names or ()), list[Column]()
    if header.data == "ascii":
        values = read_table(body)[1]  # in float64: text has as many digits as it shows
        if len(values) != len(names):
            raise ValueError(f"its header names {len(names)} fields, but its rows have {len(values)}")
        check_count(header.points, len(values[0]))
    else:
        size = len(body) if header.data == "binary" else struct.unpack_from("<II", body)[1]
        check_count(header.points, min(header.points, size // kinds.itemsize))
        if header.data != "binary" and (
            size != header.points * kinds.itemsize or len(body) < 8 + int.from_bytes(body[:4], "little")
        ):
            raise ValueError("its compressed size is not what its header promises: is it truncated?")
        table = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(header.compose_header().encode() + body))).pc_data
        values = [table[name] for name in table.dtype.names or ()]
    columns = []
    for name, column in zip(names, values, strict=True):
        if name in ("rgb", "rgba"):  # three bytes in one number. PCL writes a float's bits as an integer in text
            is_float = column.dtype == np.float32 or (header.data == "ascii" and (column % 1 != 0).any())
            packed = column.astype(np.float32).view(np.uint32) if is_float else column.astype(np.uint32)
            columns += [(colour, (packed >> 16 - 8 * n).astype(np.uint8)) for n, colour in enumerate(COLOURS)]
        elif not name.startswith("#"):  # padding
            columns.append((name, column))
    return Cloud.from_columns(columns)


def read_kitti(content: bytes) -> Cloud:
    if len(content) % 16:
        raise ValueError(f"its {len(content):,} bytes are not KITTI's rows of four float32: is it truncated?")
    return Cloud.from_columns(zip((*XYZ, "intensity"), np.frombuffer(content, "<f4").reshape(-1, 4).T, strict=True))

"""A cloud with its fields as PLY, LAS, LAZ or Parquet, in its own order and coordinates."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pointsea.data.files.cloud import COLOURS, XYZ, Cloud, Column, field_name
from pointsea.spreadsheet import csv_text

FORMATS = ("ply", "las", "laz", "parquet")

_PLY_TYPES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint", "f4": "float"}
_LAS_STEPS = 2**31 - 2  # a coordinate is a 32-bit integer


def with_results(cloud: Cloud, results: dict[str, Column]) -> Cloud:
    """A field of the file that has a result's name is kept as `original_NAME`."""
    fields = {}
    for name, values in cloud.fields.items():
        while name in results or name in fields:
            name = f"original_{name}"
        fields[name] = values
    return Cloud(cloud.xyz, fields | results, cloud.faces)


def _numbers(cloud: Cloud, colour: type[np.uint8 | np.uint16]) -> dict[str, Column]:
    """The fields that a binary format can hold, with colours at the depth that its viewers expect."""
    fields = {name: values for name, values in cloud.fields.items() if values.dtype.kind in "fiub"}
    if fields.keys() >= set(COLOURS):
        fields |= zip(COLOURS, (cloud.colours().T * np.iinfo(colour).max).round().astype(colour), strict=True)
    return fields


def _ply(cloud: Cloud) -> bytes:
    columns = dict(zip(XYZ, cloud.xyz.T, strict=True)) | _numbers(cloud, np.uint8)
    codes = {name: code if (code := values.dtype.str[1:]) in _PLY_TYPES else "f8" for name, values in columns.items()}
    rows = np.rec.fromarrays(list(columns.values()), [(name, f"<{code}") for name, code in codes.items()])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [f"property {_PLY_TYPES.get(code, 'double')} {name}" for name, code in codes.items()]
    faces = np.zeros(0 if cloud.faces is None else len(cloud.faces), [("corners", "u1"), ("vertices", "<i4", 3)])
    if cloud.faces is not None:
        faces["corners"], faces["vertices"] = 3, cloud.faces
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    return b"".join(["\n".join([*header, "end_header", ""]).encode(), rows.data, faces.data])


def _las(cloud: Cloud, compress: bool, original: bytes | None) -> bytes:
    import laspy

    from pointsea.data.files.scans import open_las

    fields = _numbers(cloud, np.uint16)
    if original:  # its header, with the coordinate system, and its records stay as they are
        las = open_las(original)
        for name in list(las.point_format.dimension_names):
            own = fields.pop(field_name(name), None)
            if (
                own is not None
                and name in las.point_format.extra_dimension_names
                and not np.array_equal(own, las[name], equal_nan=True)
            ):
                fields[field_name(name)] = own
                las.remove_extra_dims([name])
    else:
        header = laspy.LasHeader(version="1.4", point_format=7 if fields.keys() >= set(COLOURS) else 6)
        header.offsets = cloud.xyz.min(0)
        header.scales = np.full(3, 10 ** np.ceil(np.log10(max(np.ptp(cloud.xyz, axis=0).max(), 1e-3) / _LAS_STEPS)))
        las = laspy.LasData(header)
        las.x, las.y, las.z = cloud.xyz.T
    for name, values in list(fields.items()):
        if name in set(las.point_format.dimension_names):
            kind = las.point_format.dimension_by_name(name)
            if kind.min <= values.min() and values.max() <= kind.max and (name == "gps_time" or not (values % 1).any()):
                las[name] = fields.pop(name).astype(np.asarray(las[name]).dtype)
            else:  # such as an intensity that is a fraction
                fields[f"original_{name}"] = fields.pop(name)
    las.add_extra_dims(
        [laspy.ExtraBytesParams(name[:32], np.result_type(values, np.uint8)) for name, values in fields.items()]
    )
    for name, values in fields.items():
        las[name[:32]] = values
    labels, room = cloud.fields.get("label"), las.point_format.dimension_by_name("classification").max
    if labels is not None and np.max(las.classification) <= 1 and 0 <= labels.min() <= labels.max() <= room:
        las.classification = labels  # 0 and 1 mean unclassified, so nothing is lost
    stream = io.BytesIO()
    las.write(stream, do_compress=compress)
    return stream.getvalue()


def table_bytes(columns: Mapping[str, Any], kind: str) -> bytes:
    """As `parquet`, `csv`, or `npz`, whose arrays are `files` and `vectors`."""
    if kind == "csv":
        return csv_text([list(columns), *zip(*columns.values(), strict=True)]).encode()
    stream = io.BytesIO()
    if kind == "npz":
        np.savez(stream, files=columns["file"], vectors=columns["vector"])
    else:
        pq.write_table(pa.table(columns), stream)
    return stream.getvalue()


def cloud_bytes(cloud: Cloud, kind: str, original_las: bytes | None = None) -> bytes:
    """Only Parquet holds fields of text, and only PLY faces."""
    if kind in ("las", "laz"):
        return _las(cloud, kind == "laz", original_las)
    if kind == "ply":
        return _ply(cloud)
    columns = dict(zip(XYZ, cloud.xyz.T, strict=True)) | cloud.fields
    return table_bytes(
        {name: own.astype(own.dtype.newbyteorder("="), copy=False) for name, own in columns.items()}, kind
    )

"""Turns a file's contents into a sample's points. Training and prediction both use it, so they cannot differ."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pointsea.data.about import About, Axis
from pointsea.data.files.cloud import Cloud, Column, Floats, Ids
from pointsea.data.files.columns import Naming
from pointsea.data.files.names import COLOURS, NORMALS

MESH_POINTS = 2048  # sampled from a mesh's surface
OVERSAMPLING = 4  # farthest-point sampling chooses from this many times the points that it keeps
SPREAD_POINTS = 4096  # at most this many points of a cloud are put first, in farthest-point order
KEPT_POINTS = 16_384  # the most that a cloud without point labels keeps
LARGEST = 1e12  # the limit on a coordinate, so that squares and voxel numbers stay in range
FLOOR_SHARE = 0.05  # this share of a scene's points is taken to lie below its floor: reflections, pits and noise


def into_unit_sphere(xyz: Floats) -> NDArray[np.float32]:
    """Return [n, 3] points centred on their mean, and scaled so that the farthest is at distance 1."""
    centred = xyz - xyz.mean(0, dtype=np.float64)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1).max() or 1), np.float32)


def farthest_rows(clouds: Floats, count: int) -> Ids:
    """Return the rows, [B, count], that farthest-point sampling takes from clouds [B, n, 3]."""
    import torch  # a dataset that is in the cache already opens without torch and Numba, which load slowly

    from pointsea.ops.sampling import farthest_points

    return farthest_points(torch.from_numpy(np.asarray(clouds, np.float32)), count).numpy()


def spread_order(xyz: NDArray[np.float32]) -> Ids:
    """Return an order of [n, 3] points in which the first few, however many, are spread over the whole cloud."""
    order = np.arange(len(xyz)) if len(xyz) <= SPREAD_POINTS else np.random.RandomState(0).permutation(len(xyz))
    first = farthest_rows(xyz[None, order[: OVERSAMPLING * SPREAD_POINTS]], min(len(xyz), SPREAD_POINTS))[0]
    return np.concatenate([order[first], np.delete(order, first)])


def sample_surface(mesh: Cloud) -> Cloud:
    """Return evenly spread points on a mesh, with their faces' normals and their nearest corners' fields.

    The seed comes from the faces, so a mesh always gives the same points, whatever its file is called.
    """
    import trimesh

    surface = trimesh.Trimesh(into_unit_sphere(mesh.xyz), mesh.faces, process=False)
    if not surface.area > 0:
        raise ValueError("it has no surface to sample")
    seed = zlib.crc32(np.ascontiguousarray(mesh.faces, np.int64).data)
    xyz, faces = trimesh.sample.sample_surface(surface, OVERSAMPLING * MESH_POINTS, seed=seed)[:2]
    kept = farthest_rows(xyz[None], MESH_POINTS)[0]
    xyz, faces = np.asarray(xyz)[kept], faces[kept]
    nearest = np.linalg.norm(surface.triangles[faces] - xyz[:, None], axis=2).argmin(1)
    corners = surface.faces[faces, nearest]
    fields = {name: values[corners] for name, values in mesh.fields.items()}
    fields |= zip(NORMALS, np.asarray(surface.face_normals)[faces].T, strict=True)
    return Cloud(xyz, fields, colour_depth=mesh.colour_depth)


def upright(vectors: Floats, current: Axis, wanted: Axis) -> Floats:
    """Rotate [n, 3] vectors about x, so that the axis `wanted` points up where the axis `current` did."""
    if current == wanted:
        return vectors
    x, y, z = vectors.T
    return np.stack([x, z, -y] if wanted == "y" else [x, -z, y], 1)


def naming_of(about: About) -> Naming:
    """Return how a model's training data named the columns of files without a header."""
    return Naming(about.columns, about.found_columns, about.label_field, guesses_freely=about.rules == 1)


def file_up(cloud: Cloud, about: About) -> Axis:
    """Return the axis that points up in this cloud's file."""
    return about.up if cloud.faces is None else about.mesh_up or about.up


def is_number(values: Column) -> NDArray[np.bool_]:
    """Return whether each value is finite, and stays so as a float32."""
    return np.asarray(abs(values) <= np.finfo(np.float32).max if values.dtype.itemsize > 4 else np.isfinite(values))


def incomplete_channels(cloud: Cloud, channels: Sequence[str]) -> list[str]:
    """Return those of `channels` that have NaN or infinite values, which `to_points` fills in."""
    floats = [name for name in channels if name in cloud.fields and cloud.fields[name].dtype.kind == "f"]
    return [name for name in floats if not is_number(cloud.fields[name]).all()]


def to_points(cloud: Cloud, about: About, channels: Sequence[str], up: Axis) -> NDArray[np.float32]:
    """Return a cloud as [n, 3 + channels] in the dataset's frame, in the file's order.

    Colours are scaled to run from 0 to 1, and normals to unit length. A missing normal becomes zero, which is not
    scored. Any other missing value becomes its field's mean in the file.

    Args:
        cloud: The file's contents.
        about: The description of the dataset, which gives the frame.
        channels: The fields to put after x, y and z.
        up: The axis that points up in the file.

    Raises:
        ValueError: A coordinate is too large, or a channel is missing or has no numbers.
    """
    xyz = upright(cloud.xyz, up, about.up)
    if about.frame == "sphere":
        xyz = into_unit_sphere(xyz)
    elif about.frame == "local":  # in float64: survey coordinates are in the millions
        origin = xyz.mean(0)
        origin[about.up_column] = np.quantile(xyz[:, about.up_column], FLOOR_SHARE)
        xyz = xyz - origin
    if not abs(xyz).max() < LARGEST:
        raise ValueError(f"it has a coordinate beyond {LARGEST:.0e}: is that a mark for missing values?")
    for name in channels:
        if name not in cloud.fields:
            others = f" (only {', '.join(cloud.fields)})" if cloud.fields else ""
            raise ValueError(f"it has no {name}{others}" + (f". Its {cloud.doubt}" if cloud.doubt else ""))
        if cloud.fields[name].dtype.kind not in "fiub":
            raise ValueError(f"its {name} holds text, such as {str(cloud.fields[name][0])!r}")
    fields = dict(cloud.fields)
    for name in incomplete_channels(cloud, channels):
        known = is_number(fields[name])
        if not known.any():
            raise ValueError(f"its {name} is NaN or infinite at every point")
        fields[name] = np.where(known, fields[name], 0 if name in NORMALS else fields[name][known].mean(dtype=float))
    if set(channels) & set(COLOURS) and cloud.has_colours:
        fields |= zip(COLOURS, replace(cloud, fields=fields).colours().T, strict=True)
    if set(channels) >= set(NORMALS):
        normals = upright(np.stack([fields[name] for name in NORMALS], 1, dtype=np.float64), up, about.up)
        fields |= zip(NORMALS, normals.T / np.maximum(np.linalg.norm(normals, axis=1), 1e-12), strict=True)
    return np.stack([*xyz.T, *(fields[name] for name in channels)], 1, dtype=np.float32, casting="unsafe")


def to_shape(cloud: Cloud, about: About, channels: Sequence[str], up: Axis) -> NDArray[np.float32]:
    """Do what `to_points` does, for a cloud without point labels.

    A mesh is replaced by points on its surface. The points are put in `spread_order`, and cut to `KEPT_POINTS`.
    """
    if cloud.faces is not None:
        cloud = sample_surface(cloud)
    points = to_points(cloud, about, channels, up)
    return points[spread_order(points[:, :3])[:KEPT_POINTS]]


def scale_of(cloud: Cloud, points: Floats) -> float:
    """Return the length, in a cloud's own units, of one unit of the `points` that were prepared from it."""
    before, after = (math.hypot(*(np.ptp(xyz[:, axis]) for axis in range(3))) for xyz in (cloud.xyz, points))
    return before / after if after else 1.0

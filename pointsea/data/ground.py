"""Estimates the ground under a scene, and turns each point's height above it into inputs for a network.

The scene is cut into vertical columns, and a plane is fitted to the lowest points of the columns around each. Narrow
columns follow banks and kerbs, while wide ones reach the ground beside a house or a tree. A plane stays right on a
slope, as the lowest point of a window does not. Points that are close to the planes of every width are taken for the
ground, and a last, fine surface is fitted to those.

All lengths here are in voxels, so the files' units do not matter, and the third coordinate points up. Only occupied
columns are stored, so a scene's extent costs nothing. Trained models depend on every constant of this module.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from pointsea.data.files.cloud import Floats, Ids
from pointsea.ops.cpu.launch import serial_kernel
from pointsea.ops.grid import grid_cells

_WIDTHS = (2, 4, 8, 16, 32, 64)  # of the columns. Each is a multiple of the one before
_RANGES = (0.4, 1.6, 6.4, 25.6)  # the heights above the fine surface that each of its channels resolves best
GROUND_CHANNELS = len(_WIDTHS) + len(_RANGES)

_GROUND_TOLERANCE = 0.3  # how far a point of the ground may be above a plane, in the widths of that plane's columns
_BLENDED_PLANES = 3  # the fine surface is the mean of this many nearest planes

# A lowest point is noise unless it has this many others within a flat ellipsoid of these half-axes.
_COMPANIONS, _COMPANY_REACH = 3, (12, 12, 2)
_SPARSE_FACTOR = 3  # in a sparse scene, the ellipsoid grows to this many times the size that half of the points need

_COLUMNS_PER_PLANE = 12
_TOLERANCES = (1.5, 0.5, 0.2, 0.1, 0.05, 0.05)  # how far off a point may be in each round of a fit, in columns' widths
_TOLERANCE_BELOW = 3  # clutter lies above the ground, so a point below the plane may be this many times as far off
_RIDGE = 0.01  # keeps a plane level in a direction in which its points do not spread


@serial_kernel
def _lowest_rows(heights: Floats, columns: Ids, firsts: Ids) -> Ids:
    """Return the row of each column's lowest point, given each point's column and each column's first point."""
    lowest = firsts.copy()
    for row, column in enumerate(columns):
        if heights[row] < heights[lowest[column]]:
            lowest[column] = row
    return lowest


@serial_kernel
def _fit_planes(lows: Floats, around: Ids) -> Floats:
    """Fit a plane to the points `around` [n, k] each of `lows` [n, 3], by iteratively reweighted least squares.

    Returns:
        Each plane's two slopes, and its height above its own point of `lows`, as [n, 3].
    """
    count, k = around.shape
    planes, near, closeness = np.empty((count, 3)), np.empty((k, 3)), np.empty(k)
    for column in range(count):
        for j in range(k):
            for axis in range(3):
                near[j, axis] = lows[around[column, j], axis] - lows[column, axis]
            closeness[j] = 1 / (1 + (near[j, 0] ** 2 + near[j, 1] ** 2) / 4) ** 2
        slope_x = slope_y = level = 0.0
        for j in range(k):  # the fit starts at the lower quartile, so that a few points far below cannot capture it
            below = not_above = 0
            for other in range(k):
                below += near[other, 2] < near[j, 2]
                not_above += near[other, 2] <= near[j, 2]
            if below <= k // 4 < not_above:
                level = near[j, 2]
                break
        for tolerance in _TOLERANCES:
            total = sx = sy = sz = sxx = sxy = syy = sxz = syz = 0.0
            for j in range(k):
                x, y, z = near[j, 0], near[j, 1], near[j, 2]
                miss = (z - slope_x * x - slope_y * y - level) / tolerance
                weight = closeness[j] / (1 + (miss if miss > 0 else miss / _TOLERANCE_BELOW) ** 2) ** 2
                total, sx, sy, sz = total + weight, sx + weight * x, sy + weight * y, sz + weight * z
                sxx, sxy, syy = sxx + weight * x * x, sxy + weight * x * y, syy + weight * y * y
                sxz, syz = sxz + weight * x * z, syz + weight * y * z
            x, y, z = sx / total, sy / total, sz / total
            xx, yy = max(sxx / total - x * x, 0) + _RIDGE, max(syy / total - y * y, 0) + _RIDGE
            xy, xz, yz = sxy / total - x * y, sxz / total - x * z, syz / total - y * z
            determinant = max(xx * yy - xy * xy, _RIDGE**2)
            slope_x, slope_y = (yy * xz - xy * yz) / determinant, (xx * yz - xy * xz) / determinant
            level = z - slope_x * x - slope_y * y
        planes[column, 0], planes[column, 1], planes[column, 2] = slope_x, slope_y, level
    return planes


def _nearest(among: Floats, to: Floats, count: int) -> tuple[Floats, Ids]:
    """Return the distances and rows of the `count` points `among` that are nearest `to` each point, or of them all."""
    from scipy.spatial import cKDTree

    distances, rows = cKDTree(among, balanced_tree=False).query(to, range(1, min(count, len(among)) + 1))
    return distances, rows


def _column_lows(points: Floats, width: int) -> tuple[Floats, Ids]:
    """Return the lowest point of each occupied column, [columns, 3], and each point's column, [n]."""
    cells = grid_cells(torch.from_numpy((points * (1, 1, 0)).astype(np.float32)), (0, len(points)), width)
    columns = cells.numbers.numpy()
    return points[_lowest_rows(points[:, 2].copy(), columns, cells.firsts.numpy())], columns


def _without_noise(lows: Floats) -> tuple[Floats, Ids]:
    """Return the points that have company at their height, and for each of `lows` the row of the nearest of those.

    Otherwise, a few echoes from below the ground would be the lowest points of nearly all wide columns.
    """
    scaled = lows / _COMPANY_REACH
    distances, companions = _nearest(scaled, scaled, 1 + _COMPANIONS)
    gaps = distances[:, -1][companions].max(1)  # echoes that meet by chance have lonely companions
    is_kept = gaps <= max(1, _SPARSE_FACTOR * float(np.median(gaps)))
    kept, rows = lows[is_kept], np.cumsum(is_kept) - 1
    rows[~is_kept] = _nearest(kept[:, :2], lows[~is_kept, :2], 1)[1][:, 0]
    return kept, rows


def _planes(lows: Floats, width: int) -> Floats:
    """Return the plane around each of `lows`, as its two slopes and its height at the origin, [n, 3]."""
    planes = _fit_planes(lows / width, _nearest(lows[:, :2], lows[:, :2], _COLUMNS_PER_PLANE)[1])
    planes[:, 2] = planes[:, 2] * width + lows[:, 2] - (planes[:, :2] * lows[:, :2]).sum(1)
    return planes


def _above(points: Floats, planes: Floats) -> Floats:
    """Return the height of each point above its own plane, [n]."""
    return points[:, 2] - planes[:, 0] * points[:, 0] - planes[:, 1] * points[:, 1] - planes[:, 2]


def ground_heights(xyz: NDArray[np.floating], voxel: float, up: int) -> NDArray[np.float32]:
    """Return each point's heights above the ground, in voxels.

    Args:
        xyz: The points of a whole scene, [n, 3], near the origin.
        voxel: The side of a voxel, in the units of `xyz`.
        up: The index of the coordinate that points up, 1 or 2.

    Returns:
        [n, 7]: the heights above the planes of each width of column, the narrowest first, and last the height above
        the fine surface, which is the best estimate.
    """
    points = xyz[:, [0, 3 - up, up]].astype(float) / voxel
    finest, column_of_point = _column_lows(points, 1)
    seeds, seed_of_column = _without_noise(finest)
    seed_of_point = seed_of_column[column_of_point]
    heights = np.empty((len(points), len(_WIDTHS) + 1), np.float32)
    lows, low_of_seed, excess = seeds, np.arange(len(seeds)), np.full(len(seeds), -np.inf)
    for level, width in enumerate(_WIDTHS):
        lows, merged = _column_lows(lows, width)
        low_of_seed = merged[low_of_seed]
        planes = _planes(lows, width)[low_of_seed]
        heights[:, level] = _above(points, planes[seed_of_point])
        excess = np.maximum(excess, _above(seeds, planes) / width)
    ground = seeds[excess <= max(_GROUND_TOLERANCE, excess.min())]
    nearest = _nearest(ground[:, :2], finest[:, :2], _BLENDED_PLANES)[1]
    heights[:, -1] = _above(points, _planes(ground, 1)[nearest].mean(1)[column_of_point])
    return heights


def ground_channels(xyz: NDArray[np.floating], voxel: float, up: int) -> NDArray[np.float16]:
    """Return `ground_heights` as a network gets them, [n, GROUND_CHANNELS].

    They are compressed, so that a kerb and a tree both show. Half precision halves the cache of a large dataset.
    """
    heights = ground_heights(xyz, voxel, up)
    coarse, fine = np.arcsinh(3 * heights[:, :-1]) / 2, 2 * np.tanh(heights[:, -1:] / np.array(_RANGES, np.float32))
    return np.concatenate([coarse - 0.5, fine - 0.5], 1, dtype=np.float16)

"""Each point's height above the ground near it, at several scales.

A scene is cut into vertical columns, and a plane is fitted under the lowest points of the columns around each. Narrow
columns follow banks and kerbs, while wide ones reach the ground beside a house or under a tree. A plane stays right on
a slope, which the lowest point of a window does not. Only occupied columns are stored, so a scene's extent costs nothing.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from pointsea.data.files.cloud import Floats, Ids
from pointsea.ops.cpu.launch import serial_kernel
from pointsea.ops.grid import grid_cells

COLUMN_WIDTHS = (2, 4, 8, 16, 32)  # in voxels

_COLUMNS_PER_PLANE = 12
_TOLERANCES = (0.5, 0.2, 0.1, 0.05, 0.05)  # for each round of a fit, how far off a point may be, in columns' widths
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


def _columns(points: Floats, width: float) -> tuple[Ids, Ids]:
    """Return each point's column, and the row of each column's lowest point."""
    flat = points * (1, 1, 0)
    cells = grid_cells(torch.from_numpy(flat.astype(np.float32)), (0, len(flat)), width)
    return cells.numbers.numpy(), _lowest_rows(points[:, 2].copy(), cells.numbers.numpy(), cells.firsts.numpy())


def _planes(lows: Floats, width: float) -> Floats:
    """Return the plane around each of `lows`, as its two slopes and its height at the origin, [n, 3]."""
    from scipy.spatial import cKDTree

    tree = cKDTree(lows[:, :2], balanced_tree=False)
    around = tree.query(lows[:, :2], min(_COLUMNS_PER_PLANE, len(lows)))[1].reshape(len(lows), -1)
    planes = _fit_planes(lows / width, around)
    planes[:, 2] = planes[:, 2] * width + lows[:, 2] - (planes[:, :2] * lows[:, :2]).sum(1)
    return planes


def _above(points: Floats, planes: Floats) -> Floats:
    return points[:, 2] - planes[:, 0] * points[:, 0] - planes[:, 1] * points[:, 1] - planes[:, 2]


def ground_heights(points: Floats) -> Floats:
    from scipy.spatial import cKDTree

    heights, lows, columns = [], points, np.arange(len(points))
    for width in COLUMN_WIDTHS:
        merged, lowest = _columns(lows, width)
        lows, columns = lows[lowest], merged[columns]
        if not heights:
            finest, finest_lows = columns, _columns(points, width)[1]
        heights.append(_above(points, _planes(lows, width)[columns]))
    heights = np.stack(heights, 1)
    extra = []
    for slope in (0.08, 0.2):
        ok = (heights[finest_lows] < 0.1 + slope * np.array(COLUMN_WIDTHS)).all(1)
        ground = points[finest_lows[ok]] if ok.any() else points[finest_lows]
        nearest = cKDTree(ground[:, :2]).query(points[finest_lows, :2])[1]
        extra.append(_above(points, _planes(ground, COLUMN_WIDTHS[0])[nearest][finest]))
    return np.column_stack([heights, *extra])


def shapes(points: Floats) -> Floats:
    from scipy.spatial import cKDTree

    nb, out = cKDTree(points, balanced_tree=False).query(points, min(32, len(points)))[1].reshape(len(points), -1), []
    for k in (10, 32):
        near = points[nb[:, :k]]
        mean = near.mean(1)
        near -= mean[:, None]
        e, v = np.linalg.eigh(near.swapaxes(1, 2) @ near / k)
        e = np.sqrt(e.clip(1e-8))
        out += [np.log(0.02 + e[:, 0]) + 2, 4 * e[:, 1] / e[:, 2] - 3, 2 * np.log(0.1 + e[:, 2]), 3 * abs(v[:, 2, 0]) - 2]
    return np.stack(out, 1)


def tops(points: Floats) -> Floats:
    out = []
    for width in (2, 6, 18):
        columns, highest = _columns(-points, width)
        out.append(points[highest[columns], 2] - points[:, 2])
    return np.arcsinh(np.stack(out, 1)) - 1


SIZES = {"heights": 5, "ground": 2, "shape": 8, "tops": 3}


def local_features(xyz: NDArray[np.float32], voxel: float, up: int, names: list[str]) -> NDArray[np.float32]:
    points = xyz[:, [0, 3 - up, up]].astype(float) / voxel
    heights, parts = np.arcsinh(3 * ground_heights(points)) / 2 - 0.5, [np.zeros((len(xyz), 0))]
    makers = {"heights": lambda: heights[:, :5], "ground": lambda: 2 * heights[:, 5:]}
    makers |= {"shape": lambda: shapes(points), "tops": lambda: tops(points)}
    return np.concatenate(parts + [makers[n]() for n in names if n in makers], 1).astype(np.float32)

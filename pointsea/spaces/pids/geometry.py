"""Subsamples a batch on five grids, each twice as coarse as the last, and finds the neighbours on each.

A *level* holds one point for each occupied cube of its grid: the mean of the points in that cube. A *cell* is the side
of a cube. A level's *cap* is the most neighbours that any of its points keeps.
"""

from functools import cache
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointsea.data.batch import Batch
from pointsea.data.framing import Tiles
from pointsea.ops.device import to_device
from pointsea.ops.graph import Offsets, for_each_point
from pointsea.ops.grid import Cells, grid_cells
from pointsea.ops.kernel_point import Neighbourhood
from pointsea.ops.radius import Points, within_radius
from pointsea.spaces.pids.settings import Shape
from pointsea.tasks.task import Task

LEVEL_COUNT = 5
# In cells: how far neighbours may be, how far a kernel point's influence reaches, and how far out its corners lie.
RADIUS, EXTENT, KERNEL_RADIUS = 2.5, 1.2, 0.66 * 2.5
WIDEST_CAP, CAP_QUANTILE = 128, 0.9
_TILT = np.array([[-2, 6, 3], [3, -2, 6], [6, 3, -2]]) / 7  # an orthogonal matrix


def first_cell(shape: Shape, task: Task, points: float) -> float:
    """Return the finest cell for clouds of so many points. The authors use 0.02 for 10,000 in the unit sphere."""
    return shape.cell or (task.about.voxel if issubclass(task.framing, Tiles) else None) or 2 / points**0.5


@cache
def polyhedron(points: int) -> Tensor:
    """Return the centre and the corners of a tetrahedron, octahedron or icosahedron of radius 1, as [points, 3]."""
    golden = (1 + 5**0.5) / 2
    corners: Any = {
        5: [signs for signs in product((1, -1), repeat=3) if np.prod(signs) > 0],
        7: [sign * row for row in np.eye(3) for sign in (1, -1)],
        13: [np.roll([0, a, b * golden], turn) for turn in range(3) for a, b in product((1, -1), repeat=2)],
    }[points]
    return torch.nn.functional.normalize(torch.from_numpy(np.array([(0, 0, 0), *corners], np.float32)))


def cell_means(values: Tensor, cells: Cells) -> Tensor:
    """Return the mean of [N, C] values, on any device, in each of the cells, which are on the host."""
    counts = torch.bincount(cells.numbers, minlength=len(cells.firsts))
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, to_device(cells.numbers, values.device), values)
    return sums / to_device(counts, values.device)[:, None]


def _rotated(xyz: Tensor, offsets: Offsets) -> Tensor:
    """Rotate each cloud by a different random orthogonal matrix."""
    rotations = torch.linalg.qr(torch.randn(len(offsets) - 1, 3, 3)).Q.to(xyz.dtype)
    return (for_each_point(rotations, offsets) * xyz[:, None]).sum(-1)


def _tilted(xyz: Tensor, level: int) -> Tensor:
    """Rotate all clouds by a level's fixed matrix, which leaves no axis in a plane of the grid."""
    tilt = torch.tensor(_TILT, dtype=xyz.dtype, device=xyz.device).roll(level, 1)
    return (tilt * xyz[:, None]).sum(-1)  # a matrix product's rounding could depend on the size of the batch


class Pyramid:
    """The levels of one batch. In training, those after the first lie on randomly rotated grids.

    A flat surface along the axes fills fewer cubes of an upright grid than of a rotated one. So with `tilted`, the
    grids of evaluation are rotated too, by fixed matrices, and a network meets the densities that it was trained on.

    How many points a level has depends on the clouds, and every later array's shape depends on that. So the grids
    are made on the host, where no step has to wait to learn it. Neighbours are searched on the batch's device.
    """

    def __init__(
        self, batch: Batch, cell: float, caps: list[int], training: bool = False, tilted: bool = False
    ) -> None:
        self.cell, self.caps, self._around = cell, caps, dict[tuple[int, int], Neighbourhood]()
        xyz, offsets = batch.xyz_on_host(), batch.offsets
        self.levels: list[Points] = []
        for level in range(LEVEL_COUNT):
            on_grid = _rotated(xyz, offsets) if training and level else _tilted(xyz, level) if tilted and level else xyz
            cells = grid_cells(on_grid, offsets, cell * 2**level)
            if level == 0:
                self.first_cells = cells
            xyz, offsets = cell_means(xyz, cells), cells.offsets
            self.levels.append((to_device(xyz, batch.points.device), offsets))

    def around(self, source: int, level: int) -> Neighbourhood:
        """Return the neighbours that the points of `level` have on the level `source`, within its radius and cap."""
        if (source, level) not in self._around:
            queries, supports, cell = self.levels[level], self.levels[source], self.cell * 2**source
            index = within_radius(queries, supports, RADIUS * cell, self.caps[source])
            self._around[source, level] = Neighbourhood(queries[0], supports[0], index, queries[1], cell)
        return self._around[source, level]

    def nearest_above(self, level: int) -> Tensor:
        """Return, for each point of a level, the row of the nearest point on the next coarser level."""
        radius = 1.75 * self.cell * 2 ** (level + 1)  # the mean of a point's own cube is within that cube's diagonal
        return within_radius(self.levels[level], self.levels[level + 1], radius, 1)[:, 0].clamp(min=0)

    def mean(self, features: Tensor, level: int) -> Tensor:
        """Average the features [points of the level, C] over each cloud, giving [clouds, C]."""
        return torch.stack([features[start:stop].mean(0) for start, stop in pairwise(self.levels[level][1])])


def measure(clouds: Batch, shape: Shape, task: Task) -> tuple[float, list[int]]:
    """Return the first cell and each level's cap: the number of neighbours that nine points in ten do not exceed."""
    cell = first_cell(shape, task, float(np.median(np.diff(clouds.offsets))))
    pyramid = Pyramid(clouds, cell, [WIDEST_CAP] * LEVEL_COUNT, tilted=shape.tilted_grids)
    counts = ((pyramid.around(level, level).index >= 0).sum(1) for level in range(LEVEL_COUNT))
    return cell, [int(count.float().quantile(CAP_QUANTILE, interpolation="higher")) for count in counts]

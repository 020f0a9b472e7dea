"""Heights above the local ground, as inputs for scenes.

A point in a tree's crown has no ground among its nearest neighbours, so no convolution can tell how high it is.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.ops.graph import Clouds
from pointsea.ops.pool import pool
from pointsea.spaces.pointseanet.resolution import Downsampling, Unpooling

_STRIDE = 8  # each scale's columns cover this many times the area of the last one's
_LINEAR_VOXELS = 0.25  # heights above this many voxels count logarithmically


class Relief(nn.Module):
    """Measures how far each point is above the lowest point of the column around it, and below the highest.

    Columns are neighbourhoods in the horizontal plane, and those of each scale merge k of the scale before.

    Args:
        scales: The number of column sizes.
        k: The number of points in the smallest column.
        up: The coordinate that is vertical, from 0 to 2.
        voxel: The spacing of the scene's points, which is the unit of the heights.
    """

    def __init__(self, scales: int, k: int, up: int, voxel: float) -> None:
        super().__init__()
        self.scales, self.up, self.unit = scales, up, _LINEAR_VOXELS * voxel
        self.downsampling, self.unpooling = Downsampling(_STRIDE, k, k), Unpooling()

    def forward(self, clouds: Clouds) -> Tensor:
        """Return [N, 2 scales]: for each scale, the largest first, the distances to the top and to the bottom."""
        x, y, z = (clouds.points[:, (self.up + axis) % 3] for axis in (1, 2, 0))
        signed = torch.stack([z, -z], 1)  # so that one maximum finds the top and the bottom
        columns, extremes = [Clouds(F.pad(torch.stack([x, y], 1), (0, 1)), clouds.offsets)], [signed]
        for _ in range(self.scales):
            patches = self.downsampling(columns[-1])
            columns.append(patches.centres)
            extremes.append(pool(extremes[-1], patches.members))
        found = extremes.pop()
        while extremes:
            found = torch.cat([self.unpooling(found, columns.pop(), columns[-1]), extremes.pop()], 1)
        return ((found[:, :-2] - signed.repeat(1, self.scales)) / self.unit).asinh()

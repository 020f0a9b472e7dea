"""The layers that move between resolutions. These are not in the paper, whose cells all see every point."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.layers import Dense
from pointsea.ops.device import full_precision
from pointsea.ops.graph import Clouds, Graph
from pointsea.ops.knn import nearest
from pointsea.ops.norm import LINEAR, normalise
from pointsea.ops.pool import INTERPOLATED, interpolate, pool
from pointsea.ops.sampling import downsample


class Patches(NamedTuple):
    """The M points that downsampling keeps of N, each with its patch of nearby points."""

    centres: Clouds
    rows: Tensor  # [M]: where the centres are among the N points
    members: Tensor  # [M, k]: each centre's nearest among the N points


def _distance_macs(these: Clouds, those: Clouds) -> int:
    """Count the multiply-accumulates of all distances between two sets of points of the same clouds."""
    return 3 * int(torch.tensor(these.offsets).diff() @ torch.tensor(those.offsets).diff())


class Downsampling(nn.Module):
    """Picks n / stride centres of each cloud, but at least `fewest`, and finds the k points nearest to each."""

    def __init__(self, stride: int, k: int, fewest: int) -> None:
        super().__init__()
        self.stride, self.k, self.fewest = stride, k, fewest

    def forward(self, clouds: Clouds) -> Patches:
        rows, offsets = downsample(clouds, self.stride, self.fewest)
        centres = Clouds(clouds.points.index_select(0, rows), offsets)
        return Patches(centres, rows, nearest(clouds, centres, self.k))

    def macs(self, clouds: Clouds) -> int:
        """Count the multiply-accumulates. Sampling and the search each measure every centre against its cloud."""
        return 2 * _distance_macs(clouds, clouds) // self.stride


class GraphDownsampling(nn.Module):
    """Picks centres as `Downsampling` does, but takes their patches from the points' graph, which saves a search."""

    def __init__(self, stride: int, fewest: int) -> None:
        super().__init__()
        self.stride, self.fewest = stride, fewest

    def forward(self, clouds: Clouds, graph: Graph) -> Patches:
        rows, offsets = downsample(clouds, self.stride, self.fewest)
        return Patches(Clouds(clouds.points.index_select(0, rows), offsets), rows, graph.index.index_select(0, rows))

    def macs(self, clouds: Clouds, _: Graph) -> int:
        return _distance_macs(clouds, clouds) // self.stride


class Unpooling(nn.Module):
    """Gives each fine point the features of its nearest coarse point."""

    def forward(self, x: Tensor, coarse: Clouds, fine: Clouds) -> Tensor:
        return x.index_select(0, nearest(coarse, fine, 1)[:, 0])

    def macs(self, _: Tensor, coarse: Clouds, fine: Clouds) -> int:
        return _distance_macs(coarse, fine)


class PatchStem(nn.Module):
    """A stem that max-pools a linear map of each patch's offsets from its centre, and joins the centre's channels.

    The maximum over j of W (x_j - x_i) equals (the maximum over j of W x_j) - W x_i. So it takes one product for each
    point, and not one for each member of each patch.
    """

    def __init__(self, channels: int, width: int, outputs: int) -> None:
        super().__init__()
        self.directions = nn.Linear(channels, width, bias=False)
        self.norm = nn.BatchNorm1d(width)
        self.joined = Dense(width + channels, outputs)

    def forward(self, points: Tensor, patches: Patches) -> Tensor:
        centres = points.index_select(0, patches.rows)
        with full_precision(points):  # the difference needs all the digits
            # Multiplying the centres again is cheaper than selecting their rows, whose gradient is mostly zeros.
            extents = pool(self.directions(points), patches.members) - F.linear(centres, self.directions.weight)
        return self.joined(torch.cat([normalise(extents, self.norm, LINEAR), centres], 1))


class Upsampling(nn.Module):
    """Interpolates a coarse resolution's features at the finer points, and adds those points' earlier features.

    The coarse features go through their linear layer before the interpolation, while there are fewer of them.
    """

    def __init__(self, coarse: int, fine: int, outputs: int, fewest: int) -> None:
        super().__init__()
        self.k = min(INTERPOLATED, fewest)
        self.of_coarse, self.of_fine = Dense(coarse, outputs, LINEAR), Dense(fine, outputs, LINEAR)

    def forward(self, x: Tensor, coarse: Clouds, skipped: Tensor, fine: Clouds) -> Tensor:
        return (interpolate(self.of_coarse(x), coarse, fine, self.k) + self.of_fine(skipped)).relu_()

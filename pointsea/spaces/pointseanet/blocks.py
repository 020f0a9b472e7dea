"""The residual blocks of the staged skeleton.

Each block ends in a BatchNorm, whose kernel also multiplies the result by `scale` and adds it to `added`. A block's
`gain` is that BatchNorm's first weight. At 0, a new network behaves as a shallow one, and so learns at a high rate.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.layers import Dense, Linear
from pointsea.ops import dag
from pointsea.ops.device import full_precision
from pointsea.ops.graph import Graph
from pointsea.ops.norm import LINEAR, normalise
from pointsea.ops.pool import pool
from pointsea.spaces.pointseanet.conv import PointSeaConv
from pointsea.spaces.pointseanet.genotype import Convolution

EXPANSION = 2  # how much wider an MLP's hidden layer is than its input
_MOMENT_WIDTH = 32  # of the hidden layer that reads a neighbourhood's moments
_LEAST_SQUARE = 1e-12  # of a neighbourhood's radius, as all of its points may coincide


def _norm(width: int, gain: float) -> nn.BatchNorm1d:
    norm = nn.BatchNorm1d(width)
    nn.init.constant_(norm.weight, gain)
    return norm


class GatherMax(nn.Module):
    """BatchNorm of the maximum over the neighbours j of W (x_j - x_i).

    That equals (the maximum of W x_j) - W x_i, so it takes one product for each point and none for each neighbour.
    """

    def __init__(self, inputs: int, outputs: int, gain: float = 0.0) -> None:
        super().__init__()
        self.linear, self.norm = Linear(inputs, outputs), _norm(outputs, gain)

    def forward(self, x: Tensor, members: Tensor, rows: Tensor | None = None, *, added: Tensor) -> Tensor:
        """Return [M, outputs] for M `rows` of `x`, by default all of them, whose neighbours are `members` [M, k]."""
        with full_precision(x):  # the difference needs all the digits
            x = self.linear(x)
        extents = pool(x, members) - (x if rows is None else x.index_select(0, rows))
        return normalise(extents, self.norm, LINEAR, added=added)


class Moments(nn.Module):
    """Two dense layers on the shape of each point's neighbourhood: its radius, its mean offset and its covariance.

    A gather-max of positions sees only a neighbourhood's convex hull. The covariance gives the direction and the
    flatness of a surface and, with normals, its curvature. It takes no product for each neighbour and channel.

    Args:
        inputs: 3 for coordinates, or 6 for coordinates and normals.
        outputs: The number of output channels.
        gain: The first weight of the last BatchNorm.
    """

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.inputs = inputs
        self.hidden, self.output = Dense(1 + inputs + inputs**2, _MOMENT_WIDTH), Dense(_MOMENT_WIDTH, outputs, LINEAR)
        nn.init.constant_(self.output.norm.weight, gain)

    def measure(self, points: Tensor, members: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return [M, 1 + inputs + inputs^2] from the first columns of `points`. Offsets are in units of the radius."""
        points, k = points[:, : self.inputs].contiguous(), members.shape[1]
        centres = points if rows is None else points.index_select(0, rows)
        offsets = points.index_select(0, members.flatten()).view(-1, k, self.inputs) - centres[:, None]
        with full_precision(points):
            means, products = offsets.mean(1, keepdim=True), offsets.mT @ offsets / k
        radii = (products[:, 0, :1] + products[:, 1, 1:2] + products[:, 2, 2:3] + _LEAST_SQUARE).sqrt()
        units = F.pad(radii.expand(-1, 3), (0, self.inputs - 3), value=1.0)[:, None]  # normals have no unit
        covariances = (products - means.mT * means) / (units.mT * units)
        return torch.cat([radii, (means / units).flatten(1), covariances.flatten(1)], 1)

    def forward(self, points: Tensor, members: Tensor, rows: Tensor | None = None, *, added: Tensor) -> Tensor:
        """Take the arguments of `GatherMax`, and return [M, outputs]."""
        return self.output(self.hidden(self.measure(points, members, rows)), added=added)


class Mlp(nn.Module):
    """Two linear layers on each point, with a ReLU between them."""

    def __init__(self, width: int, gain: float = 0.0) -> None:
        super().__init__()
        self.widen, self.narrow = Linear(width, EXPANSION * width), Linear(EXPANSION * width, width)
        self.bias, self.norm = nn.Parameter(torch.zeros(EXPANSION * width)), _norm(width, gain)

    def forward(self, x: Tensor, *, scale: Tensor | None = None, added: Tensor) -> Tensor:
        hidden = self.widen(x).add_(self.bias).relu_()
        return normalise(self.narrow(hidden).to(x.dtype), self.norm, LINEAR, scale=scale, added=added)


class Bottleneck(nn.Module):
    """A searched convolution on fewer channels, between two linear layers."""

    def __init__(self, width: int, inner: int, conv: Convolution) -> None:
        super().__init__()
        self.narrow, self.conv = Linear(width, inner), PointSeaConv(inner, conv.pairs, conv.aggregation)
        self.widen, self.norm = Linear(inner, width), _norm(width, 0.0)

    def forward(
        self,
        x: Tensor,
        graph: Graph,
        choice: dag.Choice | Tensor | None = None,
        *,
        scale: Tensor | None = None,
        added: Tensor,
    ) -> Tensor:
        """Take the arguments of `PointSeaConv`, and return [N, width]."""
        with full_precision(x):  # the convolution takes differences
            narrowed = self.narrow(x)
        widened = self.widen(self.conv(narrowed, graph, choice))
        return normalise(widened.to(x.dtype), self.norm, LINEAR, scale=scale, added=added)


def conv_block(width: int, bottleneck: int, conv: Convolution) -> Bottleneck | PointSeaConv:
    """Return a searched convolution that is about `bottleneck` times narrower, in steps of 16 channels."""
    if bottleneck > 1 and (inner := 16 * -(-width // (16 * bottleneck))) < width:
        return Bottleneck(width, inner, conv)
    layer = PointSeaConv(width, conv.pairs, conv.aggregation)
    nn.init.zeros_(layer.norm.weight)
    return layer

"""The residual blocks of the staged skeleton.

Each block ends in a BatchNorm, whose kernel also multiplies the result by `scale` and adds it to `added`. A block's
`gain` is that BatchNorm's first weight. At 0, a new network behaves as a shallow one, and so learns at a high rate.
"""

import torch
from torch import Tensor, nn

from pointsea.layers import Linear
from pointsea.ops import dag
from pointsea.ops.device import full_precision
from pointsea.ops.graph import Graph
from pointsea.ops.norm import LINEAR, normalise
from pointsea.ops.pool import pool
from pointsea.spaces.pointseanet.conv import PointSeaConv
from pointsea.spaces.pointseanet.genotype import Convolution

EXPANSION = 2  # how much wider an MLP's hidden layer is than its input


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

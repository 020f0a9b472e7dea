"""The searchable convolution as a module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointsea.ops import dag
from pointsea.ops.conv import conv, count_macs
from pointsea.ops.cpu.launch import uncompiled
from pointsea.ops.graph import Graph
from pointsea.ops.norm import LINEAR, normalise
from pointsea.spaces.pointseanet.genotype import Convolution


class PointSeaConv(nn.Module):
    """A graph convolution on point clouds, whose function of a point and a neighbour is a small DAG.

    It computes x'_i = BatchNorm(aggregate over the neighbours j of DAG(x_i, x_j)), which is equation 4 of Nie et al.
    2021. The DAG starts from two nodes, x_i and x_j. Each level joins every pair of nodes (a, b) that is not joined yet
    into a new node, ReLU(W association(a, b) + bias). The DAG's value is the sum of the last level's nodes.

    The associations are "e1": a, "e2": b, "e3": a - b, "e4": the root mean square of a - b, in every channel, and
    "e5": a minus the mean of b over the neighbours.

    Args:
        width: The number of channels, of both the input and the output.
        pairs: The association of each pair: 1, 3 or 10 of them, for one, two or three levels. A list in place of a name
            adds up several associations, each through its own matrix. So `[["e1", "e3"]]` is DGCNN's EdgeConv.
        aggregation: "max", "sum" or "mean".

    Raises:
        ValueError: If an association or the aggregation is unknown, or there are not 1, 3 or 10 pairs.

    Example:
        >>> import torch
        >>> from pointsea import PointSeaConv, knn
        >>> x = torch.randn(100, 32)
        >>> graph = knn(x, 9, offsets=(0, 40, 100))  # two clouds, of 40 and 60 points
        >>> PointSeaConv(32, pairs=["e3", "e2", "e4"])(x, graph).shape
        torch.Size([100, 32])
    """

    def __init__(
        self,
        width: int,
        pairs: Sequence[str | Sequence[str]] = ("e3", "e2", "e4"),
        aggregation: dag.Aggregation = "max",
    ) -> None:
        super().__init__()
        checked = Convolution.model_validate({"pairs": pairs, "aggregation": aggregation})
        self.pairs, self.aggregation = checked.pairs, checked.aggregation
        bound = width**-0.5  # as nn.Linear
        self.weight = nn.Parameter(torch.empty(sum(map(len, self.pairs)), width, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(len(self.pairs), width).uniform_(-bound, bound))
        self.norm = nn.BatchNorm1d(width)

    @uncompiled
    def forward(
        self,
        x: Tensor,
        graph: Graph | Tensor,
        choice: dag.Choice | Tensor | None = None,
        *,
        scale: Tensor | None = None,
        added: Tensor | None = None,
    ) -> Tensor:
        """Return the points' new features, [N, width].

        Args:
            x: [N, width], the points of all clouds, one cloud after another.
            graph: What `knn` returned, or an [N, k] integer tensor that lists each point's neighbours as rows of `x`.
                Checking such a tensor makes the host wait for a GPU.
            choice: Associations to use in place of `pairs`, with as many matrices: a tuple of names for each pair, or
                [pairs, 5] weights that mix e1 to e5 (equation 7).
            scale: A positive number that multiplies the result.
            added: [N, width], which is then added to it in the same pass. With `x`, the layer is a residual block.

        Raises:
            ValueError: If `x`, the graph and the layer do not agree in shape, dtype or device.
        """
        graph = Graph.from_index(graph) if isinstance(graph, Tensor) else graph
        choice = self.pairs if choice is None else choice
        aggregated = conv(x, graph, self.weight, self.bias, choice, self.aggregation)
        return normalise(aggregated, self.norm, LINEAR, scale=scale, added=added)

    def macs(self, x: Tensor, graph: Graph, *_: object) -> int:
        """Count the multiply-accumulates of a forward pass with these arguments."""
        return len(x) * count_macs(self.pairs, graph.index.shape[1], x.shape[1])

    def extra_repr(self) -> str:
        return f"{self.bias.shape[1]}, pairs={self.pairs}, aggregation={self.aggregation!r}"

"""PointSeaNet's network in the paper's stacked skeleton: a stem, a stack of cells and a head.

A genotype's network and the supernet differ only in their cells' edges. A genotype has two operations for each node,
and the supernet has every operation from every earlier state.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.layers import Dense
from pointsea.ops import dag
from pointsea.ops.graph import Clouds, Graph, Offsets
from pointsea.ops.knn import knn
from pointsea.ops.mixed import Candidates, MixedNode, mix
from pointsea.ops.norm import LINEAR
from pointsea.ops.pool import pool
from pointsea.ops.sampling import cache_order
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pointseanet.conv import PointSeaConv
from pointsea.spaces.pointseanet.genotype import EDGES, NODES, Convolution, Genotype, conv_number, operations
from pointsea.spaces.pointseanet.heads import CloudHead, PointHead
from pointsea.spaces.pointseanet.resolution import Downsampling, PatchStem, Upsampling
from pointsea.spaces.pointseanet.settings import SearchSettings, Shape
from pointsea.tasks.task import Task

_SORTED_POINTS = 20_000  # clouds of this size outgrow a CPU's cache


class CellEdge(NamedTuple):
    """An operation that reads one of a cell's states, and adds its result to a node. Node n is state n + 2."""

    operation: str
    source: int
    node: int

    @property
    def conv(self) -> int | None:
        """The number of the operation among the genotype's convolutions, or None if it is not one."""
        return conv_number(self.operation)


class Mixture(NamedTuple):
    """The supernet's architecture for one step."""

    strengths: Tensor  # the weight of each operation on each edge or block, in one row (equation 6)
    convs: Sequence[dag.Choice] | Tensor  # named associations, or relaxed ones [convs, pairs, 5] (equation 7)


class Neighbours(nn.Module):
    """The k-nearest-neighbour search as a module, so that its multiply-accumulates are counted."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor, offsets: Offsets) -> Graph:
        return knn(x, self.k, offsets)

    def macs(self, x: Tensor, offsets: Offsets) -> int:
        return int(torch.tensor(offsets).diff().square().sum()) * x.shape[1]


class Cell(nn.Module):
    """Three nodes, each a sum of operations on the two inputs and on earlier nodes. `edges` are ordered by node."""

    def __init__(
        self, inputs: Sequence[int], width: int, edges: Sequence[CellEdge], convs: Sequence[Convolution], relative: bool
    ) -> None:
        super().__init__()
        self.edges = edges
        self.inputs = nn.ModuleList(Dense(size, width) for size in inputs)
        self.operations = nn.ModuleList()
        for edge in edges:
            if edge.conv is not None:
                self.operations.append(PointSeaConv(width, convs[edge.conv].pairs, convs[edge.conv].aggregation))
            else:
                self.operations.append(Dense(width, width) if edge.operation == "mlp" else nn.Identity())
        self.position = Dense(3, width, LINEAR) if relative else None

    def forward(self, states: list[Tensor], xyz: Tensor, graph: Graph | None, mixture: Mixture | None) -> Tensor:
        """From the two outputs of `self.inputs`, return the second and the three nodes side by side, [N, 4 width]."""
        position = self.position(xyz) if self.position else None  # linear, so a difference holds the relative one
        if mixture and graph:
            self._add_mixed_nodes(states, position, graph, mixture)
        else:
            self._add_nodes(states, position, graph)
        return torch.cat(states[1:], -1)

    def _add_nodes(self, states: list[Tensor], position: Tensor | None, graph: Graph | None) -> None:
        """Append a genotype's nodes to `states`."""
        for edge, operation in zip(self.edges, self.operations, strict=True):
            x = states[edge.source]
            out = operation(x) if edge.conv is None else operation(x if position is None else x + position, graph)
            if len(states) == edge.node + 2:
                states.append(out)
            else:
                states[-1] = states[-1] + out

    def _add_mixed_nodes(self, states: list[Tensor], position: Tensor | None, graph: Graph, mixture: Mixture) -> None:
        """Append the supernet's nodes to `states`. All the operations that lead to a node run together."""
        layers: list[Any] = list(self.operations)
        strengths, candidates = mixture.strengths.view(len(EDGES), -1), []
        for start in range(0, len(layers), strengths.shape[1]):
            *convs, dense, _ = layers[start : start + strengths.shape[1]]
            weights, biases = [conv.weight for conv in convs], [conv.bias for conv in convs]
            candidates.append(Candidates(weights, biases, dense.linear.weight, [each.norm for each in (*convs, dense)]))
        for of_node in strengths.split([node + 2 for node in range(NODES)]):
            incoming, candidates = candidates[: len(states)], candidates[len(states) :]
            node = MixedNode(states, position, graph, incoming, mixture.convs, layers[0].aggregation, of_node)
            states.append(mix(node))


def _last_two[Item](outputs: list[Item]) -> list[Item]:
    """Pick a cell's two inputs. The first cell at a resolution has only one, and takes it twice."""
    return (outputs * 2)[-2:]


class Network(TaskNetwork):
    """The whole network, from a batch of clouds to the task's outputs. Build it with `of` or `supernet`."""

    is_replayable = True

    def __init__(self, edges: Sequence[CellEdge], convs: Sequence[Convolution], shape: Shape, task: Task) -> None:
        super().__init__()
        has_convs, per_point = any(edge.conv is not None for edge in edges), task.framing.per_point
        self.graph = shape.graph if has_convs else None
        self.neighbours = Neighbours(shape.k)
        self.before_stem = Downsampling(shape.stem_stride, shape.patch, shape.k) if shape.stem_stride > 1 else None
        self.between_cells = Downsampling(shape.stride, shape.k, shape.k) if shape.stride > 1 else None
        sizes = [3 * shape.width]  # the channels of each output at the current resolution
        finer = [task.channels] if self.before_stem else []  # and those that each finer resolution leaves
        self.stem = (
            PatchStem(task.channels, shape.width, sizes[0])
            if self.before_stem
            else Dense(task.channels, sizes[0], LINEAR)
        )
        self.cells = nn.ModuleList()
        for width in shape.widths:
            if self.between_cells and self.cells:
                finer.append(sum(sizes))
                sizes = sizes[-1:]
            self.cells.append(Cell(_last_two(sizes), width, edges, convs, shape.relative and has_convs))
            sizes.append((NODES + 1) * width)
        features, self.upsampling = sum(sizes), nn.ModuleList()
        for size in reversed(finer if per_point else []):
            self.upsampling.append(Upsampling(features, size, features := (NODES + 1) * shape.width, shape.k))
        self.head = (PointHead if per_point else CloudHead)(features, shape.embedding, shape.dropout, task)

    @classmethod
    def of(cls, genotype: Genotype, shape: Shape, task: Task) -> "Network":
        """Build the network that repeats this genotype's cell."""
        edges = [CellEdge(*edge, node) for node, incoming in enumerate(genotype.cell) for edge in incoming]
        return cls(edges, genotype.convs, shape, task)

    @classmethod
    def supernet(cls, settings: SearchSettings, task: Task) -> "Network":
        """Build the network with every operation on every edge, in the order of theta's entries."""
        edges = [CellEdge(operation, *edge) for edge in EDGES for operation in operations(settings.convs)]
        return cls(edges, settings.blank_convs(), settings, task)

    def forward(self, batch: Batch, mixture: Mixture | None = None) -> Tensor:
        """Return the task's outputs for the batch. A supernet needs the `mixture` of its operations."""
        # Sampling starts from a cloud's first point, so another order would keep other points.
        may_reorder = self.graph == "xyz" and not (self.before_stem or self.between_cells)
        order = cache_order(Clouds(batch.points, batch.offsets), _SORTED_POINTS) if may_reorder else None
        points = batch.points if order is None else batch.points.index_select(0, order)
        clouds, graph, finer = Clouds(points[:, :3], batch.offsets), None, []
        if self.before_stem:
            finer.append((points, clouds))
            patches = self.before_stem(clouds)
            clouds, outputs = patches.centres, [self.stem(points, patches)]
        else:
            outputs = [self.stem(points)]
        for number, cell in enumerate(self.cells):
            assert isinstance(cell, Cell)
            if self.between_cells and number:
                if self.upsampling:
                    finer.append((torch.cat(outputs, -1), clouds))
                patches = self.between_cells(clouds)
                clouds, graph, outputs = patches.centres, None, [pool(outputs[-1], patches.members)]
            states = [dense(x) for dense, x in zip(cell.inputs, _last_two(outputs), strict=True)]
            if self.graph == "features" or (self.graph and graph is None):
                graph = self.neighbours(states[1] if self.graph == "features" else clouds.points, clouds.offsets)
            outputs.append(cell(states, clouds.points, graph, mixture))
        features = torch.cat(outputs, -1)
        for upsampling, (skipped, fine) in zip(self.upsampling, reversed(finer), strict=False):
            features, clouds = upsampling(features, clouds, skipped, fine), fine
        if order is not None:
            features = features.index_select(0, order.argsort())
        return self.head(features, clouds.offsets, batch)

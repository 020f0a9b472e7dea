"""The network of stacked cells. A genotype's network and the supernet differ only in their wires."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.layers import Dense
from pointsea.ops import dag
from pointsea.ops.cpu.launch import is_fusable
from pointsea.ops.graph import Graph, Offsets
from pointsea.ops.knn import knn
from pointsea.ops.norm import LINEAR
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pointseanet.conv import PointSeaConv
from pointsea.spaces.pointseanet.genotype import EDGES, NODES, Convolution, Genotype, operations
from pointsea.spaces.pointseanet.heads import CloudHead, PointHead
from pointsea.spaces.pointseanet.settings import SearchSettings, Shape
from pointsea.tasks.task import Task

_SORTED_POINTS = 20_000


class Wire(NamedTuple):
    operation: str
    source: int  # state
    node: int

    @property
    def conv(self) -> int | None:
        return int(self.operation.removeprefix("conv")) if self.operation.startswith("conv") else None


class Mixture(NamedTuple):
    """The supernet's architecture for one step."""

    wires: Sequence[Tensor]  # each wire's weight (equation 6)
    convs: Sequence[dag.Choice | Tensor]  # each convolution's associations, chosen or relaxed (equation 7)


class Neighbours(nn.Module):
    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor, offsets: Offsets) -> Graph:
        return knn(x, self.k, offsets)

    def macs(self, x: Tensor, offsets: Offsets) -> int:
        return int(torch.tensor(offsets).diff().square().sum()) * x.shape[1]


class Cell(nn.Module):
    """From two inputs to the last four states side by side, [N, 4 width]."""

    def __init__(self, inputs: Sequence[int], width: int, wires: Sequence[Wire], convs: Sequence[Convolution]) -> None:
        super().__init__()
        self.wires = wires
        self.inputs = nn.ModuleList(Dense(size, width) for size in inputs)
        self.operations = nn.ModuleList()
        for wire in wires:
            if wire.conv is not None:
                self.operations.append(PointSeaConv(width, convs[wire.conv].pairs, convs[wire.conv].aggregation))
            else:
                self.operations.append(Dense(width, width) if wire.operation == "mlp" else nn.Identity())

    def forward(self, states: list[Tensor], graph: Graph | None, mixture: Mixture | None) -> Tensor:
        """`states` are the two inputs after `self.inputs`. Wires come in order of their nodes."""
        for number, (wire, operation) in enumerate(zip(self.wires, self.operations, strict=True)):
            x, share = states[wire.source], mixture.wires[number] if mixture else None
            if wire.conv is not None:
                out = operation(x, graph, mixture.convs[wire.conv] if mixture else None, share)
            elif wire.operation == "mlp":
                out = operation(x, share=share)
            else:
                out = x if share is None else x * share
            if len(states) == wire.node + 2:
                states.append(out)
            else:
                states[-1] = states[-1] + out
        return torch.cat(states[1:], -1)


class Network(TaskNetwork):
    def __init__(self, wires: Sequence[Wire], convs: Sequence[Convolution], shape: Shape, task: Task) -> None:
        super().__init__()
        sizes = [3 * shape.width] * 2 + [(NODES + 1) * shape.width] * shape.cells
        self.graph = shape.graph if any(wire.conv is not None for wire in wires) else None
        self.neighbours = Neighbours(shape.k)
        self.stem = Dense(task.channels, sizes[0], LINEAR)
        self.cells = nn.ModuleList(Cell(sizes[i : i + 2], shape.width, wires, convs) for i in range(shape.cells))
        self.head = (PointHead if task.framing.per_point else CloudHead)(
            sum(sizes[1:]), shape.embedding, shape.dropout, task
        )

    @classmethod
    def of(cls, genotype: Genotype, shape: Shape, task: Task) -> "Network":
        wires = [Wire(*edge, node) for node, edges in enumerate(genotype.cell) for edge in edges]
        return cls(wires, genotype.convs, shape, task)

    @classmethod
    def supernet(cls, settings: SearchSettings, task: Task) -> "Network":
        """Every operation on every edge, in the order of theta's entries. Its forward pass needs a `Mixture`."""
        wires = [Wire(operation, *edge) for edge in EDGES for operation in operations(settings.convs)]
        blank = Convolution(pairs=(("e1",),) * len(dag.pairs(settings.levels)), aggregation=settings.aggregation)
        return cls(wires, [blank] * settings.convs, settings, task)

    def forward(self, batch: Batch, mixture: Mixture | None = None) -> Tensor:
        order = _spatial_order(batch) if self.graph == "xyz" else None
        points = batch.points if order is None else batch.points.index_select(0, order)
        graph = self.neighbours(points[:, :3], batch.offsets) if self.graph == "xyz" else None
        outputs = [self.stem(points)] * 2
        for cell in self.cells:
            assert isinstance(cell, Cell)
            states = [dense(x) for dense, x in zip(cell.inputs, outputs[-2:], strict=True)]
            if self.graph == "features":
                graph = self.neighbours(states[1], batch.offsets)
            outputs.append(cell(states, graph, mixture))
        features = torch.cat(outputs[1:], -1)
        return self.head(features if order is None else features.index_select(0, order.argsort()), batch)


def _spatial_order(batch: Batch) -> Tensor | None:
    """For clouds that outgrow a CPU's cache: rows sorted along a skew line, so neighbours lie close in memory."""
    if not is_fusable(batch.points) or len(batch.points) < len(batch) * _SORTED_POINTS:
        return None
    along = batch.points[:, :3].detach().double() @ torch.tensor([1, 0.6, 0.4], dtype=torch.float64)
    return torch.cat([along[start:stop].argsort(stable=True) + start for start, stop in pairwise(batch.offsets)])

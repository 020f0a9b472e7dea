"""PIDS's network: a stem, an encoder of seven stages, a decoder of four for per-point tasks, and a head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.errors import InputError
from pointsea.ops.device import to_device
from pointsea.ops.graph import for_each_point
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pids.genotype import ENCODER, LEVELS, SKIPS, STAGES, Genotype, scaled_width
from pointsea.spaces.pids.geometry import LEVEL_COUNT, Pyramid, cell_means, first_cell, measure
from pointsea.spaces.pids.operator import PointOperator, Stem
from pointsea.spaces.pids.settings import Shape
from pointsea.tasks.task import Task

_FIRST_CAP = 32  # the most neighbours of a point, until `calibrate` has measured the data


def stage_count(task: Task) -> int:
    """Return how many stages a task needs: the decoder is only for an output at each point."""
    return STAGES if task.framing.per_point else ENCODER


def stem_width(shape: Shape) -> int:
    """Return the stem's number of output channels, after the multiplier."""
    return max(1, int(shape.multiplier * shape.stem))


class Network(TaskNetwork):
    """The network of one genotype. Raises InputError if the task needs a decoder and the genotype has none."""

    cell: Tensor
    """The side of the finest grid's cubes."""
    caps: Tensor
    """The most neighbours that a point keeps, on each level."""

    def __init__(self, genotype: Genotype, shape: Shape, task: Task) -> None:
        super().__init__()
        if len(genotype.stages) < stage_count(task):
            raise InputError("this genotype has no decoder, which a task with an output for each point needs")
        self.shape, self.task = shape, task
        self.categories, up, width = task.categories, task.about.up_column, stem_width(shape)
        self.register_buffer("cell", torch.tensor(first_cell(shape, task, shape.points), dtype=torch.float64))
        self.register_buffer("caps", torch.full((LEVEL_COUNT,), _FIRST_CAP))
        self._read_grid()
        self.register_load_state_dict_post_hook(Network._read_grid)
        self.stem = Stem(task.channels - 2, width, shape, up)  # a constant 1 stands in for x, y and z
        self.stages, widths = nn.ModuleList(), list[int]()
        for number, stage in enumerate(genotype.stages[: stage_count(task)]):
            width += widths[SKIPS[number]] if number in SKIPS else 0
            widths.append(outputs := int(scaled_width(stage.width, shape.multiplier)))
            form = outputs, stage.kernel, stage.expansion, stage.order, shape, up
            inputs = [width] + [outputs] * (stage.depth - 1)
            self.stages.append(nn.ModuleList(PointOperator(channels, *form) for channels in inputs))
            width = outputs
        self.hidden, self.dropout = nn.Linear(width + self.categories, shape.embedding), nn.Dropout(shape.dropout)
        self.output = task.output(shape.embedding)
        for layer, variance in ((self.hidden, 1 / shape.embedding), (self.output, 1e-4)):
            nn.init.normal_(layer.weight, std=variance**0.5)
            nn.init.zeros_(layer.bias)

    def calibrate(self, clouds: Batch) -> None:
        """Fit the grid and the caps to the density of some training clouds."""
        cell, caps = measure(clouds, self.shape, self.task)
        self.cell.fill_(cell)
        self.caps.copy_(torch.tensor(caps))
        self._read_grid()

    def _read_grid(self, *_: object) -> None:
        """Copy `cell` and `caps` to the host whenever they change, so that no step waits for the device."""
        self._grid: tuple[float, list[int]] = self.cell.item(), self.caps.tolist()

    def forward(self, batch: Batch) -> Tensor:
        """Return the task's outputs, with a row for each cloud or for each point."""
        pyramid = Pyramid(batch, *self._grid, self.training, self.shape.tilted_grids)
        x = F.pad(cell_means(batch.points[:, 3:], pyramid.first_cells), (1, 0), value=1)
        x, level, outputs = self.stem(x, pyramid.around(0, 0)), 0, list[Tensor]()
        for number, stage in enumerate(self.stages):
            assert isinstance(stage, nn.ModuleList)
            if number in SKIPS:
                level -= 1
                x = torch.cat([x.index_select(0, pyramid.nearest_above(level)), outputs[SKIPS[number]]], 1)
            for operator in stage:
                x = operator(x, pyramid.around(level, LEVELS[number]), self.shape.drop_connect * self.progress)
                level = LEVELS[number]
            outputs.append(x)
        if len(outputs) == ENCODER:
            return self.output(self.dropout(self.hidden(pyramid.mean(x, level)).relu()), batch)
        x = x.index_select(0, to_device(pyramid.first_cells.numbers, x.device))
        if self.categories:
            categories = for_each_point(F.one_hot(batch.labels, self.categories).to(x.dtype), batch.offsets)
            x = torch.cat([x, categories.expand(len(x), -1)], 1)
        return self.output(self.dropout(self.hidden(x).relu()), batch)

"""The staged skeleton: stages of residual blocks, each stage with fewer points and more channels than the one before.

This is not in the paper. Its layout follows DeLA (Chen et al. 2023, "Decoupled Local Aggregation for Point Cloud
Learning"): positions enter once in each stage, and the blocks after that only compare neighbours' features. So each
stage samples its points once, and searches their neighbours once.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.data.files.names import NORMALS
from pointsea.layers import Dense
from pointsea.ops.axes import aligned
from pointsea.ops.graph import Clouds, Graph
from pointsea.ops.norm import LINEAR
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pointseanet.blocks import GatherMax, Mlp, Moments, conv_block
from pointsea.spaces.pointseanet.genotype import Convolution, conv_number, operations
from pointsea.spaces.pointseanet.heads import CloudHead, Level, PyramidHead
from pointsea.spaces.pointseanet.network import Mixture, Neighbours
from pointsea.spaces.pointseanet.resolution import Downsampling, GraphDownsampling, Patches
from pointsea.spaces.pointseanet.settings import SearchSettings, Shape
from pointsea.tasks.task import Task


class Entrance(nn.Module):
    """Starts a stage. Each kept point sums its own features, its patch's and its neighbours' relative positions.

    Args:
        inputs: The number of channels that the stage gets.
        width: The number that it has.
        is_first: Whether its inputs are the network's.
        moments: The number of columns whose `Moments` are added too: 0 for none, 3, or 6 with the first stage's normals.
    """

    def __init__(self, inputs: int, width: int, is_first: bool, moments: int) -> None:
        super().__init__()
        self.is_first = is_first
        self.of_centre = Dense(inputs, width, LINEAR)
        self.of_patch = GatherMax(inputs, width, gain=1.0 if is_first else 0.3)
        # Inputs that are coordinates alone give the positions already. Among other channels they would be drowned out.
        self.of_positions = GatherMax(3, width, gain=1.0 if is_first else 0.2) if inputs > 3 else None
        self.of_moments = Moments(moments, width, gain=1.0 if is_first else 0.3) if moments else None
        self.mlp = Mlp(width, gain=0.2)

    def forward(self, x: Tensor, patches: Patches | None, xyz: Tensor, graph: Graph) -> Tensor:
        """Return the features of the stage's points. Without `patches`, those are all the points of `x`."""
        members, rows = (graph.index, None) if patches is None else (patches.members, patches.rows)
        total = self.of_patch(x, members, rows, added=self.of_centre(x if rows is None else x.index_select(0, rows)))
        if self.of_positions:
            total = self.of_positions(xyz, graph.index, added=total)
        if self.of_moments:
            neighbourhoods = (x, members, rows) if self.is_first else (xyz, graph.index)
            total = self.of_moments(*neighbourhoods, added=total)
        return self.mlp(total, added=total)


class Blocks(nn.Module):
    """One run through a genotype's blocks or, in the supernet, through every operation of each block."""

    def __init__(self, names: Sequence[str], convs: Sequence[Convolution], width: int, bottleneck: int) -> None:
        super().__init__()
        self.names, self.operations = names, nn.ModuleList()
        for name in names:
            if (number := conv_number(name)) is not None:
                self.operations.append(conv_block(width, bottleneck, convs[number]))
            else:
                self.operations.append(
                    Mlp(width) if name == "mlp" else GatherMax(width, width) if name == "max" else nn.Identity()
                )

    def forward(self, x: Tensor, graph: Graph, mixture: Mixture | None) -> Tensor:
        if mixture:
            return self._mixed(x, graph, mixture)
        for name, block in zip(self.names, self.operations, strict=True):
            if name == "mlp":
                x = block(x, added=x)
            elif name != "skip":
                x = block(x, graph.index if name == "max" else graph, added=x)
        return x

    def _mixed(self, x: Tensor, graph: Graph, mixture: Mixture) -> Tensor:
        """Let each block add all of its operations to its input, each times its strength (equation 6)."""
        total = x
        for name, block, strength in zip(self.names, self.operations, mixture.strengths, strict=True):
            if (number := conv_number(name)) is not None:
                total = block(x, graph, mixture.convs[number], scale=strength, added=total)
            elif name == "mlp":
                total = block(x, scale=strength, added=total)
            else:  # `skip` adds nothing, and is the last operation of a block
                x = total
        return x


class StagedNetwork(TaskNetwork):
    """The whole network, from a batch of clouds to the task's outputs.

    Args:
        blocks: The operations of the blocks that each stage repeats.
        convs: The convolutions that they name.
        shape: The sizes. `cells` is the number of stages.
        task: The task, which decides the head.
    """

    is_replayable = True

    def __init__(self, blocks: Sequence[str], convs: Sequence[Convolution], shape: Shape, task: Task) -> None:
        super().__init__()
        self.aligns, self.has_normals = task.aligns, tuple(task.about.inputs or ())[:3] == NORMALS
        self.neighbours = Neighbours(shape.k)
        self.before_stem = Downsampling(shape.stem_stride, shape.patch, shape.k) if shape.stem_stride > 1 else None
        self.between_stages = GraphDownsampling(shape.stride, shape.k) if shape.stride > 1 else None
        sizes = [task.channels, *shape.widths]
        self.entrances, self.stages = nn.ModuleList(), nn.ModuleList()
        for inputs, width in pairwise(sizes):
            is_first = not self.entrances
            columns = 6 if is_first and self.has_normals else 3
            self.entrances.append(Entrance(inputs, width, is_first, columns if shape.moments else 0))
            self.stages.append(
                nn.ModuleList(Blocks(blocks, convs, width, shape.bottleneck) for _ in range(shape.depth))
            )
        self.head: PyramidHead | CloudHead
        if task.framing.per_point:
            levels = sizes if self.before_stem else sizes[1:]
            self.head = PyramidHead(levels, 2 * shape.width, shape.embedding, shape.dropout, task)
        else:
            self.head = CloudHead(sizes[-1], shape.embedding, shape.dropout, task, hidden=[shape.embedding])

    @classmethod
    def supernet(cls, settings: SearchSettings, task: Task) -> Self:
        """Build the network with every operation in every block, in the order of theta's entries."""
        return cls(operations(settings.convs) * settings.blocks, settings.blank_convs(), settings, task)

    def forward(self, batch: Batch, mixture: Mixture | None = None) -> Tensor:
        """Return the task's outputs for the batch. A supernet needs the `mixture` of its operations."""
        x = aligned(batch.points, batch.offsets, self.has_normals) if self.aligns else batch.points
        clouds = Clouds(x[:, :3].contiguous(), batch.offsets)
        levels, graph = [Level(x, clouds)] if self.before_stem else [], None
        for entrance, stage in zip(self.entrances, self.stages, strict=True):
            if graph is None:
                patches = self.before_stem(clouds) if self.before_stem else None
            else:
                patches = self.between_stages(clouds, graph) if self.between_stages else None
            clouds = patches.centres if patches else clouds
            graph = self.neighbours(*clouds) if patches or graph is None else graph
            x = entrance(x, patches, clouds.points, graph)
            for blocks in stage.children():
                x = blocks(x, graph, mixture)
            levels.append(Level(x, clouds))
        return self.head(levels, batch) if isinstance(self.head, PyramidHead) else self.head(x, clouds.offsets, batch)

"""The base class of every search space's networks, and the turning of their inputs."""

import torch
from torch import Tensor, nn

from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.data.files.names import NORMALS


class TaskNetwork(nn.Module):
    """A network that a search space builds for a task.

    A subclass implements `forward(batch)`. The clouds of a `Batch` are packed one after another: `batch.points` is
    [all points, task.channels], and cloud `i` is rows `batch.offsets[i]` to `batch.offsets[i + 1]`. The last layer
    must be the one that `task.output(hidden)` returns. The result is [all points, outputs] if
    `task.framing.per_point` is true, and otherwise [clouds, outputs].

    Multiply-adds are counted for every `nn.Linear`. Any other module is counted if it has a method `macs`, which takes
    the arguments of its `forward` and returns the count.

    Attributes:
        progress: The share of the training's steps that are done, from 0 to 1. It is set before each step, for
            networks that change as they train.
        is_replayable: Whether a GPU may record a training step as a CUDA graph. Set it only if `forward` launches the
            same kernels for all batches with the same `offsets`, and reads no changing value on the host.
    """

    progress = 0.0
    is_replayable = False

    def calibrate(self, clouds: Batch) -> None:
        """Measure whatever the network must know about the data, such as the points' spacing. By default, do nothing.

        It is called once, before training. Keep the results in buffers, so that they are saved with the weights.

        Args:
            clouds: Up to 32 training clouds, on the CPU. They are the same for every seed and architecture.
        """


def turned_up(vectors: Tensor, up: str | None) -> Tensor:
    """Give vectors [N, 3] the quarter turn about x that makes `up`, y or z, the vertical in place of the other."""
    x, y, z = (vectors[:, column : column + 1] for column in range(3))
    return torch.cat([x, z, -y] if up == "y" else [x, -z, y], 1)


def turned_for_network(batch: Batch, about: About) -> Batch:
    """Return the batch with `about.network_up` pointing up, if that is set. Normals among the inputs turn too."""
    if about.network_up is None:
        return batch
    vectors = 2 if tuple(about.inputs or ())[:3] == NORMALS else 1

    def turned(points: Tensor) -> Tensor:
        parts = [turned_up(points[:, first : first + 3], about.network_up) for first in range(0, 3 * vectors, 3)]
        return torch.cat([*parts, points[:, 3 * vectors :]], 1)

    return batch.with_points(turned)

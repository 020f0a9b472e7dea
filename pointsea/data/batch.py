"""`Batch` holds clouds of any sizes, packed one after another, as a network gets them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pointsea.data.affine import map_columns
from pointsea.data.files.cloud import Floats
from pointsea.data.files.cloud import Ids as Ids
from pointsea.ops.device import to_device
from pointsea.ops.graph import Offsets


def offsets_of(rows: Sequence[Ids]) -> Offsets:
    """Return where each of these lists of rows starts once they are concatenated, and then their total length."""
    return (0, *np.cumsum(list(map(len, rows))).tolist())


def rotation_matrices(angles: Floats, up: int) -> Floats:
    """Return the rotations [B, 3, 3] by `angles` [B], in radians, about the coordinate axis with index `up`."""
    a, b = (axis for axis in range(3) if axis != up)
    matrices = np.tile(np.eye(3), (len(angles), 1, 1))
    matrices[:, a, a] = matrices[:, b, b] = np.cos(angles)
    matrices[:, a, b], matrices[:, b, a] = -np.sin(angles), np.sin(angles)
    return matrices


@dataclass(frozen=True)
class Batch:
    """B clouds with N points in all, packed one after another. Its `len` is B.

    Attributes:
        points: The network's input, [N, channels]: x, y and z, and then the channels of `About.inputs`.
        offsets: B + 1 numbers. Cloud b has the rows from `offsets[b]` up to `offsets[b + 1]`.
        labels: The class of each cloud, [B].
        targets: Each point's label, [N], with -1 for none, or its values, [N, d]. None if the dataset has neither.
        normals: Each point's true normal, [N, 3], if the dataset has normals. They need not be among the inputs.
        normal_column: The first of three columns of `points` that hold normals, if normals are among the inputs.
        weights: In training with `balance: weights`, the weight in the loss of each cloud, [B], or each point, [N].

    Example:
        >>> batch = Batch(torch.ones(5, 3), offsets=(0, 2, 5), labels=torch.tensor([0, 1]))
        >>> len(batch)
        2
        >>> batch.transformed(np.array([[1, 1, 1], [2, 1, 1]])).points[:, 0].tolist()
        [1.0, 1.0, 2.0, 2.0, 2.0]
    """

    points: Tensor
    offsets: Offsets
    labels: Tensor
    targets: Tensor | None = None
    normals: Tensor | None = None
    normal_column: int | None = None
    weights: Tensor | None = None
    # After a copy to a device: `points` as they were then, and the original on the host.
    _copied: tuple[Tensor, Tensor] | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def to(self, device: torch.device) -> Self:
        """Return the batch on `device`, without waiting for the copy to finish."""
        moved: dict[str, Any] = {name: to_device(v, device) for name, v in vars(self).items() if isinstance(v, Tensor)}
        if self.points.is_cpu and not moved["points"].is_cpu:
            moved["_copied"] = moved["points"], self.points
        return replace(self, **moved)

    def xyz_on_host(self) -> Tensor:
        """Return the coordinates [N, 3] on the CPU. It waits for a device only if they were changed there."""
        if self._copied and self._copied[0] is self.points:
            return self._copied[1][:, :3]
        return self.points[:, :3].cpu()

    def with_points(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Return the batch with `change(points)` as its points. `xyz_on_host` still does not wait for the device."""
        points, copied = change(self.points), None
        if self._copied and self._copied[0] is self.points:
            copied = points, change(self._copied[1])
        return replace(self, points=points, _copied=copied)

    def pick(self, clouds: Sequence[int], rows: Sequence[Ids]) -> Self:
        """Return a batch of new clouds, each made of some rows of this batch.

        Args:
            clouds: For each new cloud, the cloud of this batch whose label it takes.
            rows: For each new cloud, its rows, counted over the whole batch. They may repeat.
        """
        index = torch.from_numpy(np.concatenate(rows))
        picked = {name: v[index] for name in ("points", "targets", "normals") if (v := getattr(self, name)) is not None}
        return replace(self, offsets=offsets_of(rows), labels=self.labels[list(clouds)], **picked)

    def transformed(self, linear: Floats, shift: Floats | None = None) -> Self:
        """Return the batch with each cloud's coordinates transformed. Normals stay perpendicular to the surface.

        Args:
            linear: A matrix for each cloud, [B, 3, 3], or a scale for each cloud and axis, [B, 3].
            shift: What is added to each cloud afterwards, [B, 3].
        """
        matrices = linear if linear.ndim == 3 else linear[:, None] * np.eye(3)
        points, normals = self.points.clone(), None if self.normals is None else self.normals.clone()
        map_columns(points, 0, self.offsets, matrices, shift)
        for rows, column in ((normals, 0), (points, self.normal_column)):
            if rows is not None and column is not None:  # normals transform by the inverse transpose
                map_columns(rows, column, self.offsets, np.linalg.inv(matrices).swapaxes(1, 2), unit=True)
        return replace(self, points=points, normals=normals)

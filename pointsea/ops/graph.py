"""How a batch of clouds is laid out in one array, and the lists of its points' neighbours."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pointsea.ops.dag import MAX_NEIGHBOURS
from pointsea.ops.device import constant

# Cloud b is rows offsets[b] to offsets[b + 1]. They stay on the host, so reading them never waits for a GPU.
Offsets = tuple[int, ...]


class Clouds(NamedTuple):
    """The points of some clouds, one cloud after another."""

    points: Tensor  # [N, C]
    offsets: Offsets

    def split(self) -> list["Clouds"]:
        """Return each cloud as a batch of its own."""
        return [Clouds(self.points[start:stop], (0, stop - start)) for start, stop in pairwise(self.offsets)]


@dataclass(frozen=True)
class Graph:
    """Each point's k neighbours, as rows of the batch.

    Make one with `knn` or `Graph.from_index`. The kernels rely on every neighbour being in its point's cloud, and do
    not check it.
    """

    index: Tensor  # [N, k] int32, contiguous
    offsets: Offsets

    @classmethod
    def from_index(cls, index: Tensor) -> "Graph":
        """Check and copy any [N, k] integer rows of the same N points. All points then count as one cloud.

        Raises:
            ValueError: If the shape or the dtype is wrong, k is above 512, or a row is out of range.
        """
        if index.ndim != 2 or index.is_floating_point() or not 1 <= index.shape[1] <= MAX_NEIGHBOURS:
            raise ValueError(f"neighbours must be [points, 1 to {MAX_NEIGHBOURS}] integers, not {tuple(index.shape)}")
        if len(index) == 0 or index.min() < 0 or index.max() >= len(index):
            raise ValueError(f"neighbours must be rows 0 to {len(index) - 1} of the same points")
        return cls(index.to(torch.int32, copy=True).contiguous(), (0, len(index)))


def offsets_on(offsets: Offsets, device: torch.device) -> Tensor:
    """Return the offsets as a tensor on `device`. Most batches have the same, so they are copied only once."""
    return constant(offsets, device)


def cloud_numbers(offsets: Offsets, device: torch.device) -> Tensor:
    """Return the number of each point's cloud, [N]."""
    return torch.repeat_interleave(offsets_on(offsets, device).diff(), output_size=offsets[-1])


def for_each_point(rows: Tensor, offsets: Offsets) -> Tensor:
    """Repeat each cloud's row for all its points. A lone cloud's row is left to broadcast."""
    return rows if len(offsets) == 2 else rows.index_select(0, cloud_numbers(offsets, rows.device))


def largest_size(offsets: Offsets) -> int:
    """Return the number of points in the largest cloud."""
    return max(stop - start for start, stop in pairwise(offsets))


def common_size(offsets: Offsets) -> int | None:
    """Return the clouds' size if they all have the same, and otherwise None."""
    size = offsets[1]
    return size if offsets == tuple(range(0, offsets[-1] + 1, size)) else None

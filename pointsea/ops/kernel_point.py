"""The depthwise kernel-point interaction of PIDS: y_ic = sum_k w_kc g_ik sum_j h_ijk u_jc.

Axes: Q queries, S supports, M places in a neighbour list, K kernel points, H channels.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.ops.cpu import kernel_point as fused
from pointsea.ops.cpu.launch import is_fusable
from pointsea.ops.graph import Offsets


@dataclass(frozen=True)
class Neighbourhood:
    queries: Tensor  # [Q, 3]
    supports: Tensor  # [S, 3]
    index: Tensor  # [Q, M], from `within_radius`
    offsets: Offsets  # of the queries
    cell: float  # the supports' grid size


class Influences(ABC):
    """h_ijk = max(0, 1 - |x_j - x_i - p_k| / extent), for kernel points p."""

    density: Tensor  # [Q, K]: the sum of h over j

    @abstractmethod
    def interact(self, features: Tensor, weight: Tensor, gate: Tensor | None = None) -> Tensor:
        """From u [S, H], w [K, H] and g [Q, K] to y [Q, H]."""


class DenseInfluences(Influences):
    """As the equations read, on any device."""

    def __init__(self, around: Neighbourhood, kernel: Tensor, extent: float) -> None:
        self.index = around.index.clamp(min=0).long()
        relative = around.supports[self.index] - around.queries[:, None]
        gaps = torch.linalg.vector_norm(relative[:, None] - kernel[None, :, None], dim=-1)
        self.values = F.relu(1 - gaps / extent) * (around.index >= 0)[:, None]  # [Q, K, M]
        self.density = self.values.sum(-1)

    def interact(self, features: Tensor, weight: Tensor, gate: Tensor | None = None) -> Tensor:
        sums = self.values @ features.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)
        return ((sums if gate is None else sums * gate[:, :, None]) * weight).sum(1)


class SparseInfluences(Influences):
    """A neighbour reaches about one kernel point, so only the non-zero h are kept. H is a multiple of 16."""

    def __init__(self, around: Neighbourhood, kernel: Tensor, extent: float) -> None:
        self.lists, self.density = fused.list_influences(
            around.queries, around.supports, around.index, around.offsets, kernel, extent
        )

    def interact(self, features: Tensor, weight: Tensor, gate: Tensor | None = None) -> Tensor:
        return fused.interact(self.lists, features, weight, gate)


def influences(around: Neighbourhood, kernel: Tensor, extent: float) -> Influences:
    return (SparseInfluences if is_fusable(around.queries) else DenseInfluences)(around, kernel, extent)

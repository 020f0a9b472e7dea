"""Features from a cloud's points to fewer of them, and back."""

import torch
from torch import Tensor

from pointsea.ops.cpu.launch import is_fusable, pad_to_lanes
from pointsea.ops.cpu.pool import pool_fused
from pointsea.ops.graph import Clouds
from pointsea.ops.knn import nearest

INTERPOLATED = 3


def pool(x: Tensor, index: Tensor) -> Tensor:
    """From [N, C] to [M, C]: the maximum over the [M, k] rows that `nearest` found."""
    if not is_fusable(x):
        return pool_reference(x, index)
    pooled = pool_fused(pad_to_lanes(x), index)
    return pooled if pooled.shape[1] == x.shape[1] else pooled[:, : x.shape[1]]


def pool_reference(x: Tensor, index: Tensor) -> Tensor:
    return _gather(x, index).max(1).values


def interpolate(x: Tensor, coarse: Clouds, fine: Clouds, k: int = INTERPOLATED) -> Tensor:
    """From a row a coarse point to a row a fine one: the mean of the k nearest, by inverse squared distance."""
    index = nearest(coarse, fine, k)
    with torch.no_grad():
        weights = 1 / ((_gather(coarse.points, index) - fine.points[:, None]).square().sum(-1, keepdim=True)).clamp(
            min=1e-8
        )
    return (_gather(x, index) * (weights / weights.sum(1, keepdim=True))).sum(1)


def _gather(x: Tensor, index: Tensor) -> Tensor:
    return x.index_select(0, index.flatten()).view(-1, index.shape[1], x.shape[1])

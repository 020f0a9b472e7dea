"""Carries features from a cloud's points to fewer of them by pooling, and back by interpolation."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pointsea.ops.cpu.launch import is_fusable, pad_to_lanes, unpadded
from pointsea.ops.cpu.pool import pool_fused
from pointsea.ops.cuda import race
from pointsea.ops.device import is_gpu
from pointsea.ops.edges import Node
from pointsea.ops.graph import Clouds
from pointsea.ops.knn import nearest

INTERPOLATED = 3  # the coarse points that a fine point's features come from
_TOLERANCE = 1e-2  # even random numbers tie a few times among millions


def pool(x: Tensor, index: Tensor) -> Tensor:
    """Return the maximum of [N, C] features over each of the [M, k] lists of rows that `nearest` found, [M, C]."""
    if is_fusable(x):
        return unpadded(pool_fused(pad_to_lanes(x), index), x.shape[1])
    if is_gpu(x.device) and x.dtype == torch.float32 and _triton_wins(x, index):
        return _in_triton(x, index)
    return pool_reference(x, index)


def _in_triton(x: Tensor, index: Tensor) -> Tensor:
    """Pool with the convolution's kernel: the maximum of a node that has only the neighbour's part."""
    from pointsea.ops.cuda.edges import TritonEdges  # Triton is not installed with every torch

    padded = pad_to_lanes(x).contiguous()
    edges = TritonEdges(index.int().contiguous(), padded.shape[1], x.shape[1], x.dtype)
    return unpadded(edges.aggregate(Node(gathered=padded[None, None]), Node(), "max").flatten(0, 2), x.shape[1])


def _triton_wins(x: Tensor, index: Tensor) -> bool:
    training = torch.is_grad_enabled()

    def entries() -> race.Entries:
        drawn, rows = race.random_like(x), index.clone()

        def run(form: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
            with torch.set_grad_enabled(training):
                pooled = form(drawn.requires_grad_(training), rows)
                return [pooled, *(torch.autograd.grad(pooled, drawn, pooled.detach()) if training else ())]

        def check() -> None:
            for found, expected in zip(run(_in_triton), run(pool_reference), strict=True):
                if not (found - expected).norm() <= _TOLERANCE * expected.norm():
                    raise ArithmeticError("its results differ from PyTorch's")

        return race.Entries(partial(run, _in_triton), partial(run, pool_reference), check)

    sizes = f"width {x.shape[1]}, k {index.shape[1]}, up to {race.size_class(len(index)):,} points"
    return race.triton_wins(f"pooling of {sizes}, {'training' if training else 'inference'}", x.device, entries)


def pool_reference(x: Tensor, index: Tensor) -> Tensor:
    """Compute `pool` in PyTorch, on any device."""
    return _gather(x, index).max(1).values


def interpolate(x: Tensor, coarse: Clouds, fine: Clouds, k: int = INTERPOLATED) -> Tensor:
    """Give each fine point the mean of `x` at its k nearest coarse points, weighted by inverse squared distance."""
    index = nearest(coarse, fine, k)
    with torch.no_grad():
        squares = (_gather(coarse.points, index) - fine.points[:, None]).square().sum(-1, keepdim=True)
        weights = 1 / squares.clamp(min=1e-8)
    return (_gather(x, index) * (weights / weights.sum(1, keepdim=True))).sum(1)


def _gather(x: Tensor, index: Tensor) -> Tensor:
    return x.index_select(0, index.flatten()).view(-1, index.shape[1], x.shape[1])

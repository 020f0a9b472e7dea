"""The fused normalisation as autograd functions on ordinary BatchNorm1d layers: for one, and for a weighted sum."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pointsea.ops.cpu.launch import thread_count, uncompiled
from pointsea.ops.cpu.norm_kernel import STAT_ROWS, Floats, run_norm
from pointsea.ops.graph import Offsets

_NO_ROWS = np.empty((0, 0), np.float32)
_VALUES_A_THREAD = 2**13  # at least


@lru_cache(maxsize=64)
def _divide(rows: int, pool: Offsets | None, threads: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the offsets of ranges of rows, and the range at which each thread starts. A pooled cloud stays whole."""
    if pool and (pool[0] != 0 or pool[-1] != rows or any(np.diff(pool) <= 0)):
        raise ValueError(f"offsets must rise from 0 to the {rows} points")
    even = np.unique(np.arange(threads + 1) * rows // threads)
    offsets = np.array(pool) if pool else even
    return offsets, np.unique(np.searchsorted(offsets, even))


class _Pass:
    """One layer's forward pass over [rows, width] values, and then its backward pass. All arrays are NumPy's."""

    def __init__(self, norm: Any, slope: float, scale: float, shape: Sequence[int], pool: Offsets | None) -> None:
        (rows, width), momentum = shape, -1.0
        threads = max(1, min(thread_count(), rows * width // _VALUES_A_THREAD))
        offsets, cuts = _divide(rows, pool, threads)
        if norm.training:
            batches = norm.num_batches_tracked.numpy()
            batches += 1
            momentum = 1 / int(batches) if norm.momentum is None else norm.momentum  # None asks for a plain mean
        layer = norm.weight.numpy(), norm.bias.numpy(), norm.running_mean.numpy(), norm.running_var.numpy()
        self.channels, self.stats = norm.num_features, np.zeros((STAT_ROWS + 2 * (len(cuts) - 1), width), np.float32)
        self.winners = np.empty((len(pool) - 1, width), np.float32) if pool else _NO_ROWS
        self.arguments = layer, offsets, cuts, self.stats, (float(slope), scale, norm.eps, float(momentum))

    def forward(self, x: Floats, added: Floats, out: Floats) -> None:
        """Write the result plus `added` to `out`. The two may be the same array."""
        run_norm(x, added, out, self.winners, _NO_ROWS, *self.arguments)

    def backward(self, x: Floats, upstream: Floats, d_x: Floats) -> Floats:
        """Write `d_x`, and return three rows: the gradients of the weight and the bias, and first the scale's."""
        gradients, self.stats[STAT_ROWS:] = np.zeros((3, self.channels), np.float32), 0
        run_norm(x, upstream, d_x, self.winners, gradients, *self.arguments)
        return gradients


def _of_parameters(gradients: Floats, is_wanted: Sequence[bool]) -> list[Tensor | None]:
    """Return the gradients of a layer's weight and bias from those of `_Pass.backward`."""
    return [torch.from_numpy(gradients[row]) if is_wanted[row] else None for row in range(2)]


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        scale: Tensor | None,
        added: Tensor | None,
        call: tuple[Any, float, Offsets | None],
    ) -> Tensor:
        norm, slope, pool = call
        ctx.layer = _Pass(norm, slope, 1.0 if scale is None else scale.item(), x.shape, pool)
        out = x.new_empty(len(pool) - 1, 2 * x.shape[1]) if pool else torch.empty_like(x)
        ctx.layer.forward(x.numpy(), _NO_ROWS if added is None else added.numpy(), out.numpy())
        ctx.save_for_backward(x)
        return out

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x,), upstream, is_wanted = ctx.saved_tensors, upstream.contiguous(), ctx.needs_input_grad
        gradients = ctx.layer.backward(x.numpy(), upstream.numpy(), (d_x := torch.empty_like(x)).numpy())
        d_scale = torch.from_numpy(gradients[2, 0, ...]) if is_wanted[3] else None
        return d_x, *_of_parameters(gradients, is_wanted[1:]), d_scale, upstream if is_wanted[4] else None, None


@uncompiled
def normalise_fused(
    x: Tensor, norm: nn.BatchNorm1d, slope: float, pool: Offsets | None, scale: Tensor | None, added: Tensor | None
) -> Tensor:
    """Compute `pointsea.ops.norm.normalise` for a float32 `x` of whole vectors."""
    added = added if added is None else added.contiguous()
    return _FusedNorm.apply(x.contiguous(), norm.weight, norm.bias, scale, added, (norm, slope, pool))


class _NormalisedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, Sequence[float]], added: Tensor, scales: Tensor, *tensors: Tensor) -> Tensor:
        (norms, slopes), total = call, torch.empty_like(added)
        stacks, addend, out = tensors[: len(slopes)], added.numpy(), total.numpy()  # the other tensors are parameters
        ctx.layers = []
        for stack, slope, its_norms, its_scales in zip(stacks, slopes, norms, scales.tolist(), strict=True):
            for x, norm, scale in zip(stack.numpy(), its_norms, its_scales, strict=True):
                ctx.layers.append(_Pass(norm, slope, scale, x.shape, None))
                ctx.layers[-1].forward(x, addend, out)
                addend = out
        ctx.save_for_backward(*stacks)
        return total

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        stacks, upstream = ctx.saved_tensors, upstream.contiguous()
        d_stacks, incoming = [torch.empty_like(stack) for stack in stacks], upstream.numpy()
        inputs, outputs = ((x for stack in each for x in stack.numpy()) for each in (stacks, d_stacks))
        is_wanted, d_scales, d_parameters = ctx.needs_input_grad[3 + len(stacks) :], [], list[Tensor | None]()
        for layer, x, d_x in zip(ctx.layers, inputs, outputs, strict=True):
            gradients = layer.backward(x, incoming, d_x)
            d_scales.append(gradients[2, 0])
            d_parameters += _of_parameters(gradients, is_wanted[len(d_parameters) :])
        return None, upstream, torch.from_numpy(np.reshape(d_scales, (len(stacks), -1))), *d_stacks, *d_parameters


def normalised_sum(
    stacks: Sequence[Tensor], norms: Sequence[Sequence[Any]], slopes: Sequence[float], scales: Tensor, added: Tensor
) -> Tensor:
    """Return `added` plus the sum over m and s of scales[m, s] LeakyReLU(norms[m][s](stacks[m][s])), as [N, C].

    Args:
        stacks: M float32 tensors [S, N, C], of whole vectors. Columns beyond a norm's are padding.
        norms: For each stack, S BatchNorms.
        slopes: For each stack, the activation's slope below zero.
        scales: [M, S], positive.
        added: [N, C].
    """
    parameters = (parameter for row in norms for norm in row for parameter in (norm.weight, norm.bias))
    stacks = [stack.contiguous() for stack in stacks]
    return _NormalisedSum.apply((norms, slopes), added.contiguous(), scales, *stacks, *parameters)

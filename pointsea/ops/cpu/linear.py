"""A linear layer through our own matrix product, for the processors on which PyTorch's is slow."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointsea.ops.cpu.gemm import product
from pointsea.ops.cpu.jit import HAS_AVX512, PROCESSOR, compiled
from pointsea.ops.cpu.launch import add_copies, pad_to_lanes, thread_count, uncompiled, unpadded
from pointsea.ops.cpu.simd import FLOAT_BYTES, LANES

# PyTorch's products come from Intel's MKL, which leaves AVX-512 unused on AMD's processors and so runs at half speed.
IS_FASTER = HAS_AVX512 and PROCESSOR.startswith("znver")


def _product(a: Tensor, b: Tensor, split_depth: bool = False) -> Tensor:
    """Return a @ b, for two matrices or two stacks. The threads divide the rows of `a`, or the terms of each sum."""
    (*stack, rows, depth), (*a_member, a_row, a_column), width = a.shape, a.stride(), b.shape[-1]
    b = pad_to_lanes(b).contiguous()
    columns, threads, divided = b.shape[-1], thread_count(), depth if split_depth else rows
    out = b.new_empty((threads, *stack, rows, columns) if split_depth else (*stack, rows, columns))
    members, a_start, b_start, out_start = math.prod(stack), a.data_ptr(), b.data_ptr(), out.data_ptr()
    strides = {"a_row": a_row, "a_column": a_column, "b_row": columns, "out_row": columns, "b_vector": LANES}
    parts = []
    for member in range(members):
        for thread in range(threads):
            start, stop = divided * thread // threads, divided * (thread + 1) // threads
            first_row, first_term, copy = (0, start, thread) if split_depth else (start, 0, 0)
            parts.append(
                {
                    "a": a_start + (member * sum(a_member) + first_row * a_row + first_term * a_column) * FLOAT_BYTES,
                    "b": b_start + (member * depth + first_term) * columns * FLOAT_BYTES,
                    "out": out_start + ((copy * members + member) * rows + first_row) * columns * FLOAT_BYTES,
                    "rows": rows if split_depth else stop - start,
                    "depth": stop - start if split_depth else depth,
                    "columns": columns,
                    "accumulate": 0,
                    **strides,
                }
            )
    compiled(product, False).run(parts)
    return unpadded(add_copies(out) if split_depth else out, width)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _product(x, weight.mT).contiguous()  # a caller may change it in place, which a view would forbid

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        d_x = _product(upstream, weight) if ctx.needs_input_grad[0] else None
        return d_x, _product(upstream.mT, x, split_depth=True) if ctx.needs_input_grad[1] else None


@uncompiled
def linear_fused(x: Tensor, weight: Tensor) -> Tensor:
    """Return x @ weight.mT, for two matrices or two stacks. `x` must have at least one row for each thread."""
    return _Linear.apply(x, weight)

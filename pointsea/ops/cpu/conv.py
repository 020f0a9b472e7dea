"""The fused CPU convolution as an autograd function. It saves its operands and 16 bits for each output value."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointsea.ops import dag
from pointsea.ops.cpu.codegen import Function
from pointsea.ops.cpu.conv_backward import BackwardWriter
from pointsea.ops.cpu.conv_forward import ForwardWriter
from pointsea.ops.cpu.gemm import link_product
from pointsea.ops.cpu.jit import HAS_BFLOAT16, Kernel, compiled
from pointsea.ops.cpu.launch import add_copies, split_clouds, thread_count, uncompiled
from pointsea.ops.cpu.simd import LANES
from pointsea.ops.graph import Graph
from pointsea.ops.program import VECTORS, Program


class _Call(NamedTuple):
    program: Program
    graph: Graph
    aggregation: dag.Aggregation
    true_width: int
    narrow: bool
    training: bool


def forward_kernel(f: Function, program: Program, aggregation: dag.Aggregation, narrow: bool, winners: bool) -> None:
    """Write a program's forward kernel, which saves the `winners` of a maximum if a backward pass is to follow."""
    ForwardWriter(f, program, aggregation, narrow).write(winners)


def backward_kernel(f: Function, program: Program, aggregation: dag.Aggregation, narrow: bool, scales: bool) -> None:
    """Write a program's backward kernel, which gives the `scales` a gradient only if asked."""
    BackwardWriter(f, program, aggregation, narrow).write(scales)


def _kernel(call: _Call, write: Callable[..., None], option: bool) -> Kernel:
    """Return the call's kernel from one of the two functions above. `option` is that function's last argument."""
    link_product()
    if call.narrow:
        link_product(narrow=True)
    return compiled(write, call.program, call.aggregation, call.narrow, option)


def _launch(
    kernel: Kernel,
    call: _Call,
    spans: list[list[int]],
    operands: Sequence[Tensor],
    arrays: dict[str, Tensor],
    copies: dict[str, Tensor],
) -> None:
    """Run a kernel on each span of centres, for each member of the stack.

    Args:
        operands: The matrices, the scales and the tables. All but the scales are stacks, if there are several members.
        arrays: Further arguments by name, which are stacks too.
        copies: Arguments with one more axis in front. Span p gets entry p of it, counting round if there are fewer.
    """
    (matrices, scales, *tables), index = operands, call.graph.index
    members, arrays["matrices"] = math.prod(matrices.shape[:-3]), matrices
    if "transposed" in kernel.arguments:
        arrays["transposed"] = matrices.mT.contiguous()
    if "paired" in kernel.arguments:
        arrays["paired"] = matrices.bfloat16().unflatten(-1, (-1, 2)).transpose(-3, -2).contiguous()
    shared = {"k": index.shape[1], "width": matrices.shape[-1], "true_width": call.true_width}
    shared |= {"index": index.data_ptr(), "scales": scales.data_ptr()}
    for number, table in enumerate(tables):
        arrays[f"table{number}"], shared[f"row{number}"] = table, table.shape[-1]
    # Each array's address, its number of copies, and the bytes of one member in one copy.
    layouts = [(name, array.data_ptr(), 1, array.nbytes // members) for name, array in arrays.items()]
    for name, array in copies.items():
        layouts.append((name, array.data_ptr(), count := array.shape[0], array.nbytes // (count * members)))
    parts = [
        {name: address + (number % count * members + member) * size for name, address, count, size in layouts}
        | {"start": start, "stop": stop, **shared}
        for member in range(members)
        for number, (start, stop) in enumerate(spans)
    ]
    kernel.run(parts)


class _FusedConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *operands: Tensor) -> Tensor:
        result, saves_winners = torch.empty_like(operands[2]), call.training and call.aggregation == "max"
        winners = result.new_empty(result.shape if saves_winners else 0, dtype=torch.uint16)
        # This pass writes only its own centres' rows, so its threads need not keep to whole clouds.
        spans, _ = split_clouds((0, result.shape[-2]), thread_count())
        arrays = {"result": result, "winners": winners}
        _launch(_kernel(call, forward_kernel, saves_winners), call, spans.tolist(), operands, arrays, {})
        ctx.call = call
        ctx.save_for_backward(winners, *operands)
        return result

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        call, (winners, *operands), (_, *is_wanted) = ctx.call, ctx.saved_tensors, ctx.needs_input_grad
        (matrices, scales, *tables), (spans, ways) = operands, split_clouds(call.graph.offsets, thread_count())
        # Every thread adds to the biases, directions, matrices and scales, so each has its own copy of them.
        gradients = {"d_matrices": matrices.new_zeros(len(spans), *matrices.shape)}
        for number, table in enumerate(tables):
            gradients[f"d_table{number}"] = table.new_zeros(len(spans) if number == VECTORS else ways, *table.shape)
        if learns_scales := is_wanted.pop(1):
            gradients["d_scales"] = scales.new_zeros(len(spans), math.prod(matrices.shape[:-3]), len(scales), LANES)
        arrays = {"upstream": upstream.contiguous(), "winners": winners}
        _launch(_kernel(call, backward_kernel, learns_scales), call, spans.tolist(), operands, arrays, gradients)
        d_scales = gradients.pop("d_scales").sum((0, 1, 3)) if learns_scales else None
        pairs = zip(gradients.values(), is_wanted, strict=True)
        d_matrices, *d_tables = (add_copies(copies) if wanted else None for copies, wanted in pairs)
        return None, d_matrices, d_scales, *d_tables


@uncompiled
def run_fused(
    program: Program,
    graph: Graph,
    aggregation: dag.Aggregation,
    true_width: int,
    tables: list[Tensor],
    matrices: Tensor,
    scales: Tensor,
    products: torch.dtype,
) -> Tensor:
    """Return the program's result, [N, C]. The operands are padded from `true_width` to whole vectors.

    If the tables and the matrices are stacks, with one more axis in front, then so is the result. The products on edges
    are in bfloat16 if `products` asks for that and the processor has it.
    """
    narrow = products == torch.bfloat16 and HAS_BFLOAT16 and bool(program.matrices)
    call = _Call(program, graph, aggregation, true_width, narrow, torch.is_grad_enabled())
    return _FusedConv.apply(call, *(operand.contiguous() for operand in (matrices, scales, *tables)))

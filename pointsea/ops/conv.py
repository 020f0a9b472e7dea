"""The fast PointSeaConv: per-point products here, everything per neighbour in a backend's tiles."""

import logging
from functools import cache, lru_cache, partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.ops import dag
from pointsea.ops.conv_chunked import run_chunked
from pointsea.ops.cpu.conv import run_fused
from pointsea.ops.cpu.launch import is_fusable, pad_to_lanes
from pointsea.ops.cuda.conv import run_triton
from pointsea.ops.graph import Graph
from pointsea.ops.program import NONE, Op, Program, lower
from pointsea.ops.selfcheck import compare_with_reference

Backend = Literal["numba", "triton", "pytorch"]

_log = logging.getLogger(__name__)


def conv(
    x: Tensor,
    graph: Graph,
    weight: Tensor,
    bias: Tensor,
    choice: dag.Choice | Tensor,
    aggregation: dag.Aggregation,
    backend: Backend | None = None,
) -> Tensor:
    """Equation 4, from [N, C] to [N, C].

    `choice` names the associations of each pair, or is their relaxed weights, [pairs, 5] (equation 7).
    `weight` is [terms, C, C], one matrix a named association or one a relaxed pair. `bias` is [pairs, C].
    """
    if torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu"):
        # a - b is the difference of two products, and needs all their digits.
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            relaxed = choice.to(weight.dtype) if isinstance(choice, Tensor) else choice
            return conv(x.to(weight.dtype), graph, weight, bias, relaxed, aggregation, backend)
    if isinstance(choice, Tensor):
        program = lower((((True,) * 4,),) * len(choice))
        coefficients = choice @ _discrete((dag.ASSOCIATIONS,), x.device, x.dtype)[1]
    else:
        program, coefficients = _discrete(choice, x.device, x.dtype)
    width, k = x.shape[-1], graph.index.shape[1]
    # The kernels check no bounds.
    wanted = (graph.index.shape[0], width), (len(coefficients), width, width), (len(choice), width)
    if (x.shape, weight.shape, bias.shape) != wanted or len({(t.dtype, t.device) for t in (x, weight, bias)}) > 1:
        given = ", ".join(f"{tuple(t.shape)} {t.dtype} on {t.device}" for t in (x, weight, bias))
        raise ValueError(f"for this graph, features, weights and biases must be alike and {wanted}, not {given}")

    if backend is None and x.is_cuda and x.dtype == torch.float32:
        kind = len(choice) if isinstance(choice, Tensor) else choice
        backend = "triton" if triton_agrees(x.device, kind, aggregation, width, k) else "pytorch"
    if backend == "triton":
        return run_triton(program, graph, aggregation, *_operands(program, x, weight, bias, coefficients))
    if backend == "pytorch" or not is_fusable(x):
        return run_chunked(program, graph, aggregation, *_operands(program, x, weight, bias, coefficients))
    operands = _operands(program, pad_to_lanes(x), pad_to_lanes(weight, axes=2), pad_to_lanes(bias), coefficients)
    result = run_fused(program, graph, aggregation, width, *operands)
    return result if result.shape[1] == width else result[:, :width]


@cache
def triton_agrees(
    device: torch.device, choice: dag.Choice | int, aggregation: dag.Aggregation, width: int, k: int
) -> bool:
    """Each kernel is compiled and compared with the reference on this very device before anything relies on it."""
    try:
        compare_with_reference(partial(conv, backend="triton"), device, choice, aggregation, width, k)
    except Exception as error:  # no Triton, no C compiler, too little shared memory, or a wrong result
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        _log.warning("A convolution of width %d with k = %d takes the slower PyTorch path (%s)", width, k, reason)
        return False
    return True


@lru_cache(maxsize=1024)
def _discrete(choice: dag.Choice, device: torch.device, dtype: torch.dtype) -> tuple[Program, Tensor]:
    rows = [[dag.COEFFICIENTS[name] for name in pair] for pair in choice]
    structure = tuple(tuple(tuple(value != 0 for value in term) for term in pair) for pair in rows)
    with torch.inference_mode(False):  # the cached tensor outlives the caller's mode
        return lower(structure), torch.tensor([term for pair in rows for term in pair], device=device, dtype=dtype)


def _operands(
    program: Program, x: Tensor, weight: Tensor, bias: Tensor, coefficients: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """The tables, matrices and scales that the program reads."""
    width, scales = x.shape[1], coefficients.flatten()
    vectors = bias
    if any(step.direction != NONE for step in program.instructions):
        vectors = torch.cat([bias, coefficients[:, dag.DISTANCE, None] * weight.sum(-1)])
    tables = [x, vectors.reshape(1, -1)]
    for table in program.tables[len(tables) :]:
        if table.source != NONE:
            tables.append(F.linear(tables[table.source], _pick(weight, table.terms).flatten(0, 1)))
        else:
            node = bias[table.pair]
            for number, scale in table.parts:
                slot = program.slots[number]
                node = torch.addcmul(node, tables[slot.table].narrow(1, slot.block * width, width), scales[scale])
            tables.append(node.relu_())
    if not program.matrices:
        return tables, x.new_empty(0, width, width), scales
    folded = _pick(scales, program.matrices).view(-1, 1, 1)
    return tables, _pick(weight, [scale // 4 for scale in program.matrices]) * folded, scales


def _pick(values: Tensor, rows: list[int]) -> Tensor:
    return values if rows == list(range(len(values))) else values.index_select(0, _index(tuple(rows), values.device))


@cache
def _index(rows: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(rows, device=device)


def count_macs(choice: dag.Choice, k: int, width: int) -> int:
    """Multiply-accumulates a point in the program's matrix products, distances and rank-one terms."""
    program = _discrete(choice, torch.device("cpu"), torch.float32)[0]
    macs = sum(len(table.terms) for table in program.tables) * width**2
    for step in program.instructions:
        rows = k if program.slots[step.out].per_edge else 1
        if step.op == Op.PRODUCT:
            macs += rows * width**2
        elif step.op == Op.DISTANCE or step.distance != NONE:
            macs += rows * width
    return macs

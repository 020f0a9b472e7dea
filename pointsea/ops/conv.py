"""The fast PointSeaConv. It checks the arguments, and hands the work on edges to one of three backends."""

from functools import cache, lru_cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from pointsea.ops import dag
from pointsea.ops.conv_nodes import run_by_node
from pointsea.ops.cpu.conv import run_fused
from pointsea.ops.cpu.launch import is_fusable, pad_to_lanes, unpadded
from pointsea.ops.cuda import race
from pointsea.ops.device import autocast_dtype, constant, full_precision, is_gpu
from pointsea.ops.edges import TorchEdges
from pointsea.ops.graph import Graph
from pointsea.ops.linear import linear
from pointsea.ops.program import NONE, Op, Program, Structure, lower
from pointsea.ops.selfcheck import compare_with_reference

Backend = Literal["cpu", "triton", "pytorch"]


def conv(
    x: Tensor,
    graph: Graph,
    weight: Tensor,
    bias: Tensor,
    choice: dag.Choice | Tensor,
    aggregation: dag.Aggregation,
    backend: Backend | None = None,
    products: torch.dtype | None = None,
) -> Tensor:
    """Compute equation 4, from features [N, C] to features [N, C].

    Args:
        weight: [terms, C, C], with one matrix for each named association, or for each relaxed pair.
        bias: [pairs, C].
        choice: The names of each pair's associations, or their relaxed weights [pairs, 5] (equation 7).
        backend: By default the generated kernel on a CPU, and on a GPU whichever of Triton and PyTorch wins their race.
        products: The dtype of the matrix products on edges. By default that of `x`, or bfloat16 under autocast to it.

    Raises:
        ValueError: If the shapes, dtypes or devices do not agree.
    """
    x = x.to(weight.dtype) if autocast_dtype(x) else x
    # The kernels check no bounds.
    width, terms = x.shape[-1], len(choice) if isinstance(choice, Tensor) else sum(map(len, choice))
    wanted = (graph.index.shape[0], width), (terms, width, width), (len(choice), width)
    if (x.shape, weight.shape, bias.shape) != wanted or len({(t.dtype, t.device) for t in (x, weight, bias)}) > 1:
        given = ", ".join(f"{tuple(t.shape)} {t.dtype} on {t.device}" for t in (x, weight, bias))
        raise ValueError(f"for this graph, features, weights and biases must be alike and {wanted}, not {given}")
    if backend in (None, "cpu") and is_fusable(x):
        return unpadded(conv_on_cpu(x, graph, weight, bias, choice, aggregation, products), width)
    choice = choice[None] if isinstance(choice, Tensor) else choice
    group = conv_group(x[None], graph, weight[None, None], bias[None, None], choice, aggregation, backend, products)
    return group.flatten(0, 2)


def conv_group(
    x: Tensor,
    graph: Graph,
    weight: Tensor,
    bias: Tensor,
    choice: dag.Choice | Tensor,
    aggregation: dag.Aggregation,
    backend: Backend | None = None,
    products: torch.dtype | None = None,
) -> Tensor:
    """Compute M convolutions of each of S inputs on one graph, in as many launches as one convolution takes.

    It runs in Triton or in PyTorch. The arguments are those of `conv` with more axes, and are not checked.

    Args:
        x: [S, N, C].
        weight: [S, M, terms, C, C].
        bias: [S, M, pairs, C].
        choice: The associations that all the convolutions have, or relaxed weights [M, pairs, 5].

    Returns:
        [S, M, N, C].
    """
    if is_gpu(x.device) and autocast_dtype(x) == torch.bfloat16:
        products = torch.bfloat16
    width, products = x.shape[-1], products or x.dtype
    # The products on points stay whole: x_i - x_j is the difference of two of them, and needs all their digits.
    with full_precision(x):
        if backend is None and is_gpu(x.device) and x.dtype == torch.float32:
            backend = _race(x, graph, weight, bias, choice, aggregation, products)
        structure, coefficients = _coefficients(choice, x)
        settings = structure, graph, aggregation, products, width
        if backend != "triton":
            return run_by_node(TorchEdges, *settings, x, weight, bias, coefficients)
        from pointsea.ops.cuda.edges import TritonEdges  # Triton is not installed with every torch

        # Triton would compile its kernels again for each way in which a width is not whole vectors.
        padded = pad_to_lanes(x).contiguous(), pad_to_lanes(weight, axes=2), pad_to_lanes(bias).contiguous()
        return unpadded(run_by_node(TritonEdges, *settings, *padded, coefficients), width)


def conv_on_cpu(
    x: Tensor,
    graph: Graph,
    weight: Tensor,
    bias: Tensor,
    choice: dag.Choice | Tensor,
    aggregation: dag.Aggregation,
    products: torch.dtype | None = None,
) -> Tensor:
    """Compute `conv` with the CPU's generated kernel, without checking the arguments.

    `x`, `weight` and `bias` may all have one more axis in front, for a stack of convolutions that run in one launch.
    The result is padded with zeros to whole vectors, and `x` may be.
    """
    width, weight, bias = weight.shape[-1], pad_to_lanes(weight, axes=2), pad_to_lanes(bias)
    structure, coefficients = _coefficients(choice, weight)
    program, scales = lower(structure), coefficients.flatten()
    matrices, *others = _weight_operands(program, weight, bias, coefficients)
    products = products or autocast_dtype(weight) or weight.dtype
    with full_precision(x):
        tables = _tables(program, pad_to_lanes(x).contiguous(), scales, *others)
        return run_fused(program, graph, aggregation, width, tables, matrices, scales, products)


def _weight_operands(program: Program, weight: Tensor, bias: Tensor, coefficients: Tensor) -> list[Tensor]:
    """Return the matrices of the products on edges, the row of vectors, and the matrices of each table of products."""
    vectors, matrices = bias.contiguous(), weight.new_empty(*weight.shape[:-3], 0, *weight.shape[-2:])
    if any(step.direction != NONE for step in program.instructions):
        vectors = torch.cat([bias, coefficients[:, dag.DISTANCE, None] * weight.sum(-1)], -2)
    if program.matrices:
        scales = _pick(coefficients.view(-1, 1, 1), program.matrices)
        matrices = _pick(weight, [scale // 4 for scale in program.matrices]) * scales
    of_tables = [_pick(weight, table.terms).flatten(-3, -2) for table in program.tables if table.source != NONE]
    return [matrices, vectors.view(*bias.shape[:-2], 1, -1), *of_tables]


def _tables(program: Program, x: Tensor, scales: Tensor, vectors: Tensor, *of_tables: Tensor) -> list[Tensor]:
    """Return the arrays with one row a point that the program reads."""
    width, tables, matrices = x.shape[-1], [x, vectors], iter(of_tables)
    for table in program.tables[len(tables) :]:
        if table.source != NONE:
            tables.append(linear(tables[table.source], next(matrices)))
            continue
        node = vectors.narrow(-1, table.pair * width, width)  # its bias
        for number, scale in table.parts:
            slot = program.slots[number]
            source = tables[slot.table]
            block = source if source.shape[-1] == width else source.narrow(-1, slot.block * width, width)
            node = torch.addcmul(node, block, scales[scale])
        tables.append(node.relu_())
    return tables


def _pick(matrices: Tensor, rows: list[int]) -> Tensor:
    """Select some of [..., terms, C, C] matrices, without a copy if that is all of them in order."""
    is_all = rows == list(range(matrices.shape[-3]))
    return matrices if is_all else matrices.index_select(-3, constant(tuple(rows), matrices.device))


def _coefficients(choice: dag.Choice | Tensor, like: Tensor) -> tuple[Structure, Tensor]:
    """Return which operands each term can use, and their coefficients [..., terms, 4]."""
    if not isinstance(choice, Tensor):
        structure, rows = _discrete(choice)
        return structure, constant(rows, like.device, like.dtype)
    of_associations = _coefficients((dag.ASSOCIATIONS,), like)[1]
    with full_precision(like):  # autocast may also have narrowed the choice
        return (((True,) * 4,),) * choice.shape[-2], choice.to(like.dtype) @ of_associations


@lru_cache(maxsize=1024)
def _discrete(choice: dag.Choice) -> tuple[Structure, tuple[Any, ...]]:
    rows = [[dag.COEFFICIENTS[name] for name in pair] for pair in choice]
    structure = tuple(tuple(tuple(value != 0 for value in term) for term in pair) for pair in rows)
    return structure, tuple(term for pair in rows for term in pair)


def _race(
    x: Tensor,
    graph: Graph,
    weight: Tensor,
    bias: Tensor,
    choice: dag.Choice | Tensor,
    aggregation: dag.Aggregation,
    products: torch.dtype,
) -> Backend:
    """Time both forms of `conv_group` on these very inputs, with the backward pass if this call will have one."""
    (points, k), width, training = graph.index.shape, x.shape[-1], torch.is_grad_enabled()
    form, members = choice.shape[-2] if isinstance(choice, Tensor) else choice, weight.shape[:2].numel()
    pairs = f"{form} relaxed pairs" if isinstance(form, int) else " ".join(map("+".join, form))
    name = (
        f"{f'{members} convolutions' if members > 1 else 'convolution'} ({pairs}, {aggregation}) of width {width}, "
        f"k {k}, up to {race.size_class(points):,} points, {str(products).removeprefix('torch.')}, "
        f"{'training' if training else 'inference'}"
    )

    def entries() -> race.Entries:
        given = [x, weight, bias, *([choice] if isinstance(choice, Tensor) else [])]
        inputs = [tensor.detach().clone().requires_grad_(training) for tensor in given]
        copied, chosen = Graph(graph.index.clone(), graph.offsets), inputs[3] if isinstance(choice, Tensor) else choice

        def run(backend: Backend) -> None:
            with torch.set_grad_enabled(training):
                output = conv_group(inputs[0], copied, inputs[1], inputs[2], chosen, aggregation, backend, products)
                if training:
                    torch.autograd.grad(output, inputs, output.detach(), allow_unused=True)

        check = partial(_check_triton, x.device, form, aggregation, width, k, products, members > 1)
        return race.Entries(partial(run, "triton"), partial(run, "pytorch"), check)

    return "triton" if race.triton_wins(name, x.device, entries) else "pytorch"


@cache
def _check_triton(
    device: torch.device,
    form: dag.Choice | int,
    aggregation: dag.Aggregation,
    width: int,
    k: int,
    products: torch.dtype,
    is_group: bool,
) -> float:
    """Compare the Triton form with the reference. `form` is the associations, or a number of relaxed pairs."""
    in_triton = partial(_conv_among_others if is_group else conv, backend="triton", products=products)
    return compare_with_reference(in_triton, device, form, aggregation, width, k, products)


def _conv_among_others(
    x: Tensor, graph: Graph, weight: Tensor, bias: Tensor, choice: dag.Choice | Tensor, *rest: Any, **options: Any
) -> Tensor:
    """Compute `conv` as the last of a group of 2 x 2 whose other members differ, so that a group can be checked."""

    def after_another(values: Tensor, shift: int = 1) -> Tensor:
        return torch.stack([values.detach().roll(shift, -1), values])

    weight, bias = (after_another(after_another(values), 2) for values in (weight, bias))
    choice = after_another(choice) if isinstance(choice, Tensor) else choice
    return conv_group(after_another(x), graph, weight, bias, choice, *rest, **options)[1, 1]


def count_macs(choice: dag.Choice, k: int, width: int) -> int:
    """Count the multiply-accumulates for one point: matrix products, distances and rank-one terms."""
    program = lower(_discrete(choice)[0])
    macs = sum(len(table.terms) for table in program.tables) * width**2
    for step in program.instructions:
        rows = k if program.slots[step.out].per_edge else 1
        if step.op == Op.PRODUCT:
            macs += rows * width**2
        elif step.op == Op.DISTANCE or step.distance != NONE:
            macs += rows * width
    return macs

"""Runs a tile program in PyTorch, on any device, a chunk of centres at a time.

Each chunk is recomputed in the backward pass, so nothing of size N x k x C is kept.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pointsea.ops import dag
from pointsea.ops.conv_reference import aggregate, distance
from pointsea.ops.graph import Graph
from pointsea.ops.program import NONE, Op, Program, Rows

CHUNK_ELEMENTS = 2**25  # of one [centres, k, C] array: 128 MiB in float32


def run_chunked(
    program: Program,
    graph: Graph,
    aggregation: dag.Aggregation,
    tables: list[Tensor],
    matrices: Tensor,
    scales: Tensor,
) -> Tensor:
    (points, k), width = graph.index.shape, matrices.shape[-1]

    def run(centres: slice) -> Tensor:
        index = graph.index[centres]
        values: dict[int, Tensor] = {}  # each broadcasts to [centres, k, C]

        def read(number: int, scale: int = NONE) -> Tensor:
            if number not in values:
                slot = program.slots[number]
                table = tables[slot.table].narrow(1, slot.block * width, width)
                if slot.rows == Rows.GATHERED:
                    values[number] = table.index_select(0, index.flatten()).unflatten(0, index.shape)
                else:
                    values[number] = (table[centres] if slot.rows == Rows.OWN else table)[:, None]
            return values[number] if scale == NONE else scales[scale] * values[number]

        for step in program.instructions:
            parts = [values[step.out]] if step.accumulate else []
            if step.op == Op.MEAN:
                parts.append(read(step.a).mean(1, keepdim=True))
            elif step.op == Op.DISTANCE:
                parts.append(distance(read(step.a), read(step.b)))
            elif step.op == Op.PRODUCT:
                parts.append(F.linear(read(step.a), matrices[step.matrix]))
            else:
                parts += [read(*part) for part in ((step.a, step.scale_a), (step.b, step.scale_b)) if part[0] != NONE]
                if step.distance != NONE:
                    parts.append(read(step.distance) * read(step.direction))
            result = sum(parts[1:], parts[0])
            values[step.out] = F.relu(result) if step.relu else result
        first, *others = (F.relu(read(output)) for output in program.outputs)
        return aggregate(sum(others, first).expand(*index.shape, width), aggregation)

    if torch.compiler.is_exporting():
        return run(slice(None))
    size = max(1, CHUNK_ELEMENTS // (k * width))
    chunks = [slice(start, start + size) for start in range(0, points, size)]
    return torch.cat([checkpoint(run, chunk, use_reentrant=False, preserve_rng_state=False) for chunk in chunks])

"""Each query's neighbours within a radius, in its own cloud, nearest first."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.ops.cpu.launch import is_fusable
from pointsea.ops.cpu.radius import within_radius_fused
from pointsea.ops.graph import Offsets

NO_NEIGHBOUR = -1

Points = tuple[Tensor, Offsets]


def within_radius(queries: Points, supports: Points, radius: float, cap: int) -> Tensor:
    """[queries, cap] int32 rows of the supports. A short list is filled with NO_NEIGHBOUR."""
    if len(queries[1]) != len(supports[1]) or cap < 1:
        raise ValueError("queries and supports must be of the same clouds, and cap at least 1")
    return (within_radius_fused if is_fusable(queries[0]) else within_radius_reference)(queries, supports, radius, cap)


def within_radius_reference(queries: Points, supports: Points, radius: float, cap: int) -> Tensor:
    lists = []
    for own, (first, stop) in zip(pairwise(queries[1]), pairwise(supports[1]), strict=True):
        gaps = torch.cdist(
            queries[0][slice(*own)], supports[0][first:stop], compute_mode="donot_use_mm_for_euclid_dist"
        )
        gaps, rows = gaps.topk(min(cap, stop - first), largest=False)
        rows = (rows + first).where(gaps <= radius, NO_NEIGHBOUR)
        lists.append(F.pad(rows, (0, cap - rows.shape[1]), value=NO_NEIGHBOUR))
    return torch.cat(lists).int()

"""Farthest-point sampling in Triton. A block keeps one cloud in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointsea.ops.graph import Clouds, Offsets, largest_size, offsets_on

LAUNCH = {"num_warps": 8}


@triton.jit  # type: ignore[untyped-decorator]
def farthest(xyz, offsets, spans, index, CLOUD: tl.constexpr):  # type: ignore[no-untyped-def]
    """Write one cloud's rows into its span of `index`. A point's gap is its squared distance from the points taken."""
    cloud = tl.program_id(0)
    first, rows = tl.load(offsets + cloud), tl.arange(0, CLOUD)
    inside, own = first + rows < tl.load(offsets + cloud + 1), xyz + 3 * (first + rows)
    x, y, z = tl.load(own, inside, 0.0), tl.load(own + 1, inside, 0.0), tl.load(own + 2, inside, 0.0)
    gaps = tl.where(inside, 3e38, -2.0)
    for place in range(tl.load(spans + cloud), tl.load(spans + cloud + 1)):
        latest = tl.argmax(gaps, 0)
        tl.store(index + place, first + latest)
        at = xyz + 3 * (first + latest)
        dx, dy, dz = x - tl.load(at), y - tl.load(at + 1), z - tl.load(at + 2)
        squares = dx * dx + dy * dy + dz * dz
        gaps = tl.where(rows == latest, -1.0, tl.where(squares < gaps, squares, gaps))  # so no gap becomes NaN


def farthest_rows_triton(clouds: Clouds, spans: Offsets) -> Tensor:
    """Return the int64 rows that are taken from all clouds, where `spans` are the offsets of the samples."""
    (xyz, offsets), index = clouds, clouds.points.new_empty(spans[-1], dtype=torch.int64)
    bounds, size = (offsets_on(each, xyz.device) for each in (offsets, spans)), largest_size(offsets)
    with torch.cuda.device_of(xyz):
        farthest[(len(offsets) - 1,)](xyz.contiguous(), *bounds, index, triton.next_power_of_2(size), **LAUNCH)
    return index

"""kNN in Triton. A block keeps a few points' distances to their whole cloud in registers: no N x N array exists."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointsea.ops.graph import Clouds, largest_size, offsets_on

_TILE_VALUES = 2**13  # twice as many spill registers for clouds of 128 and 256 points
LAUNCH = {"num_warps": 8}


@triton.jit(do_not_specialize=["asked", "width", "k", "itself_first"])  # type: ignore[untyped-decorator]
def nearest(  # type: ignore[no-untyped-def]
    among,
    offsets,
    asking,
    spans,
    index,
    points,
    asked,
    width,
    k,
    itself_first,
    QUERIES: tl.constexpr,
    CLOUD: tl.constexpr,
):
    """Write the k nearest rows of QUERIES queries into `index`.

    `among` is the points' features as [width, points], and `asking` the queries' as [width, asked]. The offsets of
    their clouds are `offsets` and `spans`.
    """
    cloud = tl.program_id(1)
    first, stop = tl.load(offsets + cloud), tl.load(offsets + cloud + 1)
    queries = tl.load(spans + cloud) + tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    candidates, is_asked = first + tl.arange(0, CLOUD), queries < tl.load(spans + cloud + 1)
    squares, their_row, our_row = tl.zeros((QUERIES, CLOUD), tl.float32), among, asking
    for _ in range(width):
        ours, theirs = (
            tl.load(our_row + queries, is_asked, 0.0),
            tl.load(their_row + candidates, candidates < stop, 0.0),
        )
        difference = ours[:, None] - theirs[None, :]
        squares += difference * difference
        their_row += points
        our_row += asked
    # NaN features must still give rows of this cloud, which the convolution reads unchecked.
    squares = tl.where(candidates[None, :] < stop, tl.where(squares < 3e38, squares, 3e38), float("inf"))
    squares = tl.where((queries[:, None] == candidates[None, :]) & (itself_first != 0), -1.0, squares)
    for place in range(k):
        closest = first + tl.argmin(squares, 1)
        tl.store(index + queries * k + place, closest, is_asked)
        squares = tl.where(candidates[None, :] == closest[:, None], float("inf"), squares)


def tile_sizes(largest: int) -> dict[str, int]:
    """Return a block's numbers of queries and of candidates, for clouds of up to `largest` points."""
    cloud = max(16, 1 << (largest - 1).bit_length())
    return {"QUERIES": min(cloud, _TILE_VALUES // cloud), "CLOUD": cloud}


def nearest_triton(among: Clouds, queries: Clouds | None, k: int) -> Tensor:
    """Return the [queries, k] nearest rows of `among`, as int32. Without `queries`, each point asks and comes first."""
    (x, offsets), (asking, spans) = among, queries or among
    index, sizes = x.new_empty(len(asking), k, dtype=torch.int32), tile_sizes(largest_size(offsets))
    launch = nearest[-(-largest_size(spans) // sizes["QUERIES"]), len(offsets) - 1]
    theirs = x.T.contiguous(), offsets_on(offsets, x.device)
    ours = theirs if queries is None else (asking.T.contiguous(), offsets_on(spans, x.device))
    with torch.cuda.device_of(x):
        launch(*theirs, *ours, index, len(x), *asking.shape, k, int(queries is None), **sizes, **LAUNCH)
    return index

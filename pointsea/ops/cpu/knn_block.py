"""The nearest of some candidates, by blocks of a matrix product and a threshold: no N x N array and no sorting."""

import numpy as np
from numpy.typing import NDArray

from pointsea.ops.cpu.launch import helper
from pointsea.ops.cpu.matmul import BLOCK_ROWS, matmul
from pointsea.ops.cpu.simd import (
    FLOAT_BYTES,
    LANES,
    bits,
    count_bits,
    load,
    load_one,
    lowest_bit,
    maximum,
    splat,
    store,
    store_one,
)

Floats = NDArray[np.float32]
Rows = NDArray[np.int32]

APART = -1
_QUERIES = 4 * BLOCK_ROWS  # scored together, to reuse each panel of candidates


@helper
def count_above(values: int, count: int, threshold: float) -> int:
    limit, above = splat(threshold), 0
    for i in range(0, count, LANES):
        above += count_bits(bits(load(values, i) > limit))
    return above


@helper
def _select(
    scores: int, columns: int, groups: int, work: int, found: NDArray[np.int32], out: NDArray[np.int32]
) -> None:
    """The len(out) highest scores' columns, highest first, the lower column on ties."""
    k = len(out)
    # Each of `groups` interleaved groups has a maximum; the k-th highest of those is below at most a few scores.
    for lane in range(0, groups, LANES):
        best = splat(-np.inf)
        for column in range(lane, columns, groups):
            best = maximum(load(scores, column), best)
        store(work, lane, best)
    threshold = np.float32(np.inf)
    for group in range(groups):
        value = load_one(work, group)
        threshold = min(threshold, value if count_above(work, groups, value) < k else np.float32(np.inf))

    count, limit = 0, splat(threshold)
    for column in range(0, columns, 4 * LANES):
        pending = 0
        for quarter in range(4):
            pending |= bits(load(scores, column + quarter * LANES) >= limit) << (quarter * LANES)
        while pending:
            found[count] = column + lowest_bit(pending)
            pending &= pending - 1
            store_one(work, count, load_one(scores, found[count]))
            count += 1
    store(work, count, splat(-np.inf))

    for place in range(k):
        out[place] = -1
    for candidate in range(count):
        place = count_above(work, count, load_one(work, candidate))
        while place < k and out[place] >= 0:
            place += 1
        if place < k:
            out[place] = found[candidate]


@helper
def nearest_among(x: Floats, candidates: Rows, queries: Rows, own: int, index: Rows) -> None:
    """Fill the queries' rows of `index` with their nearest candidates. Both are rows of `x`.

    The queries are the candidates from place `own` on, or else `own` is `APART`.
    """
    points, width = len(candidates), x.shape[1]
    k, depth = index.shape[1], width + 1
    columns = -(-points // (4 * LANES)) * 4 * LANES
    groups = -(-3 * k // (2 * LANES)) * LANES
    # Nearest is highest in q.p - |p|^2 / 2: a product with one more channel. Centring keeps the digits.
    centre = np.zeros(width, np.float32)
    for point in candidates:
        for c in range(width):
            centre[c] += x[point, c] / np.float32(points)
    packed = np.zeros((columns // LANES, depth, LANES), np.float32)
    for column in range(columns):
        square = np.float32(0 if column < points else np.inf)
        for c in range(width if column < points else 0):
            value = x[candidates[column], c] - centre[c]
            packed[column // LANES, c, column % LANES] = value
            square += value * value
        packed[column // LANES, width, column % LANES] = -square / 2

    block, scores = np.empty((_QUERIES, depth), np.float32), np.empty((_QUERIES, columns), np.float32)
    work, found = np.empty(columns + groups + LANES, np.float32), np.empty(columns, np.int32)
    for start in range(0, len(queries), _QUERIES):
        count = min(_QUERIES, len(queries) - start)
        for q in range(count):
            for c in range(depth):
                block[q, c] = x[queries[start + q], c] - centre[c] if c < width else 1
        rows, panels, out = np.int64(block.ctypes.data), np.int64(packed.ctypes.data), np.int64(scores.ctypes.data)
        matmul(out, (rows, depth, 1), (panels, LANES, depth * LANES), (count, depth, columns), np.bool_(False))
        for q in range(count):
            itself, nearest = 0 if own == APART else own + start + q, index[queries[start + q]]
            if own != APART:
                scores[q, itself] = np.inf  # a point is its own first neighbour, whatever the rounding
            _select(out + q * columns * FLOAT_BYTES, columns, groups, np.int64(work.ctypes.data), found, nearest)
            for j in range(k):  # NaN features leave places unfilled
                nearest[j] = candidates[nearest[j] if 0 <= nearest[j] < points else itself]

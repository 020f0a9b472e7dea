"""BatchNorm, LeakyReLU and pooling in two passes over the input each way, keeping only the input.

Threads take whole columns, 16 channels at a time, so no sum depends on their number. Rows go in blocks
that stay in cache across the columns. `stats` has a row for each name below and a column a channel.
"""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from pointsea.ops.cpu.launch import address, helper, kernel
from pointsea.ops.cpu.simd import LANES, fma, load, maximum, splat, store, where

MEAN, VARIANCE, WEIGHT, BIAS, D_WEIGHT, D_BIAS, _GAIN, _TILT, _LIFT = range(STAT_ROWS := 9)
_BLOCK = 16

Floats = NDArray[np.float32]
Columns = tuple[int, int]


@helper
def _measure(x: Floats, stats: Floats, columns: Columns) -> None:
    """Chan's update merges each block's mean and squared deviations, so a large mean costs no digits."""
    rows, width = x.shape
    source, means, spreads = address(x, 0), address(stats, MEAN), address(stats, VARIANCE)
    for start in range(0, rows, _BLOCK):
        stop = min(start + _BLOCK, rows)
        for c in range(columns[0], columns[1], LANES):
            total = squares = splat(0)
            for r in range(start, stop):
                total = total + load(source, r * width + c)
            mean = total * splat(1 / (stop - start))
            for r in range(start, stop):
                deviation = load(source, r * width + c) - mean
                squares = fma(deviation, deviation, squares)
            change, share = mean - load(means, c), (stop - start) / stop
            store(means, c, fma(change, splat(share), load(means, c)))
            squares = fma(change * change, splat(share * start), squares)
            store(spreads, c, fma(squares, splat(1 / rows), load(spreads, c)))


@helper
def _forward(
    x: Floats, out: Floats, winners: Floats, offsets: NDArray[np.int64], stats: Floats, slope: float, columns: Columns
) -> None:
    width, pooled, zero, leak = x.shape[1], len(winners) > 0, splat(0), splat(slope)
    source, target = address(x, 0), address(out, 0)
    for cloud in range(len(offsets) - 1):
        first, last = offsets[cloud], offsets[cloud + 1]
        result, places = address(out, cloud), address(winners, cloud)
        for start in range(first, last, _BLOCK):
            stop = min(start + _BLOCK, last)
            for c in range(columns[0], columns[1], LANES):
                mean, gain = load(address(stats, MEAN), c), load(address(stats, _GAIN), c)
                bias, best, place, total = load(address(stats, BIAS), c), splat(-np.inf), zero, zero
                if pooled and start > first:
                    best, place = load(result, c), load(places, c)
                for r in range(start, stop):
                    value = fma(load(source, r * width + c) - mean, gain, bias)
                    value = maximum(value * leak, value)
                    if pooled:
                        place = where(value > best, splat(r - first), place)
                        best, total = maximum(best, value), total + value
                    else:
                        store(target, r * width + c, value)
                if pooled:
                    earlier = load(result, width + c) if start > first else zero
                    store(result, width + c, fma(total, splat(1 / (last - first)), earlier))
                    store(result, c, best)
                    store(places, c, place)


@helper
def _backward(
    arrays: tuple[Floats, Floats, Floats, Floats],
    offsets: NDArray[np.int64],
    stats: Floats,
    slope: float,
    write: bool,
    columns: Columns,
) -> None:
    """The first pass sums the gradient and its product with x - mean; the second writes x's gradient."""
    x, upstream, winners, d_x = arrays
    width, pooled, zero, leak = x.shape[1], len(winners) > 0, splat(0), splat(slope)
    source, incoming, target = address(x, 0), address(upstream, 0), address(d_x, 0)
    for cloud in range(len(offsets) - 1):
        first, last = offsets[cloud], offsets[cloud + 1]
        for start in range(first, last, _BLOCK):
            for c in range(columns[0], columns[1], LANES):
                mean, gain = load(address(stats, MEAN), c), load(address(stats, _GAIN), c)
                tilt, lift = load(address(stats, _TILT), c), load(address(stats, _LIFT), c)
                bias, total, moment = load(address(stats, BIAS), c), zero, zero
                place = to_winner = to_all = zero
                if pooled:
                    place = load(address(winners, cloud), c)
                    to_all = load(address(upstream, cloud), width + c) * splat(1 / (last - first))
                    to_winner = load(address(upstream, cloud), c) + to_all
                for r in range(start, min(start + _BLOCK, last)):
                    centred = load(source, r * width + c) - mean
                    if pooled:
                        gradient = where(place == splat(r - first), to_winner, to_all)
                    else:
                        gradient = load(incoming, r * width + c)
                    gradient = where(fma(centred, gain, bias) > zero, gradient, gradient * leak)
                    if write:
                        store(target, r * width + c, fma(gradient, gain, fma(centred, tilt, lift)))
                    else:
                        total, moment = total + gradient, fma(gradient, centred, moment)
                if not write:
                    store(address(stats, D_BIAS), c, load(address(stats, D_BIAS), c) + total)
                    store(address(stats, D_WEIGHT), c, load(address(stats, D_WEIGHT), c) + moment)


@helper
def _run_columns(
    arrays: tuple[Floats, Floats, Floats, Floats],
    offsets: NDArray[np.int64],
    stats: Floats,
    constants: tuple[float, float],
    training: bool,
    columns: Columns,
) -> None:
    x, out, winners, d_x = arrays
    slope, epsilon = constants
    if len(d_x) == 0:
        if training:
            _measure(x, stats, columns)
        for c in range(columns[0], columns[1]):
            stats[_GAIN, c] = stats[WEIGHT, c] / np.sqrt(stats[VARIANCE, c] + epsilon)
        _forward(x, out, winners, offsets, stats, slope, columns)
        return
    for write in range(2):
        _backward(arrays, offsets, stats, slope, write == 1, columns)
        for c in range(columns[0], columns[1] if write == 0 else 0):
            inverse = 1 / np.sqrt(stats[VARIANCE, c] + epsilon)
            stats[D_WEIGHT, c] *= inverse
            if training:  # the batch's own mean and variance depend on x too
                stats[_TILT, c] = -stats[_GAIN, c] * stats[D_WEIGHT, c] * inverse / len(x)
                stats[_LIFT, c] = -stats[_GAIN, c] * stats[D_BIAS, c] / len(x)


@kernel
def run_norm(
    x: Floats,
    out: Floats,
    winners: Floats,
    d_x: Floats,
    offsets: NDArray[np.int64],
    stats: Floats,
    slope: float,
    epsilon: float,
    training: bool,
    parts: int,
) -> None:
    """Pools if `winners` has rows. If `d_x` has rows this is the backward pass, and `out` is the output's gradient."""
    vectors = x.shape[1] // LANES
    for part in prange(parts):
        columns = vectors * np.int64(part) // parts * LANES, vectors * (np.int64(part) + 1) // parts * LANES
        _run_columns((x, out, winners, d_x), offsets, stats, (slope, epsilon), training, columns)

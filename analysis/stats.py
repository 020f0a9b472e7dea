"""Statistics over seeds and samples, as pure functions."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from pointsea.records.schema import Direction

CONFIDENCE = 0.95
_RESAMPLES = 1000
_ROUNDING = 1e-12  # scores that differ by less are equal


class Summary(NamedTuple):
    n: int
    mean: float | None = None
    std: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


def summarise(values: Sequence[float]) -> Summary:
    """The mean with its sample standard deviation and t interval. One value has neither."""
    n = len(values)
    if n < 2:
        return Summary(n, values[0] if values else None)
    mean = math.fsum(values) / n
    std = math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (n - 1))
    reach = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * std / math.sqrt(n)
    return Summary(n, mean, std, mean - reach, mean + reach)


def paired(values: Mapping[int, float], base: Mapping[int, float]) -> tuple[Summary, float | None]:
    """The difference on the seeds that both have, and the two-sided p-value of a paired t-test.

    Accuracies are counts, so two seeds often differ from the base by the very same amount. The test would call that
    certain; here it has no interval and no p-value.
    """
    difference = summarise([values[seed] - base[seed] for seed in sorted(values.keys() & base.keys())])
    if difference.mean is None or difference.std is None:
        return difference, None
    if difference.std < _ROUNDING:
        return Summary(difference.n, difference.mean), None
    t = difference.mean / (difference.std / math.sqrt(difference.n))
    return difference, float(2 * stdtr(difference.n - 1, -abs(t)))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. A comparison without a p-value still counts towards the family's size."""
    corrected: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, place) in enumerate(sorted((p, place) for place, p in enumerate(p_values) if p is not None)):
        corrected[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p))
    return corrected


def mean_ranks(columns: Sequence[Sequence[float | None]], direction: Direction) -> list[float] | None:
    """Each row's mean rank, 1 the best, over the columns in which every row has a score. Ties share their ranks."""
    sign = -1 if direction == "max" else 1
    whole = [
        [round(sign * value / _ROUNDING) for value in column if value is not None]
        for column in columns
        if None not in column
    ]
    if not whole:
        return None
    totals = [0.0] * len(whole[0])
    for column in whole:
        ordered = list(enumerate(sorted(column), start=1))
        last, first = {value: rank for rank, value in ordered}, {value: rank for rank, value in reversed(ordered)}
        totals = [total + (first[value] + last[value]) / 2 for total, value in zip(totals, column, strict=True)]
    return [total / len(whole) for total in totals]


def explained_variance(groups: Sequence[Sequence[float]]) -> float | None:
    """The share of the variance that lies between groups, less what chance gives (Kelley's epsilon squared)."""
    values = [value for group in groups for value in group]
    total = summarise(values).std
    if len(groups) < 2 or len(values) <= len(groups) or total is None or total < _ROUNDING:
        return None
    within = math.fsum((len(group) - 1) * (summarise(group).std or 0) ** 2 for group in groups) / (
        len(values) - len(groups)
    )
    return max(0.0, 1 - within / total**2)


def forecast_quality(actual: NDArray[np.float64], predicted: NDArray[np.float64]) -> dict[str, tuple[float, ...]]:
    """The mean squared error and Kendall's tau-b, each with its 95% percentile bootstrap interval over the samples."""
    from scipy.stats import kendalltau

    draws = [np.arange(len(actual)), *np.random.default_rng(0).integers(len(actual), size=(_RESAMPLES, len(actual)))]
    values = {
        "mse": np.array([np.mean((actual[rows] - predicted[rows]) ** 2) for rows in draws]),
        "tau": np.array([kendalltau(actual[rows], predicted[rows]).statistic for rows in draws]),
    }
    tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    # Tau is undefined if all of either side are equal.
    return {
        name: (own[0], *np.nanquantile(own[1:], tails)) if np.isfinite(own[0]) else (np.nan,) * 3
        for name, own in values.items()
    }

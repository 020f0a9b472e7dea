"""Tests which of the explored settings move the score, and says so in words.

A sampler draws later configs near the best ones. All of a leader's values then go with high scores, also those that
have no effect. So each setting is tested in one regression with all the others, for what it adds to them.
"""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import fdtrc  # the F distribution, without scipy.stats's slow import

from pointsea.analysis.stats import CONFIDENCE, holm
from pointsea.records.schema import label
from pointsea.settings import Flat

_FEWEST_SPARE_CONFIGS = 5  # beyond one for each coefficient. They estimate the noise
_MOST_CHOICES = 50  # a setting with more is not tested
_CONFIGS_FOR_A_CURVE = 4  # for each setting. With fewer, a number's effect is taken to be a straight line


class Effect(NamedTuple):
    """The evidence that a setting moves the score."""

    p_holm: float | None = None
    """The p-value of its F-test, corrected for the number of settings. None if it cannot be tested."""
    best_value: str | None = None
    """The value that the regression favours, among those that were tried."""


def _predictors(points: Sequence[Flat], setting: str, degree: int) -> NDArray[np.float64]:
    """Return a setting's centred columns in the regression, [configs, columns]. They are 0 where it does not apply."""
    applies = np.array([setting in point for point in points])
    values: list[Any] = [point[setting] for point in points if setting in point]
    if all(type(value) in (int, float) for value in values):
        order = np.unique(values, return_inverse=True)[1]
        highest = int(order.max(initial=0))
        columns = (order[:, None] / max(1, highest)) ** np.arange(1, min(degree, highest) + 1)
    else:
        codes, names = pd.factorize(np.array([label(value) for value in values]))
        columns = 1.0 * (codes[:, None] == np.arange(1, len(names) if len(names) <= _MOST_CHOICES else 1))
    block = np.zeros((len(points), columns.shape[1]))
    block[applies] = columns - columns.sum(0) / max(1, len(columns))
    return block


def _fit(blocks: Sequence[NDArray[np.float64]], target: NDArray[np.float64]) -> tuple[NDArray[np.float64], float, int]:
    """Return the least-squares coefficients of these columns, the sum of squared residuals, and the design's rank."""
    design = np.hstack([*blocks, np.ones((len(target), 1))])
    coefficients, _, rank, _ = np.linalg.lstsq(design, target)
    return coefficients, float(((target - design @ coefficients) ** 2).sum()), int(rank)


def effects(points: Sequence[Flat], scores: Sequence[float], settings: Sequence[str]) -> dict[str, Effect]:
    """Return the effect of each setting on the ranks of the scores. Ranks keep a collapsed training from deciding.

    Args:
        points: Each config's values of the explored settings. It lacks those that did not apply.
        scores: Each config's score, where higher is better.
        settings: The names of the explored settings.
    """
    degree = 2 if len(points) >= _CONFIGS_FOR_A_CURVE * len(settings) else 1
    if len(set(scores)) < 2 or not settings:
        return dict.fromkeys(settings, Effect())
    blocks = {setting: _predictors(points, setting, degree) for setting in settings}
    ranks = np.asarray(pd.Series(scores).rank(pct=True), np.float64)
    coefficients, residual, rank = _fit(list(blocks.values()), ranks)
    if (spare := len(points) - rank) < _FEWEST_SPARE_CONFIGS:
        return dict.fromkeys(settings, Effect())

    p_values: list[float | None] = []
    best_values: list[str | None] = []
    noise = max(residual / spare, 1e-12)
    by_setting = np.split(coefficients, np.cumsum([block.shape[1] for block in blocks.values()]))
    for (setting, block), weights in zip(blocks.items(), by_setting, strict=False):
        _, without, lower_rank = _fit([other for other in blocks.values() if other is not block], ranks)
        if not (added := rank - lower_rank):  # it never changed, or only together with other settings
            p_values.append(None)
            best_values.append(None)
            continue
        p_values.append(float(fdtrc(added, spare, max(0, without - residual) / added / noise)))
        best = next(points[row][setting] for row in np.argsort(-block @ weights) if setting in points[row])
        best_values.append(f"{best:.4g}" if isinstance(best, float) else label(best))
    return dict(zip(settings, map(Effect, holm(p_values), best_values), strict=True))


def findings(found: Mapping[str, Effect], configs: int) -> str:
    """Return a paragraph on which settings mattered among so many configs, or on why that cannot be told."""
    tested = {setting: effect.p_holm for setting, effect in found.items() if effect.p_holm is not None}
    clear = sorted((setting for setting, p in tested.items() if p < 1 - CONFIDENCE), key=tested.__getitem__)
    if not tested:
        counted = f"{configs} config{'s' * (configs != 1)}"
        text = f"The evidence is too thin to tell which settings mattered: {counted} for {len(found)} settings."
    elif not clear:
        text = f"Among {configs} configs, no setting's effect can be told from chance. That does not show it has none."
    else:
        listed = ", ".join(f"{setting} (best: {found[setting].best_value or 'none'})" for setting in clear)
        text = f"These settings mattered in the first rung of {configs} configs: {listed}."
        text += f" For the other {len(found) - len(clear)}, the evidence is too thin." * (len(clear) < len(found))
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False)

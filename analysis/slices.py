"""Shows how the validation score moves with each explored setting.

A *slice* is the configs that have one choice of a setting, or one part of its range. A setting's *importance* is the
share of the variance that lies between its slices. The other settings move too, so neither is a controlled comparison.
"""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pointsea.analysis.effects import Effect, effects, findings
from pointsea.analysis.merge import Merged
from pointsea.analysis.schema import frame
from pointsea.analysis.stats import explained_variance, summarise
from pointsea.records.counts import totals_of
from pointsea.records.schema import Dimension, label
from pointsea.records.sweep import Sweep
from pointsea.settings import Flat

MOST_BINS = 5
_CONFIGS_A_BIN = 3


def _group(dimension: Dimension, points: list[tuple[Any, float]]) -> dict[str, list[float]]:
    """Sort (value, score) points into slices by name: one for each choice, or bins of about equal size for a range."""
    groups = defaultdict(list)
    if dimension.choices is not None:
        for value, score in sorted(points, key=lambda point: (dimension.choices or []).index(point[0])):
            groups[label(value)].append(score)
    elif points:
        values, scores = map(np.array, zip(*points, strict=True))
        bins = min(MOST_BINS, max(2, len(points) // _CONFIGS_A_BIN))
        places = np.searchsorted(np.sort(values), values) * bins // len(values)  # equal values stay together
        for place in np.unique(places):
            low, high = values[places == place].min(), values[places == place].max()
            name = f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
            groups[name] += scores[places == place].tolist()
    return groups


def _one_sample(sweep: Sweep) -> float:
    """Return the most that one validation cloud adds to an accuracy, or 0 for scores that do not move in steps."""
    scored = next((config for config in sweep.configs.values() if sweep.mean_score(config) is not None), None)
    if scored is None or sweep.score_name not in ("accuracy", "class_accuracy", "balanced_accuracy"):
        return 0.0
    steps = [0.0]
    for run in (trial.run for trial in sweep.trials_of(scored)):
        if run and run.result and (totals := totals_of(scored.settings["task"], run.result.scores["val"])) is not None:
            supports = totals[1][totals[1] > 0]
            steps.append(1 / (supports.sum() if sweep.score_name == "accuracy" else len(supports) * supports.min()))
    return max(steps)


def compared_configs(sweep: Sweep) -> list[tuple[Flat, float]]:
    """Return the changes and the validation score of each config that has one.

    Under successive halving it is the score at the first rung, the only one at which all configs trained equally long.
    """
    score_of = partial(sweep.rung_score, rung=0) if sweep.manifest.halving else sweep.mean_score
    return [(config.changes, score) for config in sweep.configs.values() if (score := score_of(config)) is not None]


def _effects(sweep: Sweep, scored: list[tuple[Flat, float]]) -> dict[str, Effect]:
    points, scores = [changes for changes, _ in scored], [sweep.sign * score for _, score in scored]
    return effects(points, scores, list(sweep.manifest.space))


def findings_of(sweep: Sweep) -> str | None:
    """Return a paragraph on which settings mattered, for a sweep that explores a space by successive halving."""
    if not (sweep.manifest.halving and sweep.manifest.space):
        return None
    return findings(_effects(sweep, scored := compared_configs(sweep)), len(scored))


def slices_and_importances(merged: Merged) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables `slices` and `importances`."""
    slices, importances = [], []
    for name, sweep in merged.sweeps.items():
        scored = compared_configs(sweep)
        best, found = max if sweep.sign > 0 else min, _effects(sweep, scored)
        is_resolved = bool(scored) and np.ptp([score for _, score in scored]) > 1.001 * _one_sample(sweep)
        for setting, dimension in sweep.manifest.space.items():
            groups = _group(dimension, [(changes[setting], score) for changes, score in scored if setting in changes])
            about = {"sweep": name, "setting": setting, "controlled": False}
            for value, scores in groups.items():
                figures = {"val_score": summarise(scores).mean, "best_val_score": best(scores)}
                slices.append(about | {"value": value, "configs": len(scores)} | figures)
            importance = explained_variance(list(groups.values())) if is_resolved else None
            figures = {"configs": sum(map(len, groups.values())), "importance": importance}
            importances.append(about | figures | found[setting]._asdict())
    return frame("slices", slices), frame("importances", importances)

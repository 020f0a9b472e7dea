"""Scores a cross-validation: it adds the folds' counts up before it divides them, and gives the spread over folds.

An *experiment* is one config on one dataset with one seed. It is one trial, or a trial for each fold.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pointsea.analysis.classes import class_names, class_totals
from pointsea.analysis.merge import Merged, Observation, ScoreKey
from pointsea.analysis.schema import frame
from pointsea.confusion import CLASS_SCORES, class_scores_of_totals
from pointsea.records.counts import pooled_metrics
from pointsea.records.schema import Config


@dataclass(frozen=True)
class Experiment:
    """One config on one dataset with one seed."""

    dataset: str
    trials: list[Observation]
    scores: dict[ScoreKey, float]
    """Its scores, if it is complete. Those of a cross-validation are pooled."""
    folds: int | None = None
    """The number of folds, if it is a cross-validation."""
    counted: frozenset[ScoreKey] = frozenset()
    """The scores that come from the folds' counts, added up. The others are means over the folds."""

    @property
    def seed(self) -> int:
        return self.trials[0].trial.plan.seed

    @property
    def is_complete(self) -> bool:
        """Whether the trial is complete, or that of every fold."""
        return sum(seen.result is not None for seen in self.trials) == (self.folds or 1)


def _pool(merged: Merged, dataset: str, count: int, folds: list[Observation]) -> Experiment:
    """Combine the trials of a cross-validation. Validation scores are averaged, as they are when a config is chosen."""
    folds = sorted(folds, key=lambda seen: seen.trial.plan.dataset)  # the same order for every seed, from any folder
    first, results = folds[0], [seen.result for seen in folds if seen.result]
    if not len(results) == len(folds) == count:
        return Experiment(dataset, folds, {}, count)
    # A test fold that lacks a class has no AUC for it, and is left out of that mean.
    keys = dict.fromkeys(key for seen in folds for key in seen.scores)
    whole = [key for key in keys if key[0].startswith("test") or all(key in seen.scores for seen in folds)]
    means = {key: fmean(seen.scores[key] for seen in folds if key in seen.scores) for key in whole}
    names = class_names(merged, first) if "/" in first.score_name else []
    by_split = {}
    for split, recorded in results[0].scores.items():
        if split.startswith("test") and all(split in result.scores for result in results):
            metrics = pooled_metrics(first.task, [result.scores[split] for result in results], names)
            by_split[split] = {metric: metrics.get(metric) for metric in recorded.metrics}
    counted = first.keyed(by_split)
    return Experiment(dataset, folds, means | counted, count, frozenset(counted))


def experiments(merged: Merged, observations: Iterable[Observation]) -> list[Experiment]:
    """Group trials, none of which repeats another, into experiments.

    A fold that is a dataset of its own, as each area of S3DIS is, is also an experiment of its own.
    """
    single, groups = [], defaultdict(list)
    for seen in observations:
        if seen.data.fold is None:
            single.append(Experiment(seen.dataset, [seen], seen.scores))
        if seen.data.folds:
            name, count = seen.data.folds
            groups[seen.identity, seen.trial.plan.seed, seen.dataset if seen.data.fold else name, count].append(seen)
    return single + [_pool(merged, dataset, count, folds) for (*_, dataset, count), folds in groups.items()]


def config_experiments(merged: Merged, sweep: str, config: Config) -> dict[str, list[Experiment]]:
    """Return a config's experiments by dataset, with each trial in just one. Folds are pooled if the config has all."""
    found = experiments(merged, merged.by_config[sweep, config.number])
    whole = [experiment for experiment in found if len(experiment.trials) == experiment.folds]
    taken = {seen.trial.plan.id for experiment in whole for seen in experiment.trials}
    by_dataset: dict[str, list[Experiment]] = {}
    for experiment in [*(e for e in found if not e.folds and e.trials[0].trial.plan.id not in taken), *whole]:
        by_dataset.setdefault(experiment.dataset, []).append(experiment)
    return by_dataset


def config_test_scores(merged: Merged, name: str, config: Config) -> dict[str, float | None]:
    """Return a config's `test_score` and `test_score_voted`: means over seeds and datasets, with folds pooled."""
    sweep, splits = merged.sweeps[name], {"test_score": "test", "test_score_voted": "test_voted"}
    if not any(record.folds for record in sweep.manifest.data.values()):
        return {column: sweep.mean_score(config, split) for column, split in splits.items()}
    weight_of = {key: w for o in sweep.manifest.objectives if o.quantity == "score" for key, w in o.weights.items()}
    groups = config_experiments(merged, name, config).values()
    datasets = [{sweep.dataset_name(seen.trial) for seen in seeds[0].trials} for seeds in groups]
    weights = [sum(weight_of[dataset] for dataset in of_group) for of_group in datasets]

    def mean(key: ScoreKey) -> float | None:
        if not all(key in experiment.scores for seeds in groups for experiment in seeds):
            return None
        return fmean([fmean(experiment.scores[key] for experiment in seeds) for seeds in groups], weights)

    return {column: mean((split, sweep.score_name)) for column, split in splits.items()}


def _describe(values: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    """Return the columns that say how some scores vary over folds.

    Args:
        values: [seeds, folds, scores], with NaN where a fold lacks a score. Each fold is averaged over the seeds first.
    """
    by_fold = values.mean(0)
    is_scored = ~np.isnan(by_fold)
    count = is_scored.sum(0)
    mean = np.nansum(by_fold, 0) / np.where(count > 0, count, np.nan)
    variance = np.nansum((by_fold - mean) ** 2, 0) / np.where(count > 1, count - 1, np.nan)
    limits = {"fold_min": np.fmin.reduce(by_fold), "fold_max": np.fmax.reduce(by_fold)}
    return {"folds": count, "fold_mean": mean, "fold_std": np.sqrt(variance)} | limits


def _rows(columns: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
    """Turn columns into rows, with None for NaN."""
    lists = [np.where(np.isnan(column), np.array(None), column).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def spreads(seeds: Sequence[Experiment]) -> dict[ScoreKey, dict[str, Any]]:
    """Return, for each score of a cross-validation, the columns that say how it was pooled and how it varies.

    Args:
        seeds: Experiments that differ in the seed alone. If they have no folds, the result is empty.
    """
    scored = [experiment for experiment in seeds if experiment.folds and experiment.scores]
    if not scored:
        return {}
    keys = list(scored[0].scores)
    values = [[[seen.scores.get(key, np.nan) for key in keys] for seen in each.trials] for each in scored]
    return {
        key: {"pooling": "counts" if key in scored[0].counted else "mean"} | row
        for key, row in zip(keys, _rows(_describe(np.array(values))), strict=True)
    }


def class_results(seeds: Sequence[Experiment], split: str) -> dict[str, NDArray[Any]]:
    """Return each class's support and scores, pooled over folds and then averaged over seeds.

    Args:
        seeds: Complete experiments that differ in the seed alone.
        split: `val` or `test`.

    Returns:
        Arrays [classes]: `support`, each of `CLASS_SCORES`, and for each of those the columns of its spread over
        folds, under names such as `f1 fold_std`. The result is empty if the task has no classes.
    """
    each = [[class_totals(seen, split) for seen in experiment.trials] for experiment in seeds]
    if any(of_fold is None for of_seed in each for of_fold in of_seed):
        return {}
    totals = np.moveaxis(np.array(each), 2, 0)  # [3, seeds, folds, classes]
    columns: dict[str, NDArray[Any]] = {"support": totals[1, 0].sum(0)}
    columns |= {name: values.mean(0) for name, values in class_scores_of_totals(totals.sum(2)).items()}
    for name, values in class_scores_of_totals(totals).items():
        columns |= {f"{name} {statistic}": column for statistic, column in _describe(values).items()}
    return columns


def _pooled_rows(merged: Merged, experiment: Experiment) -> list[dict[str, Any]]:
    """Return an experiment's row for each split and metric, and for each class's scores on the test split."""
    rows = {key: {"value": experiment.scores[key]} | spread for key, spread in spreads([experiment]).items()}
    if results := class_results([experiment], "test"):
        for metric in CLASS_SCORES:
            spread = {key.partition(" ")[2]: column for key, column in results.items() if key.startswith(f"{metric} ")}
            of_classes = _rows({"value": results[metric]} | spread)
            for name, row in zip(class_names(merged, experiment.trials[0]), of_classes, strict=True):
                if row["value"] is not None:
                    rows.setdefault(("test", f"{metric}/{name}"), row | {"pooling": "counts"})
    return [{"split": split, "metric": metric} | row for (split, metric), row in rows.items()]


def pooled(merged: Merged) -> pd.DataFrame:
    """Return the table `pooled`: the scores of each complete cross-validation, with their spread over its folds."""
    rows = []
    for (sweep, config), trials in merged.by_config.items():
        for experiment in experiments(merged, [seen for seen in trials if seen.data.folds]):
            if experiment.folds and experiment.is_complete:
                about = {"sweep": sweep, "config": config, "seed": experiment.seed, "dataset": experiment.dataset}
                rows += [about | row for row in _pooled_rows(merged, experiment)]
    return frame("pooled", rows)

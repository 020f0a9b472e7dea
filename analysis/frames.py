"""Turns the records into the tables `trials`, `scores`, `epochs`, `rungs` and `configs` of docs/formats.md."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pointsea.analysis.folds import config_test_scores
from pointsea.analysis.merge import GAP, Merged, Observation, counted
from pointsea.analysis.schema import COLUMNS, frame, json_text, setting_column
from pointsea.analysis.stats import summarise
from pointsea.records.schema import Epoch, Run, describe_changes, label
from pointsea.records.sweep import Sweep


def _trial_row(merged: Merged, observation: Observation) -> dict[str, Any]:
    trial, metric, scores = observation.trial, merged.sweeps[observation.sweep].score_name, observation.scores
    row = {setting_column(key): label(v) if isinstance(v, list) else v for key, v in trial.config.settings.items()}
    row |= {
        "sweep": observation.sweep,
        "trial": trial.plan.id,
        "config": trial.config.number,
        "search_id": trial.plan.search_id,
        "state": trial.state,
        "dataset": observation.dataset,
        "fold": observation.data.fold,
        "synthetic": observation.dataset in merged.synthetic,
        "seed": trial.plan.seed,
        "metric": metric,
        "val_score": scores.get(("val", metric)),
        "test_score": scores.get(("test", metric)),
        "test_score_voted": scores.get(("test_voted", metric)),
        GAP: observation.presenter.search_metrics(trial).get(GAP),
        "search_seconds": trial.search_seconds if trial.plan.search_id else None,
        "retrain_seconds": trial.run.seconds if trial.run else 0.0,
        "genotype": json_text(trial.genotype),
        "reason": trial.reason,
    }
    if trial.run and trial.run.result:
        row |= trial.run.result.model_dump(exclude={"scores"}) | {"model": trial.model}
    if trial.run and (source := trial.run.provenance):
        row |= {"device": source.device, "threads": source.threads, "precision_used": source.precision}
        row |= {"data_fingerprint": source.data_fingerprint, "versions": json_text(source.versions)}
    return row


def trials(merged: Merged) -> pd.DataFrame:
    """Return a row for each trial, with a column for each setting."""
    once = set(map(id, counted(merged.observations)))
    rows = (_trial_row(merged, seen) | {"duplicate": id(seen) not in once} for seen in merged.observations)
    types = {key: name for sweep in merged.sweeps.values() for key, name in sweep.manifest.setting_types.items()}
    return frame("trials", rows, types)


def scores(merged: Merged) -> pd.DataFrame:
    """Return a row for each split and metric of each complete trial."""
    rows = []
    for seen in merged.observations:
        about = {"sweep": seen.sweep, "trial": seen.trial.plan.id, "dataset": seen.dataset, "fold": seen.data.fold}
        for (split, metric), value in seen.scores.items():
            rows.append(about | {"split": split, "metric": metric, "value": value})
    return frame("scores", rows)


def runs(merged: Merged) -> Iterator[tuple[Observation, str, Run]]:
    """Yield each stage of each trial, with its name and record. A shared search comes with the trial that ran it."""
    for seen in merged.observations:
        stages = seen.presenter.search_stages(seen.trial)
        yield from ((seen, stage, run) for stage, run in stages.items() if run and run.trial == seen.trial.plan.id)
        if seen.trial.run:
            yield seen, "retrain", seen.trial.run


def epochs(merged: Merged) -> pd.DataFrame:
    """Return a row for each epoch. A column that is not a field of `Epoch` is filled from the space's payload."""
    columns: dict[str, list[Any]] = {name: [] for name in COLUMNS["epochs"]}
    for seen, stage, run in runs(merged):
        plan = seen.trial.plan
        shared = {"sweep": seen.sweep, "trial": plan.id, "search_id": plan.search_id, "stage": stage}
        for name, column in columns.items():
            if name in shared:
                column += [shared[name]] * len(run.epochs)
            elif hasattr(Epoch, name):
                column += [getattr(epoch, name) for epoch in run.epochs]
            else:
                column += [epoch.payload.get(name) for epoch in run.epochs]
    return frame("epochs", columns)


def rungs(merged: Merged) -> pd.DataFrame:
    """Return a row for each rung that a trial has reached, numbered from 1, and for the end of a final training."""
    rows = []
    for seen in merged.observations:
        trial, config = seen.trial, seen.trial.config
        for number, rung in enumerate(trial.run.rungs if trial.run else ()):
            row = {"sweep": seen.sweep, "trial": trial.plan.id, "config": config.number, "rung": number + 1}
            rows.append(row | rung.model_dump() | {"final": config.final and number == config.rung})
    return frame("rungs", rows)


def configs(merged: Merged) -> pd.DataFrame:
    """Return a row for each config, with its means over seeds and datasets. The test scores of folds are pooled."""
    rows = []
    for name, sweep in merged.sweeps.items():
        best, pareto = sweep.best(), sweep.pareto()
        for config in sweep.configs.values():
            state = sweep.state_of(config)
            row = {"sweep": name, "config": config.number, "changes": describe_changes(config.changes), "state": state}
            row |= {"best": config is best, "pareto": config.number in pareto, "controlled": not sweep.manifest.sampled}
            if sweep.manifest.halving and (reached := sweep.rungs_reached(config)):
                row |= {"rung": reached, "rung_score": sweep.rung_score(config, reached - 1)}
            if state == "complete":
                group = merged.by_config[name, config.number]
                results = [seen.result for seen in group if seen.result]
                for cost in ("params", "macs", "latency"):
                    row[cost] = summarise([getattr(result, cost) for result in results]).mean
                row |= {"val_score": sweep.mean_score(config)} | config_test_scores(merged, name, config)
            rows.append(row)
    return frame("configs", rows)


def best_first(sweep: Sweep, table: pd.DataFrame) -> pd.DataFrame:
    """Sort one sweep's rows of `configs` by their validation scores. The others follow, the highest rung first."""
    raced = table.dropna(subset="rung").sort_values(["rung", "rung_score"], ascending=[False, sweep.sign < 0])
    order = list(dict.fromkeys([*(config.number for config in sweep.ranked()), *raced["config"], *sweep.configs]))
    return table.set_index(table["config"].to_numpy(int)).loc[order].reset_index(drop=True)

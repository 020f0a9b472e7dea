"""Builds the long ablation table, which has a row for each factor, value, dataset, split and metric.

Ablations with the very same base form one *table*, whichever folders, datasets and seeds they come from. Tables of
different tasks, each with its own base, are set side by side. All other sweeps' configs form the table `configs`.
A *cell* has the experiments that differ in the seed alone. A config's *identity* is its settings as JSON.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pandas as pd

from pointsea.analysis import published
from pointsea.analysis.folds import Experiment, experiments, spreads
from pointsea.analysis.merge import Merged, ScoreKey, counted, distinct_labels
from pointsea.analysis.schema import frame
from pointsea.analysis.stats import holm, mean_ranks, paired, summarise
from pointsea.records.schema import Config, describe_changes
from pointsea.settings import Flat

CONFIGS = "configs"

Row = dict[str, Any]


@dataclass
class _Table:
    """The sweeps that share a base, and the configs on the lines of their table."""

    base: str | None  # the identity of the base, or None for sweeps that are not ablations
    sweeps: list[str] = field(default_factory=list)
    lines: dict[str, dict[tuple[str, str], Config]] = field(default_factory=dict)  # by factor, value, identity


def _varied(configs: list[Flat]) -> list[str]:
    """Return the sorted names of the settings that are not the same in all these configs."""
    return sorted(key for key in set().union(*configs) if any(c.get(key) != configs[0].get(key) for c in configs))


def varied_settings(configs: list[Flat]) -> list[str]:
    """Return the sorted names of the settings that tell these configs apart."""
    varied = _varied(configs)
    if "genotype" in varied:  # a given genotype blanks every search setting, which says nothing more
        among_searches = _varied([settings for settings in configs if "genotype" not in settings])
        varied = [key for key in varied if not key.startswith("search.") or key in among_searches]
    return varied


def _differences(identities: list[str]) -> dict[str, str]:
    """Describe each identity by its values of those settings that are not the same in all."""
    configs: list[Flat] = [json.loads(identity) for identity in identities]
    varied = varied_settings(configs)
    return {
        identity: describe_changes({key: settings[key] for key in varied if key in settings}) or "(default)"
        for identity, settings in zip(identities, configs, strict=True)
    }


def _group(merged: Merged) -> list[_Table]:
    """Sort the sweeps into tables by their base."""
    tables: dict[str | None, _Table] = {}
    for name, sweep in merged.sweeps.items():
        identities = {number: merged.by_config[name, number][0].identity for number in sweep.configs}
        rows = [(row.factor, row.value, row.config) for row in sweep.manifest.rows if row.config in identities]
        base = identities.get(0) if rows else None
        table = tables.setdefault(base, _Table(base))
        table.sweeps.append(name)
        for factor, value, number in rows or [("config", "", number) for number in identities]:
            table.lines.setdefault(factor, {})[value, identities[number]] = sweep.configs[number]
    return list(tables.values())


def _side_by_side(merged: Merged, tables: list[_Table]) -> list[list[_Table]]:
    """Group the tables of one preset and method, if no task has two and rows of one name make the same changes."""
    families: dict[object, list[_Table]] = defaultdict(list)
    specs = {id(table): merged.sweeps[table.sweeps[0]].manifest.spec for table in tables}
    protocols = {key: (s["preset"], s["settings"]["method"], s["settings"]["task"]) for key, s in specs.items()}
    uses = Counter(protocols[id(table)] for table in tables if table.base)
    for table in tables:
        protocol = protocols[id(table)]
        families[protocol[:2] if table.base and uses[protocol] == 1 else id(table)].append(table)
    groups = []
    for family in families.values():
        meanings: dict[tuple[str, str], set[str]] = defaultdict(set)
        for table in family:
            for factor, lines in table.lines.items():
                for (value, _), config in lines.items():
                    meanings[factor, value] |= {json.dumps(config.changes, sort_keys=True)} - {"{}"}
        groups += [family] if all(len(changes) < 2 for changes in meanings.values()) else [[table] for table in family]
    return groups


def _costs(group: list[Experiment]) -> Row:
    """Return the mean costs of a cell's complete trials."""
    costs: dict[str, list[float]] = defaultdict(list)
    for seen in (seen for experiment in group if experiment.is_complete for seen in experiment.trials):
        if seen.result and seen.trial.run:
            costs["params"].append(seen.result.params)
            costs["macs"].append(seen.result.macs)
            costs["retrain_seconds"].append(seen.trial.run.seconds)
            if seen.trial.search:
                costs["search_seconds"].append(sum(search.seconds for search in seen.trial.search_runs))
    return {name: fmean(values) for name, values in costs.items()}


def _scores(group: list[Experiment]) -> dict[ScoreKey, dict[int, float]]:
    """Return a cell's scores by (split, metric) and then by seed. One that it should have but lacks has no seeds."""
    first = group[0].trials[0]
    held_out, is_validated = first.data.held_out, not first.trial.config.settings["retrain.refit"]
    splits = ["val"] * is_validated + [held_out, f"{held_out}_voted"]
    scores: dict[ScoreKey, dict[int, float]] = {(split, metric): {} for split in splits for metric in first.metrics}
    scores |= {("search", metric): {} for metric in first.presenter.search_metrics(first.trial)}
    for experiment in group:
        for key, value in experiment.scores.items():
            scores.setdefault(key, {})[experiment.seed] = value
    return scores


def _statistics(merged: Merged, table: _Table) -> dict[str, list[Row]]:
    """Return each config's rows by its identity: one for each dataset, split and metric, compared with the base."""
    groups: dict[tuple[str, str], list[Experiment]] = defaultdict(list)
    for experiment in experiments(merged, counted(seen for seen in merged.observations if seen.sweep in table.sweeps)):
        groups[experiment.trials[0].identity, experiment.dataset].append(experiment)
    cells = {key: _scores(group) for key, group in groups.items()}
    rows: dict[str, list[Row]] = defaultdict(list)
    families: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for (identity, dataset), group in groups.items():
        first = group[0].trials[0]
        about = {"dataset": dataset, "task": first.task, "synthetic": first.data.synthetic} | _costs(group)
        about |= {"identity": identity, "origin": f"{first.sweep}, config {first.trial.config.number}"}
        over_folds = spreads(group)
        for (split, metric), by_seed in cells[identity, dataset].items():
            row: Row = about | {"split": split, "metric": metric, "is_score": metric == first.score_name}
            row |= {"on_request": split != "search" and first.is_on_request(metric)}
            row |= {"direction": "min" if split == "search" else first.direction(metric)}
            row |= summarise(list(by_seed.values()))._asdict() | {"missing": len(group) - len(by_seed)}
            row |= over_folds.get((split, metric), {})
            if table.base and identity != table.base:
                delta, p = paired(by_seed, cells.get((table.base, dataset), {}).get((split, metric), {}))
                row |= {"delta": delta.mean, "delta_n": delta.n, "p_value": p}
                row |= {"delta_ci_low": delta.ci_low, "delta_ci_high": delta.ci_high}
                families[dataset, split, metric].append(row)
            rows[identity].append(row)
    for family in families.values():
        for row, corrected in zip(family, holm([row["p_value"] for row in family]), strict=True):
            row["p_holm"] = corrected
    return rows


def _rank(rows: list[Row]) -> None:
    """Add each row's mean rank among the lines of its factor, across datasets. All tasks' scores rank together."""
    families: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        families[row["factor"], row["split"], "" if row["is_score"] else row["metric"]].append(row)
    for family in families.values():
        places = {value: place for place, value in enumerate(dict.fromkeys(row["value"] for row in family))}
        columns: dict[tuple[str, str], list[float | None]] = {}
        for row in family:
            signed = row["mean"] if row["direction"] == "max" or row["mean"] is None else -row["mean"]
            columns.setdefault((row["dataset"], row["task"]), [None] * len(places))[places[row["value"]]] = signed
        ranks = mean_ranks(list(columns.values()), "max")
        for row in family:
            row["mean_rank"] = ranks[places[row["value"]]] if ranks else None


def _factor_rows(merged: Merged, table: _Table, factor: str, statistics: dict[str, list[Row]]) -> list[Row]:
    """Return the rows of one factor, with their labels and the paper's figures."""
    configs = table.lines[factor]
    details = _differences([identity for _, identity in configs])
    labels = distinct_labels(configs, lambda line: line[0] or details[line[1]], lambda line: details[line[1]])
    varied = {key for config in configs.values() for key in config.changes} if table.base else set()
    controlled = bool(table.base) or not any(merged.sweeps[name].manifest.sampled for name in table.sweeps)
    rows = []
    for line, config in configs.items():
        about = {"factor": factor, "value": labels[line], "is_base": line[1] == table.base, "controlled": controlled}
        for row in statistics[line[1]]:
            figure = published.look_up(row["dataset"], row["metric"], config.settings, varied)
            cited = figure if figure and row["split"] == published.SPLIT else (None, None)
            rows.append(row | about | {"published": cited[0], "published_source": cited[1]})
    return rows


def ablation_rows(merged: Merged) -> list[Row]:
    """Return the rows of `ablations`. For the report, each also has its config's `identity` and `origin`."""
    groups, rows = _side_by_side(merged, _group(merged)), []
    bases = _differences([table.base for table, *others in groups if table.base and not others])
    for group in groups:
        name = " + ".join(sweep for table in group for sweep in table.sweeps) if group[0].base else CONFIGS
        name += f" with {bases[group[0].base]}" if len(bases) > 1 and group[0].base in bases else ""
        by_factor: dict[str, list[Row]] = defaultdict(list)
        for table in group:
            statistics = _statistics(merged, table)
            for factor in table.lines:
                by_factor[factor] += [row | {"table": name} for row in _factor_rows(merged, table, factor, statistics)]
        joined = [row for factor_rows in by_factor.values() for row in factor_rows]
        _rank(joined)
        rows += joined
    return rows


def ablations(merged: Merged) -> pd.DataFrame:
    """Return the table `ablations`."""
    return frame("ablations", ablation_rows(merged))

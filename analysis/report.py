"""Builds one HTML file with the answers, tables, curves and architectures of some sweeps. It works offline."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pointsea.analysis import figures, frames, searches
from pointsea.analysis.layout import Split
from pointsea.analysis.merge import Merged, Observation
from pointsea.analysis.presenter import presenter_of
from pointsea.analysis.report_answer import answer, class_sections, overview
from pointsea.analysis.report_tables import Section, configs_table, plain_table, score_sections
from pointsea.analysis.slices import compared_configs, slices_and_importances
from pointsea.analysis.templates import render
from pointsea.analysis.wording import COSTS, metric_name, shortened
from pointsea.records.schema import Objective, describe_changes, label
from pointsea.records.sweep import Sweep

# More than these would be unreadable, or slow to draw. The exported tables hold everything.
MOST_CURVES, MOST_HISTORIES, MOST_ARCHITECTURES, MOST_DRAWN_DATASETS = 200, 12, 30, 8


def _axis(sweep: Sweep, objective: Objective, configs: pd.DataFrame) -> figures.Axis:
    """Return the values of an objective for some complete configs, in the unit of its label."""
    if objective.quantity == "score":
        dataset = f" on {next(iter(objective.weights))}" if objective.name != "score" else ""
        name, scale = f"validation {metric_name(sweep.score_name)}{dataset}, %", 100.0
    else:
        name, scale = COSTS[objective.quantity].heading, COSTS[objective.quantity].scale
    values = [scale * (sweep.value(sweep.configs[number], objective) or 0) for number in configs["config"]]
    return figures.Axis(name, values, 1 if objective.direction == "max" else -1)


def _fronts(sweep: Sweep, configs: pd.DataFrame) -> list[figures.Picture]:
    """Plot a sweep's first objective against each of the others, with the Pareto front labelled."""
    scored = configs.dropna(subset="val_score")
    if len(sweep.manifest.objectives) < 2 or scored.empty:
        return []
    first, *others = (_axis(sweep, objective, scored) for objective in sweep.manifest.objectives)
    return [figures.front(scored, other, first) for other in others]


def _slices(sweep: Sweep, importances: pd.DataFrame) -> list[figures.Picture]:
    """Plot the validation score against each setting that a sweep explored."""
    points, pictures = compared_configs(sweep), []
    axis = "validation score" + " at the first rung" * bool(sweep.manifest.halving) + ", %"
    for row in importances.to_dict("records") if points else ():
        setting = row["setting"]
        share = "cannot be told from chance" if pd.isna(row["importance"]) else f"{row['importance']:.0%}"
        values = [changes[setting] for changes, _ in points if setting in changes]
        if not all(type(value) in (int, float) for value in values):
            values = [shortened(label(value)) for value in values]
        group = {setting: (values, [100 * score for changes, score in points if setting in changes])}
        pictures.append(figures.scatter(f"{setting} (importance: {share})", group, setting, axis))
    return pictures


def _explored(merged: Merged, ranked: dict[str, pd.DataFrame], split: Split) -> list[dict[str, Any]]:
    """Return a section for each sweep that chooses among configs: their table, the Pareto front and the slices."""
    sections, importances = [], slices_and_importances(merged)[1]
    for name, sweep in merged.sweeps.items():
        has_costs = any(objective.quantity != "score" for objective in sweep.manifest.objectives)
        if len(sweep.configs) > 1 and (has_costs or not sweep.manifest.rows):  # an ablation has a table of its own
            section = Section(name, [configs_table(merged, name, ranked[name], split)], _fronts(sweep, ranked[name]))
            slices = _slices(sweep, importances[importances["sweep"] == name])
            sections.append({"section": section, "slices": slices})
    return sections


def _curves(merged: Merged, trials: pd.DataFrame, best: set[tuple[str, str]]) -> list[figures.Picture]:
    """Plot the learning curves of each stage and dataset. If there are too many, the `best` trials' are kept."""
    is_best = pd.Series([key in best for key in zip(trials["sweep"], trials["trial"], strict=True)], trials.index, bool)
    shown = pd.concat([trials[is_best], trials[~is_best]]).head(MOST_CURVES)
    epochs = frames.epochs(merged).merge(shown[["sweep", "trial", "dataset", "search.dataset", "metric"]])
    epochs["data"] = epochs["search.dataset"].where(epochs["stage"] != "retrain").fillna(epochs["dataset"])
    return [
        figures.curves(f"{stage} on {dataset}", rows, column, best)
        for (stage, dataset, _), rows in epochs.groupby(["stage", "data", "metric"], sort=False)
        for column in ("loss", "val_score")
        if rows[column].notna().any()
    ]


def _costs(trials: pd.DataFrame) -> list[figures.Picture]:
    """Plot the validation score against each cost that varies, and add each method's own comparisons of its trials."""
    trials = trials[~trials["duplicate"]]
    scored, pictures = trials.dropna(subset="val_score"), []
    by_dataset = {f"{dataset} {metric}": rows for (dataset, metric), rows in scored.groupby(["dataset", "metric"])}
    for column, form in COSTS.items() if len(scored[["sweep", "config"]].drop_duplicates()) > 1 else ():
        groups = {
            name: (rows[column].to_numpy(float) * form.scale, 100 * rows["val_score"])
            for name, rows in by_dataset.items()
        }
        pictures.append(figures.scatter(f"Score against {form.name}", groups, form.heading, "validation score, %"))
    for method, rows in trials.groupby("method", sort=False):
        pictures += presenter_of(method).plot_trials(rows)
    return pictures


def _genotype_text(seen: Observation) -> str:
    return json.dumps(seen.trial.genotype, sort_keys=True)


def _file_stem(seen: Observation) -> str:
    """Return the start of the file names of a trial's drawings, which the trials of one search share."""
    if seen.trial.plan.search_id:
        return f"search-{seen.trial.plan.search_id}"
    return "genotype-" + hashlib.sha256(json.dumps(seen.trial.genotype).encode()).hexdigest()[:8]


def _drawings(seen: Observation) -> dict[str, str]:
    """Return the drawings of a trial's architecture, by file name."""
    parts = seen.presenter.trial_drawings(seen.trial)
    return {_file_stem(seen) + "-" + re.sub(r"[^\w-]", "_", part) + ".svg": svg for part, svg in parts.items()}


def drawing_files(merged: Merged) -> dict[str, str]:
    """Return the drawings of every search's architecture and of every given one, by file name."""
    firsts = {_file_stem(seen): seen for seen in reversed(merged.observations) if seen.trial.genotype}
    return {name: svg for seen in firsts.values() for name, svg in _drawings(seen).items()}


def _searches(trials: Sequence[Observation]) -> list[Observation]:
    """Return the first of these trials for each search. A genotype that was given or drawn at random is no search."""
    firsts: dict[str, Observation] = {}
    for seen in trials:
        if seen.trial.plan.search_id and seen.trial.config.settings["genotype"] is None:
            firsts.setdefault(seen.trial.plan.search_id, seen)
    return list(firsts.values())


def _architectures(merged: Merged, ranked: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """Return a section for each distinct genotype, and say whether searches agreed. Each sweep's best come first."""
    places = [(place, name, int(n)) for name, configs in ranked.items() for place, n in enumerate(configs["config"])]
    by_genotype: dict[str, list[Observation]] = defaultdict(list)
    for _, name, config in sorted(places, key=lambda place: place[0]):
        for seen in merged.by_config[name, config]:
            if seen.trial.genotype:
                by_genotype[_genotype_text(seen)].append(seen)
    found_by = [_searches(trials) for trials in by_genotype.values()]
    sections, plotted = [], 0
    for (first, *others), finders in list(zip(by_genotype.values(), found_by, strict=True))[:MOST_ARCHITECTURES]:
        changes = shortened(describe_changes(first.trial.config.changes)) or "base settings"
        caption = f"{first.sweep} {first.trial.plan.id}, {changes}"
        caption += f" (and {len(others):,} more trial{'s' * (len(others) > 1)})" if others else ""
        pictures = first.presenter.plot_search(first.trial) if plotted < MOST_HISTORIES else []
        plotted += bool(pictures)
        sections.append(
            {"caption": caption, "searches": len(finders), "drawings": _drawings(first), "figures": pictures}
        )
    counts = [len(finders) for finders in found_by if finders]
    return {"shown": sections, "count": len(by_genotype), "searches": sum(counts), "found": len(counts)}


def _sweep_rows(merged: Merged) -> list[dict[str, str]]:
    rows = []
    for name, sweep in merged.sweeps.items():
        states = Counter(seen.trial.state for seen in merged.observations if seen.sweep == name)
        datasets = ", ".join(dict.fromkeys(merged.dataset(sweep, key) for key in sweep.manifest.datasets))
        about = {"Sweep": name, "Preset": sweep.manifest.spec["preset"], "Datasets": datasets}
        rows.append(about | {"Trials": ", ".join(f"{count} {state}" for state, count in states.items())})
    return rows


def build_report(merged: Merged, split: Split, metrics: Sequence[str], published: bool) -> str:
    """Return the HTML page. `pointsea.report` describes the arguments.

    Raises:
        InputError: The split or one of the metrics is unknown.
    """
    scores = score_sections(merged, split, metrics, published)
    trials, configs = frames.trials(merged), frames.configs(merged)
    ranked = {
        name: frames.best_first(sweep, configs[configs["sweep"] == name]) for name, sweep in merged.sweeps.items()
    }
    chosen = {row["sweep"]: row["config"] for row in configs[configs["best"]].to_dict("records")}
    answers = [answer(merged, name, sweep.configs.get(chosen.get(name, -1))) for name, sweep in merged.sweeps.items()]
    best_trials = {(each.sweep, plan.id) for each in answers if each.config for plan in each.config.trials}
    failures = [
        {"Trial": seen.trial.plan.id, "Sweep": seen.sweep, "State": seen.trial.state, "Reason": seen.trial.reason}
        for seen in merged.observations
        if seen.trial.reason
    ]
    predictors = searches.predictor_lines(searches.predictors(merged))
    return render(
        "report.html",
        title=", ".join(sweep.store.name if name == "single" else name for name, sweep in merged.sweeps.items()),
        answers=answers,
        overview=overview(answers) if len(answers) > 1 else None,
        explored=_explored(merged, ranked, split),
        scores=scores,
        predictors=plain_table(predictors) if predictors else None,
        classes=class_sections(merged, answers, MOST_DRAWN_DATASETS),
        curves=_curves(merged, trials, best_trials),
        costs=_costs(trials),
        architectures=_architectures(merged, ranked),
        legends=dict.fromkeys(seen.presenter.legend for seen in merged.observations),
        sweeps=plain_table(_sweep_rows(merged)),
        synthetic=sorted(merged.synthetic),
        failures=plain_table(failures) if failures else None,
    )

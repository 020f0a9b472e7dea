"""The report's answer for each sweep: the chosen config, and what its model gets right and wrong."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointsea.analysis import figures
from pointsea.analysis.answer import Outcome, model_of, outcome
from pointsea.analysis.classes import details_of
from pointsea.analysis.folds import Experiment, config_experiments
from pointsea.analysis.layout import corrupted
from pointsea.analysis.merge import Merged, Observation
from pointsea.analysis.report_tables import SPLIT_HEADINGS, Cell, Column, Table, percent, plain_table
from pointsea.analysis.wording import COSTS, metric_name, never_right, number, shortened
from pointsea.records.details import Details, Example
from pointsea.records.schema import Config, describe_changes

MOST_MISTAKES = 100  # misclassified files
_MOST_EXAMPLES = 2
_MOST_IN_ORDER = 20  # with more classes, the worst come first
_MOST_CONFUSIONS = 10


@dataclass(frozen=True)
class Result:
    """A config's scores on one dataset: the score on each split by heading, all its metrics, and any class at zero."""

    outcome: Outcome
    headline: dict[str, Cell]
    metrics: Table
    warning: str


@dataclass(frozen=True)
class Answer:
    """What the report says first of one sweep. If no config is the best yet, it has only `sweep` and `verdict`."""

    sweep: str
    verdict: str
    config: Config | None = None
    metric: str = ""
    settings: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    costs: dict[str, Cell] = field(default_factory=dict)
    model: str | None = None
    about_model: str = ""
    commands: list[str] = field(default_factory=list)


def _result(summary: Outcome, score_name: str) -> Result:
    cells = {
        (row["split"], row["metric"]): percent(row["value"], folds=row["fold_std"], seeds=row["seed_std"])
        for row in summary.scores.to_dict("records")
    }
    splits = [split for split in SPLIT_HEADINGS if split in set(summary.scores["split"])]
    robustness = corrupted({metric for _, metric in cells})
    metrics = sorted(dict.fromkeys(metric for _, metric in cells), key=lambda metric: metric in robustness)
    rows = []
    for metric in metrics:
        name = f"{score_name}, {metric.rpartition('_')[2]}" if metric in robustness else metric_name(metric)
        scores = [cells.get((split, metric), Cell("")) for split in splits]
        rows.append(
            [Cell(name), *(Cell(text, [line.partition(" over")[0] for line in small]) for text, small in scores)]
        )
    over = " and then over ".join(["folds"] * bool(summary.folds) + ["seeds"] * (summary.seeds > 1))
    note = f"± is the standard deviation over {over}. {summary.pooling}" if over else ""
    columns = [Column("Metric, in %", "name"), *(Column(SPLIT_HEADINGS[split], "score") for split in splits)]
    headline = {SPLIT_HEADINGS[split]: cells[split, score_name] for split in splits if (split, score_name) in cells}
    return Result(summary, headline, Table(columns, rows, note=note), never_right(summary.classes.to_dict("records")))


def _costs(trials: Sequence[Observation]) -> dict[str, Cell]:
    """Return the mean costs of one of a config's networks, by heading."""
    results = [seen.result for seen in trials if seen.result]
    costs = {
        form.heading: Cell(number(fmean(getattr(result, cost) for result in results), form.scale, form.digits))
        for cost, form in COSTS.items()
    }
    runs = [run for seen in trials for run in (seen.trial.run, *seen.trial.search_runs) if run]
    return costs | {"training (min)": Cell(number(sum(run.seconds for run in runs) / len(trials), 1 / 60, 2))}


def _without_secrets(location: str) -> str:
    """Drop a URL's user name, password and options. A report gets passed around."""
    return re.sub(r"://.*@", "://", location.partition("?")[0]) if "://" in location else location


def _verdict(merged: Merged, name: str, best: Config | None) -> str:
    """Say which config the answer is about, and why."""
    sweep = merged.sweeps[name]
    states = [trial.state for trial in sweep.trials()]
    unfinished = sweep.trial_count - len(states) + states.count("pending") + states.count("running")
    caveat = f" {unfinished:,} of {sweep.trial_count:,} trials have not finished." if unfinished else ""
    if best is None:
        return f"No complete config has a validation score, so none is chosen.{caveat}"
    if len(sweep.configs) == 1:
        refit = ", trained on the validation samples too" * best.settings["retrain.refit"]
        return f"The result of one config{refit}.{caveat}"
    return f"Config {best.number} is the best of {len(sweep.configs):,} on validation.{caveat}"


def answer(merged: Merged, name: str, best: Config | None) -> Answer:
    """Return the answer of the sweep with this name, given its best config."""
    sweep, verdict = merged.sweeps[name], _verdict(merged, name, best)
    if best is None:
        return Answer(name, verdict)
    trials, (model, members) = merged.by_config[name, best.number], model_of(sweep, best)
    model = model and _without_secrets(model)
    about = []
    if members > 1:
        about += [
            f"It is the ensemble of the {members} folds' networks, which predict and load_model take by this path.",
            "The scores are those of each network on its own fold, and the costs are those of one network.",
        ]
    if members < len(trials):
        about.append(f"It is the one for {sweep.dataset_name(trials[0].trial)} with seed {trials[0].trial.plan.seed}.")
    folder = shlex.quote(_without_secrets(sweep.store.location))
    return Answer(
        name,
        verdict,
        best,
        metric_name(sweep.score_name) + " (lower is better)" * (sweep.sign < 0),
        [shortened(describe_changes({key: value})) for key, value in best.changes.items()],
        [
            _result(outcome(merged, seeds), sweep.score_name)
            for seeds in config_experiments(merged, name, best).values()
        ],
        _costs(trials),
        model,
        " ".join(about),
        [f"pointsea predict {folder} FILES", f"pointsea retrain {folder} --out DIR"] if model else [],
    )


def overview(answers: Sequence[Answer]) -> Table:
    """Return a table of several sweeps' answers, with a row for each sweep and dataset."""
    headings = [SPLIT_HEADINGS["val"], SPLIT_HEADINGS["test"]]
    rows = []
    for each in answers:
        for result in each.results:
            scores = [result.headline.get(heading, Cell("")) for heading in headings]
            params = each.costs[COSTS["params"].heading]
            data = Cell(result.outcome.title, [result.warning])
            rows.append([Cell(each.sweep, [", ".join(each.settings)]), *scores, params, Cell(each.metric), data])
    columns = [Column("", "name"), *(Column(heading, "score") for heading in headings)]
    columns += [Column(COSTS["params"].heading, "number"), Column("Metric, in %", "text"), Column("Data", "text")]
    return Table(columns, rows)


def _class_table(summary: Outcome) -> Table:
    """Return each class's scores. Those that are never right are highlighted."""
    classes, is_long = summary.classes, len(summary.classes) > _MOST_IN_ORDER
    records = (classes.sort_values(["f1", "support"], ascending=[True, False]) if is_long else classes).to_dict(
        "records"
    )
    headings = {"precision": "Precision", "recall": "Recall", "f1": "F1", "iou": "IoU"}

    def cell(row: dict[Any, Any], name: str) -> Cell:
        deviation = number(row.get(f"{name}_std"), 100, 2)
        return Cell(number(row[name], 100, 2), [f"± {deviation}"] if deviation else [])

    rows = [[Cell(row["class"]), *(cell(row, n) for n in headings), Cell(f"{row['support']:,}")] for row in records]
    columns = [
        Column("Class", "name"),
        *(Column(text, "score") for text in headings.values()),
        Column("Support", "number"),
    ]
    note = f"In %, on {SPLIT_HEADINGS[summary.split].lower()}, without voting."
    note += f" The list scrolls through all {len(rows)} classes that occur there, the worst first." * is_long
    note += " The folds' counts are pooled, and ± is the standard deviation over folds." * bool(summary.folds)
    return Table(columns, rows, {place for place, row in enumerate(records) if row["recall"] == 0}, note)


def _confusions(matrix: NDArray[np.int64], names: Sequence[str]) -> Table | None:
    """Return the commonest mistakes, if the matrix is too large to read them from its plot."""
    wrong = matrix - np.diag(np.diag(matrix))
    cells = zip(
        *np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS], wrong.shape), strict=True
    )
    rows = [{"Truth": names[a], "Predicted": names[b], "Count": f"{wrong[a, b]:,}"} for a, b in cells if wrong[a, b]]
    return plain_table(rows) if rows and len(names) > figures.MOST_COUNTED else None


def _mistakes(folds: Sequence[tuple[Observation, Details]], split: str) -> list[dict[str, str]]:
    """Return a row for each misclassified cloud, with the most confident mistakes first."""
    found = []
    for seen, details in folds:
        clouds, names = details.splits[split].clouds, details.classes
        columns = (clouds.files, clouds.truth, clouds.predicted, clouds.confidence) if clouds else ()
        for file, truth, predicted, confidence in zip(*columns, strict=True):
            if 0 <= truth != predicted:
                row = {
                    "File": file,
                    "Truth": names[truth],
                    "Predicted": names[predicted],
                    "Confidence": f"{confidence:.0%}",
                }
                found.append((confidence, row | ({"Fold": seen.data.fold} if seen.data.fold else {})))
    return [row for _, row in sorted(found, key=lambda pair: -pair[0])]


def _example(example: Example, names: Sequence[str]) -> dict[str, Any]:
    """Return pictures of one cloud's true labels, its predicted ones and its mistakes, with a legend."""
    xyz, truth, predicted = np.array(example.xyz), np.array(example.truth), np.array(example.predicted)
    palette = np.array([*figures.class_colours(len(names)), figures.FAINT])  # so that -1, for no label, is faint
    is_wrong = (truth != predicted) & (truth >= 0)
    views = {
        "Truth": palette[truth],
        "Prediction": palette[predicted],
        f"Wrong: {is_wrong.sum() / max(1, (truth >= 0).sum()):.0%} of the points shown": np.where(
            is_wrong, figures.RED, figures.FAINT
        ),
    }
    present = np.union1d(truth[truth >= 0], predicted)
    return {
        "name": example.name,
        "figures": [figures.cloud(title, xyz, colours) for title, colours in views.items()],
        "legend": [(names[label], palette[label]) for label in present] if len(present) <= _MOST_IN_ORDER else [],
    }


def _predictions(merged: Merged, experiment: Experiment, split: str) -> dict[str, Any]:
    """Return the confusion matrix, the misclassified files and the example clouds of one seed, over all its folds."""
    each = zip(experiment.trials, details_of(merged, experiment.trials), strict=True)
    folds = [(seen, details) for seen, details in each if details and split in details.splits]
    if len(folds) < len(experiment.trials):
        return {}
    names, matrix = folds[0][1].classes, np.sum([details.confusion(split) for _, details in folds], axis=0)
    mistakes = _mistakes(folds, split)
    examples = [example for _, details in folds for example in details.splits[split].examples]
    return {
        "seed": experiment.seed,
        "matrix": figures.confusion(f"Confusion on {SPLIT_HEADINGS[split].lower()}", matrix, names),
        "confusions": _confusions(matrix, names),
        "mistakes": plain_table(mistakes[:MOST_MISTAKES]) if mistakes else None,
        "mistake_count": len(mistakes),
        "examples": [_example(example, names) for example in examples[:_MOST_EXAMPLES]],
    }


def class_sections(merged: Merged, answers: Sequence[Answer], most_drawn: int) -> list[dict[str, Any]]:
    """Return a section on the classes of each answer's datasets. Only the first `most_drawn` show predictions."""
    sections: list[dict[str, Any]] = []
    for each in answers:
        by_dataset = config_experiments(merged, each.sweep, each.config) if each.config else {}
        for summary in (result.outcome for result in each.results if len(result.outcome.classes)):
            first_seed, is_drawn = by_dataset[summary.dataset][0], len(sections) < most_drawn
            predictions = _predictions(merged, first_seed, summary.split) if is_drawn else {}
            sections.append({"answer": each, "outcome": summary, "table": _class_table(summary), "shown": predictions})
    return sections

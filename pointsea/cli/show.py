"""Prints results for a terminal. Nothing that a user named is read as markup."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import typer

from pointsea.analysis.wording import COSTS, metric_name, never_right, number, shortened

if TYPE_CHECKING:
    import pandas as pd

    from pointsea.analysis.answer import Outcome
    from pointsea.analysis.status import Status
    from pointsea.diagnostics.request import CheckResult
    from pointsea.tune.preview import Preview

MOST_ROWS = 30
_MOST_RACED, _MOST_DIFFERENCES = 10, 3  # configs of successive halving, and settings of each
_MOST_CLASSES, _WORST_CLASSES = 20, 10  # all classes are listed up to the first, and otherwise the second
_MOST_OUTCOMES = 3  # datasets on which the best config is shown in full
_MOST_TRIALS, _EXAMPLE_TRIALS = 200, 10  # a dry run lists all its trials up to the first, and otherwise the second


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box  # on first use, so that --help stays quick
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in header:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if not console.is_terminal:  # a log has no edge to wrap at
        console.width = 400
    console.print(table)


def _more(count: int, what: str, shown: int = MOST_ROWS) -> None:
    """Say how many of `count` rows were left out, if any were."""
    if count > shown:
        print(f"... and {count - shown} more {what}")


def _at_rung(config: Mapping[Any, Any]) -> str:
    """Say where a config is paused. Its score there is that of a short training, so it stays out of the columns."""
    is_paused = config["state"] == "paused"
    return f" at rung {config['rung']} (val {number(config['rung_score'], 100, 2)})" if is_paused else ""


def _against_the_first(changes: Sequence[str], first: int) -> list[str]:
    """Return some configs' settings in brief: for each after the first, only a few that differ from the first's."""
    settings, texts = [re.split(r", (?=[\w.]+=)", text) for text in changes], ["see below"]
    for own in settings[1:]:
        differing = [setting for setting in own if setting not in settings[0]]
        more = f" and {len(differing) - _MOST_DIFFERENCES} more" * (len(differing) > _MOST_DIFFERENCES)
        texts.append(f"as {first}, but {', '.join(differing[:_MOST_DIFFERENCES])}{more}")
    return texts


def _configs(now: Status) -> None:
    """Print the best configs. With `retrain.refit` there is no validation score, and the voted one takes its column."""
    data, configs = now.trials.drop_duplicates("dataset").to_dict("records"), now.configs
    names = ", ".join(row["dataset"] + " (synthetic)" * row["synthetic"] for row in data)
    is_ranked = configs["val_score"].notna().any() or configs["test_score"].isna().all()
    scores = {"val": "val_score", "test": "test_score", "voted": "test_score_voted"}
    del scores["voted" if is_ranked else "val"]
    order = ", best on validation first" if configs["val_score"].notna().any() else ""
    print(f"Mean {data[0]['metric']} in % on {names}{order}:\n")
    costs = {name: form for name, form in COSTS.items() if name == "params" or name in now.objectives}
    front = configs["pareto"] & (configs.loc[configs["pareto"], "val_score"].nunique() > 1)
    changes = [shortened(text) or "(base)" for text in configs["changes"].head(MOST_ROWS)]
    changes = _against_the_first(changes[:_MOST_RACED], configs["config"].iloc[0]) if now.findings else changes
    rows = [
        [
            f"{row['config']}{'*' * bool(on_front)}",
            text,
            row["state"] + _at_rung(row),
            *(number(row[name], 100, 2) for name in scores.values()),
            *(number(row[name], form.scale, form.digits) for name, form in costs.items()),
        ]
        for row, text, on_front in zip(configs.head(MOST_ROWS).to_dict("records"), changes, front, strict=False)
    ]
    _table(["config", "settings", "state", *scores, *(form.heading for form in costs.values())], rows)
    _more(len(configs), "configs", len(rows))
    print("* on the Pareto front\n" if front.any() else "")


def _percent(value: float, deviation: float | None = None) -> str:
    """Format a fraction in %, with its standard deviation if it has one."""
    return " ± ".join(filter(None, [number(value, 100, 2), number(deviation, 100, 2)]))


def _classes(classes: Sequence[Mapping[Any, Any]], rest: str) -> None:
    """Print each class's scores in %, or those of the worst if there are many. `rest` says where the others are."""
    shown = classes
    if len(classes) > _MOST_CLASSES:
        shown = sorted(classes, key=lambda row: (row["f1"], -row["support"]))[:_WORST_CLASSES]
    names = "precision", "recall", "f1", "iou"
    rows = (
        [row["class"], *(_percent(row[name], row.get(f"{name}_std")) for name in names), f"{row['support']:,}"]
        for row in shown
    )
    _table(["class", "precision", "recall", "F1", "IoU", "support"], rows)
    if len(shown) < len(classes):
        print(f"These are the {len(shown)} worst of {len(classes)} classes. {rest}")
    if warning := never_right(classes):
        print(warning)


def _outcome(outcome: Outcome, config: int) -> None:
    """Print the best config's metrics on one dataset, and each class's scores."""
    from pointsea.analysis.layout import corrupted

    scores = {(row["split"], row["metric"]): row for row in outcome.scores.to_dict("records")}
    splits = list(dict.fromkeys(split for split, _ in scores))
    left_out = corrupted({metric for _, metric in scores})
    metrics = dict.fromkeys(metric for _, metric in scores if metric not in left_out)
    if not metrics:
        return
    print(f"Config {config} on {outcome.title}, in %:\n")
    cells = {key: _percent(row["value"], row["fold_std"]) for key, row in scores.items()}
    rows = ([metric_name(metric), *(cells.get((split, metric), "") for split in splits)] for metric in metrics)
    _table(["metric", *(split.replace("_", ", ") for split in splits)], rows)
    if len(outcome.classes):
        print(f"\nEach class on {outcome.split}:\n")
        _classes(outcome.classes.to_dict("records"), "`pointsea report` and classes.parquet have them all.")
    if outcome.folds:
        print("\n" + textwrap.fill(f"± is the standard deviation over the folds. {outcome.pooling}", 100))
    print()


def _findings(now: Status) -> None:
    """Print all the explored settings of the leading config, and which of them mattered."""
    for row in now.configs.head(1).to_dict("records"):
        print(
            textwrap.fill(f"Config {row['config']} has {shortened(row['changes'])}.", 100, break_on_hyphens=False)
            + "\n"
        )
    print(f"{now.findings}\n")


def _model(now: Status) -> None:
    """Print where the best model is, and for a cross-validation what it is."""
    print(f"Best model: {now.best_model}")
    if now.ensemble_size > 1:
        print(
            f"            It is the ensemble of the {now.ensemble_size} folds' networks, which `pointsea predict` and"
        )
        print("            `load_model` take by this path. The scores are those of each network on its own fold.")


def status(now: Status) -> None:
    """Print a sweep's counts, its best configs, the scores and the model of the best, and running or failed trials."""
    counts = ", ".join(f"{count} {state}" for state, count in now.counts.items())
    print(f"\n{now.name}: {counts}" + ("; its driver is running" if now.driver_running else ""))
    if len(now.trials):
        _configs(now)
    for outcome in now.best_outcomes[:_MOST_OUTCOMES]:
        _outcome(outcome, now.configs.loc[now.configs["best"], "config"].item())
    if len(now.best_outcomes) > _MOST_OUTCOMES:
        print(f"`pointsea report` shows the same for all {len(now.best_outcomes)} datasets.\n")
    if now.findings:
        _findings(now)
    failed = now.trials[now.trials["state"] == "failed"]
    notes = [*now.running.items(), *((row.trial, f"failed: {row.reason}") for row in failed.itertuples())]
    for trial, note in notes[:MOST_ROWS]:
        print(f"{trial}  {note}")
    _more(len(notes), "trials")
    if now.best_model:
        _model(now)


def ending(now: Status) -> None:
    """Print the summary that closes a sweep, and exit with status 1 unless it succeeded."""
    from pointsea.records.store import Store

    status(now)
    print(f"Tables:     {Store(now.folder).where('tables')}")
    if now.out_of_time:
        print("The time budget is spent. `pointsea resume` runs for as long again, unless total_minutes are spent too.")
    if now.counts.get("failed"):
        print("`pointsea resume DIR --retry-failed` runs the failed trials again.")
    if not now.succeeded:
        raise typer.Exit(1)


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def dry_run(plan: Preview) -> None:
    """Print the trials of a dry run, or the first few of a large one, and the totals."""
    shown, rows = plan.trials.head(_EXAMPLE_TRIALS) if plan.trial_count > _MOST_TRIALS else plan.trials, []
    for row in shown.to_dict("records"):
        has_search = isinstance(row["search_id"], str)
        search = row["search_id"] + " (shared)" * (not row["search_seconds"]) if has_search else "none"
        seconds = row["search_seconds"] + row["retrain_seconds"]
        rows.append([row["trial"], row["changes"] or "(base)", search, _duration(seconds)])
    _table(["trial", "settings", "search", "estimate"], rows)
    if len(rows) < plan.trial_count:
        print(f"... and {plan.trial_count - len(rows)} more trials")
    total = f"about {_duration(plan.seconds)} of training in all on {plan.device}"
    print(f"\n{plan.trial_count} trials and {plan.searches} searches: {total}.")
    if plan.sampled:
        print("These settings are examples: Optuna chooses later ones from earlier results.")
    if len(plan.trials) < plan.trial_count:
        print(f"The totals are scaled up from {len(plan.trials)} example trials, which are numbered from 0 here.")


def findings(results: list[CheckResult]) -> None:
    """Print the results of `doctor`, and exit with status 1 if a check failed or none could run."""
    verdicts = {True: "ok", False: "FAILED", None: "skipped"}
    rows = ([result.node, result.check, verdicts[result.ok], result.detail] for result in results)
    _table(["node", "check", "result", "detail"], rows)
    if any(result.ok is False for result in results) or not any(result.ok for result in results):
        raise typer.Exit(1)


def evaluation(result: dict[str, Any]) -> None:
    """Print the result of `evaluate`, with a row for each metric and for each class."""
    from pointsea.records.schema import CORRUPTIONS

    print(f"{result['dataset']}{' (synthetic)' * result['synthetic']}, {result['split']}, {result['samples']} samples")
    variants = {"scores": "plain", "voted": f"{result['votes']} votes"} | {name: name for name in CORRUPTIONS}
    rows = ([metric_name(name), *(number(result[key][name], 1, 4) for key in variants)] for name in result["scores"])
    _table(["metric", *variants.values()], rows)
    if classes := [{"class": name} | scores for name, scores in result.get("classes", {}).items()]:
        print("\nEach class in %, without voting:\n")
        _classes(classes, "--json gives them all.")


def predictions(table: pd.DataFrame, out: str | None) -> None:
    """Print the result of `predict`: all of it, or only its first rows if it was written to `out`."""
    shown = table if out is None else table.head(MOST_ROWS)
    rows = (
        [number(v, 1, 3) if isinstance(v, float | None) else str(v) for v in row.values()]
        for row in shown.to_dict("records")
    )
    _table(list(table.columns), rows)
    _more(0 if out is None else len(table), "files")


def inspection(facts: dict[str, Any]) -> None:
    """Print the result of `inspect`."""

    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {text(inner)}" for key, inner in value.items())
        if isinstance(value, list):
            return ", ".join(map(text, value)) or "none"
        return f"{value:,}" if type(value) is int else f"{value:.10g}" if isinstance(value, float) else str(value)

    tables = {"classes": "class (samples)", "point_classes": "label (points)"}
    for key, value in facts.items():
        if key not in (*tables, "duplicates", "notes") and value is not None and value is not False:
            print(f"{key + ':':<14}{text(value)}")
    for key, heading in tables.items():
        if facts.get(key):
            print()
            _table([heading, *facts["splits"]], ([name, *map(text, row.values())] for name, row in facts[key].items()))
    if "duplicates" in facts:
        print(f"\nThe same points in more than one split: {len(facts['duplicates']) or 'none'}")
        for group in facts["duplicates"][:MOST_ROWS]:
            print(f"  {' = '.join(group)}")
        _more(len(facts["duplicates"]), "groups")
    for note in facts["notes"]:
        print(f"Note: {note}")

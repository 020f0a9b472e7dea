"""Lays the long ablation table out for reading, with a row for each value and a column for each dataset and metric."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from pointsea.analysis.published import PAPER
from pointsea.analysis.wording import number
from pointsea.errors import InputError, unknown
from pointsea.records.schema import CORRUPTIONS

Split = Literal["val", "test", "test_voted"]
Row = dict[str, Any]  # a row of the long table, with None for null
_Figures = dict[tuple[str, str, str], dict[tuple[str, str], Row]]  # the published figures, by line and column

SIGNIFICANCE = 0.05
_SPLIT_NAMES = {"val": "validation", "test": "test, without voting", "test_voted": "test, with voting"}


@dataclass(frozen=True)
class Line:
    """One row of a laid-out table: one value of one factor."""

    factor: str
    value: str
    is_base: bool
    cells: list[Row | None]  # one for each column, or None where it was not run
    params: float | None
    seconds: float | None  # the mean time of one trial, with its search
    rank: float | None  # its mean rank by the first metric
    published: list[float | None]  # one for each of the layout's published columns


@dataclass(frozen=True)
class Layout:
    """One table, ready to be written in any format."""

    name: str
    split: str
    columns: list[tuple[str, str]]  # the dataset and metric of each
    headings: list[str]
    lines: list[Line]
    has_base: bool
    published: list[str]  # the headings of the published columns
    note: str


def corrupted(metrics: Collection[str]) -> set[str]:
    """Return those of the metrics that are another one on corrupted clouds, as `accuracy_rotated` is."""
    return {f"{metric}_{corruption}" for metric in metrics for corruption in CORRUPTIONS}.intersection(metrics)


def _mean(rows: list[Row], *names: str) -> float | None:
    """Return the mean of the sum of these columns, over the rows that have a score."""
    values = [sum(row[name] or 0 for name in names) for row in rows if row["n"]]
    return fmean(values) if values else None


def pooling_note(rows: Sequence[Row]) -> str:
    """Say how these rows' scores follow from those of the folds of a cross-validation."""
    tested = [row for row in rows if row["split"].startswith("test")]
    averaged = ", ".join(dict.fromkeys(row["metric"] for row in tested if row["pooling"] == "mean"))
    sentences = ["Validation scores are means over the folds."] * any(row["split"] == "val" for row in rows)
    if any(row["pooling"] == "counts" for row in tested):
        exception = f", except that those of {averaged} are means" if averaged else ""
        sentences.append(f"Test scores are pooled from the folds' counts{exception}.")
    elif tested:
        sentences.append("Test scores are means over the folds.")
    return " ".join(sentences)


def _note(split: str, rows: list[Row], has_base: bool, sources: set[str]) -> str:
    """Return the sentences under a table that say how to read it."""
    sentences = [f"Scores in % on {_SPLIT_NAMES[split]}: mean ± standard deviation over n seeds [95% t interval]."]
    if any(row["direction"] == "min" for row in rows):
        sentences.append("Errors are times 100, and lower is better.")
    if any(row["split"] != split for row in rows):
        sentences.append("A dataset marked (validation) has no test labels.")
    if pooled := [row for row in rows if row.get("pooling")]:  # tables of release 0.1.0 lack this column
        sentences.append(pooling_note(pooled))
    if has_base:
        marks = f"p is Holm-corrected within its column, and * marks p < {SIGNIFICANCE}"
        sentences.append(f"Δ is the seed-paired difference from the base; {marks}.")
    if not all(row["controlled"] for row in rows):
        sentences += ["Not controlled: Optuna chose these settings, and several change at once. Choose on validation."]
    if sources:
        tables = ", ".join(sorted(source.removeprefix(f"{PAPER}, ") for source in sources))
        sentences.append(f"Published, not measured here: {PAPER}, {tables}; single runs with voting, at their sizes.")
    return " ".join(sentences)


def lay_out(
    ablations: pd.DataFrame, split: Split = "test", metrics: Sequence[str] = (), published: bool = False
) -> list[Layout]:
    """Return a layout for each table in the long table. Scores on corrupted clouds get tables of their own.

    Args:
        ablations: The long table.
        split: The scores to show. A dataset without test labels shows validation instead.
        metrics: The metrics to show, or none for the usual ones.
        published: Whether to add the paper's figures.

    Raises:
        InputError: The split or one of the metrics is unknown.
    """
    if split not in _SPLIT_NAMES:
        raise unknown("split", split, _SPLIT_NAMES)
    known = set(ablations.loc[ablations["split"] != "search", "metric"])
    for metric in metrics:
        if metric not in known:
            raise unknown("metric", metric, known) if known else InputError("no config has been planned yet")
    sources: _Figures = defaultdict(dict)
    for row in _records(ablations.dropna(subset="published") if published else ablations.iloc[:0]):
        sources[row["table"], row["factor"], row["value"]][row["dataset"], row["metric"]] = row
    is_tested = ablations["dataset"].isin(ablations.loc[ablations["split"] == "test", "dataset"])
    shown = (ablations["split"] == split) | (~is_tested & (ablations["split"] == split.replace("test", "val")))
    apart = set() if metrics else corrupted(known)
    tables: dict[tuple[str, bool], dict[tuple[str, str], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in _records(ablations[shown & ablations["metric"].isin(metrics or known)]):
        if metrics or not row.get("on_request"):  # tables of release 0.1.0 lack this column
            tables[row["table"], row["metric"] in apart][row["factor"], row["value"]].append(row)
    return [
        _lay_out_table(f"{name}: robustness" if is_apart else name, split, lines, sources)
        for (name, is_apart), lines in tables.items()
    ]


def _records(table: pd.DataFrame) -> list[Row]:
    """Return the rows as dicts, with None for null."""
    cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    names = list(table.columns)
    return [dict(zip(names, row, strict=True)) for row in cells]


def _lay_out_table(name: str, split: str, by_line: dict[tuple[str, str], list[Row]], sources: _Figures) -> Layout:
    every = [row for rows in by_line.values() for row in rows]
    headings = {}
    for row in every:
        marks = " (synthetic)" * row["synthetic"] + " (validation)" * (row["split"] != split)
        headings[row["dataset"], row["metric"]] = f"{row['dataset']}{marks} {row['metric']}"
    figures = {line: sources.get((name, *line), {}) for line in by_line}
    cited = [column for column in headings if any(column in of_line for of_line in figures.values())]
    lines = []
    for line, rows in by_line.items():
        cells = {(row["dataset"], row["metric"]): row for row in rows}
        costs = _mean(rows, "params"), _mean(rows, "search_seconds", "retrain_seconds")
        paper = [figures[line].get(column, {}).get("published") for column in cited]
        is_base = any(row["is_base"] for row in rows)
        lines.append(Line(*line, is_base, [cells.get(c) for c in headings], *costs, rows[0]["mean_rank"], paper))
    has_base = any(line.is_base for line in lines)
    tables = {figures[line][column]["published_source"] for line in figures for column in figures[line].keys() & cited}
    published = [f"{dataset} {metric} (published)" for dataset, metric in cited]
    note = _note(split, every, has_base, tables)
    return Layout(name, split, list(headings), list(headings.values()), lines, has_base, published, note)


def _interval(low: float | None, high: float | None, sign: str = "") -> str:
    return "" if low is None or high is None else f"[{100 * low:{sign}.2f}, {100 * high:{sign}.2f}]"


def score_cell(cell: Row | None) -> tuple[str, str]:
    """Return a cell's mean and spread, and as small print its interval and its number of seeds."""
    if cell is None:
        return "not run", ""
    count = f"n={cell['n']}" + (f", {cell['missing']} missing" if cell["missing"] else "")
    spread = "" if cell["std"] is None else f" ± {100 * cell['std']:.2f}"
    mean = f"{100 * cell['mean']:.2f}{spread}" if cell["n"] else ""
    folds = "" if cell.get("fold_std") is None else f", SD {100 * cell['fold_std']:.2f} over {cell['folds']} folds"
    return mean, f"{_interval(cell['ci_low'], cell['ci_high'])} {count}{folds}".strip()


def difference_cell(cell: Row | None) -> tuple[str, str]:
    """Return a cell's difference from the base, and as small print the evidence for it."""
    if cell is None or cell["delta"] is None:
        return "base" if cell and cell["is_base"] else "", ""
    p, interval = cell["p_holm"], _interval(cell["delta_ci_low"], cell["delta_ci_high"], "+")
    evidence = "untested" if p is None else f"{interval} p={p:.2g}"
    pairs = f" n={cell['delta_n']}" if cell["delta_n"] != cell["n"] else ""
    return f"{100 * cell['delta']:+.2f}{'*' if p is not None and p < SIGNIFICANCE else ''}", (evidence + pairs).strip()


def header(layout: Layout) -> list[str]:
    """Return the heading of each column."""
    scores = [text for heading in layout.headings for text in ([heading, "Δ"] if layout.has_base else [heading])]
    return ["Factor", "Value", *scores, "Params (M)", "Minutes", "Mean rank", *layout.published]


def body(layout: Layout) -> list[list[tuple[str, str]]]:
    """Return the rows under the header. Each cell is its main text and its small print, neither with markup."""
    rows, previous = [], None
    for line in layout.lines:
        row = [(line.factor if line.factor != previous else "", ""), (line.value, "")]
        for cell in line.cells:
            row += [score_cell(cell), difference_cell(cell)] if layout.has_base else [score_cell(cell)]
        numbers = [number(line.params, 1e-6, 3), number(line.seconds, 1 / 60, 2), number(line.rank, 1, 1)]
        numbers += [number(figure, 100, 1) for figure in line.published]
        rows.append(row + [(text, "") for text in numbers])
        previous = line.factor
    return rows

"""The report's tables of configs and of ablations. Validation comes before test, and scores before all else."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, Literal, NamedTuple

import pandas as pd

from pointsea.analysis import figures
from pointsea.analysis.ablations import CONFIGS, ablation_rows, varied_settings
from pointsea.analysis.folds import config_experiments, spreads
from pointsea.analysis.layout import Layout, Line, Row, Split, difference_cell, lay_out, score_cell
from pointsea.analysis.merge import Merged
from pointsea.analysis.schema import frame
from pointsea.analysis.wording import COSTS, metric_name, number, shortened
from pointsea.records.schema import Config, describe_changes
from pointsea.settings import Flat

MOST_CONFIGS = 40  # rows of a table of configs. The exported tables hold everything
MOST_LINES = 60  # of a plot of intervals
_MOST_COLUMNS = 2  # pairs of a validation and a test score that fit side by side

SPLIT_HEADINGS = {"val": "Validation", "val_voted": "Validation, voted", "test": "Test", "test_voted": "Test, voted"}


class Cell(NamedTuple):
    """A cell's text, and lines of small print under it."""

    text: str
    small: Sequence[str] = ()


class Column(NamedTuple):
    """A column's heading and its kind, by which the page aligns it and lays it out on a narrow screen."""

    heading: str
    kind: Literal["name", "factor", "score", "number", "text"]


@dataclass(frozen=True)
class Table:
    """One table of the report. `marked` has the positions of highlighted rows."""

    columns: list[Column]
    rows: list[list[Cell]]
    marked: set[int] = field(default_factory=set)
    note: str = ""


@dataclass(frozen=True)
class Section:
    """Some tables and plots under one title. One that is not `is_open` is folded away."""

    title: str
    tables: list[Table]
    figures: list[figures.Picture]
    is_open: bool = True


def plain_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Return a table of text, given each row's values by heading. The first column names the row."""
    columns = [Column(heading, "text" if place else "name") for place, heading in enumerate(rows[0])]
    return Table(columns, [[Cell(str(value)) for value in row.values()] for row in rows])


def percent(value: float | None, **deviations: float | None) -> Cell:
    """Return a score in %, with its standard deviations as small print, by what they are over."""
    small = [f"± {text} over {name}" for name, deviation in deviations.items() if (text := number(deviation, 100, 2))]
    return Cell(number(value, 100, 2), small)


def _setting_cells(configs: Sequence[Flat], names: Sequence[str]) -> list[list[Cell]]:
    """Return a row for each config with its values of the named settings. One that it lacks is blank."""

    def text(value: Any) -> str:
        return shortened(describe_changes({"": value}).removeprefix("="))

    return [[Cell(text(each[name]) if name in each else "") for name in names] for each in configs]


def _fold_deviation(merged: Merged, name: str, config: Config, split: str) -> float | None:
    """Return the standard deviation of a config's score over folds, if it is cross-validated on one dataset."""
    seeds, *others = config_experiments(merged, name, config).values()
    return None if others else spreads(seeds).get((split, merged.sweeps[name].score_name), {}).get("fold_std")


def configs_table(merged: Merged, name: str, configs: pd.DataFrame, split: Split) -> Table:
    """Return a sweep's best configs and its Pareto front, with a column for each setting that it varies.

    Args:
        merged: The sweeps.
        name: The sweep's name.
        configs: Its rows of the table `configs`, the best on validation first.
        split: The scores to show beside those on validation.
    """
    sweep = merged.sweeps[name]
    has_front = len(sweep.manifest.objectives) > 1
    is_shown = (pd.RangeIndex(len(configs)) < MOST_CONFIGS) | (configs["pareto"] & has_front)
    records = configs[is_shown].to_dict("records")
    sources = {"val": "val_score", "test": "test_score", "test_voted": "test_score_voted"}
    splits = [each for each in dict.fromkeys(["val", split]) if configs[sources[each]].notna().any()]
    optimised = {objective.quantity for objective in sweep.manifest.objectives}
    costs = {cost: form for cost, form in COSTS.items() if cost == "params" or cost in optimised}
    changes = [sweep.configs[row["config"]].changes for row in records]
    settings = list(dict.fromkeys(key for of_config in changes for key in of_config))
    rows = []
    for row, setting_cells in zip(records, _setting_cells(changes, settings), strict=True):
        marks = ["chosen"] * row["best"] + ["Pareto front"] * (row["pareto"] and has_front)
        cells = [Cell(f"Config {row['config']}", [", ".join(marks) if row["state"] == "complete" else row["state"]])]
        for each in splits:
            deviation = _fold_deviation(merged, name, sweep.configs[row["config"]], each)
            cells.append(percent(row[sources[each]], folds=deviation))
        cells += [Cell(number(row[cost], form.scale, form.digits)) for cost, form in costs.items()]
        rows.append(cells + setting_cells)
    columns = [Column("", "name"), *(Column(SPLIT_HEADINGS[each], "score") for each in splits)]
    columns += [Column(form.heading, "number") for form in costs.values()] + [Column(key, "text") for key in settings]
    note = f"Mean {metric_name(sweep.score_name)} in %{', the best on validation first' * ('val' in splits)}."
    if len(rows) < len(configs):
        note += f" These are {len(rows)} of {len(configs):,} configs, and configs.parquet has them all."
    return Table(columns, rows, {place for place, row in enumerate(records) if row["best"]}, note)


def _score_cell(row: Row | None, has_base: bool) -> Cell:
    """Return a score with its interval, and its difference from the base with the evidence for that."""
    (score, interval), (difference, evidence) = score_cell(row), difference_cell(row)
    return Cell(score, [interval, *([f"Δ {difference}", evidence] if has_base and evidence else [])])


_Pair = tuple[str, Row | None]  # the heading of a score's column, and one line's entry in it


def _paired_scores(
    layout: Layout, validation: Layout | None, places: Sequence[int]
) -> Iterator[tuple[Line, list[_Pair]]]:
    """Yield each line that has any of these columns, with its scores in them. Each follows its validation score."""
    validated = {
        (line.factor, line.value, column): cell
        for line in (validation.lines if validation else ())
        for column, cell in zip(validation.columns if validation else (), line.cells, strict=True)
    }
    has_validation = {column for *_, column in validated}
    splits = [next(cell["split"] for line in layout.lines if (cell := line.cells[place])) for place in places]
    for line in layout.lines:
        pairs = []
        for place, split in zip(places, splits, strict=True):
            column, heading = layout.columns[place], layout.headings[place].replace(" (validation)", "")
            if split != "val" and column in has_validation:
                pairs.append((f"{heading}\n{SPLIT_HEADINGS['val']}", validated.get((line.factor, line.value, column))))
            pairs.append((f"{heading}\n{SPLIT_HEADINGS[split]}", line.cells[place]))
        if any(line.cells[place] for place in places):
            yield line, pairs


def _ablation_table(layout: Layout, validation: Layout | None, places: Sequence[int]) -> Table:
    """Return some columns of an ablation's table, with the costs, the rank and any published figures."""
    lines = list(_paired_scores(layout, validation, places))
    starts = tuple(f"{dataset} {metric} (" for dataset, metric in (layout.columns[place] for place in places))
    cited = [place for place, heading in enumerate(layout.published) if heading.startswith(starts)]
    rows = []
    for line, pairs in lines:
        numbers = [number(line.params, 1e-6, 3), number(line.seconds, 1 / 60, 2), number(line.rank, 1, 1)]
        numbers += [number(line.published[place], 100, 1) for place in cited]
        name = Cell(shortened(line.value), [line.factor + " (base)" * line.is_base])
        rows.append([name, *(_score_cell(cell, layout.has_base) for _, cell in pairs), *map(Cell, numbers)])
    headings = ["params (M)", "minutes", "mean rank", *(layout.published[place] for place in cited)]
    columns = [Column("", "factor"), *(Column(heading, "score") for heading, _ in lines[0][1])]
    marked = {place for place, (line, _) in enumerate(lines) if line.is_base}
    return Table(columns + [Column(heading, "number") for heading in headings], rows, marked)


def _comparison_table(layout: Layout, validation: Layout | None, places: Sequence[int]) -> Table:
    """Return some columns, all of one dataset, of the table of all sweeps' configs. Its settings become columns."""
    lines = list(_paired_scores(layout, validation, places))
    firsts = [next(cell for _, cell in pairs if cell) for _, pairs in lines]
    configs = [json.loads(cell["identity"]) for cell in firsts]
    settings = varied_settings(configs)
    setting_cells, rows = _setting_cells(configs, settings), []
    for place in sorted(range(len(lines)), key=lambda place: _merit(firsts[place])):
        first, scores = firsts[place], [_score_cell(cell, has_base=False) for _, cell in lines[place][1]]
        rows.append([Cell(first["origin"]), *scores, Cell(number(first["params"], 1e-6, 3)), *setting_cells[place]])
    columns = [Column("", "name"), *(Column(heading, "score") for heading, _ in lines[0][1])]
    return Table([*columns, Column("params (M)", "number"), *(Column(key, "text") for key in settings)], rows)


def _merit(row: Row) -> float:
    """Return a key that sorts validation scores with the best first. Test scores never order anything."""
    if row["split"] != "val" or row["mean"] is None:
        return float("inf")
    return float(row["mean"] if row["direction"] == "min" else -row["mean"])


def _shown_rows(merged: Merged) -> list[Row]:
    """Return the rows of `ablations`. Of the table of configs, only each dataset's best on validation are kept."""
    rows = ablation_rows(merged)
    scored = [row for row in rows if row["table"] == CONFIGS and row["is_score"]]
    best: dict[str, set[str]] = defaultdict(set)
    for row in sorted(scored, key=_merit):
        if len(best[row["dataset"]]) < MOST_CONFIGS:
            best[row["dataset"]].add(row["value"])
    return [row for row in rows if row["table"] != CONFIGS or row["value"] in best[row["dataset"]]]


def _sections(merged: Merged, layout: Layout, validation: Layout | None, featured: set[str]) -> Iterator[Section]:
    """Split a layout into tables that fit a screen. The `featured` metrics are plotted, and the others folded away."""
    is_comparison = layout.name in (CONFIGS, f"{CONFIGS}: robustness")
    note = "Scores in %:" + layout.note.partition(":")[2]  # the headings name the splits
    groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for place, (dataset, metric) in enumerate(layout.columns):
        title = layout.name.replace(CONFIGS, f"Configs on {dataset}") if is_comparison else layout.name
        groups[title, metric in featured].append(place)
    for (title, is_featured), places in groups.items():
        build = _comparison_table if is_comparison else _ablation_table
        tables = [build(layout, validation, batch) for batch in batched(places, _MOST_COLUMNS)]
        is_cut = is_comparison and len(tables[0].rows) == MOST_CONFIGS
        tables[-1] = replace(
            tables[-1], note=note + f" At most the {MOST_CONFIGS} best on validation are shown." * is_cut
        )
        if is_comparison:
            # For one sweep with one seed, its own table of configs says as much.
            cells = [cell for line in layout.lines if (cell := line.cells[places[0]])]
            sweeps = {seen.sweep for seen in merged.observations if seen.dataset == cells[0]["dataset"]}
            has_intervals = any(cell["n"] > 1 for cell in cells)
            is_open = is_featured and (len(sweeps) > 1 or has_intervals)
            if len(cells) == 1 and len(sweeps) == 1:
                continue
        else:
            is_open = has_intervals = is_featured
        plotted = places if is_open and has_intervals else []
        pictures = [figures.intervals(layout, place, MOST_LINES) for place in plotted]
        is_rest = not is_featured and (title, True) in groups
        yield Section(title + ": other metrics" * is_rest, tables, pictures, is_open)


def score_sections(merged: Merged, split: Split, metrics: Sequence[str], published: bool) -> list[Section]:
    """Return the tables of ablations, and those that compare the configs of all other sweeps on each dataset.

    Raises:
        InputError: The split or one of the metrics is unknown.
    """
    rows = _shown_rows(merged)
    table = frame("ablations", rows).assign(**{name: [row[name] for row in rows] for name in ("identity", "origin")})
    layouts = lay_out(table, split, metrics, published)
    validations = {layout.name: layout for layout in lay_out(table, "val", metrics)}
    featured = set(metrics) or {sweep.score_name for sweep in merged.sweeps.values()}
    return [each for layout in layouts for each in _sections(merged, layout, validations.get(layout.name), featured)]

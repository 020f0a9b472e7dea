"""The calls that read sweep folders, finished or not. None of them needs torch or Ray."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pointsea.process import collector_paused

if TYPE_CHECKING:
    import pandas as pd

    from pointsea.analysis.layout import Split
    from pointsea.analysis.merge import Merged
    from pointsea.analysis.status import Status
    from pointsea.records.store import Location


def _merge(folders: Location | Sequence[Location]) -> Merged:
    """Read one sweep folder, or several."""
    from pointsea.analysis.merge import Merged

    return Merged([folders] if isinstance(folders, str | os.PathLike) else folders)


@collector_paused()
def _read(folders: Location | Sequence[Location]) -> tuple[Merged, dict[str, pd.DataFrame]]:
    """Return the merged sweeps and all their tables."""
    from pointsea.analysis.export import build_tables

    merged = _merge(folders)
    return merged, build_tables(merged)


def status(folder: Location) -> Status:
    """Return where a sweep stands. This only reads, so it works at any time and on any machine that sees the folder.

    Args:
        folder: The sweep folder: a path, or an `s3://` or `gs://` URL.

    Returns:
        The number of trials in each state, the trials and configs as tables, and the best config's scores and model.

    Raises:
        InputError: The folder holds no sweep.
    """
    from pointsea.analysis.merge import Merged
    from pointsea.analysis.status import status_of

    with collector_paused():
        return status_of(Merged([folder]))


def tables(folders: Location | Sequence[Location]) -> dict[str, pd.DataFrame]:
    """Return the results of one or more sweeps as DataFrames, without writing anything.

    A trial that several folders hold counts once in every statistic. docs/formats.md describes each column.

    Args:
        folders: A sweep folder, or several to merge.

    Returns:
        The tables by name. `trials` has a row for each trial, `configs` for each config, `scores` for each score and
        `epochs` for each epoch. `classes` has each class's scores, `predictions` each cloud's predicted class, and
        `pooled` the scores of cross-validations with their spread over folds.
        `ablations` has the means over seeds, with intervals and differences from the base.
        `slices` and `importances` show how the score moves with each explored setting. `candidates` and `predictors`
        describe searches that run in rounds. A table that does not apply is empty.

    Raises:
        InputError: A folder holds no sweep.
    """
    return _read(folders)[1]


def export(
    folders: Location | Sequence[Location],
    out: Location,
    *,
    split: Split = "test",
    metrics: Sequence[str] = (),
    published: bool = False,
    optuna: bool = False,
    tensorboard: bool = False,
) -> dict[str, pd.DataFrame]:
    """Write the tables of one or more sweeps to a folder, and return them.

    Every table is written as Parquet, with all splits and metrics. The ablations are also laid out for reading, as
    `ablations.md`, `ablations.tex` and `ablations.csv`.

    Args:
        folders: A sweep folder, or several to merge.
        out: The folder to write to: a path, or an `s3://` or `gs://` URL.
        split: The scores that the laid-out tables show: `"test"`, `"test_voted"` or `"val"`.
        metrics: The metrics that the laid-out tables show. By default, the score and the task's usual ones.
        published: Whether to add the PointSeaNet paper's figures in columns of their own.
        optuna: Whether to write `optuna.db` too, which Optuna Dashboard opens.
        tensorboard: Whether to write the learning curves under `tensorboard/` too.

    Returns:
        The tables by name, as `tables` returns them.

    Raises:
        InputError: A folder holds no sweep, a split or metric is unknown, or a file would be replaced that pointsea
            did not write or that was edited since. Nothing is written then.
    """
    from pointsea.analysis.export import table_files, unlisted_tables
    from pointsea.records.outputs import Outputs
    from pointsea.records.store import Store

    (merged, built), store = _read(folders), Store.for_output(out)
    files = table_files(built, split, metrics, published)
    if optuna:
        from pointsea.tune.study import write_studies

        with tempfile.TemporaryDirectory() as scratch:
            write_studies(merged.sweeps, file := Path(scratch, "optuna.db"))
            files[file.name] = file.read_bytes()
    if tensorboard:
        from pointsea.analysis.tensorboard import log_files

        files |= log_files(merged)
    outputs = Outputs(store, files, unlisted_tables(store))
    outputs.check()
    outputs.write()
    return built


def report(
    folders: Location | Sequence[Location],
    out: Location,
    *,
    split: Split = "test",
    metrics: Sequence[str] = (),
    published: bool = False,
    svg: Location | None = None,
) -> None:
    """Write one HTML page with the results of one or more sweeps.

    It opens with the config that is best on validation, with its scores, its cost and its model. The other configs,
    each class's scores, the mistakes, the learning curves and the architectures follow.

    The page loads nothing from anywhere, so it can be read offline and sent as one file.

    Args:
        folders: A sweep folder, or several to merge.
        out: The file to write, whose name must end in `.html`.
        split: The scores that the tables show after validation's: `"test"`, `"test_voted"`, or `"val"` for no others.
        metrics: The metrics that the tables show. By default, the score and the task's usual ones.
        published: Whether to add the PointSeaNet paper's figures in columns of their own.
        svg: A folder to write each drawing of an architecture to as well, as an SVG file.

    Raises:
        InputError: A folder holds no sweep, a split or metric is unknown, or a file would be replaced that pointsea
            did not write or that was edited since. Nothing is written then.
    """
    from pointsea.analysis.report import build_report, drawing_files
    from pointsea.errors import InputError
    from pointsea.records.outputs import Outputs
    from pointsea.records.store import Store

    if not os.fspath(out).partition("?")[0].lower().endswith((".html", ".htm")):
        raise InputError(f"the report is one HTML file: end its name in .html, not {out}")
    graph_store = None if svg is None else Store.for_output(svg)
    with collector_paused():
        merged = _merge(folders)
        page, graphs = build_report(merged, split, metrics, published), drawing_files(merged) if graph_store else {}
    store, name = Store.beside(out)
    files, drawings = {name: page.encode()}, {name: graph.encode() for name, graph in graphs.items()}
    if graph_store is None or graph_store.location == store.location:  # a folder has one list of what was written
        folders_out = [Outputs(store, files | drawings)]
    else:
        folders_out = [Outputs(store, files), Outputs(graph_store, drawings)]
    for outputs in folders_out:
        outputs.check()
    for outputs in folders_out:
        outputs.write()

"""Builds every table of some sweeps, and turns the tables into files."""

import logging
from collections.abc import Mapping, Sequence

import pandas as pd

from pointsea.analysis import classes, folds, frames, searches, text
from pointsea.analysis.ablations import ablations
from pointsea.analysis.layout import Split, lay_out
from pointsea.analysis.merge import Merged
from pointsea.analysis.schema import COLUMNS, from_parquet, to_parquet
from pointsea.analysis.slices import slices_and_importances
from pointsea.records.outputs import LISTING, Outputs
from pointsea.records.store import Store

Tables = Mapping[str, pd.DataFrame]

_log = logging.getLogger(__name__)


def build_tables(merged: Merged) -> dict[str, pd.DataFrame]:
    """Return every table of docs/formats.md by its name."""
    slices, importances = slices_and_importances(merged)
    return {
        "trials": frames.trials(merged),
        "scores": frames.scores(merged),
        "classes": classes.classes(merged),
        "predictions": classes.predictions(merged),
        "pooled": folds.pooled(merged),
        "epochs": frames.epochs(merged),
        "configs": frames.configs(merged),
        "rungs": frames.rungs(merged),
        "ablations": ablations(merged),
        "candidates": searches.candidates(merged),
        "predictors": searches.predictors(merged),
        "slices": slices,
        "importances": importances,
    }


def _readable_files(tables: Tables, split: Split, metrics: Sequence[str], published: bool) -> dict[str, bytes]:
    """Return the files that are laid out for reading, by name."""
    layouts = lay_out(tables["ablations"], split, metrics, published)
    forms = {"md": text.markdown, "tex": text.latex, "csv": text.wide_csv}
    files = {f"ablations.{suffix}": form(layouts) for suffix, form in forms.items()}
    if lines := searches.predictor_lines(tables["predictors"]):
        files["predictors.md"] = text.markdown_table([list(lines[0]), *(list(line.values()) for line in lines)])
    return {name: content.encode() for name, content in files.items()}


def table_files(
    tables: Tables, split: Split = "test", metrics: Sequence[str] = (), published: bool = False
) -> dict[str, bytes]:
    """Return the files of an export by name: every table as Parquet, and the ablations laid out for reading."""
    parquet = {f"{name}.parquet": to_parquet(table) for name, table in tables.items()}
    return parquet | _readable_files(tables, split, metrics, published)


def unlisted_tables(store: Store) -> dict[str, bytes]:
    """Return what release 0.1.0, which kept no list of its files, exported to this folder with the default options."""
    if store.read(LISTING) is not None:
        return {}
    files, tables = {}, {}
    for name in COLUMNS:
        if (content := store.read(f"{name}.parquet")) and (table := from_parquet(content)) is not None:
            files[f"{name}.parquet"], tables[name] = content, table
    return files | (_readable_files(tables, "test", (), False) if tables.keys() >= {"ablations", "predictors"} else {})


def write_tables(tables: Tables, store: Store, folder: str) -> None:
    """Write a sweep's own tables to a folder within it. A file there that the user made or edited is left as it is."""
    inner = Store(store.where(folder))
    outputs = Outputs(inner, table_files(tables), unlisted_tables(inner))
    outputs.write()
    for name in outputs.taken:
        _log.warning("%s is yours, or edited, so it was not updated. `pointsea export` writes anew.", inner.where(name))

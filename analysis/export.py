"""All tables of some sweeps, and their files."""

from collections.abc import Sequence

import pandas as pd

from pointsea.analysis import frames, searches, text
from pointsea.analysis.ablations import ablations
from pointsea.analysis.layout import Split, lay_out
from pointsea.analysis.merge import Merged
from pointsea.analysis.schema import to_parquet
from pointsea.analysis.slices import slices_and_importances
from pointsea.records.store import Store


def build_tables(merged: Merged) -> dict[str, pd.DataFrame]:
    slices, importances = slices_and_importances(merged)
    return {
        "trials": frames.trials(merged),
        "scores": frames.scores(merged),
        "epochs": frames.epochs(merged),
        "configs": frames.configs(merged),
        "ablations": ablations(merged),
        "candidates": searches.candidates(merged),
        "predictors": searches.predictors(merged),
        "slices": slices,
        "importances": importances,
    }


def write_tables(
    tables: dict[str, pd.DataFrame],
    store: Store,
    folder: str = "",
    split: Split = "test",
    metrics: Sequence[str] = (),
    published: bool = False,
) -> None:
    layouts = lay_out(tables["ablations"], split, metrics, published)
    for name, table in tables.items():
        store.write(f"{folder}{name}.parquet", to_parquet(table))
    store.write(f"{folder}ablations.md", text.markdown(layouts).encode())
    store.write(f"{folder}ablations.tex", text.latex(layouts).encode())
    store.write(f"{folder}ablations.csv", text.wide_csv(layouts).encode())
    if lines := searches.predictor_lines(tables["predictors"]):
        store.write(
            f"{folder}predictors.md",
            text.markdown_table([list(lines[0]), *(list(own.values()) for own in lines)]).encode(),
        )

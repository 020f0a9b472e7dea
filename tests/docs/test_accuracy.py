"""The table and the plot of accuracy for time are those of the recorded runs."""

import shutil
from types import SimpleNamespace

import pandas as pd

from benchmarks import accuracy
from tests.helpers import ROOT


def test_the_table_in_the_docs_is_that_of_the_recorded_runs(tmp_path):
    for file in (ROOT / "docs" / "results.md", *(ROOT / "docs").glob("accuracy.csv")):
        shutil.copy(file, tmp_path)
    table = accuracy.publish(tmp_path)
    assert table in (ROOT / "docs" / "results.md").read_text(), "run: python -m benchmarks.accuracy"


def test_the_last_of_equal_runs_counts_and_recorded_runs_are_skipped(tmp_path):
    made_up = [("rna", 20, 0, 5, 0.1), ("rna", 20, 1, 21, 0.8), ("rna", 20, 0, 19, 0.7), ("normals", 2.4, 2, 2.3, 0.05)]
    runs = pd.DataFrame(made_up, columns=["row", "budget", "seed", "minutes", "test_score"])
    runs.reindex(columns=accuracy.COLUMNS).to_csv(tmp_path / "accuracy.csv", index=False)
    table = accuracy.publish(tmp_path)
    assert (
        "| RNA surfaces, accuracy | `stretch=0.2` `retrain.width=48` | 20 | 20.0 | 2 |  | 75.0 ± 7.1 |  | 84 |" in table
    )
    assert "| 2.4 | 2.3 | 1 |  | 0.050 |  | 0.061 |" in table
    assert "RNA surfaces" in (tmp_path / "accuracy.svg").read_text()

    arguments = SimpleNamespace(docs=tmp_path, only=None, minutes=None, seeds=None, again=False)
    wanted = accuracy.wanted_runs(arguments, {"rna": "a", "modelnet10": "b"})
    assert wanted == [(2.4, 0, "normals"), (2.4, 1, "normals"), (5, 0, "rna"), (20, 2, "rna")]

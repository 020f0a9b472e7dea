"""Sweep folders that release 0.1.0 wrote open whole and resume. Never rewrite the archives in tests/formats.

1.tar.xz has a complete trial, one stopped amid its search, and one not yet proposed. 1-rounds.tar.xz has two searches
in rounds, without their checkpoints. Its PIDS search stopped after evolution. Of its two PointSeaNet searches, one is
complete, and the other stopped after its supernet.
"""

import json
import tarfile

import numpy as np
import pytest
import torch

import pointsea
from pointsea.records.sweep import Sweep
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.trial.runner import TrialRunner
from pointsea.tune.launch import open_sweep, resumed_manifest
from tests.helpers import ROOT


def unpack(archive_name, folder):
    with tarfile.open(ROOT / "tests" / "formats" / f"{archive_name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def resume(folder):
    with open_sweep(folder, resumed_manifest(folder, None, None, {})) as schedule:
        while job := schedule.next_job(slots=1):
            list(TrialRunner(job, torch.device("cpu"), 1).run())
            schedule.on_exit(job.id)


def stored(folder, pattern):
    """Return the JSON of the records that match, as it is on disk."""
    return [json.loads(file.read_text()) for file in sorted(folder.glob(f"searches/{pattern}/*/record.json"))]


@pytest.mark.parametrize("version", [1])
def test_a_stored_sweep_opens_whole_and_continues(version, tmp_path):
    folder = unpack(version, tmp_path) / "sweep"
    assert pointsea.status(folder).counts == {"complete": 1, "pending": 2}
    done, stopped = Sweep(folder).trials()
    assert POINTSEANET.read_genotype(json.loads((folder / done.folder / "genotype.json").read_text())) == done.genotype
    recorded = done.run.result.scores["test"].metrics["accuracy"]
    assert pointsea.evaluate(folder)["scores"]["accuracy"] == pytest.approx(recorded, abs=0.011)  # two of 192 clouds
    classes, counts = pointsea.tables(folder)["classes"].query("split == 'test'"), done.run.result.scores["test"].counts
    assert classes["class"].tolist() == pointsea.load_model(folder).about.classes
    assert classes["recall"].tolist() == pytest.approx(np.diag(counts) / np.sum(counts, 1))

    resume(folder)
    assert list(Sweep(folder).trials())[1].search.epochs[:1] == stopped.search.epochs != []
    assert pointsea.tables(folder)["trials"]["state"].tolist() == ["complete"] * 3


def test_a_stored_pids_search_keeps_its_predictors_and_trains_its_finalists(tmp_path):
    folder = unpack("1-rounds", tmp_path) / "pids"
    forecasts = [record["forecast"] for record in stored(folder, "predictor-*")]
    errors = [np.mean(np.subtract(forecast["actual"], forecast["predicted"]) ** 2) for forecast in forecasts]
    predictors = pointsea.tables(folder)["predictors"]
    assert predictors["predictor"].tolist() == ["dense-sparse", "dense", "sparse"]
    assert predictors["mse"].tolist() == pytest.approx(errors)

    resume(folder)
    (evolution,), (trial,) = stored(folder, "evolution-*"), Sweep(folder).trials()
    assert [record["genotype"] for record in stored(folder, "finalist-*")] == evolution["shortlist"]
    assert trial.state == "complete"


def test_stored_supernets_keep_their_weights_and_gaps_and_go_on_to_the_halving(tmp_path):
    folder = unpack("1-rounds", tmp_path) / "pointseanet"
    supernets = sorted(stored(folder, "supernet-*"), key=lambda record: record["trial"])
    tables = pointsea.tables(folder)
    assert tables["epochs"]["stage"].tolist() == ["search"] * 2 + ["heats"] * 2 + ["search"] * 2
    for column in ("discrete_score", "architecture"):
        expected = [epoch[column] for record in supernets for epoch in record["epochs"]]
        assert tables["epochs"].query("stage == 'search'")[column].tolist() == expected
    gaps = [record["epochs"][-1]["val_score"] - record["epochs"][-1]["discrete_score"] for record in supernets]
    assert tables["trials"]["discretisation_gap"].tolist() == gaps

    resume(folder)
    assert len(stored(folder, "supernet-*")) == 2  # neither was started again
    for trial in Sweep(folder).trials():
        assert trial.state == "complete"
        assert trial.genotype in trial.search.payload["shortlist"]

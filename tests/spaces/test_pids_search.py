"""A search in rounds, through the same trials, records and tables as any other."""

import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import pointsea
from pointsea import InputError
from pointsea.analysis.stats import prediction_quality
from pointsea.api.sweeps import plan
from pointsea.records.sweep import Sweep
from pointsea.spaces.pids import search
from pointsea.training.machine import borrowed_process
from pointsea.trial.runner import TrialRunner
from tests import faults
from tests.helpers import POINTSEA, TINY, findings, run_here, scheduled, write_hdf5, write_spec

STAGE = {"points": 32, "epochs": 2, "batch": 16, "embedding": 16, "multiplier": 0.25, "weight_average": 0.5}
SMALL = {f"{stage}.{key}": value for stage in ("search", "retrain") for key, value in STAGE.items()}
SMALL |= {"search.samples": 5, "search.finalists": 2, "search.evolution_steps": 20, "retrain.votes": 1}
SMALL |= {"search.cost_samples": 16, "search.predictor_epochs": 3, "method": "pids", "retrain.drop_connect": 0.2}


def spec_for(clouds, settings=None, **keys):
    return {"datasets": ["clouds"], "data": {"clouds": str(clouds)}, "settings": SMALL | (settings or {}), **keys}


def pieces(folder):
    """What every piece found."""
    found = next(Sweep(folder).trials()).pieces
    return {name: (run.genotype, run.result and run.result.scores, run.payload) for name, run in found.items()}


def attempts(folder):
    return {run.name: len(list(run.iterdir())) for run in (folder / "searches").iterdir()}


@pytest.fixture(scope="module")
def undisturbed(clouds, tmp_path_factory):
    return Path(run_here(spec_for(clouds, {"search.folds": 2}), tmp_path_factory.mktemp("pids")).store.location)


@pytest.mark.slow
@pytest.mark.parametrize(("changes", "is_kept"), [({}, True), ({"search.seed": 5}, False)])
def test_a_kept_finalist_is_not_trained_again(changes, is_kept, clouds, tmp_path):
    changes = changes | {"search.keep_finalist": True, "search.predictor": "none", "search.samples": 4}
    run_here(spec_for(clouds, changes), tmp_path / "sweep")
    tables = pointsea.export(tmp_path / "sweep", tmp_path / "tables")
    (trial,), candidates = tables["trials"].to_dict("records"), tables["candidates"]
    assert (next(Sweep(tmp_path / "sweep").trials()).run.seconds == 0) == is_kept
    if is_kept:
        assert trial["val_score"] == candidates[candidates["round"] == "finalist"]["val_score"].max()
    assert pointsea.evaluate(tmp_path / "sweep", threads=1)["scores"]["accuracy"] == trial["test_score"]


def test_the_best_finalist_on_validation_is_retrained(undisturbed, tmp_path):
    tables = pointsea.export(undisturbed, tmp_path)
    (trial,), candidates = tables["trials"].to_dict("records"), tables["candidates"]
    assert candidates["round"].tolist() == ["sample"] * 5 + ["predictor"] * 3 + ["evolution"] + ["finalist"] * 2
    best = (
        candidates[candidates["round"] == "finalist"].sort_values("val_score", ascending=False, kind="stable").iloc[0]
    )
    assert [trial[key] for key in ("genotype", "params", "macs")] == best[["genotype", "params", "macs"]].tolist()
    assert trial["search_seconds"] == pytest.approx(candidates["seconds"].sum(), abs=0.1)
    assert tables["predictors"][["predictor", "n"]].to_numpy().tolist() == [
        ["dense-sparse", 5],
        ["dense", 5],
        ["sparse", 5],
    ]
    assert "Kendall τ" in (tmp_path / "predictors.md").read_text()
    pointsea.report(undisturbed, tmp_path / "report.html", svg=tmp_path)
    assert "K" in next(tmp_path.glob("*-stages.svg")).read_text()
    assert pointsea.evaluate(undisturbed, threads=1)["scores"]["accuracy"] == trial["test_score"]
    with pytest.raises(InputError, match="cannot be exported"):
        pointsea.onnx(undisturbed, tmp_path / "a.onnx")


@pytest.mark.slow
def test_test_labels_decide_nothing(undisturbed, tmp_path):
    run_here(spec_for(write_hdf5(tmp_path / "data", shift_test_labels=1), {"search.folds": 2}), tmp_path / "out")
    assert list(pieces(tmp_path / "out").values()) == list(pieces(undisturbed).values())
    assert not [name for name, (_, scores, *_) in pieces(undisturbed).items() if scores and list(scores) != ["val"]]


@pytest.mark.slow
def test_stopped_at_every_checkpoint_and_piece_it_ends_the_same(undisturbed, clouds, tmp_path):
    while True:
        with scheduled(spec_for(clouds, {"search.folds": 2}), tmp_path) as schedule, borrowed_process(1):
            if (job := schedule.next_job(slots=1)) is None:
                break
            any(progress.saved for progress in TrialRunner(job, torch.device("cpu"), 1).run())
    assert findings(tmp_path) == findings(undisturbed)
    assert pieces(tmp_path) == pieces(undisturbed)


@pytest.mark.slow
def test_on_ray_samples_run_side_by_side_and_a_kill_in_any_round_retrains_none(undisturbed, clouds, tmp_path):
    spec = spec_for(clouds, {"search.folds": 2}, resources={"cpus": 1})
    out, command = (
        tmp_path / "out",
        [POINTSEA, "sweep", write_spec(tmp_path / "spec.yaml", spec), "--out", tmp_path / "out"],
    )
    with scheduled(spec, out) as schedule:
        assert [schedule.next_job(slots=9).piece[1] for _ in range(5)] == [0, 1, 2, 3, 4]
        assert schedule.next_job(slots=9) is None  # the next round waits
    finished = {}
    for waited_for in ("sample-*-0003", "evolution-*"):
        driver = faults.Driver(command, [])
        while not list(out.glob(f"searches/{waited_for}/*/record.json")):
            assert driver.process.poll() is None, "".join(driver.log)
            time.sleep(0.02)
        driver.end(signal.SIGKILL)
        done = [name for name, run in next(Sweep(out).trials()).pieces.items() if run.finished]
        finished |= {name: attempts(out)[name] for name in done if name not in finished}
    subprocess.run(command, check=True)
    assert len(finished) >= 8
    assert finished.items() <= attempts(out).items()
    assert findings(out) == findings(undisturbed)
    assert pieces(out) == pieces(undisturbed)


@pytest.mark.slow
def test_searches_share_their_samples_and_random_search_picks_among_them(clouds, tmp_path):
    changes = {"search.seed": 7, "search.finalists": 1, "search.cost_weight": 0}
    spec = spec_for(clouds, changes, ablate={"search.predictor": ["none"], "search.samples": [4]}, seeds=[0, 1])
    assert pointsea.dry_run(spec).trials["search_seconds"].gt(0).tolist() == [True] + [False] * 5
    tables = pointsea.tables(run_here(spec, tmp_path).store.location)
    samples, trials = tables["candidates"].query("round == 'sample'"), tables["trials"]
    assert len(samples) == 5
    assert set(attempts(tmp_path).values()) == {1}
    assert trials["search_id"].nunique() == 3
    best = samples.loc[samples["val_score"].idxmax(), "genotype"]
    assert set(trials.loc[trials["search.predictor"] == "none", "genotype"]) == {best}


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "limit"), [("params", 17_000), ("macs", 330_000), ("latency", 1.0)])
def test_a_budget_holds_for_the_retrained_network(clouds, tmp_path, budget, limit):
    changes = SMALL | {
        f"search.max_{budget}": limit,
        "search.evolution_steps": 300,
        "search.epochs": 1,
        "search.finalists": 1,
    }
    assert (
        pointsea.train("clouds", tmp_path, data=clouds, overrides=changes, threads=1, quiet=True).trials[budget].item()
        <= limit
    )


@pytest.mark.slow
def test_an_impossible_budget_fails_with_the_nearest_and_a_failed_sample_is_passed_over(clouds, tmp_path, monkeypatch):
    sample = search.sample
    monkeypatch.setattr(search, "sample", lambda *inputs: sample(*inputs) if inputs[2] else 1 / 0)
    (trial,) = run_here(spec_for(clouds, {"search.max_params": 10}), tmp_path).trials()
    assert [run.state for run in trial.pieces.values()][:6] == ["failed", *["complete"] * 4, "failed"]
    assert trial.state == "failed"
    assert "no architecture was found within the budget. The nearest has" in trial.reason
    with scheduled(spec_for(clouds, {"search.max_params": 10}), tmp_path) as schedule:
        schedule.retry_failed()
        assert schedule.next_job(slots=1).id == next(iter(trial.pieces))


@pytest.mark.slow
def test_a_search_for_a_per_point_task(tmp_path):
    changes = SMALL | {
        "search.subset": 0.1,
        "retrain.subset": 0.1,
        "search.points": 512,
        "retrain.points": 512,
        "search.samples": 4,
    }
    changes |= {"search.epochs": 1, "retrain.epochs": 1, "search.finalists": 1}
    pointsea.train("furniture", tmp_path, overrides=changes, quiet=True)
    assert len(json.loads((tmp_path / "genotype.json").read_text())["stages"]) == 11
    xyz = np.random.default_rng(0).random((700, 3))
    assert pointsea.load_model(tmp_path).predict(xyz, category="chair")["label"].shape == (700,)
    with pytest.raises(InputError, match="has no decoder"):
        plan({"datasets": ["furniture"], "settings": {"genotype": "pids-modelnet40"}}, None, None)


@pytest.mark.slow
def test_one_table_sets_both_methods_under_one_protocol(clouds, tmp_path):
    rows = {"PointSeaNet": {}, "PIDS": {"method": "pids"}, "hand-crafted": {"genotype": "pids-second-order"}}
    own = {key: value for key, value in SMALL.items() if key.startswith("search.") or "multiplier" in key}
    spec = spec_for(clouds, ablate={"model": rows}, methods={"pids": own}) | {"settings": TINY | {"retrain.lr": 0.007}}
    tables = pointsea.export(run_here(spec, tmp_path).store.location, tmp_path / "tables")
    trials, table = tables["trials"], tables["ablations"].query("split == 'test' and metric == 'accuracy'")
    assert trials["method"].tolist() == ["pointseanet", "pids", "pids"]
    assert len(trials[["retrain.points", "retrain.epochs", "retrain.batch", "retrain.lr"]].drop_duplicates()) == 1
    assert trials[["retrain.k", "retrain.stem"]].isna().to_numpy().tolist() == [
        [False, True],
        [True, False],
        [True, False],
    ]
    assert table["value"].tolist() == list(rows)
    assert table["delta"].notna().tolist() == [False, True, True]


def test_prediction_quality_by_hand():
    quality = prediction_quality(np.array([0, 1, 2, 3.0]), np.array([0, 2, 1, 3.0]))
    assert quality["mse"][0] == 0.5
    assert quality["tau"][0] == pytest.approx((5 - 1) / 6)
    random = np.random.default_rng(0)
    _, low, high = prediction_quality(random.random(200), random.random(200))["tau"]
    assert low < 0 < high
    assert high - low == pytest.approx(2 * 1.96 * (4 / 9 / 200) ** 0.5, rel=0.2)

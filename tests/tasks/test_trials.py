"""Each task through whole trials and sweeps."""

import json
import shutil

import numpy as np
import pytest
import torch

import pointsea
from pointsea.confusion import confusion_scores
from pointsea.data.sources.cache import load_dataset
from pointsea.records.sweep import Sweep
from pointsea.trial.runner import TrialRunner
from tests.helpers import TINY, findings, run_here, scheduled, write_s3dis, write_scenes

CPU = torch.device("cpu")


def spec_for(task, **keys):
    dataset = {"retrieval": "shapes", "classification": "shapes", "scenes": "rooms"}.get(task, "furniture")
    sizes = {
        f"{stage}.{key}": value
        for stage in ("search", "retrain")
        for key, value in {"subset": 0.2, "points": 128}.items()
    }
    return {
        "datasets": [dataset],
        "settings": TINY | sizes | {"task": task, "search.min_convs": 4} | ({"voxel": 0.4} if task == "scenes" else {}),
        **keys,
    }


@pytest.mark.parametrize(
    "task", ["scenes", *(pytest.param(task, marks=pytest.mark.slow) for task in ("retrieval", "parts", "normals"))]
)
def test_a_trial_stopped_at_every_checkpoint_ends_the_same(task, tmp_path):
    spec = spec_for(task)
    expected = findings(run_here(spec, tmp_path / "whole").store.location)
    with scheduled(spec, tmp_path / "stopped") as schedule:
        job = schedule.next_job(slots=1)
        while any(progress.saved for progress in TrialRunner(job, CPU, 1).run()):
            pass
    assert findings(tmp_path / "stopped") == expected
    (recorded,) = (trial["scores"] for trial in expected.values())
    again = pointsea.evaluate(tmp_path / "whole", threads=1)
    assert [again[key] for key in ("scores", "voted", "rotated", "jittered", "dropped")] == [
        recorded[f"test{variant}"].metrics for variant in ("", "_voted", "_rotated", "_jittered", "_dropped")
    ]
    assert len({json.dumps(scores.counts) for scores in recorded.values()}) == len(recorded)


@pytest.mark.parametrize(
    ("task", "bound"),
    [("retrieval", 0.4), ("parts", 0.5), ("scenes", 0.4), ("normals", -0.3), ("oriented-normals", -0.85)],
)
@pytest.mark.slow
def test_each_task_learns(task, bound, tmp_path):
    spec = spec_for(task)
    spec["settings"] |= {
        "genotype": "dgcnn",
        "retrain.subset": 1,
        "retrain.epochs": 30 if task == "scenes" else 6,
        "retrain.lr": 0.02,
        "retrain.k": 8,
    }
    sweep = run_here(spec, tmp_path)
    assert sweep.sign * sweep.mean_score(sweep.best(), "test") > bound


@pytest.mark.slow
def test_one_table_spans_classification_parts_and_normals(tmp_path):
    tasks = ["classification", "parts", "normals"]
    for task in tasks:
        spec = spec_for(task, ablate={"genotype": ["fixed", "dgcnn"]})
        spec["settings"] |= {"genotype": "fixed", "retrain.epochs": 1}
        run_here(spec, tmp_path / task)
    table = pointsea.export([tmp_path / task for task in tasks], tmp_path / "out")["ablations"]
    assert table["table"].nunique() == 1
    assert list(table["task"].unique()) == tasks
    score_of = dict(zip(tasks, ["accuracy", "instance_miou", "unoriented_error"], strict=True))
    main = table[(table["split"] == "test") & (table["metric"] == table["task"].map(score_of))]
    wins = (main["delta"] * main["direction"].map({"max": 1, "min": -1})).dropna()
    assert set(main.loc[main["value"] == "dgcnn", "mean_rank"]) == {np.mean(1.5 - np.sign(wins) / 2)}
    scores, robustness = (
        part.splitlines()[2] for part in (tmp_path / "out" / "ablations.md").read_text().split("## ")[1:]
    )
    assert all(name in scores for name in ("shapes (synthetic) accuracy", "instance_miou", "unoriented_error"))
    assert all(
        name in robustness for name in ("accuracy_rotated", "instance_miou_jittered", "unoriented_error_dropped")
    )
    pointsea.report([tmp_path / task for task in tasks], tmp_path / "report.html")


@pytest.mark.slow
def test_s3dis_in_both_protocols_on_ray(tmp_path):
    folder = write_s3dis(tmp_path / "s3dis")
    small = TINY | {"voxel": 0.5, "search.points": 64, "retrain.points": 64, "search.epochs": 1, "retrain.epochs": 1}
    assert pointsea.train("s3dis", tmp_path / "area5", data=folder, overrides=small, threads=1, quiet=True).succeeded
    assert pointsea.sweep("s3dis-6fold", tmp_path / "folds", data=folder, overrides=small, quiet=True).succeeded
    counts = [np.array(trial.run.result.scores["test"].counts) for trial in Sweep(tmp_path / "folds").trials()]
    assert sum(counts).sum() == len(load_dataset("s3dis", folder).points)  # every point of every room, once
    assert np.array_equal(counts[4], next(Sweep(tmp_path / "area5").trials()).run.result.scores["test"].counts)
    table = pointsea.tables(tmp_path / "folds")["ablations"].set_index(["dataset", "split", "metric"])
    assert table.loc[("s3dis-6fold", "test", "miou"), "mean"] == confusion_scores(sum(counts))["miou"]

    shutil.rmtree(next((tmp_path / "folds" / "trials").iterdir()))
    table = pointsea.tables(tmp_path / "folds")["ablations"].set_index(["dataset", "split", "metric"])
    assert table.loc[("s3dis-6fold", "test", "miou"), ["n", "missing"]].tolist() == [0, 1]


@pytest.mark.slow
def test_without_test_labels_validation_is_reported_as_such(tmp_path):
    folder = write_scenes(tmp_path / "own", "ply")
    (folder / "train.txt").write_text("scan0\n")
    (folder / "val.txt").write_text("\n".join(f"scan{number}" for number in range(1, 6)))
    done = pointsea.train("own", tmp_path / "out", data=folder, overrides=TINY, quiet=True)
    assert done.trials[["task", "val_score", "test_score"]].notna().to_numpy().tolist() == [[True, True, False]]
    assert "own (validation) miou" in (tmp_path / "out" / "tables" / "ablations.md").read_text()
    assert pointsea.evaluate(tmp_path / "out")["split"] == "val"

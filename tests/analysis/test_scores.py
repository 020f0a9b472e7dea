"""Scores and the figures derived from them must be right, or else absent."""

import json
import shutil

import numpy as np
import pytest

import pointsea
from pointsea import InputError
from pointsea.confusion import confusion_scores
from pointsea.data.about import About
from pointsea.data.sources.cache import load_dataset
from pointsea.models.model_file import model_bytes
from pointsea.records.schema import Run
from pointsea.records.sweep import Sweep
from pointsea.tasks.classification import Classification
from pointsea.tasks.normals import Normals
from pointsea.tasks.parts import Parts
from pointsea.tasks.retrieval import Retrieval
from pointsea.tasks.scenes import Scenes
from tests.helpers import TINY, invent_sweep, survey, tiny_spec


def edit_records(folder, pattern, change):
    for file in folder.glob(f"{pattern}/*/record.json"):
        change(record := json.loads(file.read_text()))
        file.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("task", "shape"), [(Classification, (2, 2)), (Scenes, (2, 2)), (Parts, (1, 2)), (Retrieval, (2, 2)), (Normals, 3)]
)
def test_nothing_counted_is_no_score(task, shape):
    assert task(About()).scores(np.zeros(shape)) == dict.fromkeys(task.metrics)


@pytest.mark.slow
def test_unlabelled_validation_has_no_score_and_chooses_nothing(tmp_path):
    for number, split in enumerate(["train", "train", "val", "test"]):
        cloud, labels = survey(number, 100)
        (tmp_path / "data" / split).mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / "data" / split / f"{number}", points=cloud.xyz, labels=labels * (split != "val") - 1)
    spec = tiny_spec(tmp_path / "data", {"genotype": "fixed"})
    pids = {"settings": {"method": "pids"}}
    for keys in ({"space": {"retrain.k": [2, 3]}}, pids):
        with pytest.raises(InputError, match="no score to choose by: none of their points has a label"):
            pointsea.sweep(spec | keys, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    done = pointsea.train("own", tmp_path / "out", data=tmp_path / "data", overrides=TINY, quiet=True)
    tables = pointsea.tables(tmp_path / "out")
    assert done.trials["test_score"].notna().all()
    assert done.trials[["val_score", "discretisation_gap"]].isna().all(axis=None)
    assert tables["epochs"]["val_score"].isna().all()
    assert set(tables["ablations"].query("split == 'val'")["n"]) == {0}
    assert set(pointsea.evaluate(tmp_path / "out", split="val")["scores"].values()) == {None}
    pointsea.report(tmp_path / "out", tmp_path / "report.html")


def test_one_wrong_point_hardly_moves_miou():
    counts = np.array([[10**6 - 1, 0, 1], [0, 10**6, 0], [0, 0, 0]])
    assert confusion_scores(counts)["miou"] == pytest.approx(1 - 0.5e-6, abs=1e-12)


@pytest.mark.parametrize(
    ("task", "counts", "recorded", "read"),
    [
        ("scenes", [[3, 1], [0, 0]], 0.375, 0.75),
        ("scenes", [[0, 0], [0, 0]], 0.0, None),
        ("parts", [[0, 0]], 0.0, None),
        ("parts", [[0, 5]], 0.0, 0.0),
        ("own", [0], 0.0, 0.0),
    ],
)
def test_stored_scores_are_read_by_todays_definitions(task, counts, recorded, read):
    scores = {"val": {"metrics": {"miou": recorded}, "counts": counts}}
    record = {"state": "complete", "trial": "", "settings": {"task": task}}
    run = Run.model_validate(record | {"result": {"params": 1, "macs": 1, "latency": 1, "scores": scores}})
    assert run.result.scores["val"].metrics["miou"] == read


@pytest.mark.parametrize(("direction", "worse"), [("max", -1), ("min", 1)])
def test_the_search_that_loses_least_has_the_best_gap(direction, worse, clouds, tmp_path, monkeypatch):
    monkeypatch.setattr(Classification, "metrics", {"accuracy": direction, "class_accuracy": "max"})
    invent_sweep(tiny_spec(clouds, ablate={"search.k": [2, 4]}), tmp_path, lambda job: 0.5)
    loss = {2: 0.3, 4: 0.1}
    edit_records(
        tmp_path,
        "searches/*",
        lambda run: run["epochs"][-1].update(discrete_score=0.5 + worse * loss[run["settings"]["search.k"]]),
    )
    gaps = pointsea.tables(tmp_path)["ablations"].query("split == 'search'").set_index("value")
    assert gaps["mean"].to_dict() == pytest.approx({"2": 0.3, "4": 0.1})
    assert gaps["mean_rank"].to_dict() == {"4": 1, "2": 2}


def test_a_tie_on_the_score_goes_to_the_config_that_dominates(clouds, tmp_path):
    spec = tiny_spec(clouds, space={"retrain.k": [2, 3, 4]}, sampler="grid", objectives=["params", "score"])
    results = {2: (0.1 + 0.2, 300), 3: (0.3, 200), 4: (0.2, 100)}
    invent_sweep(
        spec, tmp_path, lambda job: dict(zip(("score", "params"), results[job.settings["retrain.k"]], strict=True))
    )
    assert Sweep(tmp_path).best().number == 1
    assert Sweep(tmp_path).pareto() == {1, 2}


@pytest.mark.parametrize(("step", "importance"), [(0.01, []), (0.1, [1.0])])
def test_one_sample_is_of_no_importance(step, importance, clouds, tmp_path):
    spec = tiny_spec(clouds, space={"retrain.k": [2, 3], "retrain.cells": [1, 2, 3, 4, 5, 6]}, sampler="grid")
    invent_sweep(spec, tmp_path, lambda job: 0.5 + step * job.settings["retrain.k"])
    edit_records(tmp_path, "trials/*", lambda run: run["result"]["scores"]["val"].update(counts=[[25, 25], [25, 25]]))
    found = pointsea.tables(tmp_path)["importances"].query("setting == 'retrain.k'")["importance"]
    assert found.dropna().tolist() == pytest.approx(importance)


def write_blobs(folder, seed):
    for kind, shape in (("ball", (1, 1, 1)), ("rod", (0.1, 0.1, 1))):
        (folder / kind).mkdir(parents=True)
        for number in range(10):
            xyz = np.random.default_rng([seed, number]).normal(size=(20, 3)) * shape
            np.save(folder / kind / f"{kind}{seed}-{number}.npy", xyz)
    return folder


@pytest.mark.slow
def test_evaluate_scores_all_that_is_new_and_nothing_trained_on(tmp_path):
    own, new = write_blobs(tmp_path / "own", 0), write_blobs(tmp_path / "new", 1)
    overrides = TINY | {"retrain.refit": True, "retrain.votes": 1}
    pointsea.train("own", tmp_path / "run", data=own, genotype="fixed", overrides=overrides, quiet=True)
    file, tested = tmp_path / "run" / "model.safetensors", len(load_dataset("own", own).splits["test"])

    def scored(model, **options):
        return tuple(map(pointsea.evaluate(model, **options).get, ("split", "samples", "trained_on")))

    assert scored(file, data=own) == ("test", tested, 0)
    assert scored(file, data=new) == ("all", 20, 0)
    assert scored(file, data=own, split="all") == ("all", 20, 20 - tested)
    with pytest.raises(InputError, match="trained this model on the validation samples"):
        scored(file, data=own, split="val")
    assert scored(file, data=shutil.copytree(own, new, dirs_exist_ok=True)) == ("unseen", 20 + tested, 0)

    for stored in (file, *tmp_path.glob("run/trials/*/*/model.safetensors")):  # as release 0.1.0 wrote them
        model = pointsea.load_model(stored)
        model.trained_on = model.validated_on = None
        stored.write_bytes(model_bytes(model))
    assert scored(tmp_path / "run") == ("test", tested, 0)
    assert scored(file, data=new, split="all") == ("all", 40, None)
    with pytest.raises(InputError, match="give --split all for new data"):
        scored(file, data=new)

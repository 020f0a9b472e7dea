"""A spec is checked against its data before anything starts."""

import numpy as np
import pytest

from pointsea import InputError
from pointsea.api.sweeps import plan
from pointsea.data.sources.cache import load_dataset
from pointsea.tune.datasets import assign_data
from pointsea.tune.plan import make_manifest
from pointsea.tune.spec_file import read_spec
from tests.helpers import tiny_spec


def test_data_arguments():
    assert assign_data(["here"], ["shapes", "modelnet10"]) == {"modelnet10": "here"}
    assert assign_data(["=1+1=a=b", "x=c"], ["=1+1", "x"]) == {"=1+1": "a=b", "x": "c"}
    with pytest.raises(InputError, match="say which"):
        assign_data(["here"], ["modelnet10", "modelnet40"])


def test_a_control_over_the_limit_on_cost_is_remarked(clouds, caplog):
    plan(tiny_spec(clouds, {"search.max_cost": 5}, ablate={"genotype": ["fixed"]}), None, None)
    assert "max_cost is 5, but the genotype fixed needs" in caplog.text


def test_a_dimension_without_effect_is_dropped_aloud(caplog):
    manifest = plan("quickstart", None, {"genotype": "dgcnn", "samples": 9})
    assert list(manifest.space) == ["retrain.cells", "retrain.k"]
    assert manifest.samples == 4
    assert "Not exploring search.epsilon" in caplog.text
    assert "search.epsilon" in read_spec("quickstart", {"space.genotype": ["dgcnn", None]}).spec.space


def test_clouds_smaller_than_points_are_used_whole_and_the_user_is_told(caplog):
    plan({"settings": {"retrain.points": 5000}}, None, None)
    assert "retrain.points is 5000, but the clouds of shapes have at most 1024" in caplog.text


def test_a_stored_sweep_that_took_objects_for_scenes_goes_on_that_way(tmp_path):
    for number, points in enumerate(np.random.default_rng(0).normal(size=(20, 60, 3))):
        np.savez(tmp_path / f"cloud{number}", points=points, labels=np.arange(60) % 3)
    spec = tiny_spec(tmp_path)
    assert plan(spec, None, None).spec["settings"]["task"] == "parts"
    stored = plan(spec, None, {"task": "scenes"})
    stored.given.remove("task")
    assert make_manifest(spec, None, None, stored).spec == stored.spec


def test_planning_opens_each_dataset_once(clouds, monkeypatch):
    opened = []
    monkeypatch.setattr(
        "pointsea.tune.datasets.load_dataset", lambda *given: opened.append(given[0]) or load_dataset(*given)
    )
    plan(tiny_spec(clouds, datasets=["a", "b"]), None, None)
    assert opened == ["a", "b"]

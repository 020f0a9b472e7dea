"""Which preset a spec gets if it names none, and how a preset gives way to what the spec states."""

import json

import pytest

import pointsea
from pointsea.errors import InputError
from pointsea.records.sweep import Sweep
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tune.estimate import estimate
from pointsea.tune.spec_file import read_spec
from tests.helpers import TINY

CELL = POINTSEANET.named_genotypes["found-tiny"]
CHAIN = {"blocks": ["conv0", "mlp"], "convs": [{"pairs": ["e3"]}]}


@pytest.mark.parametrize(
    ("spec", "preset"),
    [
        ({}, "cpu"),
        ({"datasets": ["modelnet40"]}, "cpu"),
        ({"datasets": ["mine", "modelnet40"]}, "cpu"),
        ({"datasets": "mine"}, "fast"),
        ({"datasets": ["mine"], "preset": "tiny"}, "tiny"),
        ({"datasets": ["mine"], "settings": {"method": "pids", "task": "scenes"}}, "fast"),
        ({"datasets": ["mine"], "ablate": {"genotype": ["dgcnn", "pids-second-order"]}}, "fast"),
    ],
)
def test_only_ones_own_data_gets_fast_by_default(spec, preset):
    assert read_spec(spec).spec.preset == preset


@pytest.mark.parametrize(
    ("spec", "skeleton"),
    [
        ({}, "staged"),
        ({"settings": {"genotype": "dgcnn"}}, "staged"),
        ({"settings": {"genotype": "random", "retrain.graph": "xyz"}}, "staged"),
        ({"space": {"search.min_convs": {"low": 1, "high": 6}}}, "staged"),
        ({"settings": {"genotype": CELL, "retrain.skeleton": "staged"}}, "staged"),
        ({"settings": {"genotype": CELL}}, "stacked"),
        ({"settings": {"genotype": "found-fast"}}, "stacked"),
        ({"settings": {"retrain": {"graph": "features"}}}, "stacked"),
        ({"space": {"retrain.graph": {"choices": ["xyz", "features"]}}}, "stacked"),
        ({"ablate": {"retrain.relative": [True, False]}}, "stacked"),
        ({"ablate": {"network": {"searched": None, "mine": {"genotype": json.dumps(CELL)}}}}, "stacked"),
        ({"preset": "cpu", "settings": {"genotype": CHAIN}}, "staged"),
        ({"preset": "tiny", "ablate": {"genotype": ["gather-max", "found-fast"]}}, "staged"),
    ],
)
def test_the_skeleton_follows_what_the_spec_states(spec, skeleton):
    named = read_spec({"preset": "fast"} | spec)
    assert {settings.retrain.skeleton for settings in named.spec.probed_settings()} == {skeleton}
    assert named.spec.space.keys() == spec.get("space", {}).keys()
    assert "search.skeleton" not in named.given


def test_the_presets_patch_fits_the_points_but_a_given_one_is_checked():
    spec = {"datasets": ["mine"], "space": {"retrain.points": [12, 64]}, "settings": {"retrain.k": 4}}
    assert read_spec(spec).spec.settings["retrain.patch"] == 12
    with pytest.raises(InputError, match=r"patch \(13\) is above"):
        read_spec(spec, {"retrain.patch": 13})


def test_a_run_that_began_with_the_earlier_default_keeps_it(clouds, tmp_path):
    options = {"data": clouds, "genotype": "fixed", "overrides": TINY, "quiet": True}
    first = pointsea.train("mine", tmp_path, preset="cpu", **options).trials
    assert pointsea.train("mine", tmp_path, **options).trials.equals(first)
    assert pointsea.load_model(tmp_path).settings.retrain.skeleton == "stacked"


def test_the_controls_include_halving_without_a_supernet(clouds, tmp_path):
    brief = TINY | {"search.heat_steps": 2, "search.epochs": 1, "retrain.epochs": 1}
    heats_alone = read_spec("controls-staged").spec.ablate["control"]["heats alone"]
    pointsea.train("mine", tmp_path, data=clouds, overrides=brief | heats_alone | {"search.finalists": 3}, quiet=True)
    (trial,) = Sweep(tmp_path).trials()
    assert trial.pieces == {}
    assert len(trial.search.payload["shortlist"]) == 3
    assert trial.genotype in trial.search.payload["shortlist"]
    assert set(pointsea.tables(tmp_path)["epochs"]["stage"]) == {"heats", "retrain"}
    assert POINTSEANET.plot_search(trial) == []
    estimated = estimate(Sweep(tmp_path).manifest).trials
    assert estimated["search_seconds"].item() > 0

"""`retrain.init` starts a training from a model's weights, with the body frozen or not."""

import shutil

import numpy as np
import pytest
import torch

import pointsea
from pointsea.data.prepare import upright
from pointsea.errors import InputError
from pointsea.trial.runner import TrialRunner
from pointsea.tune.launch import open_sweep, resumed_manifest
from tests.helpers import TINY, findings, run_here, write_classes, write_scenes
from tests.trial.test_resuming import run_for

BRIEFLY = {"retrain.epochs": 2, "retrain.batch": 8, "retrain.votes": 1}


@pytest.fixture(scope="module")
def first(clouds, tmp_path_factory):
    """The file of a model for the three classes of `clouds`."""
    folder = tmp_path_factory.mktemp("first")
    pointsea.train("clouds", folder, data=clouds, genotype="fixed", overrides=TINY, quiet=True)
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A folder with two other classes."""
    return write_classes(tmp_path_factory.mktemp("other"))


def changed(before, after):
    """Return the names of the tensors that differ between two models."""
    old, new = (pointsea.load_model(model).network.state_dict() for model in (before, after))
    return {name for name in new if not torch.equal(old[name], new[name])}


@pytest.mark.parametrize("freeze", [False, True])
def test_new_classes_are_learned_and_a_frozen_body_stays(first, other, tmp_path, freeze):
    overrides = BRIEFLY | {"retrain.init": first, "retrain.freeze": freeze, "retrain.weight_average": 0.9}
    pointsea.train(
        "other",
        tmp_path,
        data=other,
        overrides=overrides | {"retrain.epochs": 10, "retrain.batch": 4, "retrain.lr": 0.01},
        quiet=True,
    )
    old, new = pointsea.load_model(first), pointsea.load_model(tmp_path)
    assert new.genotype == old.genotype
    assert new.settings.retrain.width == old.settings.retrain.width
    assert new.trained_on > old.trained_on
    assert list(new.predict([other / "rod" / "rod2.npy", other / "ball" / "ball2.npy"])["class"]) == ["rod", "ball"]
    parts = {name.partition(".")[0] for name in changed(first, tmp_path)}  # BatchNorm's statistics are among them
    assert parts == ({"head"} if freeze else {"entrances", "stages", "head"})


@pytest.mark.parametrize("renamed", [False, True])
def test_the_last_layer_is_kept_only_for_the_same_classes(first, clouds, tmp_path, renamed):
    data = shutil.copytree(clouds, tmp_path / "data")
    if renamed:
        (data / "shape_names.txt").write_text("one\ntwo\nthree\n")
    overrides = BRIEFLY | {"retrain.init": first, "retrain.lr": 1e-9}
    pointsea.train("clouds", tmp_path / "run", data=data, overrides=overrides, quiet=True)
    old, new = (pointsea.load_model(model).network.head for model in (first, tmp_path / "run"))
    torch.testing.assert_close(new.fusion.linear.weight, old.fusion.linear.weight)
    assert torch.allclose(new.classifier.weight, old.classifier.weight, atol=1e-6) != renamed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"retrain.width": 48}, "retrain.width is .*, not 48"),
        ({"genotype": "dgcnn"}, "leave `genotype` out"),
        ({"channels": "size"}, "leave `channels` out"),
        ({"retrain.init": "gone.safetensors"}, "gone.safetensors does not exist"),
        ({"retrain.init": None, "retrain.freeze": True}, "name one as retrain.init"),
    ],
)
def test_conflicts_are_refused_before_anything_is_written(first, other, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        pointsea.train("other", tmp_path / "run", data=other, overrides={"retrain.init": first} | overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("before", "after"), [("y", "z"), ("z", "y")])
def test_the_network_gets_clouds_the_way_up_that_it_knows(tmp_path, before, after):
    random, labels = np.random.default_rng(0), [0, 1] * 6
    xyz, normals = random.normal(size=(2, 12 * 40, 3))
    models = []
    for up in (before, after):
        points = np.hstack([upright(xyz, before, up), upright(normals, before, up)]).reshape(12, 40, 6)
        data = pointsea.Clouds(points, labels, channels="normals", up=up)
        start = {"retrain.init": tmp_path / before, "retrain.freeze": True} if models else TINY | {"genotype": "fixed"}
        pointsea.train("own", tmp_path / up, data=data, overrides=BRIEFLY | start, quiet=True)
        models.append((pointsea.load_model(tmp_path / up), points))
    models[1][0].network.head.load_state_dict(models[0][0].network.head.state_dict())
    np.testing.assert_allclose(
        *(model.predict(x, probabilities=True)["probabilities"] for model, x in models), atol=1e-5
    )


@pytest.mark.parametrize(("before", "after"), [("y", "z"), ("z", "y")])
def test_normals_are_predicted_the_way_up_that_the_network_knows_and_turned_back(tmp_path, before, after):
    xyz, normals = np.random.default_rng(0).normal(size=(2, 12 * 40, 3))
    models = []
    for up in (before, after):
        points = np.hstack([upright(xyz, before, up), upright(normals, before, up)]).reshape(12, 40, 6)
        data = pointsea.Clouds(points, [0, 1] * 6, channels="normals", up=up)
        start = {"retrain.init": tmp_path / before} if models else TINY | {"genotype": "fixed"}
        overrides = BRIEFLY | start | {"task": "oriented-normals"}
        pointsea.train("own", tmp_path / up, data=data, overrides=overrides, quiet=True)
        models.append((pointsea.load_model(tmp_path / up), torch.tensor(points[:1, :, :3], dtype=torch.float32)))
    models[1][0].network.load_state_dict(models[0][0].network.state_dict())
    known, tuned = (model(cloud)[0].detach().numpy() for model, cloud in models)
    np.testing.assert_allclose(tuned, upright(known, before, after), atol=1e-5)


def test_a_network_for_clouds_cannot_label_points(first, tmp_path):
    with pytest.raises(InputError, match="it is for classification"):
        pointsea.train(
            "own", tmp_path / "run", data=write_scenes(tmp_path / "data", "ply"), overrides={"retrain.init": first}
        )


def test_a_stopped_run_goes_on_from_its_copy_and_notices_a_changed_model(first, other, tmp_path):
    init = shutil.copy(first, tmp_path / "init.safetensors")
    settings = BRIEFLY | {"retrain.init": str(init), "retrain.freeze": True}
    spec = {"datasets": ["other"], "data": {"other": str(other)}, "settings": settings}
    run_here(spec, tmp_path / "calm")
    run_for(spec, tmp_path / "shaken", 2)
    (copy,) = (tmp_path / "shaken" / "inits").iterdir()
    assert copy.read_bytes() == first.read_bytes()

    (model := pointsea.load_model(init)).network.head.classifier.bias.data += 1
    model.save(init)
    with pytest.raises(InputError, match=r"different sweep: the model in .*init\.safetensors"):
        run_here(spec, tmp_path / "shaken")
    init.unlink()
    with pytest.raises(InputError, match="`pointsea resume` continues it"):
        run_here(spec, tmp_path / "shaken")

    with open_sweep(tmp_path / "shaken", resumed_manifest(tmp_path / "shaken", None, None, {})) as schedule:
        list(TrialRunner(schedule.next_job(slots=1), torch.device("cpu"), 1).run())
    assert findings(tmp_path / "shaken") == findings(tmp_path / "calm")


@pytest.mark.slow
def test_a_pids_model_for_parts_learns_other_categories(tmp_path):
    small = {"method": "pids", "genotype": "random", "retrain.epochs": 1, "retrain.subset": 0.05, "retrain.points": 64}
    pointsea.train("furniture", tmp_path / "first", overrides=small | {"retrain.votes": 1}, quiet=True)
    points = np.random.default_rng(0).normal(size=(12, 80, 3))
    data = pointsea.Clouds(points, point_labels=np.where(points[..., 1] > 0, "top", "bottom"), up="y")
    overrides = BRIEFLY | {"retrain.init": tmp_path / "first", "retrain.freeze": True}
    pointsea.train("halves", tmp_path / "next", data=data, overrides=overrides, quiet=True)
    assert pointsea.load_model(tmp_path / "next").classes == ["bottom", "top"]
    assert {name.partition(".")[0] for name in changed(tmp_path / "first", tmp_path / "next")} == {"hidden", "output"}


def test_a_stacked_model_keeps_its_skeleton_under_the_preset_fast(clouds, other, tmp_path):
    pointsea.train("clouds", tmp_path / "old", data=clouds, genotype="fixed", preset="cpu", overrides=TINY, quiet=True)
    overrides = BRIEFLY | {"retrain.init": tmp_path / "old"}
    pointsea.train("other", tmp_path / "new", data=other, preset="fast", overrides=overrides, quiet=True)
    assert {name.partition(".")[0] for name in changed(tmp_path / "old", tmp_path / "new")} == {"stem", "cells", "head"}

"""The model of a run with folds is the ensemble of its folds."""

import numpy as np
import pytest
import torch

import pointsea
from pointsea.errors import InputError
from pointsea.models.ensemble import Ensemble
from pointsea.records.sweep import Sweep
from tests.helpers import TINY, write_classes

CLOUDS = np.random.default_rng(0).normal(size=(4, 50, 3)) * np.array([1, 2, 5, 9])[:, None, None]


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    """The folder of a run with two folds, whose sizes are standardised differently. Its data is beside it."""
    folder = tmp_path_factory.mktemp("folds")
    overrides = TINY | {"folds": 2, "channels": "size", "retrain.epochs": 2}
    data = write_classes(folder / "data")
    pointsea.train("own", folder / "run", data=data, genotype="fixed", overrides=overrides, quiet=True)
    return folder / "run"


def fold_models(folder):
    return [pointsea.load_model(folder / trial.model) for trial in Sweep(folder).trials()]


def test_its_probabilities_are_the_mean_of_the_folds(folds):
    members = fold_models(folds)
    assert members[0].about.measures != members[1].about.measures
    each = [model.predict(CLOUDS, probabilities=True)["probabilities"] for model in members]
    assert not np.allclose(*each, atol=1e-3)
    for source in (folds, folds / "model.safetensors"):
        found = pointsea.load_model(source).predict(CLOUDS, probabilities=True)
        np.testing.assert_allclose(found["probabilities"], np.mean(each, 0), atol=1e-5)


@pytest.mark.slow
def test_members_may_have_different_genotypes(folds, tmp_path):
    overrides = TINY | {"channels": "size", "retrain.epochs": 1}
    pointsea.train("own", tmp_path, data=folds.parent / "data", genotype="dgcnn", overrides=overrides, quiet=True)
    mixed = Ensemble([fold_models(folds)[0], pointsea.load_model(tmp_path)])
    mixed.save(file := tmp_path / "mixed.safetensors")
    loaded = pointsea.load_model(file)
    assert [member.genotype for member in loaded.members] == [member.genotype for member in mixed.members]
    torch.testing.assert_close(loaded(loaded.prepare(CLOUDS)), mixed(mixed.prepare(CLOUDS)))
    with pytest.raises(InputError, match="different genotypes"):
        pointsea.train("shapes", tmp_path / "next", genotype=file)


def test_training_clouds_are_not_passed_off_as_held_out(folds, tmp_path):
    data = folds.parent / "data"
    for model, options in ((folds, {}), (folds / "model.safetensors", {"data": data})):
        for split in (None, "val", "test"):
            with pytest.raises(InputError, match="ensemble of 2 folds"):
                pointsea.evaluate(model, split=split, **options)
    assert pointsea.evaluate(folds, split="all")["trained_on"] > 10
    new = pointsea.Clouds(CLOUDS, ["ball", "rod", "ball", "rod"], up=pointsea.load_model(folds).about.up)
    result = pointsea.evaluate(folds, data=new)
    assert (result["split"], result["samples"], result["trained_on"]) == ("all", 4, 0)


def test_one_fold_is_scored_on_its_own_test_clouds(folds):
    trial = next(Sweep(folds).trials())
    result = pointsea.evaluate(folds / trial.model, data=folds.parent / "data")
    assert (result["split"], result["samples"]) == ("unseen", 10)
    assert result["scores"]["accuracy"] == trial.run.result.scores["test"].metrics["accuracy"]


def test_its_vectors_average_the_folds_similarities(folds):
    files = sorted((folds.parent / "data" / "rod").iterdir())[:3]
    whole, *each = (np.stack(pointsea.embed(model, files)["vector"]) for model in (folds, *fold_models(folds)))
    np.testing.assert_allclose(whole @ whole.T, np.mean([vectors @ vectors.T for vectors in each], 0), atol=1e-5)


def test_it_cannot_be_fine_tuned(folds, tmp_path):
    with pytest.raises(InputError, match="name one trial's folder"):
        pointsea.train("own", tmp_path, data=folds.parent / "data", overrides={"retrain.init": folds})


@pytest.mark.slow
def test_onnx_holds_every_member(folds, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pointsea.onnx(model := pointsea.load_model(folds), file := tmp_path / "folds.onnx")
    clouds = model.prepare(CLOUDS)
    (outputs,) = onnxruntime.InferenceSession(file).run(None, {"clouds": clouds.numpy()})
    np.testing.assert_allclose(outputs, model(clouds).detach(), atol=1e-4)

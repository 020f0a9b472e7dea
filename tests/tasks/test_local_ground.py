"""Heights above the local ground, on their way from a file to a network."""

from unittest import mock

import numpy as np
import pytest
import torch

import pointsea
from pointsea import InputError
from pointsea.api.sweeps import plan
from pointsea.data import scene_index
from pointsea.data.sources.cache import load_dataset
from pointsea.training.problem import Problem
from tests.helpers import run_here, survey, tiny_spec, write_scenes


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data = write_scenes(tmp_path_factory.mktemp("ground") / "data", "ply")
    settings = {"local_ground": True, "voxel": 0.2, "genotype": "dgcnn", "retrain.epochs": 4}
    sweep = run_here(tiny_spec(data, settings | {"retrain.lr": 0.02}), data.parent / "out")
    return data, pointsea.load_model(sweep.store.location)


def framing_of(data, settings, **recipe):
    problem = Problem.of(settings, "own", load_dataset("own", data), torch.device("cpu"))
    return problem.task.framing(problem.dataset, settings.retrain.model_copy(update=recipe))


def distinct_channels(points):
    return set(map(tuple, points[:, 3:].tolist()))


def test_training_scoring_and_new_files_get_the_same_heights(trained):
    data, model = trained
    framing, first = framing_of(data, model.settings, points=1000), np.array([0])
    in_training = framing.training_batch(first, np.random.default_rng(0)).points
    source, views, _ = framing.split_into_views(next(framing.inference_batches(first)))
    prepared = model.prepare(data / "scan0.ply")[0]
    assert in_training.shape[1] == prepared.shape[1] == model.task.channels == 3 + 3 + 10
    assert distinct_channels(framing.inputs(source, [next(views)]).points) == distinct_channels(in_training)
    assert distinct_channels(prepared) >= distinct_channels(in_training)


def test_prepared_points_keep_their_order(trained):
    cloud = survey(10)[0]
    np.testing.assert_allclose(trained[1].prepare(cloud)[0, :, :3], cloud.xyz - cloud.xyz.mean(0), atol=1e-5)


def test_a_stored_model_labels_a_new_scan(trained):
    cloud, labels = survey(10)
    assert np.mean(trained[1].predict(cloud, votes=2)["label"] == labels) > 0.95


def test_heights_are_computed_once_for_each_voxel_size(trained):
    data, model = trained

    def tile(voxel):
        framing = framing_of(data, model.settings.model_copy(update={"voxel": voxel}))
        return framing.training_batch(np.array([0]), np.random.default_rng(0)).points

    with mock.patch.object(scene_index, "ground_channels", wraps=scene_index.ground_channels) as compute:
        assert tile(0.25).equal(tile(0.25))
        tile(0.3)
    assert compute.call_count == 2


def test_a_scene_without_an_up_gets_no_heights(trained):
    data, model = trained
    framing = framing_of(data, model.settings.model_copy(update={"rotation": "any"}))
    points = framing.training_batch(np.array([0]), np.random.default_rng(0)).points
    assert points.shape[1] == model.task.channels
    assert not points[:, 6:].any()


def test_fine_tuning_keeps_the_models_heights(trained):
    data, model = trained
    spec = {"datasets": ["own"], "preset": "cpu", "settings": {"retrain.init": model.source}}
    assert plan(spec, data, None).spec["settings"]["local_ground"] is True
    with pytest.raises(InputError, match="trained with local_ground=true"):
        plan(spec, data, {"local_ground": False})

"""An object's real size and heights as inputs."""

import numpy as np
import pytest
import torch
import trimesh

import pointsea
from pointsea import InputError
from pointsea.api.sweeps import plan
from pointsea.data.sources.cache import load_dataset, load_recorded
from pointsea.training.problem import Problem
from pointsea.tune.spec_file import read_spec
from tests.helpers import run_here, tiny_spec, write_scenes

BOTH = ["size", "height"]


def write_sizes(folder):
    """Write two classes of blobs that differ in nothing but their size."""
    random = np.random.default_rng(0)
    for kind, size in (("large", 30), ("small", 10)):
        (folder / kind).mkdir(parents=True)
        for number in range(20):
            np.save(folder / kind / f"{kind}{number}.npy", size * random.uniform(size=(32, 3)) + 100)
    return folder


def whole_inputs(folder, task, sample):
    """Return a sample's real log radius and heights, as recovered from the network's input, and its file."""
    settings = read_spec({}, {"channels": BOTH, "retrain.points": 4096}, {"task": task}).spec.resolve({})
    problem = Problem.of(settings, "own", load_dataset("own", folder), torch.device("cpu"))
    (batch,) = problem.task.framing(problem.dataset, settings.retrain).inference_batches(np.array([sample]))
    assert batch.points.shape[1] == problem.task.channels == 5
    means, deviations = np.array(list(problem.task.about.measures.values())).T
    return *(batch.points[:, 3:].numpy() * deviations + means).T, folder / problem.dataset.files[sample]


@pytest.mark.parametrize("task", ["classification", "parts"])  # their clouds are stored in different frames
def test_the_measures_are_in_the_files_units(task, tmp_path):
    folder = write_sizes(tmp_path) if task == "classification" else write_scenes(tmp_path / "data", "npz")
    sizes, heights, file = whole_inputs(folder, task, 3)
    xyz = pointsea.read_cloud(file).xyz
    np.testing.assert_allclose(np.exp(sizes), np.linalg.norm(xyz - xyz.mean(0), axis=1).max(), rtol=1e-4)
    np.testing.assert_allclose(np.sort(heights), np.sort(xyz[:, 2] - xyz[:, 2].min()), atol=1e-4)


def test_a_mesh_has_its_real_height(tmp_path):
    trimesh.creation.box((2, 3, 70)).export(write_sizes(tmp_path) / "large" / "box.ply")
    sample = load_dataset("own", tmp_path).names.index("box")
    assert whole_inputs(tmp_path, "classification", sample)[1].max() == pytest.approx(70, rel=0.01)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data, out = write_sizes(tmp_path_factory.mktemp("sizes")), tmp_path_factory.mktemp("out")
    settings = {"channels": BOTH, "genotype": "dgcnn", "retrain.epochs": 8, "retrain.lr": 0.02}
    return data, run_here(tiny_spec(data, settings), out)


def test_size_tells_classes_apart_in_training_and_in_prediction(trained):
    data, sweep = trained
    model, cloud = pointsea.load_model(sweep.store.location), np.load(data / "small" / "small0.npy")
    assert sweep.mean_score(sweep.best(), "test") == 1
    assert model.predict([cloud, 3 * cloud])["class"].tolist() == ["small", "large"]
    dataset = load_dataset("clouds", data)
    problem = Problem.of(model.settings, "clouds", dataset, torch.device("cpu"))
    framing = problem.task.framing(problem.dataset, model.settings.retrain)
    assert model.prepare(cloud)[0].equal(framing.training_batch(np.array([dataset.names.index("small0")])).points)


@pytest.mark.slow
def test_an_exported_model_takes_the_same_inputs(trained, tmp_path):
    import onnxruntime

    data, sweep = trained
    model = pointsea.load_model(sweep.store.location)
    clouds = model.prepare([data / "small" / "small0.npy", data / "large" / "large0.npy"])
    pointsea.onnx(sweep.store.location, tmp_path / "model.onnx")
    (outputs,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"clouds": clouds.numpy()})
    np.testing.assert_allclose(outputs, model(clouds).detach(), atol=1e-3)


def test_measures_that_mean_nothing_are_refused(tmp_path):
    for spec, message in (
        ({"datasets": ["rooms"], "settings": {"channels": "size"}}, "size is for objects"),
        (tiny_spec(write_sizes(tmp_path / "sizes"), {"channels": BOTH, "rotation": "any"}), "no direction is up"),
        ({"settings": {"channels": "size"}}, "shapes: channels: size needs clouds at their real size"),
    ):
        with pytest.raises(InputError, match=message):
            plan(spec, None, None)


def test_files_that_were_only_rescaled_are_not_the_data_that_a_sweep_began_with(tmp_path):
    folder, out = write_sizes(tmp_path / "data"), tmp_path / "run"
    spec = tiny_spec(folder, settings={"channels": "size", "genotype": "fixed"})
    run_here(spec, out)
    ((key, record),) = plan(spec, None, None, out).data.items()
    file = folder / "small" / "small0.npy"
    np.save(file, 4 * np.load(file))  # a power of two leaves every bit of the scaled points as it was

    assert load_dataset(key, folder).fingerprint == record.fingerprint
    for go_on in (
        lambda: plan(spec, None, None, out),
        lambda: pointsea.resume(out),
        lambda: load_recorded(key, record),
    ):
        with pytest.raises(InputError, match="its clouds were rescaled"):
            go_on()
    assert load_recorded(key, record.model_copy(update={"scales": None})).names  # as release 0.1.0 recorded it

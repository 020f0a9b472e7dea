"""What a loaded model does from Python: many clouds, probabilities, preparation, saving and scoring."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

import pointsea
from pointsea.errors import InputError
from tests.helpers import survey, write_classes

CLOUDS = np.random.default_rng(1).normal(size=(5, 60, 3)) * 3 + 100
CLOUDS[::2, :, :2] *= 0.1


@pytest.fixture
def model(trained):
    return pointsea.load_model(trained("classification"))


@pytest.mark.parametrize(
    "collect",
    [
        np.asarray,
        torch.from_numpy,
        list,
        iter,
        np.ndarray.tolist,
        pointsea.Clouds,
        lambda clouds: TensorDataset(torch.from_numpy(clouds), torch.zeros(len(clouds))),
        lambda clouds: [SimpleNamespace(pos=torch.from_numpy(cloud), to_dict=None) for cloud in clouds],
    ],
)
def test_many_clouds_give_what_each_gives_alone(model, collect):
    alone = [model.predict(cloud, probabilities=True) for cloud in CLOUDS]
    together = model.predict(collect(CLOUDS), probabilities=True)
    assert list(together["class"]) == [each["class"][0] for each in alone] == ["rod", "ball", "rod", "ball", "rod"]
    np.testing.assert_allclose(together["probabilities"], [each["probabilities"][0] for each in alone], atol=1e-5)
    np.testing.assert_allclose(together["probabilities"].max(1), together["confidence"])


def test_one_cloud_is_not_taken_for_many(model):
    named = np.rec.fromarrays(CLOUDS[0].T, names="x,y,z")
    for cloud in (CLOUDS[0].tolist(), (CLOUDS[0], 1), named, pd.DataFrame(CLOUDS[0]), {"pos": CLOUDS[0]}):
        assert list(model.predict(cloud)["class"]) == ["rod"]


@pytest.mark.parametrize(
    ("clouds", "message"), [([], "at least one cloud"), ([CLOUDS[0], np.ones((9, 2))], "index 1"), (None, "the array")]
)
def test_wrong_clouds_are_named(model, clouds, message):
    with pytest.raises(InputError, match=message):
        model.predict(clouds)


def test_points_of_many_clouds_keep_their_rows(trained):
    model = pointsea.load_model(trained("scenes"))
    clouds = [np.column_stack([cloud.xyz, *cloud.fields.values()]) for cloud, _ in (survey(7, 300), survey(8, 200))]
    clouds[1][5, 0] = np.nan
    together = model.predict(clouds, probabilities=True)
    for cloud, labels, probabilities in zip(clouds, together["label"], together["probabilities"], strict=True):
        np.testing.assert_array_equal(labels, model.predict(cloud)["label"])
        assert probabilities.shape == (len(cloud), 2)
    assert together["label"][1][5] == -1


def test_prepare_gives_the_input_that_predict_uses(model):
    probabilities = model(model.prepare(CLOUDS)).softmax(-1).detach()
    np.testing.assert_allclose(probabilities, model.predict(CLOUDS, probabilities=True)["probabilities"], atol=1e-6)


def test_save_keeps_changed_weights_and_spares_other_files(model, tmp_path):
    model.network.head.classifier.bias.data += torch.tensor([0, 50])
    model.save(file := tmp_path / "changed.safetensors")
    again = pointsea.load_model(file)
    assert set(again.predict(CLOUDS)["class"]) == {"rod"}
    assert again.trained_on == model.trained_on
    (other := tmp_path / "other.safetensors").write_text("mine")
    with pytest.raises(InputError, match="is not a model"):
        model.save(other)
    with pytest.raises(InputError, match="layers or types were changed"):
        model.double().save(file)
    assert other.read_text() == "mine"
    assert pointsea.load_model(file).classes == model.classes


def test_evaluate_scores_the_loaded_weights_class_by_class(model):
    model.network.head.classifier.bias.data += torch.tensor([0, 50])
    result = pointsea.evaluate(model.train(), data=pointsea.Clouds(CLOUDS, ["rod", "ball", "rod", "ball", "rod"]))
    assert result["classes"]["rod"] == {"support": 3, "precision": 0.6, "recall": 1, "f1": 0.75, "iou": 0.6}
    assert result["classes"]["ball"]["recall"] == 0
    assert model.training


@pytest.mark.parametrize("form", ["{}\n", "\ufeff{}\r\n\r\n", '"{}"\n'])
def test_predict_takes_a_list_of_files(model, tmp_path, form):
    write_classes(tmp_path)
    names = ["rod/rod1.ply", "ball\\ball2.npy"]
    (tmp_path / "list.txt").write_text(form.format(names[0]) + form.lstrip("\ufeff").format(names[1]), newline="")
    table = pointsea.predict(model, file_list=tmp_path / "list.txt", out=tmp_path / "found.csv", probabilities=True)
    assert list(table["class"]) == ["rod", "ball"]
    written = pd.read_csv(tmp_path / "found.csv")
    np.testing.assert_allclose(written["probability_ball"] + written["probability_rod"], 1, atol=1e-5)
    assert written["probability_rod"][0] == pytest.approx(table["confidence"][0], abs=1e-5)


def test_a_listed_file_that_is_missing_is_named(model, tmp_path):
    (tmp_path / "list.txt").write_text("gone.ply\n")
    with pytest.raises(InputError, match=r"it lists 'gone\.ply'"):
        pointsea.predict(model, file_list=tmp_path / "list.txt")


@pytest.mark.parametrize("format", ["ply", "las", "parquet"])
def test_points_get_a_field_for_each_class(trained, tmp_path, format):
    scan = trained("scenes").parent / "scenes-data" / "scan0.ply"
    pointsea.predict(trained("scenes"), scan, out := tmp_path / f"found.{format}", probabilities=True)
    fields = pd.read_parquet(out) if format == "parquet" else pointsea.read_cloud(out).fields
    np.testing.assert_array_equal(np.where(fields["probability_6"] > fields["probability_2"], 6, 2), fields["label"])

"""Exported models give PyTorch's outputs in ONNX Runtime."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import pointsea
from pointsea.spaces.pointseanet.space import POINTSEANET
from tests.helpers import ROOT
from tests.spaces.test_resolution import THINNED, build


@pytest.mark.parametrize("task", ["classification", "retrieval", "parts", "scenes", "normals"])
@pytest.mark.slow
def test_onnx_runtime_gives_pytorchs_outputs_at_any_size(trained, tmp_path, task):
    model = pointsea.load_model(trained("classification" if task == "retrieval" else task)).for_task(task)
    assert model.settings.retrain.skeleton == ("stacked" if task in ("parts", "normals") else "staged")
    if task == "parts":
        model.network.graph = "features"
    pointsea.onnx(model, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for count, size in ((1, model.settings.retrain.fewest_points), (3, 77)):
        clouds = torch.randn(count, size, model.task.channels, generator=torch.Generator().manual_seed(0))
        inputs = {"clouds": clouds} | ({"categories": torch.arange(count)} if task == "parts" else {})
        (found,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        np.testing.assert_allclose(found, model(**inputs).detach(), rtol=1e-3, atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["pointsea"])["outputs"] == model.classes
    assert str(ROOT).encode() not in (tmp_path / "a.onnx").read_bytes()


@pytest.mark.slow
def test_onnx_runtime_samples_and_interpolates_as_pytorch_does(tmp_path):
    model = build("normals", THINNED).eval()
    pointsea.onnx(model, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for count, size in ((1, 6), (3, 77)):
        clouds = torch.randn(count, size, 3, generator=torch.Generator().manual_seed(0))
        (found,) = session.run(None, {"clouds": clouds.numpy()})
        np.testing.assert_allclose(found, model(clouds).detach(), rtol=1e-3, atol=1e-4, equal_nan=False)


def test_a_model_that_cannot_be_exported_is_refused(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(POINTSEANET, "not_exportable", "it has no graph")
    with pytest.raises(pointsea.InputError, match="a pointseanet model cannot be exported: it has no graph"):
        pointsea.onnx(trained("classification"), tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()

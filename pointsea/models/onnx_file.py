"""Exports a model to ONNX, for any number of clouds of any size."""

import json
import logging
import warnings
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from pointsea import __version__, registry
from pointsea.data.batch import Batch
from pointsea.errors import InputError
from pointsea.ops import sampling  # noqa: F401 (it registers its operator)
from pointsea.training.model import Model

_OPSET = 18
# These warn of each torchvision operator that is missing, of which we use none, and of each constant left unfolded.
_NOISY_LOGS = "torch.onnx._internal.exporter._registration", "onnxscript.optimizer._constant_folding"


class _OneCloud(torch.nn.Module):
    """A model that takes a single cloud, as [points, channels]."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        outputs = self.model(Batch(points, (0, points.shape[0]), category[None]))
        return outputs if self.model.task.framing.per_point else outputs[0]


def _trace(model: Model) -> Any:
    """Return the ONNX model of the network on one cloud of any size."""
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    from pointsea.models.onnx_sampling import farthest

    recipe = model.settings.retrain
    example = torch.linspace(-1, 1, (recipe.fewest_points + 8) * model.task.channels).view(-1, model.task.channels)
    network, inputs = _OneCloud(model).eval(), (example, torch.tensor(0))
    sizes = {0: torch.export.Dim("points", min=max(2, recipe.fewest_points))}, None
    was_disabled = {log: log.disabled for log in map(logging.getLogger, _NOISY_LOGS)}
    try:
        for log in was_disabled:
            log.disabled = True
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            network(*inputs)  # this fills the operators' caches with real tensors, and not the tracer's
            program = torch.onnx.export(
                network,
                inputs,
                input_names=["cloud", "category"],
                dynamic_shapes=sizes,
                opset_version=_OPSET,
                verbose=False,
                custom_translation_table={torch.ops.pointsea.farthest.default: farthest},
            )
    finally:
        for log, disabled in was_disabled.items():
            log.disabled = disabled
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # they hold stack traces, with this machine's paths
    return program.model_proto


def onnx_bytes(model: Model) -> bytes:
    """Return a model's ONNX file, or raise InputError if it cannot be exported.

    A batch's offsets are Python numbers, so tracing a batch would fix its size. Instead one cloud is traced, and an
    ONNX `Scan` repeats that graph for each cloud.
    """
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("exporting needs the extra `onnx`: in pointsea's checkout, run pip install '.[onnx]'")
    if obstacle := registry.load("space", model.settings.method).not_exportable:
        raise InputError(f"a {model.settings.method} model cannot be exported: {obstacle}")
    from onnx import TensorProto, helper

    exported, per_point = _trace(model), model.task.framing.per_point
    body, width = exported.graph, exported.graph.output[0].type.tensor_type.shape.dim[-1].dim_value
    inputs = [helper.make_tensor_value_info("clouds", TensorProto.FLOAT, ["clouds", "points", model.task.channels])]
    if model.task.categories:
        inputs.append(helper.make_tensor_value_info("categories", TensorProto.INT64, ["clouds"]))
    del body.input[len(inputs) :]
    output = helper.make_tensor_value_info("outputs", TensorProto.FLOAT, ["clouds", *["points"] * per_point, width])
    scan = helper.make_node("Scan", [each.name for each in inputs], ["outputs"], body=body, num_scan_inputs=len(inputs))
    exported.graph.CopyFrom(helper.make_graph([scan], "pointsea", inputs, [output]))
    facts = {"version": __version__, "task": model.settings.task, "points": model.settings.retrain.points}
    description = model.about.model_dump() | facts | {"outputs": model.classes}
    helper.set_model_props(exported, {"pointsea": json.dumps(description)})
    return bytes(exported.SerializeToString())

"""Looking at files, and using a trained model on them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from pointsea.data.about import Axis
    from pointsea.records.store import Location
    from pointsea.training.labelling import Paths
    from pointsea.training.model import Model


def _suffix(file: Location, allowed: tuple[str, ...]) -> str:
    from pointsea.errors import InputError

    suffix = Path(os.fspath(file).partition("?")[0]).suffix.lower()
    if suffix not in allowed:
        raise InputError(f"{file} must end in {' or '.join(allowed)}")
    return suffix.removeprefix(".")


def _write(file: Location, content: bytes) -> None:
    from pointsea.records.store import Store

    store, name = Store.beside(file)
    store.write(name, content)


def inspect(path: Location, *, dataset: str | None = None, draw: Location | None = None) -> dict[str, Any]:
    """What was understood of a file, a folder or a generated dataset. `draw` is a picture of samples to write.

    A folder is prepared as for training. `dataset` reads it as that built-in dataset.
    """
    from pointsea import registry
    from pointsea.data.files.cloud import describe_cloud
    from pointsea.data.files.read import read_cloud

    kind, file = draw and _suffix(draw, (".png", ".svg", ".pdf")), Path(path).expanduser()
    is_named = not file.exists() and os.fspath(path) in registry.registered("dataset")
    if not (file.is_dir() or is_named or draw):
        return describe_cloud(read_cloud(file))  # without torch, which takes seconds to import
    from pointsea.data import inspection
    from pointsea.data.cache import load_dataset

    if file.is_dir() or is_named:
        loaded = load_dataset(os.fspath(path)) if is_named else load_dataset(dataset or f"{file.resolve().name}/", file)
        facts, panels = inspection.describe_dataset(loaded), inspection.dataset_panels(loaded)
    else:
        facts, panels = describe_cloud(cloud := read_cloud(file)), inspection.cloud_panels(cloud, file)
    if draw and kind:
        _write(draw, inspection.draw(panels, kind))
    return facts


def _model(model: Location | Model) -> Model:
    from pointsea.training.model import Model
    from pointsea.training.model_file import load_model

    return model if isinstance(model, Model) else load_model(model)


def _label(
    model: Model,
    inputs: Paths,
    out: Location | None,
    kind: str | None,
    options: dict[str, Any],
    device: str,
    threads: int | None,
) -> pd.DataFrame:
    from copy import deepcopy

    import pandas as pd

    from pointsea.data.files.write import table_bytes
    from pointsea.errors import InputError
    from pointsea.records.store import Store
    from pointsea.training import labelling, machine
    from pointsea.training.prediction import Predictor

    predictor = Predictor(deepcopy(model).to(machine.pick_device(device)), **options)
    found = labelling.find_inputs(inputs, out)
    with machine.borrowed_process(threads):
        if model.task.framing.per_point:
            if out is None:
                raise InputError(f"a model for {model.settings.task} writes a file for each input: give --out")
            return pd.DataFrame(labelling.label_points(predictor, found, out, kind))
        if kind not in (None, "parquet"):
            raise InputError(
                f"a model for {model.settings.task} gives a row for each file: end --out in .parquet or .csv"
            )
        if out is not None:
            out = out if Path(out).suffix else f"{os.fspath(out).rstrip('/')}/predictions.parquet"
            kind = _suffix(out, (".parquet", ".npz" if model.settings.task == "retrieval" else ".csv"))
            store, name = Store.beside(out)
            labelling.refuse_to_overwrite(store, [name], found)
        table = pd.DataFrame(labelling.label_clouds(predictor, found))
    if out is not None and kind:
        _write(out, table_bytes({str(name): column.tolist() for name, column in table.items()}, kind))
    return table


def predict(
    model: Location | Model,
    inputs: Paths,
    out: Location | None = None,
    *,
    format: str | None = None,
    category: str | None = None,
    votes: int = 1,
    up: Axis | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """Label files and folders with a model file, a trial's model or a sweep's best. Returns a row for each file.

    Per-point results go to files under `out`, in the inputs' order and coordinates.
    """
    loaded = _model(model)
    loaded = loaded.for_task("classification") if loaded.settings.task == "retrieval" else loaded
    return _label(loaded, inputs, out, format, {"votes": votes, "up": up, "category": category}, device, threads)


def embed(
    model: Location | Model,
    inputs: Paths,
    out: Location | None = None,
    *,
    votes: int = 1,
    up: Axis | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """Each file's unit `vector` from a classification or retrieval model. `out` ends in .parquet or .npz."""
    from pointsea.errors import InputError

    loaded = _model(model)
    if loaded.settings.task not in ("classification", "retrieval"):
        raise InputError(f"vectors come from a model for classification or retrieval, not {loaded.settings.task}")
    options = {"votes": votes, "up": up, "category": None}
    return _label(loaded.for_task("retrieval"), inputs, out, None, options, device, threads)


def onnx(model: Location | Model, out: Location) -> None:
    """Write the bare network, as `Model.forward` has it, to an .onnx file."""
    from copy import deepcopy

    from pointsea.training.onnx_file import onnx_bytes

    _suffix(out, (".onnx",))
    _write(out, onnx_bytes(deepcopy(_model(model)).cpu()))

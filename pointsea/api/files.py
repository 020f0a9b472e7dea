"""The calls that look at files, and that use a trained model on them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from pointsea.data.about import Axis
    from pointsea.data.files.cloud import ColourDepth
    from pointsea.models.labelling import Paths
    from pointsea.models.prediction import TrainedModel
    from pointsea.records.store import Location


def inspect(
    path: Location,
    *,
    dataset: str | None = None,
    draw: Location | None = None,
    columns: Sequence[str] = (),
    extensions: Sequence[str] = (),
) -> dict[str, Any]:
    """Describe a file or a dataset as pointsea reads it. A folder is prepared, and cached, as for training.

    Args:
        path: A point or mesh file, a dataset's folder, or the name of a generated dataset such as `shapes`.
        dataset: The name of a built-in dataset, if the folder should be read as that one.
        draw: A .png, .svg or .pdf file in which to draw some samples.
        columns: For one file, the names of its columns, as in a folder's dataset.yaml.
        extensions: For one file, further extensions that stand for a table of text.

    Returns:
        The facts that `pointsea data inspect --json` prints, such as a file's `points` or a dataset's `splits`.

    Raises:
        InputError: A file is missing, damaged or ambiguous, or `draw` is a file that pointsea did not write.
    """
    from pointsea import registry
    from pointsea.data.files.cloud import describe_cloud
    from pointsea.data.files.read import read_cloud
    from pointsea.errors import InputError

    file = Path(path).expanduser()
    is_named = not os.path.exists(file) and os.fspath(path) in registry.registered("dataset")
    is_dataset = os.path.isdir(file) or is_named
    if is_dataset and (columns or extensions):
        raise InputError("--columns and --extension are for one file: for a folder, put them in its dataset.yaml")
    if not (is_dataset or draw):  # this case needs no torch, which takes seconds to import
        return describe_cloud(read_cloud(file, columns, extensions=extensions))
    from pointsea.data import inspection
    from pointsea.data.sources.cache import load_dataset
    from pointsea.models.outputs import checked_format, free_file, write_files

    if draw:
        image_format = checked_format(draw, "png", "svg", "pdf")
        store, name = free_file(draw)
    if is_dataset:
        loaded = load_dataset(os.fspath(path)) if is_named else load_dataset(dataset or f"{file.resolve().name}/", file)
    else:
        cloud = read_cloud(file, columns, extensions=extensions)
    if draw:
        panels = inspection.dataset_panels(loaded) if is_dataset else inspection.cloud_panels(cloud, file)
        write_files(store, {name: inspection.draw(panels, image_format)})
    return inspection.describe_dataset(loaded) if is_dataset else describe_cloud(cloud)


def predict(
    model: Location | TrainedModel,
    inputs: Paths = (),
    out: Location | None = None,
    *,
    file_list: Location | None = None,
    format: str | None = None,
    category: str | None = None,
    votes: int = 1,
    probabilities: bool = False,
    up: Axis | None = None,
    columns: Sequence[str] = (),
    extensions: Sequence[str] = (),
    colour_depth: ColourDepth | None = None,
    asprs: bool | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """Label point or mesh files with a trained model. They are read and prepared as its training data was.

    A model for classification or retrieval gives each file a class. One for parts, scenes or normals writes each file
    again, with new fields for every point. For an array in memory, use `load_model(...).predict`.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        inputs: A file, a folder, or a list of them. Every cloud below a folder is read.
        out: For per-point results, the folder to write to, or for one input the file. For classes, a .parquet or .csv
            file for the table, or None to write nothing.
        file_list: A text file that names further inputs, one on each line. A relative path is looked for in the list's
            folder, and then in the working directory.
        format: The format of per-point results: `ply`, `las`, `laz` or `parquet`. By default LAS and LAZ stay as they
            are, and all else becomes PLY.
        category: The clouds' class, for part segmentation. By default it is the nearest folder with a class's name.
        votes: The number of passes to average. All but the first see a scaled or rotated copy.
        probabilities: Whether to add every class's probability, as `probability_CLASS`. Classes of points go by
            their numbers there, as in `label`.
        up: The axis that is up in the files, `y` or `z`, if it is not as in training.
        columns: Names for the columns of files that have none, if they are not as in training.
        extensions: Further extensions that stand for a table of text, such as `.dat`.
        colour_depth: 8 or 16 bits, or 1 for fractions, if it is not as in training.
        asprs: Whether the labels are ASPRS classes, and so may fill an unclassified LAS file's `classification`. By
            default they are if the model learned them from that field.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        threads: The number of CPU threads. By default it is PyTorch's.

    Returns:
        A table with a row for each file: its `file` and `points`, then its `class` and `confidence`, or the `output`
        that was written.

    Raises:
        InputError: A file cannot be read or lacks one of the model's inputs, or an output would replace a file that
            pointsea did not write.
    """
    from pointsea.data.options import stated_options
    from pointsea.models import labelling
    from pointsea.models.model_file import own_copy
    from pointsea.models.predictor import Predictor
    from pointsea.training import machine

    stated = stated_options(up=up, columns=columns, extensions=extensions, colour_depth=colour_depth)
    loaded = own_copy(model)
    loaded = loaded.for_task("classification") if loaded.settings.task == "retrieval" else loaded
    predictor = Predictor(loaded.to(machine.pick_device(device)), votes, category, probabilities)
    files = labelling.find_inputs(inputs, stated, loaded.about.extensions, file_list)
    with machine.borrowed_process(threads):
        if loaded.task.framing.per_point:
            return labelling.label_points(predictor, files, out, format, asprs)
        return labelling.label_clouds(predictor, files, out, format)


def embed(
    model: Location | TrainedModel,
    inputs: Paths,
    out: Location | None = None,
    *,
    votes: int = 1,
    up: Axis | None = None,
    columns: Sequence[str] = (),
    extensions: Sequence[str] = (),
    colour_depth: ColourDepth | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """Compute a unit vector for each file, such that similar shapes have a large dot product.

    The vector is the last hidden layer of a model for classification or retrieval. That of an ensemble has its members'
    vectors side by side.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        inputs: A file, a folder, or a list of them. Every cloud below a folder is read.
        out: A .parquet file for the table, an .npz file for the arrays `files` and `vectors`, or None.
        votes: The number of passes to average. All but the first see a scaled copy.
        up: The axis that is up in the files, `y` or `z`, if it is not as in training.
        columns: Names for the columns of files that have none, if they are not as in training.
        extensions: Further extensions that stand for a table of text, such as `.dat`.
        colour_depth: 8 or 16 bits, or 1 for fractions, if it is not as in training.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        threads: The number of CPU threads. By default it is PyTorch's.

    Returns:
        A table with a row for each file, and the columns `file`, `points` and `vector`.

    Raises:
        InputError: The model is for another task, a file cannot be read or lacks one of the model's inputs, or `out`
            is a file that pointsea did not write.
    """
    from pointsea.data.options import stated_options
    from pointsea.errors import InputError
    from pointsea.models import labelling
    from pointsea.models.model_file import own_copy
    from pointsea.models.predictor import Predictor
    from pointsea.training import machine

    stated = stated_options(up=up, columns=columns, extensions=extensions, colour_depth=colour_depth)
    loaded = own_copy(model)
    if loaded.settings.task not in ("classification", "retrieval"):
        raise InputError(f"vectors come from a model for classification or retrieval, not {loaded.settings.task}")
    predictor = Predictor(loaded.for_task("retrieval").to(machine.pick_device(device)), votes, None)
    files = labelling.find_inputs(inputs, stated, loaded.about.extensions)
    with machine.borrowed_process(threads):
        return labelling.label_clouds(predictor, files, out, None)


def onnx(model: Location | TrainedModel, out: Location) -> None:
    """Export a model's bare network to ONNX, for any number of clouds of any size. It needs the extra `onnx`.

    The graph takes `clouds` [clouds, points, channels] and, for parts, `categories` [clouds], as calling the model
    does. It does not prepare the clouds. The metadata entry `pointsea` describes the classes and the channels.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        out: The .onnx file to write.

    Raises:
        InputError: The extra is not installed, the model's search space cannot be exported, or `out` is a file that
            pointsea did not write.
    """
    from pointsea.models.model_file import own_copy
    from pointsea.models.onnx_file import onnx_bytes
    from pointsea.models.outputs import checked_format, free_file, write_files
    from pointsea.training.machine import borrowed_process

    checked_format(out, "onnx")
    store, name = free_file(out)
    with borrowed_process(None):
        write_files(store, {name: onnx_bytes(own_copy(model).cpu())})

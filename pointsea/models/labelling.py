"""Runs a model over files and folders, and writes its results."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from pointsea.data.files.cloud import Cloud
from pointsea.data.files.read import SUFFIXES, reading, walk
from pointsea.data.files.write import FORMATS, cloud_bytes, table_bytes, with_results
from pointsea.data.options import OPTION_FILES, Options, read_options
from pointsea.data.sources.listing import find_clouds, find_label_files, find_outputs, is_split_list
from pointsea.data.summary import some_of
from pointsea.errors import InputError, unknown
from pointsea.models.asprs import fill_classification
from pointsea.models.file_list import listed_files
from pointsea.models.outputs import check_free, checked_format, file_format, free_file, naming_output, write_files
from pointsea.models.predictor import PROBABILITIES, Predictor, Results, with_dropped_rows
from pointsea.records.store import Location, Store

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_WRITTEN_TOGETHER = 2**24  # bytes; each write also saves the folder's list of outputs, so writes are grouped

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    """One file to predict for."""

    file: Path
    relative: Path  # its path within the folder that was given
    stated: Options  # how to read it, as the call says or else that folder's dataset.yaml


def _with_folder_options(stated: Options, folder: Path) -> Options:
    """Return the options in a folder's dataset.yaml, overridden by those that the call states."""
    return read_options(folder).model_copy(update={key: getattr(stated, key) for key in stated.model_fields_set})


def _listed_inputs(listing: Path, stated: Options) -> list[Input]:
    """Return the files that a list names. Their outputs keep the layout below their nearest common folder."""
    files, stated = listed_files(listing), _with_folder_options(stated, listing.parent)
    common = os.path.commonpath([os.path.abspath(file.parent) for file in files])
    return [Input(file, Path(os.path.relpath(file, common)), stated) for file in files]


def _inputs_below(folder: Path, stated: Options, extensions: Sequence[str]) -> list[Input]:
    """Return every cloud below a folder, and warn of the files that are passed over."""
    stated = _with_folder_options(stated, folder)
    files = [file for file in walk(folder) if file.name not in OPTION_FILES]
    outputs = find_outputs(files, folder)
    files = [file for file in files if file not in outputs]
    clouds = find_clouds(files, folder, [*extensions, *stated.extensions])
    if not clouds:
        raise InputError(f"{folder} holds no file that ends in {' '.join(SUFFIXES)}")
    known = {*clouds, *find_label_files(files), *(array for arrays in clouds.values() for array in arrays)}
    others = [file for file in files if file not in known and not is_split_list(file, folder)]
    for what, passed in (("Not point or mesh files", others), ("Earlier output is passed over", sorted(outputs))):
        if passed:
            _log.warning("%s, in %s: %s", what, folder, some_of([str(file.relative_to(folder)) for file in passed]))
    return [Input(file, file.relative_to(folder), stated) for file in clouds]


def find_inputs(
    paths: Paths, stated: Options, extensions: Sequence[str], file_list: Location | None = None
) -> list[Input]:
    """Return the files among `paths` and in `file_list`, and every cloud below a folder except earlier output."""
    inputs = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not isinstance(given, str | os.PathLike):
            raise InputError("the inputs are files or folders: for an array, call `load_model(...).predict(array)`")
        if not os.path.exists(path := Path(given).expanduser()):
            raise InputError(f"{path} does not exist")
        inputs += _inputs_below(path, stated, extensions) if path.is_dir() else [Input(path, Path(path.name), stated)]
    if file_list is not None:
        inputs += _listed_inputs(Path(file_list).expanduser(), stated)
    if not inputs:
        raise InputError("give at least one file or folder")
    return inputs


def _with_probability_columns(results: Results, predictor: Predictor) -> Results:
    """Return the results with a column for each class in place of `probabilities`, if they have that.

    A point's class goes by its number, as in `label`, because PLY and LAS allow few names for a field.
    """
    if PROBABILITIES not in results:
        return results
    names = predictor.about.point_ids if predictor.model.task.framing.per_point else predictor.about.classes
    columns = {f"probability_{name}": column for name, column in zip(names, results[PROBABILITIES].T, strict=True)}
    return {name: values for name, values in results.items() if name != PROBABILITIES} | columns


def _each_result(predictor: Predictor, inputs: list[Input]) -> Iterator[tuple[Cloud, Results]]:
    """Yield each input's cloud and its results in order, with a progress bar on a terminal."""
    console = Console(stderr=True)
    quiet = not console.is_terminal or len(inputs) == 1
    tracked = track(inputs, "Predicting", console=console, transient=True, disable=quiet)
    for cloud, results in predictor.each_result((source.file, source.stated) for source in tracked):
        yield cloud, _with_probability_columns(results, predictor)


def _printable(path: Path | str) -> str:
    """Return a path as text, with any bytes that are not UTF-8 escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _output_names(inputs: list[Input], out: Location, format: str | None) -> tuple[Store, list[str]]:
    """Return the folder to write to, and the name of each input's output in it."""
    if format not in (None, *FORMATS):
        raise unknown("format", format, FORMATS)
    if file_format(out) in FORMATS and len(inputs) == 1:
        if format not in (None, file_format(out)):
            raise InputError(f"{out} does not end in .{format}")
        store, name = Store.beside(out)
        return store, [name]
    if f".{file_format(out)}" in (*SUFFIXES, ".parquet"):
        raise InputError(f"{out} must be a folder or, for one input, a file that ends in {', '.join(FORMATS)}")
    choices = []
    for source in inputs:
        suffix = format or (file_format(source.file) if file_format(source.file) in FORMATS else "ply")
        path = _printable(source.relative.as_posix())
        choices.append((Path(path).with_suffix(f".{suffix}").as_posix(), f"{path}.{suffix}"))
    # a.xyz and a.pcd would both become a.ply, so they become a.xyz.ply and a.pcd.ply.
    uses = Counter(short for short, _ in choices)
    names = [short if uses[short] == 1 else long for short, long in choices]
    commonest, count = Counter(names).most_common(1)[0]
    if count > 1:
        first, second, *_ = (source.file for source, name in zip(inputs, names, strict=True) if name == commonest)
        raise InputError(f"{first} and {second} would be written to one file: give the folder that holds both")
    return Store.for_output(out), names


def _labelled_file(
    predictor: Predictor, file: Path, cloud: Cloud, results: Results, format: str, asprs: bool
) -> tuple[bytes, dict[str, str]]:
    """Return the contents of a file with its results added, and any remarks for the printed table."""
    if "label" in results and format == "parquet":
        ids = np.array(predictor.about.point_ids)
        indices = ids.argsort()[np.searchsorted(ids, results["label"], sorter=ids.argsort())]
        results["class"] = np.array(predictor.about.point_classes, object)[indices]
    texts = [name for name, values in cloud.fields.items() if values.dtype.kind in "USO"]
    if texts and format != "parquet":
        _log.warning("%s: only Parquet can hold its fields of text (%s).", file, some_of(texts))
    if format not in ("las", "laz"):
        rows = replace(cloud.with_all_rows, colour_depth=cloud.colour_depth) if cloud.with_all_rows else cloud
        return cloud_bytes(with_results(rows, with_dropped_rows(cloud, results)), format), {}
    from pointsea.data.files.las import highest_class, las_with_results

    original, remarks = file.read_bytes() if file_format(file) in ("las", "laz") else None, {}
    if cloud.dropped:
        _log.warning("%s: LAS cannot hold the %d rows without coordinates. PLY and Parquet do.", file, cloud.dropped)
    if "label" in results:
        classes, remarks["classification"] = None, "kept, as the labels may not be ASPRS classes: see --asprs"
        if asprs:
            present = cloud.fields.get("classification")
            classes, remarks["classification"] = fill_classification(present, results["label"], highest_class(original))
        results |= {} if classes is None else {"classification": classes}
    if original:
        return las_with_results(original, cloud.las_records, results, format == "laz"), remarks
    return cloud_bytes(with_results(cloud, results), format), remarks


def _row(source: Input, cloud: Cloud) -> dict[str, Any]:
    """Return the first columns of a file's row in the table, and warn of points that have no coordinates."""
    if cloud.dropped:
        _log.warning("%s: %d rows have no coordinates, and are not predicted.", source.file, cloud.dropped)
    return {"file": _printable(source.file), "points": len(cloud.xyz)}


def label_points(
    predictor: Predictor, inputs: list[Input], out: Location | None, format: str | None, asprs: bool | None
) -> pd.DataFrame:
    """Write each input again with a per-point model's results, and return a table of what was written."""
    if out is None:
        raise InputError(f"a model for {predictor.model.settings.task} writes a file for each input: give --out")
    with naming_output(out):
        store, names = _output_names(inputs, out, format)
    check_free(store, names, [source.file for source in inputs])
    asprs = predictor.about.label_field == "classification" if asprs is None else asprs
    waiting, rows = dict[str, bytes](), []
    for source, name, (cloud, results) in zip(inputs, names, _each_result(predictor, inputs), strict=True):
        with reading(source.file):
            waiting[name], remarks = _labelled_file(predictor, source.file, cloud, results, file_format(name), asprs)
        if source is inputs[-1] or sum(map(len, waiting.values())) > _WRITTEN_TOGETHER:
            write_files(store, waiting)
            waiting = {}
        rows.append(_row(source, cloud) | {"output": store.where(name)} | remarks)
    return pd.DataFrame(rows)


def label_clouds(predictor: Predictor, inputs: list[Input], out: Location | None, format: str | None) -> pd.DataFrame:
    """Return a table with a row of results for each input, and write it to `out` if that is given."""
    task = predictor.model.settings.task
    if format not in (None, "parquet"):
        raise InputError(f"a model for {task} gives a row for each file: end --out in .parquet or .csv")
    if out is not None:
        out = out if Path(out).suffix else f"{os.fspath(out).rstrip('/')}/predictions.parquet"
        checked_format(out, "parquet", "npz" if task == "retrieval" else "csv")
        store, name = free_file(out, [source.file for source in inputs])
    table = pd.DataFrame(
        _row(source, cloud) | {column: values[0] for column, values in results.items()}
        for source, (cloud, results) in zip(inputs, _each_result(predictor, inputs), strict=True)
    )
    if out is not None:
        columns = {str(column): values.tolist() for column, values in table.items()}
        write_files(store, {name: table_bytes(columns, file_format(out))})
    return table

"""Runs a model over files and folders, and writes what it finds."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from pointsea.data.files.cloud import Cloud
from pointsea.data.files.read import SUFFIXES, is_cloud, walk
from pointsea.data.files.write import FORMATS, cloud_bytes, with_results
from pointsea.data.sources.listing import OPTIONS, find_label_files, is_split_list
from pointsea.errors import InputError, unknown
from pointsea.records.store import Location, Store
from pointsea.training.prediction import Predictor, Results

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_GROUP_POINTS = 2**18  # small files are run together

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    file: Path
    inner: Path  # its path within the folder that was given


def find_inputs(paths: Paths, out: Location | None) -> list[Input]:
    """Files as they are, and every cloud below a folder, but not earlier outputs."""
    inputs, written = [], Path(out).resolve() if out else None
    for path in (Path(own).expanduser() for own in ([paths] if isinstance(paths, str | os.PathLike) else paths)):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not path.is_dir():
            inputs.append(Input(path, Path(path.name)))
            continue
        not_clouds = find_label_files(files := walk(path)) | {path / OPTIONS}
        files = [file for file in files if file not in not_clouds and not is_split_list(file, path)]
        if written and written != path.resolve():
            files = [
                file
                for file in files
                if not file.resolve().is_relative_to(written) or path.resolve().is_relative_to(written)
            ]
        if not any(map(is_cloud, files)):
            raise InputError(f"{path} holds no file that ends in {' '.join(SUFFIXES)}")
        if others := [str(file.relative_to(path)) for file in files if not is_cloud(file)]:
            _log.warning(
                "Not point or mesh files, in %s: %s", path, ", ".join(others[:5] + ["..."] * (len(others) > 5))
            )
        inputs += [Input(file, file.relative_to(path)) for file in files if is_cloud(file)]
    if not inputs:
        raise InputError("give at least one file or folder")
    return inputs


def each_result(predictor: Predictor, inputs: list[Input]) -> Iterator[tuple[Cloud, Results]]:
    console, clouds, prepared = Console(stderr=True), list[Cloud](), []
    quiet = not console.is_terminal or len(inputs) == 1
    for own in track(inputs, "Predicting", console=console, transient=True, disable=quiet):
        clouds.append(predictor.read(own.file)[0])
        prepared.append(predictor.sample(clouds[-1], own.file))
        if own is inputs[-1] or sum(len(cloud.xyz) for cloud in clouds) > _GROUP_POINTS:
            yield from zip(clouds, predictor.results(prepared), strict=True)
            clouds, prepared = [], []


def _kind(file: str | Path) -> str:
    return Path(os.fspath(file).partition("?")[0]).suffix.lower().removeprefix(".")


def refuse_to_overwrite(store: Store, names: Sequence[str], inputs: list[Input]) -> None:
    read = {own.file.resolve() for own in inputs}
    for name in names:
        if store.is_local and Path(store.where(name)).resolve() in read:
            raise InputError(f"{store.where(name)} is an input, and would be overwritten: give another --out")


def _outputs(inputs: list[Input], out: Location, kind: str | None) -> tuple[Store, list[str]]:
    if kind not in (None, *FORMATS):
        raise unknown("format", kind, FORMATS)
    if _kind(os.fspath(out)) in FORMATS and len(inputs) == 1:
        if kind not in (None, _kind(os.fspath(out))):
            raise InputError(f"{out} does not end in .{kind}")
        store, name = Store.beside(out)
        return store, [name]
    if f".{_kind(os.fspath(out))}" in (*SUFFIXES, ".parquet"):
        raise InputError(f"{out} must be a folder or, for one input, a file that ends in {', '.join(FORMATS)}")
    kinds = [kind or (_kind(own.file) if _kind(own.file) in FORMATS else "ply") for own in inputs]
    names = [own.inner.with_suffix(f".{suffix}").as_posix() for own, suffix in zip(inputs, kinds, strict=True)]
    uses = Counter(names)  # a.xyz and a.pcd would both become a.ply
    names = [
        f"{own.inner.as_posix()}.{suffix}" if uses[name] > 1 else name
        for name, own, suffix in zip(names, inputs, kinds, strict=True)
    ]
    if len(set(names)) < len(names):
        twins = [
            str(own.file)
            for own, name in zip(inputs, names, strict=True)
            if name == Counter(names).most_common(1)[0][0]
        ]
        raise InputError(f"{' and '.join(twins[:2])} would be written to one file: give the folder that holds both")
    return Store.for_output(out), names


def label_points(
    predictor: Predictor, inputs: list[Input], out: Location, kind: str | None
) -> Iterator[dict[str, Any]]:
    """Writes a file for each input."""
    store, names = _outputs(inputs, out, kind)
    refuse_to_overwrite(store, names, inputs)
    for own, name, (cloud, results) in zip(inputs, names, each_result(predictor, inputs), strict=True):
        if "label" in results and _kind(name) == "parquet":
            ids = np.array(predictor.about.point_ids)
            places = ids.argsort()[np.searchsorted(ids, results["label"], sorter=ids.argsort())]
            results["class"] = np.array(predictor.about.point_classes, object)[places]
        original = own.file.read_bytes() if {_kind(own.file), _kind(name)} <= {"las", "laz"} else None
        store.write(name, cloud_bytes(with_results(cloud, results), _kind(name), original))
        yield {"file": str(own.file), "points": len(cloud.xyz), "output": store.where(name)}


def label_clouds(predictor: Predictor, inputs: list[Input]) -> Iterator[dict[str, Any]]:
    for own, (cloud, results) in zip(inputs, each_result(predictor, inputs), strict=True):
        yield {"file": str(own.file), "points": len(cloud.xyz)} | {name: rows[0] for name, rows in results.items()}

"""What a user's folder says by its names alone: which files are clouds, and their classes, splits and label files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from pydantic import Field, ValidationError

from pointsea.data.about import Axis
from pointsea.data.files.read import is_cloud, read_lines, reading, visible, walk
from pointsea.data.source import Split
from pointsea.errors import InputError, describe
from pointsea.settings import Strict
from pointsea.yaml_file import read_yaml

OPTIONS = "dataset.yaml"

_SPLITS: dict[str, Split] = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_LABEL_SUFFIXES = (".label", ".labels", ".lbl", ".seg")
_TABLE_SUFFIXES = (".txt", ".csv", ".npy")
_LABEL_FOLDERS, _POINT_FOLDERS = ("label", "labels", "points_label"), ("points", "clouds", "scans", "velodyne")
_LABEL_STEM = re.compile(r"[._-]labels?$", re.IGNORECASE)


class Options(Strict):
    """dataset.yaml"""

    labels: str | bool | None = None  # the field with a label a point, or false for none
    classes: dict[int | str, str] = {}  # names for those labels. Several may share one
    ignore: list[int | str] = []
    columns: list[str] = []
    channels: list[str] | None = None
    up: Axis = "z"
    mesh_up: Axis | None = None
    voxel: float | None = Field(None, gt=0)


def read_options(folder: Path) -> Options:
    try:
        return Options.model_validate(read_yaml(folder / OPTIONS) or {}) if (folder / OPTIONS).exists() else Options()
    except ValidationError as error:
        raise InputError(f"{folder / OPTIONS}: {describe(error)}") from None


@dataclass(frozen=True)
class Entry:
    file: Path
    kind: str | None  # its class folder
    split: Split | None
    label_file: Path | None


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    lists: list[Path]
    unread: list[Path]


def _is_named_as_labels(path: Path) -> bool:
    in_folder = path.parent.name.lower() in _LABEL_FOLDERS or _LABEL_STEM.search(path.stem)
    return path.suffix.lower() in _LABEL_SUFFIXES or (bool(in_folder) and path.suffix.lower() in _TABLE_SUFFIXES)


def _has_one_column(file: Path) -> bool:
    with reading(file), file.open("rb") as stream:
        head = stream.read(4096)
    if file.suffix.lower() == ".npy":
        return bool(re.search(rb"'descr': '.*'shape': \(\d+,( 1)?\)", head))
    return not re.search(rb"\d[ \t,;]+[-+.\d]", head)


def find_label_files(files: list[Path]) -> set[Path]:
    """By their names or, for a.txt beside a.ply, by having one value a point."""
    twins = Counter(file.with_suffix("") for file in files if is_cloud(file))
    doubtful = (file for file in files if twins[file.with_suffix("")] > 1 and file.suffix.lower() in _TABLE_SUFFIXES)
    return {*filter(_is_named_as_labels, files), *filter(_has_one_column, doubtful)}


def unwrapped(folder: Path) -> Iterator[Path]:
    """The folder, then any lone folder of folders in it, as unpacking an archive leaves."""
    yield folder
    inside = visible(folder)
    if len(inside) == 1 and inside[0].is_dir() and inside[0].name.lower() not in _SPLITS and not inside[0].is_symlink():
        inner = [path.name.lower() for path in visible(inside[0]) if path.is_dir() or path.name == OPTIONS]
        if set(inner) - {*_SPLITS, *_LABEL_FOLDERS, *_POINT_FOLDERS}:
            yield from unwrapped(inside[0])


def _place(path: Path, folder: Path) -> tuple[str, ...]:
    """The same for a cloud and its label file."""
    inner = [
        part for part in path.relative_to(folder).parts[:-1] if part.lower() not in _LABEL_FOLDERS + _POINT_FOLDERS
    ]
    return *inner, _LABEL_STEM.sub("", path.stem) if _is_named_as_labels(path) else path.stem


def _apply_lists(entries: list[Entry], lists: list[Path], folder: Path) -> list[Entry]:
    """A line is a file's name or the end of its path, with or without the extension."""
    endings = defaultdict(list)
    for entry in entries:
        parts = entry.file.relative_to(folder).parts
        for ending in {
            (*parts[start:-1], name) for start in range(len(parts)) for name in (parts[-1], entry.file.stem)
        }:
            endings[ending].append(entry.file)
    splits: dict[Path, Split] = {}
    for file in lists:
        with reading(file):
            for line in read_lines(file):
                named = endings.get(PureWindowsPath(line).parts, [])
                if len(named) != 1:
                    raise ValueError(f"{line!r} names {len(named) or 'none'} of the clouds")
                if splits.setdefault(named[0], _SPLITS[file.stem.lower()]) != _SPLITS[file.stem.lower()]:
                    raise ValueError(f"{line!r} is in the {splits[named[0]]} list too")
    return [replace(entry, split=splits.get(entry.file, entry.split)) for entry in entries]


def is_split_list(file: Path, folder: Path) -> bool:
    if file.parent != folder or file.suffix.lower() != ".txt" or file.stem.lower() not in _SPLITS:
        return False
    with reading(file), file.open("rb") as stream:  # a cloud may have that name too
        return not any(
            len(re.findall(rb"(?<![\w.])-?\d[\d.]*(?![\w.])", line)) >= 3 for line in stream.read(4096).splitlines()
        )


def list_folder(folder: Path, how_to_get: str) -> Listing:
    files = [file for file in walk(folder) if file != folder / OPTIONS]
    lists = [file for file in files if is_split_list(file, folder)]
    of_labels = find_label_files(files)
    label_files = {_place(file, folder): file for file in sorted(of_labels)}
    entries = []
    for file in files:
        if is_cloud(file) and file not in of_labels and file not in lists:
            *inner, stem = _place(file, folder)
            splits = [_SPLITS[part.lower()] for part in inner or [stem] if part.lower() in _SPLITS]
            kinds = [part for part in inner if part.lower() not in _SPLITS]
            entries.append(
                Entry(file, next(iter(kinds), None), next(iter(splits), None), label_files.get((*inner, stem)))
            )
    if not entries:
        raise InputError(f"{folder} holds no point or mesh files. {how_to_get}")
    entries = _apply_lists(entries, lists, folder)
    for what, values in (("class folder", [e.kind for e in entries]), ("split", [e.split for e in entries])):
        if any(values) and not all(values):
            raise InputError(f"{entries[values.index(None)].file} is in no {what}, but the other files are")
    read = {file for entry in entries for file in (entry.file, entry.label_file)}
    return Listing(entries, lists, [file for file in files if file not in read and file not in lists])

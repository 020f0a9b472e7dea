"""Writes a source's samples as flat arrays with an index, and opens them again as a dataset.

A prepared folder holds points.bin, targets.bin and index.json. Sweeps record the fingerprint of these, so what goes
into it, and in which order, must not change.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pointsea.data.about import HOW_READ, About
from pointsea.data.dataset import Dataset
from pointsea.data.files.cloud import Ids
from pointsea.data.files.names import COLOURS, NORMALS
from pointsea.data.source import UNLABELLED, Sample, Source, Split
from pointsea.data.splits import complete_splits, shape_key
from pointsea.errors import InputError

MAX_POINT_CLASSES = 1024
_SPACINGS_PER_VOXEL, _SPACING_PROBES = 2, 1000
_CHUNK = 2**24


def _check(sample: Sample, first: Sample, about: About) -> None:
    """Raise InputError if a sample is malformed, or does not agree with the first sample or the description."""
    targets, point_classes = sample.targets, len(about.point_classes)
    if sample.points.ndim != 2 or len(sample.points) == 0 or sample.points.shape[1] < 3 + len(sample.channels):
        fault = f"has points of shape {sample.points.shape}, not [points, {3 + len(sample.channels)} or more]"
    elif (targets is None) != (first.targets is None):
        fault = f"has {'no ' * (targets is None)}labels for its points, unlike {first.file or first.name}"
    elif not np.isfinite(sample.points).all():
        fault = "has NaN or infinite values"
    elif targets is not None and len(targets) != len(sample.points):
        fault = f"has {len(sample.points):,} points but {len(targets):,} targets"
    elif not 0 <= sample.label < max(1, len(about.classes)):
        fault = f"has label {sample.label}, but there are {len(about.classes)} classes"
    elif targets is not None and point_classes and not UNLABELLED <= targets.min() <= targets.max() < point_classes:
        fault = f"has point labels from {targets.min()} to {targets.max()}, but {point_classes} classes"
    else:
        return
    raise InputError(f"{sample.file or f'sample {sample.name}'} {fault}")


def _channels(sample: Sample) -> list[str]:
    """Return a name for each of a sample's columns after x, y and z."""
    return [*sample.channels, *(f"column{n + 1}" for n in range(3 + len(sample.channels), sample.points.shape[1]))]


def _spacing(xyz: NDArray[np.floating]) -> float:
    """Return the median distance from a point to its nearest neighbour, estimated from some of the points."""
    from scipy.spatial import cKDTree

    probes = xyz[:: -(-len(xyz) // _SPACING_PROBES)]
    leaf_size = max(16, len(xyz) // (4 * _SPACING_PROBES))  # for so few queries, a shallow tree is quicker overall
    gaps = cKDTree(xyz, leaf_size, balanced_tree=False).query(probes, 4)[0]
    nearest = np.where(gaps > 0, gaps, np.inf).min(1)  # copies of the point itself do not count
    return float(np.median(nearest[np.isfinite(nearest)])) if np.isfinite(nearest).any() else 1.0


def _encode_labels(labels: NDArray[Any], codes: dict[int | str, int], origin: object) -> NDArray[np.int16]:
    """Replace each label by its number in `codes`, adding the labels that are new. Empty and negative ones get -1."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    numbers = []
    for label in distinct[: MAX_POINT_CLASSES + 1].tolist():
        is_unlabelled = label == "" or (isinstance(label, int) and label < 0)
        numbers.append(UNLABELLED if is_unlabelled else codes.setdefault(label, len(codes)))
    if len(codes) > MAX_POINT_CLASSES or len(numbers) < len(distinct):
        raise InputError(f"with {origin}, points have over {MAX_POINT_CLASSES:,} different labels")
    return np.array(numbers, np.int16)[inverse]


def _sort_labels(codes: dict[int | str, int], file: Path) -> dict[str, Any]:
    """Renumber the labels in `file` from their order of arrival to sorted order. Return the fields for `About`."""
    labels = sorted(codes, key=lambda label: (isinstance(label, str), label))
    order = np.array([*map(labels.index, codes), UNLABELLED], np.int16)
    stored = np.memmap(file, np.int16)
    for start in range(0, len(stored), _CHUNK):
        stored[start : start + _CHUNK] = order[stored[start : start + _CHUNK]]
    stored.flush()
    ids = labels if all(isinstance(label, int) for label in labels) else list(range(len(labels)))
    return {"point_classes": list(map(str, labels)), "point_ids": ids}


def _own_files(files: Sequence[Path | None], names: Iterable[str], folder: Path) -> list[str]:
    """Return each sample's file relative to the folder, or its name if it has no file to itself there."""
    uses, depth = Counter(files), len(folder.parts)
    return [
        Path(*file.parts[depth:]).as_posix()
        if file and uses[file] == 1 and file.parts[:depth] == folder.parts
        else name
        for file, name in zip(files, names, strict=True)
    ]


class _Packer:
    """Appends samples to the open `files`, and gathers what the index says about them."""

    def __init__(self, about: About, first: Sample, files: dict[str, BinaryIO]) -> None:
        self.about, self.first, self.files, self.channels = about, first, files, _channels(first)
        self.records: list[tuple[Any, ...]] = []  # what the index says about each sample
        self.arrays: dict[str, Any] = {}  # each file's dtype, and the shape of one row
        self.label_codes: dict[int | str, int] = {}  # used only if the source does not list its point classes
        self.lacking: dict[str, Path | str] = {}  # for each channel that not all samples have, one that lacks it
        self.extras: list[tuple[Any, ...]] = []  # and what it says beside that, outside the fingerprint
        self.digest = hashlib.sha256()

    def add(self, sample: Sample) -> None:
        _check(sample, self.first, self.about)
        points, targets, channels = sample.points, sample.targets, _channels(sample)
        if channels != self.channels:  # the first sample decides the columns, and only those that all have are used
            for name in set(channels) ^ set(self.channels):
                without = sample if name in self.channels else self.first
                self.lacking.setdefault(name, without.file or without.name)
            columns = [3 + channels.index(name) if name in channels else 0 for name in self.channels]
            points = points[:, [0, 1, 2, *columns]]
        self._write("points", points)
        if targets is not None:
            if targets.dtype.kind != "f" and not self.about.point_classes:
                targets = _encode_labels(targets, self.label_codes, sample.file or sample.name)
            self._write("targets", targets)
        needs_voxel = targets is not None and not self.about.voxel and self.about.frame != "sphere"
        spacing, key = _spacing(points[:, :3]) if needs_voxel else None, shape_key(points[:, :3])
        moments = [[column.mean(dtype=float), column.var(dtype=float)] for column in points.T[3:]]
        label, size = int(sample.label), len(points)
        self.records.append((sample.name, sample.split, label, size, sample.group, moments, spacing, key))
        self.extras.append((sample.file, sample.columns, sample.scale and float(sample.scale)))

    def _write(self, key: str, values: NDArray[Any]) -> None:
        array = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else np.int16)
        self.arrays[key] = array.dtype.str, array.shape[1:]
        self.files[key].write(array.data)
        self.digest.update(array.data)

    def finish(self, folder: Path, out: Path, notes: list[str]) -> dict[str, Any]:
        """Return the contents of index.json. The files must have been closed."""
        about = self.about
        if self.label_codes:
            about = about.model_copy(update=_sort_labels(self.label_codes, out / "targets.bin"))
        channels = {name: column for column, name in enumerate(self.channels, start=3) if name not in self.lacking}
        names, splits, labels, sizes, groups, moments, spacings, keys = zip(*self.records, strict=True)
        index: Any = {"classes": about.classes, "names": names, "splits": splits, "labels": labels, "sizes": sizes}
        index |= {"arrays": self.arrays} | ({"groups": groups} if any(groups) else {})
        meaning = about.model_dump(exclude_defaults=True, exclude={"classes", "task", "frame", *HOW_READ})
        self.digest.update(json.dumps(index | meaning | ({"channels": channels} if channels else {})).encode())
        notes = notes + [f"channel {name} is left out: {file} has none" for name, file in sorted(self.lacking.items())]
        index |= {"about": about.model_dump(), "channels": channels, "moments": moments, "spacings": spacings}
        files, rows, index["scales"] = zip(*self.extras, strict=True)
        columns = dict.fromkeys(column for row in rows for column in row)
        index["columns"] = {column: [str(row.get(column, "")) for row in rows] for column in columns}
        index["files"] = _own_files(files, names, folder)
        return index | {"keys": keys, "notes": notes, "fingerprint": self.digest.hexdigest()[:16]}


def pack(samples: Iterable[Sample], about: About, notes: Callable[[], list[str]], folder: Path, out: Path) -> list[str]:
    """Write the samples of `folder` into `out`, and return all notes on them. `notes` is called after the last."""
    packer = None
    with open(out / "points.bin", "wb") as points, open(out / "targets.bin", "wb") as targets:
        for sample in samples:
            packer = packer or _Packer(about, sample, {"points": points, "targets": targets})
            packer.add(sample)
        for file in (points, targets):
            file.flush()
            os.fsync(file.fileno())
    if packer is None:
        raise InputError("the folder has no samples")
    index = packer.finish(folder, out, notes())
    (out / "index.json").write_text(json.dumps(index))
    return index["notes"]


def _measured(index: dict[str, Any], train: NDArray[np.int64]) -> About:
    """Return the stored description with the channels' spreads and the voxel size, measured on training samples."""
    about, spreads = About.model_validate(index["about"]), {}
    for name, column in index["channels"].items():
        if name not in NORMALS + COLOURS and len(train):
            means, variances = np.array([index["moments"][sample][column - 3] for sample in train]).T
            spreads[name] = float(means.mean()), float(np.sqrt(variances.mean() + means.var())) or 1.0
    spacings = [spacing for sample in train if (spacing := index["spacings"][sample])]
    voxel = about.voxel or (float(f"{_SPACINGS_PER_VOXEL * np.median(spacings):.2g}") if spacings else None)
    inputs = [name for name in index["channels"] if about.inputs is None or name in about.inputs]
    return about.model_copy(update={"spreads": spreads, "voxel": voxel, "inputs": inputs})


def _fingerprint_with(fingerprint: str, splits: object) -> str:
    """Return the fingerprint of the same samples in other splits."""
    return hashlib.sha256(json.dumps([fingerprint, splits]).encode()).hexdigest()[:16]


def unpack(prepared: Path, source: Source, rules: int) -> Dataset:
    """Open a prepared folder as a dataset, with the splits that `source` gives and any that have to be held out."""
    index = json.loads((prepared / "index.json").read_bytes())
    offsets, labels, names = np.cumsum([0, *index["sizes"]]), np.array(index["labels"]), index["names"]
    arrays: dict[str, Any] = {
        key: np.memmap(prepared / f"{key}.bin", dtype, "r", shape=(offsets[-1], *shape))
        for key, (dtype, shape) in index["arrays"].items()
    }
    given, fingerprint = list(map(source.split_of, names, index["splits"])), index["fingerprint"]
    if given != index["splits"]:
        fingerprint = _fingerprint_with(fingerprint, given)
    splits = complete_splits(given, names, labels, index["keys"], index.get("groups"))
    return Dataset(
        about=_measured(index, splits["train"]).model_copy(update={"rules": rules}),
        names=names,
        offsets=offsets,
        labels=labels,
        splits=splits,
        channels=index["channels"],
        fingerprint=fingerprint,
        synthetic=source.synthetic,
        folds=source.folds,
        shape_keys=index["keys"],
        notes=index["notes"],
        prepared=prepared,
        leak=source.leak,
        given_splits=[split for split in splits if split in given],
        files=index["files"],
        columns=index["columns"],
        scenes=index.get("groups", ()),
        scales=index["scales"],
        **arrays,
    )


def with_splits(dataset: Dataset, splits: dict[Split, Ids]) -> Dataset:
    """Return a prepared dataset with other splits, a fingerprint for them, and their own training statistics."""
    assert dataset.prepared
    index = json.loads((dataset.prepared / "index.json").read_bytes())
    about = _measured(index, splits["train"]).model_copy(update={"rules": dataset.about.rules})
    listed = {split: samples.tolist() for split, samples in splits.items()}
    return replace(dataset, about=about, splits=splits, fingerprint=_fingerprint_with(dataset.fingerprint, listed))

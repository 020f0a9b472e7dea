"""The user's own files: a folder a class, labels for each point, or both."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointsea.data.about import About
from pointsea.data.files.cloud import NORMALS, Cloud, Column, field_name
from pointsea.data.files.read import read_cloud, read_labels, reading
from pointsea.data.prepare import KEPT_POINTS, file_up, spread_order, to_points, to_shape
from pointsea.data.source import UNLABELLED, Sample, Source
from pointsea.data.sources.listing import OPTIONS, Entry, Listing, Options, list_folder, read_options

_LABEL_FIELDS = ("label", "labels", "class", "semantic", "semantic_label", "segment", "seg", "part", "classification")
# Fields that give the answer away, or say how the scan was made and not what it hit.
_BOOKKEEPING = re.compile(
    r"label|class|semantic|instance|segment|object|predict|confidence|time|alpha|flag|angle|source|user_?data|edge_?of"
    r"|synthetic|key_point|withheld|overlap|channel|wave|original|texture|(^|_)(id|index|seg|part|[stuv])$"
)


def _label_field(cloud: Cloud, entry: Entry, options: Options) -> str | None:
    if options.labels not in (None, True):
        return field_name(options.labels) if isinstance(options.labels, str) else None
    if entry.label_file:
        return None
    # Every LAS file has a classification, so in a class folder it is not taken for parts.
    named = [name for name in _LABEL_FIELDS[: -1 if entry.kind else None] if name in cloud.fields]
    if len(named) > 1 and named[1] != "classification":
        raise ValueError(f"both {named[0]} and {named[1]} could be its labels: name one as `labels:` in {OPTIONS}")
    last = next(reversed(cloud.fields), "")
    if not named and not entry.kind and last.startswith("column") and _are_labels(cloud.fields[last]):
        return last
    return next(iter(named), None)


def _are_labels(values: Column) -> bool:
    return values.dtype.kind != "f" or bool((np.isfinite(values) & (values == values.round())).all())


def _point_labels(cloud: Cloud, entry: Entry, field: str | None, options: Options) -> Column | None:
    if field is not None and field not in cloud.fields:
        raise ValueError(f"it has no field {field} with its labels (it has {', '.join(['x, y, z', *cloud.fields])})")
    if field is None and (entry.label_file is None or options.labels is False):
        return None
    labels = cloud.fields[field] if field else read_labels(entry.label_file or entry.file, len(cloud.xyz))
    if not _are_labels(labels):
        raise ValueError("its labels are not whole numbers")
    labels = labels if labels.dtype.kind == "U" else labels.astype(np.int64)
    if not (options.classes or options.ignore):
        return labels
    distinct, places = np.unique(labels, return_inverse=True)
    ignored, names = set(map(str, options.ignore)), {str(key): name for key, name in options.classes.items()}
    if not names:
        blank = "" if labels.dtype.kind == "U" else UNLABELLED
        return np.array([blank if str(own) in ignored else own for own in distinct.tolist()])[places]
    for strange in sorted(
        {str(own) for own in distinct.tolist() if not str(own).startswith("-")} - ignored - names.keys()
    ):
        raise ValueError(f"its label {strange} is in neither `classes` nor `ignore` of {OPTIONS}")
    classes = list(_classes(options))
    return np.array(
        [classes.index(names[own]) if own in names.keys() - ignored else UNLABELLED for own in map(str, distinct)]
    )[places]


def _classes(options: Options) -> dict[str, int]:
    """Each name with the first number that has it."""
    ids: dict[str, int] = {}
    for key, name in options.classes.items():
        if str(key) not in map(str, options.ignore):
            ids.setdefault(name, key if isinstance(key, int) else len(ids))
    return ids


def _channels(cloud: Cloud, label_field: str | None, options: Options) -> tuple[str, ...]:
    if options.channels is not None:
        if label_field in set(map(field_name, options.channels)):
            raise ValueError(f"{label_field} holds its labels, so it cannot be among the `channels` of {OPTIONS}")
        return tuple(map(field_name, options.channels))
    numbers = [name for name, values in cloud.fields.items() if values.dtype.kind in "fiub" and name != label_field]
    return tuple(name for name in numbers if not _BOOKKEEPING.search(name))


class _First(NamedTuple):
    """Of a folder's first file, which speaks for all."""

    label_field: str | None
    is_labelled: bool
    points: int
    mesh_channels: list[str] | None


@lru_cache(maxsize=1)  # it is asked several times, and the file may be large
def _look_at(entry: Entry, options_json: str, _changed: int) -> _First:
    options = Options.model_validate_json(options_json)
    cloud = read_cloud(entry.file, options.columns)
    field = _label_field(cloud, entry, options)
    is_labelled = bool(field or (entry.label_file and options.labels is not False))
    is_surface = cloud.faces is not None and not is_labelled
    return _First(field, is_labelled, len(cloud.xyz), list(_channels(cloud, field, options)) if is_surface else None)


class Folder(Source):
    how_to_get = (
        "Expected: a folder for each class, or files with a label for each point, in a field or in a file beside each. "
        "Folders named train, val and test give the splits."
    )

    def options(self, folder: Path) -> Options:
        return read_options(folder)

    def _listing(self, folder: Path) -> Listing:
        return list_folder(folder, self.how_to_get)

    def files(self, folder: Path) -> list[Path]:
        listing = self._listing(folder)
        read = [file for entry in listing.entries for file in (entry.file, entry.label_file) if file]
        return [*filter(Path.exists, [folder / OPTIONS, *listing.unread]), *listing.lists, *read]

    def count(self, folder: Path) -> int:
        return len(self._listing(folder).entries)

    def _first(self, folder: Path) -> _First:
        entry = self._listing(folder).entries[0]
        with reading(entry.file):
            return _look_at(entry, self.options(folder).model_dump_json(), entry.file.stat().st_ctime_ns)

    def about(self, folder: Path) -> About:
        options, (field, is_labelled, points, mesh_channels) = self.options(folder), self._first(folder)
        classes = sorted({entry.kind for entry in self._listing(folder).entries if entry.kind})
        if is_labelled:
            task = "parts" if classes and points <= KEPT_POINTS else "scenes"
        else:
            task = "classification" if classes else "normals"
        return About(
            task=task,
            classes=classes,
            point_classes=list(_classes(options)) if is_labelled else [],
            point_ids=list(_classes(options).values()) if is_labelled else [],
            inputs=mesh_channels,  # without the faces' normals, which scans of the same things would not have
            columns=["label" if field_name(name) == field else name for name in options.columns],
            frame="local" if is_labelled else "sphere",
            up=options.up,
            mesh_up=options.mesh_up,
            voxel=options.voxel,
        )

    def notes(self, folder: Path) -> list[str]:
        unread, field = (
            [str(file.relative_to(folder)) for file in self._listing(folder).unread],
            self._first(folder).label_field,
        )
        shown = ", ".join(unread[:5]) + (f" and {len(unread) - 5:,} more" if len(unread) > 5 else "")
        notes = [f"not read, as neither clouds nor a cloud's labels: {shown}"] * bool(unread)
        is_guess = field and field.startswith("column") and not self.options(folder).labels
        return notes + [f"{field}, the last, is taken for the labels: {OPTIONS} can say otherwise"] * bool(is_guess)

    def samples(self, folder: Path) -> Iterator[Sample]:
        about, options, field = self.about(folder), self.options(folder), self._first(folder).label_field
        for entry in self._listing(folder).entries:
            with reading(entry.file):
                cloud = read_cloud(entry.file, options.columns)
                own_field = field if field in cloud.fields else _label_field(cloud, entry, options) if field else None
                labels, channels = _point_labels(cloud, entry, own_field, options), _channels(cloud, own_field, options)
                if labels is None:
                    channels += tuple(name for name in NORMALS if cloud.faces is not None and name not in channels)
                    points = to_shape(cloud, about, channels, file_up(cloud, about))
                else:
                    points = to_points(cloud, about, channels, file_up(cloud, about))
                    order = spread_order(points[:, :3])
                    points, labels = points[order], labels[order]
            label = about.classes.index(entry.kind) if entry.kind else 0
            yield Sample(entry.file.stem, entry.split, points, label, labels, channels, entry.file)

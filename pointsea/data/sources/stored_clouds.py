"""Keeps the clouds that were given from Python as files, so that workers and resumed sweeps can read them.

They are a folder of `clouds.json` and `part-NNNNN.npz`, named by the hash of the first, which holds the hashes of the
others. It lies in the cache of each machine that uses it, and a sweep has a copy under `data/`. In place of a path,
records hold the location `clouds:HASH`.
"""

import hashlib
import io
import re
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, field_validator

from pointsea.cache_folder import cache_folder
from pointsea.data import prepare
from pointsea.data.about import About
from pointsea.data.files.arrays import load_archive
from pointsea.data.files.cloud import Cloud, Column
from pointsea.data.files.names import NORMALS
from pointsea.data.files.read import reading
from pointsea.data.python_objects import Item, naming_faults
from pointsea.data.source import Sample, Source, Split
from pointsea.data.summary import some_of
from pointsea.errors import InputError, StorageError
from pointsea.records.schema import FORMAT, DataRecord, check_format
from pointsea.records.store import PARTIAL, Store

_INDEX, _SCHEME, _IN_SWEEP = "clouds.json", "clouds:", "data"
_LOCATION = re.compile(rf"{_SCHEME}[0-9a-f]{{32}}")
_PART_BYTES = 2**25  # a part is read and written whole, so a new one begins once it has this many
_ARRAYS = ("points", "normals", "faces", "labels")


class Index(BaseModel):
    """The contents of clouds.json. The lists from `names` to `columns` have an entry for each cloud."""

    format: int = FORMAT
    about: About
    channels: list[str]
    """The names of the columns of each cloud's `points` after x, y and z."""
    names: list[str]
    labels: list[int]
    splits: list[Split | None]
    columns: dict[str, list[str]]
    parts: list[str] = []
    """The hash of each part."""

    _known_format = field_validator("format")(check_format)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _part(number: int) -> str:
    return f"part-{number:05d}.npz"


def is_clouds(path: object) -> bool:
    """Return whether a dataset's path is the location of clouds that were given from Python."""
    return isinstance(path, str) and _LOCATION.fullmatch(path) is not None


def _in_cache(location: str) -> Path:
    return cache_folder() / "clouds" / location.removeprefix(_SCHEME)


def cached_clouds(location: str) -> Path:
    """Return this machine's folder for a location. Raises InputError if it has none."""
    if not (_in_cache(location) / _INDEX).exists():
        raise InputError(
            f"the cache of {socket.gethostname()} lacks the clouds that were given from Python. Make the `Clouds` "
            "again. Other nodes get them from the sweep folder, which must be on NFS, s3:// or gs://"
        )
    return _in_cache(location)


class Writer:
    """Writes clouds one by one, so that they need not all fit in memory. `writing` makes one."""

    def __init__(self, folder: Path) -> None:
        self._store, self._count = Store(folder), 0
        self._waiting: dict[str, Column] = {}
        self._waiting_bytes, self._parts = 0, list[str]()

    def add(self, item: Item, point_labels: Column | None) -> None:
        """Add a cloud. Its arrays are copied, as a dataset may fill the same ones again for its next item."""
        for name, array in zip(_ARRAYS, (item.points, item.normals, item.faces, point_labels), strict=True):
            if array is not None:
                self._waiting[f"{self._count}/{name}"] = np.array(array, order="C")
                self._waiting_bytes += array.nbytes
        self._count += 1
        if self._waiting_bytes >= _PART_BYTES:
            self._write_part()

    def _write_part(self) -> None:
        np.savez(content := io.BytesIO(), allow_pickle=False, **self._waiting)
        self._store.write(_part(len(self._parts)), content.getvalue())
        self._parts.append(_hash(content.getvalue()))
        self._waiting, self._waiting_bytes = {}, 0

    def finish(self, index: Index) -> str:
        """Put the clouds in their place in the cache, and return their location."""
        if self._waiting:
            self._write_part()
        content = index.model_copy(update={"parts": self._parts}).model_dump_json(exclude_none=True).encode()
        self._store.write(_INDEX, content)
        _copy_to_cache(self._store, "", location := _SCHEME + _hash(content))
        return location


@contextmanager
def _using_cache() -> Iterator[Path]:
    """Yield the cache's folder for clouds. An OSError in the block becomes a StorageError."""
    folder = cache_folder() / "clouds"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise StorageError(f"cannot keep clouds in {folder} (set POINTSEA_CACHE): {error}") from None


@contextmanager
def writing() -> Iterator[Writer]:
    """Yield a writer. If the block fails, nothing is left of its files."""
    with _using_cache() as folder:
        scratch = tempfile.TemporaryDirectory(PARTIAL, dir=folder)
    with scratch:
        yield Writer(Path(scratch.name))


def _copy(source: Store, source_folder: str, target: Store, target_folder: str, location: str) -> None:
    """Copy the files that the target lacks, the index last. Raises InputError if one is missing or damaged."""

    def checked(name: str, wanted: str) -> bytes:
        content = source.read(source_folder + name)
        if content is None or _hash(content) != wanted:
            raise InputError(
                f"{source.where(source_folder + name)}, which holds clouds that were given from Python, is missing or "
                "damaged: delete it, make the `Clouds` again and give it as `data`"
            )
        return content

    index, present = checked(_INDEX, location.removeprefix(_SCHEME)), set(target.names(target_folder.rstrip("/")))
    for number, wanted in enumerate(Index.model_validate_json(index).parts):
        if target_folder + _part(number) not in present:
            target.write(target_folder + _part(number), checked(_part(number), wanted))
    if target_folder + _INDEX not in present:
        target.write(target_folder + _INDEX, index)


def _copy_to_cache(source: Store, folder: str, location: str) -> None:
    with _using_cache(), FileLock(_in_cache(location).with_suffix(".lock")):  # a node's workers all start at once
        _copy(source, folder, Store(_in_cache(location)), "", location)


def _copies(data: Mapping[str, DataRecord]) -> dict[str, str]:
    """Return the folder within a sweep for each location of clouds among its data."""
    locations = [str(record.path) for record in data.values() if is_clouds(record.path)]
    return {location: f"{_IN_SWEEP}/{location.removeprefix(_SCHEME)}/" for location in locations}


def store_clouds(sweep: Store, data: Mapping[str, DataRecord]) -> None:
    """Copy those of a sweep's datasets that were given from Python into its folder, as far as it lacks them."""
    for location, folder in _copies(data).items():
        _copy(Store(cached_clouds(location)), "", sweep, folder, location)


def fetch_clouds(sweep: Store, data: Mapping[str, DataRecord]) -> None:
    """Copy those of a sweep's datasets that were given from Python into this machine's cache, if it lacks them.

    Raises:
        InputError: The sweep's copy is missing or damaged.
        StorageError: The cache cannot be written.
    """
    for location, folder in _copies(data).items():
        if not (_in_cache(location) / _INDEX).exists():
            _copy_to_cache(sweep, folder, location)


class StoredClouds(Source):
    """Reads the clouds at one location. They are prepared as the same clouds would be in a folder of files."""

    def __init__(self, location: str) -> None:
        self.folder = cached_clouds(location)
        self._remarks: dict[str, list[str]] = {}  # each with the clouds that it concerns

    @cached_property
    def index(self) -> Index:
        """All that is known of the clouds but their arrays."""
        with reading(self.folder / _INDEX):
            return Index.model_validate_json((self.folder / _INDEX).read_bytes())

    def clouds(self) -> Iterator[tuple[Cloud, Column | None]]:
        """Yield each cloud, and the labels of its valid points if it has any."""
        for file in self.files(self.folder)[1:]:
            with reading(file):
                arrays = load_archive(file.read_bytes())
            for number in dict.fromkeys(name.partition("/")[0] for name in arrays):
                normals, faces, labels = (arrays.get(f"{number}/{name}") for name in _ARRAYS[1:])
                cloud = Item(arrays[f"{number}/points"], normals, faces).cloud(self.index.channels)
                yield cloud, labels[cloud.valid_rows()] if labels is not None and cloud.dropped else labels

    def files(self, folder: Path) -> list[Path]:
        return [folder / _INDEX, *(folder / _part(number) for number in range(len(self.index.parts)))]

    def about(self, folder: Path) -> About:
        return self.index.about

    def count(self, folder: Path) -> int:
        return len(self.index.names)

    def notes(self, folder: Path) -> list[str]:
        return [f"{remark}: {some_of(names)}" for remark, names in self._remarks.items()]

    def samples(self, folder: Path) -> Iterator[Sample]:
        index, about = self.index, self.index.about
        for number, (cloud, labels) in enumerate(self.clouds()):
            name, channels = index.names[number], tuple(cloud.fields)
            remarks = [f"missing values of {one} are filled in" for one in prepare.incomplete_channels(cloud, channels)]
            for remark in remarks + ["points without coordinates are dropped"] * bool(cloud.dropped):
                self._remarks.setdefault(remark, []).append(name)
            with naming_faults(name):
                coloured = cloud.with_colour_depth(about.colour_depth)
                if labels is None:
                    channels += tuple(one for one in NORMALS if cloud.faces is not None and one not in channels)
                    points = prepare.to_shape(coloured, about, channels, about.up)
                else:
                    points = prepare.to_points(coloured, about, channels, about.up)
                    order = prepare.spread_order(points[:, :3])
                    points, labels = points.take(order, axis=0), labels[order]
            columns = {column: values[number] for column, values in index.columns.items()}
            split, label, scale = index.splits[number], index.labels[number], prepare.scale_of(cloud, points)
            yield Sample(name, split, points, label, labels, channels, columns=columns, scale=scale)

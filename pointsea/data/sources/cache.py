"""Opens a dataset by name, and prepares it once on each machine as arrays that every trial maps into memory.

The cache holds a folder of arrays for each dataset, named by a hash of its contents. Beside those, a small `.entry`
file, named by a hash of the source files' sizes and times, holds the name of the folder that they gave.
"""

import hashlib
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from pointsea import registry
from pointsea.cache_folder import cache_folder
from pointsea.data.about import About
from pointsea.data.dataset import Dataset
from pointsea.data.files.columns import RULES
from pointsea.data.folds import CrossValidation, split_by_group
from pointsea.data.packing import pack, unpack
from pointsea.data.progress import with_progress
from pointsea.data.source import Source, StartAgain
from pointsea.data.sources.folder import Folder
from pointsea.data.sources.listing import unwrapped
from pointsea.data.sources.shards import Shards
from pointsea.data.sources.stored_clouds import StoredClouds, is_clouds
from pointsea.errors import InputError, StorageError, unknown
from pointsea.records.schema import DataRecord

_LAYOUT_VERSION = 6

_log = logging.getLogger(__name__)


def load_dataset(name: str, path: str | Path | None = None, fingerprint: str | None = None) -> Dataset:
    """Open a dataset, after preparing it if this machine has not done so yet.

    Args:
        name: The name of a registered dataset, or any other name for a folder whose layout is to be recognised.
        path: Its folder, unless it is generated.
        fingerprint: The one that a sweep recorded. If reading the files as an earlier release did gives it, they are
            read that way, so the sweep keeps the inputs that it began with. The caller must still compare fingerprints.

    Raises:
        InputError: The folder or one of its files is missing, wrong or ambiguous.
        StorageError: The cache cannot be written, or is damaged.
    """
    source, folder = locate(name, path)
    if fingerprint and type(source) is Folder:
        for edition in (source, Folder(folder, reads_tables=False), Folder(folder, rules=1)):
            with suppress(InputError):
                if (dataset := _open(name, edition, folder)).fingerprint == fingerprint:
                    return dataset
    return _open(name, source, folder)


def load_recorded(key: str, record: DataRecord) -> Dataset:
    """Open the entry `key` of a sweep's data, with the splits of its fold and its `group`.

    The caller must compare the fingerprints. It raises what `load_dataset` and `refuse_rescaled` do.
    """
    dataset = _with_recorded_splits(key, record)
    refuse_rescaled(key, dataset, record)
    return dataset


def refuse_rescaled(key: str, dataset: Dataset, record: DataRecord) -> None:
    """Raise InputError if the dataset differs from a sweep's record of it only in the real sizes of its clouds.

    Scaling into the unit sphere hides such a change from the fingerprint, but `size` and `height` would show it.
    """
    if dataset.fingerprint == record.fingerprint and record.scales not in (None, dataset.scales_fingerprint):
        raise InputError(f"{record.name(key)} is not the data that the sweep began with: its clouds were rescaled")


def _with_recorded_splits(key: str, record: DataRecord) -> Dataset:
    if record.fold is None and record.group is None:
        return load_dataset(key, record.path, record.fingerprint)
    dataset = load_dataset(record.name(key), record.path)
    if record.fold is None or record.folds is None:
        return split_by_group(dataset, str(record.group))
    folds = CrossValidation(dataset, record.fold_column or record.folds[1], record.group)
    if record.fold not in folds.held_out:
        raise InputError(f"{record.name(key)} in {record.path} no longer has a fold {record.fold}")
    return folds.fold(record.fold)


def load_as_trained(name: str, path: str | Path | None, trained: About) -> Dataset:
    """Open a dataset to score a model on, reading its files as `trained` says that the model's own were read."""
    source, folder = locate(name, path)
    return _open(name, Folder(folder, trained=trained) if type(source) is Folder else source, folder)


def locate(name: str, path: str | Path | None) -> tuple[Source, Path]:
    """Return the source that reads a dataset, and its folder. Raises InputError if the name or the path is wrong."""
    if is_clouds(path):
        return (clouds := StoredClouds(str(path))), clouds.folder
    known = registry.registered("dataset")
    source: Source = registry.load("dataset", name) if name in known else Folder(Path())
    if not source.needs_folder:
        if path is None:
            return source, Path()
        raise InputError(f"{name} is generated and reads no folder, but {path} was given: name the dataset it holds")
    if path is None and name not in known:
        raise InputError(f"{unknown('dataset', name, known)} (For your own data, add --data {name}=FOLDER.)")
    if path is None:
        raise InputError(f"dataset {name} needs --data {source.family or name}=FOLDER. {source.how_to_get}")
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{path} {'is not a folder' if folder.exists() else 'does not exist'}. {source.how_to_get}")
    if name in known:
        return source.for_folder(folder), folder
    layouts = [Shards(), *(registry.load("dataset", other) for other in known)]
    for inner in unwrapped(folder):
        for layout in layouts:
            if layout.recognises(inner):
                return layout.for_folder(inner), inner
    return Folder(inner), inner


def _digest(content: bytes) -> str:
    """Return a short hash, for a file name."""
    return hashlib.sha256(content).hexdigest()[:20]


def _rules(source: Source) -> int:
    """Return the edition of the reading rules to record. Only a user's own folder can be read by an earlier one."""
    return source.rules if type(source) is Folder else RULES


def _pointer(name: str, source: Source, folder: Path) -> Path:
    """Return the `.entry` file for the source's files, in the state that they are in now."""
    try:
        stats = [(str(file), file.stat()) for file in source.files(folder)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    files = [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]
    owner = source.family or (name if name in registry.registered("dataset") else None)
    reader = type(source).__qualname__, source.version, _rules(source), isinstance(source, Folder) and source.trained
    tables = source.listing.tables if type(source) is Folder else ()  # the same files may be read without them
    return (
        cache_folder() / f"{_digest(repr((_LAYOUT_VERSION, owner, reader, str(folder), files, tables)).encode())}.entry"
    )


def _prepared_folder(pointer: Path) -> Path | None:
    """Return the folder of arrays that an `.entry` file names, if both exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if (entry := pointer.read_text()) and (pointer.parent / entry).is_dir():
            return pointer.parent / entry
    return None


def _open(name: str, source: Source, folder: Path) -> Dataset:
    """Open the source's arrays in the cache, after preparing them if they are not there."""
    pointer = _pointer(name, source, folder)
    try:
        if (prepared := _prepared_folder(pointer)) is None:
            pointer.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(pointer.with_suffix(".lock")):  # whoever held it before may have prepared them
                prepared = _prepared_folder(pointer) or _prepare(name, source, folder, pointer)
    except OSError as error:
        raise StorageError(f"cannot prepare {name} in {pointer.parent} (set POINTSEA_CACHE): {error}") from None
    try:
        return unpack(prepared, source, _rules(source))
    except (OSError, ValueError) as error:
        raise StorageError(f"the cache {prepared} is damaged ({error}): delete it and it will be rebuilt") from None


def _prepare(name: str, source: Source, folder: Path, pointer: Path) -> Path:
    """Pack the samples into a folder that is named by its contents, so that files that were only touched share it."""
    scratch, notes = pointer.with_suffix(".partial"), None
    scratch.mkdir(exist_ok=True)  # a killed run may have left it
    try:
        while notes is None:
            progress = with_progress(source.samples(folder), f"Preparing {name}", source.count(folder))
            with suppress(StartAgain), progress as samples:
                notes = pack(samples, source.about(folder), lambda: source.notes(folder), folder, scratch)
        prepared = pointer.with_name(_digest((scratch / "index.json").read_bytes()))
        with FileLock(prepared.with_suffix(".lock")):
            if not prepared.exists():
                scratch.rename(prepared)
        pointer.write_text(prepared.name)  # if it is cut short, it names no folder, and is written again
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    for note in notes:
        _log.warning("%s: %s", name, note)
    return prepared

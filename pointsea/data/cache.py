"""Finds a dataset's source, and prepares it once a machine as arrays that every trial maps into memory."""

import hashlib
import logging
import os
import shutil
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.data.packing import pack, unpack
from pointsea.data.source import Source
from pointsea.data.sources.folder import Folder
from pointsea.data.sources.listing import unwrapped
from pointsea.data.sources.shards import Shards
from pointsea.errors import InputError, StorageError, unknown

_LAYOUT_VERSION = 3

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("POINTSEA_CACHE") or user_cache_path("pointsea"))


def load_dataset(name: str, path: str | Path | None = None) -> Dataset:
    """A registered dataset, or under any other name a folder in any layout that is known."""
    source, folder = locate(name, path)
    try:
        files = [
            (str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for file in source.files(folder)
        ]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    owner = source.family or (name if name in registry.registered("dataset") else None)
    key = repr((_LAYOUT_VERSION, owner, type(source).__qualname__, source.version, str(folder), files))
    prepared = cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:20]
    if not prepared.exists():
        try:
            prepared.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(prepared.with_suffix(".lock")):
                if not prepared.exists():  # another process may have held the lock
                    _prepare(name, source, folder, prepared)
        except OSError as error:
            raise StorageError(f"cannot prepare {name} in {prepared.parent} (set POINTSEA_CACHE): {error}") from None
    try:
        return unpack(prepared, source)
    except (OSError, ValueError) as error:
        raise StorageError(f"the cache {prepared} is damaged ({error}): delete it and it will be rebuilt") from None


def locate(name: str, path: str | Path | None) -> tuple[Source, Path]:
    known = registry.registered("dataset")
    if name not in known and path is None:
        raise InputError(f"{unknown('dataset', name, known)} (For your own data, add --data {name}=FOLDER.)")
    source: Source = registry.load("dataset", name) if name in known else Folder()
    if not source.needs_folder:
        if path is not None:
            raise InputError(
                f"{name} is generated and reads no folder, but {path} was given: name the dataset it holds"
            )
        return source, Path()
    if path is None:
        raise InputError(f"dataset {name} needs --data {source.family or name}=FOLDER. {source.how_to_get}")
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{path} {'is not a folder' if folder.exists() else 'does not exist'}. {source.how_to_get}")
    if name not in known:
        sources = [Shards(), *(registry.load("dataset", other) for other in known)]
        *_, innermost = folders = list(unwrapped(folder))
        return next(
            ((other, own) for own in folders for other in sources if other.recognises(own)), (source, innermost)
        )
    return source, folder


def _prepare(name: str, source: Source, folder: Path, prepared: Path) -> None:
    scratch, console = prepared.with_suffix(".partial"), Console(stderr=True)
    samples = track(
        source.samples(folder),
        f"Preparing {escape(name)}",
        total=source.count(folder),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    scratch.mkdir(exist_ok=True)  # a killed run may have left it
    try:
        pack(samples, source.about(folder), source.notes(folder), scratch)
        scratch.rename(prepared)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    for note in unpack(prepared, source).notes:
        _log.warning("%s: %s", name, note)

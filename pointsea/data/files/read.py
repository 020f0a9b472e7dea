"""Reads a file by its extension, and finds the files in a folder."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from pathlib import Path

import numpy as np

from pointsea.data.files.arrays import load_array, read_npy, read_npz
from pointsea.data.files.cloud import MAX_BYTES, Cloud, Column
from pointsea.data.files.text import read_table, read_text
from pointsea.errors import InputError

_TEXT = (".xyz", ".txt", ".csv", ".tsv", ".asc", ".xyzn", ".xyzrgb", ".pts")
# Imported when needed, as their libraries are slow to load.
_READERS = {f".{kind}": ("meshes", f"read_{kind}") for kind in ("ply", "obj", "off", "stl")}
_READERS |= {".las": ("scans", "read_las"), ".laz": ("scans", "read_las"), ".pcd": ("scans", "read_pcd")}
_READERS |= {".bin": ("scans", "read_kitti")}
SUFFIXES = (*_READERS, ".npy", ".npz", *_TEXT)

_LITTER = ("__macosx", "thumbs.db", "desktop.ini")


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Whatever is wrong with the file becomes an error that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # the libraries raise all kinds on a damaged file
        cause = error if type(error) is ValueError else f"it is damaged ({type(error).__name__}: {error})"
        raise InputError(f"cannot read {path}: {cause}") from None


def contents(path: Path) -> bytes:
    if not 0 < path.stat().st_size <= MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**30} GiB" if path.stat().st_size else "it is empty")
    return path.read_bytes()


def read_cloud(path: str | os.PathLike[str], columns: Sequence[str] = ()) -> Cloud:
    """A point or mesh file. `columns` names those of a table that has no header."""
    path = Path(path)
    suffix = path.suffix.lower()
    with reading(path):
        if suffix not in SUFFIXES:
            path.stat()
            raise ValueError(f"its extension is none of {' '.join(SUFFIXES)}")
        if suffix in _TEXT:
            return read_text(contents(path), columns, counted=suffix == ".pts")
        if suffix not in _READERS:
            return (read_npy if suffix == ".npy" else read_npz)(contents(path), columns)
        module, reader = _READERS[suffix]
        cloud: Cloud = getattr(import_module(f"pointsea.data.files.{module}"), reader)(contents(path))
        return cloud


def read_labels(path: Path, points: int) -> Column:
    """A label a point: a line each in text, an array, or KITTI's binary .label, whose class is the low 16 bits."""
    with reading(path):
        content = contents(path)
        if path.suffix.lower() == ".npy":
            labels = load_array(BytesIO(content), len(content)).reshape(-1)
        elif path.suffix.lower() == ".label" and b"\0" in content:
            if len(content) % 4:
                raise ValueError("it does not hold whole 32-bit labels: is it truncated?")
            labels = np.frombuffer(content, "<u4") & 0xFFFF
        elif not re.search(rb"(?m)^\s*[+-]?\d", content[:4096]):
            labels = np.array(read_lines(path))  # names
        else:
            labels, *others = read_table(content, fewest=1)[1]
            if others:
                raise ValueError(f"it has {len(others) + 1} values a line, not one label")
        if len(labels) != points:
            raise ValueError(f"it has {len(labels):,} labels for {points:,} points")
    return labels


def read_lines(path: Path) -> list[str]:
    with reading(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def visible(folder: Path) -> list[Path]:
    """What is in it, sorted, but for hidden files and operating systems' litter."""
    with reading(folder):
        names = sorted(os.listdir(folder))
    return [folder / name for name in names if not name.startswith((".", "~$")) and name.lower() not in _LITTER]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every visible file below. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return []
    above = *above, real, *real.parents
    return [file for path in visible(folder) for file in (walk(path, above) if path.is_dir() else [path])]


def is_cloud(path: Path) -> bool:
    """By its name alone."""
    return path.suffix.lower() in SUFFIXES and not path.stem.lower().startswith(("readme", "license", "licence"))

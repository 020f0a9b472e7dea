"""Sorts the files of a user's folder, mostly by their names, into clouds with their classes, splits and label files."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath

from pointsea.data.files.read import is_cloud, read_lines, reading, scene_arrays, visible, walk
from pointsea.data.options import OPTION_FILES, OPTIONS, Options
from pointsea.data.source import Split
from pointsea.data.sources.label_table import CLASS, FILE, SPLIT, Row, comparable, is_label_table, read_label_table
from pointsea.errors import InputError
from pointsea.records.outputs import LISTING

_SPLITS: dict[str, Split] = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_LABEL_SUFFIXES = (".label", ".labels", ".lbl", ".seg")
_TABLE_SUFFIXES = (".txt", ".csv", ".npy")
_LABEL_FOLDERS, _POINT_FOLDERS = ("label", "labels", "points_label"), ("points", "clouds", "scans", "velodyne")
_LABEL_STEM = re.compile(r"[._-]labels?$", re.IGNORECASE)
_NEW_IN_EDITION_2 = (".e57", ".ptx")


@dataclass(frozen=True)
class Entry:
    """One cloud of the folder."""

    file: Path
    top_folder: str | None  # its outermost folder that names no split (a class, or a scene), or its table's class
    split: Split | None
    label_file: Path | None
    scene: str = ""  # the path of its folder, without the names of splits
    arrays: tuple[Path, ...] = ()  # the other files of a scene that is a folder of arrays
    columns: Mapping[str, str] = field(default_factory=dict)  # the further cells of its row in the label table


@dataclass(frozen=True)
class Listing:
    """All the files of a folder, by what they are."""

    entries: list[Entry]
    lists: list[Path]  # train.txt and the like
    unread: list[Path]  # neither clouds nor their labels
    classless: list[Path]  # test files beside the class folders, as some benchmarks publish them
    outputs: list[Path]  # what `predict` or `embed` wrote among the data
    tables: Sequence[Path] = ()  # the label tables that were read
    unlisted: Sequence[Path] = ()  # clouds that those do not name, or give no class
    has_table_classes: bool = False
    overruled: Sequence[Path] = ()  # clouds whose class or split those give differently than their folders do


def _is_named_as_labels(path: Path) -> bool:
    """Return whether a file holds labels, going by its extension, its folder's name or the end of its own name."""
    if (suffix := path.suffix.lower()) not in _TABLE_SUFFIXES:
        return suffix in _LABEL_SUFFIXES
    return path.parent.name.lower() in _LABEL_FOLDERS or bool(_LABEL_STEM.search(path.stem))


def _head(file: Path) -> bytes:
    """Return a file's first bytes."""
    with reading(file), file.open("rb") as stream:
        return stream.read(4096)


def _has_one_column(file: Path) -> bool:
    """Return whether an array or a table of text has one value in each row, going by its first bytes."""
    if file.suffix.lower() == ".npy":
        return bool(re.search(rb"'descr': '.*'shape': \(\d+,( 1)?\)", _head(file)))
    return not re.search(rb"\d[ \t,;]+[-+.\d]", _head(file))


def find_label_files(files: list[Path]) -> set[Path]:
    """Return the files that hold labels: by their names or, for a.txt beside a.ply, by having only one column."""
    stems = {file: os.path.splitext(file)[0] for file in files if is_cloud(file)}
    uses = Counter(stems.values())
    doubtful = (file for file, stem in stems.items() if uses[stem] > 1 and file.suffix.lower() in _TABLE_SUFFIXES)
    return {*filter(_is_named_as_labels, files), *filter(_has_one_column, doubtful)}


def unwrapped(folder: Path) -> Iterator[Path]:
    """Yield the folder and then, while it holds only one folder of folders, that one. Unpacking leaves such layers."""
    yield folder
    inside = [path for path in visible(folder) if not os.path.exists(path / "sweep.json")]
    if len(inside) == 1 and inside[0].is_dir() and inside[0].name.lower() not in _SPLITS and not inside[0].is_symlink():
        inner = [path.name.lower() for path in visible(inside[0]) if path.is_dir() or path.name in OPTION_FILES]
        if set(inner) - {*_SPLITS, *_LABEL_FOLDERS, *_POINT_FOLDERS}:
            yield from unwrapped(inside[0])


def _pairing_key(path: Path, folder: Path) -> tuple[str, ...]:
    """Return a file's folders and stem without the words for points or labels, so a cloud's and its labels' agree."""
    inner = [part for part in path.parts[len(folder.parts) : -1] if part.lower() not in _LABEL_FOLDERS + _POINT_FOLDERS]
    return *inner, _LABEL_STEM.sub("", path.stem) if _is_named_as_labels(path) else path.stem


class _Finder:
    """Finds the cloud that a line of a list, or a cell of a table, names."""

    def __init__(self, entries: list[Entry], folder: Path) -> None:
        self._exact: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._loose: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._depth = len(folder.parts)
        self._longest = max(len(entry.file.parts) for entry in entries) - self._depth
        for entry in entries:
            *inner, name = entry.file.parts[self._depth :]
            paths = [(*inner, name), (*inner, entry.file.stem), *([tuple(inner)] if entry.arrays else [])]
            for ending in {path[start:] for path in paths for start in range(len(path))}:
                self._exact[ending].append(entry.file)
                self._loose[tuple(map(comparable, ending))].append(entry.file)

    def find(self, text: str) -> Path:
        """Return the one cloud that the text names. Raises ValueError if it names none, or several.

        It is the end of the cloud's path, with or without the extension, or a longer path that ends in all of the
        cloud's, as one from another machine does. Case counts only if it has to.
        """
        parts = PureWindowsPath(text).parts
        for start in range(max(0, len(parts) - self._longest), len(parts)):
            ending = parts[start:]
            named = self._exact.get(ending) or self._loose.get(tuple(map(comparable, ending)), [])
            whole = [file for file in named if len(file.parts) - self._depth == len(ending)]
            if named := whole if start or whole else named:
                if len(named) > 1:
                    raise ValueError(f"{text!r} names {len(named)} of the clouds")
                return named[0]
        raise ValueError(f"{text!r} names none of the clouds")


def _apply_lists(entries: list[Entry], lists: list[Path], folder: Path) -> list[Entry]:
    """Set the entries' splits from lists such as train.txt, in which each line names a cloud."""
    finder, splits = _Finder(entries, folder), dict[Path, Split]()
    for file in lists:
        split = _SPLITS[file.stem.lower()]
        with reading(file):
            for line in read_lines(file):
                if splits.setdefault(named := finder.find(line), split) != split:
                    raise ValueError(f"{line!r} is in the {splits[named]} list too")
    return [replace(entry, split=splits.get(entry.file, entry.split)) for entry in entries]


def _choose_tables(tables: list[Path], options: Options, folder: Path) -> list[Path]:
    """Return the label tables to read: the only one, the one in dataset.yaml, or one for each split, as train.csv."""
    if options.table is False:
        return []
    if options.table is not None:
        if folder / options.table not in tables:
            raise InputError(
                f"the `table` of {folder / OPTIONS}, {options.table}, is no CSV there with a `{FILE}` column"
            )
        return [folder / options.table]
    if len(tables) > 1 and not all(table.stem.lower() in _SPLITS for table in tables):
        rivals = " and ".join(table.name for table in tables[:2])
        raise InputError(f"both {rivals} could be the label table of {folder}: name one as `table:` in {OPTIONS}")
    return tables


def _table_rows(entries: list[Entry], tables: list[Path], folder: Path) -> dict[Path, Row]:
    """Return the row of each cloud that the tables name. Raises InputError for a row that is wrong or contradicted."""
    finder, rows = _Finder(entries, folder), dict[Path, Row]()
    for table in tables:
        for row in read_label_table(table):
            split = row.cells.get(SPLIT) or (table.stem if table.stem.lower() in _SPLITS else "")
            with reading(f"line {row.line:,} of {table}"):
                if split and split.lower() not in _SPLITS:
                    raise ValueError(f"its split is {split!r}, not train, val or test")
                row.cells[SPLIT] = _SPLITS.get(split.lower(), "")
                named = row.cells.pop(FILE)
                earlier = rows.setdefault(finder.find(named), row)
                for column in (column for column, value in row.cells.items() if earlier.cells.get(column) != value):
                    raise ValueError(f"{named!r} is listed twice, with another {column} on line {earlier.line:,}")
    return rows


def _apply_table(entries: list[Entry], tables: list[Path], rows: dict[Path, Row], has_classes: bool) -> list[Entry]:
    """Return the entries that have a row, with what it says. If any row has a split, those without one train.

    Tables that are named after splits, such as test.csv, leave the files of the other splits as they are.
    """
    applied, has_splits = [], any(row.cells[SPLIT] for row in rows.values())
    covered = {_SPLITS.get(table.stem.lower()) for table in tables}
    for entry in entries:
        if entry.file not in rows:
            applied += [entry] if entry.split and covered.isdisjoint([None, entry.split]) else []
            continue
        cells = dict(rows[entry.file].cells)
        split, label = _SPLITS.get(cells.pop(SPLIT)) or entry.split, cells.pop(CLASS, "")
        entry = replace(entry, split=split or ("train" if has_splits else None), columns=cells)
        if label or not has_classes:
            applied.append(replace(entry, top_folder=label, scene="") if label else entry)
    return applied


def _overruled(entries: list[Entry], rows: dict[Path, Row]) -> list[Path]:
    """Return the clouds that lie in the folder of one of the table's classes, or of a split, but are given another."""
    classes, overruled = {comparable(row.cells.get(CLASS, "")) for row in rows.values()} - {""}, []
    for entry in (entry for entry in entries if entry.file in rows):
        cells, folder = rows[entry.file].cells, comparable(entry.top_folder or "")
        other_class = folder in classes and comparable(cells.get(CLASS, "")) not in (folder, "")
        if other_class or (entry.split and cells[SPLIT] not in (entry.split, "")):
            overruled.append(entry.file)
    return overruled


def is_split_list(file: Path, folder: Path) -> bool:
    """Return whether a file is a list of the folder's files, such as train.txt, and not a cloud of that name."""
    if file.stem.lower() not in _SPLITS or file.suffix.lower() != ".txt" or file.parent != folder:
        return False
    return all(len(re.findall(rb"(?<![\w.])-?\d[\d.]*(?![\w.])", line)) < 3 for line in _head(file).splitlines())


def _apply_patterns(entries: list[Entry], patterns: dict[Split, list[str]], folder: Path) -> list[Entry]:
    """Set the entries' splits from the patterns in dataset.yaml. An entry that still has none becomes training data.

    A pattern may match any run of the parts of a file's path, with or without the extension.
    """
    splits: dict[Path, Split] = {}
    for split, pattern in ((key, text) for key, texts in patterns.items() for text in texts):
        endings = [f"*/{pattern.strip('/')}{ending}" for ending in ("", ".*", "/*")]
        paths = ((entry.file, f"/{entry.file.relative_to(folder).as_posix()}") for entry in entries)
        matched = [file for file, path in paths if any(fnmatchcase(path, ending) for ending in endings)]
        if not matched:
            raise InputError(f"{pattern!r}, in the `splits` of {folder / OPTIONS}, names none of the clouds")
        for file in matched:
            if splits.setdefault(file, split) != split:
                raise InputError(f"the `splits` of {folder / OPTIONS} put {file} in both {splits[file]} and {split}")
    return [replace(entry, split=splits.get(entry.file, entry.split or "train")) for entry in entries]


def find_outputs(files: list[Path], folder: Path) -> set[Path]:
    """Return those of a folder's files that pointsea wrote. If it has no other clouds, they count as data instead."""
    written = set[Path]()
    for above in {above for parent in {file.parent for file in files} for above in (parent, *parent.parents)}:
        if above.is_relative_to(folder) and (above / LISTING).exists():
            with reading(above / LISTING):
                written.update(above / name for name in json.loads((above / LISTING).read_bytes())["sha256"])
    has_others = written and any(is_cloud(file) for file in files if file not in written)
    return written.intersection(files) if has_others else set()


def find_clouds(files: list[Path], folder: Path, extensions: Sequence[str]) -> dict[Path, list[Path]]:
    """Return those of a folder's files that hold points, each with any arrays that hold its fields."""
    arrays = {file: scene_arrays(file) for file in files}
    others = find_label_files(files).union(*arrays.values())
    clouds = [file for file in files if is_cloud(file, extensions) and file not in others]
    return {file: arrays[file] for file in clouds if not (is_split_list(file, folder) or is_label_table(file, folder))}


def list_folder(folder: Path, options: Options, how_to_get: str, rules: int, reads_tables: bool) -> Listing:
    """Sort a folder's files by name and by its label table. Raises InputError if only some have a class or split."""
    files = [file for file in walk(folder) if file.name not in OPTION_FILES or file.parent != folder]
    outputs = find_outputs(files, folder)
    files = [file for file in files if file not in outputs]
    lists = [file for file in files if is_split_list(file, folder)]
    label_files = {_pairing_key(file, folder): file for file in sorted(find_label_files(files))}
    entries, clouds = [], find_clouds(files, folder, options.extensions)
    for file, arrays in clouds.items():
        if rules > 1 or file.suffix.lower() not in _NEW_IN_EDITION_2:
            *inner, stem = _pairing_key(file, folder)
            split = next((_SPLITS[part.lower()] for part in inner or [stem] if part.lower() in _SPLITS), None)
            folders = [part for part in inner if part.lower() not in _SPLITS]
            top_folder, label_file = folders[0] if folders else None, label_files.get((*inner, stem))
            entries.append(Entry(file, top_folder, split, label_file, "/".join(folders), tuple(arrays)))
    if not entries:
        advice = "For tables of text with an extension of your own, add a line such as `extensions: [.dat]`"
        raise InputError(f"{folder} holds no point or mesh files. {how_to_get} {advice} to {OPTIONS}.")
    entries = _apply_lists(entries, lists, folder) if lists else entries
    entries = _apply_patterns(entries, options.splits, folder) if options.splits else entries
    tables = [file for file in files if reads_tables and file not in clouds and is_label_table(file, folder)]
    tables, unlisted, overruled, has_table_classes = _choose_tables(tables, options, folder), [], [], False
    if tables:
        rows = _table_rows(entries, tables, folder)
        has_table_classes = any(row.cells.get(CLASS) for row in rows.values())
        overruled = _overruled(entries, rows)
        entries = _apply_table(entries, tables, rows, has_table_classes)
        unlisted = sorted(clouds.keys() - {entry.file for entry in entries})
    classless = []
    if options.folders != "scenes" and any(entry.top_folder for entry in entries):
        classless = [entry.file for entry in entries if entry.split == "test" and not entry.top_folder]
        entries = [entry for entry in entries if entry.top_folder or entry.split != "test"]
        if stray := next((entry for entry in entries if not entry.top_folder), None):
            raise InputError(f"{stray.file} is in no class folder, but the other files are")
    if any(entry.split for entry in entries) and (stray := next((one for one in entries if not one.split), None)):
        raise InputError(f"{stray.file} is in no split, but the other files are")
    read = {file for entry in entries for file in (entry.file, entry.label_file, *entry.arrays)}
    known = read.union(lists, classless, tables, unlisted)
    unread = [file for file in files if file not in known]
    return Listing(entries, lists, unread, classless, sorted(outputs), tables, unlisted, has_table_classes, overruled)

"""Reads a label table: a CSV with a row for each file, which gives its class, its split, or its fold and group."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pointsea.data.files.names import find_axes
from pointsea.data.files.read import contents, reading

FILE, CLASS, SPLIT = "file", "class", "split"
MAX_TABLE_BYTES = 2**28

_SUFFIXES, _DELIMITERS = (".csv", ".tsv"), ",;\t|"
_SYNONYMS = {FILE: ("filename", "file_name", "filepath", "file_path", "path"), CLASS: ("label", "class_name")}
_BLANKS = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL")  # as R, spreadsheets, pandas and databases write an empty cell


@dataclass(frozen=True)
class Row:
    """One row of a label table: its line's number, and its cells by the names of their columns."""

    line: int
    cells: dict[str, str]


def column_name(text: str) -> str:
    """Return a column's name without regard to case or punctuation.

    >>> column_name(" Patient ID")
    'patient_id'
    """
    return re.sub(r"\W+", "_", comparable(text)).strip("_")


def comparable(text: str) -> str:
    """Return text without regard to case, or to how its accents are encoded, which differs between file systems."""
    return unicodedata.normalize("NFC", text).casefold()


def natural_order(text: str) -> tuple[list[int | str], str]:
    """Return a key that sorts numbers by their values.

    >>> sorted(["fold10", "fold9"], key=natural_order)
    ['fold9', 'fold10']
    """
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,18})", text))], text


def _find_header(text: str) -> tuple[int, str, list[str]] | None:
    """Return the header's line from 0, its delimiter and its names, or None if no line names a `file` column."""
    for number, line in enumerate(text.splitlines() if re.search("(?i)file|path", text) else ()):
        for delimiter in _DELIMITERS:
            names = list(map(column_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
            for name, synonyms in _SYNONYMS.items():
                if name not in names and (synonym := next((other for other in synonyms if other in names), None)):
                    names[names.index(synonym)] = name
            if FILE in names and len(set(names) - {""}) > 1 and None in find_axes(names):
                return number, delimiter, names
    return None


def is_label_table(file: Path, folder: Path) -> bool:
    """Return whether a file lies at the top of the folder, and has a header with a `file` column but no x, y and z."""
    if file.suffix.lower() not in _SUFFIXES or file.parent != folder:
        return False
    with reading(file), file.open("rb") as stream:
        # Without its zero bytes, UTF-16 is recognised too, so that reading it says what is wrong.
        lines = stream.read(4096).replace(b"\0", b"").decode(errors="ignore").splitlines()
    header = _find_header("\n".join(lines))
    # A line such as "File,scan.e57" may stand above points, but then rows of three numbers follow it.
    below = [re.split(r"[\s,;]+", line.strip())[:3] for line in lines[header[0] + 1 :]] if header else []
    has_points = any(sum(bool(re.fullmatch(r"-?\d+\.\d+", cell)) for cell in cells) == 3 for cells in below)
    return header is not None and not has_points


def _one_spelling(rows: list[Row], column: str) -> None:
    """Give values that differ only in case, or as 1 and 1.0 do, their most common spelling. `a` and `A` stay apart."""
    counts = Counter(row.cells[column] for row in rows)
    plain = {value: re.sub(r"^(-?\d+)[.,]0+$", r"\1", "" if value in _BLANKS else value) for value in counts}
    spellings, chosen = dict[str, str](), {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        text = plain[value]
        chosen[value] = spellings.setdefault(comparable(text) if len(text) > 1 else text, text)
    for row in rows:
        row.cells[column] = chosen[row.cells[column]]


def read_label_table(file: Path) -> list[Row]:
    """Return the rows of a file for which `is_label_table` holds. Each has a cell for every column that has a name.

    Lines above the header, blank rows and comments are skipped.

    Raises:
        InputError: The file is not UTF-8, has no rows, or has a row that does not fit its header.
    """
    from pointsea.data.files.text import plain_lines  # it imports pyarrow, which loads slowly

    with reading(file):
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_TABLE_BYTES // 2**20} MiB for a label table")
        try:
            text = plain_lines(contents(file)).decode()
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8: save it as CSV UTF-8") from None
        if (header := _find_header(text[:8192])) is None:
            raise ValueError(f"it has no header with a `{FILE}` column")
        above, delimiter, names = header
        for name in (name for name, count in Counter(names).items() if name and count > 1):
            raise ValueError(f"it has two columns named {name}")
        body = "".join(text.splitlines(keepends=True)[above + 1 :])
        reader, rows = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True), []
        for cells in reader:
            line, cells = above + 1 + reader.line_num, [" ".join(cell.split()) for cell in cells]
            if not any(cells) or cells[0].startswith("# "):
                continue
            if any(cells[len(names) :]):
                raise ValueError(f"line {line:,} has {len(cells)} values, but the header has {len(names)}")
            cells += [""] * (len(names) - len(cells))
            rows.append(Row(line, {name: cell for name, cell in zip(names, cells, strict=False) if name}))
        if not rows:
            raise ValueError("it has no rows below its header")
    for column in rows[0].cells.keys() - {FILE}:
        _one_spelling(rows, column)
    return rows

"""Tables of numbers in text, as people and spreadsheets save them. This finds the dialect, and pyarrow parses."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pointsea.data.files.cloud import XYZ, Cloud, Column, check_count, field_name, name_columns

_SNIFFED_LINES, _ENOUGH_ROWS = 200, 16
_DIGITS = re.compile(r"[0-9]+")
_SPACE, _NEWLINE = b" \n"
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_MARK = r"(#(?!N/A|[A-Z/0]{3,}[!?]|#+[,;\t])|//)"  # of a comment, but not a spreadsheet's #N/A or #DIV/0!
_COMMENT = re.compile(rf"\s*({_MARK}|%)")
_ID = re.compile(r"(point_?)?(id|index|no|nr|number|name)|")


class _Dialect(NamedTuple):
    delimiter: str  # a space stands for any run of spaces and tabs
    numeric: tuple[bool, ...]  # a column

    def split(self, line: str) -> list[str]:
        line = " ".join(line.split()) if self.delimiter == " " else line
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])]


def plain_lines(content: bytes) -> bytes:
    """Without a byte-order mark, and with line feeds alone."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("it is UTF-16: save it as UTF-8")
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\r" not in content:
        return content
    only_pairs = content.count(b"\r") == content.count(b"\r\n")
    return content.translate(None, b"\r") if only_pairs else content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _lines(content: bytes) -> Iterator[tuple[int, int, str]]:
    """Each line that is not blank, with its number and where it starts."""
    number, counted = 1, 0
    for match in re.finditer(rb"[^\n]+", content):
        number, counted = number + content.count(b"\n", counted, match.start()), match.start()
        if (line := match[0][:10_000].decode(errors="replace")).strip(' \t,;"'):
            yield number, match.start(), line


def _without_comment(line: str) -> str:
    return "" if _COMMENT.match(line) else re.sub(rf"\s{_MARK}.*", "", line)


@lru_cache(maxsize=1024)
def _dialect(line: str, fewest: int) -> _Dialect:
    """The first delimiter that gives enough numbers. A comma comes last, since it may be the decimal mark."""
    for delimiter in "; \t,":
        numeric = tuple(bool(_NUMBER.fullmatch(cell)) for cell in _Dialect(delimiter, ()).split(line))
        is_padding = delimiter == " " and re.search(r",\s|\s,\s", line)
        if sum(numeric) >= fewest and not is_padding and (all(numeric) or delimiter != " " or "\t" not in line):
            return _Dialect(delimiter, numeric)
    return _Dialect(" ", ())


def _tidy(body: bytes, delimiter: str) -> bytes:
    """Without comments, empty rows and padding."""
    if any(mark in body for mark in (b"#", b"//", b"%")):
        body = re.sub(rb"(?m)^[ \t]*%.*|(?<![^\s])" + _MARK.encode() + rb".*", b"", body)
    codes = np.frombuffer(b"".join([b"\n", body.replace(b"\t", b" ") if delimiter == " " else body, b"\n"]), np.uint8)
    codes = codes[np.append(True, (codes[1:] != _SPACE) | ((codes[:-1] != _SPACE) & (codes[:-1] != _NEWLINE)))]
    is_trailing = np.append((codes[:-1] == _SPACE) & (codes[1:] == _NEWLINE), False)
    body = (codes[~is_trailing] if is_trailing.any() else codes).tobytes()
    return body if delimiter == " " else re.sub(rb'\n[,;\t "]+(?=\n)', b"\n", body.replace(b', "', b',"'))


def _parse(body: bytes, dialect: _Dialect, decimal: str) -> list[Column]:
    types = {str(n): pa.float64() if numeric else pa.binary() for n, numeric in enumerate(dialect.numeric)}
    table = arrow_csv.read_csv(
        pa.BufferReader(body),
        arrow_csv.ReadOptions(column_names=list(types)),
        arrow_csv.ParseOptions(delimiter=dialect.delimiter),
        arrow_csv.ConvertOptions(column_types=types, decimal_point=decimal, null_values=[]),
    )
    return [
        column.to_numpy() if numeric else np.char.strip(np.char.decode(column.to_numpy().astype(bytes), "utf-8"))
        for column, numeric in zip(table.columns, dialect.numeric, strict=True)
    ]


def _fault(line: str, dialect: _Dialect, decimal: str) -> str | None:
    cells = dialect.split(_without_comment(line))
    if cells and len(cells) != len(dialect.numeric):
        return f"has {len(cells)} values, not {len(dialect.numeric)}"
    for cell, numeric in zip(cells, dialect.numeric, strict=False):
        if numeric and not _NUMBER.fullmatch(cell):
            return f"has {cell[:40]!r} for a number"
        if numeric and ("." if decimal == "," else ",") in cell:
            return f"has {cell[:40]!r}, but other numbers have {decimal!r} as their decimal mark"
    return None


def _decimal_mark(rows: bytes, dialect: _Dialect) -> str:
    if b"," not in rows or (dialect.delimiter == "," and b'"' not in rows):
        return "."
    cells = (cell for *_, line in _lines(rows) for cell in dialect.split(_without_comment(line)))
    return "," if any("," in cell and _NUMBER.fullmatch(cell) for cell in cells) else "."


def read_table(content: bytes, fewest: int = 3) -> tuple[list[list[str]], list[Column]]:
    """The cells of the lines above the data, and its columns. Rows have at least `fewest` numbers."""
    content = plain_lines(content)
    head, votes = [], Counter[_Dialect]()
    for number, start, line in islice(_lines(content), _SNIFFED_LINES):
        # Rows that differ only in their digits are judged once.
        head.append((number, start, line, own := _dialect(_DIGITS.sub("0", _without_comment(line)), fewest)))
        if own.numeric:
            votes[own] += 1
            if votes[own] == _ENOUGH_ROWS:
                break
    if not votes:
        raise ValueError(f"it has no rows of at least {fewest} numbers" if head else "it is empty")
    dialect = max(reversed(votes), key=votes.__getitem__)  # rows lie below titles, so on a tie the later
    first = next(place for place, (*_, own) in enumerate(head) if own == dialect)
    body = content[head[first][1] :]
    decimal = _decimal_mark(body[: 2**16], dialect)
    above = [dialect.split(_COMMENT.sub("", line, 1) if _COMMENT.match(line) else line) for *_, line, _ in head[:first]]
    for (number, _, line, _), row in zip(head, above, strict=False):
        cells = list(filter(None, row))
        if (
            len(cells) > 1
            and 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) > len(cells)
            and not _COMMENT.match(line)
        ):
            raise ValueError(f"line {number} {_fault(line, dialect, decimal) or 'is unlike the other rows'}")

    if all(dialect.numeric):
        with suppress(pa.ArrowInvalid):  # most files need no tidying, which costs more than parsing
            return above, _parse(body, dialect, decimal)
    try:
        return above, _parse(_tidy(body, dialect.delimiter), dialect, decimal)
    except pa.ArrowInvalid as error:
        for number, _, line in _lines(body):
            if fault := _fault(line, dialect, decimal):
                raise ValueError(f"line {number + head[first][0] - 1:,} {fault}") from None
        raise ValueError(str(error)) from None


def read_text(content: bytes, columns: Sequence[str] = (), counted: bool = False) -> Cloud:
    """With `counted`, as in Leica's .pts, each scan of the file may begin with its number of points."""
    counts: list[int] = []
    if counted and re.match(rb"\s*\d+[ \t]*\n", content := plain_lines(content)):
        count_line = re.compile(rb"\n[ \t]*(\d+)[ \t]*(?=\n)")
        counts, content = (
            list(map(int, count_line.findall(b"\n" + content))),
            count_line.sub(b"\n", b"\n" + content)[1:],
        )
        check_count(sum(counts))
    above, values = read_table(content)
    for count in (
        [sum(counts)]
        if counts
        else [int(row[0]) for row in above[-1:] if row and not any(row[1:]) and row[0].isdigit()]
    ):
        check_count(count, len(values[0]))
    if counts and not columns:
        columns = {4: (*XYZ, "intensity"), 7: (*XYZ, "intensity", "red", "green", "blue")}.get(len(values), ())

    is_empty = [own.dtype.kind == "U" and not own.any() for own in values]
    filled = [own for own, empty in zip(values, is_empty, strict=True) if not empty]
    for row in reversed(above):
        if set(map(field_name, row)) >= set(XYZ):
            names = [cell for cell in row if not re.fullmatch(r"[(\[].*[)\]]", cell)]  # `x (m)`, split at its space
            if not any(names[len(values) :]) and all(is_empty[len(names) :]):
                named = zip(names, values, is_empty, strict=False)
                return Cloud.from_columns((name, own) for name, own, empty in named if not empty)
            if field_name(row[0]) == "x" and not columns:
                raise ValueError(f"its header names {len(names)} columns, but its rows have {len(values)}")
    header = next((row for row in above[-1:] if len(row) == len(values) > 3 and not columns), None)
    if header and _ID.fullmatch(field_name(header[0])):
        raise ValueError(f"its header ({', '.join(header)}) does not say which columns are x, y and z")
    return Cloud.from_columns(name_columns(filled, columns))

"""CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. Plain numbers are safe."""
    risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-[\d.]+", value)
    return f"'{value}" if risky else value


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue()

"""How figures and names are written, alike in the terminal, the tables and the report. It imports nothing heavy."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_MOST_NAMED = 10


class Cost(NamedTuple):
    """How one cost of a network is shown: its name, its column's heading, and `number`'s arguments for that unit."""

    name: str
    heading: str
    scale: float
    digits: int


COSTS = {
    "params": Cost("parameters", "params (M)", 1e-6, 3),
    "macs": Cost("multiply-adds", "MACs (M)", 1e-6, 1),
    "latency": Cost("latency", "latency (ms)", 1e3, 2),
}


def number(value: float | None, scale: float, digits: int) -> str:
    """Format a figure times `scale`. One that does not exist, or does not apply, is blank."""
    return "" if value is None or math.isnan(value) else f"{value * scale:.{digits}f}"


def metric_name(metric: str) -> str:
    """Return a metric's name for people to read. Many fields know `class_accuracy` as balanced accuracy."""
    return "class_accuracy (balanced)" if metric == "class_accuracy" else metric


def shortened(text: str) -> str:
    """Cut each JSON object in some settings' text short, as the value of `genotype` may be a whole architecture."""
    return re.sub(r'(\{"[^=]{30})[^=]{10,}\}', r"\1…}", text)


def never_right(classes: Iterable[Mapping[Any, Any]]) -> str:
    """Name the classes whose recall is 0, given each one's `class` and `recall`. If there are none, this is blank."""
    names = [row["class"] for row in classes if row["recall"] == 0]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    listed = f"class{'es' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{more}"
    return f"Never predicted rightly: {listed}" if names else ""

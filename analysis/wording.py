"""How figures and names are written, alike in the terminal, the tables and the report. It imports nothing heavy."""

import math
import re
from typing import NamedTuple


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

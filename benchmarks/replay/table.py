"""The table that searchers are replayed on: configs from auto's space, each with its results at every rung."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from pointsea.records.schema import Dimension, label
from pointsea.records.store import Store
from pointsea.settings import Flat

# Seconds are those of a CPU. `seconds` is all training up to the rung, and `overhead` what the rung cost beside its
# training: validating, and for the first also setting up and any search. A config that diverged has null scores.
SCHEMA = pa.schema(
    [("config", pa.int32()), ("is_start", pa.bool_()), ("changes", pa.string()), ("rung", pa.int8())]
    + [(name, pa.float64()) for name in ("seconds", "overhead", "val_score", "val_loss", "test_score")]
)


class Header(BaseModel):
    """What a table was made from. It is kept in the file's metadata."""

    dataset: str
    fingerprint: str
    synthetic: bool
    """Whether the data is generated, or the scores are made up."""
    metric: str
    sign: int
    """1 if a higher score is better, and -1 if a lower one is."""
    rungs: list[float]
    factor: float
    space: dict[str, Dimension]
    settings: Flat
    """The settings outside the space."""
    starts: list[Flat]
    """Auto's starting settings. They are the table's first configs."""
    starts_left_out: list[Flat]
    """What remains of those without anything that was learned from this dataset."""


def write_table(file, header, rows):
    """Write a table atomically."""
    table, sink = pa.Table.from_pylist(rows, SCHEMA), pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({"header": header.model_dump_json()}), sink, compression="zstd")
    Store(file.parent).write(file.name, sink.getvalue().to_pybytes())


def read_table(file):
    """Return a table's header and its rows."""
    table = pq.read_table(file)
    return Header.model_validate_json(table.schema.metadata[b"header"]), table.to_pylist()


def positions(dimension, values):
    """Return where values lie in a dimension: from 0 to 1 for numbers, and else a whole number for each choice."""
    options = dimension.choices or [dimension.low, dimension.high]
    if not all(type(option) in (int, float) for option in options):
        return np.array([[*map(label, options)].index(label(value)) for value in values], float)
    if dimension.choices:
        return np.array([sorted(options).index(value) for value in values]) / max(1, len(options) - 1)
    scale = np.log if dimension.log else np.asarray
    return (scale(values) - scale(dimension.low)) / np.ptp(scale(options))


class Table:
    """A table's results as arrays of shape [configs, rungs]. Scores are signed, so that higher is better."""

    def __init__(self, file):
        self.header, rows = read_table(file)
        firsts, count = [row for row in rows if row["rung"] == 0], len(self.header.rungs)
        self.changes = [json.loads(row["changes"]) for row in firsts]
        self.is_start = np.array([row["is_start"] for row in firsts])
        self.seconds, overhead, val, self.loss, test = (
            np.array([row[name] for row in rows], float).reshape(-1, count) for name in SCHEMA.names[4:]
        )
        self.val, self.test = self.header.sign * val, self.header.sign * test
        self.cost = np.diff(self.seconds, prepend=0) + overhead  # of going on to each rung from the one before
        self._positions = np.array([self._position(changes) for changes in self.changes])

    def _position(self, point):
        space = self.header.space
        return [positions(space[key], [point[key]])[0] if key in point else np.nan for key in space]

    def nearest(self, point, free, kept=()):
        """Return the config that is nearest to a point, among those where `free` is true.

        The distance is Gower's: each dimension adds at most 1. The settings in `kept` come before all others.
        """
        differences = np.nan_to_num(np.minimum(1, np.abs(self._positions - self._position(point))))
        weights = [1e6 if key in kept else 1 for key in self.header.space]
        return int(np.where(free, differences @ weights, np.inf).argmin())

"""The columns of each exported table. docs/formats.md explains them, and a test keeps the two in step."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from pointsea import __version__
from pointsea.settings import ValueType

TABLE_FORMAT = 1

_TEXT, _INT, _FLOAT, _BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_SETTING_TYPES = {"bool": _BOOL, "int": _INT, "float": _FLOAT, "string": _TEXT, "strings": _TEXT}
_NULLABLE = {_INT: pd.Int64Dtype(), _BOOL: pd.BooleanDtype()}  # plain pandas would turn these to floats or objects


def _columns(*groups: tuple[str, Any]) -> dict[str, Any]:
    """Return each column's type by name, from groups of space-separated names that share a type."""
    return {name: column_type for names, column_type in groups for name in names.split()}


COLUMNS = {
    "trials": _columns(
        ("sweep trial", _TEXT),
        ("config", _INT),
        ("search_id state dataset fold", _TEXT),
        ("synthetic", _BOOL),
        ("task", _TEXT),
        ("seed", _INT),
        ("metric", _TEXT),
        ("val_score test_score test_score_voted discretisation_gap", _FLOAT),
        ("params macs", _INT),
        ("latency search_seconds retrain_seconds", _FLOAT),
        ("genotype model reason", _TEXT),
        ("duplicate", _BOOL),
        ("device", _TEXT),
        ("threads", _INT),
        ("precision_used data_fingerprint versions", _TEXT),
    ),
    "scores": _columns(("sweep trial dataset fold split metric", _TEXT), ("value", _FLOAT)),
    "classes": _columns(
        ("sweep trial dataset fold split class", _TEXT), ("support", _INT), ("precision recall f1 iou", _FLOAT)
    ),
    "predictions": _columns(("sweep trial dataset fold split file truth predicted", _TEXT), ("confidence", _FLOAT)),
    "pooled": _columns(
        ("sweep", _TEXT),
        ("config seed", _INT),
        ("dataset split metric pooling", _TEXT),
        ("value", _FLOAT),
        ("folds", _INT),
        ("fold_mean fold_std fold_min fold_max", _FLOAT),
    ),
    "epochs": _columns(
        ("sweep trial search_id stage", _TEXT),
        ("epoch", _INT),
        ("loss val_score discrete_score seconds", _FLOAT),
        ("architecture", _TEXT),
    ),
    "configs": _columns(
        ("sweep", _TEXT),
        ("config", _INT),
        ("changes state", _TEXT),
        ("val_score test_score test_score_voted params macs latency", _FLOAT),
        ("best pareto controlled", _BOOL),
        ("rung", _INT),
        ("rung_score", _FLOAT),
    ),
    "rungs": _columns(
        ("sweep trial", _TEXT), ("config rung steps", _INT), ("seconds val_score val_loss", _FLOAT), ("final", _BOOL)
    ),
    "ablations": _columns(
        ("table factor value dataset task split metric direction", _TEXT),
        ("synthetic controlled is_base on_request", _BOOL),
        ("mean std", _FLOAT),
        ("n missing", _INT),
        ("ci_low ci_high delta", _FLOAT),
        ("delta_n", _INT),
        ("delta_ci_low delta_ci_high p_value p_holm mean_rank", _FLOAT),
        ("params macs search_seconds retrain_seconds published", _FLOAT),
        ("published_source pooling", _TEXT),
        ("folds", _INT),
        ("fold_mean fold_std fold_min fold_max", _FLOAT),
    ),
    "candidates": _columns(
        ("sweep dataset round piece state reason genotype", _TEXT),
        ("params macs", _INT),
        ("val_score latency seconds", _FLOAT),
    ),
    "predictors": _columns(
        ("sweep dataset piece predictor", _TEXT),
        ("n", _INT),
        ("mse mse_ci_low mse_ci_high variance tau tau_ci_low tau_ci_high", _FLOAT),
    ),
    "slices": _columns(
        ("sweep setting value", _TEXT), ("configs", _INT), ("val_score best_val_score", _FLOAT), ("controlled", _BOOL)
    ),
    "importances": _columns(
        ("sweep setting", _TEXT),
        ("configs", _INT),
        ("importance", _FLOAT),
        ("controlled", _BOOL),
        ("p_holm", _FLOAT),
        ("best_value", _TEXT),
    ),
}


def setting_column(key: str) -> str:
    """Return a setting's column in `trials`. The column `genotype` is taken: it holds the architecture itself."""
    return "genotype_name" if key == "genotype" else key


def json_text(value: object) -> str | None:
    """Return a value as the text of a JSON column. None stays None."""
    return None if value is None else to_json(value).decode()


def frame(
    table: str,
    content: Iterable[Mapping[str, Any]] | dict[str, Any],
    settings: Mapping[str, ValueType] | None = None,
) -> pd.DataFrame:
    """Return one of the tables with exactly its columns and their types. Values that are not given are null.

    Args:
        table: The table's name in `COLUMNS`.
        content: Its rows, or its whole columns by name.
        settings: The types of the settings that get a column too.
    """
    setting_columns = {setting_column(key): _SETTING_TYPES[name] for key, name in (settings or {}).items()}
    schema = pa.schema(COLUMNS[table] | setting_columns)
    arrow = pa.table(content, schema) if isinstance(content, dict) else pa.Table.from_pylist(list(content), schema)
    result: pd.DataFrame = arrow.to_pandas(types_mapper=_NULLABLE.get)
    return result


def to_parquet(table: pd.DataFrame) -> bytes:
    """Return a table as a Parquet file, whose metadata names the format and pointsea's version."""
    types = {"Int64": _INT, "boolean": _BOOL, "float64": _FLOAT}
    schema = pa.schema({name: types.get(str(dtype), _TEXT) for name, dtype in table.dtypes.items()})
    arrow, sink = pa.Table.from_pandas(table, schema, preserve_index=False), pa.BufferOutputStream()
    about = {"pointsea.format": str(TABLE_FORMAT), "pointsea.version": __version__}
    pq.write_table(arrow.replace_schema_metadata(arrow.schema.metadata | about), sink)
    return bytes(sink.getvalue())


def from_parquet(content: bytes) -> pd.DataFrame | None:
    """Return the table in a file that `to_parquet` wrote, or None for any other file."""
    try:
        arrow = pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError):
        return None
    is_ours = b"pointsea.format" in (arrow.schema.metadata or {})
    return arrow.to_pandas(types_mapper=_NULLABLE.get) if is_ours else None

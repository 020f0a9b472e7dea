"""What trials predicted, class by class and cloud by cloud: the tables `classes` and `predictions`.

Each class's scores follow from three totals in a trial's record. So the large details.json is read only for the names
of a dataset's classes, for `predictions`, and for the pictures of the best config.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from pointsea.analysis.merge import Merged, Observation
from pointsea.analysis.schema import frame
from pointsea.confusion import class_scores_of_totals
from pointsea.records.counts import totals_of
from pointsea.records.damage import DamagedFileError, checked_tree, load_intact
from pointsea.records.details import DETAILS, Details, SplitDetails

SPLITS = ("val", "test")
_FILES_AT_ONCE = 64  # limits the memory, and still lets an object store be read in parallel


def class_totals(seen: Observation, split: str) -> NDArray[np.number] | None:
    """Return a complete trial's `Scores.class_totals` on a split, [3, classes], or None if it has none."""
    scores = seen.result.scores.get(split) if seen.result else None
    return totals_of(seen.task, scores) if scores else None


def _stored_details(merged: Merged, trials: Sequence[Observation]) -> list[Details | None]:
    """Read the details.json of some trials of one sweep."""
    store = merged.sweeps[trials[0].sweep].store
    return load_intact(store, [f"{seen.trial.folder}/{DETAILS}" for seen in trials], Details)


def _read_class_names(merged: Merged, seen: Observation) -> list[str]:
    """Read a trial's names of classes. In release 0.1.0, only its model has them. If that is lost, they are numbers."""
    if details := _stored_details(merged, [seen])[0]:
        return details.classes
    count = max((totals.shape[1] for split in SPLITS if (totals := class_totals(seen, split)) is not None), default=0)
    if count and seen.trial.model:
        with suppress(DamagedFileError):
            tree = json.loads(checked_tree(merged.sweeps[seen.sweep].store.read(seen.trial.model) or b""))
            if len(names := tree.get("classes" if seen.task == "classification" else "point_classes", [])) == count:
                return list(names)
    return [str(number) for number in range(count)]


def class_names(merged: Merged, seen: Observation) -> list[str]:
    """Return the names of the classes that a complete trial predicts. They are read once for each sweep and dataset."""
    key = seen.sweep, seen.dataset
    if key not in merged.class_names:
        merged.class_names[key] = _read_class_names(merged, seen)
    return merged.class_names[key]


def details_of(merged: Merged, trials: Sequence[Observation]) -> list[Details | None]:
    """Return the details of some complete trials of one sweep, with None for each that has none.

    A trial of release 0.1.0 gets the confusion matrices from its record, but no single clouds.
    """
    found = _stored_details(merged, trials)
    for place, seen in enumerate(trials):
        if found[place] is None and seen.result and seen.task in ("classification", "scenes"):
            splits = {}
            for split, scores in seen.result.scores.items():
                if split in SPLITS and scores.counts:
                    matrix = np.array(scores.counts, np.int64)
                    cells = np.column_stack([*matrix.nonzero(), matrix[matrix != 0]])
                    splits[split] = SplitDetails(confusion=cells.tolist())
            found[place] = Details(classes=class_names(merged, seen), splits=splits)
    return found


def _identifying_columns(parts: Sequence[tuple[Observation, str]], sizes: Sequence[int]) -> dict[str, Any]:
    """Return the columns that say whose rows these are, given each (trial, split) and its number of rows."""
    rows = [(seen.sweep, seen.trial.plan.id, seen.dataset, seen.data.fold, split) for seen, split in parts]
    repeated = np.repeat(np.arange(len(parts)), sizes)
    columns = zip(("sweep", "trial", "dataset", "fold", "split"), zip(*rows, strict=True), strict=True)
    return {name: pa.array(values, pa.string()).take(repeated) for name, values in columns}


def classes(merged: Merged) -> pd.DataFrame:
    """Return a row for each class on each split of each complete trial, without voting."""
    parts, totals, names = [], [], []
    for seen in merged.observations:
        for split in SPLITS:
            if (of_split := class_totals(seen, split)) is not None:
                parts.append((seen, split))
                totals.append(of_split)
                names += class_names(merged, seen)
    if not parts:
        return frame("classes", [])
    joined = np.concatenate(totals, axis=1)
    scores = {name: pa.array(values, from_pandas=True) for name, values in class_scores_of_totals(joined).items()}
    columns = _identifying_columns(parts, [of_split.shape[1] for of_split in totals])
    return frame("classes", columns | {"class": names, "support": joined[1]} | scores)


def _classifiers_details(merged: Merged) -> Iterator[tuple[Observation, Details]]:
    """Yield the complete trials that may have a class for each cloud, each with its details."""
    for sweep in merged.sweeps:
        complete = [seen for seen in merged.observations if seen.sweep == sweep and seen.result]
        if complete and complete[0].task in ("parts", "scenes"):  # their details are the largest, and have no clouds
            continue
        for start in range(0, len(complete), _FILES_AT_ONCE):
            trials = complete[start : start + _FILES_AT_ONCE]
            for seen, details in zip(trials, _stored_details(merged, trials), strict=True):
                if details:
                    yield seen, details


def predictions(merged: Merged) -> pd.DataFrame:
    """Return a row for each validation and test cloud of each complete trial that gives a cloud one class."""
    parts = []
    chunks: dict[str, list[Any]] = {"file": [], "truth": [], "predicted": [], "confidence": []}
    for seen, details in _classifiers_details(merged):
        names = pa.array([*details.classes, None], pa.string())  # so that -1, for no class, becomes null
        for split, of_split in details.splits.items():
            if clouds := of_split.clouds:
                parts.append((seen, split))
                chunks["file"].append(pa.array(clouds.files, pa.string()))
                chunks["truth"].append(names.take(np.array(clouds.truth, np.int64) % len(names)))
                chunks["predicted"].append(names.take(np.array(clouds.predicted, np.int64)))
                chunks["confidence"].append(pa.array(clouds.confidence, pa.float64()))
    if not parts:
        return frame("predictions", [])
    columns = _identifying_columns(parts, [len(files) for files in chunks["file"]])
    return frame("predictions", columns | {name: pa.chunked_array(of_column) for name, of_column in chunks.items()})

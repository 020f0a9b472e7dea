"""Describes a dataset in a few lines, for the start of a run."""

from collections.abc import Sequence

from pointsea.data.about import About
from pointsea.data.dataset import Dataset
from pointsea.data.files.columns import RULES
from pointsea.data.files.names import COLOURS, XYZ
from pointsea.data.options import OPTIONS


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def nothing_to_learn(dataset: Dataset) -> str | None:
    """Return advice for a dataset that has no classes, labels or normals, and None for any other."""
    about = dataset.about
    if about.classes or dataset.targets is not None or dataset.has_normals:
        return None
    fields = f" (its other fields are {some_of(about.unused, 12)})" if about.unused else ""
    or_field = f"or add `labels: FIELD` to {OPTIONS} for the field that has them{fields}"
    or_table = "list them in a CSV with `file` and `class` columns"
    return f"no labels to learn: put its files in a folder for each class, {or_table}, {or_field}"


def reading_lines(about: About, inputs: Sequence[str]) -> list[str]:
    """Return lines that say how files are read for a network that gets `inputs` beside x, y and z."""
    depths = {None: "", 1: " (colours from 0 to 1)", 8: " (8-bit colours)", 16: " (16-bit colours)"}
    depth = depths[about.colour_depth] if set(inputs) & set(COLOURS) else ""
    labels = f"{len(about.point_classes)} ({some_of(about.point_classes, 8)})" if about.point_classes else ""
    unused = [name for name in dict.fromkeys(about.unused + (about.inputs or [])) if name not in inputs]
    lines = {
        "classes": f"{len(about.classes)} ({some_of(about.classes, 8)})" if about.classes else "",
        "labels": labels + (f", from the field {about.label_field}" if labels and about.label_field else ""),
        "columns": ", ".join(about.columns or about.found_columns),
        "inputs": ", ".join([*XYZ, *inputs]) + depth,
        "unused": some_of(unused, 8),
    }
    return [f"  {key + ':':<9}{text}" for key, text in lines.items() if text]


def summary(name: str, dataset: Dataset, task: str, inputs: Sequence[str], folds: Sequence[Dataset] = ()) -> str:
    """Return the description of a dataset, as a run for `task` with these `inputs` will use it.

    In a cross-validation, `folds` are all the folds, of which `dataset` is one. Each split's sizes are then a range.
    """
    counts = []
    for split, samples in dataset.splits.items():
        was_held_out = len(samples) > 0 and split not in ("train", *dataset.given_splits)
        sizes = [len(each.splits[split]) for each in folds or [dataset]]
        size = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        counts.append(f"{split} {size}{' (carved)' * was_held_out}")
    splits = (f"{len(folds)} folds of " if folds else "") + ", ".join(counts)
    head = f"{name}{' (synthetic)' * dataset.synthetic}: {task} on {len(dataset.names):,} samples; {splits}"
    notes = list(dict.fromkeys(note for each in folds or [dataset] for note in each.notes))
    notes += filter(None, [dataset.leak and f"it has no true validation split: {dataset.leak}"])
    if dataset.about.rules < RULES:
        notes.append("the files are read as release 0.1.0 read them when this run began. A new --out reads them anew")
    return "\n".join([head, *reading_lines(dataset.about, inputs), *(f"  note:    {note}" for note in notes)])

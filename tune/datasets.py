"""Matches the folders that a user gives with the datasets of a sweep, and opens those datasets."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pointsea import registry
from pointsea.data.clouds import Clouds
from pointsea.data.dataset import Dataset
from pointsea.data.folds import CrossValidation, split_by_group
from pointsea.data.sources.cache import load_dataset, refuse_rescaled
from pointsea.data.sources.stored_clouds import is_clouds
from pointsea.data.summary import summary
from pointsea.errors import InputError, unknown
from pointsea.records.schema import DataRecord, Manifest
from pointsea.training.problem import chosen_inputs
from pointsea.tune.spec import Spec

# Folders by dataset name, or one or several entries of the form [NAME=]PATH, as the command line gives them.
DataPaths = Mapping[str, str | os.PathLike[str] | Clouds] | Sequence[str] | str | os.PathLike[str] | Clouds | None
# Datasets and folds with their records, by their keys in `Manifest.data`.
Opened = dict[str, tuple[Dataset, DataRecord]]


def _family(name: str) -> str | None:
    """Return the name that datasets in the same folder share, as `s3dis` for its folds, or None if it is generated."""
    if name not in registry.registered("dataset"):
        return name
    source = registry.load("dataset", name)
    return (source.family or name) if source.needs_folder else None


def _path_text(path: object) -> str:
    if isinstance(path, Clouds):
        return path.location
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"data is a folder of files, not {type(path).__name__}: put arrays in pointsea.Clouds")
    return os.fspath(path)


def _parse_entries(entries: Sequence[str], known: list[str], defaults: list[str]) -> dict[str, str]:
    """Read [NAME=]PATH entries. `defaults` are the datasets that an entry without a name could mean."""
    assigned = {}
    for entry in entries:
        # A name may itself hold "=", so the sweep's own names are matched first.
        name = max((name for name in known if entry.startswith(f"{name}=")), key=len, default=None)
        path = entry.removeprefix(f"{name}=") if name else entry
        if name is None and "=" in entry and "/" not in entry.partition("=")[0] and not os.path.exists(entry):
            raise unknown("dataset in --data", entry.partition("=")[0], known)
        if name is None and len(defaults) > 1:
            choices = " or ".join(defaults)
            raise InputError(f"say which dataset {entry} holds: --data NAME={entry}, where NAME is {choices}")
        if (name := name or defaults[0]) in assigned:
            raise InputError(f"--data gives {name} twice")
        assigned[name] = path
    return assigned


def assign_data(data: DataPaths, names: Sequence[str]) -> dict[str, str]:
    """Return the folder of each dataset in `names` for which `data` gives one, under its own name or its family's."""
    family_of = {name: family for name in names if (family := _family(name))}
    families = list(dict.fromkeys(family_of.values()))
    known = list(dict.fromkeys([*names, *families]))
    if isinstance(data, Mapping):
        assigned = {name: _path_text(path) for name, path in data.items()}
        for name in assigned.keys() - set(known):
            raise unknown("dataset in data", name, known)
    else:
        entries = [] if data is None else data if isinstance(data, list | tuple) else [data]
        assigned = _parse_entries([_path_text(entry) for entry in entries], known, families or known[:1])
    paths = {name: assigned.get(name, assigned.get(family_of.get(name, name))) for name in names}
    return {name: path for name, path in paths.items() if path is not None}


def _record(dataset: Dataset, path: str | None, **splitting: Any) -> DataRecord:
    """Return the record of a dataset that a sweep's manifest keeps. `splitting` has the fields on folds and groups."""
    return DataRecord(
        path=path if path is None or is_clouds(path) else os.path.abspath(os.path.expanduser(path)),
        fingerprint=dataset.fingerprint,
        scales=dataset.scales_fingerprint,
        synthetic=dataset.synthetic,
        held_out="test" if len(dataset.splits["test"]) else "val",
        **{"folds": dataset.folds} | splitting,
    )


def open_data(name: str, path: str | None, spec: Spec, stored: Manifest | None) -> Opened:
    """Open a dataset, and split it as the spec asks. One that is only searched on keeps its own splits.

    Args:
        name: The dataset's name in the spec.
        path: Its folder, unless it is generated.
        spec: The spec, which gives `folds` and `group`.
        stored: The sweep's manifest, if it has begun. The files are then read as they were at that time.

    Returns:
        The dataset or each of its folds, with its record, by its key in `Manifest.data`.

    Raises:
        InputError: The data is wrong, cannot be split in that way, or has been rescaled since the sweep began.
    """
    opened = _split_data(name, path, spec, stored)
    for key, record in stored.data.items() if stored else ():
        if key in opened:
            refuse_rescaled(key, opened[key][0], record)
    return opened


def _split_data(name: str, path: str | None, spec: Spec, stored: Manifest | None) -> Opened:
    folds, group = (spec.folds, spec.group) if name in spec.datasets else (None, None)
    before = stored.data.get(name) if stored and not (folds or group) else None
    dataset = load_dataset(name, path, before.fingerprint if before else None)
    try:
        if folds is None:
            dataset = split_by_group(dataset, group) if group else dataset
            return {name: (dataset, _record(dataset, path, group=group))}
        validation = CrossValidation(dataset, folds, group)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    opened, count, column = {}, len(validation.held_out), folds if isinstance(folds, str) else None
    for label in validation.held_out:
        fold = validation.fold(label)
        record = _record(fold, path, folds=(name, count), fold=label, fold_column=column, group=group)
        opened[f"{name}-fold{label}"] = fold, record
    return opened


def reopen_data(spec: Spec, manifest: Manifest, paths: Mapping[str, str]) -> dict[str, Opened]:
    """Open all the data of a sweep, by the datasets' names. `paths` has the folders of those that have moved."""
    recorded = {record.name(key): record.path for key, record in manifest.data.items()}
    return {name: open_data(name, paths.get(name, path), spec, manifest) for name, path in recorded.items()}


def describe_data(spec: Spec, manifest: Manifest) -> str:
    """Return the description of each dataset of a sweep, once for each choice of inputs among its configs."""
    opened, descriptions = reopen_data(spec, manifest, {}), []
    for settings in spec.probed_settings():
        for name in dict.fromkeys([*spec.datasets, *(name for _, name in spec.stages(settings))]):
            datasets = [dataset for dataset, _ in opened[name].values()]
            inputs = chosen_inputs(settings, registry.load("task", settings.task), name, datasets[0])
            descriptions.append(summary(name, datasets[0], settings.task, inputs, datasets if datasets[1:] else ()))
    return "\n".join(dict.fromkeys(descriptions))

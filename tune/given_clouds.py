"""Fits a spec to the `Clouds` that were given as its data."""

from collections.abc import Mapping
from typing import Any

from pointsea import registry
from pointsea.data.clouds import FOLD, GROUP, Clouds
from pointsea.errors import InputError
from pointsea.tune.datasets import DataPaths, assign_data
from pointsea.tune.spec_file import SpecSource, read_spec


def _among(data: object) -> list[Clouds]:
    return [each for each in (data.values() if isinstance(data, Mapping) else [data]) if isinstance(each, Clouds)]


def overrides_for_clouds(
    source: SpecSource, data: DataPaths, overrides: Mapping[str, Any] | None
) -> Mapping[str, Any] | None:
    """Return the overrides, with `group` and `folds` set to the clouds' own wherever the spec does not set them.

    Raises:
        InputError: Clouds are in the spec itself, or were given the name of a registered dataset.
    """
    if isinstance(source, Mapping) and _among(source.get("data")):
        raise InputError("a spec holds only text and numbers: give Clouds as the argument `data`")
    if not (given := {clouds.location: clouds for clouds in _among(data)}):
        return overrides
    spec = read_spec(source, overrides).spec
    names = dict.fromkeys(name for settings in spec.probed_settings() for _, name in spec.stages(settings))
    assigned = {name: given[path] for name, path in assign_data(data, list(names)).items() if path in given}
    for name in assigned.keys() & set(registry.registered("dataset")):  # tables would take them for that dataset
        raise InputError(f"{name} is a built-in dataset: give your Clouds another name, as in `datasets: [mine]`")
    columns = {column for name in spec.datasets if name in assigned for column in assigned[name].columns}
    unset = {key: column for key, column in (("group", GROUP), ("folds", FOLD)) if getattr(spec, key) is None}
    return {key: column for key, column in unset.items() if column in columns} | dict(overrides or {})

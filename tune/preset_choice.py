"""Chooses the preset of a spec that names none, and lets a preset give way to what the spec states.

Both happen before the spec is checked. Whatever is malformed is passed over here, and `Spec.parse` then reports it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointsea import registry
from pointsea.errors import InputError
from pointsea.settings import Flat, Settings, as_list, as_text, flatten
from pointsea.tune.origins import find_genotype
from pointsea.tune.space import flatten_space
from pointsea.tune.spec import Spec
from pointsea.tune.spec_settings import method_of_genotype

if TYPE_CHECKING:
    from pointsea.spaces.space import Space, Stated  # which imports torch

GENERAL_PRESET: str = Spec.model_fields["preset"].default  # every search space has this one
OWN_DATA_PRESET = "fast"


def _entries(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _stated(raw: Mapping[str, Any]) -> Stated:
    """Return every value that the spec gives each setting, in any section. A range counts as its two ends."""
    stated: dict[str, list[Any]] = defaultdict(list)
    ablate = raw.get("ablate", {})
    rows = [row for factor in ablate.values() if isinstance(factor, Mapping) for row in factor.values()]
    for section in (raw.get("settings", {}), *raw.get("methods", {}).values(), *rows):
        for key, value in flatten(section).items() if isinstance(section, Mapping) else ():
            stated[key].append(value)
    for key, values in ablate.items():
        stated[key] += _entries(values)
    for key, entry in flatten_space(raw.get("space", {})).items():
        is_range = isinstance(entry, Mapping) and "choices" not in entry
        values = entry.get("choices") if isinstance(entry, Mapping) else entry
        stated[key] += [entry.get("low"), entry.get("high")] if is_range else _entries(values)
    return dict(stated)


def _base_method(raw: Mapping[str, Any]) -> object:
    settings = flatten(raw.get("settings", {}))
    implied = method_of_genotype(settings.get("genotype")) or Settings.model_fields["method"].default
    return settings.get("method", implied)


def _task(raw: Mapping[str, Any], defaults: Flat) -> str:
    return str((defaults | flatten(raw.get("settings", {})))["task"])


def default_preset(raw: Mapping[str, Any], defaults: Flat) -> str:
    """Return `fast` for a user's own data, and `cpu` for a built-in dataset or a plug-in's task or search space.

    Args:
        raw: The unchecked spec.
        defaults: The settings that suit its data, `task` among them.
    """
    stated, datasets = _stated(raw), _entries(as_list(raw.get("datasets", Spec.model_fields["datasets"].default)))
    methods = [_base_method(raw), *stated.get("method", ()), *raw.get("methods", {})]
    methods += filter(None, map(method_of_genotype, stated.get("genotype", ())))
    has_preset = registry.is_built_in("task", _task(raw, defaults))
    has_preset &= all(registry.is_built_in("space", name) for name in methods)
    is_own_data = not any(registry.is_built_in("dataset", name) for name in datasets)
    return OWN_DATA_PRESET if has_preset and is_own_data else GENERAL_PRESET


def implied_settings(raw: Mapping[str, Any], defaults: Flat, spec_folder: Path) -> Flat:
    """Return the values that must replace the preset's for what the spec states to work, as its space decides.

    Args:
        raw: The unchecked spec, with its `preset`.
        defaults: The settings that suit its data, `task` among them.
        spec_folder: Where a genotype's file is looked for before the working directory.

    Raises:
        InputError: The spec names an unknown method.
    """
    method, preset, stated = _base_method(raw), str(raw["preset"]), _stated(raw)
    space: Space[Settings] = registry.load("space", method)
    if preset not in space.presets:
        return {}
    genotypes = []
    for name in dict.fromkeys(name for name in map(as_text, stated.get("genotype", ())) if isinstance(name, str)):
        with suppress(InputError):  # it is invalid, or another method's
            genotypes.append(find_genotype(name, str(method), spec_folder))
    values = space.presets[preset] | space.task_presets.get((preset, _task(raw, defaults)), {})
    return space.implied_settings(values, stated, [genotype for genotype in genotypes if genotype])

"""Writes out the settings that a spec gives in short: by a preset, a genotype's name or the rows of an ablation."""

import json
from collections.abc import Mapping
from typing import Any

from pointsea import registry
from pointsea.errors import InputError, unknown
from pointsea.settings import Flat, flatten


def method_of_genotype(name: object) -> str | None:
    """Return the method that has a genotype of this name, if any has."""
    methods = registry.registered("space") if isinstance(name, str) else ()
    return next((method for method in methods if name in registry.load("space", method).named_genotypes), None)


def with_method(settings: Flat) -> Flat:
    """Add the method that the settings imply by naming one of its genotypes."""
    method = None if "method" in settings else method_of_genotype(settings.get("genotype"))
    return settings | {"method": method} if method else settings


def written_out(method: str, preset: str, given: Flat, for_method: Any) -> Flat:
    """Return a method's preset for the task, overlaid with the spec's `settings` and then its entry in `methods`."""
    space = registry.load("space", method)
    if not isinstance(for_method, Mapping):
        raise InputError(f"methods: {method} must hold settings")
    if preset not in space.presets:
        raise unknown("preset", preset, space.presets)
    for_task = space.task_presets.get((preset, str(given["task"])), {})
    return space.presets[preset] | for_task | given | flatten(for_method) | {"method": method}


def shared_settings(given: Flat, method: str) -> Flat:
    """Return the given settings that another method takes over: all that it has too, except those on how to search."""
    known = registry.load("space", method).settings.types().keys() - {"genotype"}
    shared = {key for key in known if key in ("search.dataset", "search.seed") or not key.startswith("search.")}
    return {key: value for key, value in given.items() if key in shared}


def ablation_rows(factor: str, rows: Any, types: Mapping[str, Any]) -> dict[str, Flat]:
    """Read the rows of one factor: a setting with a list of values, or any other name with named rows of settings."""
    if factor in types and isinstance(rows, list) and rows:
        return {json.dumps(value, default=str): with_method({factor: value}) for value in rows}
    if factor not in types and isinstance(rows, list):
        raise unknown("setting in ablate", factor, types)
    if factor in types or not isinstance(rows, Mapping) or not rows:
        needed = "a list of values" if factor in types else "named rows of settings"
        raise InputError(f"ablate: {factor} needs {needed}")
    for name, changes in rows.items():
        if not isinstance(changes or {}, Mapping):
            raise InputError(
                f"ablate: row {name} of {factor} must hold settings. Write a setting's name with dots: retrain.k"
            )
    return {str(name): with_method(flatten(changes or {})) for name, changes in rows.items()}

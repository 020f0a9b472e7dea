"""Reads a spec from YAML or by a built-in's name, and lays the command line's changes over it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointsea.errors import InputError, unknown
from pointsea.settings import Flat, flatten
from pointsea.tune.origins import with_inherited
from pointsea.tune.preset_choice import GENERAL_PRESET, default_preset, implied_settings
from pointsea.tune.space import flatten_space
from pointsea.tune.spec import Spec
from pointsea.yaml_file import read_yaml

SpecSource = str | os.PathLike[str] | Mapping[str, Any]

_BUILT_INS = Path(__file__).with_name("sweeps")


@dataclass(frozen=True)
class NamedSpec:
    """A spec with what is known about where it came from."""

    spec: Spec
    name: str  # the file's name without its suffix, or "sweep" for a dict
    folder: Path  # where genotype files that it names are looked for first
    given: frozenset[str]  # the settings that it states, for any method, as against those that its preset gives


def built_ins() -> list[str]:
    """Return the names of the specs that come with pointsea."""
    return sorted(file.stem for file in _BUILT_INS.glob("*.yaml"))


def read_spec(
    source: SpecSource,
    overrides: Mapping[str, Any] | None = None,
    defaults: Flat | None = None,
    begun_with: str | None = None,
) -> NamedSpec:
    """Read and check a spec, without opening its data.

    Args:
        source: A YAML file, a built-in's name or a dict.
        overrides: Changes by dotted name, as `--set` gives them. A setting that is given here is no longer explored.
        defaults: The settings that suit its data, such as `task`. They apply unless the spec gives others.
        begun_with: The preset of the sweep in the folder, if there is one. If that is `cpu`, which used to be the
            default for all data, a spec that names no preset keeps it.

    Raises:
        InputError: The spec cannot be read or is invalid. The message names what is wrong.

    Example:
        >>> spec = read_spec("quickstart", {"retrain.epochs": 3, "seeds": [0, 1]}).spec
        >>> spec.settings["retrain.epochs"], spec.seeds
        (3, [0, 1])
    """
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"a spec is a file, a built-in's name or a dict, not {type(source).__name__}")
    if not isinstance(overrides, Mapping | None) or not all(isinstance(key, str) for key in overrides or ()):
        raise InputError('overrides must be a dict by name, such as {"retrain.epochs": 20}')
    overrides = dict(overrides or {})
    name, folder, raw = "sweep", Path(), source
    if not isinstance(source, Mapping):
        file = _locate(os.fspath(source), overrides.get("preset"))
        name, folder, raw = file.stem, file.parent, read_yaml(file)
    if not isinstance(raw, Mapping):
        raise InputError(f"{source} must hold keys and values, such as `preset: cpu`")
    raw = {key: value for key, value in raw.items() if value is not None}
    _check_sections(raw)
    raw["data"] = {key: str(folder / Path(str(path)).expanduser()) for key, path in raw.get("data", {}).items()}
    raw = with_overrides(raw, overrides)
    _check_sections(raw)
    raw = with_inherited(raw, folder)
    defaults = {"task": "classification"} | (defaults or {})
    raw = {"preset": begun_with if begun_with == GENERAL_PRESET else default_preset(raw, defaults), **raw}
    spec = Spec.parse(raw, defaults | implied_settings(raw, defaults, folder))
    sections = [raw.get("settings", {}), *raw.get("methods", {}).values()]
    return NamedSpec(spec, name, folder, frozenset(key for section in sections for key in flatten(section)))


def _check_sections(raw: Mapping[str, Any]) -> None:
    for key in ("data", "settings", "methods", "space", "ablate", "resources", "halving", "limits"):
        if not isinstance(raw.get(key, {}), Mapping):
            raise InputError(f"{key} must hold keys and values, not {raw[key]!r}")


def _locate(source: str, preset: object) -> Path:
    """Return the file that `source` names. A built-in's bare name means its form for the preset, or else for `cpu`."""
    file = Path(source).expanduser()
    if os.path.exists(file) and not file.is_dir():
        return file
    for name in (source, f"{source}-{preset}", f"{source}-cpu"):
        if name in built_ins():
            return _BUILT_INS / f"{name}.yaml"
    if os.path.isdir(file):
        raise InputError(f"{source} is a folder, not a spec. To continue a sweep, run `pointsea resume {source}`")
    raise InputError(f"{source} does not exist") if file.suffix else unknown("sweep", source, built_ins())


def with_overrides(raw: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply overrides. Each names a key of the spec, an entry in a section (`resources.gpus`), or a setting."""
    raw |= {"settings": flatten(raw.get("settings", {})), "space": flatten_space(raw.get("space", {}))}
    for key, value in overrides.items():
        section, _, entry = key.partition(".")
        if section not in Spec.model_fields:
            section, entry = "settings", key
        if not entry:
            raw[section] = value
        elif not isinstance(raw.get(section) or {}, Mapping):
            raise InputError(f"{section} has no entry {entry!r}")
        elif section == "settings":
            fixed = flatten({entry: value})
            raw["settings"] = {**(raw["settings"] or {}), **fixed}
            raw["space"] = {name: choices for name, choices in (raw["space"] or {}).items() if name not in fixed}
        elif section == "methods" and "." in entry:
            method, _, name = entry.partition(".")
            earlier = (raw.get(section) or {}).get(method)
            for_method = (flatten(earlier) if isinstance(earlier, Mapping) else {}) | {name: value}
            raw[section] = {**(raw.get(section) or {}), method: for_method}
        else:
            raw[section] = {**(raw.get(section) or {}), entry: value}
    return {key: value for key, value in raw.items() if value is not None}

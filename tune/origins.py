"""Follows the settings that refer to earlier results, `genotype` and `retrain.init`, to what they name."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pointsea import registry
from pointsea.errors import InputError, describe, unknown
from pointsea.records.attempt import latest_attempts
from pointsea.records.damage import checked_tree
from pointsea.records.store import Store
from pointsea.records.sweep import GENOTYPE, MANIFEST, Sweep
from pointsea.settings import Flat, RetrainRecipe, as_text, flatten
from pointsea.tune.space import flatten_space
from pointsea.tune.spec_settings import method_of_genotype
from pointsea.yaml_file import MAX_SPEC_BYTES


def genotype_setting(genotype: object) -> str:
    """Return the value of the setting `genotype` for a name, a path, a dict or a loaded model."""
    from pointsea.models.ensemble import Ensemble  # which imports torch
    from pointsea.models.prediction import TrainedModel

    if isinstance(genotype, TrainedModel):
        members = genotype.members if isinstance(genotype, Ensemble) else [genotype]
        genotype = common_genotype([member.genotype for member in members], "this ensemble")
    if not isinstance(text := as_text(genotype), str):
        raise InputError(f"genotype is a name, a path, a dict or a loaded model, not {type(genotype).__name__}")
    return text


def locate(name: str, spec_folder: Path) -> str | None:
    """Return the URL or the existing path that a setting names: in `spec_folder`, or else in the working directory."""
    if "://" in name:
        return name
    path = Path(name).expanduser()
    return next((str(place) for place in (spec_folder / path, path) if name and os.path.exists(place)), None)


def common_genotype(genotypes: Sequence[Any], what: str) -> Any:
    """Return the genotype that all folds of `what` have, or raise InputError if they differ."""
    if any(genotype != genotypes[0] for genotype in genotypes):
        raise InputError(
            f"the folds of {what} found different genotypes: name one trial's folder, "
            "or use `pointsea retrain`, which gives each fold its own"
        )
    return genotypes[0]


def _file_content(file: str) -> Any:
    """Return the JSON in a genotype's file, or the genotype in a model's."""
    store, name = Store.beside(file)
    is_model = name.endswith(".safetensors")
    if store.is_local and not is_model and os.path.getsize(store.where(name)) > MAX_SPEC_BYTES:
        raise InputError(f"{file} is over {MAX_SPEC_BYTES // 2**20} MiB: is it a genotype?")
    if (content := store.read(name)) is None:
        raise InputError(f"{file} does not exist")
    if not is_model:
        return json.loads(content)
    tree = json.loads(checked_tree(content))
    if not {"genotype", "members"} & tree.keys():
        raise ValueError("it is a checkpoint: give its trial's folder")
    return common_genotype([member["genotype"] for member in tree.get("members", [tree])], file)


def _stored_genotype(location: str) -> Any:
    """Return the unchecked genotype that a file, a trial's folder or a sweep's folder stands for."""
    store = Store(location)
    if not store.is_folder():
        return _file_content(location)
    from pointsea.models.model_file import best_config, model_trials, only_run  # which imports torch

    if store.read(MANIFEST) is not None:
        sweep = Sweep(location)
        if sweep.manifest.samples == 1 and store.read(GENOTYPE) is not None:  # what `search` and `train` leave
            return _file_content(store.where(GENOTYPE))
        return common_genotype([trial.genotype for trial in model_trials(sweep, best_config(sweep))], location)
    names = store.names()
    attempt = latest_attempts(f"./{name}" for name in names).get(".", ".")  # a trial's folder holds attempts
    name = f"{attempt}/{GENOTYPE}".removeprefix("./")
    return _stored_genotype(store.where(name if name in names else only_run(store)))


def _parsed_genotype(name: str, spec_folder: Path) -> Any:
    """Return the unchecked genotype that a setting holds as JSON or refers to, or None if it is neither."""
    is_json = name.lstrip().startswith("{")
    if (location := None if is_json else locate(name, spec_folder)) is None and not is_json:
        return None
    try:
        return (json.loads(name) if location is None else _stored_genotype(location)) or {}
    except InputError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{name:.200} is not a genotype: {error}") from None


def find_genotype(name: str | None, method: str, spec_folder: Path) -> dict[str, Any] | None:
    """Return the genotype that the setting `genotype` names, or None if each trial searches for or draws its own.

    Args:
        name: A built-in name, JSON text, or the path or URL of a JSON file, a model, a trial or a sweep. A sweep
            stands for its best config, with its first dataset and seed.
        method: The search space that the genotype must belong to.
        spec_folder: Where a relative path is looked for before the working directory.

    Raises:
        InputError: There is no such genotype, or it is invalid or another method's.
    """
    if name is None or name == "random":
        return None
    space = registry.load("space", method)
    if name in space.named_genotypes:
        return dict(space.named_genotypes[name])
    owner = method_of_genotype(name)
    parsed = None if owner else _parsed_genotype(name, spec_folder)
    if (owner := owner or _method_in(parsed) or method) != method:
        raise InputError(f"the genotype {name:.200} belongs to the method {owner}, not {method}")
    if parsed is None and (Path(name).suffix or "/" in name):
        raise InputError(f"{name} does not exist")
    if parsed is None:
        raise unknown("genotype", name, [*space.named_genotypes, "random"])
    try:
        return dict(space.read_genotype(parsed))
    except (ValueError, RecursionError) as error:
        reason = describe(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{name:.200} is not a genotype: {reason}") from None


def _method_in(parsed: Any) -> str | None:
    """Return the registered method that an unchecked genotype says it belongs to, if any."""
    method = parsed.get("method") if isinstance(parsed, dict) else None
    return method if isinstance(method, str) and method in registry.registered("space") else None


def locate_init(name: str, spec_folder: Path) -> str:
    """Return where the model of `retrain.init` is, or raise InputError."""
    if (location := locate(name, spec_folder)) is None:
        raise InputError(
            f"retrain.init: {name} does not exist. If the run has begun, its folder has a copy of the model, "
            "and `pointsea resume` continues it"
        )
    return location


def _from_model(name: str, spec_folder: Path) -> Flat:
    """Return the settings that a fine-tuning takes over from its model: the architecture, its sizes and its inputs."""
    from pointsea.models.model_file import load_model  # which imports torch
    from pointsea.models.prediction import input_names

    model = load_model(locate_init(name, spec_folder))
    recipe, flat = model.settings.retrain, model.settings.flat()
    sizes = ["points", *(key for key in type(recipe).model_fields if key not in RetrainRecipe.model_fields)]
    inherited = {"method": flat["method"], "genotype": name, "channels": input_names(model.about)}
    if model.settings.applies("voxel"):
        inherited |= {"voxel": model.about.voxel, "local_ground": model.about.local_ground}
    inherited |= {"align": flat["align"]} if model.settings.applies("align") else {}
    return inherited | {key: value for key, value in flat.items() if key.removeprefix("retrain.") in sizes}


def _first_init(raw: Mapping[str, Any]) -> str | None:
    """Return the first model that an unchecked spec names in its `settings`, its `space` or its `ablate`."""
    explored, ablate = flatten_space(raw.get("space", {})).get("retrain.init"), raw.get("ablate", {})
    explored = explored.get("choices") if isinstance(explored, Mapping) else explored
    rows = [row for factor in ablate.values() if isinstance(factor, Mapping) for row in factor.values()]
    values = [
        flatten(each).get("retrain.init") for each in (raw.get("settings", {}), *rows) if isinstance(each, Mapping)
    ]
    for choices in (explored, ablate.get("retrain.init")):
        values += choices if isinstance(choices, list | tuple) else [choices]
    return next((value for value in map(as_text, values) if isinstance(value, str)), None)


def with_inherited(raw: Mapping[str, Any], spec_folder: Path) -> Mapping[str, Any]:
    """Return an unchecked spec with the settings that follow from its `retrain.init` or `genotype`, unless it has them.

    They hold for the whole sweep, so that a row without `retrain.init` trains the same network from scratch.
    """
    settings, inherited = flatten(raw.get("settings", {})), {}
    genotype = as_text(settings.get("genotype"))
    if (init := _first_init(raw)) is not None:
        inherited = _from_model(init, spec_folder)
    elif isinstance(genotype, str) and genotype != "random" and not method_of_genotype(genotype):
        with suppress(InputError):  # `find_genotype` reports it
            inherited = {"method": method} if (method := _method_in(_parsed_genotype(genotype, spec_folder))) else {}
    explored = flatten_space(raw.get("space", {}))
    inherited = {key: value for key, value in inherited.items() if key not in explored}
    return {**raw, "settings": inherited | settings}

"""Saves a model as one safetensors file, finds the file that a folder stands for, and loads it."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import ValidationError

from pointsea import registry
from pointsea.data.about import About
from pointsea.errors import InputError, describe
from pointsea.models.ensemble import Ensemble
from pointsea.models.outputs import checked_format, naming_output
from pointsea.models.prediction import SweepData, TrainedModel
from pointsea.records.attempt import latest_attempts
from pointsea.records.damage import is_intact
from pointsea.records.schema import FORMAT, Config, check_format
from pointsea.records.store import Location, Store
from pointsea.records.sweep import MANIFEST, MODEL, Sweep, Trial, lost_model
from pointsea.training import machine, tensor_file
from pointsea.training.model import Model

_MOST_NAMED = 5  # the number of runs that a message lists
_SAMPLE_KEYS = "trained_on", "validated_on"


def _tree(model: Model, samples: Mapping[str, Iterable[int]]) -> dict[str, Any]:
    """Return what the file of one network holds."""
    tree = {"format": FORMAT, "settings": model.settings.flat(), "genotype": model.genotype, "dataset": model.dataset}
    tree |= {**model.about.model_dump(), "weights": model.network.state_dict()}
    for field in _SAMPLE_KEYS:
        if (keys := samples.get(field, getattr(model, field, None))) is not None:
            tree[field] = torch.from_numpy(np.unique(np.fromiter(keys, np.uint64)).view(np.int64))
    return tree


def _ensemble_bytes(trees: list[dict[str, Any]]) -> bytes:
    """Return the file of an ensemble: each member's weights, and in `members` the rest of what its own file holds."""
    members = [{key: value for key, value in tree.items() if key != "weights"} for tree in trees]
    return tensor_file.dump({"format": FORMAT, "members": members, "weights": [tree["weights"] for tree in trees]})


def model_bytes(model: Model, **samples: Iterable[int]) -> bytes:
    """Return a model's file. For a new model, give `trained_on` and `validated_on` as `TrainedModel` describes them."""
    if isinstance(model, Ensemble):
        return _ensemble_bytes([_tree(member, {}) for member in model.members])
    return tensor_file.dump(_tree(model, samples))


def model_trials(sweep: Sweep, config: Config, dataset: str | None = None, seed: int | None = None) -> list[Trial]:
    """Return the trials that make up a config's model: one, or one for each fold if the sweep has `folds`.

    They are those of `dataset` and `seed` if the sweep has these, and otherwise those of its first dataset and first
    seed. The best seed's validation score would overstate how good the config is.
    """
    trials = sweep.trials_of(config)
    names = list(map(sweep.dataset_name, trials))
    dataset = dataset if dataset in names else names[0]
    seed = seed if seed in sweep.manifest.spec["seeds"] else trials[0].plan.seed
    return [trial for trial, name in zip(trials, names, strict=True) if name == dataset and trial.plan.seed == seed]


def config_model_bytes(sweep: Sweep, config: Config, dataset: str | None = None) -> bytes:
    """Return the file of a config's model, which is an ensemble if the sweep has `folds`. See `model_trials`.

    Raises:
        InputError: The model of one of its trials is missing or damaged.
    """
    files = []
    for trial in model_trials(sweep, config, dataset):
        if not (trial.model and (content := sweep.store.read(trial.model)) and is_intact(content)):
            raise InputError(f"in {sweep.store.location}, {lost_model(trial)}")
        files.append(content)
    return files[0] if len(files) == 1 else _ensemble_bytes(list(map(tensor_file.parse, files)))


def best_config(sweep: Sweep) -> Config:
    """Return the config that a sweep's folder stands for, or raise InputError if it has none yet."""
    if (config := sweep.best()) is None:
        raise InputError(f"{sweep.store.location} has no complete config with a validation score: give a model file")
    return config


def only_run(store: Store) -> str:
    """Return where to look in a folder that is not a sweep: its own model, a trial's latest, or its only run."""
    names = store.names()
    if MODEL in names:
        return MODEL
    if attempt := latest_attempts(f"trial/{name}" for name in names).get("trial"):
        return f"{attempt.removeprefix('trial/')}/{MODEL}"
    runs = sorted({folder for folder, _, name in (path.partition("/") for path in names) if name in (MODEL, MANIFEST)})
    if not runs:
        raise InputError(f"{store.location} is no sweep folder, and holds no {MODEL}")
    if len(runs) > 1:
        listed = ", ".join(runs[:_MOST_NAMED]) + ", ..." * (len(runs) > _MOST_NAMED)
        raise InputError(f"{store.location} holds {len(runs)} runs ({listed}): name the one to use")
    return runs[0]


class ModelFile(NamedTuple):
    """A model's file as it was found."""

    content: bytes
    location: str  # its path or URL, or for an ensemble that no file holds, its sweep's
    sweep: Sweep | None  # the sweep that stood for it


def find_model(source: Location, dataset: str | None = None) -> ModelFile:
    """Read the model that `source` stands for. A sweep stands for its best config's model on `dataset`."""
    store = Store(source)
    if store.read(MANIFEST) is not None:
        sweep = Sweep(source)
        content = config_model_bytes(sweep, config := best_config(sweep), dataset)
        first, *others = model_trials(sweep, config, dataset)
        return ModelFile(content, store.location if others else store.where(str(first.model)), sweep)
    if store.is_folder():
        return find_model(store.where(only_run(store)), dataset)
    folder, name = Store.beside(source)
    if (stored := folder.read(name)) is None:
        raise InputError(f"{source} does not exist")
    return ModelFile(stored, os.fspath(source), None)


def _build(tree: dict[str, Any]) -> TrainedModel:
    """Build the model that a parsed file describes. Raise ValueError if the file is not an intact model."""
    if "members" in tree:
        check_format(tree["format"])
        members = zip(tree["members"], tree["weights"], strict=True)
        return Ensemble([_build(member | {"weights": weights}) for member, weights in members])
    if "genotype" not in tree:
        raise ValueError("it is a checkpoint, not a model")
    check_format(tree["format"])
    about = About.model_validate({key: tree[key] for key in About.model_fields if key in tree})
    settings = registry.load("space", tree["settings"]["method"]).settings.from_flat(tree["settings"])
    model = TrainedModel(settings, tree["genotype"], tree["dataset"], about)
    # Files of release 0.1.0 have no checksum over types and shapes, and torch would convert a wrong type.
    wanted, stored = (
        {name: tensor_file.layout(tensor) for name, tensor in weights.items()}
        for weights in (model.network.state_dict(), tree["weights"])
    )
    for name in wanted | stored:
        if stored.get(name) != wanted.get(name):
            raise ValueError(f"it is damaged: {name} is {stored.get(name)}, and should be {wanted.get(name)}")
    model.network.load_state_dict(tree["weights"])
    for field in tree.keys() & _SAMPLE_KEYS:
        setattr(model, field, frozenset(tree[field].numpy().view(np.uint64).tolist()))
    return model.eval()


def parse_model(file: ModelFile) -> TrainedModel:
    """Build the model that a file holds, or raise InputError."""
    try:
        # One thread, so that a caller may still fork: OpenMP's threads, once started, would hang its children.
        with machine.borrowed_process(1):
            model = _build(tensor_file.parse(file.content))
    except ValueError as error:
        reason = describe(error) if isinstance(error, ValidationError) else error
        raise InputError(f"cannot load {file.location}: {reason}") from None
    model.source = file.location
    if file.sweep:
        model.sweep_data = SweepData(file.sweep.store.location, file.sweep.manifest.data)
    return model


def save_model(model: TrainedModel, file: Location) -> None:
    """Do the work of `TrainedModel.save`, which describes the arguments and the errors."""
    checked_format(file, "safetensors")
    content = model_bytes(model)
    try:
        parse_model(ModelFile(content, "it again", None))
    except InputError as error:
        raise InputError(f"the model's layers or types were changed, so it is not saved: {error}") from None
    with naming_output(file):
        store, name = Store.beside(file)
        if (present := store.read(name)) is not None and not is_intact(present):
            raise InputError(f"{file} exists and is not a model: move it away, or give another name")
        store.write(name, content)


def load_model(source: Location) -> TrainedModel:
    """Load a trained model. Its file is all that it needs, and loading one cannot run code.

    Args:
        source: A `model.safetensors`, a folder that `train` wrote, a trial's folder, or a sweep's folder, which stands
            for its best config with its first seed. It is a local path, or an `s3://` or `gs://` URL. A run with
            `folds` stands for the `Ensemble` of its folds' models.

    Returns:
        The model in float32, on the CPU and in eval mode. `model.predict(cloud)` labels files or raw arrays, and
        `model(clouds)` runs the bare network.

    Raises:
        InputError: The model is missing or damaged, or the folder holds several runs.
    """
    return parse_model(find_model(source))


def own_copy(model: Location | TrainedModel, dataset: str | None = None) -> TrainedModel:
    """Return a model that may be moved to another device: a copy of the caller's, or one loaded by `find_model`."""
    return deepcopy(model) if isinstance(model, TrainedModel) else parse_model(find_model(model, dataset))

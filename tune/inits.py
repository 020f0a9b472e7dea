"""Reads the models that `retrain.init` names, and checks them against a sweep's settings and data."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.errors import InputError
from pointsea.models.ensemble import Ensemble
from pointsea.models.model_file import find_model, parse_model
from pointsea.models.prediction import TrainedModel, input_names
from pointsea.records.schema import label
from pointsea.settings import RetrainRecipe, Settings
from pointsea.training.machine import borrowed_process
from pointsea.training.model import Model
from pointsea.training.problem import Problem
from pointsea.tune.origins import locate_init

_log = logging.getLogger(__name__)


def _shapes(model: Model) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in model.network.state_dict().items()}


def _check_network(trained: TrainedModel, settings: Settings, genotype: dict[str, Any] | None) -> None:
    """Raise InputError unless these settings build a network that the model's weights fit."""
    if isinstance(trained, Ensemble):
        raise InputError(f"it is an ensemble of {len(trained.members)} folds' models: name one trial's folder")
    if settings.method != trained.settings.method:
        raise InputError(f"its method is {trained.settings.method}, not {settings.method}: leave `method` out")
    if (
        genotype is None
        or registry.load("space", settings.method).adapted_genotype(genotype, trained.settings) != trained.genotype
    ):
        raise InputError(f"its genotype is not {label(settings.genotype):.200}: leave `genotype` out")
    same_task = settings.model_copy(update={"task": trained.settings.task, "metric": trained.settings.metric})
    with borrowed_process(None):
        if _shapes(Model(same_task, trained.genotype, "", trained.about)) == _shapes(trained):
            return
    before, now = trained.settings.retrain.model_dump(mode="json"), settings.retrain.model_dump(mode="json")
    changed = [key for key in now if key not in RetrainRecipe.model_fields and now[key] != before[key]]
    listed = "; ".join(f"retrain.{key} is {label(before[key])}, not {label(now[key])}" for key in changed)
    raise InputError(f"its weights do not fit these sizes ({listed or 'see the settings'}): leave them out")


def _check_data(trained: TrainedModel, settings: Settings, name: str, dataset: Dataset) -> Iterator[str]:
    """Raise InputError unless the model can go on with this dataset, and yield a warning for what may surprise."""
    inputs = input_names(trained.about)
    try:
        problem = Problem.of(settings, name, dataset, torch.device("cpu"))
    except InputError as error:
        raise InputError(f"it takes the inputs {', '.join(['xyz', *inputs])}, but {error}") from None
    old, new = trained.task.framing, problem.task.framing
    if (old.per_point, old.added_channels) != (new.per_point, new.added_channels):
        raise InputError(f"it is for {trained.settings.task}, whose network differs from that for {settings.task}")
    if input_names(problem.dataset.about) != inputs:
        raise InputError(f"it takes the inputs {', '.join(['xyz', *inputs])}: leave `channels` out")
    if problem.dataset.about.local_ground != trained.about.local_ground:
        raise InputError(f"it was trained with local_ground={label(trained.about.local_ground)}: leave that out")
    held_out = [dataset.shape_keys[sample] for split in ("val", "test") for sample in dataset.splits[split]]
    if seen := sum(key in (trained.trained_on or ()) for key in held_out):
        yield f"it was trained on {seen} of the {len(held_out)} held-out samples of {name}, which flatters the scores."


def read_inits(
    probes: Sequence[Settings], genotypes: Mapping[str, Any], datasets: Mapping[str, Dataset], spec_folder: Path
) -> tuple[dict[str, str], dict[str, bytes]]:
    """Read the models that the sweep fine-tunes. Return `Manifest.inits` and `Manifest.init_files`.

    Args:
        probes: The settings at the extremes of the sweep: see `Spec.probes`.
        genotypes: The given genotypes, by the value of `genotype`.
        datasets: The datasets that trials retrain on, by name.
        spec_folder: Where a relative path is looked for before the working directory.

    Raises:
        InputError: A model cannot be read, or conflicts with the settings or with the data.
    """
    names = dict.fromkeys(probe.retrain.init for probe in probes if probe.retrain.init is not None)
    if not names and any(probe.retrain.freeze for probe in probes):
        raise InputError("retrain.freeze keeps the weights of a trained model: name one as retrain.init")
    files = {name: find_model(locate_init(name, spec_folder)) for name in names}
    for name, file in files.items():
        trained, warnings = parse_model(file), list[str]()
        try:
            for settings in (probe for probe in probes if probe.retrain.init == name):
                _check_network(trained, settings, genotypes.get(settings.genotype or ""))
                warnings += (text for entry in datasets.items() for text in _check_data(trained, settings, *entry))
        except InputError as error:
            raise InputError(f"cannot fine-tune {name}: {error}") from None
        for warning in dict.fromkeys(warnings):
            _log.warning("Fine-tuning %s: %s", name, warning)
    copies = {
        name: f"inits/{hashlib.sha256(file.content).hexdigest()[:16]}.safetensors" for name, file in files.items()
    }
    return copies, {copies[name]: file.content for name, file in files.items()}

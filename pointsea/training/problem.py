"""Pairs a task with a dataset, and checks that they and the settings fit together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pointsea import registry
from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.data.files.names import NORMALS, channel_names
from pointsea.data.measures import MEASURES, check_real_sizes, measure_spreads
from pointsea.data.summary import nothing_to_learn
from pointsea.errors import InputError
from pointsea.records.schema import Precision, Stage
from pointsea.settings import Settings
from pointsea.tasks.task import Task

Forward = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Problem:
    """What a network is trained on: a task and a dataset, with the device, the seed and the precision of the run.

    A search space's methods receive one. They should draw all their randomness from `seed`.

    Attributes:
        task: The task, which gives the last layer, the loss and the metrics.
        dataset: The clouds and their splits. `dataset.about.inputs` names the channels that networks get after x, y, z.
        device: Where networks run.
        seed: The seed of the trial or the search.
        precision: `fp32`, or `bf16` to run linear layers in bfloat16.
        cuda_graphs: The setting `cuda_graphs`.
    """

    task: Task
    dataset: Dataset
    device: torch.device
    seed: int = 0
    precision: Precision = "fp32"
    cuda_graphs: bool = False

    @classmethod
    def of(cls, settings: Settings, name: str, dataset: Dataset, device: torch.device, seed: int = 0) -> Self:
        """Return the problem that the settings pose on a dataset.

        Args:
            settings: The trial's settings, of which those on the task, its inputs, augmentation and metric are used.
            name: The dataset's name, for error messages.
            dataset: The prepared dataset.
            device: Where networks will run.
            seed: The seed of every random draw.

        Raises:
            InputError: The dataset lacks something that the task, `channels` or `metric` needs.
        """
        task = task_for(settings, name, dataset)
        chosen = {
            "inputs": chosen_inputs(settings, task, name, dataset),
            "measures": measure_spreads(dataset, chosen_measures(settings, task, name, dataset)),
            "voxel": settings.voxel or dataset.about.voxel,
            "local_ground": settings.local_ground and settings.applies("local_ground"),
            "upright": settings.rotation != "any",
        }
        about = dataset.about.model_copy(update=chosen | task.learn_about(dataset))
        dataset = replace(dataset, about=about, serves_normals=task.uses_normals)
        return cls(task.from_settings(about, settings), dataset, device, seed, cuda_graphs=settings.cuda_graphs)

    def outputs(self, forward: Forward, batch: Batch) -> Tensor:
        """Return `forward(batch)` in float32, computed at this problem's precision. `batch` must be on the device.

        Under `bf16` only linear layers use bfloat16. Neighbours, convolutions and statistics stay in float32.
        """
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            return forward(batch).float()


def task_for(settings: Settings, name: str, dataset: Dataset) -> type[Task]:
    """Return the settings' task class. Raise InputError if the dataset lacks what the settings need."""
    task: type[Task] = registry.load("task", settings.task)
    if lacking := task.lacks(dataset):
        if advice := nothing_to_learn(dataset):
            raise InputError(f"{name} has {advice}")
        hint = f" Its own task is {dataset.about.task}." if dataset.about.task != settings.task else ""
        raise InputError(f"the task {settings.task} needs {lacking}, which {name} does not have.{hint}")
    chosen_inputs(settings, task, name, dataset)
    measures = chosen_measures(settings, task, name, dataset)
    try:
        check_real_sizes(dataset, measures)
        task.from_settings(dataset.about, settings)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return task


def unscorable(task: Task, dataset: Dataset, samples: Ids) -> str | None:
    """Return the reason why these samples can have no score, or None if they can have one."""
    if (reason := task.unscorable(dataset, samples)) or task.score_name() in task.metrics:
        return reason
    kind, slash, name = task.score_name().partition("/")
    truths = map(dataset.point_labels, samples) if task.framing.per_point else [dataset.labels[samples]]
    if slash and not any(task.predicted_classes.index(name) in truth for truth in truths):
        return f"none has the class {name}, which `metric` names"
    if kind == "auc" and len(set(dataset.labels[samples])) < 2:
        return "AUC needs two classes, and they have one"
    return None


def refuse_leaking_validation(name: str, dataset: Dataset, settings: Settings, stage: Stage) -> None:
    """Raise InputError if this stage would be scored on validation samples that are copies of training samples."""
    if dataset.leak and (stage == "search" or not settings.retrain.refit):
        advice = "Give a `genotype`, or set `search.dataset`" if stage == "search" else "Set retrain.refit=true"
        raise InputError(f"{name} can have no true validation score: {dataset.leak}. {advice}")


def chosen_measures(settings: Settings, task: type[Task], name: str, dataset: Dataset) -> list[str]:
    """Return which of `size` and `height` the setting `channels` asks for. A field of that name in the files wins."""
    asked, fields = channel_names(settings.channels or ()), (*dataset.channels, *dataset.about.unused)
    measures = [measure for measure in MEASURES if measure in asked and measure not in fields]
    if measures and not task.framing.gives_measures:
        raise InputError(f"channels: {measures[0]} is for objects. The scenes of {name} keep their size and heights")
    if "height" in measures and settings.rotation == "any":
        raise InputError("channels: with rotation=any no direction is up, so there is no height")
    return measures


def chosen_inputs(settings: Settings, task: type[Task], name: str, dataset: Dataset) -> list[str]:
    """Return the stored channels that a network gets beside x, y and z. Raise InputError if one is lacking."""
    measures = chosen_measures(settings, task, name, dataset)
    asked = [channel for channel in channel_names(settings.channels or ()) if channel not in measures]
    if settings.channels is None:
        asked = [channel for channel in dataset.about.inputs or () if channel not in task.hidden_channels]
    for channel in asked:
        if channel in task.hidden_channels:
            raise InputError(f"channels: {channel} is what the task {settings.task} predicts")
        if channel in dataset.about.unused and channel not in dataset.channels:
            raise InputError(f"channels: to use {channel} of {name}, list it under `channels` in its dataset.yaml")
        if channel not in dataset.channels:
            raise InputError(f"channels: {name} has no {channel}, only {', '.join(['xyz', *dataset.channels])}")
    normals = [channel for channel in NORMALS if channel in asked]
    if settings.channels and 0 < len(normals) < len(NORMALS):
        raise InputError("channels: normals turn with the cloud, so give all of nx, ny and nz, or none")
    return list(dict.fromkeys([*normals, *asked]))

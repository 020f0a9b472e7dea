"""A network together with the settings, the genotype and the description of the data that it was built from."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from pointsea import registry
from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.errors import InputError
from pointsea.settings import Settings
from pointsea.tasks.normals import Normals
from pointsea.tasks.task import Task
from pointsea.training.machine import borrowed_process
from pointsea.training.network import TaskNetwork, turned_for_network, turned_up


class Model(nn.Module):
    """A genotype's network for a task, with all that is needed to build it again. It is an ordinary `nn.Module`.

    This is what a retraining trains. `pointsea.load_model` returns its subclass `TrainedModel`, which adds `predict`.

    Attributes:
        settings: The settings of the trial.
        genotype: The architecture, as in `genotype.json`.
        dataset: The name of the training dataset.
        about: The description of the training data, such as its `classes`, its `inputs` and the axis that is `up`.
        task: The task. `task.channels` is the number of values that each point of an input has.
        network: The search space's network, which has all the weights.
    """

    def __init__(self, settings: Settings, genotype: dict[str, Any], dataset: str, about: About) -> None:
        super().__init__()
        self.settings, self.genotype, self.dataset, self.about = settings, genotype, dataset, about
        self.task: Task = registry.load("task", settings.task).from_settings(about, settings)
        self.network: TaskNetwork = registry.load("space", settings.method).network(genotype, settings, self.task)

    @property
    def classes(self) -> list[str]:
        """The names of the classes that the network tells apart, in the order of its logits."""
        return self.about.point_classes if self.task.framing.per_point else self.about.classes

    def votes(self, asked: int | None) -> int:
        """Return the number of votes `asked` for, or `retrain.votes` if it is None. Below 1, raise InputError."""
        if asked is not None and asked < 1:
            raise InputError(f"votes must be at least 1, not {asked}")
        return asked or self.settings.retrain.votes

    def forward(self, clouds: Batch | Tensor, categories: Tensor | None = None) -> Tensor:
        """Run the bare network on clouds that are already prepared: centred, scaled and with the model's channels.

        Args:
            clouds: A tensor [clouds, points, task.channels], or a packed `Batch` of clouds of any sizes.
            categories: For part segmentation of a tensor, each cloud's index in `about.classes`, as [clouds].

        Returns:
            Logits, unit vectors or normals, as the task has it. They are [clouds, outputs], or for a per-point task
            [clouds, points, outputs]. From a `Batch`, per-point outputs are packed too: [all points, outputs].

        Raises:
            ValueError: `clouds` has the wrong shape, or `categories` is needed and missing.
        """
        if isinstance(clouds, Batch):
            return self._outputs(clouds)
        if clouds.ndim != 3 or clouds.shape[2] != self.task.channels or clouds.numel() == 0:
            raise ValueError(f"clouds must be [clouds, points, {self.task.channels}], not {list(clouds.shape)}")
        count, size, _ = clouds.shape
        if categories is None and self.task.categories > 1:
            raise ValueError("part segmentation needs `categories`: each cloud's place in `model.about.classes`")
        labels = clouds.new_zeros(count, dtype=torch.int64) if categories is None else categories
        batch = Batch(clouds.flatten(0, 1), tuple(size * n for n in range(count + 1)), labels)
        outputs = self._outputs(batch)
        return outputs.unflatten(0, (count, size)) if self.task.framing.per_point else outputs

    def _outputs(self, batch: Batch) -> Tensor:
        """Run the network on clouds the way up that it knows, and turn any normals that it predicts back."""
        outputs: Tensor = self.network(turned_for_network(batch, self.about))
        is_turned = self.about.network_up is not None and isinstance(self.task, Normals)
        return turned_up(outputs, self.about.up) if is_turned else outputs

    def for_task(self, task: str) -> Self:
        """Return a copy on the CPU for another task that has the same layers, as classification and retrieval do."""
        with borrowed_process(None):
            settings = self.settings.model_copy(update={"task": task, "metric": None})
            other = type(self)(settings, self.genotype, self.dataset, self.about)
        other.load_state_dict(self.state_dict())
        return other.train(self.training)

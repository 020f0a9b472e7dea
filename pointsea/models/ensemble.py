"""An ensemble is a model that averages several trained networks, such as those of a cross-validation's folds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import torch
from torch import Tensor, nn

from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.models.prediction import TrainedModel, input_names
from pointsea.tasks.task import Task
from pointsea.training.machine import borrowed_process
from pointsea.training.network import TaskNetwork


def _standards(about: About) -> list[tuple[float, float]]:
    """Return the mean and the deviation that each input after x, y and z is standardised with."""
    return [*(about.spreads.get(name, (0, 1)) for name in about.inputs or ()), *about.measures.values()]


class _Member(nn.Module):
    """One model of an ensemble. It gets inputs that were standardised by `given`, and standardises them its own way."""

    scale: Tensor
    shift: Tensor

    def __init__(self, model: TrainedModel, given: About) -> None:
        super().__init__()
        self.model, self.differs = model, _standards(model.about) != _standards(given)
        scale, shift = torch.ones(model.task.channels), torch.zeros(model.task.channels)
        pairs = zip(_standards(given), _standards(model.about), strict=True)
        for column, ((given_mean, given_deviation), (mean, deviation)) in enumerate(pairs, start=3):
            scale[column], shift[column] = given_deviation / deviation, (given_mean - mean) / deviation
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", shift, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        return self.model(replace(batch, points=batch.points * self.scale + self.shift) if self.differs else batch)


class _Average(TaskNetwork):
    """Runs every member, and combines their outputs into what one network of the task would return."""

    def __init__(self, models: Sequence[TrainedModel]) -> None:
        super().__init__()
        self.members = nn.ModuleList(_Member(model, models[0].about) for model in models)
        self.task, self.gives_vectors = models[0].task, models[0].settings.task == "retrieval"

    def forward(self, batch: Batch) -> Tensor:
        outputs, count = [member(batch) for member in self.members], len(self.members)
        if self.gives_vectors:  # each network has its own axes. Side by side, a dot product is the mean of theirs
            return torch.cat(outputs, -1) / math.sqrt(count)
        if type(self.task).predict is Task.predict:  # logits, whose softmax must be the mean probability
            return torch.stack(outputs).log_softmax(-1).logsumexp(0) - math.log(count)
        return reduce(self.task.add_vote, outputs) / count


class Ensemble(TrainedModel):
    """Several models for the same task and data, used as one. Their architectures may differ.

    Its probabilities are the mean of theirs, and its vectors are theirs side by side. `settings` and `genotype` are
    those of the first.

    Args:
        members: The models. They must agree in their task, their classes and their inputs.

    Raises:
        ValueError: They do not agree.
    """

    def __init__(self, members: Sequence[TrainedModel]) -> None:
        first = members[0]
        kinds = [
            (each.settings.task, each.about.classes, each.classes, input_names(each.about), each.about.local_ground)
            for each in members
        ]
        if any(kind != kinds[0] for kind in kinds):
            raise ValueError("the members of its ensemble differ in their task, their classes or their inputs")
        # A fold's training samples may lack one of a class's parts.
        parts = [sorted(set().union(*known)) for known in zip(*(each.about.parts for each in members), strict=True)]
        with borrowed_process(None):
            about = first.about.model_copy(update={"parts": parts})
            super().__init__(first.settings, first.genotype, first.dataset, about)
            self.network = _Average(members)
        self._members = tuple(members)
        self.trained_on = frozenset[int]().union(*(each.trained_on or () for each in members))
        self.validated_on = frozenset[int]().union(*(each.validated_on or () for each in members))
        self.train(first.training)

    @property
    def members(self) -> tuple[TrainedModel, ...]:
        """The models that it averages, in the order of their folds."""
        return self._members

    def for_task(self, task: str) -> Self:
        return type(self)([member.for_task(task) for member in self.members])

"""The base class of everything that the training loop trains."""

import zlib
from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor, nn

from pointsea.data.batch import Ids
from pointsea.records.schema import EpochResult, Stage
from pointsea.settings import Recipe
from pointsea.training.machine import seed_torch
from pointsea.training.problem import Forward, Problem
from pointsea.training.scoring import quick_score


class Learner(ABC):
    """One stage of training, such as a search or a retraining. The loop runs it, saves it and resumes it.

    A subclass calls this constructor before it builds its networks, so that they always start from the same weights.
    It then sets `steps_per_epoch` and `state`, and implements `step` and `validate`.

    A checkpoint holds only `state` and the position in the training. So a resumed training equals an undisturbed one
    if all that changes is in `state`, and all randomness comes from `random` or follows a `BatchLoader`'s batch,
    which seeds torch.

    Args:
        recipe: The settings of this stage, such as its epochs, batch size and optimiser.
        problem: The task, the dataset, the device and the seed.
        stage: `search` or `retrain`.

    Attributes:
        steps_per_epoch: How many times the loop calls `step` in each epoch.
        state: The modules whose `state_dict` a checkpoint holds, by name: the networks and their optimisers.
        framing: The object that turns the dataset's clouds into inputs of `recipe.points` points.
    """

    steps_per_epoch: int
    state: dict[str, nn.Module]

    def __init__(self, recipe: Recipe, problem: Problem, stage: Stage) -> None:
        self.recipe, self.problem, self.stage = recipe, problem, stage
        self.framing = problem.task.framing(problem.dataset, recipe)
        seed_torch(self.random("initial weights"), problem.device)

    @abstractmethod
    def step(self, epoch: int, step: int) -> Tensor:
        """Learn from one batch.

        Args:
            epoch: The epoch, from 0.
            step: The step within the epoch, from 0.

        Returns:
            The batch's loss, as a detached scalar on the device. Do not read its value, as that waits for a GPU.
        """

    @abstractmethod
    def validate(self) -> EpochResult:
        """Return what to record about the epoch that has just ended, usually with `validation_score`."""

    def random(self, purpose: str, epoch: int = 0, step: int = 0) -> np.random.Generator:
        """Return a new generator that depends only on the problem's seed, the stage and these arguments.

        Args:
            purpose: Any name for what is drawn. Different names give independent numbers.
            epoch: The epoch, for numbers that should differ between epochs.
            step: The step, for numbers that should differ between steps.
        """
        return np.random.default_rng([self.problem.seed, zlib.crc32(f"{self.stage} {purpose}".encode()), epoch, step])

    def training_samples(self, samples: Ids) -> Ids:
        """Return a random share `recipe.subset` of these sample numbers, in a random order."""
        count = max(self.framing.fewest_samples, round(self.recipe.subset * len(samples)))
        return self.random("subset").permutation(samples)[:count]

    def validation_score(self, forward: Forward) -> float | None:
        """Return the task's score on the validation split, or None if nothing there can be scored.

        Args:
            forward: A network in eval mode, or any function from a `Batch` to the task's outputs.
        """
        return quick_score(forward, self.problem, self.framing)

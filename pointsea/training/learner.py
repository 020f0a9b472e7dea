"""What the training loop drives, and the batches it learns from.

Every random draw is a function of (seed, stage, purpose, epoch, step). So a checkpoint's position is its
whole random state, and neither the data's fingerprint nor anything else can shift a draw.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pointsea.data.batch import Batch, Ids
from pointsea.records.schema import EpochResult, Stage
from pointsea.settings import Recipe
from pointsea.training.problem import Forward, Problem
from pointsea.training.scoring import glance


class Learner(ABC):
    steps_per_epoch: int
    state: dict[str, nn.Module]  # all that a checkpoint holds

    def __init__(self, recipe: Recipe, problem: Problem, stage: Stage) -> None:
        """Seeds torch, so that networks built next start from the same weights every time."""
        self.recipe, self.problem, self.stage = recipe, problem, stage
        self.framing = problem.task.framing(problem.dataset, recipe)
        seed_torch(self.random("initial weights"), problem.device)

    @abstractmethod
    def step(self, epoch: int, step: int) -> Tensor:
        """Learn from one batch, and return its loss."""

    @abstractmethod
    def validate(self) -> EpochResult: ...

    def random(self, purpose: str, epoch: int = 0, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.problem.seed, zlib.crc32(f"{self.stage} {purpose}".encode()), epoch, step])

    def training_samples(self, samples: Ids) -> Ids:
        """The recipe's `subset` of them, shuffled."""
        return self.random("subset").permutation(samples)[
            : max(self.framing.fewest_samples, round(self.recipe.subset * len(samples)))
        ]

    def validation_score(self, forward: Forward) -> float:
        return glance(forward, self.problem, self.framing)


def seed_torch(random: np.random.Generator, device: torch.device) -> None:
    seed = int(random.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


class Feed:
    """Shuffled, augmented batches of some samples. A short last batch is left out: one cloud breaks BatchNorm."""

    def __init__(self, learner: Learner, purpose: str, samples: Ids) -> None:
        self._learner, self._purpose, self.samples = learner, purpose, learner.framing.draws(samples)
        self._size = min(learner.recipe.batch, len(self.samples))
        self._epoch, self._order = -1, self.samples
        self.steps = len(self.samples) // self._size

    def micro_batches(self, epoch: int, step: int) -> Iterator[tuple[Batch, float]]:
        """The pieces of one batch, each with its share of it. Seeds torch for the step's dropout."""
        recipe, problem = self._learner.recipe, self._learner.problem
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = self._learner.random(f"{self._purpose} order", epoch).permutation(self.samples)
        samples = self._order[step * self._size : (step + 1) * self._size]
        random = self._learner.random(self._purpose, epoch, step)
        seed_torch(random, problem.device)
        pieces = min(-(-len(samples) // (recipe.micro_batch or len(samples))), len(samples) // 2)
        for piece in np.array_split(samples, pieces):
            batch = self._learner.framing.draw(piece, random).to(problem.device)
            yield problem.task.augment(batch, random), len(piece) / len(samples)

    def backward(self, forward: Forward, epoch: int, step: int, only: Sequence[Tensor] | None = None) -> Tensor:
        """Add one batch's gradient to the parameters, or `only` to some."""
        problem, losses = self._learner.problem, []
        for batch, share in self.micro_batches(epoch, step):
            loss = problem.task.loss(problem.outputs(forward, batch), batch, self._learner.recipe) * share
            torch.autograd.backward(loss, inputs=only)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

"""Builds the training batches of a `Learner`, and runs the forward and backward passes on them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pointsea.data.batch import Batch, Ids
from pointsea.data.framing import Tiles
from pointsea.ops.device import is_gpu
from pointsea.training.balance import class_weights, resample, sampling_chances
from pointsea.training.machine import seed_torch
from pointsea.training.problem import Forward

if TYPE_CHECKING:
    from pointsea.training.learner import Learner

_STEPS_AHEAD = 2


class BatchLoader:
    """Gives shuffled, augmented batches of some samples. A batch depends only on its epoch and its step.

    The task's `balance` is applied here, by how common each class is among these samples.

    On a GPU, and for scenes on any device, a thread builds the next batches while a step runs.

    Args:
        learner: The learner whose problem, recipe and random numbers are used.
        purpose: A name for this loader's random numbers. Loaders with different names draw independently.
        samples: The numbers of the dataset's samples to use.

    Attributes:
        samples: The samples of one epoch. A scene is listed once for each of its tiles.
        steps: The number of batches in an epoch. A short last batch is left out, as one cloud would break BatchNorm.
    """

    def __init__(self, learner: Learner, purpose: str, samples: Ids) -> None:
        self._learner, self._purpose = learner, purpose
        self.samples = learner.framing.epoch_samples(samples)
        self._batch_size = min(learner.recipe.batch, len(self.samples))
        self.steps = len(self.samples) // self._batch_size
        self._shuffled_epoch, self._shuffled = -1, self.samples
        problem, framing = learner.problem, learner.framing
        balance, dataset, per_point = problem.task.balance, problem.dataset, framing.per_point
        self._framing = framing.balanced() if balance == "sampling" else framing
        self._chances = sampling_chances(dataset, self.samples, per_point) if balance == "sampling" else None
        self._weights = class_weights(dataset, samples, per_point) if balance == "weights" else None
        # Another package's code may draw from torch's generator, which the running step is using.
        is_safe = all(
            call.__module__.startswith("pointsea.") for call in (problem.task.augment, framing.training_batch)
        )
        is_worthwhile = is_gpu(problem.device) or isinstance(framing, Tiles)
        self._builder = ThreadPoolExecutor(1, "pointsea-loader") if is_safe and is_worthwhile else None
        self._ahead: dict[tuple[int, int], Future[list[Batch]]] = {}

    def backward(self, forward: Forward, epoch: int, step: int) -> Tensor:
        """Run `forward` on one batch, add the gradients of the task's loss to the parameters, and return the loss.

        Args:
            forward: The network, or any function from a `Batch` to the task's outputs.
            epoch: The epoch, from 0.
            step: The batch within the epoch, from 0.
        """
        return self.backward_on(forward, self.micro_batches(epoch, step))

    def backward_on(self, forward: Forward, micro_batches: Iterable[Batch]) -> Tensor:
        """Do what `backward` does, on the `micro_batches` of a step."""
        problem, losses = self._learner.problem, []
        for batch in micro_batches:
            loss = problem.task.loss(problem.outputs(forward, batch), batch, self._learner.recipe)
            loss = loss if len(batch) == self._batch_size else loss * (len(batch) / self._batch_size)
            loss.backward()
            losses.append(loss.detach())
        return losses[0] if len(losses) == 1 else torch.stack(losses).sum()

    def micro_batches(self, epoch: int, step: int) -> list[Batch]:
        """Seed torch for a step, and return the parts of its batch, on the device."""
        device, random = self._learner.problem.device, self._learner.random(self._purpose, epoch, step)
        seed_torch(random, device)
        micro_batches = self._built_ahead(self._builder, epoch, step) if self._builder else self._build(epoch, step)
        return [batch.to(device) for batch in micro_batches]

    def _built_ahead(self, builder: ThreadPoolExecutor, epoch: int, step: int) -> list[Batch]:
        """Return this step's micro-batches, and start on the next steps'. One step may be asked for many times."""
        wanted = [divmod(epoch * self.steps + step + later, self.steps) for later in range(1 + _STEPS_AHEAD)]
        wanted[1:] = [position for position in wanted[1:] if position[0] < self._learner.recipe.epochs]
        for unwanted in self._ahead.keys() - wanted:
            self._ahead.pop(unwanted).cancel()
        for position in wanted:
            if position not in self._ahead:
                self._ahead[position] = builder.submit(list, self._build(*position))
        return self._ahead[wanted[0]].result()

    def _build(self, epoch: int, step: int) -> Iterator[Batch]:
        """Yield the micro-batches of one step, augmented, on the CPU."""
        learner = self._learner
        if epoch != self._shuffled_epoch:
            order = learner.random(f"{self._purpose} order", epoch)
            if self._chances is None:
                self._shuffled = order.permutation(self.samples)
            else:
                self._shuffled = resample(self.samples, self._chances, order)
            self._shuffled_epoch = epoch
        samples = self._shuffled[step * self._batch_size : (step + 1) * self._batch_size]
        random = learner.random(self._purpose, epoch, step)
        random.integers(2**63)  # the first draw was torch's seed
        count = math.ceil(len(samples) / (learner.recipe.micro_batch or len(samples)))
        for part in np.array_split(samples, min(count, len(samples) // 2)):  # BatchNorm needs two clouds in each
            yield self._weighted(learner.problem.task.augmented(self._framing.training_batch(part, random), random))

    def _weighted(self, batch: Batch) -> Batch:
        """Give each cloud or point the weight of its class, if classes have weights. Unlabelled points get any."""
        if self._weights is None:
            return batch
        truth = batch.targets if self._framing.per_point else batch.labels
        assert truth is not None
        return replace(batch, weights=torch.from_numpy(self._weights[truth.numpy()]))

"""Trains a genotype's network, from scratch or from a trained model's weights, and scores it once at the end."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.data.source import Split
from pointsea.ops.device import Scalar
from pointsea.records.details import Details
from pointsea.records.schema import EpochResult, Result
from pointsea.settings import Settings
from pointsea.training.batch_loader import BatchLoader
from pointsea.training.cost import calibration_clouds, cost_cloud, measure_cost
from pointsea.training.fine_tuning import about_after, copy_weights, freeze_body
from pointsea.training.graphed_step import GraphedStep
from pointsea.training.learner import Learner
from pointsea.training.model import Model
from pointsea.training.norm_warm_up import NormWarmUp
from pointsea.training.optimiser import WeightAverage, WeightOptimiser
from pointsea.training.problem import Problem
from pointsea.training.scoring import Scorer, quick_score_and_loss


class Retraining(Learner):
    """Trains one architecture with the settings under `retrain`.

    Args:
        settings: The trial's settings.
        genotype: The architecture.
        problem: The task, the dataset, the device and the seed.
        dataset_name: The name under which the model records its training data.
        init: The model that `retrain.init` names, whose weights the training starts from.

    Attributes:
        model: The network that is trained.
        details: After `result`, what the network predicted, if its task has classes.
    """

    def __init__(
        self,
        settings: Settings,
        genotype: dict[str, Any],
        problem: Problem,
        dataset_name: str,
        init: Model | None = None,
    ) -> None:
        super().__init__(settings.retrain, problem, "retrain")
        self.refit, self.votes = settings.retrain.refit, settings.retrain.votes
        about = problem.dataset.about if init is None else about_after(init, problem)
        self.model = Model(settings, genotype, dataset_name, about).to(problem.device)
        self.details: Details | None = None
        self._frozen: list[nn.Module] = []
        if init is None:
            self.model.network.calibrate(calibration_clouds(self.framing))
        else:  # its weights were learned with its own calibration, so that is copied with them
            fresh = copy_weights(init, self.model)
            self._frozen = freeze_body(self.model.network, fresh) if settings.retrain.freeze else []
        self._start_training()
        self._norms, self._graphed = NormWarmUp(self.model), GraphedStep(self.model.network, problem)
        splits = problem.dataset.splits
        self.samples = np.concatenate([splits["train"], splits["val"]]) if self.refit else splits["train"]
        self.batches = BatchLoader(self, "weights", self.training_samples(self.samples))
        self.steps_per_epoch = self.batches.steps
        self.weights = WeightOptimiser(self.model, self.recipe, self.steps_per_epoch * self.recipe.epochs)
        self.state = {"model": self.model, "weights": self.weights}
        self.average = None
        if settings.retrain.weight_average:
            self.state["average"] = self.average = WeightAverage(self.model, settings.retrain.weight_average)

    def _start_training(self) -> None:
        """Put the network into training mode, except for its frozen modules."""
        self.model.train()
        for module in self._frozen:
            module.eval()

    def step(self, epoch: int, step: int) -> Tensor:
        if not self.model.training:
            self._start_training()
        done = epoch * self.steps_per_epoch + step
        self.model.network.progress = done / self.weights.total_steps
        momentum, batches = self._norms.set_step(done), self.batches.micro_batches(epoch, step)
        loss = self._graphed(self._learn, batches, self.weights.rate(done), mode=momentum)
        if self.average:
            self.average.update(done)
        return loss

    def _learn(self, batches: Sequence[Batch], lr: Scalar) -> Tensor:
        loss = self.batches.backward_on(self.model, batches)
        self.weights.clipped_step(lr)
        return loss

    def _swap_average(self) -> None:
        if self.average:
            self.average.swap()

    @contextmanager
    def for_scoring(self) -> Iterator[Model]:
        """Yield the model in eval mode, with its averaged weights if it has any. Training can go on afterwards."""
        self._swap_average()
        try:
            yield self.model.eval()
        finally:
            self._swap_average()

    def validate(self) -> EpochResult:
        if self.refit:  # the validation samples are training data, and their score would mislead
            return EpochResult(val_score=None)
        with self.for_scoring() as model:
            return EpochResult(val_score=self.validation_score(model))

    def begin_leg(self, start: int, stop: int) -> None:
        """Run a whole schedule of learning rates from step `start` up to `stop`, whatever `retrain.epochs` is."""
        self.weights.first_step, self.weights.total_steps = start, stop
        self.recipe = self.recipe.model_copy(update={"epochs": math.ceil(stop / self.steps_per_epoch)})

    def rung_scores(self) -> tuple[float | None, float | None]:
        """Return the validation score and loss by which successive halving compares configs."""
        with self.for_scoring() as model:
            return quick_score_and_loss(model, self.problem, self.framing)

    def result(self, final: bool = True) -> Result:
        """End the training: put the averaged weights into `model`, and return its scores and costs. Call it once.

        If `final`, the test split is scored, or validation if there is none. No other code of a trial reads test data.
        """
        self._swap_average()
        scorer = Scorer(model := self.model.eval(), self.problem, self.framing)
        held_out: Split = "test" if len(self.problem.dataset.splits["test"]) else "val"
        if not self.refit and (held_out == "test" or not final):
            scorer.score("val")
        if final:
            scorer.score_fully(held_out, self.votes)
        self.details = scorer.details
        params, macs, latency = measure_cost(model, cost_cloud(self.framing).to(self.problem.device))
        return Result(params=params, macs=macs, latency=latency, scores=scorer.scores)

"""Trains a genotype's network from scratch, and scores it once at the end."""

from typing import Any

import numpy as np
from torch import Tensor

from pointsea.records.schema import EpochResult, Result
from pointsea.settings import Settings
from pointsea.training.cost import measure_cost
from pointsea.training.learner import Feed, Learner
from pointsea.training.model import Model
from pointsea.training.optimiser import WeightOptimiser
from pointsea.training.problem import Problem
from pointsea.training.scoring import score, score_fully


class Retraining(Learner):
    def __init__(self, settings: Settings, genotype: dict[str, Any], problem: Problem, dataset_name: str) -> None:
        super().__init__(settings.retrain, problem, "retrain")
        self.refit, self.votes, splits = settings.retrain.refit, settings.retrain.votes, problem.dataset.splits
        self.model = Model(settings, genotype, dataset_name, problem.dataset.about).to(problem.device)
        samples = np.concatenate([splits["train"], splits["val"][: None if self.refit else 0]])
        self.feed = Feed(self, "weights", self.training_samples(samples))
        self.steps_per_epoch = self.feed.steps
        self.weights = WeightOptimiser(self.model, self.recipe, self.steps_per_epoch * self.recipe.epochs)
        self.state = {"model": self.model, "weights": self.weights}

    def step(self, epoch: int, step: int) -> Tensor:
        if not self.model.training:
            self.model.train()
        loss = self.feed.backward(self.model, epoch, step)
        self.weights.scheduled_step(epoch * self.steps_per_epoch + step)
        return loss

    def validate(self) -> EpochResult:
        # After a refit the validation samples are training data, and their score would mislead.
        return EpochResult(val_score=None if self.refit else self.validation_score(self.model.eval()))

    def result(self) -> Result:
        """The only place where a trial reads its test split. Without one, validation gets the full scoring."""
        arguments, splits = (self.model.eval(), self.problem, self.framing), self.problem.dataset.splits
        scores = {}
        if not self.refit:
            scores = (
                {"val": score(*arguments, "val")[0]}
                if len(splits["test"])
                else score_fully(*arguments, "val", self.votes)
            )
        if len(splits["test"]):
            scores |= score_fully(*arguments, "test", self.votes)
        cloud = self.framing.draw(splits["train"][:1], np.random.default_rng(0))
        params, macs, latency = measure_cost(self.model, cloud.to(self.problem.device))
        return Result(params=params, macs=macs, latency=latency, scores=scores)

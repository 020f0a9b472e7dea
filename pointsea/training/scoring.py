"""Scores a network on a split: plainly, with voting, and on corrupted clouds. The network must be in eval mode."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from pointsea.data.batch import Batch
from pointsea.data.framing import Framing
from pointsea.data.source import Split
from pointsea.records.details import Details, SplitDetails
from pointsea.records.schema import CORRUPTIONS, Corruption, Scores
from pointsea.settings import Rotation
from pointsea.tasks.augmentation import jittered, random_rotations
from pointsea.training.inference import infer, vote, vote_generators
from pointsea.training.problem import Forward, Problem
from pointsea.training.tally import Tally

_MOST_VALIDATION_TILES = 256  # that are scored after an epoch


class Scorer:
    """Scores one network on whole splits, and keeps the results.

    Args:
        forward: The network in eval mode, or any function from a `Batch` to the task's outputs.
        problem: The task and the dataset.
        framing: How clouds become the network's inputs.

    Attributes:
        scores: The scores so far, under keys such as `val`, `test`, `test_voted` and `test_rotated`.
    """

    def __init__(self, forward: Forward, problem: Problem, framing: Framing) -> None:
        self._forward, self._problem, self._framing = forward, problem, framing
        self.scores: dict[str, Scores] = {}
        self._details: dict[str, SplitDetails] = {}

    @property
    def details(self) -> Details | None:
        """What was predicted on each split so far, without voting. It is None if the task predicts no classes."""
        classes = self._problem.task.predicted_classes
        return Details(classes=classes, splits=self._details) if classes else None

    def score(self, split: Split) -> None:
        """Score a split's clouds as they are."""
        self._record(split, self._tallies(split)[0])

    def score_fully(self, split: Split, votes: int) -> None:
        """Score a split's clouds as they are, with this many votes, and after each corruption."""
        tallies = self._tallies(split, votes)
        self._record(split, tallies[0])
        self.scores[f"{split}_voted"] = tallies[-1].scores()
        for corruption in CORRUPTIONS:
            self.scores[f"{split}_{corruption}"] = self._tallies(split, corruption=corruption)[0].scores()

    def _record(self, split: Split, tally: Tally) -> None:
        self.scores[split], dataset = tally.scores(), self._problem.dataset
        if self._problem.task.predicted_classes:
            self._details[split] = tally.details(dataset, dataset.splits[split])

    def _tallies(self, split: Split, votes: int = 1, corruption: Corruption | None = None) -> list[Tally]:
        """Run the network over a split. Return the tally of the first vote and, if there are more, that of them all."""
        problem, voters, random = self._problem, vote_generators(votes), np.random.default_rng(0)
        tallies = [Tally(problem.task, keeps_examples=corruption is None), *([Tally(problem.task)] if voters else [])]
        for whole in self._framing.inference_batches(problem.dataset.splits[split]):
            whole = self._corrupted(whole, corruption, random)
            predictions = infer(self._forward, problem, self._framing, whole, voters, halved=corruption == "dropped")
            for tally, prediction in zip(tallies, predictions, strict=True):
                tally.add(prediction, whole)
        return tallies

    def _corrupted(self, whole: Batch, corruption: Corruption | None, random: np.random.Generator) -> Batch:
        """Return the clouds rotated or jittered. Points are `dropped` later, from each of the network's inputs."""
        task = self._problem.task
        if corruption == "rotated":
            rotation: Rotation = "any" if task.variation.rotation == "any" else "upright"
            return whole.transformed(random_rotations(rotation, len(whole), task.about.up_column, random))
        return jittered(whole, self._framing.jitter, random) if corruption == "jittered" else whole


def _quick_predictions(forward: Forward, problem: Problem, framing: Framing) -> Iterator[tuple[Tensor, Batch]]:
    """Yield the predictions for each batch of the validation samples, with the batch.

    To be quick, per-point tasks do not score every point. They score inputs drawn as in training, always the same ones.
    """
    random, samples = np.random.default_rng(0), problem.dataset.splits["val"]
    draws = framing.epoch_samples(samples)
    if len(draws) > len(samples):
        draws = np.sort(random.permutation(draws)[:_MOST_VALIDATION_TILES])
    for start in range(0, len(draws), framing.batch):
        batch = framing.training_batch(draws[start : start + framing.batch], random)
        yield vote(forward, problem, batch)[0], batch


def quick_score(forward: Forward, problem: Problem, framing: Framing) -> float | None:
    """Return the validation score after an epoch, or None if nothing can be scored."""
    tally = Tally(problem.task)
    for predictions, batch in _quick_predictions(forward, problem, framing):
        tally.add(predictions, batch)
    return tally.metric(problem.task.score_name())


def quick_score_and_loss(forward: Forward, problem: Problem, framing: Framing) -> tuple[float | None, float | None]:
    """Return `quick_score`, and the Brier score of the same predictions, which is None if they are not of classes.

    The Brier score is the mean squared error of the probabilities. Unlike the training loss it means the same for all
    settings, and unlike the cross-entropy it is bounded, so that one confident mistake cannot decide. Unless the score
    is `accuracy`, every class counts equally in it, or it would favour the network that answers the commonest class.
    """
    tally, classes = Tally(problem.task), len(problem.task.predicted_classes)
    totals, counts = np.zeros((2, classes))
    for predictions, batch in _quick_predictions(forward, problem, framing):
        tally.add(predictions, batch)
        truth = batch.targets if framing.per_point else batch.labels
        if classes and truth is not None:
            labelled, truth = predictions[truth >= 0].double(), truth[truth >= 0].long()
            errors = labelled.square().sum(1) - 2 * labelled.gather(1, truth[:, None])[:, 0] + 1
            totals += np.bincount(truth.numpy(), errors.numpy(), classes)
            counts += np.bincount(truth.numpy(), minlength=classes)
    metric, occurs = problem.task.score_name(), counts > 0
    weights = counts[occurs] if metric == "accuracy" else None
    loss = float(np.average(totals[occurs] / counts[occurs], weights=weights)) if occurs.any() else None
    return tally.metric(metric), loss

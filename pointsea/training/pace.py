"""Times the parts of a training on this machine, so that its length can be fitted to a time.

The learner that is timed takes real steps, so it cannot be used for the training itself.
"""

import time
from dataclasses import replace
from itertools import cycle

import numpy as np
import torch

from pointsea.ops.clock import median_seconds
from pointsea.records.schema import CORRUPTIONS
from pointsea.training import machine, tensor_file
from pointsea.training.cost import cost_cloud
from pointsea.training.inference import vote
from pointsea.training.learner import Learner
from pointsea.training.retrain import Retraining
from pointsea.training.scoring import Scorer

MOST_EPOCHS = 2000  # the record of all epochs is written after each, so later epochs would take ever longer
WRITE_SECONDS = 0.01  # to write a checkpoint and a record

_TIMED_STEPS = 3, 200  # the fewest and the most
_PROBE_SECONDS, _LEAST_GAIN = 0.25, 1.2  # how long each number of threads is tried, and by what factor more must win


def faster_threads(fewer: int, more: int) -> int:
    """Return `more` if so many threads now work clearly faster than `fewer`, and otherwise `fewer`.

    Threads wait for each other after every operation. If other programs hold some of the cores, a step on two threads
    can therefore take thirty times as long as on one.
    """
    if more <= fewer:
        return more
    values = torch.ones(2**16 * more)

    def operations(threads: int) -> int:
        with machine.borrowed_process(threads):
            count, end = 0, time.perf_counter() + _PROBE_SECONDS
            while time.perf_counter() < end:
                values.cos_()
                count += 1
        return count

    return more if operations(more) > _LEAST_GAIN * operations(fewer) else fewer


def step_seconds(learner: Learner, timing_seconds: float) -> float:
    """Return the time of one training step, from as many steps as fit in about `timing_seconds`."""
    device, steps = learner.problem.device, cycle(reversed(range(learner.steps_per_epoch)))

    def step() -> None:  # of the last epoch, which is past any warm-up, whose steps may be cheaper
        learner.step(learner.recipe.epochs - 1, next(steps))

    runs = int(np.clip(timing_seconds / median_seconds(step, 1, device), *_TIMED_STEPS))
    return median_seconds(step, runs, device)


def epoch_end_seconds(learner: Learner) -> float:
    """Return the time of the validation and the checkpoint that end each epoch."""

    def end_epoch() -> None:
        learner.validate()
        tensor_file.dump({key: module.state_dict() for key, module in learner.state.items()})

    return median_seconds(end_epoch, 1, learner.problem.device) + WRITE_SECONDS


def scoring_seconds(retraining: Retraining) -> float:
    """Return the time of the scoring that ends a trial, scaled up from that of a few validation samples."""
    problem, framing = retraining.problem, retraining.framing
    sizes, splits = problem.dataset.sizes, problem.dataset.splits
    sizes = sizes if framing.per_point else sizes.clip(max=framing.points)
    few = splits["val"][: 1 + np.searchsorted(sizes[splits["val"]].cumsum(), 2 * framing.batch * framing.points)]
    on_few, model = replace(problem, dataset=replace(problem.dataset, splits={"val": few})), retraining.model.eval()
    vote(model, problem, cost_cloud(framing))  # this compiles the kernels, whose time would else be scaled up too
    started = time.perf_counter()
    Scorer(model, on_few, framing).score("val")
    seconds_a_point = (time.perf_counter() - started) / sizes[few].sum()
    validation, test = sizes[splits["val"]].sum(), sizes[splits["test"]].sum()
    passes = retraining.votes + len(CORRUPTIONS)
    return float(seconds_a_point * (validation + passes * test if test else passes * validation))

"""Trains one leg of a retraining under successive halving: from its last rung, or from the start, to the next.

Each leg has a whole schedule of its own, with a warm-up and a cosine. Configs are therefore compared at the end of a
schedule, and never halfway through a long one, where a high learning rate would make the best of them look bad.
"""

import gc
import time
from collections.abc import Callable, Iterator

import torch

from pointsea.records.attempt import Attempt
from pointsea.records.schema import Run, Rung
from pointsea.training import pace
from pointsea.training.loop import Loop
from pointsea.training.progress import Progress
from pointsea.training.retrain import Retraining
from pointsea.trial.job import Leg

_TIMING_SHARE = 1 / 50  # of a leg's time goes to timing its steps
_SHORTEST_FINAL = 1 / 4  # of the steps so far. A shorter one would only undo what the last schedule's end has gained


def _timed_steps(spare: Retraining, deadline: float, seconds: float | None) -> float:
    """Return how many steps fit in `seconds`, or else, with the scoring, before `deadline`. `spare` is used up."""

    def available() -> float:
        return deadline - time.time() if seconds is None else seconds

    step = pace.step_seconds(spare, _TIMING_SHARE * available())
    if step * spare.steps_per_epoch < available():
        step += pace.epoch_end_seconds(spare) / spare.steps_per_epoch
    closing = pace.scoring_seconds(spare) if seconds is None else 0.0
    return (available() - closing) / step


def _next_stop(leg: Leg, run: Run, steps_per_epoch: int, build: Callable[[], Retraining]) -> int:
    """Choose the step at which the first leg without a stop ends. Only a final training may have no steps."""
    length = leg.lengths[len(run.stops)] if leg.lengths[len(run.stops) :] else None  # the final training has none
    if length and leg.unit == "epochs":
        return int(length) * steps_per_epoch
    done = run.stops[-1] if run.stops else 0
    if not length and time.time() > (leg.deadline or 0):
        return done
    if length and done:
        steps = (length - run.rungs[-1].seconds) * done / run.rungs[-1].seconds
    else:  # there is no pace to go by or, in the final training, there may be more threads than before
        steps = _timed_steps(build(), leg.deadline or 0.0, length)
        if torch.cuda.is_initialized():
            gc.collect()  # the timed retraining is in a reference cycle, and holds memory of the GPU
    if not length and steps < _SHORTEST_FINAL * done:
        return done
    return max(done + 1, min(done + round(steps), pace.MOST_EPOCHS * steps_per_epoch))


def train_leg(
    retraining: Retraining, build: Callable[[], Retraining], leg: Leg, attempt: Attempt, checkpoint_seconds: float
) -> Iterator[Progress]:
    """Train to the end of a leg, and record its `Rung`. If the checkpoint is lost, earlier legs are trained again.

    Args:
        retraining: What to train.
        build: Makes another one like it, for timing.
        leg: How far to train.
        attempt: Where the leg's length, the checkpoints, the epochs and the result are recorded.
        checkpoint_seconds: The time between checkpoints within an epoch.
    """
    if not attempt.run.stops:  # any checkpoint is then that of a lost record, and of an unknown schedule
        attempt.delete_checkpoints()
    loop = Loop(retraining, attempt, checkpoint_seconds)
    for number in range(leg.number + 1):
        if number == len(attempt.run.stops):
            stop = _next_stop(leg, attempt.run, retraining.steps_per_epoch, build)
            attempt.update(stops=[*attempt.run.stops, stop])
        start, stop = [0, *attempt.run.stops][number : number + 2]
        if loop.steps_done < stop:
            retraining.begin_leg(start, stop)
            yield from loop.run(stop)
        if number == len(attempt.run.rungs):
            score, loss = retraining.rung_scores()
            rung = Rung(steps=stop, seconds=loop.seconds, val_score=score, val_loss=loss)
            attempt.update(rungs=[*attempt.run.rungs, rung])
    attempt.update(other_seconds=loop.seconds - attempt.run.seconds)

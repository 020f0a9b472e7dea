"""Runs a network over whole clouds.

A cloud may be larger than the network's input, so its framing covers it with views, each of which is one input. With
voting, the network also sees augmented copies of each view, and its predictions are averaged.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from pointsea.data.batch import Batch
from pointsea.data.framing import Framing, View
from pointsea.training.problem import Forward, Problem

_VOTING_SEED = 0  # so that every trial is scored on the same augmented copies


class DivergedError(ArithmeticError):
    """The loss or the outputs are no longer finite."""

    def __init__(self, what: str) -> None:
        super().__init__(f"training diverged: {what} became NaN or infinite; lower lr or set clip")


def vote_generators(votes: int) -> list[np.random.Generator]:
    """Return a generator for each vote but the first, which sees the cloud unchanged."""
    return [np.random.default_rng([_VOTING_SEED, vote]) for vote in range(1, votes)]


def _halves(views: Iterator[View], both: bool) -> Iterator[View]:
    """Split each view's points at random, and yield the first half, or `both` halves."""
    random = np.random.default_rng(0)
    for view in views:
        halves = np.array_split(random.permutation(len(view.rows)), min(2, len(view.rows)))
        for half in halves if both else halves[:1]:
            yield View(view.cloud, view.rows[half], view.weights[half])


@torch.no_grad()
def vote(forward: Forward, problem: Problem, batch: Batch, voters: Sequence[np.random.Generator] = ()) -> list[Tensor]:
    """Return one batch's predictions on the CPU: those of the first vote and, with `voters`, the mean of all votes."""
    task, batch = problem.task, batch.to(problem.device)
    total = first = task.predict(problem.outputs(forward, batch))
    for random in voters:
        changed = task.augmented(batch, random, voting=True)
        total = task.add_vote(total, task.predict(problem.outputs(forward, changed)))
    if not total.isfinite().all():
        raise DivergedError("the outputs")
    return [first.cpu(), (total / (len(voters) + 1)).cpu()] if voters else [first.cpu()]


def infer(
    forward: Forward,
    problem: Problem,
    framing: Framing,
    whole: Batch,
    voters: Sequence[np.random.Generator] = (),
    halved: bool = False,
) -> list[Tensor]:
    """Return what `vote` does, but for clouds of any size: a row for each cloud of `whole`, or for each of its points.

    A point that is in several views gets their weighted mean. If `halved`, each input has only half of its points.
    """
    source, views, nearest_covered = framing.split_into_views(whole)
    if halved:
        views = _halves(views, both=framing.per_point)
    views = (view.padded(framing.fewest_points) for view in views)
    total_weights = torch.zeros(len(source.points) if framing.per_point else len(source), 1, dtype=torch.float32)
    totals: list[Tensor] = []
    while group := list(islice(views, framing.batch)):
        predictions = vote(forward, problem, framing.inputs(source, group), voters)
        if framing.per_point:
            rows = torch.from_numpy(np.concatenate([view.rows for view in group]))
            weights = torch.from_numpy(np.concatenate([view.weights for view in group], dtype=np.float32))[:, None]
        else:
            rows, weights = torch.tensor([view.cloud for view in group]), total_weights.new_ones(len(group), 1)
        totals = totals or [weights.new_zeros(len(total_weights), prediction.shape[1]) for prediction in predictions]
        total_weights.index_add_(0, rows, weights)
        for total, prediction in zip(totals, predictions, strict=True):
            total.index_add_(0, rows, prediction * weights)
    means = [problem.task.refine(total.div_(total_weights), source, framing.points) for total in totals]
    return means if nearest_covered is None else [mean[torch.from_numpy(nearest_covered)] for mean in means]

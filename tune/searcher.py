"""The decisions of asynchronous successive halving: which config goes on, which is tried next, and which has won.

A *rung* is a length of training at which configs pause and are compared. A config is *promoted* to the next rung as
soon as it is among the best of those that have reached its own, so no worker waits for a rung to fill (ASHA: Li et al.,
"A System for Massively Parallel Hyperparameter Tuning", 2020). New configs come from Optuna's TPE.

Nothing here reads a file or a clock, or keeps any state. A sweep passes in its records, and a replay a stored table.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.trial import TrialState

from pointsea.records.schema import Dimension
from pointsea.settings import Flat
from pointsea.tune import sampling

LATENCY_TOLERANCE = 1.2  # a network must be so many times as fast as another to count as faster: timings are noisy
_LEADERS, _MOST_REDRAWN = 3, 3  # a local proposal is one of so many best configs, with up to so many new settings


@dataclass(frozen=True)
class RungScore:
    """How a config did on validation at one rung.

    Attributes:
        scores: Its value of each score that is an objective, signed so that higher is better.
        loss: A finer measure, for which lower is better, or None if the task has none.
        seconds: The time that its training has taken up to here.
    """

    scores: tuple[float, ...]
    loss: float | None
    seconds: float


@dataclass(frozen=True)
class Entry:
    """All that the searcher knows of one config.

    Attributes:
        changes: Its point of the space.
        rungs: Its results at the rungs that it has reached, in order.
        state: It is `running` from when it is proposed or promoted until it reaches its next rung.
        costs: Those of `params`, `macs` and `latency` that are objectives.
        excess: If it was refused, its largest cost divided by that cost's limit, minus 1.
    """

    changes: Flat
    rungs: Sequence[RungScore] = ()
    state: Literal["running", "paused", "complete", "failed", "refused"] = "running"
    costs: Mapping[str, float] = field(default_factory=dict)
    excess: float = 0.0


History = Mapping[int, Entry]
"""The configs so far, by their numbers."""


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each value's rank within its column, [configs, columns]. The lowest is first, and ties share a rank."""
    values = values.round(12)  # means that agree so far are a tie
    columns = zip(values.T, np.sort(values, axis=0).T, strict=True)
    sums = [np.searchsorted(ordered, of) + np.searchsorted(ordered, of, "right") for of, ordered in columns]
    return np.stack(sums, axis=1) / 2


def _by_fronts(places: NDArray[np.float64], costs: NDArray[np.float64], tolerances: NDArray[np.float64]) -> list[int]:
    """Order configs front by front, and within a Pareto front so that any first few are spread over all of it.

    Args:
        places: Each config's rank by each score, [configs, scores]. The rows are sorted, with the best first.
        costs: Their costs, [configs, costs].
        tolerances: For each cost, the ratio up to which two values count as equal.
    """
    no_worse = (places[:, None] <= places).all(-1) & (costs[:, None] <= costs * tolerances).all(-1)
    dominates = np.triu(no_worse, 1)
    points = np.concatenate([places, _ranks(costs)], axis=1) if costs.size else places
    order, left = list[int](), np.ones(len(places), bool)
    while left.any():
        front = np.flatnonzero(left & ~dominates[left].any(0))
        left[front], distances = False, np.full(len(front), np.inf)
        for _ in front:  # the farthest from those taken so far is next
            order.append(int(front[place := distances.argmax()]))
            distances = np.minimum(distances, np.abs(points[front] - points[order[-1]]).sum(-1))
            distances[place] = -1
    return order


@dataclass(frozen=True)
class Searcher:
    """Decides what a free worker does: train a `promotion` if there is one, and else the first new one of `proposals`.

    Attributes:
        space: The settings to explore.
        rungs: The length of training by each rung, rising, in seconds or in epochs.
        factor: One in so many configs of a rung is promoted.
        base: The settings outside the space, which a dimension's `when` may name.
        try_first: The points, whole or in part, of the first configs.
        sampler: `tpe`, or else the proposals are random.
        seed: The seed of the proposals.
        startup: How many configs must have a result before TPE uses them.
        loss_weight: Within a rung, configs are sorted by their rank by score plus this times their rank by loss. On a
            small validation set, scores tie, or differ by the luck of one sample.
        local_share: With `tpe`, the share of proposals that are a leading config with a few settings drawn again. A
            short sweep over many settings has too few results for a model of them all.

    Example:
        >>> searcher = Searcher({"retrain.k": Dimension(low=4, high=20)}, rungs=[5, 15])
        >>> scores = {8: 0.6, 12: 0.8, 16: 0.7}
        >>> paused = [Entry({"retrain.k": k}, [RungScore((score,), None, 5)], "paused") for k, score in scores.items()]
        >>> searcher.promotion(dict(enumerate(paused)))
        1
    """

    space: Mapping[str, Dimension]
    rungs: Sequence[float]
    factor: float = 3
    base: Flat = field(default_factory=dict)
    try_first: Sequence[Flat] = ()
    sampler: str = "tpe"
    seed: int = 0
    startup: int = 8
    loss_weight: float = 0.5
    local_share: float = 0.5

    def standings(self, history: History, rung: int) -> list[int]:
        """Return the configs that have reached a rung, counted from 0, the best first. Failed ones are left out."""
        numbers = [n for n, entry in history.items() if len(entry.rungs) > rung and entry.state != "failed"]
        if not numbers:
            return []
        results = [history[number].rungs[rung] for number in numbers]
        places = by_score = _ranks(-np.array([result.scores for result in results], float))
        if all(result.loss is not None for result in results):
            places = by_score + self.loss_weight * _ranks(np.array([[result.loss] for result in results], float))
        names = sorted(history[numbers[0]].costs)
        costs = np.array([[history[number].costs[name] for name in names] for number in numbers], float)
        exact = [column for name, column in zip(names, costs.T, strict=True) if name != "latency"]
        order = np.lexsort([np.array(numbers), *exact, by_score.sum(1), places.sum(1)])  # the last key comes first
        if names or places.shape[1] > 1:
            tolerances = np.array([LATENCY_TOLERANCE if name == "latency" else 1.0 for name in names])
            order = order[_by_fronts(places[order], costs[order], tolerances)]
        return [numbers[place] for place in order]

    def ranking(self, history: History) -> list[int]:
        """Return the configs that have a result, the best first: by their highest rung, then by standing there."""
        from_the_top = reversed(range(len(self.rungs)))
        return list(dict.fromkeys(number for rung in from_the_top for number in self.standings(history, rung)))

    def winner(self, history: History) -> int | None:
        """Return the best config of the highest rung that any has reached, or None if none has a result."""
        return next(iter(self.ranking(history)), None)

    def promotion(self, history: History, seconds_left: float = math.inf, more_to_come: bool = True) -> int | None:
        """Return a paused config that should train on to its next rung, if there is one. Higher rungs come first.

        Args:
            history: The configs so far.
            seconds_left: No config is promoted whose training would, at its own pace, take longer than this.
            more_to_come: Whether further configs will be tried. If not, the best of a rung that no other config can
                still reach goes on, however few are in it.
        """
        lowest_open = min(
            (len(entry.rungs) for entry in history.values() if entry.state == "running"), default=math.inf
        )
        for rung in reversed(range(len(self.rungs) - 1)):
            standings = self.standings(history, rung)
            is_closed = not more_to_come and rung < lowest_open
            for number in standings[: max(int(len(standings) / self.factor), int(is_closed))]:
                entry = history[number]
                seconds = entry.rungs[rung].seconds * (self.rungs[rung + 1] / self.rungs[rung] - 1)
                if entry.state == "paused" and len(entry.rungs) == rung + 1 and seconds <= seconds_left:
                    return number
        return None

    def proposals(self, history: History, number: int, from_try_first: bool = True) -> Iterator[Flat]:
        """Yield candidates for a new config without end, of which the caller takes the first that is new.

        TPE needs only an order, and gets that of `ranking`. So the first rung tells it where the poor configs are, and
        the higher ones which of the good are best. Failed and refused configs come last.

        Args:
            history: The configs so far.
            number: The new config's number, which seeds the draws.
            from_try_first: Whether the candidates keep the values of that entry of `try_first`, if there is one.
        """
        fixed = self.try_first[number] if from_try_first and number < len(self.try_first) else {}
        informed, ranking = (sampling.INFORMED_DRAWS, self.ranking(history)) if self.sampler == "tpe" else (0, [])
        study, random = self._study(history if informed else {}, ranking), np.random.default_rng([self.seed, number])
        if ranking and not fixed and random.random() < self.local_share:
            for draw in range(informed):
                leader = history[int(random.choice(ranking[:_LEADERS]))].changes
                redrawn = random.permutation(list(leader))[: random.integers(_MOST_REDRAWN) + 1]
                kept, seed = {key: leader[key] for key in leader if key not in redrawn}, (self.seed, number, 1, draw)
                yield next(sampling.draws(study, self.space, self.base, kept, seed, 1, self.startup))
        yield from sampling.draws(study, self.space, self.base, fixed, (self.seed, number), informed, self.startup)

    def _study(self, history: History, ranking: list[int]) -> optuna.Study:
        """Return a study whose objective is the place in `ranking`."""
        places = {number: place for place, number in enumerate(ranking)}
        spans, trials = {key: sampling.distribution(dimension) for key, dimension in self.space.items()}, []
        with sampling.quietly():
            for number, entry in history.items():
                if entry.state == "running" and not entry.rungs:
                    trials.append(sampling.as_trial(number, entry.changes, spans, TrialState.RUNNING))
                else:
                    place = [places.get(number, len(places))]
                    trials.append(
                        sampling.as_trial(number, entry.changes, spans, TrialState.COMPLETE, place, entry.excess)
                    )
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
            study.add_trials(trials)
        return study

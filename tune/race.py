"""Runs successive halving on a sweep folder: reads its records for the `Searcher`, and turns decisions into legs."""

import math
import time
from collections.abc import Collection, Iterator
from statistics import fmean, median
from typing import Any

from pointsea.records.schema import Config
from pointsea.records.sweep import Sweep
from pointsea.settings import Flat
from pointsea.trial.job import Leg
from pointsea.tune.searcher import Entry, History, RungScore, Searcher
from pointsea.tune.spec import Spec
from pointsea.tune.spec_sections import Halving

_CLOSING_SECONDS = 3.0  # after the last trial, to stop Ray and write the tables


class Race:
    """The successive halving of one sweep. It keeps nothing that is not in the sweep's records.

    The methods' `slots` is the number of jobs that can run at once, and `busy` has the numbers of the configs whose
    jobs have not ended: a job's record says that it is paused a moment before its worker is free.
    """

    def __init__(self, sweep: Sweep, spec: Spec, halving: Halving) -> None:
        self._sweep, self._halving = sweep, halving
        self._searcher = Searcher(
            spec.space, halving.rungs, halving.factor, spec.settings, spec.try_first, spec.sampler, spec.sampler_seed
        )

    def _waves(self, slots: int) -> int:
        """Return how many of one config's trials must run one after another."""
        return math.ceil(self._sweep.manifest.trials_a_config / slots)

    def _entry(self, config: Config, is_busy: bool, slots: int) -> Entry:
        sweep, trials, rungs = self._sweep, self._sweep.trials_of(config), []
        scored = [objective for objective in sweep.manifest.objectives if objective.quantity == "score"]
        for rung in range(min(len(trial.rungs) for trial in trials)):
            scores = (sweep.rung_score(config, rung, objective.weights) for objective in scored)
            signed = tuple(-math.inf if score is None else sweep.sign * score for score in scores)
            loss = sweep.mean(config, lambda trial, rung=rung: trial.rungs[rung].val_loss)  # type: ignore[misc]
            seconds = fmean(trial.rungs[rung].seconds for trial in trials) * self._waves(slots)
            rungs.append(RungScore(signed, loss, seconds))
        names = [objective.quantity for objective in sweep.manifest.objectives if objective.quantity != "score"]
        costs: dict[str, float] = {
            name: fmean(trial.run.cost[name] for trial in trials if trial.run) for name in (names if rungs else ())
        }
        state: Any = sweep.state_of(config)
        if state == "pending" or (is_busy and state == "paused"):
            state = "running"
        return Entry(config.changes, [] if state == "refused" else rungs, state, costs, sweep.excess(config))

    def history(self, busy: Collection[int] = (), slots: int = 1) -> History:
        """Return all that the records say of each config."""
        return {number: self._entry(config, number in busy, slots) for number, config in self._sweep.configs.items()}

    def proposals(self, number: int, from_try_first: bool) -> Iterator[Flat]:
        """Yield candidates for a new config without end."""
        return self._searcher.proposals(self.history(), number, from_try_first)

    def first_leg_seconds(self, slots: int) -> float:
        """Return how long a new config is expected to take to its first rung."""
        taken = [trial.rungs[0].seconds for trial in self._sweep.trials() if trial.rungs]
        return median(taken) * self._waves(slots) if taken else 0.0

    def promoted(self, busy: Collection[int], slots: int, seconds_left: float, more_to_come: bool) -> Config | None:
        """Return a config that should go on to its next rung, as it is to be recorded. See `Searcher.promotion`."""
        number = self._searcher.promotion(self.history(busy, slots), seconds_left, more_to_come)
        return None if number is None else self._with_next_rung(number, final=False)

    def finalist(self) -> Config | None:
        """Return the winner as it is to be recorded for the final training, unless the sweep has its model already."""
        history = self.history()
        if any(entry.state == "complete" for entry in history.values()):
            return None
        number = self._searcher.winner({number: entry for number, entry in history.items() if entry.state == "paused"})
        return None if number is None else self._with_next_rung(number, final=True)

    def _with_next_rung(self, number: int, final: bool) -> Config:
        config = self._sweep.configs[number]
        return config.model_copy(update={"rung": config.rung + 1, "final": final})

    def leg(self, config: Config, seconds_left: float, slots: int) -> Leg:
        """Return the leg that a config's trials train now. In a final training, they share the `seconds_left`."""
        rungs, unit = list(self._halving.rungs), self._halving.unit
        if config.final:
            waves = math.ceil(sum(trial.state != "complete" for trial in self._sweep.trials_of(config)) / slots) or 1
            deadline = time.time() + (seconds_left - _CLOSING_SECONDS) / waves
            return Leg(lengths=rungs[: config.rung], unit=unit, completes=True, deadline=deadline)
        completes = config.rung == len(rungs) - 1 and not self._halving.final_share
        return Leg(lengths=rungs[: config.rung + 1], unit=unit, completes=completes)

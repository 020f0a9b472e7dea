"""Counts a sweep's time: that of one launch, and that of all launches together, which its folder keeps."""

import math
import time

from pointsea.records.sweep import Sweep
from pointsea.tune.spec import Spec

_SAVE_SECONDS = 5.0  # so much of a killed launch's time may go uncounted


class Budget:
    """The time that a sweep has left. Without a limit in the spec, it is infinite.

    Args:
        sweep: The sweep, whose ledger has the time of earlier launches.
        spec: Its spec.
        started: When this launch's share of `total_minutes` began, by `time.monotonic`, or None for now.
    """

    def __init__(self, sweep: Sweep, spec: Spec, started: float | None) -> None:
        self._sweep, self._saved = sweep, time.monotonic()
        self._launch_deadline = self._saved + 60 * (spec.time_budget_minutes or math.inf)
        self._total = 60 * (spec.total_minutes or math.inf)
        self._for_final = spec.halving.final_share * 60 * (spec.total_minutes or 0) if spec.halving else 0.0
        self._origin = (self._saved if started is None else started) - sweep.ledger.seconds

    @property
    def seconds_spent(self) -> float:
        """The time of all launches so far."""
        return time.monotonic() - self._origin

    @property
    def seconds_left(self) -> float:
        """What is left of `total_minutes`."""
        return self._total - self.seconds_spent

    @property
    def search_seconds_left(self) -> float:
        """What is left of `total_minutes` before the final training."""
        return self.seconds_left - self._for_final

    @property
    def launch_is_over(self) -> bool:
        """Whether `time_budget_minutes` is spent."""
        return time.monotonic() > self._launch_deadline

    def tick(self) -> None:
        """Record the time spent, every few seconds. The caller must hold the folder's lease."""
        if self._total < math.inf and time.monotonic() - self._saved > _SAVE_SECONDS:
            self._sweep.save_ledger(seconds=self.seconds_spent)
            self._saved = time.monotonic()

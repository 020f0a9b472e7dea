"""The sections of a spec that have keys of their own: `resources` and `halving`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pointsea.settings import MAX_WHOLE_NUMBER, Strict

MAX_RUNGS = 20


class Resources(Strict):
    """What one trial reserves on Ray. A value that is left out is chosen to suit the cluster.

    Attributes:
        cpus: The cores of one trial, which uses as many threads.
        gpus: The share of a GPU that one trial gets, from 0 to 1. By default it gets a whole one if Ray has any.
        max_concurrent: The most trials that may run at once.
    """

    cpus: int | None = Field(None, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)
    max_concurrent: int | None = Field(None, ge=1)


class Halving(Strict):
    """Asynchronous successive halving: configs pause at rungs, and only the best of each rung train on.

    Attributes:
        seconds: For each rung, the seconds for which a trial has trained by then, such as `[10, 30, 90]`.
        epochs: The same in epochs, in place of `seconds`. Lengths then do not depend on the machine, but a slow
            network gets more time than a fast one.
        factor: One in so many configs of a rung goes on to the next. With 1, all do.
        final_share: The share of `total_minutes` that is kept for training the winner on.
    """

    seconds: list[Annotated[float, Field(gt=0, le=1e8, strict=True)]] = Field([], max_length=MAX_RUNGS)
    epochs: list[Annotated[int, Field(ge=1, le=MAX_WHOLE_NUMBER, strict=True)]] = Field([], max_length=MAX_RUNGS)
    factor: float = Field(3, ge=1, strict=True)
    final_share: float = Field(0, ge=0, lt=1, strict=True)

    @model_validator(mode="after")
    def _rungs_rise(self) -> Self:
        if bool(self.seconds) == bool(self.epochs):
            raise ValueError("list the rungs under either seconds or epochs, such as seconds: [10, 30, 90]")
        if any(low >= high for low, high in pairwise(self.rungs)):
            raise ValueError(f"each rung is the whole training so far, so {self.unit} must rise: {self.rungs}")
        return self

    @property
    def rungs(self) -> Sequence[float]:
        """The length of training by each rung, in `unit`."""
        return self.seconds or self.epochs

    @property
    def mean_length(self) -> float:
        """How long a config trains on average, in `unit`, without any final training."""
        legs = pairwise([0, *self.rungs])
        return sum((high - low) / self.factor**rung for rung, (low, high) in enumerate(legs))

    @property
    def unit(self) -> Literal["seconds", "epochs"]:
        """What `rungs` counts."""
        return "seconds" if self.seconds else "epochs"

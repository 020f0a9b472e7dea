"""What the driver sends to a worker. This module does not import torch."""

from typing import Any, Literal

from pydantic import BaseModel

from pointsea.records.schema import Cost, DataRecord, Round, TrialPlan
from pointsea.settings import Flat


class Leg(BaseModel):
    """How far a trial is to train under successive halving."""

    lengths: list[float]  # of all its training by each rung, up to the last that it is to reach
    unit: Literal["seconds", "epochs"]
    completes: bool  # whether the trial is then scored and saves its model, or else pauses
    deadline: float | None = None  # if this is the final training, after those rungs: the Unix time by which to end

    @property
    def number(self) -> int:
        """How many legs come before this one."""
        return len(self.lengths) - (self.deadline is None)


class Job(BaseModel):
    """One trial, or one piece of its search, with all that a worker needs to run it."""

    folder: str
    sweep_id: str
    plan: TrialPlan
    settings: Flat
    data: dict[str, DataRecord]
    genotype: dict[str, Any] | None  # the architecture, if the settings name one
    checkpoint_seconds: float
    piece: tuple[Round, int] | None = None  # the piece's round, and its number in that round
    leg: Leg | None = None
    limits: dict[Cost, float] = {}
    needs_cost: bool = False  # whether to measure the network before it is trained

    @property
    def id(self) -> str:
        """The id of the piece, or else of the trial."""
        return self.piece[0].piece_ids[self.piece[1]] if self.piece else self.plan.id

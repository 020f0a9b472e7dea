"""Shows a sweep's progress on standard error, as bars or as a line for each epoch, and in TensorBoard's files."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn
from rich.progress import Progress as Bars

from pointsea.records.sweep import Trial
from pointsea.training.progress import Progress
from pointsea.tune.curves import LiveCurves
from pointsea.tune.datasets import describe_data
from pointsea.tune.schedule import Schedule

_FOLLOW_SECONDS = 2.0  # a running job's records are read no more often than this


def _left(seconds: float | None) -> str:
    return "" if seconds is None else f"{timedelta(seconds=round(seconds))} left"


class Display:
    """Shows the events that a driver passes on. As a context manager, it describes the data and starts the bars.

    Args:
        schedule: The sweep.
        quiet: Whether to print nothing.
        followers: Functions to call with a trial whenever its records have gained epochs, and when its job ends.
    """

    def __init__(self, schedule: Schedule, quiet: bool, followers: Sequence[Callable[[Trial], None]] = ()) -> None:
        self._followers = [LiveCurves(schedule.sweep.store).update, *followers]
        self._due: dict[str, float] = {}  # for each job with epochs that followers have not seen, when to read them
        self._schedule, self._room = schedule, 1
        self._is_timed = bool(schedule.spec.total_minutes and schedule.sweep.manifest.sampled)
        self._announced: tuple[int, str] | None = None
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        name, note = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
        columns = name, BarColumn(20), note
        live = self._console.is_terminal and not quiet
        self._bars = Bars(*columns, console=self._console, transient=True, disable=not live, refresh_per_second=2)
        self._sweep_bar = self._bars.add_task(schedule.sweep.manifest.name, total=schedule.total, note="")
        self._trial_bars: dict[str, TaskID] = {}
        self._durations = [_duration(trial) for trial in schedule.sweep.trials() if trial.state == "complete"]

    def __enter__(self) -> Self:
        if not self._console.quiet:
            self._console.print(describe_data(self._schedule.spec, self._schedule.sweep.manifest))
        self._update_sweep()
        self._bars.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()
        for job_id in [] if error_type else list(self._due):
            self._follow(job_id, self._schedule.read_again(job_id))

    def _follow(self, job_id: str, trial: Trial) -> None:
        self._due.pop(job_id, None)
        for follower in self._followers:
            follower(trial)

    def on_room(self, room: int, reservation: str) -> None:
        """Announce how many trials the cluster has room for, whenever that changes."""
        self._room = max(1, min(room, self._schedule.spec.resources.max_concurrent or room))
        if self._announced != (room, reservation):
            self._announced = room, reservation
            fits = f"{self._room} at a time" if room else "waiting for a node that has them"
            count = "Trials" if self._is_timed else f"{self._schedule.remaining} trials"
            self._console.print(f"{count} to run, each on {reservation}: {fits}")

    def on_progress(self, trial: str, now: Progress) -> None:
        """Move a job's bar, or print a line if an epoch has ended and there are no bars."""
        score = "" if now.score is None else f"val {now.score:.4f}  "
        note = f"{now.stage:<7} epoch {now.epoch}/{now.epochs}  {score}{_left(now.seconds_left)}"
        if trial not in self._trial_bars:
            self._trial_bars[trial] = self._bars.add_task(f"  {trial}", total=1, note="")
        self._bars.update(self._trial_bars[trial], completed=now.fraction, note=note)
        if now.epoch_ended and self._bars.disable:
            self._console.print(f"{trial}  {note}")
        if now.epoch_ended:
            self._due.setdefault(trial, time.monotonic() + _FOLLOW_SECONDS)
        if time.monotonic() >= self._due.get(trial, float("inf")):
            self._follow(trial, self._schedule.read_again(trial))

    def on_exit(self, job_id: str, trial: Trial, obstacle: str | None = None) -> None:
        """Remove a job's bar, and print how it ended."""
        if job_id in self._trial_bars:
            self._bars.remove_task(self._trial_bars.pop(job_id))
        if (piece := trial.pieces.get(job_id)) and piece.finished:
            error = f": {piece.error}" if piece.error else ""
            outcome = f"{piece.state}{error}; {trial.plan.id} is at {trial.position}"
        elif trial.state == "complete":
            self._durations.append(_duration(trial))
            score = self._schedule.sweep.quantity(trial, "score")
            outcome = "complete" + ("" if score is None else f", val {score:.4f}")
        elif trial.state == "paused":
            score = trial.rungs[-1].val_score
            outcome = f"paused {trial.reason}" + ("" if score is None else f", val {score:.4f}")
        elif trial.state == "pending" or job_id != trial.plan.id:
            outcome = f"will continue from its checkpoint: {obstacle or 'its worker was lost'}"
        else:
            outcome = f"{trial.state}: {trial.reason}"
        self._console.print(f"{job_id}  {outcome}  [{self._update_sweep()}]")
        self._follow(job_id, trial)

    def _update_sweep(self) -> str:
        """Move the whole sweep's bar, and return its note of the trials done and the time left."""
        remaining, total = self._schedule.remaining, self._schedule.total
        note = f"{total - remaining}/{total} trials"
        if self._is_timed:
            spent, left = self._schedule.budget.seconds_spent, max(0.0, self._schedule.budget.seconds_left)
            note = f"{total - remaining} tried, {_left(left)}"
            self._bars.update(self._sweep_bar, completed=spent, total=spent + left, note=note)
            return note
        if self._durations and remaining and not self._schedule.spec.halving:
            begun = sum(now.fraction for now in self._schedule.active.values() if now and now.stage == "retrain")
            mean = sum(self._durations) / len(self._durations)
            note += f", about {_left(mean * (remaining - begun) / min(self._room, remaining))}"
        self._bars.update(self._sweep_bar, completed=total - remaining, total=total, note=note)
        return note


def _duration(trial: Trial) -> float:
    return trial.search_seconds + (trial.run.seconds if trial.run else 0)

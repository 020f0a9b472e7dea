"""Runs a schedule on Ray Tune. Each launch is a new Tune experiment in scratch space: the folder is the only record."""

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from pointsea.errors import InputError, PointseaError
from pointsea.training.progress import Progress
from pointsea.tune import checks, resources
from pointsea.tune.callbacks import Reporter
from pointsea.tune.checkpoints import drop_checkpoints
from pointsea.tune.configs import most_at_once
from pointsea.tune.display import Display
from pointsea.tune.memory import check_memory_here
from pointsea.tune.ray_session import attribute_set, environment_set
from pointsea.tune.schedule import Schedule
from pointsea.tune.worker import TrialActor

_CLUSTER_POLL_SECONDS = 5
_SHORT_FINAL_SECONDS = 90  # more threads need new workers, and at their first use other kernels, which take a while
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own would end the sweep as if it had finished
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the schedule sets the limit
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Driver(tune.Callback):
    """Passes Tune's events on to the schedule and the display."""

    def __init__(
        self,
        schedule: Schedule,
        display: Display,
        reservation: resources.Reservation,
        can_grow: bool,
        reporter: Reporter,
    ) -> None:
        self.reporter = reporter
        self.schedule, self.display, self.reservation, self.can_grow = schedule, display, reservation, can_grow
        self.trials: dict[str, str] = {}  # Tune's ids to ours
        self.error: BaseException | None = None
        self._slots, self._polled = 0, -float("inf")

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Keep an error for the start of Tune's next step. Tune would swallow it in any other hook."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        """Raise a deferred error, check the lease, and now and then count the cluster's room again."""
        if self.error:
            raise self.error
        self.schedule.lease.check()
        self.schedule.budget.tick()
        self.reporter.on_step()
        if time.monotonic() - self._polled > _CLUSTER_POLL_SECONDS:
            nodes = list(resources.live_nodes().values())
            self._slots = resources.slots(self.schedule.spec.resources, self.reservation, nodes, self.can_grow)
            self._polled = time.monotonic()
            self.display.on_room(sum(map(self.reservation.fits, nodes)), str(self.reservation))

    def suggest(self, tune_id: str) -> Any:
        """Return the next job as a Tune config, None to be asked again later, or FINISHED."""
        job = self.schedule.next_job(max(1, self._slots))
        if job is None and not self.schedule.active and self._suits_final() and self.schedule.begin_final():
            job = self.schedule.next_job(max(1, self._slots))
        if job is None:
            return None if self.schedule.active else Searcher.FINISHED
        self.trials[tune_id] = job.id
        return {"job": job.model_dump_json(), "cpus": self.reservation.cpus, "gpus": self.reservation.gpus}

    def _suits_final(self) -> bool:
        """Return whether a final training should use the workers that there are, and not wait for larger ones."""
        seconds = self.schedule.budget.seconds_left
        if self.schedule.sweep.finalists or not _SHORT_FINAL_SECONDS < seconds < float("inf"):
            return True
        return self.reservation == _final_reservation(self.schedule)

    def goes_on(self, tune_id: str, result: dict[str, Any]) -> bool:
        """Pass on a job's report, and return whether the job should go on."""
        with self.deferring():
            progress = Progress.model_validate_json(result["progress"])
            self.display.on_progress(self.trials[tune_id], progress)
            return self.schedule.on_progress(self.trials[tune_id], progress)
        return False

    def ended(self, tune_id: str, result: dict[str, Any] | None) -> None:
        """Pass on that a job has ended, whether it finished, was pruned or lost its worker."""
        if tune_id in self.trials:
            with self.deferring():
                obstacle = (result or {}).get("obstacle")
                job_id = self.trials.pop(tune_id)
                trial = self.schedule.on_exit(job_id, obstacle)
                self.display.on_exit(job_id, trial, obstacle)
                if job_id == trial.plan.id:  # a piece of a search deletes its own
                    drop_checkpoints(self.schedule, trial)


class _Searcher(Searcher):
    """Hands the schedule's jobs to Tune."""

    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self._driver = driver

    def suggest(self, trial_id: str) -> Any:
        return self._driver.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._driver.ended(trial_id, result)

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: the sweep folder holds all the state."""


class _Pruner(FIFOScheduler):
    """Stops the jobs that the schedule has pruned."""

    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self._driver = driver

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return TrialScheduler.CONTINUE if self._driver.goes_on(trial.trial_id, result) else TrialScheduler.STOP


@contextmanager
def _stopping_on_signals(driver: _Driver) -> Iterator[None]:
    """Let SIGINT and SIGTERM stop the sweep cleanly. A second signal goes to the handler that was there before."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def stop(number: int, _: object) -> None:
        driver.error = PointseaError(f"stopped by {signal.Signals(number).name}")
        signal.signal(number, previous[signal.Signals(number)])

    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _final_reservation(schedule: Schedule) -> resources.Reservation:
    """Choose what each trial of a final training reserves. They have all the cores to themselves."""
    return resources.reserve_in_cluster(schedule.spec.resources, schedule.sweep.manifest.trials_a_config, can_grow=True)


def _checked_reservation(schedule: Schedule, is_local: bool) -> resources.Reservation:
    """Choose what a trial reserves, and check that every node can run a trial with it."""
    manifest = schedule.sweep.manifest
    at_once = manifest.trials_a_config if schedule.sweep.finalists else most_at_once(manifest)
    reservation = resources.reserve_in_cluster(schedule.spec.resources, at_once, can_grow=not is_local)
    if is_local and not reservation.gpus:  # the driver has just checked the same machine and data
        check_memory_here(schedule.sweep, torch.device("cpu"))
        return reservation
    for finding in checks.before_sweep(schedule.sweep, reservation):
        if finding.ok is False:
            instead = ". To run on CPUs, set resources.gpus=0" * (finding.check == "device" and reservation.gpus > 0)
            error = InputError if finding.check == "memory" else PointseaError  # resuming cures all but memory
            raise error(f"{finding.node} failed its {finding.check} check: {finding.detail}{instead}")
    return reservation


def run_on_ray(schedule: Schedule, is_local: bool, callbacks: Sequence[tune.Callback], quiet: bool) -> None:
    """Run jobs on the connected Ray until none is left. Raises PointseaError if the sweep is stopped before that."""
    reporter = Reporter(schedule.sweep, callbacks)
    with reporter.experiment():
        if schedule.remaining:
            with Display(schedule, quiet, [reporter.update]) as display:
                reservation = _checked_reservation(schedule, is_local)
                # Jobs that wait for an autoscaler might begin after their time, so a timed race has none by default.
                spec = schedule.spec
                is_timed = spec.halving and spec.total_minutes and not spec.resources.max_concurrent
                can_grow = not (is_local or is_timed)
                _run_experiment(_Driver(schedule, display, reservation, can_grow, reporter))
                if schedule.begin_final():
                    _run_experiment(_Driver(schedule, display, _final_reservation(schedule), False, reporter))


def _run_experiment(driver: _Driver) -> None:
    """Run the driver's jobs as one Tune experiment."""
    with (
        tempfile.TemporaryDirectory(prefix="pointsea-tune-") as scratch,
        environment_set(_TUNE_ENVIRONMENT),
        attribute_set(logging.getLogger("ray.tune.execution.tune_controller"), "disabled", True),
        attribute_set(logging.getLogger("ray.tune.tune"), "disabled", True),
        _stopping_on_signals(driver),
    ):
        # Not Tuner, which pickles its searcher for a restore that is never used here.
        tune.run(
            TrialActor,
            name="sweep",
            num_samples=-1,
            search_alg=_Searcher(driver),
            scheduler=_Pruner(driver),
            callbacks=[driver],
            resources_per_trial={"cpu": driver.reservation.cpus, "gpu": driver.reservation.gpus},
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=attrgetter("trial_id"),
            raise_on_failed_trial=False,  # the schedule restarts a trial whose worker or node is lost
            verbose=0,
        )
    if driver.error:
        raise driver.error

"""Reports trials to the user's Ray Tune callbacks, such as its loggers for MLflow and for Weights & Biases.

What Tune itself runs are jobs: a trial may be many, and they report only how far they have come. So callbacks are not
given to Tune. They are called from here, with one Tune `Trial` for each of ours and with results from the records.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from pointsea.analysis.tensorboard import curves
from pointsea.errors import InputError, PointseaError
from pointsea.records.sweep import Sweep, Trial

# Holds an empty file for each class of callback and each ended trial that it has had, so that a kill loses none.
REPORTED = "reported"


def check_callbacks(callbacks: object) -> None:
    """Raise InputError unless this is a list of Tune's callbacks."""
    if not isinstance(callbacks, list | tuple) or not all(isinstance(each, tune.Callback) for each in callbacks):
        raise InputError(f"callbacks must be a list of instances of ray.tune.Callback, not {callbacks!r:.200}")


class _ReportedTrial(TuneTrial):
    """A trial as callbacks see it. Its config has the settings by dotted name, and its folder is in ~/ray_results."""

    def __init__(self, sweep: Sweep, trial: Trial, recipients: list[tune.Callback]) -> None:
        fold = sweep.manifest.data[trial.plan.dataset].fold
        which = {"dataset": sweep.dataset_name(trial), "fold": fold, "seed": trial.plan.seed}
        which |= {"sweep_id": sweep.manifest.id, "config_number": trial.config.number}
        super().__init__(
            "pointsea",
            config={key: value for key, value in (trial.config.settings | which).items() if value is not None},
            evaluated_params=dict(trial.config.changes),
            trial_name_creator=lambda _: trial.plan.id,
            stub=True,
        )
        self.recipients, self.epochs_sent, self.status = recipients, 0, TuneTrial.RUNNING
        self._experiment = f"{sweep.store.name}-{sweep.manifest.id[:8]}"

    @property
    def experiment_dir_name(self) -> str:
        return self._experiment

    @property
    def local_path(self) -> str:
        return str(Path.home() / "ray_results" / self._experiment / f"{self}-{self.trial_id}")

    path = local_path

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)


def _final_result(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """Return a complete trial's scores and costs. A class's name may hold characters that MLflow refuses."""
    assert trial.run
    assert trial.run.result
    values = trial.run.result.model_dump(include={"params", "macs", "latency"})
    for split, scores in trial.run.result.scores.items():
        values |= {re.sub(r"[^\w -]", "_", f"{split}_{metric}"): value for metric, value in scores.metrics.items()}
    columns = {"val_score": "val", "test_score": "test", "test_score_voted": "test_voted"}
    values |= {column: sweep.quantity(trial, "score", split) for column, split in columns.items()}
    return {name: value for name, value in values.items() if value is not None}


class Reporter:
    """Gives callbacks each trial's retraining: a result for each epoch, and a last one with the scores and costs."""

    def __init__(self, sweep: Sweep, callbacks: Sequence[tune.Callback]) -> None:
        self._sweep, self._callbacks = sweep, callbacks
        self._reported = set(sweep.store.names(REPORTED))
        self._trials: list[_ReportedTrial] = []
        self._running: dict[str, _ReportedTrial] = {}
        self._steps = 0

    def _marker(self, callback: tune.Callback, trial: Trial) -> str:
        """Return the file that says that a callback has had this attempt at a trial, to its end."""
        return f"{REPORTED}/{type(callback).__name__}/{trial.plan.id}.{str(trial.folder).rpartition('/')[2]}"

    def _recipients(self, trial: Trial) -> list[tune.Callback]:
        return [each for each in self._callbacks if trial.run and self._marker(each, trial) not in self._reported]

    def unreported(self) -> list[Trial]:
        """Return the trials that have ended, and that some callback has not had."""
        return [trial for trial in self._sweep.trials() if _has_ended(trial) and self._recipients(trial)]

    def _call(self, callbacks: Sequence[tune.Callback], hook: str, **arguments: Any) -> None:
        for callback in callbacks:
            try:
                getattr(callback, hook)(**arguments)
            except Exception as error:  # another package's code may raise anything
                raise PointseaError(f"{type(callback).__name__}.{hook} failed: {error!r}") from error

    def _tell(self, reported: _ReportedTrial, hook: str, **arguments: Any) -> None:
        self._call(reported.recipients, hook, iteration=self._steps, trials=self._trials, trial=reported, **arguments)

    def _send(self, reported: _ReportedTrial, values: dict[str, Any], done: bool) -> None:
        # Tune's own results repeat the config, whose numbers MLflow's logger would then record as curves.
        result = values | {"training_iteration": reported.epochs_sent, "done": done}
        self._tell(reported, "on_trial_result", result=result)
        reported.update_last_result(result)

    def _end(self, trial_id: str, failed: bool) -> None:
        reported = self._running.pop(trial_id)
        reported.status = TuneTrial.ERROR if failed else TuneTrial.TERMINATED
        self._tell(reported, "on_trial_error" if failed else "on_trial_complete")

    def update(self, trial: Trial) -> None:
        """Report what the trial's records have gained. One that an earlier launch began is reported from its start."""
        recipients = self._recipients(trial)
        if not (trial.run and recipients and (trial.run.epochs or trial.rungs or _has_ended(trial))):
            return
        if (reported := self._running.get(trial.plan.id)) is None:
            reported = self._running[trial.plan.id] = _ReportedTrial(self._sweep, trial, recipients)
            self._trials.append(reported)
            reported.init_local_path()
            self._tell(reported, "on_trial_start")
        for epoch in trial.run.epochs[reported.epochs_sent :]:
            reported.epochs_sent = epoch.epoch
            self._send(reported, curves(epoch), done=False)
        if trial.state == "complete":
            self._send(reported, _final_result(self._sweep, trial), done=True)
        if _has_ended(trial):
            self._end(trial.plan.id, failed=trial.state == "failed")
            for marker in {self._marker(callback, trial) for callback in recipients}:
                self._sweep.store.write(marker, b"")
                self._reported.add(marker)

    def on_step(self) -> None:
        """Call the hooks that Tune calls in each round of its event loop."""
        for hook in ("on_step_begin", "on_step_end"):
            self._call(self._callbacks, hook, iteration=self._steps, trials=self._trials)
        self._steps += 1

    @contextmanager
    def experiment(self) -> Iterator[None]:
        """Set the callbacks up and catch them up. After the block, report any trial that it cut off as failed."""
        self._call(self._callbacks, "setup", stop={}, num_samples=1, total_num_samples=self._sweep.manifest.trial_count)
        try:
            for trial in self.unreported():
                self.update(trial)
            yield
            for trial in self.unreported():  # a config's waiting trials are pruned without a job ending
                self.update(trial)
            for trial in self._sweep.trials():  # only now is it known that these go no further
                if trial.state == "paused" and trial.plan.id in self._running:
                    self._end(trial.plan.id, failed=False)
        finally:
            for trial_id in list(self._running):
                with suppress(PointseaError):  # whatever stopped the sweep says more
                    self._end(trial_id, failed=True)
            self._call(self._callbacks, "on_experiment_end", trials=self._trials)


def _has_ended(trial: Trial) -> bool:
    return trial.state in ("complete", "pruned", "refused", "failed")

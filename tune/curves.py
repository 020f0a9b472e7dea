"""Keeps TensorBoard's event files in the sweep folder up to date while trials run."""

from pointsea.analysis.presenter import presenter_of
from pointsea.analysis.tensorboard import EVENTS, event_file
from pointsea.records.store import Store
from pointsea.records.sweep import Trial


class LiveCurves:
    """Writes each stage's curves to `tensorboard/TRIAL/STAGE/`. A shared search is under the trial that ran it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: dict[str, int] = {}  # the number of epochs in each file

    def update(self, trial: Trial) -> None:
        """Add the epochs that the trial's records have gained."""
        stages = presenter_of(trial.config.settings["method"]).search_stages(trial) | {"retrain": trial.run}
        for stage, run in stages.items():
            name = f"tensorboard/{trial.plan.id}/{stage}/{EVENTS}"
            if run and run.trial == trial.plan.id and len(run.epochs) != self._written.get(name, 0):
                self._store.extend(name, event_file(stage, run.epochs))
                self._written[name] = len(run.epochs)

"""Sums up where a sweep stands, for `status` and for the end of a run."""

from collections import Counter
from dataclasses import dataclass, field

import pandas as pd

from pointsea.analysis import frames
from pointsea.analysis.answer import Outcome, model_of, outcomes
from pointsea.analysis.merge import Merged
from pointsea.analysis.slices import findings_of
from pointsea.records.schema import Quantity, State
from pointsea.records.sweep import Trial


@dataclass(frozen=True)
class Status:
    """Where a sweep stands. `sweep`, `resume`, `train` and `status` return it.

    A grid of more than 200 configs writes them as it goes, and so does a sweep whose configs Optuna proposes.
    `counts` includes the trials that are still to come, but `trials` and `configs` have no rows for them yet.

    Attributes:
        name: The sweep's name, which is that of its spec file.
        folder: The sweep folder, as an absolute path or a URL.
        driver_running: Whether another process is running the sweep now.
        counts: The number of trials that are `complete`, `paused`, `pruned`, `refused`, `failed`, `pending` and
            `running`. A state that no trial has is left out.
        running: A line on how far each running trial has come, by the trial's id.
        trials: The `trials` table of docs/formats.md, with a row for each trial.
        configs: The `configs` table, the best on validation first.
        best_model: The model of the best config, for its first dataset and seed, which `load_model` opens. With
            `folds` it is their ensemble: one file after `train`, and the sweep's folder after a sweep. It is None if
            no config is the best yet, or if a file is lost.
        out_of_time: Whether this launch ended because its time budget was spent.
        best_outcomes: For each dataset, the best config's metrics and each class's scores.
        ensemble_size: The number of networks that `best_model` averages. It is 1 without `folds`.
        objectives: What the sweep optimises, out of `score`, `params`, `macs` and `latency`.
        racing: Whether successive halving has yet to end, in which case paused trials may still go on.
        findings: With successive halving over a space, a paragraph on which settings mattered.
    """

    name: str
    folder: str
    driver_running: bool
    counts: dict[State, int]
    running: dict[str, str]
    trials: pd.DataFrame
    configs: pd.DataFrame
    best_model: str | None
    out_of_time: bool = False
    best_outcomes: list[Outcome] = field(default_factory=list)
    ensemble_size: int = 1
    objectives: tuple[Quantity, ...] = ("score",)
    racing: bool = False
    findings: str | None = None

    @property
    def succeeded(self) -> bool:
        """Whether no trial failed, and all of them ended unless the time budget was spent."""
        unfinished = self.counts.get("pending", 0) + self.counts.get("running", 0)
        return not self.counts.get("failed") and (self.out_of_time or not (unfinished or self.racing))


def _position(trial: Trial) -> str:
    """Describe how far a running trial has come."""
    epochs, total = trial.stage_epochs, trial.config.settings[f"{trial.stage}.epochs"]
    text = trial.position
    if epochs and epochs[-1].val_score is not None:
        text += f", val {epochs[-1].val_score:.4f}"
    if epochs and total:
        text += f", {epochs[-1].seconds * (total - len(epochs)) / 60:.1f} min left in this stage"
    return text


def status_of(merged: Merged, out_of_time: bool = False) -> Status:
    """Return the status of the one sweep in `merged`."""
    ((name, sweep),), trials = merged.sweeps.items(), [observation.trial for observation in merged.observations]
    counts = Counter(trial.state for trial in trials)
    counts["pending"] += sweep.trial_count - len(trials)
    configs = frames.configs(merged)
    best = next((sweep.configs[number] for number in configs.loc[configs["best"], "config"]), None)
    model, ensemble_size = model_of(sweep, best) if best else (None, 1)
    return Status(
        name=sweep.manifest.name,
        folder=sweep.store.location,
        driver_running=sweep.live,
        counts=dict(+counts),
        running={trial.plan.id: _position(trial) for trial in trials if trial.state == "running"},
        trials=frames.trials(merged),
        configs=frames.best_first(sweep, configs),
        best_model=model,
        out_of_time=out_of_time,
        best_outcomes=outcomes(merged, name, best) if best else [],
        ensemble_size=ensemble_size,
        objectives=tuple(dict.fromkeys(objective.quantity for objective in sweep.manifest.objectives)),
        racing=bool(sweep.manifest.halving) and not sweep.ledger.ended,
        findings=findings_of(sweep),
    )

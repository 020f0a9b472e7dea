"""Mends a sweep folder before a driver goes on with it, from what the rest of the folder still holds."""

import logging

from pointsea.records.attempt import Attempt, is_checkpoint, latest_attempts, latest_run
from pointsea.records.schema import Config, Run
from pointsea.records.sweep import Sweep, trial_folder
from pointsea.tune.configs import make_config
from pointsea.tune.space import keep_applicable
from pointsea.tune.spec import Spec

_log = logging.getLogger(__name__)


def repair(sweep: Sweep) -> None:
    """Restore lost configs, and reopen the trials whose models are lost. The caller must hold the folder's lease."""
    names = sweep.store.names("trials")
    if sweep.manifest.sampled:  # any other sweep lists its configs again from its spec
        _restore_configs(sweep, names)
    _reopen_lost_models(sweep, names)


def _restore_configs(sweep: Sweep, names: list[str]) -> None:
    """Rebuild lost configs from their trials' records. A new proposal under the same number would inherit those."""
    spec, lost = Spec.model_validate(sweep.manifest.spec), dict[int, list[str]]()
    for folder in latest_attempts(names):
        digits = folder.removeprefix("trials/").partition("-")[0]
        if digits.isdecimal() and int(digits) not in sweep.configs:
            lost.setdefault(int(digits), []).append(folder)
    for number, folders in lost.items():
        runs = [latest[1] for folder in folders if (latest := latest_run(sweep.store, folder))]
        if settings := next((run.settings for run in runs if run.settings), None):
            changes = keep_applicable(spec.space, spec.settings, settings)
            sweep.save_config(_with_promotions(make_config(spec, sweep.manifest, number, changes), spec, runs))
            continue
        for folder in folders:  # nothing says what they ran, so they start afresh
            fresh = Run(state="pending", trial=folder.removeprefix("trials/"))
            Attempt(sweep.store, folder, fresh).delete_checkpoints()
            sweep.refresh_run(folder)


def _with_promotions(config: Config, spec: Spec, runs: list[Run]) -> Config:
    """Return a rebuilt config with the promotions that the records of its trials show."""
    if spec.halving is None:
        return config
    legs, rungs = max(1, *(len(run.stops) for run in runs)), len(spec.halving.rungs)
    ended_early = any(run.state == "complete" for run in runs) and bool(legs < rungs or spec.halving.final_share)
    return config.model_copy(update={"rung": legs - 1, "final": legs > rungs or ended_early})


def _reopen_lost_models(sweep: Sweep, names: list[str]) -> None:
    """Set each complete trial whose model is lost back to pending, so that its last checkpoint rebuilds the model.

    Only the best config's models are read to see if they are damaged, as a sweep may have gigabytes of others. If the
    sweep keeps no checkpoints, only those are rebuilt, by training them again.
    """
    with_checkpoint, best = {name.rsplit("/", 2)[0] for name in names if is_checkpoint(name)}, sweep.best()
    drops_checkpoints = not sweep.manifest.spec.get("keep_checkpoints", True)
    for trial in sweep.trials():
        folder = trial_folder(trial.plan.id)
        can_rebuild = folder in with_checkpoint or (trial.config is best and drops_checkpoints)
        if not (trial.state == "complete" and trial.run and can_rebuild) or trial.config.pruned:
            continue
        if (sweep.intact_model(trial) if trial.config is best else trial.model) is None:
            _log.warning("The model of trial %s is missing or damaged, and will be rebuilt.", trial.plan.id)
            Attempt(sweep.store, folder, trial.run.model_copy(update={"state": "pending", "result": None}))
            sweep.refresh_run(folder)

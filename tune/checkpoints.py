"""Deletes the checkpoints that a sweep with `keep_checkpoints: false` no longer needs."""

from collections import defaultdict

from pointsea.records.attempt import is_checkpoint
from pointsea.records.sweep import Trial, search_folder, trial_folder
from pointsea.tune.schedule import Schedule


def drop_checkpoints(schedule: Schedule, ended: Trial | None = None) -> None:
    """Delete the checkpoints of pruned and complete trials and of complete searches, unless the spec keeps them.

    A failed run keeps its own, for `retry_failed` to go on from. So does a trial whose model is missing or damaged,
    and a paused one until the sweep's final training has ended.

    Args:
        schedule: The sweep.
        ended: The one trial to look at, with its search. By default all are looked at, and none may be running.
    """
    if schedule.spec.keep_checkpoints:
        return
    schedule.lease.check()
    sweep, checkpoints = schedule.sweep, defaultdict[str, list[str]](list)
    has_winner = any(sweep.state_of(config) == "complete" for config in sweep.finalists)
    stopped = ("pruned", "refused", "paused") if has_winner else ("pruned", "refused")
    for folder in _folders(ended) if ended else ("trials", "searches"):
        for name in filter(is_checkpoint, sweep.store.names(folder)):
            checkpoints[name.rsplit("/", 2)[0]].append(name)
    for trial in [ended] if ended else sweep.trials():
        (own, *searched), needless = _folders(trial), []
        if own in checkpoints and (trial.state in stopped or sweep.intact_model(trial)):
            needless += checkpoints.pop(own)
        if trial.search and trial.search.state == "complete":
            needless += checkpoints.pop(searched[0], [])
        for name in needless:
            sweep.store.delete(name)


def _folders(trial: Trial) -> list[str]:
    """Return the folder of a trial, and then that of its search if it has one."""
    return [trial_folder(trial.plan.id), *([search_folder(trial.plan.search_id)] if trial.plan.search_id else [])]

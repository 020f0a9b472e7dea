"""Deletes the checkpoints that a sweep with `keep_checkpoints: false` no longer needs."""

from collections.abc import Iterable

from pointsea.records.attempt import is_checkpoint
from pointsea.records.sweep import Sweep, Trial, search_folder, trial_folder


def drop_checkpoints(sweep: Sweep, trials: Iterable[Trial], names: Iterable[str]) -> None:
    """Delete the checkpoints of pruned and complete trials, and of complete searches.

    A failed run keeps its own, for `retry_failed` to go on from. So does a trial whose model is missing or damaged.

    Args:
        sweep: The sweep, whose lease the caller must hold.
        trials: The trials to look at, with their searches.
        names: The files in the folders of those.
    """
    checkpoints: dict[str, list[str]] = {}
    for name in filter(is_checkpoint, names):
        checkpoints.setdefault(name.rsplit("/", 2)[0], []).append(name)
    for trial in trials:
        folder, needless = trial_folder(trial.plan.id), []
        if folder in checkpoints and (trial.state == "pruned" or sweep.intact_model(trial)):
            needless += checkpoints.pop(folder)
        if trial.plan.search_id and trial.search and trial.search.state == "complete":
            needless += checkpoints.pop(search_folder(trial.plan.search_id), [])
        for name in needless:
            sweep.store.delete(name)


def drop_after(sweep: Sweep, trial: Trial) -> None:
    """Call `drop_checkpoints` for a trial whose job has just ended."""
    folders = [trial_folder(trial.plan.id), *([search_folder(trial.plan.search_id)] if trial.plan.search_id else [])]
    drop_checkpoints(sweep, [trial], [name for folder in folders for name in sweep.store.names(folder)])

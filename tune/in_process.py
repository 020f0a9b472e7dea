"""Runs a sweep of one trial in this process. Its folder is a sweep folder like any other."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pointsea.errors import InputError, PointseaError
from pointsea.records.schema import Manifest
from pointsea.records.store import Location
from pointsea.records.sweep import GENOTYPE, MODEL
from pointsea.training import machine
from pointsea.training.trial import TrialRunner
from pointsea.tune.display import Display
from pointsea.tune.launch import open_sweep
from pointsea.tune.schedule import Schedule


@contextmanager
def run_alone(
    out: Location, manifest: Manifest, device: str, threads: int | None, quiet: bool, search_only: bool
) -> Iterator[Schedule]:
    """Copies the genotype, and the model unless `search_only`, to the top of the folder."""
    if manifest.trial_count > 1:
        raise InputError("this runs one trial: use `pointsea sweep` for more")
    chosen = machine.pick_device(device)
    with machine.borrowed_process(threads), open_sweep(out, manifest.model_copy(update={"name": "single"})) as schedule:
        schedule.retry_failed()
        with Display(schedule, quiet) as display:
            while job := schedule.next_job(slots=1):
                for progress in TrialRunner(job, chosen, torch.get_num_threads()).run(search_only):
                    schedule.lease.check()
                    display.on_progress(job.id, progress)
                trial = schedule.on_exit(job.id)
                if not job.piece:
                    break
                display.on_exit(job.id, trial)
        trial, store = next(schedule.sweep.trials()), schedule.sweep.store
        if trial.state == "failed":
            raise PointseaError(f"{trial.reason} (see {store.where(f'{trial.folder}/traceback.txt')})")
        for name in [GENOTYPE] if search_only else [GENOTYPE, MODEL]:
            if (content := store.read(f"{trial.folder}/{name}")) is not None:
                store.write(name, content)
        yield schedule

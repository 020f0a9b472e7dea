"""Runs one trial, or one for each fold, in this process. Its folder is a sweep folder like any other."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from pointsea import registry
from pointsea.errors import InputError, PointseaError
from pointsea.models.model_file import config_model_bytes
from pointsea.records.damage import DamagedFileError
from pointsea.records.schema import Config, Manifest
from pointsea.records.store import Location, Store
from pointsea.records.sweep import GENOTYPE, MODEL, Sweep, lost_model
from pointsea.training import machine, tensor_file
from pointsea.trial.runner import TrialRunner, genotype_json
from pointsea.tune.display import Display
from pointsea.tune.launch import open_sweep
from pointsea.tune.memory import check_memory_here
from pointsea.tune.schedule import Schedule
from pointsea.tune.spec import Spec


def _refuse_sweep_keys(manifest: Manifest, search_only: bool) -> None:
    """Raise InputError if the spec asks for anything that only a sweep on Ray can do."""
    spec = Spec.model_validate(manifest.spec)
    if manifest.samples * len(spec.datasets) * len(spec.seeds) > 1:
        raise InputError("this runs one trial, or one for each fold: use `pointsea sweep` for more")
    if spec.folds and search_only:
        raise InputError(
            "search finds one genotype, but each of the folds needs its own, found without its test samples: "
            "use `pointsea train` without --genotype, which searches and trains for every fold"
        )
    if spec.time_budget_minutes:
        raise InputError(
            "time_budget_minutes keeps a sweep from beginning more configs, and cannot shorten one trial: "
            "lower search.epochs or retrain.epochs"
        )
    if spec.halving or spec.total_minutes:
        raise InputError("halving and total_minutes are for sweeps: to fit one training to a time, give --minutes")
    if spec.resources.model_dump(exclude_none=True):
        raise InputError("resources are what a sweep reserves on Ray: for one trial, give --threads and --device")


def _read_genotype(store: Store, name: str, method: str) -> dict[str, Any] | None:
    """Return the genotype in a file, or None if it holds none."""
    with suppress(ValueError, RecursionError):
        return dict(registry.load("space", method).read_genotype(json.loads(store.read(name) or b"")))
    return None


def _not_ours(store: Store, name: str) -> InputError:
    advice = f". To train it, give --genotype {store.where(name)} and a new --out" if name == GENOTYPE else ""
    return InputError(
        f"{store.where(name)} is not this run's, or was changed: move it away, or use a new --out{advice}"
    )


def refuse_others_files(store: Store, manifest: Manifest, search_only: bool) -> None:
    """Raise InputError, before any work is done, if the folder has a genotype or model that this run did not make."""
    names, method = store.names("trials"), manifest.spec["settings"]["method"]
    if store.read(GENOTYPE) is not None:
        searched = [_read_genotype(store, name, method) for name in names if name.endswith(GENOTYPE)]
        present = _read_genotype(store, GENOTYPE, method)
        space, settings = registry.load("space", method), Spec.model_validate(manifest.spec).resolve({})
        given = [space.adapted_genotype(genotype, settings) for genotype in manifest.genotypes.values()]
        if present is None or present not in [*given, *searched]:
            raise _not_ours(store, GENOTYPE)
    if not (search_only or any(name.endswith(".safetensors") for name in names)) and store.read(MODEL) is not None:
        raise _not_ours(store, MODEL)


def _same_weights(first: bytes, second: bytes) -> bool:
    """Return whether two model files have the same weights. Another release may have given them another header."""
    with suppress(DamagedFileError, KeyError):
        return len({tensor_file.dump(tensor_file.parse(content)["weights"]) for content in (first, second)}) == 1
    return False


def copy_to_top(sweep: Sweep, config: Config, search_only: bool) -> None:
    """Put a config's genotype and model at the top of the folder, without replacing a file that is there.

    The model of several folds is their ensemble. They have a genotype only if all have the same.
    """
    store, (first, *others) = sweep.store, sweep.trials_of(config)
    if first.genotype and all(other.genotype == first.genotype for other in others) and store.read(GENOTYPE) is None:
        store.write(GENOTYPE, genotype_json(first.genotype))
    if search_only:
        return
    for trial in (trial for trial in (first, *others) if sweep.intact_model(trial) is None):
        raise PointseaError(f"{lost_model(trial)}, but that is gone too. Train again with a new --out")
    present, trained = store.read(MODEL), config_model_bytes(sweep, config)
    if present is None:
        store.write(MODEL, trained)
    elif not _same_weights(present, trained):
        own = f"This run's model is {store.where(f'{first.folder}/{MODEL}')}"
        raise InputError(f"{_not_ours(store, MODEL)}. {'The same command then writes the ensemble' if others else own}")


def _run_jobs(schedule: Schedule, display: Display, device: torch.device, search_only: bool) -> None:
    """Run the jobs one after another. Raises PointseaError at the first trial that fails."""
    threads = torch.get_num_threads()  # a resumed trial switches to those that it began with
    while job := schedule.next_job(slots=1):
        for progress in TrialRunner(job, device, threads).run(search_only):
            schedule.lease.check()
            display.on_progress(job.id, progress)
        trial = schedule.on_exit(job.id)
        if trial.state == "failed":
            traceback = schedule.sweep.store.where(f"{trial.folder}/traceback.txt")
            raise PointseaError(f"{trial.reason} (see {traceback})")
        if job.piece or schedule.total > 1:
            display.on_exit(job.id, trial)
        elif search_only:  # its trial stays pending
            break


@contextmanager
def run_alone(
    out: Location, manifest: Manifest, device: str, threads: int | None, quiet: bool, search_only: bool
) -> Iterator[Schedule]:
    """Run the trials, then put their genotype, and their model unless `search_only`, at the top of the folder."""
    _refuse_sweep_keys(manifest, search_only)
    refuse_others_files(Store.for_output(out), manifest, search_only)
    chosen = machine.pick_device(device)
    with machine.borrowed_process(threads), open_sweep(out, manifest.model_copy(update={"name": "single"})) as schedule:
        if not search_only:
            check_memory_here(schedule.sweep, chosen)
        schedule.retry_failed()
        with Display(schedule, quiet) as display:
            _run_jobs(schedule, display, chosen, search_only)
        copy_to_top(schedule.sweep, schedule.sweep.configs[0], search_only)
        yield schedule

"""Runs one trial: a search, unless its genotype is given or already found, and then a retraining."""

import json
import socket
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import torch

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.data.sources.cache import load_recorded
from pointsea.errors import InputError, PointseaError, StorageError
from pointsea.models.model_file import ModelFile, model_bytes, parse_model
from pointsea.models.prediction import TrainedModel
from pointsea.ops.cuda import race
from pointsea.records.attempt import Attempt, SupersededError, latest_run
from pointsea.records.damage import is_intact
from pointsea.records.details import DETAILS
from pointsea.records.schema import DataRecord, Manifest, Run
from pointsea.records.store import Store
from pointsea.records.sweep import GENOTYPE, MANIFEST, MODEL, read_manifest, search_folder, trial_folder
from pointsea.settings import Settings
from pointsea.spaces.finalist import Finalist, adopt_finalist
from pointsea.spaces.space import Finished, Space
from pointsea.training import machine
from pointsea.training.learner import Learner
from pointsea.training.loop import fit
from pointsea.training.pace import faster_threads
from pointsea.training.problem import Problem
from pointsea.training.progress import Progress
from pointsea.training.retrain import Retraining
from pointsea.trial.job import Job
from pointsea.trial.legs import train_leg
from pointsea.trial.limits import reason_to_refuse, untrained_cost


class _RecordedError(Exception):
    """A failure that is in the records already, and whose message needs no more explaining."""


def explain(error: Exception) -> str:
    """Return an error as one line for the user, with the remedy if memory ran out."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return "out of memory: set search.micro_batch or retrain.micro_batch below the batch size"
    return str(error) if isinstance(error, _RecordedError | PointseaError) else f"{type(error).__name__}: {error}"


def _open_folder(location: str, sweep_id: str) -> Store:
    """Return the sweep's folder, or raise InputError if this machine sees something else at that location."""
    store = Store(location)
    manifest = store.load(MANIFEST, Manifest)
    if manifest is None or manifest.id != sweep_id:
        host = socket.gethostname()
        raise InputError(f"{host} cannot see the sweep in {location}: use NFS, s3:// or gs:// on a cluster")
    return store


def load_same_data(name: str, record: DataRecord) -> Dataset:
    """Load a dataset, or raise InputError if it differs from the one that the sweep recorded."""
    dataset = load_recorded(name, record)
    if dataset.fingerprint != record.fingerprint:
        raise InputError(f"{name} in {record.path} on {socket.gethostname()} is not the data that the sweep began with")
    return dataset


def _stored_init(store: Store, settings: Settings) -> TrainedModel | None:
    """Return the model that `retrain.init` names, from the copy in the sweep's folder, which every worker can read."""
    if settings.retrain.init is None:
        return None
    name = read_manifest(store).inits[settings.retrain.init]
    if not is_intact(content := store.read(name) or b""):
        raise InputError(
            f"{store.where(name)} is missing or damaged. It is a copy of {settings.retrain.init}: "
            "the command that began the run restores it"
        )
    return parse_model(ModelFile(content, store.where(name), None))


def _trained_model_bytes(retraining: Retraining, init: TrainedModel | None) -> bytes:
    """Return the file of a retraining's model, which records the clouds that the model has seen."""
    dataset = retraining.problem.dataset
    trained_on = {dataset.shape_keys[sample] for sample in retraining.samples}
    validated_on = {dataset.shape_keys[sample] for sample in dataset.splits["val"]}
    if init is not None:
        trained_on |= init.trained_on or set()
    return model_bytes(retraining.model, trained_on=trained_on, validated_on=validated_on)


def _as_recorded(problem: Problem, attempt: Attempt) -> Problem:
    """Switch to the threads that the run began with, and return the problem with the precision that it began with."""
    assert attempt.run.provenance
    machine.use_threads(attempt.run.provenance.threads)
    return replace(problem, precision=attempt.run.provenance.precision)


class TrialRunner:
    """Runs a job on one device, continuing from whatever the sweep folder holds of it.

    If this machine lacks the folder or the data, it raises and records nothing, because the trial is not at fault.
    """

    def __init__(self, job: Job, device: torch.device, threads: int) -> None:
        self.job, self.device, self.threads = job, device, threads
        self.failed = False
        self.space: Space[Any] = registry.load("space", job.settings["method"])
        self.settings: Settings = self.space.settings.from_flat(job.settings)
        self.retrain_problem = self._problem(job.plan.dataset)
        self.search_problem = self.retrain_problem
        if job.plan.search_id and self.settings.search.dataset:
            self.search_problem = self._problem(self.settings.search.dataset)
        if self.settings.search.seed is not None:
            self.search_problem = replace(self.search_problem, seed=self.settings.search.seed)

    def _problem(self, name: str) -> Problem:
        dataset = load_same_data(name, self.job.data[name])
        return Problem.of(self.settings, name, dataset, self.device, self.job.plan.seed)

    def run(self, search_only: bool = False) -> Generator[Progress, None, None]:
        """Continue the trial, or the piece, to its end. A failure is recorded and sets `failed`, but is not raised."""
        store = _open_folder(self.job.folder, self.job.sweep_id)
        try:
            yield from self._search(store, self.job.id) if self.job.piece else self._trial(store, search_only)
        except _RecordedError:
            self.failed = True
        except SupersededError:
            return

    def _trial(self, store: Store, search_only: bool) -> Generator[Progress, None, None]:
        """Find the genotype, retrain it unless `search_only`, and record the model and its scores."""
        plan, leg, folder = self.job.plan, self.job.leg, trial_folder(self.job.plan.id)
        _, previous = latest_run(store, folder) or (None, None)
        is_at_rung = previous and previous.state == "paused" and leg and len(previous.rungs) > leg.number
        if is_at_rung or (previous and previous.finished):
            return
        init = _stored_init(store, self.settings)
        with self._attempt(store, folder, previous, self.retrain_problem) as attempt:
            genotype = self.job.genotype or (previous and previous.genotype)
            if plan.search_id:
                genotype = (yield from self._search(store, plan.search_id)).genotype
            genotype = genotype or self.space.random_genotype(self.settings, self.retrain_problem)
            genotype = self.space.adapted_genotype(genotype, self.settings)
            attempt.write(GENOTYPE, genotype_json(genotype))
            attempt.update(genotype=genotype)
            if search_only:
                return
            problem, name = _as_recorded(self.retrain_problem, attempt), self.job.data[plan.dataset].name(plan.dataset)
            yield from self._retrain(partial(Retraining, self.settings, genotype, problem, name, init), init, attempt)

    def _retrain(
        self, build: Callable[[], Retraining], init: TrainedModel | None, attempt: Attempt
    ) -> Iterator[Progress]:
        """Refuse the network if it is over a limit. Otherwise train it, and pause or record its model and scores."""
        job, retraining = self.job, build()
        if job.needs_cost and not attempt.run.cost:  # only once, as another timing could give another verdict
            attempt.update(cost=untrained_cost(retraining, job.limits))
        if reason := reason_to_refuse(attempt.run.cost, job.limits):
            attempt.update(state="refused", error=reason)
            return
        if job.leg:
            yield from train_leg(retraining, build, job.leg, attempt, job.checkpoint_seconds)
            if not job.leg.completes:
                attempt.pause()
                return
        elif not adopt_finalist(retraining, job.plan, attempt):
            yield from fit(retraining, attempt, job.checkpoint_seconds)
        result = retraining.result()
        result.latency = min(result.latency, attempt.run.cost.get("latency", result.latency))  # noise only adds
        attempt.write(MODEL, _trained_model_bytes(retraining, init))
        if retraining.details:
            attempt.write(DETAILS, retraining.details.model_dump_json().encode())
        attempt.complete(result=result)

    def _search(self, store: Store, run_id: str) -> Generator[Progress, None, Run]:
        """Run the job's piece, or else the search's last part, which chooses the genotype. Return its record."""
        _, previous = latest_run(store, search_folder(run_id)) or (None, None)
        if previous and previous.state == "failed":
            raise _RecordedError(previous.error)
        if previous and previous.finished:
            return previous
        with self._attempt(store, search_folder(run_id), previous, self.search_problem) as attempt:
            problem, finished = _as_recorded(self.search_problem, attempt), self._finished(store)
            started = time.monotonic()
            if self.job.piece:
                work = self.space.piece(self.settings, problem, self.job.piece[0].name, self.job.piece[1], finished)
            else:
                work = self.space.search(self.settings, problem, finished)
            seconds = 0.0 if isinstance(work, Learner) else time.monotonic() - started
            if isinstance(work, Learner):
                yield from fit(work, attempt, self.job.checkpoint_seconds)
            outcome = work.outcome()
            if isinstance(work, Finalist):
                work.save_weights(attempt)
            if "genotype" in outcome:
                attempt.write(GENOTYPE, genotype_json(outcome["genotype"]))
            attempt.complete(other_seconds=seconds, **outcome)
        if self.job.piece:
            attempt.delete_checkpoints()  # a search may have thousands of pieces
        return attempt.run

    def _finished(self, store: Store) -> Finished:
        """Return the complete pieces of each earlier round. The search fails only if a round has none."""
        finished = {}
        for planned in takewhile(lambda each: not self.job.piece or each != self.job.piece[0], self.job.plan.rounds):
            latest = (latest_run(store, search_folder(piece)) for piece in planned.piece_ids)
            runs = [run for _, run in filter(None, latest)]
            finished[planned.name] = [run for run in runs if run.state == "complete"]
            if not finished[planned.name]:
                raise _RecordedError(runs[0].error if runs else f"the records of round {planned.name} are missing")
        return finished

    @contextmanager
    def _attempt(self, store: Store, folder: str, previous: Run | None, problem: Problem) -> Iterator[Attempt]:
        """Start a new attempt at a run, and record any error in the block as its failure."""
        # Sums depend on the threads and the precision, so a run keeps those that it began with.
        # Only a final training begins anew, with the cores that other trials have left free.
        began, leg = previous.provenance if previous else None, self.job.leg
        threads = began.threads if began else self.threads
        if previous and leg and leg.deadline and len(previous.stops) <= leg.number:
            threads = faster_threads(threads, self.threads)
        machine.use_threads(threads)
        kept = ("epochs", "genotype", "cost", "stops", "rungs") if previous else ()
        precision = began.precision if began else machine.pick_precision(self.settings.precision, self.device)
        run = Run(
            state="running",
            trial=self.job.plan.id,
            settings=self.job.settings,
            provenance=machine.provenance(self.device, precision, problem.dataset.fingerprint),
            **{field: getattr(previous, field) for field in kept},
        )
        attempt = Attempt(store, folder, run)
        assert run.provenance
        try:
            with race.recording(run.provenance.kernels):  # each update of the record then has the verdicts so far
                yield attempt
        except (StorageError, SupersededError):
            raise
        except Exception as error:
            attempt.write("traceback.txt", traceback.format_exc().encode())
            attempt.update(state="failed", error=explain(error))
            raise _RecordedError(attempt.run.error) from error


def genotype_json(genotype: dict[str, Any]) -> bytes:
    """Return a genotype as JSON with one key on each line, so that it is easy to edit."""
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in genotype.items())
    return f"{{\n{lines}\n}}\n".encode()

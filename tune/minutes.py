"""Fits one training, with its search and its folds, to a number of minutes, from the times of a few real steps."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.errors import InputError, PointseaError
from pointsea.models.model_file import ModelFile, parse_model
from pointsea.records.schema import Manifest, Stage
from pointsea.records.store import Location, Store
from pointsea.records.sweep import MANIFEST, Sweep
from pointsea.settings import Flat, Settings, flatten
from pointsea.spaces.space import GenotypeJson
from pointsea.training import machine
from pointsea.training.learner import Learner
from pointsea.training.pace import MOST_EPOCHS, epoch_end_seconds, scoring_seconds, step_seconds
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from pointsea.trial.runner import explain, load_same_data
from pointsea.tune.configs import make_config
from pointsea.tune.estimate import trial_times
from pointsea.tune.spec import Spec

_SEARCH_SHARE = 1 / 3  # of the time, at the most, unless even the shortest search takes longer
_START_SHARE = 1 / 4  # of the time, at the most, is charged for starting. Data and kernels are prepared only once
_TIMING_SHARE = 1 / 100  # of the time goes to timing each stage's steps
_TABLES_SECONDS = 1.0

_log = logging.getLogger(__name__)


def _seconds_a_cloud(learner: Learner, timing_seconds: float) -> float:
    """Return what each training cloud adds to an epoch, with the epoch's validation and checkpoint spread over them."""
    epoch = learner.steps_per_epoch * step_seconds(learner, timing_seconds) + epoch_end_seconds(learner)
    clouds = len(learner.framing.epoch_samples(learner.problem.dataset.splits["train"])) * learner.recipe.subset
    return epoch / clouds


class _Timer:
    """Times the stages of a sweep with one config, and then predicts how long it takes with other lengths.

    If its search has `found` a genotype already, that is timed, and the search counts for nothing.
    """

    def __init__(
        self, manifest: Manifest, device: torch.device, timing_seconds: float, found: GenotypeJson | None = None
    ) -> None:
        self.manifest, self.spec, self.device = manifest, Spec.model_validate(manifest.spec), device
        self.datasets: dict[str, Dataset] = {key: load_same_data(key, record) for key, record in manifest.data.items()}
        settings, first = self.spec.resolve({}), next(iter(manifest.datasets))
        space, problem = registry.load("space", settings.method), self._problem(settings, first)
        # Until a search has found its genotype, one that it could find stands in for it.
        genotype = found or manifest.genotypes.get(settings.genotype or "") or space.random_genotype(settings, problem)
        copy = manifest.inits.get(settings.retrain.init or "")
        init = parse_model(ModelFile(manifest.init_files[copy], copy, None)) if copy else None
        retraining = Retraining(settings, genotype, problem, "", init)
        self.rates: dict[Stage, dict[int, float]] = {"retrain": {0: _seconds_a_cloud(retraining, timing_seconds)}}
        self.closing_seconds = scoring_seconds(retraining) * manifest.trial_count + _TABLES_SECONDS
        if found:
            self.rates["search"] = {0: 0.0}
        elif settings.genotype is None:
            problem, rounds = self._problem(settings, settings.search.dataset or first), space.rounds(settings)
            work = (
                space.piece(settings, problem, rounds[0].name, 0, {}) if rounds else space.search(settings, problem, {})
            )
            self.rates["search"] = {0: _seconds_a_cloud(work, timing_seconds) if isinstance(work, Learner) else 0.0}

    def _problem(self, settings: Settings, name: str) -> Problem:
        problem = Problem.of(settings, name, self.datasets[name], self.device, self.spec.seeds[0])
        return replace(problem, precision=machine.pick_precision(settings.precision, self.device))

    def seconds(self, changes: Flat) -> tuple[float, float]:
        """Return the time of all searches and that of all retrainings. Raises InputError if `changes` are invalid."""
        config = make_config(self.spec, self.manifest, 0, changes)
        trials = trial_times(self.spec, [config], self.datasets, self.rates, self.device)
        return float(trials["search_seconds"].sum()), float(trials["retrain_seconds"].sum())

    def fixed_and_epoch_seconds(self, changes: Flat) -> tuple[float, float]:
        """Return the time that the run takes whatever `retrain.epochs` is, and what each of those epochs adds."""
        one, two = (sum(self.seconds(changes | {"retrain.epochs": epochs})) for epochs in (1, 2))
        return one - (two - one) + self.closing_seconds, two - one


@contextmanager
def _timing(
    manifest: Manifest, minutes: float, device: str, threads: int | None, found: GenotypeJson | None = None
) -> Iterator[_Timer]:
    """Yield a timer, while the process has the threads of the run. Raises PointseaError if a timed step fails."""
    with machine.borrowed_process(threads):
        try:
            timer = _Timer(manifest, machine.pick_device(device), 60 * minutes * _TIMING_SHARE, found)
        except (ArithmeticError, MemoryError, RuntimeError) as error:  # such as diverging, or running out of memory
            raise PointseaError(f"cannot time a step: {explain(error)}") from error
        yield timer


def seconds_left(minutes: float, started: float) -> float:
    """Return what a run's start has left of its `minutes`. It began at `started`, by `time.monotonic`."""
    return 60 * minutes - min(time.monotonic() - started, 60 * minutes * _START_SHARE)


def _with_fitted(manifest: Manifest, minutes: float, fitted: Flat) -> Manifest:
    spec = manifest.spec | {"settings": manifest.spec["settings"] | fitted}
    return manifest.model_copy(update={"spec": spec, "minutes": minutes, "fitted": fitted})


def _shortened_search(timer: _Timer, seconds: float) -> Flat:
    """Halve the search's lengths in turn, until it fits in `seconds` or none can shrink. Those that were given stay."""
    settings = timer.spec.resolve({})
    values: dict[str, Any] = settings.flat()
    keys = [key for key in registry.load("space", settings.method).search_lengths if settings.applies(key)]
    keys, changes = [key for key in keys if key not in (timer.manifest.given or ())], dict[str, Any]()
    needed = timer.seconds({"retrain.epochs": 1})[0]  # a search that trains as the retraining does shrinks with that
    while keys and needed > seconds:
        key = keys.pop(0)
        with suppress(InputError):  # the setting is at its lowest
            halved = changes | {key: changes.get(key, values[key]) // 2}
            needed, changes = timer.seconds(halved | {"retrain.epochs": 1})[0], halved
            keys.append(key)
    return changes


def _fitted_settings(manifest: Manifest, minutes: float, started: float, device: str, threads: int | None) -> Flat:
    """Return `retrain.epochs`, and any of the space's `search_lengths` that must be lowered, to fit the time."""
    with _timing(manifest, minutes, device, threads) as timer:
        changes = _shortened_search(timer, 60 * minutes * _SEARCH_SHARE)
        fixed, epoch = timer.fixed_and_epoch_seconds(changes)
    if (epochs := int((seconds_left(minutes, started) - fixed) / epoch)) < 1:
        advice = "a smaller preset" + ", or a genotype to skip the search" * ("search" in timer.rates)
        raise InputError(
            f"{minutes:g} minutes are too few: here even one epoch needs about "
            f"{(fixed + epoch) / 60 / (1 - _START_SHARE):.2g} in all. Give more, or {advice}"
        )
    if epochs > MOST_EPOCHS:
        _log.warning("Training for %d epochs, the most that are planned, will take less than that time.", MOST_EPOCHS)
    return changes | {"retrain.epochs": min(epochs, MOST_EPOCHS)}


def check_minutes(minutes: object, overrides: object) -> None:
    """Raise InputError unless `minutes` is a time that a run with these overrides can be fitted to."""
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a number above 0, not {minutes!r}")
    if isinstance(overrides, Mapping) and any(key.endswith("retrain.epochs") for key in flatten(overrides)):
        raise InputError("--minutes chooses retrain.epochs: give one of the two")


def fit_to_minutes(
    manifest: Manifest, out: Location, minutes: float, started: float, device: str, threads: int | None
) -> Manifest:
    """Return the manifest with the lengths that make its one config take about this long in this process.

    Args:
        manifest: The run, with the lengths of its preset.
        out: Its folder. If the run has begun there, it keeps the lengths that were chosen then.
        minutes: The time for the search, the retraining and the scoring of all its trials.
        started: When the time began to run, by `time.monotonic`.
        device: The name of the device that will train.
        threads: The number of CPU threads that it will have, or None for PyTorch's.

    Raises:
        InputError: Not even one epoch fits, or the folder's run was not planned for this time.
    """
    if (stored := Store.for_output(out).load(MANIFEST, Manifest)) is None:
        fitted = _fitted_settings(manifest, minutes, started, device, threads)
    elif stored.minutes == minutes:
        fitted = stored.fitted
    else:
        planned = f"for {stored.minutes:g} minutes" if stored.minutes else "without --minutes"
        raise InputError(f"{out} holds a run that was planned {planned}, not for {minutes:g}. Use a new --out")
    return _with_fitted(manifest, minutes, fitted)


def can_fit_after_search(manifest: Manifest, out: Location) -> bool:
    """Return whether this is a new run of one trial, with a search that does not depend on `retrain.epochs`."""
    settings = Spec.model_validate(manifest.spec).resolve({})
    has_own_search = settings.genotype is None and not settings.shapes_search("retrain.epochs")
    return has_own_search and manifest.trial_count == 1 and Store.for_output(out).read(MANIFEST) is None


def fit_after_search(sweep: Sweep, deadline: float, device: str, threads: int | None) -> Manifest:
    """Choose `retrain.epochs` again, now that the genotype and the search's time are known, and record the choice.

    Genotypes differ in cost, so the first plan, which timed a random one, may be well off.

    Args:
        sweep: A fitted run whose search has ended and whose retraining has not begun. The caller holds its lease.
        deadline: When the run should end, by `time.monotonic`.
        device: The name of the device that will train.
        threads: The number of CPU threads that it will have, or None for PyTorch's.

    Returns:
        The run's new manifest.
    """
    manifest, (trial,) = sweep.manifest, sweep.trials()
    assert manifest.minutes
    with _timing(manifest, manifest.minutes, device, threads, trial.genotype) as timer:
        fixed, epoch = timer.fixed_and_epoch_seconds({})
    epochs = min(max(1, int((deadline - time.monotonic() - fixed) / epoch)), MOST_EPOCHS)
    manifest = _with_fitted(manifest, manifest.minutes, manifest.fitted | {"retrain.epochs": epochs})
    # The next launch lists the config again from the manifest. So after a kill between these writes, the two agree.
    for name in sweep.store.names("configs"):
        sweep.store.delete(name)
    sweep.store.save(MANIFEST, manifest)
    return manifest

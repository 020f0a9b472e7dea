"""The calls that run one search, training, evaluation or timing in this process, without Ray or Optuna."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pointsea.api.sweeps import Overrides, finish, plan

if TYPE_CHECKING:
    from pointsea.analysis.status import Status
    from pointsea.data.clouds import Clouds
    from pointsea.data.source import Split
    from pointsea.diagnostics.step_timing import BenchJob, Timing
    from pointsea.models.prediction import TrainedModel
    from pointsea.records.schema import Manifest
    from pointsea.records.store import Location
    from pointsea.tune.datasets import DataPaths


def search(
    dataset: str,
    out: Location,
    *,
    data: DataPaths = None,
    preset: str | None = None,
    overrides: Overrides = None,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Search for one architecture. If the search is interrupted, the same call continues it.

    Args:
        dataset: The name of a built-in dataset, or any name for your own folder of files.
        out: The folder for the search's records and checkpoints, and for `genotype.json`.
        data: The dataset's folder, or `Clouds`. A generated dataset, such as `shapes`, needs none.
        preset: The named settings to start from: `tiny`, `cpu`, `fast` or `paper`. By default it is `fast` for your
            own data, and `cpu` for a built-in dataset.
        overrides: Settings that replace the preset's, such as `{"search.epochs": 5}`.
        seed: The seed of every random draw.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        threads: The number of CPU threads.
        quiet: Whether to hide the progress.

    Returns:
        The genotype, which describes the architecture. Give `out/genotype.json` to `train` to train it.

    Raises:
        InputError: A setting or the data is wrong, or `out` holds another run.
        PointseaError: The search failed, for example by diverging or by running out of memory.
    """
    from pointsea.tune.in_process import run_alone

    manifest = plan({"preset": preset, "datasets": [dataset], "seeds": [seed]}, data, overrides, out)
    with run_alone(out, manifest, device, threads, quiet, search_only=True) as schedule:
        return next(schedule.sweep.trials()).genotype or {}


def train(
    dataset: str,
    out: Location,
    *,
    genotype: Location | Mapping[str, Any] | TrainedModel | None = None,
    minutes: float | None = None,
    data: DataPaths = None,
    preset: str | None = None,
    overrides: Overrides = None,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    quiet: bool = False,
) -> Status:
    """Train one architecture, and score it. If the training is interrupted, the same call continues it.

    It starts from scratch, or with the override `retrain.init` from a trained model's weights.

    Args:
        dataset: The name of a built-in dataset, or any name for your own folder of files.
        out: The folder for the records, the checkpoints, the tables and `model.safetensors`.
        genotype: The architecture: a name such as `dgcnn`, `random`, a dict as `search` returns it, a loaded model, or
            the path of a `genotype.json`, a model, a trial or a sweep. By default, a search runs first to find one.
        minutes: The time to fit the whole run to, by choosing `retrain.epochs` and shortening any search. The choice
            is made from a few timed steps, and is recorded, so that the same call repeats it after an interruption.
        data: The dataset's folder, or `Clouds`. A generated dataset, such as `shapes`, needs none.
        preset: The named settings to start from: `tiny`, `cpu`, `fast` or `paper`. By default it is `fast` for your
            own data, and `cpu` for a built-in dataset.
        overrides: Settings that replace the preset's, such as `{"retrain.epochs": 5}`.
        seed: The seed of every random draw.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        threads: The number of CPU threads.
        quiet: Whether to hide the progress.

    Returns:
        The run's status. Its `best_model` is the model's file, and its `trials` is a table with the scores.

    Raises:
        InputError: A setting, the genotype or the data is wrong, `out` holds another run, or the minutes are too few.
        PointseaError: The training failed, for example by diverging or by running out of memory.
    """

    def planned() -> Manifest:
        from pointsea.tune.origins import genotype_setting

        settings = {} if genotype is None else {"genotype": genotype_setting(genotype)}
        spec = {"preset": preset, "datasets": [dataset], "seeds": [seed], "settings": settings}
        return plan(spec, data, overrides, out)

    return _train(planned, out, minutes, overrides, device, threads, quiet)


def retrain(
    sweep: Location,
    out: Location,
    *,
    config: int | None = None,
    minutes: float | None = None,
    overrides: Overrides = None,
    dataset: str | None = None,
    data: DataPaths = None,
    seed: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    quiet: bool = False,
) -> Status:
    """Train one of a sweep's configs again from the start, for longer. If interrupted, the same call continues it.

    It keeps the config's settings, its data with the same splits, and the architecture that it found. With `folds`,
    each fold keeps its own architecture. It trains for four times the config's epochs, unless `minutes` or the override
    `retrain.epochs` says otherwise.

    Args:
        sweep: The folder of a sweep, or of `train` or `search`. It is only read.
        out: The folder for the records, the checkpoints, the tables and `model.safetensors`.
        config: The config's number, as the tables show it. By default it is the best on validation.
        minutes: The time to fit the run to, as for `train`.
        overrides: Settings that replace the config's, such as `{"retrain.epochs": 200}`.
        dataset: One of the sweep's datasets. By default it is the first.
        data: The dataset's folder, if it has moved. Its contents must be the same.
        seed: The seed of every random draw, by default the sweep's first. If the sweep ran with this seed, the
            architecture is the one found with it, and otherwise that of the first seed.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        threads: The number of CPU threads.
        quiet: Whether to hide the progress.

    Returns:
        The run's status, as from `train`.

    Raises:
        InputError: The sweep has no such config or no architecture for it yet, its data has changed, an override is
            wrong or would change the architecture or the splits, or `out` holds another run.
        PointseaError: The training failed, for example by diverging or by running out of memory.
    """

    def planned() -> Manifest:
        from pointsea.records.sweep import Sweep
        from pointsea.tune.longer import longer_manifest

        return longer_manifest(Sweep(sweep), config, dataset, seed, data, overrides)

    return _train(planned, out, minutes, overrides, device, threads, quiet)


def _train(
    planned: Callable[[], Manifest],
    out: Location,
    minutes: float | None,
    overrides: Overrides,
    device: str,
    threads: int | None,
    quiet: bool,
) -> Status:
    """Plan a run, fit it to any `minutes`, which the planning counts against, and run it in this process."""
    started = time.monotonic()
    from pointsea.records.schema import describe_changes
    from pointsea.records.store import Store
    from pointsea.tune.in_process import refuse_others_files, run_alone
    from pointsea.tune.minutes import (
        can_fit_after_search,
        check_minutes,
        fit_after_search,
        fit_to_minutes,
        seconds_left,
    )

    def announce(fitted: Manifest, when: str = "") -> None:
        if not quiet:
            print(f"Planned{when} for {minutes:g} minutes: {describe_changes(fitted.fitted)}", file=sys.stderr)

    if minutes is not None:
        check_minutes(minutes, overrides)
    manifest = planned()
    if minutes is not None:
        manifest = fit_to_minutes(manifest, out, minutes, started, device, threads)
        deadline = time.monotonic() + seconds_left(minutes, started)
        announce(manifest)
        if can_fit_after_search(manifest, out):
            refuse_others_files(Store.for_output(out), manifest, search_only=False)
            with run_alone(out, manifest, device, threads, quiet, search_only=True) as schedule:
                manifest = fit_after_search(schedule.sweep, deadline, device, threads)
            announce(manifest, " again")
    with run_alone(out, manifest, device, threads, quiet, search_only=False) as schedule:
        return finish(schedule)


def evaluate(
    model: Location | TrainedModel,
    *,
    dataset: str | None = None,
    data: Location | Clouds | None = None,
    split: Split | Literal["all"] | None = None,
    votes: int | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Score a trained model on labelled data: plainly, with voting, and on corrupted clouds.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        dataset: The dataset's name. By default it is the one that the model was trained on.
        data: The dataset's folder, or `Clouds`. For a model from a sweep's folder, the default is that sweep's data.
        split: `train`, `val`, `test` or `all`. By default it is test, or validation if there are no test labels. A new
            folder without splits of its own is scored whole, less any samples that the model was trained on.
        votes: The number of passes that voting averages. By default it is the model's `retrain.votes`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        threads: The number of CPU threads. By default it is PyTorch's.

    Returns:
        A dict. Its `scores`, `voted`, `rotated`, `jittered` and `dropped` each hold the task's metrics, which are None
        if nothing is labelled. `split` and `samples` say what was scored, and `trained_on` counts the scored samples
        that the model was trained on. `classes` has the `support`, `precision`, `recall`, `f1` and `iou` of each
        class by its name, without voting.

    Raises:
        InputError: The data does not suit the model, or the split would pass for held out although the model was
            trained on it: after `retrain.refit`, or as the ensemble of a cross-validation.
    """
    from pointsea.data.clouds import Clouds
    from pointsea.errors import InputError
    from pointsea.models.evaluation import evaluate_model
    from pointsea.models.model_file import own_copy

    data = data.location if isinstance(data, Clouds) else data
    if not isinstance(data, str | os.PathLike | None):
        raise InputError(f"data names a folder, and cannot be {type(data).__name__}: put arrays in pointsea.Clouds")
    return evaluate_model(own_copy(model, dataset), dataset, data, split, votes, device, threads)


def bench(
    job: BenchJob,
    *,
    batch: int = 4,
    threads: int | None = None,
    precision: str = "fp32",
    device: str = "cpu",
    steps: int = 5,
    overrides: Overrides = None,
) -> Timing:
    """Time the step that a trial runs, on random clouds, at the sizes of the preset `paper`.

    Args:
        job: `search` or `retrain` for a training step of that stage, or `infer` for a forward pass alone.
        batch: The number of clouds in a batch.
        threads: The number of CPU threads. By default it is PyTorch's.
        precision: `fp32`, or `auto` for bfloat16 where the hardware has it.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.
        steps: The number of steps to time, after one that warms up.
        overrides: Other settings, such as `{"preset": "fast"}` or `{"genotype": "dgcnn"}`.

    Returns:
        A dict with the `job`, the `batch`, the median `seconds` of a step, and `peak_bytes`, which is the most memory
        that this process has used on the device.

    Raises:
        InputError: An argument or a setting is wrong.
    """
    from pointsea import registry
    from pointsea.diagnostics.step_timing import random_problem, time_step
    from pointsea.errors import InputError, unknown
    from pointsea.training import machine
    from pointsea.tune.origins import find_genotype
    from pointsea.tune.spec_file import read_spec

    if job not in ("search", "retrain", "infer"):
        raise unknown("job", job, ("search", "retrain", "infer"))
    if steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}")
    trained = 2 if (job, batch) == ("infer", 1) else batch  # only training needs two clouds
    given = {"precision": precision, "search.batch": trained, "retrain.batch": trained}
    named = read_spec({"preset": "paper", "settings": given}, overrides)
    settings = named.spec.resolve({})
    if trained != batch:
        settings = settings.model_copy(update={"retrain": settings.retrain.model_copy(update={"batch": batch})})
    name = settings.genotype or next(iter(registry.load("space", settings.method).named_genotypes), None)
    genotype = find_genotype(name, settings.method, named.folder)
    with machine.borrowed_process(threads):
        return time_step(job, settings, genotype, random_problem(settings, job, machine.pick_device(device)), steps)

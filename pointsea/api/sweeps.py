"""The calls that run a sweep on Ray, continue one, or try one out beforehand."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointsea.analysis.status import Status
    from pointsea.diagnostics.request import CheckResult
    from pointsea.records.schema import Manifest, Stage
    from pointsea.records.store import Location
    from pointsea.tune.datasets import DataPaths
    from pointsea.tune.preview import Preview
    from pointsea.tune.schedule import Schedule
    from pointsea.tune.spec_file import SpecSource

Overrides = Mapping[str, Any] | None


def plan(spec: SpecSource, data: DataPaths, overrides: Overrides, out: Location | None = None) -> Manifest:
    """Return the spec's manifest. If the folder `out` holds a sweep, its data is read as when that began."""
    from pointsea.records.schema import Manifest
    from pointsea.records.store import Store
    from pointsea.records.sweep import MANIFEST
    from pointsea.tune.given_clouds import overrides_for_clouds
    from pointsea.tune.plan import make_manifest

    stored = None if out is None else Store.for_output(out).load(MANIFEST, Manifest)
    return make_manifest(spec, data, overrides_for_clouds(spec, data, overrides), stored)


def sweep(
    spec: SpecSource,
    out: Location,
    *,
    data: DataPaths = None,
    overrides: Overrides = None,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
) -> Status:
    """Run a sweep into a folder, or continue it there, and write its tables to `out/tables`.

    The spec is checked against the data before anything is written. The sweep may be stopped in any way at any moment,
    and the same call then continues from each trial's last checkpoint.

    Args:
        spec: A YAML file, the name of a built-in such as `"quickstart"`, or a dict with the keys of `Spec`.
        out: The sweep folder: a path, or an `s3://` or `gs://` URL.
        data: The datasets' folders, which override the spec's: a dict by dataset name, or one or several
            `"[NAME=]PATH"` entries. The name may be left out if only one dataset needs a folder. `Clouds` may stand
            in for a folder, alone or in the dict.
        overrides: Changes to the spec by dotted name, as `--set` gives them, such as
            `{"retrain.epochs": 20, "seeds": [0, 1]}`. A setting that is given here is no longer explored.
        address: A running Ray cluster, which is `"auto"` on its head node. By default `RAY_ADDRESS` is used if it is
            set, and otherwise a local Ray is started. If this process is connected to Ray already, that is used.
        callbacks: Instances of `ray.tune.Callback`, such as Tune's loggers for MLflow and W&B. They get each trial's
            settings by dotted name, a result for each epoch of its retraining, and then its scores and costs.
        quiet: Whether to show no progress on standard error.

    Returns:
        Where the sweep stands at its end. A trial that fails is recorded and raises nothing, so check `succeeded`.

    Raises:
        InputError: The spec or the data is wrong, or `out` holds a different sweep.
        PointseaError: The sweep was stopped: by a signal, a full disk or a node that failed its checks, or because
            its first trials all failed in the same way or a callback raised an error.
    """
    started = time.monotonic()
    return run_manifest(out, plan(spec, data, overrides, out), started, address, callbacks, quiet)


def resume(
    folder: Location,
    *,
    samples: int | None = None,
    retry_failed: bool = False,
    data: DataPaths = None,
    overrides: Overrides = None,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
) -> Status:
    """Continue or extend a sweep from its folder alone, and write its tables again.

    Args:
        folder: The sweep folder. It may have been moved or copied since the sweep began.
        samples: A new total number of configs, at least as many as before.
        retry_failed: Whether to run the failed trials again.
        data: The datasets' folders if they have moved, in any form that `sweep` takes. Their contents must be the same.
        overrides: Changes to how the sweep runs, such as `{"resources.cpus": 2}`. Only `data`, `samples`, `resources`,
            `time_budget_minutes`, `total_minutes`, `checkpoint_seconds` and `keep_checkpoints` may change.
        address: A running Ray cluster, as for `sweep`.
        callbacks: Ray Tune's callbacks, as for `sweep`. They also get the ended trials that they have not had yet.
        quiet: Whether to show no progress on standard error.

    Returns:
        Where the sweep stands at its end.

    Raises:
        InputError: The folder holds no sweep, the data has changed, or an override would change the results.
        PointseaError: The sweep was stopped, for any of the reasons that `sweep` gives.
    """
    started = time.monotonic()
    from pointsea.tune.launch import resumed_manifest

    manifest = resumed_manifest(folder, data, samples, overrides or {})
    return run_manifest(folder, manifest, started, address, callbacks, quiet, retry_failed)


def run_manifest(
    folder: Location,
    manifest: Manifest,
    started: float,
    address: str | None,
    callbacks: Sequence[Any],
    quiet: bool,
    retry_failed: bool = False,
) -> Status:
    """Open the folder, run what remains, and write the tables. A finished sweep starts Ray only for its callbacks."""
    from pointsea.errors import InputError, PointseaError
    from pointsea.records.store import Store
    from pointsea.tune.in_process import copy_to_top, refuse_others_files
    from pointsea.tune.launch import open_sweep
    from pointsea.tune.ray_session import ray_session

    if callbacks:  # whoever has made one has imported Ray already
        from pointsea.tune.callbacks import check_callbacks

        check_callbacks(callbacks)
    if has_winner := manifest.halving.get("final_share"):
        refuse_others_files(Store.for_output(folder), manifest, search_only=False)
    with open_sweep(folder, manifest, started) as schedule:
        if retry_failed:
            schedule.retry_failed()
        if schedule.remaining or callbacks:
            try:
                with ray_session(address) as is_local:
                    from pointsea.tune.driver import run_on_ray  # Ray reads its environment on import

                    run_on_ray(schedule, is_local, callbacks, quiet)
            except InputError:
                raise
            except PointseaError as error:
                advice = f"All finished epochs are saved. To continue: pointsea resume {folder}"
                raise type(error)(f"{error}\n{advice}") from None
        if has_winner and (winner := schedule.sweep.best()):
            copy_to_top(schedule.sweep, winner, search_only=False)
        return finish(schedule)


def finish(schedule: Schedule) -> Status:
    """Write a sweep's tables into its folder, and return its status."""
    from pointsea.analysis.export import build_tables, write_tables
    from pointsea.analysis.merge import Merged
    from pointsea.analysis.status import status_of
    from pointsea.tune.checkpoints import drop_checkpoints

    schedule.save_ledger()
    drop_checkpoints(schedule)
    merged = Merged([schedule.sweep])
    write_tables(build_tables(merged), schedule.sweep.store, "tables/")
    return status_of(merged, out_of_time=schedule.out_of_time and schedule.remaining > 0)


def dry_run(spec: SpecSource, *, data: DataPaths = None, overrides: Overrides = None) -> Preview:
    """Check a spec, list its trials and estimate their time, without starting Ray or writing a sweep folder.

    The estimate comes from a few real training steps on this machine. The data is prepared if it has not been yet.

    Args:
        spec: A YAML file, the name of a built-in or a dict, as for `sweep`.
        data: The datasets' folders, as for `sweep`.
        overrides: Changes to the spec by dotted name, as for `sweep`.

    Returns:
        The trials with the time of each, and the totals. A space of over 500 configs lists only a sample.

    Raises:
        InputError: The spec or the data is wrong.
    """
    from pointsea.tune.preview import preview

    return preview(plan(spec, data, overrides))


def doctor(
    spec: SpecSource = "quickstart",
    *,
    out: Location | None = None,
    data: DataPaths = None,
    overrides: Overrides = None,
    address: str | None = None,
) -> list[CheckResult]:
    """Check on every Ray node that a sweep could run there.

    The checks cover the installed version, the device, the kernels, the data, the sweep folder, and a training step at
    the sweep's largest sizes. They run with the cores and the GPU that a trial would reserve.

    Args:
        spec: The sweep to check for: a YAML file, the name of a built-in or a dict.
        out: A sweep folder that every node must be able to use. Without it, no folder is checked.
        data: The datasets' folders, as for `sweep`.
        overrides: Changes to the spec by dotted name, as for `sweep`.
        address: A running Ray cluster, as for `sweep`.

    Returns:
        A result for each node and check, with its `node`, `check`, `ok` and `detail`. `ok` is None if the check was
        skipped. A check that fails raises nothing.

    Raises:
        InputError: The spec or the data is wrong, or Ray cannot be reached.
    """
    from pointsea.diagnostics.request import CheckRequest
    from pointsea.records.store import Store
    from pointsea.tune.configs import most_at_once
    from pointsea.tune.memory import searched_retrainings
    from pointsea.tune.ray_session import ray_session
    from pointsea.tune.spec import Spec

    manifest = plan(spec, data, overrides)
    parsed = Spec.model_validate(manifest.spec)
    request = CheckRequest.quick(manifest.data, None if out is None else Store(out).location)
    stages: tuple[Stage, ...] = ("search", "retrain")
    request.steps = {stage: largest.flat() for stage in stages if (largest := parsed.largest(stage))}
    request.retrainings = searched_retrainings(parsed)
    with ray_session(address) as is_local, request.marker():
        from pointsea.tune import checks, resources

        reservation = resources.reserve_in_cluster(parsed.resources, most_at_once(manifest), can_grow=not is_local)
        return checks.on_nodes(request, reservation)

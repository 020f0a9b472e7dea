"""The call that takes a dataset and a time, and makes and runs the sweep by itself."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pointsea.api.sweeps import Overrides, plan, run_manifest

if TYPE_CHECKING:
    from pointsea.analysis.status import Status
    from pointsea.records.store import Location
    from pointsea.tune.datasets import DataPaths


def auto(
    dataset: str,
    out: Location,
    *,
    minutes: float,
    data: DataPaths = None,
    overrides: Overrides = None,
    seed: int = 0,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
) -> Status:
    """Find and train the best network for a dataset that a given time allows.

    It writes a spec to `out/auto.yaml`, whose space is scaled to the data and the time, and runs that as a sweep with
    successive halving. The last part of the time trains the winner. If it is stopped, the same call continues it with
    the time that is left.

    Args:
        dataset: The name of a built-in dataset, or any name for your own folder of files.
        out: The sweep folder, which also gets `model.safetensors` and `tables`: a path, or an `s3://` or `gs://` URL.
        minutes: The whole time, with preparing the data and scoring the winner.
        data: The dataset's folder, or `Clouds`. A generated dataset, such as `shapes`, needs none.
        overrides: Changes to the spec by dotted name, such as `{"rotation": "any", "limits.latency": 0.002}`. A
            setting that is given here is not explored.
        seed: The seed of every random draw. Trials are timed, so two runs with one seed may still differ.
        address: A running Ray cluster, as for `sweep`.
        callbacks: Ray Tune's callbacks, as for `sweep`.
        quiet: Whether to show no progress on standard error.

    Returns:
        The sweep's status. Its `best_model` is the model's file, and its `findings` say which settings mattered.

    Raises:
        InputError: An argument or the data is wrong, or `out` holds another sweep.
        PointseaError: The sweep was stopped, for any of the reasons that `sweep` gives.
    """
    started = time.monotonic()
    import torch

    from pointsea.data.sources.stored_clouds import is_clouds
    from pointsea.errors import InputError
    from pointsea.records.outputs import Outputs
    from pointsea.records.schema import Manifest
    from pointsea.records.store import Store
    from pointsea.records.sweep import MANIFEST
    from pointsea.tune.auto_spec import NAME, SPEC_FILE, auto_spec, spec_text
    from pointsea.tune.minutes import check_minutes

    check_minutes(minutes, overrides)
    for key in ("datasets", "total_minutes"):
        if key in (overrides or ()):
            raise InputError(f"{key} follows from auto's own arguments, and cannot be set")
    store = Store.for_output(out)
    if stored := store.load(MANIFEST, Manifest):
        if stored.name != NAME:
            raise InputError(f"{store.location} holds a sweep that auto did not make. Use a new --out")
        # Its own spec, since another machine or release might write another. Arguments that contradict it are refused.
        arguments = {"datasets": [dataset], "seeds": [seed], "total_minutes": minutes, "samples": stored.samples}
        # The rungs replace the preset's epochs, and a spec that states those gets a warning.
        arguments["settings"] = {
            key: value for key, value in stored.spec["settings"].items() if key != "retrain.epochs"
        }
        manifest = plan(stored.spec | arguments, data, overrides, out)
    else:
        has_accelerator = torch.cuda.is_available() or bool(address or os.environ.get("RAY_ADDRESS"))
        spec = auto_spec(dataset, data, minutes, overrides, seed, has_accelerator)
        manifest = plan(spec, data, None, out)
        paths = {record.name(key): record.path for key, record in manifest.data.items()}
        folders = {name: path for name, path in paths.items() if path and not is_clouds(path)}
        outputs = Outputs(store, {SPEC_FILE: spec_text(spec, folders)})
        outputs.check()
        outputs.write()
    if not quiet:
        print(f"Exploring {len(manifest.space)} settings: see {store.where(SPEC_FILE)}", file=sys.stderr)
    manifest = manifest.model_copy(update={"name": NAME})
    return run_manifest(out, manifest, started, address, callbacks, quiet)

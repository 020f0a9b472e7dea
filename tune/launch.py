"""Opens a sweep folder for a driver: creates it, or checks that it holds the same sweep."""

import logging
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pointsea import registry
from pointsea.data.sources.stored_clouds import fetch_clouds, store_clouds
from pointsea.errors import InputError, StorageError
from pointsea.records import lease
from pointsea.records.schema import Manifest, describe_changes, label
from pointsea.records.store import PARTIAL, Location, Store
from pointsea.records.sweep import MANIFEST, Sweep, read_manifest
from pointsea.settings import Flat, flatten
from pointsea.tune.configs import count_samples, listed_configs
from pointsea.tune.datasets import DataPaths, assign_data, reopen_data
from pointsea.tune.repair import repair
from pointsea.tune.schedule import Schedule
from pointsea.tune.space import MAX_GRID
from pointsea.tune.spec import OPERATIONAL, Spec
from pointsea.tune.spec_file import read_spec

_log = logging.getLogger(__name__)


def resumed_manifest(folder: Location, data: DataPaths, samples: int | None, overrides: Mapping[str, Any]) -> Manifest:
    """Return the folder's manifest with this launch's changes. `open_sweep` then refuses data that has changed."""
    manifest = read_manifest(Store(folder))
    fetch_clouds(Store(folder), manifest.data)
    for key in overrides:
        if key.partition(".")[0] not in OPERATIONAL:
            allowed = ", ".join(sorted(OPERATIONAL))
            raise InputError(f"{key} cannot change in a sweep that has begun: only {allowed} can")
    launch = read_spec({key: value for key, value in manifest.spec.items() if key in OPERATIONAL}, overrides).spec
    if manifest.spec.get("total_minutes") and not launch.total_minutes:
        raise InputError("a sweep that has total_minutes needs them to its end: give more, if it is to go on")
    spec = Spec.model_validate(manifest.spec | launch.model_dump(include=OPERATIONAL))
    samples = spec.samples if samples is None else samples
    if samples is not None and not manifest.samples <= samples <= MAX_GRID:
        raise InputError(f"--samples is the new total: give {manifest.samples} to {MAX_GRID}, not {samples}")
    names = list(dict.fromkeys(record.name(key) for key, record in manifest.data.items()))
    opened = reopen_data(spec, manifest, assign_data(spec.data, names) | assign_data(data, names))
    changes = {
        "spec": spec.stored(),
        "samples": count_samples(spec, samples) if samples else manifest.samples,
        "data": {key: record for entries in opened.values() for key, (_, record) in entries.items()},
    }
    return manifest.model_copy(update=changes)


def _with_defaults(settings: Flat) -> Flat:
    """Add the default of each setting that a later release brought, and that an older folder therefore lacks."""
    return registry.load("space", settings["method"]).settings.defaults() | settings


def _facts(manifest: Manifest) -> dict[str, Any]:
    """Return all that decides a sweep's results, under the names that a user would look for."""
    spec = Spec.model_validate(manifest.spec).model_dump(mode="json", exclude=OPERATIONAL | {"preset"})
    facts = _with_defaults(spec.pop("settings"))
    spec["methods"] = {name: _with_defaults(settings) for name, settings in spec["methods"].items()}
    facts = {key: value for key, value in facts.items() if key not in spec["space"] or spec["space"][key]["when"]}
    facts |= flatten({key: value for key, value in spec.items() if value not in ({}, None)})
    facts |= {f"the data of {name} (its fingerprint)": record.fingerprint for name, record in manifest.data.items()}
    facts["the order of the space"] = list(spec["space"])
    facts["the order of ablate"] = [f"{factor} {value}" for factor, rows in spec["ablate"].items() for value in rows]
    facts |= {f"the model in {name} (its copy)": copy for name, copy in manifest.inits.items()}
    facts |= {f"the genotype of {key}": genotype for key, genotype in manifest.fold_genotypes.items()}
    return facts | {f"the genotype in {name}": genotype for name, genotype in manifest.genotypes.items()}


def _from_the_preset(stored: Manifest, wanted: Manifest) -> set[str]:
    """Return the facts that neither spec states. If a release changes a preset, the folder keeps its own values."""
    if wanted.given is None or stored.spec["preset"] != wanted.spec["preset"]:
        return set()
    stated = {"method", "task", "genotype", *wanted.given, *(stored.given or ())}
    sections = {f"methods.{name}.": settings for name, settings in wanted.spec["methods"].items()}
    sections[""] = wanted.spec["settings"]
    return {prefix + key for prefix, settings in sections.items() for key in settings.keys() - stated}


def _merge(stored: Manifest, wanted: Manifest, location: str, announce: bool = False) -> Manifest:
    """Return the stored manifest with the wanted resources, samples and paths. Raise InputError if they differ."""
    before, now, samples = _facts(stored), _facts(wanted), wanted.samples
    kept = {key: before.get(key) for key in sorted(_from_the_preset(stored, wanted)) if before.get(key) != now.get(key)}
    if kept:
        now |= kept
        # How many configs are distinct depends on the base.
        samples = len(listed_configs(Spec.model_validate(stored.spec), samples)) or samples
    differences = [
        f"{key} was {label(before.get(key))} and is now {label(now.get(key))}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if differences:
        more = f", and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise InputError(f"{location} holds a different sweep: {'; '.join(differences[:3])}{more}. Use a new --out")
    if kept and announce:
        _log.warning("Going on with the folder's own %s, not the preset's.", describe_changes(kept))
    operational = {key: value for key, value in wanted.spec.items() if key in OPERATIONAL}
    changes = {"spec": stored.spec | operational, "samples": max(stored.samples, samples), "data": wanted.data}
    return stored.model_copy(update=changes)


def _check_can_change(sweep: Sweep, wanted: Manifest) -> None:
    """Raise InputError if a sweep with successive halving can no longer take the wanted size or time."""
    before, minutes = sweep.manifest, wanted.spec.get("total_minutes")
    if sweep.finalists and (wanted.samples, minutes) != (before.samples, before.spec["total_minutes"]):
        raise InputError(
            f"{sweep.store.location} has chosen its winner, so its samples and total_minutes cannot change. "
            "`pointsea retrain` trains the winner for longer"
        )


def _check_usable(store: Store) -> None:
    """Raise InputError unless a new sweep can be written here without replacing a file of the user's."""
    probe = f"probe-{secrets.token_hex(4)}{PARTIAL}"
    try:
        store.write(probe, b"")
        store.delete(probe)
    except StorageError as error:
        raise InputError(f"cannot make a sweep folder: {error}") from None
    # A shell's redirection may have put a log there already. Only the names that a sweep writes must be free.
    for folder in ("configs", "searches", "trials", "tables", lease.FOLDER):
        for name in store.names(folder):
            if not (name.endswith(PARTIAL) or lease.is_lease(name)):
                raise InputError(f"{store.location} holds {name} but no {MANIFEST}: use a new --out")


@contextmanager
def open_sweep(folder: Location, manifest: Manifest, started: float | None = None) -> Iterator[Schedule]:
    """Create or reopen a sweep folder, and yield its schedule. The folder's lease keeps other drivers out meanwhile.

    Args:
        folder: The sweep folder.
        manifest: The sweep that it is to hold.
        started: When the command began, by `time.monotonic`, so that preparing the data counts in `total_minutes`.

    Raises:
        InputError: The folder holds another sweep, or other files under the names that a sweep writes.
    """
    store = Store.for_output(folder)
    if stored := store.load(MANIFEST, Manifest):
        _merge(stored, manifest, store.location, announce=True)  # refuse at once, not after waiting for the lease
    else:
        _check_usable(store)
    asked = time.monotonic()
    with lease.Lease(store) as held:
        started = (asked if started is None else started) + time.monotonic() - asked  # a wait for the lease is free
        stored = store.load(MANIFEST, Manifest)
        merged = _merge(stored, manifest, store.location) if stored else manifest
        if stored and stored.halving:
            _check_can_change(Sweep(folder), merged)
        store_clouds(store, merged.data)
        store.save(MANIFEST, merged)
        for name, content in manifest.init_files.items():
            if store.read(name) != content:
                store.write(name, content)
        repair(sweep := Sweep(folder, as_driver=True))
        yield Schedule(sweep, held, started)

"""Lists the configs of a grid or an ablation, and plans the trials of one config.

A config is one choice of the settings that a sweep varies. It has one trial for each dataset, fold and seed.
"""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pointsea import registry
from pointsea.records.schema import Config, Manifest, Round, Row, TrialPlan, label
from pointsea.settings import Flat
from pointsea.tune.space import MAX_GRID, grid
from pointsea.tune.spec import Spec

DEFAULT_SAMPLES, DEFAULT_TIMED_SAMPLES = 10, 1000

_log = logging.getLogger(__name__)


def ablation(spec: Spec) -> tuple[list[Flat], list[Row]]:
    """Return an ablation's distinct configs, the base first, and the rows of its table, which refer to them by number.

    Each factor gets a row for the base if the spec lists none. Both lists are empty if the spec has no `ablate`.
    """
    configs, rows = dict[str, tuple[int, Flat]](), []

    def number_of(changes: Flat) -> int:
        return configs.setdefault(spec.identity(changes), (len(configs), changes))[0]

    for factor, variants in spec.ablate.items():
        base = number_of({})
        numbers = [(value, number_of(changes)) for value, changes in variants.items()]
        if all(number != base for _, number in numbers):
            value = spec.settings.get(factor)
            numbers.insert(0, ("(base)" if value is None else label(value), base))
        rows += [Row(factor=factor, value=value, config=number) for value, number in numbers]
    return [changes for _, changes in configs.values()], rows


def iter_configs(spec: Spec) -> Iterator[Flat]:
    """Yield the changes of each config of an ablation or a finite space, in order. An infinite space yields none."""
    if spec.ablate:
        return iter(ablation(spec)[0])
    points = grid(spec.space, spec.settings) or []
    first = [point for wanted in spec.try_first for point in points if wanted.items() <= point.items()]
    return spec.distinct(first + points)


def listed_configs(spec: Spec, most: int = MAX_GRID) -> list[Flat]:
    """Return the first `most` of `iter_configs`. Raises InputError if one of them is invalid."""
    return list(islice(iter_configs(spec), most))


def distinct_up_to(spec: Spec, wanted: int) -> int:
    """Return `wanted`, or the number of different configs if that is smaller."""
    return len(listed_configs(spec, wanted)) or wanted


def count_samples(spec: Spec, asked: int | None) -> int:
    """Return how many configs a sweep will run: as many as were asked for, unless fewer different ones exist."""
    default = DEFAULT_TIMED_SAMPLES if spec.total_minutes else DEFAULT_SAMPLES
    available = distinct_up_to(spec, asked or (default if spec.is_sampled else MAX_GRID))
    if asked and asked > available:
        _log.warning("There are only %d different configs, not %d, and none is repeated.", available, asked)
    return available


def most_at_once(manifest: Manifest) -> int:
    """Return how many jobs a sweep could run side by side: all its trials, or the pieces of its widest round."""
    searches = [probe for probe in Spec.model_validate(manifest.spec).probed_settings() if probe.genotype is None]
    rounds = [planned for search in searches for planned in registry.load("space", search.method).rounds(search)]
    return max([manifest.trial_count, *(planned.pieces for planned in rounds)])


def _digest(value: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _run_id(settings: Flat, fingerprint: str, seed: int, owner: str | None) -> str:
    """Return the id of a search or a round. Trials that get the same id share the work, unless it has an `owner`."""
    return _digest([settings | {"search.dataset": fingerprint, "search.seed": None}, seed, owner], 12)


def _slug(name: str) -> str:
    """Return a name as part of a folder's. Users' names are not always safe there, or distinct."""
    slug = re.sub(r"[^a-z0-9_]+", "_", name.lower())[:40]
    return slug if slug == name else f"{slug}_{_digest(name, 6)}"


def make_config(spec: Spec, manifest: Manifest, number: int, changes: Flat) -> Config:
    """Return the config with these changes, with the ids of its trials and of the searches that they need."""
    settings, trials = spec.resolve(changes), []
    for dataset, name in manifest.datasets.items():
        fold = manifest.data[dataset].fold
        slug = _slug(name) if fold is None else f"{_slug(name)}-fold{_slug(fold)}"
        for seed in spec.seeds:
            plan = TrialPlan(id=f"{number:04d}-{slug}-s{seed}", dataset=dataset, seed=seed, search_id=None)
            if settings.genotype is None:
                fingerprint = manifest.data[settings.search.dataset or dataset].fingerprint
                search_seed = seed if settings.search.seed is None else settings.search.seed
                context = fingerprint, search_seed, None if spec.share_search else plan.id
                plan.search_id = _run_id(settings.of_search(), *context)
                plan.rounds = [
                    Round(name=step.name, id=f"{step.name}-{_run_id(step.settings, *context)}", pieces=step.pieces)
                    for step in registry.load("space", settings.method).rounds(settings)
                ]
            trials.append(plan)
    return Config(number=number, changes=changes, settings=spec.applicable(settings), trials=trials)

"""Turns a spec into a manifest: the checked description of a sweep that its folder keeps as `sweep.json`."""

import logging
import uuid
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.errors import InputError
from pointsea.records.schema import Direction, Manifest, Objective
from pointsea.settings import Flat
from pointsea.tasks.defaults import suited_settings
from pointsea.training.problem import refuse_leaking_validation
from pointsea.tune import preflight
from pointsea.tune.configs import ablation, count_samples
from pointsea.tune.datasets import DataPaths, Opened, assign_data, open_data
from pointsea.tune.inits import read_inits
from pointsea.tune.origins import find_genotype
from pointsea.tune.spec import Spec
from pointsea.tune.spec_file import NamedSpec, SpecSource, read_spec

# Earlier releases took every folder of labelled points without classes for scenes, and their sweeps go on that way.
_WAS_SCENES = "scenes", "parts"

_log = logging.getLogger(__name__)


def _data_paths(spec: Spec, data: DataPaths) -> dict[str, str | None]:
    """Return the folder of every dataset that the sweep searches or retrains on, or None if none was given."""
    used = [name for probe in spec.probed_settings() for _, name in spec.stages(probe)]
    names = list(dict.fromkeys([*spec.datasets, *used]))
    return {**dict.fromkeys(names), **assign_data(spec.data, names), **assign_data(data, names)}


def _first(opened: Opened) -> Dataset:
    """Return a dataset, or its first fold."""
    return next(iter(opened.values()))[0]


def _common_task(tasks: Mapping[str, str]) -> str:
    """Return the task that all the datasets are made for, given each one's task by name."""
    if len(set(tasks.values())) > 1:
        listed = ", ".join(f"{name} is for {task}" for name, task in tasks.items())
        raise InputError(f"{listed}. A sweep has one task: set `task`, or run one for each and export them together")
    return next(iter(tasks.values()))


def _defaults(named: NamedSpec, datasets: Mapping[str, Dataset], stored: Manifest | None) -> Flat:
    """Return the settings that the data decides unless the spec does: the task, and a score and a loss that suit it.

    A sweep that has begun keeps those that it began with.
    """
    task = named.spec.settings["task"]
    if "task" not in named.given:
        task = _common_task({name: dataset.about.task for name, dataset in datasets.items()})
    if stored is None:
        return {"task": task} | suited_settings(task, datasets)
    unstated = {key: value for key, value in stored.spec["settings"].items() if key not in (stored.given or ())}
    task = "scenes" if (unstated.get("task"), task) == _WAS_SCENES else task
    return {"task": task} | {key: unstated[key] for key in suited_settings(task, datasets) if key in unstated}


def make_manifest(
    source: SpecSource, data: DataPaths, overrides: Mapping[str, Any] | None, stored: Manifest | None
) -> Manifest:
    """Read a spec, prepare its data and check the two against each other. Nothing is written to the sweep folder.

    Args:
        source: A YAML file, a built-in's name or a dict.
        data: The folders of the datasets, which override those in the spec.
        overrides: Changes to the spec by dotted name.
        stored: The manifest in the sweep's folder, if the sweep has begun already.

    Raises:
        InputError: The spec is invalid, or cannot run on this data.
    """
    read = partial(read_spec, source, overrides, begun_with=stored.spec["preset"] if stored else None)
    named = read()
    open_once = cache(partial(open_data, spec=named.spec, stored=stored))
    paths = _data_paths(named.spec, data)
    defaults = _defaults(named, {name: _first(open_once(name, paths[name])) for name in named.spec.datasets}, stored)
    if not defaults.items() <= named.spec.settings.items():  # the task also decides the preset's values
        named = read(defaults)
    spec, probes = named.spec, named.spec.probed_settings()
    genotypes = {
        str(name): genotype
        for name, method in dict.fromkeys((settings.genotype, settings.method) for settings in probes)
        if (genotype := find_genotype(name, method, named.folder))
    }
    warnings = list(preflight.check_limits(probes, genotypes, named.given))
    opened = {name: open_once(name, path) for name, path in _data_paths(spec, data).items()}
    samples = count_samples(spec, spec.samples)
    for settings in probes:
        for stage, name in spec.stages(settings):
            for key, (dataset, _) in opened[name].items():
                if not stored:
                    refuse_leaking_validation(name, dataset, settings, stage)
                warnings += preflight.check_stage(settings, stage, key, dataset, bool(spec.space) and samples > 1)
    if spec.halving and "retrain.epochs" in named.given:
        warnings.append("With halving, the rungs decide how long a config trains, and not retrain.epochs.")
    warnings += preflight.check_splits(spec, {name: _first(entries) for name, entries in opened.items()})
    for warning in dict.fromkeys(warnings):
        _log.warning("%s", warning)
    first = _first(opened[spec.datasets[0]])
    preflight.check_genotypes(probes, genotypes, spec.datasets[0], first)
    retrained = {key: dataset for name in spec.datasets for key, (dataset, _) in opened[name].items()}
    inits, init_files = read_inits(probes, genotypes, retrained, named.folder)
    task = registry.load("task", probes[0].task).from_settings(first.about, probes[0])
    metrics = task.recorded_metrics
    return Manifest(
        id=uuid.uuid4().hex,
        name=named.name,
        spec=spec.stored(),
        samples=samples,
        data={key: record for entries in opened.values() for key, (_, record) in entries.items()},
        genotypes=genotypes,
        setting_types={key: value_type for settings in probes for key, value_type in settings.types().items()},
        metrics=metrics,
        class_metrics=[name for name in task.class_metrics if name in metrics and name not in task.metrics],
        objectives=_objectives(spec, next(iter(metrics.values()))),
        space=spec.space,
        sampled=spec.is_sampled,
        rows=ablation(spec)[1],
        given=sorted(named.given),
        inits=inits,
        init_files=init_files,
    )


def _objectives(spec: Spec, direction: Direction) -> list[Objective]:
    """Return what Optuna optimises: the score, for each dataset apart unless they are weighted, and then the costs."""
    equal = dict.fromkeys(spec.datasets, 1.0)
    apart = len(spec.datasets) > 1 and not spec.weights
    scores = {f"score {name}": {name: 1.0} for name in spec.datasets} if apart else {"score": spec.weights or equal}
    costs = [quantity for quantity in spec.objectives if quantity != "score"]
    return [
        *(Objective(name=name, quantity="score", direction=direction, weights=scores[name]) for name in scores),
        *(Objective(name=cost, quantity=cost, direction="min", weights=equal) for cost in costs),
    ]

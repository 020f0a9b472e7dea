"""Checks a spec against its datasets and genotypes, before anything is written or trained.

Each check raises InputError for what cannot run, and yields a warning for what can run but may surprise the user.
The `probes` are the settings at the extremes of the sweep: see `Spec.probes`.
"""

from collections.abc import Iterator, Mapping, Set
from itertools import product
from typing import Any

import torch

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.data.folds import ungrouped_columns
from pointsea.errors import InputError
from pointsea.records.schema import Stage
from pointsea.settings import Settings
from pointsea.training.machine import borrowed_process
from pointsea.training.problem import Problem, task_for, unscorable
from pointsea.tune.spec import Spec


def check_stage(settings: Settings, stage: Stage, name: str, dataset: Dataset, compared: bool) -> Iterator[str]:
    """Check that a stage can train and validate on a dataset. `compared` says that the score chooses among configs."""
    task, refits = task_for(settings, name, dataset), stage == "retrain" and settings.retrain.refit
    fewest = task.framing.fewest_samples
    advice = "A large scene can be cut into several files" if fewest == 1 else "Add samples"
    if (count := len(dataset.splits["train"])) < fewest:
        raise InputError(f"{name} is too small: {count} samples train, and {fewest} must. {advice}")
    if len(dataset.splits["val"]) == 0:
        raise InputError(f"{name} is too small: no class has a second training sample to validate on. {advice}")
    if refits and len(dataset.splits["test"]) == 0:
        raise InputError(f"{name} has no test split, so retrain.refit would leave nothing to score")
    if (points := getattr(settings, stage).points) > (most := dataset.sizes.max()):
        yield f"{stage}.points is {points}, but the clouds of {name} have at most {most}. All of them are used."
    if not refits and (
        reason := unscorable(task.from_settings(dataset.about, settings), dataset, dataset.splits["val"])
    ):
        if stage == "search":  # a round that trains several networks compares their scores
            rounds = registry.load("space", settings.method).rounds(settings)
            compared = any(planned.trains and planned.pieces > 1 for planned in rounds)
        if compared:
            raise InputError(f"the validation samples of {name} have no score to choose by: {reason}")
        yield f"The validation samples of {name} will have no score: {reason}."


def _share_samples(datasets: Mapping[str, Dataset], name: str, other: str) -> bool:
    """Return whether two of the datasets have a sample in common."""
    first, second = datasets[name], datasets[other]
    # ModelNet10's shapes are ModelNet40's too, under the same names but not always with the same points.
    if {name, other} <= set(registry.registered("dataset")) and not set(first.names).isdisjoint(second.names):
        return True
    return not set(first.shape_keys).isdisjoint(second.shape_keys)


def check_splits(spec: Spec, datasets: Mapping[str, Dataset]) -> Iterator[str]:
    """Check that nothing leaks across the splits of the spec's `folds` and `group`. `datasets` are by name."""
    for name in () if spec.group else spec.datasets:
        for column in ungrouped_columns(datasets[name]):
            yield (
                f"Samples of one {column} lie on both sides of the splits of {name}, which can flatter its scores. "
                f"With group={column}, the splits and folds that pointsea makes keep them together."
            )
    searched = {settings.search.dataset for settings in spec.probed_settings() if settings.genotype is None}
    for other, name in product(sorted(filter(None, searched)), spec.datasets if spec.folds or spec.group else ()):
        if (spec.folds or other != name) and _share_samples(datasets, name, other):
            raise InputError(
                f"search.dataset is {other}, so the search would see test samples of {name}. "
                "Leave it out, and each trial searches on its own training samples"
            )


def check_limits(probes: list[Settings], genotypes: Mapping[str, Any], given: Set[str]) -> Iterator[str]:
    """Check the limits on a network's cost. A given genotype may exceed them if it is a control beside a search."""
    has_search = any(settings.genotype not in genotypes for settings in probes)
    for settings in probes:
        genotype = genotypes.get(settings.genotype or "")
        if genotype and not any(key.startswith("search.max_") for key in given):
            continue  # a preset's limit is meant for its own searches
        try:
            settings.check_limits(genotype)
        except InputError as error:
            if not (genotype and has_search):
                raise
            yield f"{error}. It runs all the same, as the limit is on searches."


def check_genotypes(probes: list[Settings], genotypes: Mapping[str, Any], name: str, dataset: Dataset) -> None:
    """Build the network of each given genotype, which raises InputError if it does not suit the task."""
    for settings in {probe.genotype: probe for probe in probes if probe.genotype in genotypes}.values():
        task = Problem.of(settings, name, dataset, torch.device("cpu")).task
        with borrowed_process(None):
            registry.load("space", settings.method).network(genotypes[str(settings.genotype)], settings, task)

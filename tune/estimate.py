"""Lists what a sweep would run, and estimates how long that would take on this machine."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import pandas as pd
import torch

from pointsea import registry
from pointsea.data.dataset import Dataset
from pointsea.diagnostics.step_timing import largest_problem, time_step
from pointsea.records.schema import Config, Manifest, Stage, describe_changes
from pointsea.settings import Flat, Recipe
from pointsea.training import machine
from pointsea.training.problem import Problem
from pointsea.tune.configs import listed_configs, make_config
from pointsea.tune.datasets import reopen_data
from pointsea.tune.spec import Spec

_MOST_TIMED = 8  # configs for each stage; the others take the mean of these
_TIMED_POINTS = 4096  # on a CPU, a timed batch is cut to about this many points


@dataclass(frozen=True)
class DryRun:
    """The trials that a sweep would run, with estimates of their times."""

    trials: pd.DataFrame
    """A row for each: trial, config, dataset, seed, changes, search_id, search_seconds and retrain_seconds."""
    searches: int
    """The number of different searches among the trials."""
    seconds: float
    """The time of all trials, run one after another on `device`."""
    device: str
    """The hardware that was timed, in words."""
    sampled: bool
    """Whether the configs are only examples, because a sampler will choose the real ones from results."""


def _examples(spec: Spec, manifest: Manifest) -> Iterable[Flat]:
    """Return the sweep's configs or, if they are sampled, as many as the sampler proposes without any results."""
    if not manifest.sampled:
        return listed_configs(spec, manifest.samples)
    from pointsea.tune.study import empty_study, proposals

    study, distinct = empty_study(manifest), dict[str, Flat]()
    for number in range(manifest.samples):
        fixed = next(iter(spec.try_first[number : number + 1]), {})
        draws = islice(proposals(study, manifest, number, fixed, informed=0), 200)
        if (changes := next((draw for draw in draws if spec.identity(draw) not in distinct), None)) is not None:
            distinct[spec.identity(changes)] = changes
    return distinct.values()


def _seconds_a_cloud(
    spec: Spec, manifest: Manifest, configs: list[Config], stage: Stage, data: dict[str, Dataset], device: torch.device
) -> dict[int, float]:
    """Time a few steps of one stage. Return the seconds that each training cloud adds to an epoch, by config."""
    keys = {
        config.number: json.dumps([v for k, v in config.settings.items() if k.startswith(stage) or "." not in k])
        for config in configs
        if stage == "retrain" or config.settings["genotype"] is None
    }
    distinct, timed = list({key: configs[number] for number, key in keys.items()}.items()), {}
    for key, config in distinct[:: -(-len(distinct) // _MOST_TIMED) or 1]:
        recipe: Recipe = getattr(spec.resolve(config.changes), stage)
        batch = recipe.batch if device.type == "cuda" else max(2, min(recipe.batch, _TIMED_POINTS // recipe.points))
        settings = spec.resolve(config.changes | {f"{stage}.batch": batch})
        genotype = manifest.genotypes.get(settings.genotype or "")
        step = time_step(stage, settings, genotype, largest_problem(settings, data, device), steps=3)
        batches = registry.load("space", settings.method).search_batches if stage == "search" else 1
        timed[key] = step["seconds"] / batch / batches
    return {number: timed.get(key, fmean(timed.values())) for number, key in keys.items()}


def estimate(manifest: Manifest) -> DryRun:
    """List a sweep's trials, and estimate the time of each from a few real steps on this machine."""
    spec = Spec.model_validate(manifest.spec)
    with machine.borrowed_process(spec.resources.cpus):
        return _estimate(spec, manifest, machine.pick_device())


def _estimate(spec: Spec, manifest: Manifest, device: torch.device) -> DryRun:
    """Time the stages, and add up the trials."""
    configs = [make_config(spec, manifest, number, changes) for number, changes in enumerate(_examples(spec, manifest))]
    datasets = {key: data for opened in reopen_data(spec, manifest, {}).values() for key, (data, _) in opened.items()}
    stages: tuple[Stage, ...] = ("search", "retrain")
    rates = {stage: _seconds_a_cloud(spec, manifest, configs, stage, datasets, device) for stage in stages}
    trials = trial_times(spec, configs, datasets, rates, device)
    where = machine.device_name(device) + (f", {torch.get_num_threads()} threads" if device.type == "cpu" else "")
    total = float(trials["search_seconds"].sum() + trials["retrain_seconds"].sum())
    return DryRun(trials, trials["search_id"].nunique(), total, where, manifest.sampled)


def trial_times(
    spec: Spec,
    configs: list[Config],
    datasets: dict[str, Dataset],
    rates: dict[Stage, dict[int, float]],
    device: torch.device,
) -> pd.DataFrame:
    """Return `DryRun.trials` for these configs. A search or piece that trials share is charged to the first of them.

    Args:
        spec: The sweep's spec.
        configs: The configs whose trials to list.
        datasets: The sweep's data, by its keys in `Manifest.data`.
        rates: For each stage and config's number, the seconds that one training cloud adds to an epoch.
        device: The device that would train.
    """

    def seconds(config: Config, stage: Stage, dataset: str, is_raced: bool = False) -> float:
        settings = spec.resolve(config.changes)
        epochs = getattr(settings, stage).epochs
        if spec.halving and is_raced:
            if spec.halving.seconds:
                return spec.halving.mean_length
            epochs = spec.halving.mean_length
        passes = epochs * config.settings[f"{stage}.subset"]
        problem = Problem.of(settings, dataset, datasets[dataset], device)
        draws = problem.task.framing(problem.dataset, getattr(settings, stage)).epoch_samples(
            problem.dataset.splits["train"]
        )
        return float(rates[stage][config.number] * passes * len(draws))

    rows, searches, pieces = [], set[str](), set[str]()
    for config in configs:
        settings = spec.resolve(config.changes)
        space = registry.load("space", settings.method)
        for plan in config.trials:
            search_seconds, searched_on = 0.0, settings.search.dataset or plan.dataset
            if plan.search_id and plan.search_id not in searches:
                searches.add(plan.search_id)
                if plan.rounds or space.closing_steps(settings):
                    clouds = space.closing_steps(settings) * space.search_batches * settings.search.batch
                    search_seconds = rates["search"][config.number] * clouds
                else:
                    search_seconds = seconds(config, "search", searched_on)
            for planned, announced in zip(plan.rounds, space.rounds(settings), strict=False):
                if announced.trains:
                    count = len(set(planned.piece_ids) - pieces)
                    search_seconds += count * seconds(config, announced.trains, searched_on)
                pieces.update(planned.piece_ids)
            row = {"trial": plan.id, "config": config.number, "dataset": plan.dataset, "seed": plan.seed}
            row |= {"changes": describe_changes(config.changes), "search_id": plan.search_id}
            retrain_seconds = seconds(config, "retrain", plan.dataset, is_raced=True)
            row |= {"search_seconds": search_seconds, "retrain_seconds": retrain_seconds}
            rows.append(row)
    return pd.DataFrame(rows)

"""Writes the spec of `auto`, from a dataset and a time. Nothing is timed, so it is the same on every CPU."""

import io
import math
import os
from collections.abc import Mapping
from typing import Any

import torch
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from pointsea.errors import InputError
from pointsea.settings import Flat, Recipe
from pointsea.spaces.pointseanet.settings import PointSeaNetSettings, Shape
from pointsea.tasks.defaults import suited_settings
from pointsea.training.problem import Problem
from pointsea.tune.auto_space import RawSpace, preset_point, space_around
from pointsea.tune.auto_starts import starting_points
from pointsea.tune.datasets import DataPaths, assign_data, open_data
from pointsea.tune.given_clouds import overrides_for_clouds
from pointsea.tune.space import flatten_space, parse_space
from pointsea.tune.spec_file import NamedSpec, read_spec, with_overrides

NAME, SPEC_FILE = "auto", "auto.yaml"

_FINAL_SHARE = 0.55  # of the time goes to the winner
_FACTOR, _RUNGS = 3, 3
# The first rung is two epochs of the preset, within these shares of the time that one trial of a config has.
_FIRST_RUNG_EPOCHS, _FIRST_RUNG_SHARES = 2, (1 / 200, 1 / 80)
_SHORTEST_RUNG = 1.5  # seconds. Below that, starting and scoring a trial would take most of the time
# Rough speeds of the preset `fast` on one core. They only size the space: the rungs are timed where they run.
_POINTS_A_SECOND = 80_000  # of a network's first stage
_SEARCH_STEPS_A_SECOND = 10
_FEWEST_SEARCH_STEPS = 60
_GENOTYPES = {"staged": ["gather-max", "random"], "stacked": ["dgcnn", "fixed", "random"]}  # none needs a search

_HEADING = """\
# The sweep that `pointsea auto` made. To change it, edit this file and run it into a new folder:
#   pointsea sweep auto.yaml --out NEW
"""


def _inputs_an_epoch(problem: Problem, recipe: Recipe) -> int:
    """Return how many clouds, or tiles of scenes, an epoch over all the training samples has."""
    return len(problem.task.framing(problem.dataset, recipe).epoch_samples(problem.dataset.splits["train"]))


def _epoch_seconds(problem: Problem, shape: Shape) -> float:
    """Return about how long one epoch takes on one core."""
    points = min(shape.points, float(problem.dataset.sizes.mean())) / shape.stem_stride
    return shape.subset * _inputs_an_epoch(problem, shape) * points / _POINTS_A_SECOND


def _rungs(seconds: float, epoch_seconds: float) -> list[float]:
    """Return the training time by each rung, for trials that have `seconds` in all."""
    shortest, longest = (seconds * share for share in _FIRST_RUNG_SHARES)
    first = min(max(shortest, _FIRST_RUNG_EPOCHS * epoch_seconds), longest)
    first = max(_SHORTEST_RUNG, float(f"{first:.2g}"))
    return [round(first * _FACTOR**rung, 1) for rung in range(_RUNGS)]


def _cost_factors(room: float, weighs_cost: bool) -> list[float]:
    """Return the multiples of the preset's cost to explore, if its training would fit `room` times into the time.

    Small networks win short races. So they are left out if the winner will have ample time, unless cost counts.
    """
    smaller = [0.25] * (room < 0.5 or weighs_cost) + [0.5] * (room < 2 or weighs_cost)
    return [*smaller, 1, *[2] * (room >= 1), *[4] * (room >= 16)]


def _short_search(base: PointSeaNetSettings, problem: Problem, seconds: float) -> Flat | None:
    """Return the settings of a search for the blocks that takes about so long, or None if none is worth running."""
    steps, samples = seconds * _SEARCH_STEPS_A_SECOND, len(problem.dataset.splits["train"])
    steps_an_epoch = _inputs_an_epoch(problem, base.search) / (2 * base.search.batch)  # a step takes two batches
    if steps < _FEWEST_SEARCH_STEPS or steps_an_epoch / samples > steps:  # a subset has at least one whole scene
        return None
    epochs = math.ceil(steps / steps_an_epoch)
    subset = float(f"{steps / (epochs * steps_an_epoch):.2g}")
    lengths = {"search.epochs": epochs, "search.subset": subset}
    return lengths | {"search.finalists": 1} if base.search.supernet else lengths


def _architectures(base: PointSeaNetSettings, searches: bool) -> RawSpace:
    """Return the dimensions of the genotype. With None for that, a config searches for its own."""
    space: RawSpace = {"genotype": {"choices": [*_GENOTYPES[base.retrain.skeleton], *[None] * searches]}}
    epsilon = {"low": 0.0, "high": 1.0, "step": 0.25, "when": {"genotype": [None]}}
    return space | {"search.epsilon": epsilon} if searches and base.search.epsilon_greedy else space


def _read_with_data(
    outline: Flat, data: DataPaths, overrides: Mapping[str, Any] | None
) -> tuple[NamedSpec, Problem, int]:
    """Return the spec with the settings that suit its data, the problem that they pose, and the trials of a config."""
    named = read_spec(outline, overrides)
    (name,), spec = named.spec.datasets, named.spec
    opened = open_data(name, (spec.data | assign_data(data, [name])).get(name), spec, None)
    dataset = next(iter(opened.values()))[0]
    task = spec.settings["task"] if "task" in named.given else dataset.about.task
    named = read_spec(outline, overrides, {"task": task} | suited_settings(task, {name: dataset}))
    return named, Problem.of(named.spec.resolve({}), name, dataset, torch.device("cpu")), len(opened) * len(spec.seeds)


def auto_spec(
    dataset: str,
    data: DataPaths,
    minutes: float,
    overrides: Mapping[str, Any] | None = None,
    seed: int = 0,
    has_accelerator: bool = False,
    without: str | None = None,
) -> dict[str, Any]:
    """Return the spec that `auto` runs, as a YAML file would hold it. The data is prepared if it has not been yet.

    Args:
        dataset: The dataset's name.
        data: Its folder, in any form that a sweep takes.
        minutes: The whole time of the sweep.
        overrides: The user's changes by dotted name. They are written into the spec, and what they fix is not explored.
        seed: The seed of the trials and of the sampler.
        has_accelerator: Whether trials may get a GPU. Networks larger than the preset's are then always explored.
        without: A dataset that the starting settings may not have been learned from: see `starting_points`.

    Raises:
        InputError: An override or the data is wrong, or the method is not PointSeaNet.
    """
    outline: Flat = {
        "preset": "fast",
        "datasets": [dataset],
        "seeds": [seed],
        "sampler_seed": seed,
        "total_minutes": minutes,
    }
    halving = {"seconds": _rungs(60 * minutes, 0), "factor": _FACTOR, "final_share": _FINAL_SHARE}
    changes = overrides_for_clouds(outline | {"halving": halving}, data, overrides)
    named, problem, trials = _read_with_data(outline | {"halving": halving}, data, changes)
    spec, base = named.spec, named.spec.resolve({})
    if not isinstance(base, PointSeaNetSettings):
        raise InputError(f"auto explores PointSeaNet's settings: for the method {base.method}, write a sweep's spec")

    seconds, epoch_seconds = 60 * minutes / trials, _epoch_seconds(problem, base.retrain)
    rungs = _rungs(seconds, epoch_seconds)
    room = max(
        _FINAL_SHARE * seconds / (base.retrain.epochs * epoch_seconds), has_accelerator or bool(spec.resources.gpus)
    )
    factors = _cost_factors(room, weighs_cost=bool(spec.limits) or len(spec.objectives) > 1)
    search = _short_search(base, problem, rungs[0]) if base.genotype is None else None
    dimensions = _architectures(base, searches=search is not None) | space_around(base, problem, factors)
    dimensions = {key: dimension for key, dimension in dimensions.items() if key not in named.given}

    preset = preset_point(base, problem)
    lone = {key: entry["choices"][0] for key, entry in dimensions.items() if len(entry.get("choices", ())) == 1}
    settings = {"task": base.task} | (search or {})
    settings |= {key: value for key, value in lone.items() if value != preset[key]}
    space = {key: entry.get("choices", entry) for key, entry in dimensions.items() if key not in lone}
    raw = outline | {"halving": halving | {"seconds": rungs}, "settings": settings, "space": space}
    raw = with_overrides(raw, changes or {})
    if "genotype" in raw["space"]:
        preset["genotype"] = _GENOTYPES[base.retrain.skeleton][0]
    parsed = parse_space(flatten_space(raw["space"]), base.types())
    return raw | {"try_first": raw.get("try_first", starting_points(parsed, preset, without))}


def spec_text(spec: Mapping[str, Any], folders: Mapping[str, str]) -> bytes:
    """Return a spec as a YAML file, with these folders as its `data`."""
    writer, text = YAML(typ="safe", pure=True), io.BytesIO()
    writer.default_flow_style, writer.width = None, 120
    writer.representer.sort_base_mapping_type_on_output = False  # a dimension must follow its condition
    content = {**spec, "data": folders} if folders else spec
    writer.dump(to_jsonable_python(content, fallback=os.fspath), text)
    return _HEADING.encode() + text.getvalue()

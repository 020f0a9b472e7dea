"""The settings that `auto` explores: a space around the preset, scaled to the data and the time."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pointsea.data.dataset import Dataset
from pointsea.data.measures import check_real_sizes
from pointsea.errors import InputError
from pointsea.settings import Flat
from pointsea.spaces.pointseanet.settings import PointSeaNetSettings
from pointsea.tasks.task import Task
from pointsea.training.problem import Problem

RawSpace = dict[str, dict[str, Any]]
"""The `space:` of a spec, with each dimension as a mapping."""

_FEWEST_POINTS = 64


def preset_point(base: PointSeaNetSettings, problem: Problem) -> Flat:
    """Return the settings by their dotted names, with what the task or the data decides in place of each None."""
    about, variation = problem.dataset.about, problem.task.variation
    decided = {"rotation": variation.rotation, "mirror": variation.mirror, "voxel": about.voxel}
    return base.flat() | decided | {"channels": [*(about.inputs or ()), *about.measures]}


def _choices(values: Iterable[Any]) -> dict[str, Any]:
    """Return a dimension with these choices, without repeats."""
    return {"choices": list({json.dumps(value): value for value in values}.values())}


def _around(value: float, factor: float) -> dict[str, Any]:
    """Return a logarithmic range from `value / factor` to `value * factor`."""
    return {"low": float(f"{value / factor:.3g}"), "high": float(f"{value * factor:.3g}"), "log": True}


def _network(preset: Flat, dataset: Dataset, factors: Sequence[float]) -> RawSpace:
    """Return the dimensions that decide a network's size and cost."""
    points, width, cells, k = (preset[f"retrain.{name}"] for name in ("points", "width", "cells", "k"))
    fewest, most = min(points, _FEWEST_POINTS), int(dataset.sizes.max())
    widths = (16 * max(1, round(width * factor**0.5 / 16)) for factor in factors)  # the cost grows with its square
    space = {
        "retrain.points": _choices(min(most, max(fewest, int(points * factor))) for factor in factors),
        "retrain.width": _choices(sorted([width, *widths])),
        "retrain.cells": _choices([max(1, cells - (min(factors) < 1)), cells, cells + 1]),
        "retrain.k": _choices([round(k * 2 / 3), k, round(k * 3 / 2)]),
        "retrain.moments": _choices([False, True]),
    }
    if max(factors) > 1:
        space["retrain.depth"] = _choices([preset["retrain.depth"], preset["retrain.depth"] + 1])
    if min(factors) < 0.5:  # the head has most of a small network's parameters
        embedding = preset["retrain.embedding"]
        space["retrain.embedding"] = _choices([embedding // 4, embedding // 2, embedding])
    if (stride := preset["retrain.stem_stride"]) >= 4:
        space["retrain.stem_stride"] = _choices([stride // 2, stride])
    return space


def _inputs(preset: Flat, task: Task, dataset: Dataset) -> RawSpace:
    """Return the dimensions that decide what a network sees of a cloud."""
    if preset["task"] == "scenes":
        voxel = preset["voxel"]
        voxels = [float(f"{voxel / 2:.2g}"), voxel, float(f"{voxel * 2:.2g}")] if voxel else []
        return {"voxel": _choices(voxels)}
    channels: list[list[str]] = [preset["channels"], []]
    try:
        check_real_sizes(dataset, ["size"])
    except InputError:  # the files came scaled to one size
        pass
    else:
        channels += [[*preset["channels"], "size"]] * (task.framing.gives_measures and "size" not in preset["channels"])
    return {"channels": _choices(channels), "align": _choices([False, True])}


def _augmentation(preset: Flat) -> RawSpace:
    """Return the dimensions that decide how training changes a cloud."""
    if preset["task"] == "scenes":  # they have an up, and look the same from every side. Jitter is in voxels
        return {"jitter": _choices([preset["jitter"], 0.0, 0.25])}
    return {
        "rotation": _choices(["none", "upright", "any"]),
        "mirror": _choices([False, True]),
        "jitter": _choices([preset["jitter"], 0.0, 0.01]),
        "augmentation": _choices(sorted([preset["augmentation"], 0.0, 0.5, 1.0])),
        "stretch": _choices(sorted([preset["stretch"], 0.2, 0.5, 1.0])),
    }


def _recipe(preset: Flat, task: Task) -> RawSpace:
    """Return the dimensions of the loss and the optimiser."""
    space = {
        "retrain.optimizer": _choices([preset["retrain.optimizer"], "muon", "adamw"]),
        "retrain.lr": _around(preset["retrain.lr"], 4),
        "retrain.weight_decay": _around(preset["retrain.weight_decay"] or 0.01, 5),
        "retrain.dropout": _choices(sorted([preset["retrain.dropout"], 0.0, 0.2])),
        "retrain.overlap": _choices([0.0, preset["retrain.overlap"] or 1.0]),
        "retrain.compactness": _choices(sorted([preset["retrain.compactness"], 0.3, 1.0, 3.0])),
    }
    if task.predicted_classes:
        space["balance"] = _choices(["none", "weights", "sampling"])
        space["retrain.label_smoothing"] = _choices(sorted([preset["retrain.label_smoothing"], 0.0, 0.1, 0.2]))
    return space


def _is_valid(base: PointSeaNetSettings, key: str, value: Any) -> bool:
    """Return whether one setting can take this value beside the others. There cannot be more neighbours than points."""
    try:
        base.from_flat(base.flat() | {key: value})
    except InputError:
        return False
    return True


def space_around(base: PointSeaNetSettings, problem: Problem, factors: Sequence[float]) -> RawSpace:
    """Return the dimensions of the network's size, its inputs, the augmentation, the loss and the optimiser.

    Args:
        base: The preset's settings for the task, with the user's changes.
        problem: The task and the dataset that those settings give.
        factors: The multiples of the preset's cost that the points, and likewise the width, are explored at.

    Returns:
        Each dimension that has an effect, with those of its choices that are valid. It may have only one.
    """
    preset, task, dataset = preset_point(base, problem), problem.task, problem.dataset
    space = _network(preset, dataset, factors) | _inputs(preset, task, dataset)
    space |= _augmentation(preset) | _recipe(preset, task)
    for key, dimension in space.items():
        if "choices" in dimension:
            dimension["choices"] = [value for value in dimension["choices"] if _is_valid(base, key, value)]
    return {key: dimension for key, dimension in space.items() if base.applies(key) and dimension.get("choices") != []}

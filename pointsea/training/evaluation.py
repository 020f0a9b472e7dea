"""Scores a stored model on a dataset."""

from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from pointsea.data.cache import load_dataset
from pointsea.data.dataset import Dataset
from pointsea.data.source import UNLABELLED, Split
from pointsea.errors import InputError, unknown
from pointsea.records.schema import DAMAGES
from pointsea.records.store import Location
from pointsea.training import machine
from pointsea.training.model import Model
from pointsea.training.model_file import find_model, load_model
from pointsea.training.problem import Problem
from pointsea.training.scoring import score_fully


def _as_the_model_sees(model: Model, name: str, dataset: Dataset) -> Dataset:
    """It may have fewer classes than the model, and in another order."""
    trained, places = model.about, {}
    for field in model.task.knows:
        own, known = getattr(dataset.about, field), getattr(trained, field)
        if field == "point_classes" and not set(own) <= set(known):
            known = list(map(str, trained.point_ids))  # files without the names that training's dataset.yaml gave
        if strangers := [label for label in own if label not in known]:
            raise InputError(
                f"{name} has other classes than {model.dataset}, which the model was trained on: {strangers[0]}"
            )
        if not own and len(known) > 1:
            raise InputError(
                f"{name} has no {'labels for its points' if field == 'point_classes' else 'class folders'}"
            )
        places[field] = np.array([*map(known.index, own), UNLABELLED if own else 0])
    lacking = None if model.task.knows else model.task.lacks(dataset)
    if lacking := lacking or ", ".join(sorted(set(trained.inputs or ()) - dataset.channels.keys())):
        raise InputError(f"the model needs {lacking}, which {name} does not have")
    if dataset.about.up != trained.up:
        raise InputError(
            f"{dataset.about.up} is up in {name}, but {trained.up} in {model.dataset}: see `up` in dataset.yaml"
        )
    return replace(
        dataset,
        about=trained.model_copy(update={"frame": dataset.about.frame}),
        labels=places["classes"][dataset.labels] if "classes" in places else dataset.labels,
        renumbered=places.get("point_classes"),
    )


def evaluate_model(
    source: Location,
    name: str | None,
    path: Location | None,
    split: Split | Literal["all"] | None,
    votes: int | None,
    device: str,
    threads: int | None,
) -> dict[str, Any]:
    if split not in (None, "all", *get_args(Split)):
        raise unknown("split", split, ["all", *get_args(Split)])
    file, sweep = find_model(source, name)
    model = load_model(file)
    name, votes = name or model.dataset, model.votes(votes)
    if path is None and sweep and name in sweep.manifest.data:
        path = sweep.manifest.data[name].path
    dataset = _as_the_model_sees(
        model, name, load_dataset(name, None if path is None else str(path).removeprefix(f"{name}="))
    )
    split = split or ("test" if len(dataset.splits["test"]) else "val")
    samples = np.arange(len(dataset.names)) if split == "all" else dataset.splits[split]
    if len(samples) == 0:
        raise InputError(f"{name} has no {split} samples")
    problem = Problem(model.task, replace(dataset, splits={"test": samples}), machine.pick_device(device))
    with machine.borrowed_process(threads):
        framing = model.task.framing(problem.dataset, model.settings.retrain)
        scores = score_fully(model.to(problem.device), problem, framing, "test", votes)
    about = {"model": str(file), "dataset": name, "synthetic": problem.dataset.synthetic, "split": split}
    about |= {"samples": len(samples), "scores": scores["test"].metrics, "votes": votes}
    return about | {variant: scores[f"test_{variant}"].metrics for variant in ("voted", *DAMAGES)}

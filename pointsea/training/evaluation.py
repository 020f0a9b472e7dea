"""Scores a stored model on a dataset."""

from dataclasses import replace
from typing import Any, get_args

from pointsea.data.cache import load_dataset
from pointsea.data.source import Split
from pointsea.errors import InputError, unknown
from pointsea.records.schema import DAMAGES
from pointsea.records.store import Location
from pointsea.training import machine
from pointsea.training.model import Model
from pointsea.training.model_file import find_model, load_model
from pointsea.training.problem import Problem
from pointsea.training.scoring import score_fully


def _as_the_model_sees(model: Model, name: str, path: str | None, device: str) -> Problem:
    dataset, trained = load_dataset(name, path), model.about
    labels = ["point_classes"] * model.task.framing.per_point + ["classes"] * (
        not model.task.framing.per_point or model.task.categories > 0
    )
    for field in labels if not model.task.hidden_channels else ():
        if getattr(dataset.about, field) != getattr(trained, field):
            raise InputError(f"{name} has other classes than {model.dataset}, which the model was trained on")
    if lacking := model.task.lacks(dataset) or ", ".join(sorted(set(trained.inputs or ()) - dataset.channels.keys())):
        raise InputError(f"the model needs {lacking}, which {name} does not have")
    if dataset.about.up != trained.up:
        raise InputError(f"{dataset.about.up} is up in {name}, but {trained.up} in {model.dataset}")
    about = trained.model_copy(update={"frame": dataset.about.frame})
    return Problem(model.task, replace(dataset, about=about), machine.pick_device(device))


def evaluate_model(
    source: Location,
    name: str | None,
    path: Location | None,
    split: Split | None,
    votes: int | None,
    device: str,
    threads: int | None,
) -> dict[str, Any]:
    if split not in (None, *get_args(Split)):
        raise unknown("split", split, get_args(Split))
    file, sweep = find_model(source, name)
    model = load_model(file)
    name, votes = name or model.dataset, model.votes(votes)
    if path is None and sweep and name in sweep.manifest.data:
        path = sweep.manifest.data[name].path
    problem = _as_the_model_sees(model, name, None if path is None else str(path).removeprefix(f"{name}="), device)
    splits = problem.dataset.splits
    split = split or ("test" if len(splits["test"]) else "val")
    if len(splits[split]) == 0:
        raise InputError(f"{name} has no {split} samples")
    with machine.borrowed_process(threads):
        framing = model.task.framing(problem.dataset, model.settings.retrain)
        scores = score_fully(model.to(problem.device), problem, framing, split, votes)
    about = {"model": str(file), "dataset": name, "synthetic": problem.dataset.synthetic, "split": split}
    about |= {"samples": len(splits[split]), "scores": scores[split].metrics, "votes": votes}
    return about | {variant: scores[f"{split}_{variant}"].metrics for variant in ("voted", *DAMAGES)}

"""Scores a stored model on a dataset."""

import logging
from collections.abc import Set
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from pointsea import registry
from pointsea.data.batch import Ids
from pointsea.data.dataset import Dataset
from pointsea.data.source import UNLABELLED, Split
from pointsea.data.sources.cache import load_as_trained, load_dataset, load_recorded
from pointsea.data.sources.stored_clouds import fetch_clouds
from pointsea.errors import InputError, unknown
from pointsea.models.ensemble import Ensemble
from pointsea.models.prediction import TrainedModel
from pointsea.records.schema import CORRUPTIONS
from pointsea.records.store import Location, Store
from pointsea.training import machine
from pointsea.training.model import Model
from pointsea.training.problem import Problem
from pointsea.training.scoring import Scorer

Mask = NDArray[np.bool_]

_log = logging.getLogger(__name__)


def _as_the_model_sees(model: Model, name: str, dataset: Dataset) -> Dataset:
    """Return the dataset with the model's description and class numbers, or raise InputError if they do not fit.

    The dataset may have fewer classes than the model, and in another order.
    """
    trained, renumbering = model.about, {}
    for field in model.task.knows:
        labels, known = getattr(dataset.about, field), getattr(trained, field)
        if field == "point_classes" and not set(labels) <= set(known):
            known = list(map(str, trained.point_ids))  # the files may lack the names that training's dataset.yaml gave
        if new := [label for label in labels if label not in known]:
            raise InputError(f"{name} has other classes than {model.dataset}, which the model was trained on: {new[0]}")
        if not labels and len(known) > 1:
            missing = "labels for its points" if field == "point_classes" else "class folders"
            raise InputError(f"{name} has no {missing}")
        renumbering[field] = np.array([*map(known.index, labels), UNLABELLED if labels else 0])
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
        labels=renumbering["classes"][dataset.labels] if "classes" in renumbering else dataset.labels,
        renumbered=renumbering.get("point_classes"),
    )


def _trained_on(model: TrainedModel, name: str, dataset: Dataset) -> Mask | None:
    """Return whether the model was trained on each sample, or None if unknown. Release 0.1.0 did not record that."""
    if model.trained_on is not None:
        return _among(dataset, model.trained_on)
    if model.sweep_data:
        is_same = model.sweep_data.records[model.dataset].fingerprint == dataset.fingerprint
    else:
        is_same = name == model.dataset and name in registry.registered("dataset")
    if not is_same:
        return None
    seen = np.zeros(len(dataset.names), bool)
    seen[dataset.splits["train"]], seen[dataset.splits["val"]] = True, model.settings.retrain.refit
    return seen


def _among(dataset: Dataset, keys: Set[int]) -> Mask:
    return np.array([key in keys for key in dataset.shape_keys], bool)


def _choose_samples(
    model: TrainedModel, split: str | None, name: str, dataset: Dataset, seen: Mask | None
) -> tuple[str, Ids]:
    """Return the name of the split to score, and its samples.

    By default that is the held-out split, if this is the training data or has splits of its own. Otherwise it is all
    samples that the model has neither `seen` in training nor been validated on.
    """
    splits = {str(key): samples for key, samples in dataset.splits.items()} | {"all": np.arange(len(dataset.names))}
    used = None if seen is None else seen | _among(dataset, model.validated_on or set())
    if split is None:
        is_training_data = seen is not None and seen[splits["train"]].all() and len(splits["train"]) > 0
        if is_training_data or set(dataset.given_splits) - {"train"}:
            split = "test" if len(splits["test"]) else "val"
        elif used is None:
            raise InputError(
                f"{name} has no splits of its own, and the model does not record what it was trained on: "
                "give --split all for new data, or --split test for its training folder"
            )
        else:
            split, splits["unseen"] = "unseen" if used.any() else "all", np.flatnonzero(~used)
    if isinstance(model, Ensemble) and used is not None and split not in ("all", "train"):
        is_own_test = split == "test" and "test" in dataset.given_splits
        if (used.all() and split == "unseen") or (used[splits[split]].any() and not is_own_test):
            raise InputError(
                f"this model is the ensemble of {len(model.members)} folds, which between them were trained on {name}. "
                "Its held-out score is the cross-validated one, which `pointsea status` shows. Give new data with "
                "--data, or --split all to score the training clouds"
            )
    if len(splits[split]) == 0:
        raise InputError(f"{name} has no {split} samples")
    if split == "val" and model.settings.retrain.refit and (seen is None or seen[splits["val"]].all()):
        raise InputError(
            "retrain.refit trained this model on the validation samples too: give --split test, or for new data all"
        )
    return split, splits[split]


def _open(model: TrainedModel, name: str, path: Location | None) -> Dataset:
    """Open the data to score: the given folder, or else the one that the model's sweep read."""
    if path is None and model.sweep_data:
        for key, record in model.sweep_data.records.items():
            if record.name(key) == name:
                fetch_clouds(Store(model.sweep_data.folder), {key: record})
                return load_recorded(key, record) if record.fold is None else load_dataset(name, record.path)
    return load_as_trained(name, None if path is None else str(path).removeprefix(f"{name}="), model.about)


def evaluate_model(
    model: TrainedModel,
    name: str | None,
    path: Location | None,
    split: Split | Literal["all"] | None,
    votes: int | None,
    device: str,
    threads: int | None,
) -> dict[str, Any]:
    """Do the work of `pointsea.evaluate`, which describes the arguments and the result. It moves the model."""
    if split not in (None, "all", *get_args(Split)):
        raise unknown("split", split, ["all", *get_args(Split)])
    name, votes = name or model.dataset, model.votes(votes)
    loaded = _open(model, name, path)
    dataset, seen = _as_the_model_sees(model, name, loaded), _trained_on(model, name, loaded)
    chosen, samples = _choose_samples(model, split, name, loaded, seen)
    if reason := model.task.unscorable(dataset, samples):
        _log.warning("The %s samples of %s have no score: %s.", chosen, name, reason)
    trained_on = None if seen is None else int(seen[samples].sum())
    if trained_on and chosen != "train":
        _log.warning("%d of the %d samples have the same points as training samples.", trained_on, len(samples))
    problem = Problem(model.task, replace(dataset, splits={"test": samples}), machine.pick_device(device))
    with machine.borrowed_process(threads):
        framing = model.task.framing(problem.dataset, model.settings.retrain)
        scorer = Scorer(model.to(problem.device).eval(), problem, framing)
        scorer.score_fully("test", votes)
    scores, details = scorer.scores, scorer.details
    result: dict[str, Any] = {"model": model.source, "dataset": name, "synthetic": dataset.synthetic, "split": chosen}
    result |= {"samples": len(samples), "trained_on": trained_on, "scores": scores["test"].metrics, "votes": votes}
    result |= {variant: scores[f"test_{variant}"].metrics for variant in ("voted", *CORRUPTIONS)}
    return result | {"classes": details.by_class("test") if details else {}}

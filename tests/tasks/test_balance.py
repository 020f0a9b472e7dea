"""Rare classes count in training, and a new sweep on uneven classes does not reward the commonest."""

import logging

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pointsea.api.sweeps import plan
from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.data.sources.cache import load_dataset
from pointsea.records.sweep import Sweep
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tasks.classification import Classification
from pointsea.tasks.scenes import Scenes
from pointsea.tasks.augmentation import random_rotations
from pointsea.training.balance import resample
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from pointsea.tune.launch import open_sweep
from pointsea.tune.spec_file import read_spec
from tests.helpers import TINY, tiny_spec, write_classes, write_scenes
from tests.tasks.uneven import write_uneven


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    return write_uneven(tmp_path_factory.mktemp("uneven"))


def batches_of_an_epoch(folder, **changes):
    dataset = load_dataset("own", folder)
    settings = read_spec({"settings": TINY}, changes, {"task": dataset.about.task}).spec.resolve({})
    problem = Problem.of(settings, "own", dataset, torch.device("cpu"))
    loader = Retraining(settings, POINTSEANET.named_genotypes["dgcnn"], problem, "own").batches
    return [batch for step in range(loader.steps) for batch in loader.micro_batches(0, step)]


def test_classes_of_clouds_are_weighted_by_the_root_of_their_rarity(uneven):
    (batch,) = batches_of_an_epoch(uneven, balance="weights", **{"retrain.batch": 64})
    assert batch.weights.mean().item() == pytest.approx(1)
    (of_balls, of_rods), (balls, rods) = batch.weights.unique().tolist(), batch.labels.bincount().tolist()
    assert of_rods / of_balls == pytest.approx((balls / rods) ** 0.5)
    assert (batch.weights[batch.labels == 1] == of_rods).all()


def test_sampling_shows_the_classes_of_clouds_equally_often(uneven):
    (batch,) = batches_of_an_epoch(uneven, balance="sampling", **{"retrain.batch": 64})
    assert batch.weights is None
    assert abs(batch.labels.sum() - len(batch) / 2) <= 3


@pytest.mark.parametrize("task", ["scenes", "parts"])
def test_classes_of_points_are_weighted_by_the_root_of_their_rarity(task, tmp_path):
    batch = batches_of_an_epoch(write_scenes(tmp_path / "data", "ply"), balance="weights", task=task)[0]
    dataset = load_dataset("own", tmp_path / "data")
    ground, roof = np.bincount(np.concatenate(list(map(dataset.point_labels, dataset.splits["train"]))))
    (of_ground,), (of_roof,) = (batch.weights[batch.targets == label].unique().tolist() for label in (0, 1))
    assert of_roof / of_ground == pytest.approx((ground / roof) ** 0.5, rel=1e-5)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20).filter(any))
def test_each_sample_is_drawn_within_one_of_as_often_as_its_chance_says(shares):
    chances = np.array(shares) / sum(shares)
    drawn = np.bincount(resample(np.arange(len(shares)), chances, np.random.default_rng(0)), minlength=len(shares))
    assert drawn.sum() == len(shares)
    assert abs(drawn - len(shares) * chances).max() < 1


@pytest.mark.parametrize("task", [Classification, Scenes])
def test_label_smoothing_does_not_tip_weights_that_even_the_classes_out(task):
    truth, weights = torch.tensor([0] * 9 + [1]), torch.tensor([5 / 9] * 9 + [5])
    batch = Batch(torch.zeros(10, 3), tuple(range(11)), truth, truth, weights=weights)
    recipe = read_spec({}, {"retrain.label_smoothing": 0.2}).spec.resolve({}).retrain
    logits = torch.zeros(2, requires_grad=True)
    task(About()).loss(logits.expand(10, 2), batch, recipe).backward()
    assert logits.grad.abs().max() < 1e-6


def chosen(spec):
    settings = plan(spec, None, None).spec["settings"]
    return settings["metric"], settings["balance"]


def test_a_new_sweep_on_uneven_classes_gets_a_balanced_score_and_loss(uneven, tmp_path):
    assert chosen(tiny_spec(uneven)) == ("class_accuracy", "weights")
    assert chosen(tiny_spec(uneven, {"metric": "accuracy", "balance": "none"})) == ("accuracy", "none")
    assert chosen(tiny_spec(write_classes(tmp_path / "even"))) == (None, "none")
    assert chosen(tiny_spec(write_scenes(tmp_path / "scenes", "ply"))) == (None, "weights")
    assert chosen({"datasets": ["rooms"]}) == (None, "none")


def test_objects_without_categories_are_scored_over_points(tmp_path):
    random = np.random.default_rng(0)
    for number in range(24):
        np.savez(tmp_path / f"object{number}", points=random.normal(size=(64, 3)), labels=random.integers(5, size=64))
    manifest = plan(tiny_spec(tmp_path, {"task": "parts"}), None, None)
    assert next(iter(manifest.metrics)) == "accuracy"


@pytest.mark.parametrize("rotation", ["none", "any"])
def test_objects_are_aligned_if_that_brings_their_parts_together(rotation, tmp_path):
    random = np.random.default_rng(0)
    for number, matrix in enumerate(random_rotations(rotation, 24, 1, random)):
        points = random.random((128, 3)) ** 2 * [3, 2, 1]
        np.savez(tmp_path / f"object{number}", points=points @ matrix, labels=(points[:, 0] > 0.75).astype(int))
    manifest = plan(tiny_spec(tmp_path, {"task": "parts"}), None, None)
    assert manifest.spec["settings"]["align"] == (rotation == "any")


def test_a_sweep_that_began_unbalanced_stays_so(uneven, tmp_path, caplog):
    stored = plan(tiny_spec(uneven, {"metric": None, "balance": "none"}), None, None)
    stored.given = [key for key in stored.given if key not in ("metric", "balance")]
    del stored.spec["settings"]["metric"], stored.spec["settings"]["balance"]  # as release 0.1.0 wrote it
    with open_sweep(tmp_path, stored):
        pass
    with caplog.at_level(logging.WARNING), open_sweep(tmp_path, plan(tiny_spec(uneven), None, None, tmp_path)):
        pass
    assert Sweep(tmp_path).score_name == "accuracy"
    assert "balance" not in Sweep(tmp_path).manifest.spec["settings"]
    assert "folder's own" not in caplog.text

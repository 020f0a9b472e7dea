"""Batches that are built ahead, and scene indexes in the cache: neither may change a batch."""

import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from pointsea.api.sweeps import plan
from pointsea.data import scene_index
from pointsea.data.framing import Tiles
from pointsea.data.sources.cache import load_dataset
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tasks.scenes import Scenes
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from pointsea.tune.spec import Spec
from tests.helpers import TINY, write_scenes


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path / "scenes", "ply")


def feed_on(folder, changes=None, **of_dataset):
    spec = {"datasets": ["own"], "settings": TINY | {"voxel": 0.3, "retrain.points": 48} | (changes or {})}
    settings = Spec.model_validate(plan(spec, folder, None).spec).resolve({})
    problem = Problem.of(settings, "own", replace(load_dataset("own", folder), **of_dataset), torch.device("cpu"))
    return Retraining(settings, POINTSEANET.named_genotypes["dgcnn"], problem, "own").batches


def batches(feed, positions):
    """With what torch would draw in each step."""
    return [
        (batch.points.tolist(), batch.targets.tolist(), len(batch), torch.rand(1).item())
        for position in positions
        for batch in feed.micro_batches(*position)
    ]


@pytest.mark.parametrize("micro_batch", [None, 3])
def test_batches_built_ahead_are_those_built_in_turn(scenes, micro_batch):
    ahead, in_turn = (feed_on(scenes, {"retrain.micro_batch": micro_batch}) for _ in range(2))
    in_turn._builder, threads = None, set()
    positions = [(0, 0), (0, 0), (0, ahead.steps - 1), (1, 0), (0, 0), (3, 0)]  # repeats, a new epoch, and jumps

    def draw(*inputs, real=Tiles.training_batch):
        threads.add(threading.current_thread())
        return real(*inputs)

    expected = batches(in_turn, positions)
    with mock.patch.object(Tiles, "training_batch", draw):
        assert batches(ahead, positions) == expected
    assert threads
    assert threading.current_thread() not in threads


def test_another_packages_augmentation_may_draw_from_torch(scenes, monkeypatch):
    def augment(task, batch, random, voting=False):
        return replace(batch, points=batch.points + torch.randn_like(batch.points))

    monkeypatch.setattr(Scenes, "augment", augment)
    positions = [(epoch, 0) for epoch in range(4)]
    assert batches(feed_on(scenes), positions)[2:] == batches(feed_on(scenes), positions[2:])


def test_an_error_in_the_thread_reaches_the_step(scenes):
    feed = feed_on(scenes)
    with (
        mock.patch.object(Tiles, "training_batch", side_effect=OSError("unreadable")),
        pytest.raises(OSError, match="unreadable"),
    ):
        batches(feed, [(0, 0)])


def test_a_scene_is_indexed_once_and_gives_the_same_tiles(scenes):
    positions = [(epoch, 0) for epoch in range(6)]
    expected = batches(feed_on(scenes, prepared=None), positions)
    assert batches(feed_on(scenes), positions) == expected
    with mock.patch.object(scene_index, "index_points", side_effect=AssertionError("it was indexed again")):
        assert batches(feed_on(scenes), positions) == expected
    assert batches(feed_on(scenes, {"voxel": 0.2}), positions) != expected

    files = list(load_dataset("own", scenes).prepared.rglob("*.safetensors"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:200])
    assert batches(feed_on(scenes), positions) == expected


def test_a_stored_tree_breaks_ties_as_a_new_one_does(tmp_path):
    lattice = np.stack(np.meshgrid(*[np.arange(9.0)] * 3), -1).reshape(-1, 3)
    for number in range(4):
        np.savez(tmp_path / f"scene{number}", points=lattice * (number + 1), labels=1 * (lattice[:, 0] > 3))
    dataset = load_dataset("own", tmp_path)
    new, stored = (scene_index.load_index(dataset, 0, 0.5) for _ in range(2))
    for centre in range(0, len(lattice), 50):
        assert stored.around(centre, 100).tolist() == new.around(centre, 100).tolist()

"""Clouds are turned, mirrored and jittered as the settings say that the data may be."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pointsea import registry
from pointsea.data.about import About
from pointsea.data.batch import Batch, rotation_matrices
from pointsea.data.sources.cache import load_dataset
from pointsea.tasks.augmentation import random_rotations
from pointsea.training.problem import Problem
from pointsea.training.scoring import Scorer
from pointsea.tune.spec_file import read_spec

TASKS = ["classification", "retrieval", "parts", "scenes", "normals", "oriented-normals"]
CLOUDS = 200


def settings_of(task, **changes):
    return read_spec({"preset": "tiny"}, changes, {"task": task}).spec.resolve({})


def augmented(task, voting=False, **changes):
    """Augment copies of the three axes and the origin. Return each copy's linear map, and its normals."""
    axes = torch.eye(4, 3).repeat(CLOUDS, 1)
    offsets, labels = tuple(range(0, 4 * CLOUDS + 1, 4)), torch.zeros(CLOUDS)
    batch = Batch(torch.cat([axes, axes], 1), offsets, labels, normals=axes, normal_column=3)
    built = registry.load("task", task).from_settings(About(up="z", voxel=0.5), settings_of(task, **changes))
    batch = built.augmented(batch, np.random.default_rng(0), voting)
    assert batch.normals.allclose(batch.points[:, 3:], atol=1e-6)
    points = batch.points.view(CLOUDS, 4, 6).numpy()
    return points[:, :3, :3] - points[:, 3:, :3], points[:, :3, 3:]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(("rotation", "moving_axes"), [("none", 0), ("upright", 2), ("any", 3)])
def test_clouds_turn_as_stated_and_normals_with_them(task, mirror, rotation, moving_axes):
    axes, normals = augmented(task, rotation=rotation, mirror=mirror)
    directions = axes / np.linalg.norm(axes, axis=2, keepdims=True)
    has_turned = (abs(directions.diagonal(0, 1, 2)) < 0.999).any(0)
    assert has_turned.tolist() == [True] * moving_axes + [False] * (3 - moving_axes)
    assert (np.linalg.det(axes) < 0).mean() == pytest.approx(mirror / 2, abs=0.1 * mirror)
    np.testing.assert_allclose(normals, directions, atol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_votes_turn_unless_the_outputs_are_directions(task):
    axes, _ = augmented(task, voting=True, rotation="any", jitter=1)
    assert np.allclose(axes * (1 - np.eye(3)), 0) == ("normals" in task)
    products = axes @ axes.swapaxes(1, 2)
    np.testing.assert_allclose(products * (1 - np.eye(3)), 0, atol=1e-5)  # jitter would spoil the right angles


def test_scenes_keep_the_draws_of_the_first_release():
    random = np.random.default_rng(0)
    scales = random.uniform(0.9, 1.1, (CLOUDS, 1, 3))
    scales[:, 0, 0] *= random.choice([-1, 1], CLOUDS)
    expected = rotation_matrices(random.uniform(0, 2 * np.pi, CLOUDS), 2) * scales
    np.testing.assert_allclose(augmented("scenes")[0], expected.swapaxes(1, 2), atol=1e-6)


@pytest.mark.parametrize(("task", "deviation"), [("parts", 0.1), ("scenes", 0.05)])
def test_jitter_is_in_radii_or_in_voxels(task, deviation):
    noise = augmented(task, jitter=0.1)[0] - augmented(task)[0]
    assert noise.std() == pytest.approx(2**0.5 * deviation, rel=0.1)  # it is the difference of two points


def test_any_rotation_is_uniform():
    matrices = random_rotations("any", 20_000, 1, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.det(matrices), 1)
    np.testing.assert_allclose(matrices.mean(0), 0, atol=0.02)
    np.testing.assert_allclose((matrices**2).mean(0), 1 / 3, atol=0.01)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.booleans())
def test_each_cloud_gets_its_own_map_and_other_channels_stay(sizes, is_diagonal):
    random, offsets = np.random.default_rng(0), (0, *np.cumsum(sizes).tolist())
    points, shifts = random.normal(size=(sum(sizes), 5)).astype(np.float32), random.normal(size=(len(sizes), 3))
    matrices = random.normal(size=(len(sizes), 3, 3)) * (np.eye(3) if is_diagonal else 1)
    batch = Batch(torch.from_numpy(points), offsets, torch.zeros(len(sizes)))
    moved = batch.transformed(matrices.diagonal(0, 1, 2) if is_diagonal else matrices, shifts).points.numpy()
    expected = np.einsum("nij,nj->ni", matrices.repeat(sizes, 0), points[:, :3]) + shifts.repeat(sizes, 0)
    np.testing.assert_allclose(moved[:, :3], expected, atol=1e-5)
    np.testing.assert_array_equal(moved[:, 3:], points[:, 3:])


def test_the_kernel_equals_the_plain_code_that_other_devices_run():
    random = np.random.default_rng(0)
    points, matrices, shifts = random.normal(size=(9, 7)), random.normal(size=(2, 3, 3)), random.normal(size=(2, 3))
    points[0, 4:] = 0  # a missing normal
    by_kernel, plain = (
        Batch(rows, (0, 4, 9), torch.zeros(2), normals=rows[:, 4:], normal_column=4).transformed(matrices, shifts)
        for rows in (torch.tensor(points, dtype=torch.float32), torch.tensor(points))  # the kernel takes only float32
    )
    np.testing.assert_allclose(by_kernel.points, plain.points, atol=1e-5)
    np.testing.assert_allclose(by_kernel.normals, plain.normals, atol=1e-5)
    assert not by_kernel.normals[0].any()


@pytest.mark.parametrize(("rotation", "keeps_heights"), [(None, True), ("upright", True), ("any", False)])
def test_robustness_tests_the_rotations_that_the_data_has(rotation, keeps_heights):
    settings, heights = settings_of("classification", rotation=rotation), []
    problem = Problem.of(settings, "shapes", load_dataset("shapes"), torch.device("cpu"))

    def forward(batch):
        heights.append(batch.points[:, problem.dataset.about.up_column])
        return torch.zeros(len(batch), len(problem.dataset.about.classes))

    Scorer(forward, problem, problem.task.framing(problem.dataset, settings.retrain)).score_fully("val", votes=1)
    rotated = heights[len(heights) // 4]  # the split is run four times, and the second time it is rotated
    assert rotated.allclose(heights[0], atol=1e-6) == keeps_heights

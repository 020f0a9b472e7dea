"""Heights above the local ground, on generated terrain whose true ground is known."""

import numpy as np
import pytest

from pointsea.data.ground import GROUND_CHANNELS, ground_channels, ground_heights

VOXEL = 0.5


def village(slope=0.0, points=8000):
    """Return rolling ground with a house and a hedge, which hide the ground under them, and the true heights."""
    random = np.random.default_rng(0)
    x, y = random.uniform(-25, 25, (2, points))
    heights = np.where((abs(x - 5) < 6) & (abs(y) < 5), 6.0, np.where(abs(x + 12) < 0.7, 1.5, 0.0))
    z = slope * x + 0.3 * np.sin(y / 6) + heights + random.normal(0, 0.01, points)
    return np.column_stack([x, y, z]), heights


def share_wrong(xyz, truth):
    return np.mean(abs(VOXEL * ground_heights(xyz, VOXEL, 2)[: len(truth), -1] - truth) > 0.3)


@pytest.mark.parametrize("slope", [0, 0.3, -0.8])
def test_roofs_and_hedges_get_their_heights_on_a_slope(slope):
    assert share_wrong(*village(slope)) < 0.02


def test_echoes_from_below_do_not_lower_the_ground():
    xyz, truth = village(0.2)
    echoes = xyz[:80] - np.outer(np.random.default_rng(1).uniform(1, 40, 80), (0, 0, 1))
    assert share_wrong(np.concatenate([xyz, echoes]), truth) < 0.02


def test_a_room_is_measured_from_its_floor():
    random = np.random.default_rng(0)
    floor, ceiling, table, wall = (random.uniform((0, 0, 0), (4, 3, 0), (3000, 3)) for _ in range(4))
    floor = floor[(floor[:, 0] > 1.6) | (floor[:, 1] > 1.2)]  # the table hides it
    room = np.concatenate([floor, ceiling + (0, 0, 2.5), table[:400] * 0.4 + (0, 0, 0.7), wall[:, [0, 2, 1]]])
    assert np.mean(abs(0.05 * ground_heights(room - 1, 0.05, 2)[:, -1] - room[:, 2]) > 0.1) < 0.02


def test_neither_the_units_nor_the_up_axis_matter():
    xyz = village(0.2, 2000)[0]
    expected = ground_heights(xyz, VOXEL, 2)
    np.testing.assert_allclose(ground_heights(1000 * xyz, 1000 * VOXEL, 2), expected, atol=1e-4)
    np.testing.assert_allclose(ground_heights(xyz[:, [0, 2, 1]] * (1, 1, -1), VOXEL, 1), expected, atol=1e-4)


def test_distant_points_change_little():
    xyz, truth = village()
    assert share_wrong(np.concatenate([xyz, [[1e9, -1e9, 0], [-1e11, 3, -1e6]], xyz[:500] + 1e5]), truth) < 0.02


@pytest.mark.parametrize("count", [1, 2, 5, 40])
@pytest.mark.parametrize("extent", [(0, 0, 0), (0, 0, 9), (9, 0, 0), (9, 9, 9), (1e11, 1e11, 1e11)])
def test_any_points_get_finite_channels(count, extent):
    channels = ground_channels(np.float32(np.random.default_rng(0).random((count, 3)) * extent), VOXEL, 2)
    assert channels.shape == (count, GROUND_CHANNELS)
    assert np.isfinite(channels).all()


def test_the_channels_stay_those_that_models_were_trained_on():
    xyz, heights = village()
    roof = ground_channels(xyz, VOXEL, 2)[heights == 6].astype(float).mean(0)
    np.testing.assert_allclose(roof, [0.005, 1.028, 1.641, 1.645, 1.649, 1.663, 1.5, 1.5, 1.407, 0.372], atol=0.003)

"""Clouds are turned onto their principal axes, and keep their shape whatever it is."""

from itertools import product

import numpy as np
import pytest
import torch

from pointsea.ops.axes import aligned
from pointsea.tasks.augmentation import random_rotations


def lopsided(count):
    return torch.rand(count, 3, generator=torch.Generator().manual_seed(count)) ** 2 * torch.tensor([3, 2, 1])


def test_the_axes_are_the_eigenvectors_in_order_and_the_far_points_are_on_their_positive_side():
    xyz = lopsided(200)
    found = aligned(xyz, (0, 200))
    torch.testing.assert_close(found.T.cov(), torch.linalg.eigvalsh(xyz.T.cov()).flip(0).diag(), rtol=0, atol=1e-5)
    assert ((found * found.square().sum(1, keepdim=True)).mean(0)[:2] > 0).all()


@pytest.mark.parametrize("sizes", [(50, 50), (30, 70)])
def test_any_orientation_gives_the_same_points_and_normals(sizes):
    matrices = torch.from_numpy(random_rotations("any", 2, 1, np.random.default_rng(0))).float()
    clouds = [(lopsided(size), torch.randn(size, 3), torch.randn(size, 1)) for size in sizes]
    alone = torch.cat([aligned(torch.cat(cloud, 1), (0, len(cloud[0])), has_normals=True) for cloud in clouds])
    turned = [
        torch.cat([xyz @ m + 5, normals @ m, own], 1) for (xyz, normals, own), m in zip(clouds, matrices, strict=True)
    ]
    found = aligned(torch.cat(turned), (0, sizes[0], sum(sizes)), has_normals=True)
    torch.testing.assert_close(found, alone, rtol=0, atol=1e-4)


CUBE = torch.tensor(list(product([-1.0, 1.0], repeat=3)))


@pytest.mark.parametrize("scales", [(1, 1, 1), (3, 2, 1), (1, 1, 0), (0, 1, 0), (0, 0, 0), (1e-4, 2e-4, 3e-4)])
def test_a_symmetric_flat_or_tiny_cloud_is_neither_distorted_nor_mirrored(scales):
    xyz = CUBE * torch.tensor(scales)
    found = aligned(xyz, (0, 8))
    torch.testing.assert_close(found @ found.T, xyz @ xyz.T, rtol=0, atol=1e-4 * max(scales) ** 2)
    assert (found.T @ xyz).double().det() >= -1e-6 * max(scales) ** 6

"""Turns clouds onto their principal axes, so that a network sees an object in one orientation however it came."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.ops.device import constant, full_precision
from pointsea.ops.graph import Offsets, common_size, for_each_point

_SQUARINGS = 7  # the 128th power tells apart two axes whose variances differ by a few percent
_TINY = 1e-20
# A symmetric cloud has no skew to give its two axes their signs. These arbitrary vectors then do.
_TIE_BREAKERS = (5e-5, 7e-5, 3e-5), (-6e-5, 2e-5, 8e-5)


def _cloud_means(rows: Tensor, offsets: Offsets) -> Tensor:
    """Return the mean of [N, C] rows over each cloud, [B, C]."""
    if len(offsets) == 2:
        return rows.mean(0, keepdim=True)
    if size := common_size(offsets):
        return rows.unflatten(0, (-1, size)).mean(1)
    return torch.stack([cloud.mean(0) for cloud in rows.tensor_split(offsets[1:-1])])


def _main_direction(covariances: Tensor, towards: Tensor) -> Tensor:
    """Return the unit eigenvector with the largest eigenvalue of each of [B, 3, 3], on the side of `towards` [B, 3].

    It takes a high power of the matrix, because `torch.linalg.eigh` makes the host wait for a GPU, and ONNX lacks it.
    """
    for _ in range(_SQUARINGS):
        covariances = covariances / covariances.abs().sum((1, 2), keepdim=True).clamp(min=_TINY)
        covariances = covariances @ covariances
    return F.normalize((covariances * towards[:, None]).sum(2), eps=_TINY)


def aligned(points: Tensor, offsets: Offsets, has_normals: bool = False) -> Tensor:
    """Centre each cloud, and turn it so that it varies most along x and least along z. It is never mirrored.

    The first two axes point to the side on which the cloud has its far points. So a cloud with three different
    variances and no symmetry gives the same result in any orientation. Gradients take the rotation as fixed.

    Args:
        points: [N, channels], whose first three are the coordinates.
        offsets: The row at which each cloud starts, and then N.
        has_normals: Whether the next three channels are normals, which then turn too.
    """
    with full_precision(points):
        centred = points[:, :3] - for_each_point(_cloud_means(points[:, :3], offsets), offsets)
        xyz = centred.detach()
        squares = xyz.square().sum(1, keepdim=True)
        covariances = _cloud_means((xyz[:, :, None] * xyz[:, None]).flatten(1), offsets).view(-1, 3, 3)
        skews = _cloud_means(xyz * squares, offsets) / _cloud_means(squares, offsets).pow(1.5).clamp(min=_TINY)
        tie_breakers = constant(_TIE_BREAKERS, xyz.device, xyz.dtype)
        first = _main_direction(covariances, skews + tie_breakers[0])
        across = torch.eye(3, dtype=xyz.dtype, device=xyz.device) - first[:, :, None] * first[:, None]
        second = _main_direction(across @ covariances @ across, skews + tie_breakers[1])
        third = F.normalize(torch.linalg.cross(first, second))
        axes = for_each_point(torch.stack([first, torch.linalg.cross(third, first), third], 1), offsets)
        vectors = [centred, points[:, 3:6]] if has_normals else [centred]
        return torch.cat([*((axes * each[:, None]).sum(2) for each in vectors), points[:, 3 * len(vectors) :]], 1)

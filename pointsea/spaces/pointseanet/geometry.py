"""What the staged skeleton measures of its input before it learns: each cloud's axes, and each neighbourhood's shape."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.ops.device import constant, full_precision
from pointsea.ops.graph import Offsets, cloud_numbers, common_size, for_each_point

_SQUARINGS = 7  # the 128th power tells apart two axes whose variances differ by a few percent
_TINY = 1e-12


def _cloud_means(rows: Tensor, offsets: Offsets) -> Tensor:
    """Return the mean of [N, C] rows over each cloud, [B, C]."""
    if len(offsets) == 2:
        return rows.mean(0, keepdim=True)
    if size := common_size(offsets):
        return rows.unflatten(0, (-1, size)).mean(1)
    return torch.stack([cloud.mean(0) for cloud in rows.tensor_split(offsets[1:-1])])


def _main_direction(matrices: Tensor, towards: Tensor) -> Tensor:
    """Return the unit eigenvectors of the largest eigenvalues of [B, 3, 3] covariances, on the side of [B, 3]."""
    for _ in range(_SQUARINGS):
        matrices = matrices / matrices.square().sum((1, 2), keepdim=True).sqrt().clamp(min=_TINY)
        matrices = matrices @ matrices
    return F.normalize((matrices * towards[:, None]).sum(2), eps=_TINY**2)


@torch.no_grad()
def aligned(points: Tensor, offsets: Offsets, vectors: int) -> Tensor:
    with full_precision(points):
        xyz = points[:, :3] - for_each_point(_cloud_means(points[:, :3], offsets), offsets)
        products = (xyz[:, :, None] * xyz[:, None]).flatten(1)
        covariances = _cloud_means(products, offsets).view(-1, 3, 3)
        skews = _cloud_means(xyz * xyz.square().sum(1, keepdim=True), offsets)
        first = _main_direction(covariances, skews)
        across = torch.eye(3, dtype=xyz.dtype, device=xyz.device) - first[:, :, None] * first[:, None]
        second = _main_direction(across @ covariances @ across, skews)
        axes = for_each_point(torch.stack([first, second, torch.linalg.cross(first, second)], 1), offsets)
        turned = [(axes * each[:, None]).sum(2) for each in (xyz, points[:, 3:6])[:vectors]]
        return torch.cat([*turned, points[:, 3 * vectors :]], 1)


def moment_count(channels: int) -> int:
    return 1 + channels + channels**2


@torch.no_grad()
def moments(vectors: Tensor, centres: Tensor, members: Tensor) -> Tensor:
    with full_precision(vectors):
        k, channels = members.shape[1], vectors.shape[1]
        offsets = vectors.index_select(0, members.flatten()).view(-1, k, channels) - centres[:, None]
        radii = (offsets[..., :3].square().sum((1, 2)) / k + _TINY).sqrt()[:, None]
        offsets[..., :3] /= radii[:, None]
        means = offsets.mean(1)
        offsets = offsets - means[:, None]
        return torch.cat([radii, means, (offsets.mT @ offsets).flatten(1) / k], 1)

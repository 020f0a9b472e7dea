"""Farthest-point sampling."""

from functools import cache, partial
from itertools import accumulate

import torch
from torch import Tensor

from pointsea.ops.cpu.launch import is_fusable
from pointsea.ops.cpu.sampling import farthest_points_fused
from pointsea.ops.cuda.contest import block_points, is_right_and_faster
from pointsea.ops.graph import Clouds, Offsets, common_size, offsets_on


def farthest_points(clouds: Tensor, count: int) -> Tensor:
    """[B, n, 3] to [B, count] rows: point 0, then always the one farthest from those taken. None repeats."""
    if clouds.ndim != 3 or clouds.shape[2] != 3 or not 1 <= count <= clouds.shape[1]:
        raise ValueError(f"cannot take {count} points from clouds of shape {tuple(clouds.shape)}")
    if (block := block_points(clouds, clouds.shape[1])) and triton_wins(clouds.device, block):
        return _in_triton(clouds.detach(), count)
    return (farthest_points_fused if is_fusable(clouds) else farthest_points_reference)(clouds.detach(), count)


def _in_triton(clouds: Tensor, count: int) -> Tensor:
    from pointsea.ops.cuda.sampling import farthest_points_triton

    return farthest_points_triton(clouds, count)


@cache
def triton_wins(device: torch.device, points: int, clouds: int = 16) -> bool:
    # Whole numbers have exact distances. One rounded differently would change every later point.
    x = torch.randint(100, (clouds, points, 3), generator=torch.Generator().manual_seed(0)).float().to(device)
    kernel, plain = (partial(form, x, -(-points // 4)) for form in (_in_triton, farthest_points_reference))
    return is_right_and_faster("Sampling", kernel, plain, device)


@torch.library.custom_op("pointsea::farthest", mutates_args=())
def exported_farthest(cloud: Tensor, count: int) -> Tensor:
    """One cloud's rows as one operator, which the ONNX export replaces by a loop."""
    return farthest_points_reference(cloud[None], count)[0]


exported_farthest.register_fake(lambda cloud, count: cloud.new_empty(count, dtype=torch.int64))


def thin(clouds: Clouds, stride: int, fewest: int) -> tuple[Tensor, Offsets]:
    """The rows and offsets of one point in `stride` of each cloud, but no fewer than `fewest`, by farthest points."""
    if torch.compiler.is_exporting():
        rows = exported_farthest(clouds.points, torch.sym_max(fewest, (clouds.offsets[1] + stride - 1) // stride))
        return rows, (0, rows.shape[0])
    size = common_size(clouds.offsets)
    if size is None:
        each = [
            thin(own, stride, fewest)[0] + first for own, first in zip(clouds.apart(), clouds.offsets, strict=False)
        ]
        return torch.cat(each), (0, *accumulate(map(len, each)))
    taken = farthest_points(clouds.points.unflatten(0, (-1, size)), max(fewest, -(-size // stride)))
    rows = (taken + offsets_on(clouds.offsets, taken.device)[:-1, None]).flatten()
    return rows, tuple(range(0, len(rows) + 1, taken.shape[1]))


def farthest_points_reference(clouds: Tensor, count: int) -> Tensor:
    every = torch.arange(len(clouds), device=clouds.device)
    gaps = torch.full(clouds.shape[:2], torch.inf, device=clouds.device, dtype=clouds.dtype)
    taken = [torch.zeros_like(every)]
    while len(taken) < count:
        gaps.scatter_(1, taken[-1][:, None], -1)
        gaps = gaps.minimum((clouds - clouds[every, taken[-1], None]).square().sum(-1))
        taken.append(gaps.argmax(1))
    return torch.stack(taken, 1)

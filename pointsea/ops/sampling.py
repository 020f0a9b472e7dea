"""Chooses and orders the points of clouds: farthest-point sampling, and an order that suits a CPU's cache."""

from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from pointsea.ops.cpu.launch import is_fusable
from pointsea.ops.cpu.sampling import farthest_points_fused
from pointsea.ops.cuda import race
from pointsea.ops.graph import Clouds, Offsets, common_size, largest_size, offsets_on


def farthest_points(clouds: Tensor, count: int) -> Tensor:
    """Pick `count` different points of each cloud: its first, and then always the one farthest from those taken.

    Args:
        clouds: [B, n, 3] coordinates.
        count: From 1 to n.

    Returns:
        [B, count] rows within each cloud.

    Raises:
        ValueError: If `clouds` has another shape, or `count` is out of range.
    """
    if clouds.ndim != 3 or clouds.shape[2] != 3 or not 1 <= count <= clouds.shape[1]:
        raise ValueError(f"cannot take {count} points from clouds of shape {tuple(clouds.shape)}")
    offsets, spans = (tuple(range(0, len(clouds) * size + 1, size)) for size in (clouds.shape[1], count))
    rows = _farthest_rows(Clouds(clouds.detach().flatten(0, 1), offsets), spans).view(-1, count)
    return rows - offsets_on(offsets, rows.device)[:-1, None]


def _farthest_rows(clouds: Clouds, spans: Offsets) -> Tensor:
    """Return the rows that are taken from all clouds, where `spans` are the offsets of the samples."""
    if race.fits_a_block(clouds.points, largest_size(clouds.offsets)) and _triton_wins(clouds, spans):
        return _in_triton(clouds, spans)
    return farthest_rows_by_size(clouds, spans)


def farthest_rows_by_size(clouds: Clouds, spans: Offsets) -> Tensor:
    """Sample without Triton: all clouds at once if they have one size, and otherwise one after another."""
    size, count = common_size(clouds.offsets), common_size(spans)
    if size is None or count is None:
        each = zip(clouds.split(), pairwise(spans), clouds.offsets, strict=False)
        return torch.cat([farthest_rows_by_size(cloud, (0, stop - start)) + row for cloud, (start, stop), row in each])
    sample = farthest_points_fused if is_fusable(clouds.points) else farthest_points_reference
    taken = sample(clouds.points.unflatten(0, (-1, size)), count)
    return (taken + offsets_on(clouds.offsets, taken.device)[:-1, None]).flatten()


def _in_triton(clouds: Clouds, spans: Offsets) -> Tensor:
    from pointsea.ops.cuda.sampling import farthest_rows_triton

    return farthest_rows_triton(clouds, spans)


def _triton_wins(clouds: Clouds, spans: Offsets) -> bool:
    def entries() -> race.Entries:
        # Whole numbers have exact distances. One rounded differently would change every later point.
        drawn = Clouds((30 * race.random_like(clouds.points)).round(), clouds.offsets)
        return race.picking_rows(partial(_in_triton, drawn, spans), partial(farthest_rows_by_size, drawn, spans))

    return race.triton_wins(
        f"farthest-point sampling in {race.sizes_of(clouds.offsets)}", clouds.points.device, entries
    )


@torch.library.custom_op("pointsea::farthest", mutates_args=())
def exported_farthest(cloud: Tensor, count: int) -> Tensor:
    """Sample one cloud, as a single operator that the ONNX export replaces by a loop."""
    return farthest_points_reference(cloud[None], count)[0]


exported_farthest.register_fake(lambda cloud, count: cloud.new_empty(count, dtype=torch.int64))


def downsample(clouds: Clouds, stride: int, fewest: int) -> tuple[Tensor, Offsets]:
    """Keep n / stride of each cloud's n points, but at least `fewest`, by farthest-point sampling.

    Returns:
        The rows of the kept points, and the offsets of the smaller clouds that they form.
    """
    if torch.compiler.is_exporting():
        rows = exported_farthest(clouds.points, torch.sym_max(fewest, (clouds.offsets[1] + stride - 1) // stride))
        return rows, (0, rows.shape[0])
    sizes = [stop - start for start, stop in pairwise(clouds.offsets)]
    if min(sizes) < fewest:
        raise ValueError(f"cannot take {fewest} points from a cloud of {min(sizes)}")
    spans = (0, *accumulate(max(fewest, -(-size // stride)) for size in sizes))
    return _farthest_rows(Clouds(clouds.points.detach(), clouds.offsets), spans), spans


def farthest_points_reference(clouds: Tensor, count: int) -> Tensor:
    """Compute `farthest_points` in PyTorch, on any device. A point's gap is its squared distance from those taken."""
    every = torch.arange(len(clouds), device=clouds.device)
    gaps = torch.full(clouds.shape[:2], torch.inf, device=clouds.device, dtype=clouds.dtype)
    taken = [torch.zeros_like(every)]
    while len(taken) < count:
        gaps.scatter_(1, taken[-1][:, None], -1)
        gaps = gaps.minimum((clouds - clouds[every, taken[-1], None]).square().sum(-1))
        taken.append(gaps.argmax(1))
    return torch.stack(taken, 1)


def cache_order(clouds: Clouds, fewest: int) -> Tensor | None:
    """Sort each cloud's rows along a skew line, so that neighbours lie close together in a CPU's memory.

    Returns:
        The [N] rows in that order. None if the CPU's kernels will not run, or the clouds' mean size is below `fewest`.
    """
    if not is_fusable(clouds.points) or len(clouds.points) < (len(clouds.offsets) - 1) * fewest:
        return None
    along = clouds.points[:, :3].detach().double() @ torch.tensor([1, 0.6, 0.4], dtype=torch.float64)
    return torch.cat([along[start:stop].argsort(stable=True) + start for start, stop in pairwise(clouds.offsets)])

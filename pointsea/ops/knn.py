"""k nearest neighbours within each cloud, the point itself first."""

import logging
from functools import cache, partial
from itertools import pairwise

import torch
from torch import Tensor

from pointsea.clock import median_seconds
from pointsea.ops.cpu.knn import knn_fused
from pointsea.ops.cpu.launch import is_fusable
from pointsea.ops.dag import MAX_NEIGHBOURS
from pointsea.ops.graph import Graph, Offsets, common_size

CHUNK_SCORES = 2**26  # the most distances that the PyTorch form holds at once
TRITON_POINTS = 4096  # the largest cloud whose distances fit in a block's registers

_log = logging.getLogger(__name__)


def knn(x: Tensor, k: int, offsets: Offsets | None = None) -> Graph:
    """The graph of [N, C] features. `offsets` bounds the clouds; without it all rows are one cloud."""
    if torch.compiler.is_exporting() and offsets is not None and len(offsets) == 2:  # of a size that is not known yet
        centred = x - x.mean(0)
        return Graph((centred @ centred.T - centred.square().sum(1) / 2).topk(k).indices, offsets)
    offsets = (0, len(x)) if offsets is None else tuple(offsets)
    if x.ndim != 2 or len(offsets) < 2 or offsets[0] != 0 or offsets[-1] != len(x):
        raise ValueError(f"features must be [points, channels] and offsets run from 0 to points, not {tuple(x.shape)}")
    sizes = [stop - start for start, stop in pairwise(offsets)]
    smallest, rounded = min(sizes), 1 << (max(sizes) - 1).bit_length()
    if not 1 <= k <= min(smallest, MAX_NEIGHBOURS):
        raise ValueError(f"k = {k} must be 1 to {MAX_NEIGHBOURS} and at most the smallest cloud's {smallest} points")
    search = knn_fused if is_fusable(x) else knn_reference
    with torch.autocast("cuda", enabled=False):
        is_small = x.is_cuda and x.dtype == torch.float32 and rounded <= TRITON_POINTS
        if is_small and triton_wins(x.device, rounded, x.shape[1], k):
            search = _in_triton
        return Graph(search(x.detach(), offsets, k), offsets)


def _in_triton(x: Tensor, offsets: Offsets, k: int) -> Tensor:
    from pointsea.ops.cuda.knn import knn_triton

    return knn_triton(x, offsets, k)


@cache
def triton_wins(device: torch.device, points: int, width: int, k: int, clouds: int = 16) -> bool:
    """Whether, on this very device and at this size, the kernel agrees with the PyTorch form and is faster."""
    x = torch.randn(clouds * points, width, generator=torch.Generator().manual_seed(0)).to(device)
    searches = [partial(form, x, tuple(range(0, len(x) + 1, points)), k) for form in (_in_triton, knn_reference)]
    try:
        # Rounding may swap two neighbours that are almost equally far.
        if (searches[0]() != searches[1]()).float().mean() > 0.01:
            raise ArithmeticError("its neighbours differ from the reference's")
    except Exception as error:  # no Triton, no C compiler, or a wrong result
        _log.warning("kNN takes the PyTorch path (%s)", f"{type(error).__name__}: {error}".splitlines()[0])
        return False
    ours, theirs = (median_seconds(search, 3, device) for search in searches)
    return ours < theirs


def knn_reference(x: Tensor, offsets: Offsets, k: int) -> Tensor:
    """[N, k] rows by `topk`, on any device."""
    size = common_size(offsets)
    if size is None:
        return torch.cat([knn_reference(x[a:b], (0, b - a), k) + a for a, b in pairwise(offsets)])
    clouds = x.unflatten(0, (-1, size))
    clouds = clouds - clouds.mean(1, keepdim=True)
    bias = clouds.square().sum(-1)[:, None] / -2
    queries, found = max(1, CHUNK_SCORES // len(x)), []
    for start in range(0, size, queries):
        scores = torch.baddbmm(bias, clouds[:, start : start + queries], clouds.mT)
        scores.diagonal(start, 1, 2).fill_(torch.inf)
        found.append(scores.topk(k).indices)
    return (torch.cat(found, 1) + torch.arange(0, len(x), size, device=x.device)[:, None, None]).flatten(0, 1).int()

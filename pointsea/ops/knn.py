"""k nearest neighbours within each cloud: of its own points, each itself first, or of other points."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from pointsea.ops.cpu.knn import nearest_fused
from pointsea.ops.cpu.launch import is_fusable, uncompiled
from pointsea.ops.cuda import race
from pointsea.ops.dag import MAX_NEIGHBOURS
from pointsea.ops.device import full_precision
from pointsea.ops.distances import Distances
from pointsea.ops.graph import Clouds, Graph, Offsets, common_size, largest_size

CHUNK_SCORES = 2**26  # the most distances that the PyTorch form holds at once


@uncompiled
def knn(x: Tensor, k: int, offsets: Offsets | None = None) -> Graph:
    """Find each point's k nearest neighbours in its own cloud, nearest first and starting with itself.

    They are those of a float64 search, wherever the points lie, but for distances that tie to about five digits.

    Args:
        x: [N, C] coordinates or features, one cloud after another.
        k: The number of neighbours, from 1 to 512.
        offsets: The row at which each cloud starts, and then N. Without it, all rows are one cloud.

    Returns:
        A graph whose `index` is [N, k] int32 rows of `x`.

    Raises:
        ValueError: If the offsets do not fit `x`, or a cloud has fewer than k points.

    Example:
        >>> import torch
        >>> knn(torch.tensor([[0.0], [1.0], [5.0]]), 2).index.tolist()
        [[0, 1], [1, 0], [2, 1]]
    """
    if torch.compiler.is_exporting() and offsets is not None and len(offsets) == 2:
        return Graph(_nearest_exported(x, x, k), offsets)
    offsets = (0, len(x)) if offsets is None else tuple(offsets)
    if x.ndim != 2 or len(offsets) < 2 or offsets[0] != 0 or offsets[-1] != len(x):
        raise ValueError(f"features must be [points, channels] and offsets run from 0 to points, not {tuple(x.shape)}")
    return Graph(_search(Clouds(x.detach(), offsets), None, k), offsets)


@uncompiled
def nearest(among: Clouds, queries: Clouds, k: int) -> Tensor:
    """Return the [queries, k] nearest rows of `among`, each from the query's own cloud, as exactly as `knn`."""
    among, queries = (Clouds(clouds.points.detach(), clouds.offsets) for clouds in (among, queries))
    if torch.compiler.is_exporting():
        return _nearest_exported(among.points, queries.points, k)
    return _search(among, queries, k)


def _search(among: Clouds, queries: Clouds | None, k: int) -> Tensor:
    """Run the fastest form of `nearest_reference` that the device has."""
    sizes = [stop - start for start, stop in pairwise(among.offsets)]
    if not 1 <= k <= min(*sizes, MAX_NEIGHBOURS):
        raise ValueError(f"k = {k} must be 1 to {MAX_NEIGHBOURS} and at most the smallest cloud's {min(sizes)} points")
    with full_precision(among.points):
        if race.fits_a_block(among.points, max(sizes)) and _triton_wins(among, queries, k):
            return _in_triton(among, queries, k)
        return (nearest_fused if is_fusable(among.points) else nearest_reference)(among, queries, k)


def _in_triton(among: Clouds, queries: Clouds | None, k: int) -> Tensor:
    from pointsea.ops.cuda.knn import nearest_triton

    return nearest_triton(among, queries, k)


def _triton_wins(among: Clouds, queries: Clouds | None, k: int) -> bool:
    def entries() -> race.Entries:
        asking = queries and Clouds(race.random_like(queries.points, seed=1), queries.offsets)
        arguments = Clouds(race.random_like(among.points), among.offsets), asking, k
        return race.picking_rows(partial(_in_triton, *arguments), partial(nearest_reference, *arguments))

    name = f"kNN of width {among.points.shape[1]}, k {k}, {race.sizes_of(among.offsets)}"
    name += f" and {race.size_class(largest_size(queries.offsets)):,} queries" if queries else ""
    return race.triton_wins(name, among.points.device, entries)


def _nearest_exported(points: Tensor, queries: Tensor, k: int) -> Tensor:
    """Search one cloud whose size is not known yet, as an export needs."""
    return Distances(points[None])(queries[None])[0].topk(k, largest=False).indices


def knn_reference(x: Tensor, offsets: Offsets, k: int) -> Tensor:
    """Return the index of `knn` through PyTorch alone."""
    return nearest_reference(Clouds(x, offsets), None, k)


def nearest_reference(among: Clouds, queries: Clouds | None, k: int) -> Tensor:
    """Search with `topk`, on any device. Without `queries`, each point asks for itself and comes first."""
    asking = queries or among
    size, count = common_size(among.offsets), len(among.offsets) - 1
    if size is None or common_size(asking.offsets) is None:
        each = zip(among.split(), asking.split(), among.offsets, strict=False)
        return torch.cat([nearest_reference(cloud, queries and asks, k) + first for cloud, asks, first in each])
    clouds, asks = (side.points.unflatten(0, (count, -1)) for side in (among, asking))
    distances_from = Distances(clouds)
    at_once, found = max(1, CHUNK_SCORES // len(among.points)), []
    for start in range(0, asks.shape[1], at_once):
        distances = distances_from(asks[:, start : start + at_once])
        if queries is None:
            distances.diagonal(start, 1, 2).fill_(-torch.inf)
        found.append(distances.topk(k, largest=False).indices)
    firsts = torch.arange(0, len(among.points), size, device=clouds.device)
    return (torch.cat(found, 1) + firsts[:, None, None]).flatten(0, 1).int()

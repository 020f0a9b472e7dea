"""Draws genotypes in proportion to the architecture weights, within a limit on their cost."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pointsea.errors import InputError
from pointsea.ops import dag
from pointsea.ops.conv import count_macs
from pointsea.spaces.pointseanet.blocks import EXPANSION
from pointsea.spaces.pointseanet.genotype import Chain, Genotype, derive, derive_chain
from pointsea.spaces.pointseanet.settings import SearchSettings

Weights = tuple[NDArray[np.floating], NDArray[np.floating]]
"""Theta [edges or blocks, operations] and beta [convs, pairs, associations], after the softmax."""

_DRAWS = 2000
_FULL_SHARE = 0.75  # a genotype that uses this share of `max_cost` counts as filling it
_WIDE = 2**20  # a width beside whose square the distances and rank-one terms vanish


def _conv_cost(pairs: dag.Choice, k: int) -> int:
    """Return a convolution's multiply-adds for each point, in units of width squared."""
    return count_macs(pairs, k, _WIDE) // _WIDE**2


def _narrowed(cost: int, settings: SearchSettings) -> float:
    """Return a convolution's cost inside the staged skeleton's bottleneck, with the products into it and out of it."""
    factor = settings.bottleneck
    return cost / factor**2 + 2 / factor if settings.skeleton == "staged" and factor > 1 else cost


def genotype_cost(genotype: Genotype | Chain, settings: SearchSettings) -> int:
    """Return the multiply-adds of a cell or of a chain for each point, in units of width squared and rounded up."""
    of_convs = [_narrowed(_conv_cost(conv.pairs, settings.k), settings) for conv in genotype.convs]
    of_others = {"skip": 0, "max": 1, "mlp": 2 * EXPANSION if settings.skeleton == "staged" else 1}
    costs = of_others | {f"conv{number}": cost for number, cost in enumerate(of_convs)}
    return math.ceil(sum(costs[operation] for operation in genotype.as_chain().blocks))


def least_cost(settings: SearchSettings) -> int:
    """Return the cost of a cell with `min_convs` of the cheapest convolution, and skips elsewhere.

    A convolution of distances alone has no product, but is not free. It counts as one here.
    """
    first = settings.first_pair if settings.first_pair in settings.associations else None
    later = len(dag.pairs(settings.levels)) - 1
    cheapest = min(_conv_cost(((first or name,), *[(name,)] * later), settings.k) for name in settings.associations)
    return math.ceil(settings.min_convs * _narrowed(max(1, cheapest), settings))


def uniform(settings: SearchSettings) -> Weights:
    """Return weights under which every allowed choice is equally likely."""
    return np.ones(settings.theta_shape), settings.candidates().astype(float)


def _derived(weights: Weights, settings: SearchSettings) -> Genotype | Chain:
    strongest = derive_chain if settings.skeleton == "staged" else derive
    return strongest(*weights, settings.associations, settings.aggregation, settings.min_convs)


def draws(weights: Weights, settings: SearchSettings, random: np.random.Generator) -> Iterator[Genotype | Chain]:
    """Yield random genotypes within `max_cost`, which may repeat.

    Those that use most of the limit come first, so that rivals are alike in cost. The rest follow, costliest first.
    """
    spare, limit = [], settings.max_cost
    for _ in range(_DRAWS):
        # The largest of weight / Exp(1) falls on each entry in proportion to its weight.
        theta, beta = (array / -np.log(random.random(array.shape)) for array in weights)
        genotype = _derived((theta, beta), settings)
        if limit is None or _FULL_SHARE * limit <= (cost := genotype_cost(genotype, settings)) <= limit:
            yield genotype
        elif cost <= limit:
            spare.append(genotype)
    yield from sorted(spare, key=lambda genotype: -genotype_cost(genotype, settings))


def draw_finalists(
    weights: Weights, settings: SearchSettings, random: np.random.Generator, count: int, strongest: bool = True
) -> list[Genotype | Chain]:
    """Return up to `count` different genotypes within `max_cost`. Raises InputError if none is found.

    With `strongest`, the first is the paper's choice, which keeps the largest weights, unless that costs too much.
    """
    finalists = [_derived(weights, settings)] if strongest else []
    if finalists and settings.max_cost is not None and genotype_cost(finalists[0], settings) > settings.max_cost:
        finalists.clear()
    others = (genotype for genotype in draws(weights, settings, random) if genotype not in finalists)
    for genotype in islice(others, count - len(finalists)):
        finalists.append(genotype)  # one at a time, so that `others` skips it from now on
    if not finalists:
        raise InputError(
            f"no genotype was found within search.max_cost ({settings.max_cost}): raise it, or lower search.min_convs"
        )
    return finalists

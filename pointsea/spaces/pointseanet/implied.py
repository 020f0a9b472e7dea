"""Lets a preset of PointSeaNet give way to the settings and genotypes that a spec states."""

from collections.abc import Sequence

from pointsea.settings import Flat
from pointsea.spaces.pointseanet.genotype import NAMED, Chain, Genotype, parse_genotype
from pointsea.spaces.space import GenotypeJson, Stated

_STAGES = ("search", "retrain")
# These name a convolution, which either skeleton can run. Any other cell was chosen for its wiring too.
_CONVOLUTIONS = [genotype for name, genotype in NAMED.items() if not name.startswith("found-")]


def _whole_numbers(stated: Stated, key: str) -> list[int]:
    return [value for value in stated.get(key, ()) if type(value) is int and value > 0]


def implied_skeleton(stated: Stated, genotypes: Sequence[GenotypeJson]) -> Flat:
    """Return the skeleton of both stages, if the spec names none but has something that only one of them can run."""
    if any(f"{stage}.skeleton" in stated for stage in _STAGES):
        return {}
    parsed = list(map(parse_genotype, genotypes))
    if any(isinstance(genotype, Chain) for genotype in parsed):
        return {f"{stage}.skeleton": "staged" for stage in _STAGES}
    needs_cells = (
        any(isinstance(genotype, Genotype) and genotype not in _CONVOLUTIONS for genotype in parsed)
        or any("features" in stated.get(f"{stage}.graph", ()) for stage in _STAGES)
        or any(f"{stage}.relative" in stated for stage in _STAGES)
    )
    return {f"{stage}.skeleton": "stacked" for stage in _STAGES} if needs_cells else {}


def implied_sizes(preset: Flat, stated: Stated) -> Flat:
    """Return enough `search.blocks` for the convolutions that are asked for, and a `patch` within the points given."""
    implied = {}
    most_convs = max(_whole_numbers(stated, "search.min_convs"), default=preset["search.min_convs"])
    if preset["search.skeleton"] == "staged" and most_convs > preset["search.blocks"]:
        implied["search.blocks"] = most_convs
    for stage in _STAGES:
        fewest = min(_whole_numbers(stated, f"{stage}.points"), default=preset[f"{stage}.points"])
        if preset[f"{stage}.stem_stride"] > 1 and preset[f"{stage}.patch"] > fewest:
            implied[f"{stage}.patch"] = fewest
    return implied

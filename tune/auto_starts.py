"""The settings that `auto` tries first, each with the datasets that it was learned from.

A benchmark must not credit a searcher with what was learned from the very dataset that it is tested on. So
`starting_points` can leave one dataset out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pointsea.records.schema import Dimension
from pointsea.settings import Flat
from pointsea.tune.space import SearchSpace, contains, ends, keep_applicable

PRESET_LEARNED_FROM = frozenset({"modelnet40", "shapenetpart", "intra", "rna", "lidar_hd"})
"""The datasets whose validation scores chose the values of the preset `fast`."""


@dataclass(frozen=True)
class Start:
    """Changes to the preset that are worth an early trial.

    Attributes:
        changes: Values that replace the preset's.
        factors: Numbers that the preset's values are multiplied by.
        learned_from: The datasets on which these changes were seen to help.
    """

    changes: Flat = field(default_factory=dict)
    factors: dict[str, float] = field(default_factory=dict)
    learned_from: frozenset[str] = frozenset()


STARTS = (
    Start(),  # the preset itself
    Start({"rotation": "any"}, learned_from=frozenset({"intra"})),
    Start({"balance": "weights"}, learned_from=frozenset({"intra", "lidar_hd"})),
)


def _nearest(dimension: Dimension, value: Any) -> Iterator[Any]:
    """Yield the value if the dimension has it, or else the nearest that it has if both are numbers."""
    if contains(dimension, value):
        yield value
    elif all(type(number) in (int, float) for number in (value, *ends(dimension))):
        yield min(ends(dimension), key=lambda number: abs(number - value))


def starting_points(space: SearchSpace, preset: Flat, without: str | None = None) -> list[Flat]:
    """Return the points of a space to try first, in order and without repeats.

    Args:
        space: The dimensions. A start that changes none of them equals the preset.
        preset: The value of every setting, from which the starts depart.
        without: A dataset to leave out. Starts that were learned from it are dropped. If the preset was learned
            from it, the points have only their own changes, and the sampler draws the other settings.
    """
    points: list[Flat] = []
    for start in STARTS:
        if without in start.learned_from:
            continue
        wanted = start.changes | {key: factor * preset[key] for key, factor in start.factors.items() if key in space}
        wanted = wanted if without in PRESET_LEARNED_FROM else preset | wanted
        point = {key: value for key in space if key in wanted for value in _nearest(space[key], wanted[key])}
        if (point := keep_applicable(space, preset, point)) and point not in points:
            points.append(point)
    return points

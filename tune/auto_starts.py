"""The settings that `auto` tries first, each with the datasets that it was learned from.

A benchmark must not credit a searcher with what was learned from the very dataset that it is tested on. So
`starting_points` can leave one dataset out.
"""

from dataclasses import dataclass, field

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
    Start({"rotation": "any", "mirror": True}, learned_from=frozenset({"intra"})),
    Start({"align": True, "stretch": 0.2}, learned_from=frozenset({"rna"})),
    Start(factors={"voxel": 0.5}, learned_from=frozenset({"lidar_hd"})),
    Start(factors={"retrain.points": 0.5, "retrain.width": 0.7}),  # for short times and limits. No data chose it
    Start({"balance": "weights"}, learned_from=frozenset({"intra", "lidar_hd"})),
)


def _within(space: SearchSpace, values: Flat) -> Flat:
    """Return those of the values that the space explores. A number that it lacks gives way to the nearest it has."""
    point = {}
    for key in (key for key in space if key in values):
        value, options = values[key], ends(space[key])
        if contains(space[key], value):
            point[key] = value
        elif all(type(number) in (int, float) for number in (value, *options)):
            point[key] = min((abs(option - value), option) for option in options)[1]
    return point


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
        point = {key: value for key, value in _within(space, wanted).items() if value != preset[key]}
        point = point if without in PRESET_LEARNED_FROM else _within(space, preset) | point
        if (point := keep_applicable(space, preset, point)) and point not in points:
            points.append(point)
    return points

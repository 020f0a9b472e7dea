"""Finds datasets, tasks and search spaces by name.

Another package adds its own as entry points, so that a name means the same on every worker that has the package:

| Entry-point group | Each entry points to |
|---|---|
| `pointsea.datasets` | An instance of `pointsea.data.source.Source` |
| `pointsea.tasks` | A subclass of `pointsea.tasks.task.Task` |
| `pointsea.spaces` | An instance of `pointsea.spaces.space.Space`. Its name is a value of the setting `method` |
| `pointsea.presenters` | Optional: an instance of `pointsea.analysis.presenter.Presenter`, under its space's name |

A space is its own presenter. Register a separate one only so that results can be read without importing torch.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from pointsea.errors import unknown

Kind = Literal["dataset", "task", "space", "presenter"]

_BUILT_IN: dict[Kind, dict[str, str]] = {
    "dataset": {
        "modelnet40": "data.sources.modelnet:MODELNET40",
        "modelnet10": "data.sources.modelnet:MODELNET10",
        "scanobjectnn": "data.sources.scanobjectnn:HARDEST",
        "scanobjectnn-plain": "data.sources.scanobjectnn:PLAIN",
        "shapenetpart": "data.sources.shapenetpart:SHAPENETPART",
        "s3dis": "data.sources.s3dis:AREA_5",
        **{f"s3dis-area{area}": f"data.sources.s3dis:FOLD_{area}" for area in range(1, 7)},
        "semantickitti": "data.sources.semantickitti:SEMANTICKITTI",
        "shapes": "data.sources.shapes:SHAPES",
        "furniture": "data.sources.furniture:FURNITURE",
        "rooms": "data.sources.furniture:FURNISHED_ROOMS",
    },
    "task": {
        "classification": "tasks.classification:Classification",
        "retrieval": "tasks.retrieval:Retrieval",
        "parts": "tasks.parts:Parts",
        "scenes": "tasks.scenes:Scenes",
        "normals": "tasks.normals:Normals",
        "oriented-normals": "tasks.normals:OrientedNormals",
    },
    "space": {"pointseanet": "spaces.pointseanet.space:POINTSEANET", "pids": "spaces.pids.space:PIDS"},
    "presenter": {"pointseanet": "spaces.pointseanet.presenter:PRESENTER", "pids": "spaces.pids.presenter:PRESENTER"},
}


@cache
def registered(kind: Kind) -> dict[str, EntryPoint]:
    """Return the entry points of one kind by name, without importing them. A built-in name cannot be replaced.

    >>> "pids" in registered("space")
    True
    """
    group = f"pointsea.{kind}s"
    built_in = [EntryPoint(name, f"pointsea.{target}", group) for name, target in _BUILT_IN[kind].items()]
    return {point.name: point for point in (*entry_points(group=group), *built_in)}


def is_built_in(kind: Kind, name: object) -> bool:
    """Return whether the dataset, task, space or presenter of this name comes with pointsea."""
    return str(name) in _BUILT_IN[kind]


def load(kind: Kind, name: object) -> Any:
    """Import and return the dataset, task, space or presenter that has this name.

    Raises:
        InputError: Nothing of that kind has the name. The message suggests the nearest one.
    """
    if not isinstance(name, str) or name not in registered(kind):
        raise unknown("method" if kind == "space" else kind, name, registered(kind))
    return registered(kind)[name].load()

"""Datasets, tasks and search spaces by name.

Other packages add theirs as entry points in the groups `pointsea.datasets`, `pointsea.tasks` and
`pointsea.spaces`, so a name means the same on every worker that has the package.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from pointsea.errors import unknown

Kind = Literal["dataset", "task", "space"]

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
}


@cache
def registered(kind: Kind) -> dict[str, EntryPoint]:
    group = f"pointsea.{kind}s"
    built_in = [EntryPoint(name, f"pointsea.{target}", group) for name, target in _BUILT_IN[kind].items()]
    return {point.name: point for point in (*entry_points(group=group), *built_in)}


def load(kind: Kind, name: object) -> Any:
    if not isinstance(name, str) or name not in registered(kind):
        raise unknown("method" if kind == "space" else kind, name, registered(kind))
    return registered(kind)[name].load()

"""PointSeaNet's settings and presets."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from pointsea.ops import dag
from pointsea.settings import Flat, Fraction, Recipe, RetrainRecipe, SearchRecipe, Settings, as_list, flatten


class Shape(Recipe):
    """The size of a stage's network."""

    cells: int = Field(ge=1, le=64)
    width: int = Field(ge=1, le=2048)
    k: int = Field(ge=1)
    embedding: int = Field(ge=1, le=16384)
    graph: Literal["features", "xyz"]

    @property
    def fewest_points(self) -> int:
        return self.k

    @model_validator(mode="after")
    def _enough_points(self) -> Self:
        if self.k > self.points:
            raise ValueError(f"k ({self.k}) is above the number of points ({self.points})")
        if self.k > dag.MAX_NEIGHBOURS:
            raise ValueError(f"k ({self.k}) is above the limit of {dag.MAX_NEIGHBOURS} neighbours")
        return self


class SearchSettings(SearchRecipe, Shape):
    epsilon: Fraction = 0.5
    epsilon_greedy: bool = True
    associations: tuple[dag.Association, ...] = Field(dag.ASSOCIATIONS, min_length=1)
    first_pair: dag.Association | None = None
    convs: int = Field(2, ge=1, le=64)
    min_convs: int = Field(0, ge=0, le=6)
    levels: int = Field(2, ge=1, le=dag.MAX_LEVELS)
    aggregation: dag.Aggregation = "max"
    arch_lr: float = Field(3e-4, gt=0)
    arch_warmup: float = Field(0.0, ge=0, lt=1)
    arch_weight_decay: float = Field(1e-3, ge=0)

    def candidates(self) -> NDArray[np.bool_]:
        """Which of `associations` each pair may take: [convs, pairs, associations]."""
        allowed = np.ones((self.convs, len(dag.pairs(self.levels)), len(self.associations)), bool)
        if self.first_pair in self.associations:
            allowed[:, 0] = [name == self.first_pair for name in self.associations]
        return allowed

    @field_validator("associations", mode="before")
    @classmethod
    def _as_a_set(cls, names: Any) -> Any:
        names = as_list(names)
        return sorted(set(map(str, names))) if isinstance(names, list | tuple) else names


class RetrainSettings(RetrainRecipe, Shape):
    pass


class PointSeaNetSettings(Settings):
    search: SearchSettings
    retrain: RetrainSettings

    def applies(self, key: str) -> bool:
        if self.genotype == "random" and key in _SPACE_KEYS:
            return True
        return super().applies(key) and (key != "search.epsilon" or self.search.epsilon_greedy)


_SPACE_KEYS = (
    "search.associations",
    "search.convs",
    "search.min_convs",
    "search.first_pair",
    "search.levels",
    "search.aggregation",
)

_PAPER = {"points": 1024, "embedding": 1024, "graph": "features"}
_CPU = {"points": 128, "graph": "xyz", "batch": 32, "optimizer": "adamw", "lr": 3e-3, "warmup": 0.25}
_CPU |= {"weight_decay": 0.05, "label_smoothing": 0.2}

PRESETS: dict[str, Flat] = {
    "paper": flatten(
        {
            "search": _PAPER
            | {"cells": 2, "width": 32, "k": 9, "epochs": 50, "batch": 16}
            | {"optimizer": "sgd", "lr": 5e-3, "min_lr": 1e-4, "weight_decay": 3e-4, "clip": 5},
            "retrain": _PAPER
            | {"cells": 6, "width": 128, "k": 20, "epochs": 400, "batch": 128}
            | {"optimizer": "adam", "lr": 1e-3, "min_lr": 1e-5, "weight_decay": 1e-4},
        }
    ),
    "cpu": flatten(
        {
            # In a search this short, skips win unless the convolutions first get to learn, and quickly.
            "search": _CPU
            | {"cells": 1, "width": 16, "k": 9, "embedding": 128, "epochs": 6}
            | {"lr": 1e-2, "arch_lr": 1e-2, "arch_warmup": 0.5},
            "retrain": _CPU | {"cells": 2, "width": 32, "k": 10, "embedding": 256, "epochs": 16},
        }
    ),
}


def _stages(both: Flat, search: Flat, retrain: Flat) -> Flat:
    return flatten({"search": both | search, "retrain": both | retrain})


# The paper gives the points of each task. Our batches keep the points a step near classification's.
_PAPER_NORMALS = _stages({"points": 1024}, {}, {"epochs": 200, "batch": 64})
_PER_POINT = {"batch": 16, "label_smoothing": 0.1, "dropout": 0.0, "embedding": 128}
# Left alone, a search this short keeps few convolutions, and often none that compares a point with its neighbour.
_GUIDED = {"min_convs": 4, "first_pair": "e3"}
_CPU_SEARCH = _GUIDED | {"embedding": 64, "batch": 8, "epochs": 4}
_CPU_NORMALS = _stages(
    _PER_POINT | {"points": 1024, "batch": 8},
    _CPU_SEARCH | {"subset": 0.15, "batch": 4},
    {"epochs": 5, "embedding": 64, "lr": 6e-3, "votes": 3},
)

TASK_PRESETS: dict[tuple[str, str], Flat] = {
    ("paper", "parts"): _stages({"points": 2048}, {}, {"epochs": 200, "batch": 32}),
    ("paper", "scenes"): _stages({"points": 4096}, {"batch": 8}, {"epochs": 100, "batch": 16, "votes": 1}),
    ("paper", "normals"): _PAPER_NORMALS,
    ("paper", "oriented-normals"): _PAPER_NORMALS,
    ("cpu", "retrieval"): _stages(
        {}, _GUIDED | {"subset": 0.4}, {"epochs": 24, "votes": 3, "dropout": 0.2, "compactness": 1.0}
    ),
    ("cpu", "parts"): _stages(
        _PER_POINT | {"points": 512}, _CPU_SEARCH, {"epochs": 44, "k": 12, "lr": 6e-3, "votes": 3}
    ),
    ("cpu", "scenes"): _stages(
        _PER_POINT | {"points": 1024, "batch": 8}, _CPU_SEARCH | {"batch": 4}, {"epochs": 32, "k": 12, "votes": 1}
    ),
    ("cpu", "normals"): _CPU_NORMALS,
    ("cpu", "oriented-normals"): _CPU_NORMALS,
}

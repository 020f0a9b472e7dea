"""PointSeaNet's presets, and what each task changes in them."""

from pointsea.settings import Flat, flatten

_PAPER = {"points": 1024, "embedding": 1024, "graph": "features"}
_CPU = {"points": 128, "graph": "xyz", "batch": 32, "optimizer": "adamw", "lr": 3e-3, "warmup": 0.25}
_CPU |= {"weight_decay": 0.05, "label_smoothing": 0.2}

# In a search this short, skips win unless the convolutions first get to learn, and quickly.
_SHORT_SEARCH: Flat = {"cells": 1, "width": 16, "k": 9, "embedding": 128, "epochs": 6}
_SHORT_SEARCH |= {"lr": 1e-2, "arch_lr": 1e-2, "arch_warmup": 0.5, "min_convs": 4, "finalists": 16}

_FAST = _CPU | {"skeleton": "staged", "cells": 2, "stride": 4, "growth": 2, "k": 8, "bottleneck": 4}
_FAST |= {"optimizer": "muon", "lr": 1e-2, "warmup": 0.1, "decay_biases": False}
_FAST_SEARCH: Flat = {"width": 32, "embedding": 64, "epochs": 2, "dropout": 0.0, "arch_lr": 1e-2, "arch_warmup": 0.5}
_FAST_SEARCH |= {"first_pair": "e3", "min_convs": 2, "finalists": 8, "heat_steps": 48}


def _stages(both: Flat, search: Flat, retrain: Flat) -> Flat:
    """Return a preset from the values of both stages, those of the search, and those of the retraining."""
    return flatten({"search": both | search, "retrain": both | retrain})


PRESETS: dict[str, Flat] = {
    "paper": _stages(
        _PAPER,
        {"cells": 2, "width": 32, "k": 9, "epochs": 50, "batch": 16}
        | {"optimizer": "sgd", "lr": 5e-3, "min_lr": 1e-4, "weight_decay": 3e-4, "clip": 5},
        {"cells": 6, "width": 128, "k": 20, "epochs": 400, "batch": 128}
        | {"optimizer": "adam", "lr": 1e-3, "min_lr": 1e-5, "weight_decay": 1e-4},
    ),
    "cpu": _stages(_CPU, _SHORT_SEARCH, {"cells": 2, "width": 32, "k": 10, "embedding": 256, "epochs": 16}),
    "fast": {"augmentation": 0.5}
    | _stages(
        _FAST,
        _FAST_SEARCH | {"points": 256, "stem_stride": 4, "batch": 16, "subset": 0.25},
        {"points": 1024, "stem_stride": 8, "patch": 24, "width": 48, "embedding": 256, "epochs": 26}
        | {"lr": 5e-3, "weight_decay": 0.1, "dropout": 0.2, "moments": True},
    ),
    "tiny": _stages(
        _CPU | {"points": 64, "cells": 1, "width": 16, "k": 8, "embedding": 128, "lr": 1e-2, "dropout": 0.1},
        _SHORT_SEARCH | {"k": 8, "finalists": 32},
        {"epochs": 4, "warmup": 0.15, "votes": 1},
    ),
}


# The paper gives the points of each task. Our batches keep the points a step near classification's.
_PAPER_NORMALS = _stages({"points": 1024}, {}, {"epochs": 200, "batch": 64})
_PER_POINT = {"batch": 16, "label_smoothing": 0.1, "dropout": 0.0, "embedding": 128}
# Successive halving is slow on this many points. Instead, every convolution compares a point with its neighbour.
_GUIDED = {"first_pair": "e3", "finalists": 1}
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

# An output for each point needs a first stage that keeps every point.
_FAST_POINTS = _stages(
    _PER_POINT | {"stem_stride": 1, "width": 32},
    {"points": 256, "batch": 8, "embedding": 64, "subset": 0.5},
    {"points": 512, "cells": 3, "k": 12, "lr": 1e-2, "weight_decay": 0.05, "votes": 3},
)
# A normal follows from the nearest few points, so the time goes into whole convolutions on those.
_FAST_NORMALS = _FAST_POINTS | _stages(
    {"bottleneck": 1, "growth": 1, "embedding": 32},
    {"subset": 0.1},
    {"points": 1024, "batch": 4, "cells": 2, "k": 7, "epochs": 6, "moments": False},
)
TASK_PRESETS |= {
    ("fast", "retrieval"): flatten({"retrain": {"epochs": 16, "votes": 3, "compactness": 1.0}}),
    ("fast", "parts"): _FAST_POINTS | _stages({"overlap": 1.0}, {}, {"epochs": 22}),
    ("fast", "scenes"): _FAST_POINTS
    | {"local_ground": True, "balance": "weights"}
    | _stages(
        {"points": 1024, "overlap": 2.0},
        {"batch": 4, "subset": 1.0},
        {"batch": 8, "embedding": 64, "epochs": 100, "votes": 1},
    ),
    ("fast", "normals"): _FAST_NORMALS,
    ("fast", "oriented-normals"): _FAST_NORMALS,
}

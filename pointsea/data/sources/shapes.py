"""A synthetic dataset of noisy, tilted solids, for trying things without a download."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pointsea.data.about import About
from pointsea.data.source import Sample, Source, Split

POINTS = 1024
PER_CLASS: dict[Split, int] = {"train": 64, "val": 16, "test": 24}

_Array = NDArray[np.float64]


def _revolve(radius: _Array, height: _Array, turn: _Array) -> _Array:
    return np.stack([radius * np.cos(2 * np.pi * turn), height, radius * np.sin(2 * np.pi * turn)], 1)


def _sphere(u: _Array, v: _Array) -> _Array:
    return _revolve(2 * np.sqrt(v * (1 - v)), 2 * v - 1, u)


def _inflate(order: float) -> Callable[[_Array, _Array], _Array]:
    """The unit ball of a p-norm: an octahedron for 1, a cube for infinity."""
    return lambda u, v: _sphere(u, v) / np.linalg.norm(_sphere(u, v), order, axis=1, keepdims=True)


_SURFACES: dict[str, Callable[[_Array, _Array], _Array]] = {
    "cone": lambda u, v: _revolve(np.sqrt(v), 1 - 2 * np.sqrt(v), u),
    "cube": _inflate(np.inf),
    "cylinder": lambda u, v: _revolve(np.ones_like(v), 2 * v - 1, u),
    "helix": lambda u, v: _revolve(1 + 0.15 * np.cos(2 * np.pi * v), 2 * u - 1 + 0.15 * np.sin(2 * np.pi * v), 2 * u),
    "hourglass": lambda u, v: _revolve(0.3 + 0.7 * (2 * v - 1) ** 2, 2 * v - 1, u),
    "octahedron": _inflate(1),
    "sphere": _sphere,
    "torus": lambda u, v: _revolve(1 + 0.45 * np.cos(2 * np.pi * v), 0.45 * np.sin(2 * np.pi * v), u),
}


class Shapes(Source):
    synthetic = True
    needs_folder = False

    def files(self, folder: Path) -> list[Path]:
        return []

    def about(self, folder: Path) -> About:
        return About(classes=list(_SURFACES), frame="sphere")

    def samples(self, folder: Path) -> Iterator[Sample]:
        # The legacy generator's stream is frozen, so the fingerprint outlives NumPy upgrades.
        random = np.random.RandomState(0)
        for split, count in PER_CLASS.items():
            for number in range(count):
                for label, (name, surface) in enumerate(_SURFACES.items()):
                    x, y, z = (surface(*random.random((2, POINTS))) * random.uniform(0.7, 1.3, 3)).T
                    tilt = random.uniform(-0.4, 0.4)
                    points = np.stack([x * np.cos(tilt) - y * np.sin(tilt), x * np.sin(tilt) + y * np.cos(tilt), z], 1)
                    points += random.normal(0, 0.03, points.shape) - points.mean(0)
                    points /= np.linalg.norm(points, axis=1).max()
                    # Rounded, so that the last bit of a sine does not differ between machines.
                    yield Sample(f"{name}_{split}_{number}", split, np.round(points * 4096) / 4096, label)


SHAPES = Shapes()

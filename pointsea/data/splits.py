"""Carves splits from training data, the same for every trial, seed and file layout."""

import hashlib

import numpy as np

from pointsea.data.batch import Ids

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2


def _draw(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8]) / 2**64


def carve(train: Ids, names: list[str], labels: Ids, test: bool = False) -> tuple[Ids, Ids]:
    """What stays, and what validates: names whose hash is under a fixed threshold, so overlapping datasets agree.

    Test samples come from the hash's other end. Each class gets one if it can still train, and validate.
    """
    draws = np.array([1 - _draw(names[sample]) if test else _draw(names[sample]) for sample in train])
    leaves = draws < (TEST_SHARE if test else VALIDATION_SHARE)
    for label in np.unique(labels[train]):
        members = np.flatnonzero(labels[train] == label)
        members = members[draws[members].argsort(kind="stable")]
        leaves[members[0]] = True
        leaves[members[-2 if test else -1 :]] = False
    return train[~leaves], train[leaves]

"""Holds out validation and test samples where a dataset gives none, alike for every trial, seed and file layout."""

import hashlib
from typing import get_args

import numpy as np

from pointsea.data.files.cloud import Floats, Ids
from pointsea.data.source import Split

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2
MAX_FOLDS = 200
_ODD_NUMBERS = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9  # multipliers that mix the bits of a hash


def name_hash(name: str) -> float:
    """Return a number from 0 to 1 that depends only on the name."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8]) / 2**64


def hold_out(train: Ids, names: list[str], labels: Ids, test: bool = False) -> tuple[Ids, Ids]:
    """Split the samples `train` into those that stay and those that are held out for validation, or for `test`.

    A sample is held out if its name's hash is under a fixed threshold, so datasets that share samples agree. Test
    samples come from the other end of the hash's range. Every class gets a held-out sample, as long as one is left for
    training and, with `test`, one for validation.
    """
    hashes = np.array([1 - name_hash(names[sample]) if test else name_hash(names[sample]) for sample in train])
    is_held_out = hashes < (TEST_SHARE if test else VALIDATION_SHARE)
    must_stay = 2 if test else 1
    for label in np.unique(labels[train]):
        members = labels[train] == label
        distinct = np.unique(hashes[members])
        is_held_out[members] |= hashes[members] == distinct[0]
        is_held_out[members] &= hashes[members] < distinct[-must_stay:][0]
    return train[~is_held_out], train[is_held_out]


def shape_key(xyz: Floats) -> int:
    """Return a hash of [n, 3] points that does not depend on their order."""
    mixed = np.round(xyz * 1024).astype(np.int64, order="C").view(np.uint64) @ np.array(_ODD_NUMBERS, np.uint64)
    return int(((mixed ^ (mixed >> np.uint64(29))) * np.uint64(_ODD_NUMBERS[0])).sum())


def _merge_groups(groups: list[str], copied: list[str]) -> list[str]:
    """Give one name to all groups that share a cloud. `copied` is the group of each sample's first copy."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(groups)
    for group, other in zip(groups, copied, strict=True):
        linked.merge(group, other)
    firsts = {group: min(members) for members in linked.subsets() for group in members}
    return [firsts[group] for group in groups]


def complete_splits(
    given: list[Split | None], names: list[str], labels: Ids, keys: list[int], groups: list[str | None] | None = None
) -> dict[Split, Ids]:
    """Return the samples of each split, holding out validation and test samples if `given` has no validation.

    Samples of one group stay together, as they are hashed by the group's name. So do copies of one cloud, which have
    equal `keys` and are hashed by the first of their names.
    """
    if groups:
        names = [group or name for group, name in zip(groups, names, strict=True)]
    splits = {split: np.flatnonzero([(one or "train") == split for one in given]) for split in get_args(Split)}
    if len(splits["val"]) or len(splits["train"]) == 0:
        return splits
    firsts = dict(sorted(((keys[n], names[n]) for n in splits["train"]), reverse=True))
    if len(firsts) > 2 * len(np.unique(labels[splits["train"]])):  # with fewer clouds, none could be held out
        renamed = [firsts.get(key, name) for key, name in zip(keys, names, strict=True)]
        names = _merge_groups(names, renamed) if groups else renamed
    if len(splits["test"]) == 0:
        splits["train"], splits["test"] = hold_out(splits["train"], names, labels, test=True)
    splits["train"], splits["val"] = hold_out(splits["train"], names, labels)
    return splits

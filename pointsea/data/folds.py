"""Splits a dataset as a spec's `folds` and `group` ask: stratified by class, and without ever dividing a group.

The choices depend only on the samples' names, classes and groups, and use whole numbers throughout. So every machine
makes the same ones, and sweeps need not store them. Sweeps do record their fingerprint, so they must not change.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointsea.data.dataset import Dataset
from pointsea.data.files.cloud import Ids
from pointsea.data.packing import with_splits
from pointsea.data.source import Split
from pointsea.data.sources.label_table import column_name, natural_order
from pointsea.data.splits import MAX_FOLDS, name_hash
from pointsea.data.summary import some_of
from pointsea.errors import InputError, unknown

_TEST_PARTS, _VALIDATION_PARTS = 5, 8  # a fifth is held out for testing, and an eighth of the rest for validation
_LIKELY_GROUP = re.compile(r"(group|patient|subject|participant|person|specimen|donor|animal|case|site)_?(id)?")


class _Cluster(NamedTuple):
    """Samples that must stay together, because they share a group, a scene or their points."""

    name: str
    samples: list[int]
    classes: Counter[int]  # how many samples it has of each class


def _column(dataset: Dataset, column: str, key: str, samples: Ids) -> list[str]:
    """Return the column that the spec's `key` names. Raises InputError if it is missing, or blank for a sample."""
    if not dataset.columns:
        raise InputError(f"`{key}` names the column {column}, but the data has no label table with further columns")
    if (values := dataset.columns.get(column_name(column))) is None:
        raise unknown(f"column of the label table for `{key}`", column, dataset.columns)
    if blank := [dataset.files[sample] for sample in samples if not values[sample]]:
        raise InputError(f"the label table gives no {column} for {some_of(blank)}")
    return values


def _clusters(dataset: Dataset, samples: Ids, groups: Sequence[str]) -> list[_Cluster]:
    """Gather the samples into the smallest clusters that divide no group, no scene and no copies of a cloud."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(samples.tolist())
    for keys in filter(None, (groups, dataset.scenes, dataset.shape_keys)):
        firsts: dict[object, int] = {}
        for sample in samples.tolist():
            if keys[sample] is not None:
                linked.merge(firsts.setdefault(keys[sample], sample), sample)
    names, labels = groups or dataset.names, dataset.labels.tolist()
    return [
        _Cluster(min(names[sample] for sample in members), members, Counter(labels[sample] for sample in members))
        for members in sorted(map(sorted, linked.subsets()))
    ]


def _samples_of(clusters: Iterable[_Cluster]) -> Ids:
    return np.array(sorted(sample for cluster in clusters for sample in cluster.samples), np.int64)


def _class_sizes(clusters: list[_Cluster]) -> tuple[Counter[int], dict[int, int]]:
    """Return each class's size, and a weight that turns a product of two of its counts into one of two shares."""
    sizes = Counter(label for cluster in clusters for label in cluster.classes.elements())
    return sizes, {label: 2**100 // size**2 for label, size in sizes.items()}


def _deal(clusters: list[_Cluster], count: int) -> list[Ids]:
    """Return the samples of `count` folds that have about equal shares of every class.

    The largest clusters come first, and each goes to the fold where it adds least to the sum of the squared shares.
    """
    weights = _class_sizes(clusters)[1]

    def order(cluster: _Cluster) -> tuple[int, int, float]:
        size = sum(members**2 * weights[label] for label, members in cluster.classes.items())
        return -size, min(cluster.classes), name_hash(cluster.name)

    folds: list[list[_Cluster]] = [[] for _ in range(count)]
    held, sizes = [Counter[int]() for _ in range(count)], [0] * count
    for cluster in sorted(clusters, key=order):
        weighted = [(label, members * weights[label]) for label, members in cluster.classes.items()]
        costs = [sum(classes[label] * weight for label, weight in weighted) for classes in held]
        *_, fold = min(zip(costs, sizes, range(count), strict=True))
        folds[fold].append(cluster)
        held[fold].update(cluster.classes)
        sizes[fold] += len(cluster.samples)
    return list(map(_samples_of, folds))


def _hold_out(clusters: list[_Cluster], parts: int, salt: str) -> tuple[list[_Cluster], list[_Cluster]]:
    """Return the clusters that stay, and those that are held out: about one in `parts` samples of every class.

    Every class gets a held-out sample, as long as each keeps one for training. Another `salt` gives another choice.
    """
    (sizes, weights), held, chosen = _class_sizes(clusters), Counter[int](), set[int]()
    shuffled = sorted(clusters, key=lambda cluster: name_hash(f"{salt}/{cluster.name}"))

    def take(number: int) -> None:
        classes = shuffled[number].classes
        if all(held[label] + members < sizes[label] for label, members in classes.items()):
            held.update(classes)
            chosen.add(number)

    for number, cluster in enumerate(shuffled):
        # This is proportional to the change in the squared distance from the wanted share of each class.
        change = sum(
            weights[label] * members * (parts * (2 * held[label] + members) - 2 * sizes[label])
            for label, members in cluster.classes.items()
        )
        if change < 0:
            take(number)
    for number in sorted(range(len(shuffled)), key=lambda number: len(shuffled[number].samples)):
        if not all(held[label] for label in shuffled[number].classes):
            take(number)
    staying = [cluster for number, cluster in enumerate(shuffled) if number not in chosen]
    return staying, [shuffled[number] for number in chosen]


def _divided_groups(parts: Iterable[Ids], groups: Sequence[str]) -> list[str]:
    """Return the groups that have samples in more than one of the parts."""
    counts = Counter(group for samples in parts for group in {groups[sample] for sample in samples})
    return sorted((group for group, count in counts.items() if group and count > 1), key=natural_order)


def _finished(dataset: Dataset, splits: dict[Split, Ids], notes: Sequence[str] = ()) -> Dataset:
    """Return the dataset with these splits, less any copy of a cloud that a later split has too."""
    keys, copies = np.array(dataset.shape_keys, np.uint64), list[str]()
    for split, later in (("train", "val"), ("train", "test"), ("val", "test")):
        is_copy = np.isin(keys[splits[split]], keys[splits[later]])  # type: ignore[index]
        copies += [dataset.files[sample] for sample in splits[split][is_copy]]  # type: ignore[index]
        splits[split] = splits[split][~is_copy]  # type: ignore[index]
    if copies:
        notes = [*notes, f"left out, as copies of held-out clouds: {some_of(copies)}"]
    return replace(with_splits(dataset, splits), notes=[*dataset.notes, *notes])


def _apart_from_test(dataset: Dataset) -> tuple[Ids, Ids]:
    """Return the samples outside the test split that the data itself gives, and those inside it."""
    test = dataset.splits["test"] if "test" in dataset.given_splits else np.array([], np.int64)
    return np.setdiff1d(np.arange(len(dataset.names)), test), test


def split_by_group(dataset: Dataset, group: str) -> Dataset:
    """Return the dataset with the splits that it lacks held out by whole groups.

    Args:
        dataset: The dataset, as `load_dataset` opens it.
        group: The column of its label table that names each sample's group.

    Raises:
        InputError: The column is missing or has blanks, or the dataset's own splits divide a group.
    """
    groups, splits = _column(dataset, group, "group", np.arange(len(dataset.names))), dict(dataset.splits)
    if "val" not in dataset.given_splits:
        rest, splits["test"] = _apart_from_test(dataset)
        clusters = _clusters(dataset, rest, groups)
        if len(splits["test"]) == 0:
            clusters, held_out = _hold_out(clusters, _TEST_PARTS, "test")
            splits["test"] = _samples_of(held_out)
        splits["train"], splits["val"] = map(_samples_of, _hold_out(clusters, _VALIDATION_PARTS, "val"))
    if divided := _divided_groups(splits.values(), groups):
        raise InputError(
            f"the data's own splits put samples of one {group} on both sides, for {some_of(divided)}. "
            "Correct or remove those splits, or leave `group` out to use them as they are"
        )
    return _finished(dataset, splits, [f"all samples of one {group} are in the same split"])


class CrossValidation:
    """The folds of a dataset. They partition all its samples but those of its own test split, which stays unused.

    Args:
        dataset: The dataset, as `load_dataset` opens it.
        folds: The number of folds, or the column of the label table that gives each sample's fold.
        group: The column of the label table whose samples stay on one side of every split.

    Attributes:
        held_out: The samples of each fold, by its label. Numbered folds count from 1.

    Raises:
        InputError: A column is missing or has blanks, there are too few samples or groups for so many folds, or the
            given folds divide a group.
    """

    def __init__(self, dataset: Dataset, folds: int | str, group: str | None = None) -> None:
        if dataset.leak:
            raise InputError(f"the data cannot be cross-validated: {dataset.leak}")
        self._dataset, (self._samples, own_test) = dataset, _apart_from_test(dataset)
        self._groups = _column(dataset, group, "group", self._samples) if group else []
        self.held_out = self._numbered(folds, group) if isinstance(folds, int) else self._given(folds, group)
        self._notes = [f"all samples of one {group} are in the same split"] if group else []
        if len(own_test):
            self._notes.append(f"its own {len(own_test):,} test samples are in no fold: `evaluate` scores them")
        if group and (divided := _divided_groups([self._samples, own_test], self._groups)):
            self._notes.append(f"its own test samples share a {group} with the folds: {some_of(divided)}")

    def _numbered(self, count: int, group: str | None) -> dict[str, Ids]:
        clusters = _clusters(self._dataset, self._samples, self._groups)
        if len(clusters) < count:
            what = f"values of {group}" if group else "different clouds or scenes"
            raise InputError(f"{count} folds need as many {what}, but the data has {len(clusters)} to divide")
        return {str(number): samples for number, samples in enumerate(_deal(clusters, count), start=1)}

    def _given(self, column: str, group: str | None) -> dict[str, Ids]:
        values, members = _column(self._dataset, column, "folds", self._samples), defaultdict(list)
        for sample in self._samples.tolist():
            members[values[sample]].append(sample)
        if not 2 <= len(members) <= MAX_FOLDS:
            raise InputError(f"the column {column} must give 2 to {MAX_FOLDS:,} folds, not {len(members):,}")
        held_out = {label: np.array(members[label]) for label in sorted(members, key=natural_order)}
        if group and (divided := _divided_groups(held_out.values(), self._groups)):
            raise InputError(
                f"the folds in the column {column} divide the samples of a {group}, for {some_of(divided)}. Set "
                f"folds={len(held_out)} for new folds by {group}, or leave `group` out to use these as they are"
            )
        return held_out

    def fold(self, label: str) -> Dataset:
        """Return the dataset that tests on one fold, and trains and validates on the others."""
        test = self.held_out[label]
        others = _clusters(self._dataset, np.setdiff1d(self._samples, test), self._groups)
        train, val = map(_samples_of, _hold_out(others, _VALIDATION_PARTS, f"fold {label}"))
        dataset = _finished(self._dataset, {"train": train, "val": val, "test": test}, self._notes)
        return replace(dataset, given_splits=["train", "test"])


def ungrouped_columns(dataset: Dataset) -> list[str]:
    """Return the columns of the label table that are named like groups, and whose groups the splits divide."""
    likely = filter(_LIKELY_GROUP.fullmatch, dataset.columns)
    return [column for column in likely if _divided_groups(dataset.splits.values(), dataset.columns[column])]

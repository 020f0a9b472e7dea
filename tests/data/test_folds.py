"""Folds partition the data and are stratified, and no group, scene or copy of a cloud crosses a split."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pointsea import InputError
from pointsea.data.about import About
from pointsea.data.folds import CrossValidation, split_by_group, ungrouped_columns
from pointsea.data.packing import pack, unpack
from pointsea.data.source import Sample
from pointsea.data.sources.cache import load_dataset
from pointsea.data.sources.shards import Shards

# Each sample's class, its patient, and which cloud it is a copy of, if any.
_ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 24), st.none() | st.integers(0, 5)), min_size=30)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A function that prepares a dataset from its samples' classes, and other lists with a value for each."""

    def prepare(labels, shapes=None, splits=None, scenes=None, **columns):
        def sample(n):
            points = np.array([[n if not shapes or shapes[n] is None else -1 - shapes[n], 0, 0, n]], np.float32)
            row = {column: str(values[n]) for column, values in columns.items()}
            split, scene = splits and splits[n], scenes and scenes[n]
            return Sample(f"s{n}", split, points, labels[n], channels=("heat",), group=scene, columns=row)

        folder = tmp_path_factory.mktemp("prepared")
        pack(map(sample, range(len(labels))), About(classes=["a", "b", "c"]), list, folder, folder)
        return unpack(folder, Shards(), rules=2)

    return prepare


def assert_apart(dataset, values):
    for first, second in combinations(dataset.splits.values(), 2):
        assert {values[sample] for sample in first}.isdisjoint(values[sample] for sample in second)


@given(rows=_ROWS, count=st.integers(2, 5))
def test_folds_partition_the_data_and_no_group_or_copy_crosses_a_split(prepared, rows, count):
    labels, patients, shapes = zip(*rows, strict=True)
    assume(len(set(patients) - {patient for _, patient, shape in rows if shape is not None}) >= count)
    dataset = prepared(labels, shapes, patient=patients)
    validation = CrossValidation(dataset, count, "patient")
    folds = [validation.fold(label) for label in validation.held_out]
    assert len(folds) == count
    assert all(len(fold.splits["test"]) for fold in folds)
    assert sorted(np.concatenate([fold.splits["test"] for fold in folds])) == list(range(len(rows)))
    for each in (*folds, split_by_group(dataset, "patient")):
        assert sorted(np.concatenate(list(each.splits.values()))) == list(range(len(rows)))
        assert_apart(each, patients)
        assert_apart(each, dataset.shape_keys)


@given(sizes=st.lists(st.integers(1, 60), min_size=3, max_size=3), count=st.integers(2, 3) | st.just(10))
def test_without_groups_each_class_is_divided_evenly(prepared, sizes, count):
    assume(sum(sizes) >= count)
    dataset = prepared(np.repeat(range(3), sizes))
    validation = CrossValidation(dataset, count)
    counts = np.array([np.bincount(dataset.labels[test], minlength=3) for test in validation.held_out.values()])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(1)) <= 1
    splits = validation.fold("1").splits
    train, val = (np.bincount(dataset.labels[splits[split]], minlength=3) for split in ("train", "val"))
    assert abs(val - (train + val) / 8).max() < 1
    assert ((val > 0) == (train + val > 1)).all()


@given(seed=st.integers(0, 1000))
def test_folds_by_group_share_a_rare_class_evenly(prepared, seed):
    random = np.random.default_rng(seed)
    labels, patients = (random.random(300) < 0.15).astype(int), random.integers(60, size=300)
    held_out = CrossValidation(prepared(labels, patient=patients), 5, "patient").held_out
    for label in (0, 1):
        counts = [np.sum(labels[test] == label) for test in held_out.values()]
        assert np.ptp(counts) <= np.bincount(patients[labels == label]).max()


def test_folds_stay_the_same_from_release_to_release(prepared):
    """Sweeps store only their folds' fingerprints, and could not resume if the folds changed."""
    dataset = prepared([n % 3 for n in range(24)], patient=[n % 11 for n in range(24)])
    fold = CrossValidation(dataset, 3, "patient").fold("2")
    assert (fold.fingerprint, split_by_group(dataset, "patient").fingerprint) == (
        "f666fc11e439bfa3",
        "1f50b61ed71af36e",
    )


def test_inputs_are_standardised_by_the_folds_own_training_samples(prepared):
    fold = CrossValidation(prepared([0, 1] * 10), 2).fold("1")
    assert fold.about.spreads["heat"] == pytest.approx((fold.splits["train"].mean(), fold.splits["train"].std()))


def test_the_files_of_a_scene_stay_together(prepared):
    scenes = [f"room{n % 7}" for n in range(21)]
    assert_apart(CrossValidation(prepared([0] * 21, scenes=scenes), 3).fold("1"), scenes)


def test_the_datas_own_test_split_is_in_no_fold(prepared):
    dataset = prepared([0, 1] * 10, splits=["train"] * 12 + ["val"] * 4 + ["test"] * 4)
    fold = CrossValidation(dataset, 2).fold("1")
    assert sorted(np.concatenate(list(fold.splits.values()))) == list(range(16))
    assert "its own 4 test samples are in no fold" in fold.notes[0]


def test_given_folds_are_kept_and_copies_of_their_test_clouds_do_not_train(prepared):
    dataset = prepared([0, 1] * 6, [0, *[None] * 10, 0], fold=[10] * 6 + [9] * 6)
    validation = CrossValidation(dataset, "Fold")
    assert list(validation.held_out) == ["9", "10"]
    fold = validation.fold("10")
    assert fold.splits["test"].tolist() == list(range(6))
    assert_apart(fold, dataset.shape_keys)
    assert fold.notes == ["left out, as copies of held-out clouds: s11"]


@pytest.mark.parametrize(
    ("folds", "group", "message"),
    [
        ("fold", "patient", r"the folds in the column fold divide the samples of a patient, for 0, 1, 2\. Set folds=2"),
        (4, "patient", "4 folds need as many values of patient, but the data has 3"),
        (13, None, "13 folds need as many different clouds"),
        (2, "patients", "patient"),
        (2, "site", "the label table gives no site for s11"),
        ("same", None, "must give 2 to 200 folds, not 1"),
    ],
)
def test_impossible_folds_are_refused(prepared, folds, group, message):
    columns = {"patient": [0, 1, 2] * 4, "fold": [0, 1] * 6, "site": ["x"] * 11 + [""], "same": [0] * 12}
    with pytest.raises(InputError, match=message):
        CrossValidation(prepared([0, 1] * 6, **columns), folds, group)


def test_given_splits_that_divide_a_group_are_refused(prepared):
    dataset = prepared([0, 1] * 6, splits=["train"] * 9 + ["test"] * 3, patient=[n // 2 for n in range(12)])
    assert ungrouped_columns(dataset) == ["patient"]
    with pytest.raises(InputError, match=r"own splits put samples of one patient on both sides, for 4\."):
        split_by_group(dataset, "patient")


def test_data_whose_samples_are_variants_of_each_other_is_refused(prepared):
    with pytest.raises(InputError, match="cannot be cross-validated: it has copies"):
        CrossValidation(replace(prepared([0, 1] * 6), leak="it has copies"), 2)


@pytest.mark.slow
def test_intra_by_patient(real_data):
    dataset = load_dataset("intra", real_data / "intra")
    assert np.bincount(dataset.labels).tolist() == [331, 1694]
    validation = CrossValidation(dataset, 5, "patient")
    for fold in map(validation.fold, validation.held_out):
        assert_apart(fold, dataset.columns["patient"])
        assert np.sum(fold.labels[fold.splits["test"]] == 0) in (66, 67)
    with pytest.raises(InputError, match="divide the samples of a patient"):
        CrossValidation(dataset, "fold", "patient")

"""Datasets that are given from Python."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pointsea
from pointsea.api.sweeps import plan
from pointsea.cache_folder import cache_folder
from pointsea.data.clouds import Clouds
from pointsea.data.sources import stored_clouds
from pointsea.data.sources.cache import load_dataset, load_recorded
from pointsea.errors import InputError
from pointsea.records.store import Store
from tests.helpers import TINY, survey

POINTS = np.random.default_rng(0).normal(size=(12, 20, 3)).astype(np.float32)
LABELS = np.arange(12) % 2
SPEC = {"datasets": ["mine"], "settings": TINY | {"genotype": "dgcnn"}}


def opened(*arguments, **keywords):
    return load_dataset("mine", Clouds(*arguments, **keywords).location)


class Data(SimpleNamespace):
    """Like PyG's: an attribute that was not given is None or missing, and iterating gives its attributes."""

    def to_dict(self):
        return vars(self)

    def __iter__(self):
        return iter(vars(self).items())


class Refilled(torch.utils.data.Dataset):
    """Has no `__iter__`, raises no IndexError at its end, and fills the same tensor for every item."""

    buffer = torch.zeros(20, 3)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.buffer.copy_(torch.from_numpy(POINTS[index % 12])), index % 2


FORMS = {
    "tensors": lambda: (torch.tensor(POINTS, requires_grad=True), torch.tensor(LABELS)[:, None]),
    "lists": lambda: (POINTS.astype(float).tolist(), LABELS.astype(bool).tolist()),
    "generator": lambda: ((cloud for cloud in POINTS), pd.Series(LABELS.astype(float), index=range(12, 0, -1))),
    "text": lambda: (np.asfortranarray(POINTS), pd.Series(LABELS.astype(str))),
    "TensorDataset": lambda: (torch.utils.data.TensorDataset(torch.tensor(POINTS), torch.tensor(LABELS)),),
    "Dataset": lambda: (Refilled(),),
    "PyG": lambda: (
        [Data(pos=torch.tensor(p), y=torch.tensor([y]), x=None) for p, y in zip(POINTS, LABELS, strict=True)],
    ),
    "dicts": lambda: ([{"pos": p, "y": 5} for p in POINTS], LABELS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_dataset(form):
    assert opened(*FORMS[form]()).fingerprint == opened(POINTS, LABELS).fingerprint


def test_clouds_are_prepared_as_the_same_files_would_be(tmp_path):
    clouds = [cloud[: 8 + number] * (1 + number) for number, cloud in enumerate(POINTS)]
    clouds = [np.hstack([cloud, np.linspace(0, 255, len(cloud)).round()[:, None] * (1, 1, 0)]) for cloud in clouds]
    classes, names = ["a"] * 6 + ["b"] * 6, [f"scan{number:02}" for number in range(12)]
    for cloud, kind, name in zip(clouds, classes, names, strict=True):
        (tmp_path / kind).mkdir(exist_ok=True)
        np.savez(tmp_path / kind / name, points=cloud[:, :3], colors=cloud[:, 3:])
    ours, files = opened(clouds, classes, names=names, channels="colour"), load_dataset("files", tmp_path)
    np.testing.assert_array_equal(ours.points, files.points)
    np.testing.assert_equal(ours.splits, files.splits)
    assert ours.scales == files.scales
    assert (ours.about.inputs, ours.about.colour_depth) == (["red", "green", "blue"], 8)


@given(st.lists(st.tuples(st.integers(3, 30), st.booleans()), min_size=1, max_size=4), st.integers(0, 99))
def test_labels_stay_with_their_points(sizes, seed):
    """Rows without coordinates are dropped, the others are reordered, and survey coordinates keep their digits."""
    clouds = [np.random.default_rng(seed).random((size, 4)) + np.array([6e5, 5e6, 0, 0]) for size, _ in sizes]
    for cloud, (_, has_gap) in zip(clouds, sizes, strict=True):
        cloud[:, 3] = np.arange(len(cloud)) % 3 - 1
        cloud[0, 0] = np.nan if has_gap else cloud[0, 0]
    dataset = opened(clouds, point_labels=[c[:, 3] for c in clouds], point_classes=["a", "b"], channels=["copy"])
    np.testing.assert_array_equal(dataset.targets, dataset.points[:, 3])
    for sample, (cloud, (size, has_gap)) in enumerate(zip(clouds, sizes, strict=True)):
        assert dataset.sizes[sample] == size - has_gap
        np.testing.assert_allclose(np.ptp(dataset.xyz(sample), axis=0), np.ptp(cloud[+has_gap:, :3], axis=0), atol=1e-6)


def test_the_labels_decide_the_task():
    sides = (POINTS[..., 0] > 0).astype(int)
    shapes = [Data(pos=p, x=p, y=y, category=torch.tensor([c])) for p, y, c in zip(POINTS, sides, LABELS, strict=True)]
    parts = opened(shapes, channels="normals").about
    assert (parts.task, parts.classes, parts.point_classes) == ("parts", ["0", "1"], ["0", "1"])
    assert parts.inputs == ["nx", "ny", "nz"]
    scenes = opened([(cloud.xyz, labels) for cloud, labels in map(survey, range(3))], voxel=0.1).about
    assert (scenes.task, scenes.point_ids) == ("scenes", [2, 6])
    assert opened([Data(pos=p, normal=p) for p in POINTS]).about.task == "normals"


def test_a_mesh_is_sampled_and_its_normals_are_no_inputs():
    dataset = opened([Data(pos=np.eye(3), face=torch.tensor([[0], [1], [2]]), y=0)])
    assert (dataset.sizes.tolist(), dataset.has_normals, dataset.about.inputs) == ([2048], True, [])


def test_numbers_index_the_classes_and_names_match_them():
    assert opened(POINTS[:3], [0, 1, 1], classes=["1", "0"]).labels.tolist() == [0, 1, 1]
    assert opened(POINTS[:3], ["0", "1", "1"], classes=["1", "0"]).labels.tolist() == [1, 0, 0]
    assert opened(POINTS[:3], [10, 2, 2]).about.classes == ["2", "10"]


@pytest.mark.parametrize(
    ("clouds", "keywords", "message"),
    [
        ([], {}, "at least one cloud"),
        ("folder", {}, "expected a list of clouds"),
        (POINTS[0], {}, r"not ndarray of shape \(20, 3\)"),
        (Data(pos=POINTS[0]), {}, "expected a list of clouds"),
        (POINTS.transpose(0, 2, 1), {}, "cloud 0: .* transposing"),
        ([POINTS[0], POINTS[1] * np.nan], {"names": ["a", "b"]}, "cloud b: every point has a NaN"),
        ([Data(pos=POINTS[0], batch=np.arange(20) // 10)], {}, "not its DataLoader"),
        ([(POINTS[0], 1), POINTS[1]], {}, "cloud 1: it has no class, unlike the first"),
        ([(POINTS[0], [0, 1, 0])], {}, r"20 points, but labels of shape \(3,\)"),
        ([(POINTS[0], 1, 7)], {}, "several labels"),
        (np.ones((2, 9, 6)), {}, "3 columns beside x, y and z: name them"),
        (np.ones((2, 9, 6)), {"channels": ["intensity"]}, "3 columns after x, y and z, which cannot be intensity"),
        (np.ones((2, 9, 4)), {"channels": ["Z"]}, "has 'z' 2 times"),
        (POINTS, {"labels": LABELS[1:]}, "12 clouds, but 11 labels"),
        (POINTS, {"point_labels": np.ones((11, 20))}, "cloud 11: it has no labels for its points"),
        (POINTS, {"labels": np.ones((12, 20))}, "as point_labels"),
        (POINTS, {"labels": LABELS / 2}, r"labels\[1\] must be a name or a whole number, not 0.5"),
        (POINTS, {"labels": LABELS - 1}, "6 clouds have a class such as -1"),
        (POINTS, {"labels": LABELS, "classes": ["a"]}, "label 1 is neither in `classes`"),
        (POINTS, {"point_labels": POINTS[..., 0]}, "not whole numbers"),
        (POINTS, {"groups": [np.nan] * 12}, r"groups\[0\] must be a name"),
        (POINTS, {"folds": 5}, "folds must be a list, not 5"),
        (POINTS, {"names": ["a"] * 12}, "names has 'a' 12 times"),
        (POINTS, {"splits": ["tset"] * 12}, "did you mean 'test'"),
        (POINTS, {"up": "x"}, "up: "),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(clouds, keywords, message, tmp_path, monkeypatch):
    monkeypatch.setenv("POINTSEA_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=message):
        Clouds(clouds, **keywords)
    assert not list(tmp_path.glob("*/*"))


def test_groups_and_folds_apply_without_being_asked_for():
    points, groups = np.random.default_rng(1).normal(size=(48, 20, 3)), np.arange(48) // 4
    for folds, count in ((None, 1), (groups % 3, 3)):
        manifest = plan(SPEC, Clouds(points, np.arange(48) % 2, groups=groups, folds=folds), None)
        assert manifest.trial_count == count
        for key, record in manifest.data.items():
            members = [set(groups[samples]) for samples in load_recorded(key, record).splits.values()]
            assert all(members)
            assert sum(map(len, members)) == 12


def test_clouds_need_a_name_of_their_own():
    with pytest.raises(InputError, match="shapes is a built-in dataset"):
        plan({}, Clouds(POINTS, LABELS), None)
    with pytest.raises(InputError, match="as the argument `data`"):
        plan(SPEC | {"data": {"mine": Clouds(POINTS, LABELS)}}, None, None)
    with pytest.raises(InputError, match=r"pointsea\.Clouds"):
        plan(SPEC, POINTS, None)


def test_a_run_needs_only_its_folder(tmp_path, monkeypatch):
    def on_a_new_machine():
        shutil.rmtree(cache_folder() / "clouds")

    monkeypatch.setattr(stored_clouds, "_PART_BYTES", 1000)
    clouds = Clouds(POINTS, LABELS, classes=["even", "odd"], splits=["train"] * 8 + ["val"] * 2 + ["test"] * 2)
    out = tmp_path / "out"
    trained = pointsea.train("mine", out, data=clouds, genotype="dgcnn", overrides=TINY, quiet=True)
    assert len(pointsea.load_model(out).predict(clouds)["class"]) == 12
    assert pointsea.evaluate(out, data=Clouds(POINTS + 1, ["odd"] * 12), split="all")["samples"] == 12
    assert not any(str(tmp_path).encode() in (out / name).read_bytes() for name in Store(out).names("data"))
    on_a_new_machine()
    moved = shutil.move(out, tmp_path / "moved")
    assert pointsea.resume(moved).succeeded
    on_a_new_machine()
    assert trained.trials["test_score"][0] in pointsea.evaluate(moved)["scores"].values()

    on_a_new_machine()
    (damaged := next(moved.glob("data/*/part-00002.npz"))).write_bytes(b"")
    with pytest.raises(InputError, match=r"part-00002\.npz.* is missing or damaged"):
        pointsea.resume(moved)
    damaged.unlink()
    again = Clouds(POINTS, LABELS, classes=["even", "odd"], splits=["train"] * 8 + ["val"] * 2 + ["test"] * 2)
    assert pointsea.resume(moved, data=again).succeeded
    assert damaged.stat().st_size > 0
    with pytest.raises(InputError, match="holds a different sweep"):
        pointsea.resume(moved, data=Clouds(POINTS, 1 - LABELS))

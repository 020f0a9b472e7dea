"""A label table gives the same dataset however it was saved, or an error that names the cause."""

import numpy as np
import pytest

from pointsea import InputError
from pointsea.data.sources.cache import load_dataset
from pointsea.data.sources.folder import Folder
from tests.data.helpers import names

CLEAN = "file,class,patient\nclouds/a.npy,ball,P1\nclouds/b.npy,rod,P1\nclouds/c.npy,ball,P2\nclouds/d.npy,rod,P3\n"


def write(folder, table=CLEAN, files=("clouds/a", "clouds/b", "clouds/c", "clouds/d"), name="labels.csv"):
    random = np.random.default_rng(0)
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / file, random.normal(size=(8, 3)))
    (folder / name).write_bytes(table if isinstance(table, bytes) else table.encode())
    return folder


def listed(folder):
    return [(entry.file.stem, entry.top_folder, entry.columns) for entry in Folder(folder).listing.entries]


def test_a_table_gives_classes_files_and_columns(tmp_path):
    dataset = load_dataset("mine", write(tmp_path))
    assert dataset.about.task == "classification"
    assert dataset.about.classes == ["ball", "rod"]
    assert dataset.labels.tolist() == [0, 1, 0, 1]
    assert dataset.files == [f"clouds/{name}.npy" for name in "abcd"]
    assert dataset.columns == {"patient": ["P1", "P1", "P2", "P3"]}
    assert not dataset.notes


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("clouds/", "C:\\Users\\me\\scans\\clouds\\"),
        CLEAN.replace("clouds/", "").replace(".npy", ""),
        CLEAN.replace("clouds/a.npy", "Clouds/A.NPY").replace("b.npy,rod,P1", "b.npy,rod,p1"),
        CLEAN.replace("file,class,patient", '"File name",Label,PATIENT,,'),
        "Scans of 2026\n\n" + CLEAN.replace("P2\n", "P2\n,,\n\n"),
        CLEAN + "clouds/a.npy,ball,P1\n",
    ],
)
def test_tables_as_people_save_them_read_alike(table, tmp_path):
    assert listed(write(tmp_path / "saved", table)) == listed(write(tmp_path / "clean"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN + "clouds/e.npy,rod,P4\n", r"line 6 of .*labels.csv: 'clouds/e.npy' names none of the clouds"),
        (CLEAN + "a,rod,P1\n", "'a' is listed twice, with another class on line 2"),
        (CLEAN + "a,rod,P1,more\n", "line 6 has 4 values, but the header has 3"),
        (CLEAN + "x/" * 60_000 + ",rod,P1\n", "names none of the clouds"),
        (CLEAN.replace("patient", "split"), "its split is 'P1', not train, val or test"),
        (CLEAN.replace("patient", "Class"), "two columns named class"),
        (CLEAN.encode("utf-16"), "it is UTF-16"),
        (CLEAN.replace("P3", "Müller").encode("cp1252"), "it is not UTF-8"),
        ("file,class\n", "no rows"),
    ],
    ids=range(9),
)
def test_a_wrong_table_is_refused_with_the_cause(table, message, tmp_path):
    with pytest.raises(InputError, match=message):
        listed(write(tmp_path, table))


def test_files_without_a_row_or_a_class_are_left_out_and_named(tmp_path):
    dataset = load_dataset("mine", write(tmp_path, "file,class\na,ball\nb,rod\nc,NA\n"))
    assert dataset.names == ["a", "b"]
    assert dataset.notes == ["left out, as the label table gives them no row or no class: clouds/c.npy, clouds/d.npy"]


def test_numbers_as_classes_are_sorted_by_value_and_can_be_named(tmp_path):
    write(tmp_path, "file,class\na,10\nb,2.0\nc,2\nd,10\n")
    assert load_dataset("mine", tmp_path).about.classes == ["2", "10"]
    (tmp_path / "dataset.yaml").write_text("classes: {2: ball, 10: rod}")
    dataset = load_dataset("mine", tmp_path)
    assert [dataset.about.classes[label] for label in dataset.labels] == ["rod", "ball", "ball", "rod"]


def test_a_table_that_contradicts_the_folders_says_so(tmp_path):
    files = ["train/ball/a", "train/ball/b", "train/rod/c", "test/rod/d"]
    dataset = load_dataset("mine", write(tmp_path, "file,class,split\na,ball,\nb,rod,\nc,rod,test\nd,rod,\n", files))
    assert dict(zip(dataset.names, dataset.labels, strict=True)) == {"a": 0, "b": 1, "c": 1, "d": 1}
    assert names(dataset, "test") == ["c", "d"]
    assert dataset.notes[0].endswith("of their folders: train/ball/b.npy, train/rod/c.npy")


def test_a_name_that_fits_two_clouds_is_refused(tmp_path):
    write(tmp_path, "file,class\nscan,ball\n", ["one/scan", "two/scan"])
    with pytest.raises(InputError, match="'scan' names 2 of the clouds"):
        listed(tmp_path)
    write(tmp_path, "file,class\none/scan,ball\ntwo/scan,rod\n", [])
    assert load_dataset("mine", tmp_path).names == ["one/scan", "two/scan"]


def test_of_two_tables_one_must_be_named(tmp_path):
    write(write(tmp_path), CLEAN.replace("rod", "stick"), name="old.csv")
    with pytest.raises(InputError, match=r"both labels\.csv and old\.csv could be the label table"):
        listed(tmp_path)
    (tmp_path / "dataset.yaml").write_text("table: old.csv")
    assert load_dataset("mine", tmp_path).about.classes == ["ball", "stick"]


def test_a_table_gives_the_splits_of_labelled_points(tmp_path):
    for number in range(3):
        np.savez(tmp_path / f"tile{number}", points=np.eye(3) * (number + 1), labels=np.arange(3))
    (tmp_path / "tiles.csv").write_text("file,split\ntile0,Test\ntile1,validation\ntile2,\n")
    dataset = load_dataset("mine", tmp_path)
    assert dataset.about.task == "scenes"
    assert [names(dataset, split) for split in dataset.splits] == [["tile2"], ["tile1"], ["tile0"]]


def test_a_table_of_one_split_leaves_the_others_and_stored_sweeps_alone(tmp_path):
    files = ["train/ball/a", "train/ball/b", "train/rod/c", "train/rod/d", "test/e"]
    before = load_dataset("mine", write(tmp_path / "before", "", files, "notes.md"))
    folder = write(tmp_path / "now", "file,class\ne,rod\n", files, "test.csv")
    dataset = load_dataset("mine", folder)
    assert dict(zip(dataset.names, dataset.labels, strict=True)) == {"a": 0, "b": 0, "c": 1, "d": 1, "e": 1}
    assert names(dataset, "test") == ["e"]
    assert load_dataset("mine", folder, before.fingerprint).names == ["a", "b", "c", "d"]


@pytest.mark.parametrize(("offset", "floor", "task"), [(0, 0, "parts"), (100, 0, "scenes"), (0, 20, "scenes")])
def test_many_centred_clouds_without_a_floor_are_objects(offset, floor, task, tmp_path):
    random = np.random.default_rng(0)
    for number in range(20):
        xyz = random.normal(size=(60, 3)) + offset
        xyz[:floor, 2] = xyz[:, 2].min()
        xyz[:, 2] -= xyz[:, 2].mean() - offset
        np.savez(tmp_path / f"cloud{number}", points=xyz, labels=np.arange(60) % 3)
    assert Folder(tmp_path).about(tmp_path).task == task

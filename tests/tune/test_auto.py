"""`pointsea auto`: the spec that it writes, what it refuses, and a real run that is stopped and continued."""

import json
import signal
import subprocess
import sys
import time

import h5py
import pytest

import pointsea
from pointsea import InputError, registry
from pointsea.api.sweeps import plan
from pointsea.records.sweep import Sweep
from pointsea.tune.auto_spec import auto_spec, spec_text
from pointsea.tune.auto_starts import PRESET_LEARNED_FROM, STARTS
from pointsea.tune.spec import Spec
from tests.helpers import run_here, tiny_spec, write_classes, write_hdf5, write_scenes


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("auto") / "objects")


def checked(dataset, data, minutes=20, overrides=None):
    """Return auto's spec, once a sweep has accepted it for the data."""
    return Spec.model_validate(plan(auto_spec(dataset, data, minutes, overrides), data, None).spec)


@pytest.mark.slow
@pytest.mark.parametrize("task", registry.registered("task"))
def test_every_task_gets_a_space_that_starts_from_its_preset(task, tmp_path, caplog):
    folder = write_scenes(tmp_path / "scans", "ply") if task in ("scenes", "parts") else None
    if "normals" in task:
        folder = write_hdf5(tmp_path / "normals")
        for shard in folder.glob("*.h5"):
            with h5py.File(shard, "a") as file:
                file["normal"] = file["data"][:]
    spec = checked("mine" if folder else "shapes", folder, overrides={"task": task})
    assert {"genotype", "search.epsilon", "retrain.cells", "retrain.k", "retrain.lr"} <= spec.space.keys()
    assert ("voxel" in spec.space) == (task == "scenes")
    assert ("rotation" in spec.space) == (task != "scenes")
    assert spec.try_first[0].keys() == spec.space.keys() - {"search.epsilon"}
    assert spec.try_first[0]["retrain.lr"] == spec.settings["retrain.lr"]
    assert "Not exploring" not in caplog.text


def test_the_space_follows_the_time_and_the_data(objects):
    brief, long = (auto_spec("shapes", None, minutes) for minutes in (0.2, 200))
    assert max(brief["space"]["retrain.width"]) < max(long["space"]["retrain.width"])
    assert brief["space"]["retrain.points"] == [256, 512, 1024]
    assert "retrain.points" not in long["space"]  # it has time for all the points that its clouds have
    assert brief["halving"]["seconds"] < long["halving"]["seconds"]
    assert None not in brief["space"]["genotype"]
    assert None in long["space"]["genotype"]
    assert auto_spec("mine", objects, 2)["space"]["channels"] == [[], ["size"]]
    assert "channels" not in long["space"]  # its clouds come scaled to one size


def test_what_the_user_sets_is_kept_and_not_explored(objects):
    given = {"rotation": "upright", "genotype": "gather-max", "retrain": {"k": 6}, "space.retrain.width": [64, 80]}
    spec = checked("mine", objects, overrides=given | {"limits.params": 10**6, "halving.factor": 2})
    assert not {"rotation", "genotype", "search.epsilon", "retrain.k"} & spec.space.keys()
    assert spec.settings["rotation"] == "upright"
    assert spec.space["retrain.width"].choices == [64, 80]
    assert {point["retrain.width"] for point in spec.try_first} == {64}
    assert spec.limits == {"params": 10**6}
    assert spec.halving.factor == 2


@pytest.mark.slow
def test_the_written_spec_is_the_one_that_runs(objects, tmp_path):
    raw = auto_spec("no", objects, 20, {"metric": "f1/rod"})  # a name that YAML 1.1 reads as false
    (tmp_path / "auto.yaml").write_bytes(spec_text(raw, {"no": str(objects)}))
    written, run = plan(tmp_path / "auto.yaml", None, None), plan(raw, objects, None)
    assert written.spec == run.spec
    assert list(written.space) == list(run.space)


def test_test_labels_change_nothing_in_the_spec(clouds, tmp_path):
    assert auto_spec("mine", clouds, 5) == auto_spec("mine", write_hdf5(tmp_path / "other", shift_test_labels=1), 5)


def test_what_a_dataset_taught_can_be_left_out():
    assert all(start.learned_from for start in STARTS if start.changes)
    assert {"intra", "rna"} <= PRESET_LEARNED_FROM
    whole = auto_spec("shapes", None, 5)["try_first"]
    assert auto_spec("shapes", None, 5, without="unseen")["try_first"] == whole
    assert {"rotation": "any", "mirror": True} in auto_spec("shapes", None, 5, without="modelnet40")["try_first"]
    assert all(point.get("rotation") != "any" for point in auto_spec("shapes", None, 5, without="intra")["try_first"])


@pytest.mark.parametrize(
    ("minutes", "overrides", "message"),
    [
        (0, None, "minutes must be a number above 0"),
        (2, {"retrain.epochs": 3}, "chooses retrain.epochs"),
        (2, {"total_minutes": 3}, "total_minutes follows from"),
        (2, {"method": "pids"}, "for the method pids"),
        (2, {"retrain.widht": 3}, "retrain.width"),
        (2, {"task": "scenes"}, "the task scenes needs"),
        (2, ["rotation=any"], "overrides must be a dict"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(minutes, overrides, message, clouds, tmp_path):
    with pytest.raises(InputError, match=message):
        pointsea.auto("mine", tmp_path / "out", minutes=minutes, data=clouds, overrides=overrides)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["auto.yaml", "model.safetensors"])
def test_a_users_file_is_not_replaced(name, clouds, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        pointsea.auto("mine", tmp_path, minutes=2, data=clouds)
    assert (tmp_path / name).read_text() == "mine"


def test_another_sweeps_folder_is_refused(clouds, tmp_path):
    run_here(tiny_spec(clouds, {"genotype": "dgcnn", "retrain.epochs": 1}), tmp_path)
    with pytest.raises(InputError, match="a sweep that auto did not make"):
        pointsea.auto("clouds", tmp_path, minutes=2, data=clouds)


@pytest.mark.slow
def test_a_stopped_run_goes_on_and_ends_with_a_model(objects, tmp_path):
    out, overrides = tmp_path / "out", {"resources.cpus": 1, "resources.max_concurrent": 1, "retrain.votes": 1}
    options = [f"--set={key}={value}" for key, value in overrides.items()]
    command = [sys.executable, "-m", "pointsea", "auto", "mine", f"--data={objects}", "--minutes=0.3", f"--out={out}"]
    with subprocess.Popen([*command, *options]) as first:
        while first.poll() is None and not list(out.glob("trials/*/*/checkpoint*")):
            time.sleep(0.1)
        first.send_signal(signal.SIGTERM)
    assert first.returncode == 1
    spec = (out / "auto.yaml").read_text() + "# the user's note\n"
    (out / "auto.yaml").write_text(spec)
    with pytest.raises(InputError, match="holds a different sweep"):
        pointsea.auto("mine", out, minutes=0.3, data=objects, overrides={"retrain.votes": 2})

    done = pointsea.auto("mine", out, minutes=0.3, data=objects, overrides=overrides, quiet=True)
    assert done.succeeded
    assert done.best_model == str(out / "model.safetensors")
    assert done.findings
    winner = Sweep(out).best()
    assert winner.final
    assert pointsea.load_model(done.best_model).settings.retrain.lr == winner.changes["retrain.lr"]
    assert (out / "tables" / "importances.parquet").exists()
    assert (out / "auto.yaml").read_text() == spec

    ledger = json.loads((out / "ledger.json").read_text())
    again = subprocess.run([*command, *options], capture_output=True, text=True, check=True)
    assert f"Config {winner.number} has genotype=" in again.stdout
    assert done.findings in again.stdout
    assert "retrain.epochs" not in again.stderr
    assert Sweep(out).best() == winner
    assert ledger["ended"]

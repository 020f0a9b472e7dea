"""With `folds`, each fold is a trial: in `train`, in the objective, in pruning, and after a kill."""

import shutil
import signal

import numpy as np
import pytest
import torch

import pointsea
from pointsea import InputError
from pointsea.api.sweeps import plan
from pointsea.data.sources.cache import load_recorded
from pointsea.records.sweep import Sweep
from pointsea.trial.runner import TrialRunner
from tests import faults
from tests.helpers import (
    POINTSEA,
    TINY,
    cli,
    findings,
    invent,
    invent_sweep,
    run_here,
    scheduled,
    tiny_spec,
    write_spec,
)
from tests.tune.test_schedule import progress

BY_PATIENT = {"folds": 3, "group": "patient"}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Twelve patients with four scans each, of which one is a rod. The table's own folds mix the patients."""
    folder, random, rows = tmp_path_factory.mktemp("scans"), np.random.default_rng(0), ["file,class,patient,fold"]
    for number in range(48):
        kind, shape = ("rod", (0.1, 0.1, 1)) if number % 4 == 0 else ("ball", (1, 1, 1))
        np.save(folder / f"scan{number}", random.normal(size=(20, 3)) * shape)
        rows.append(f"scan{number}.npy,{kind},P{number // 4},{'AB'[number % 3 == 0]}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def test_train_runs_every_fold_and_leaves_their_ensemble(scans, tmp_path, capsys):
    options = {"data": scans, "genotype": "dgcnn", "overrides": TINY | BY_PATIENT | {"retrain.epochs": 1}}
    assert pointsea.train("mine", tmp_path, **options).counts == {"complete": 3}
    assert "48 samples; 3 folds of train 28, val 4 (carved), test 16" in capsys.readouterr().err
    sweep, clouds = Sweep(tmp_path), torch.randn(2, 16, 3)
    members = [pointsea.load_model(tmp_path / trial.model) for trial in sweep.trials()]
    mean = torch.stack([member(clouds).softmax(-1) for member in members]).mean(0)
    torch.testing.assert_close(pointsea.load_model(tmp_path / "model.safetensors")(clouds).softmax(-1), mean)
    for member, (key, record) in zip(members, sweep.manifest.data.items(), strict=True):
        fold = load_recorded(key, record)
        assert member.trained_on == {fold.shape_keys[sample] for sample in fold.splits["train"]}

    before = (tmp_path / "model.safetensors").read_bytes()
    (tmp_path / "model.safetensors").unlink()
    pointsea.train("mine", tmp_path, quiet=True, **options)
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_each_fold_searches_without_its_test_samples(scans, tmp_path):
    with scheduled(tiny_spec(scans, **BY_PATIENT), tmp_path) as schedule:
        jobs = [schedule.job(trial.plan.id) for trial in schedule.sweep.trials()]
    assert [job.plan.id for job in jobs] == [f"0000-clouds-fold{fold}-s0" for fold in (1, 2, 3)]
    assert len({job.plan.search_id for job in jobs}) == 3
    for job in jobs:
        runner = TrialRunner(job, torch.device("cpu"), 1)
        seen, test = runner.search_problem.dataset.splits, runner.retrain_problem.dataset.splits["test"]
        assert set(test).isdisjoint([*seen["train"], *seen["val"]])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"folds": 3, "search.dataset": "clouds"}, "the search would see test samples of clouds"),
        ({"folds": "fold", "group": "patient"}, "clouds: the folds in the column fold divide the samples of a patient"),
        ({"folds": 1}, "give a number from 2 to 200, or a column"),
        ({"folds": True}, "give a number from 2 to 200, or a column"),
        ({"space.folds": [2, 3]}, "folds is the same for a whole sweep"),
        ({"group": "doctor"}, "column of the label table for `group`"),
    ],
)
def test_what_would_leak_or_cannot_be_split_is_refused(overrides, message, scans):
    with pytest.raises(InputError, match=message):
        plan(tiny_spec(scans), None, overrides)


def test_search_refuses_folds(scans, tmp_path):
    with pytest.raises(InputError, match="each of the folds needs its own"):
        pointsea.search("mine", tmp_path, data=scans, overrides=TINY | BY_PATIENT)
    assert not list(tmp_path.iterdir())


def test_given_folds_that_mix_patients_are_remarked(scans, caplog):
    assert list(plan(tiny_spec(scans, folds="fold"), None, None).data) == ["clouds-foldA", "clouds-foldB"]
    assert "Samples of one patient lie on both sides of the splits of clouds" in caplog.text


def test_a_group_without_folds_reaches_the_trial(scans):
    ((key, record),) = plan(tiny_spec(scans, group="patient"), None, None).data.items()
    dataset = load_recorded(key, record)
    assert dataset.fingerprint == record.fingerprint
    patients = [{dataset.columns["patient"][sample] for sample in samples} for samples in dataset.splits.values()]
    assert list(map(len, patients)) == [9, 1, 2]


@pytest.mark.parametrize("name", ["shapes", "furniture", "rooms"])
def test_built_in_datasets_of_every_task_have_folds(name):
    manifest = plan({"preset": "tiny", "datasets": [name], "folds": 3}, None, None)
    assert manifest.trial_count == 3
    assert {record.folds for record in manifest.data.values()} == {(name, 3)}


def test_the_objective_is_each_datasets_mean_over_its_folds(scans, tmp_path):
    scores = {"a-fold1": 0.2, "a-fold2": 0.4, "b-fold1": 0.5, "b-fold2": 1.0}
    spec = tiny_spec(scans, {"metric": "accuracy"}, datasets=["a", "b"], folds=2)
    sweep = Sweep(invent_sweep(spec, tmp_path, lambda job: {"score": scores[job.plan.dataset], "test": 0.0}))
    values = {objective.name: sweep.value(sweep.configs[0], objective) for objective in sweep.manifest.objectives}
    assert values == pytest.approx({"score a": 0.3, "score b": 0.75})


def test_pruning_compares_a_fold_with_the_same_fold(scans, tmp_path):
    settings = {"genotype": "dgcnn", "metric": "accuracy"}
    spec = tiny_spec(scans, settings, space={"retrain.k": [1, 2, 3, 4, 5]}, sampler="grid", folds=2, prune=True)
    scores = {"clouds-fold1": 0.4, "clouds-fold2": 0.9}
    invent_sweep(spec, tmp_path, lambda job: scores[job.plan.dataset] if job.settings["retrain.k"] <= 3 else None)
    with scheduled(spec, tmp_path) as schedule:
        jobs = {job.plan.id: job for job in iter(lambda: schedule.next_job(99), None)}
        for trial, score, goes_on in (("0003-clouds-fold1-s0", 0.5, True), ("0004-clouds-fold2-s0", 0.8, False)):
            invent(schedule.sweep.store, jobs[trial], score, state="running", epochs=1)
            assert schedule.on_progress(trial, progress("retrain", 1)) == goes_on


def test_a_fold_sweep_follows_its_data_but_not_other_folds(scans, tmp_path):
    spec = tiny_spec(scans, {"metric": "accuracy"}, **BY_PATIENT)
    out, moved = invent_sweep(spec, tmp_path / "out", lambda job: 0.5), shutil.copytree(scans, tmp_path / "moved")
    assert pointsea.resume(out, data=moved).counts == {"complete": 3}
    with pytest.raises(InputError, match="folds was 3 and is now 2"):
        pointsea.sweep(spec | {"folds": 2}, out)
    (moved / "labels.csv").write_text((scans / "labels.csv").read_text().replace("P1,", "P2,"))
    with pytest.raises(InputError, match="the data of clouds-fold1"):
        pointsea.resume(out)


@pytest.mark.slow
def test_a_fold_sweep_on_ray_resumes_after_a_kill(scans, tmp_path):
    spec = tiny_spec(scans, {"retrain.epochs": 4}, resources={"cpus": 1, "max_concurrent": 1}, **BY_PATIENT)
    command = [POINTSEA, "sweep", write_spec(tmp_path / "spec.yaml", spec), "--out", tmp_path / "out"]
    driver = faults.Driver(command, log := [])
    try:
        assert driver.runs_for(epochs=8, seconds=0), "".join(log)  # the second fold has then begun
    finally:
        driver.end(signal.SIGKILL)
    assert pointsea.status(tmp_path / "out").counts["pending"] > 0
    cli("resume", tmp_path / "out")
    run_here(spec, tmp_path / "undisturbed")
    assert findings(tmp_path / "out") == findings(tmp_path / "undisturbed")

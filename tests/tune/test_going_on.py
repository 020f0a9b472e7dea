"""Going on from a result: a genotype from wherever it is, a longer retraining, and a run fitted to some minutes."""

import json
import shutil

import pytest

import pointsea
from pointsea.api.sweeps import plan
from pointsea.cli.main import app
from pointsea.errors import InputError
from pointsea.records.sweep import Sweep
from pointsea.tune import minutes
from pointsea.tune.origins import genotype_setting
from tests.helpers import TINY, findings, run_here, tiny_spec, write_hdf5


@pytest.fixture(scope="module")
def sweep(clouds, tmp_path_factory):
    """A sweep whose second config is its best, as the first learns nothing. They have different genotypes."""
    rows = {"best": {"genotype": "dgcnn", "retrain.lr": 0.02, "retrain.epochs": 3}}
    settings = {"genotype": "random", "retrain.lr": 1e-9, "retrain.epochs": 1}
    done = run_here(tiny_spec(clouds, settings, ablate={"kind": rows}), tmp_path_factory.mktemp("sweep"))
    assert done.best().number == 1
    return done


def test_a_genotype_is_taken_from_wherever_it_is(sweep, clouds):
    first, best = sweep.trials()
    assert first.genotype != best.genotype
    model, attempt = sweep.store.where(first.model), sweep.store.where(first.folder)
    sources = [model, attempt, attempt.rpartition("/")[0], f"{attempt}/genotype.json", first.genotype]
    sources += [json.dumps(first.genotype), genotype_setting(pointsea.load_model(model))]
    for source, trial in [*((source, first) for source in sources), (sweep.store.location, best)]:
        assert list(plan(tiny_spec(clouds), None, {"genotype": source}).genotypes.values()) == [trial.genotype]


def test_a_genotype_brings_its_method(clouds):
    genotype = next(iter(pointsea.registry.load("space", "pids").named_genotypes.values()))
    manifest = plan({"datasets": ["clouds"], "settings": {"genotype": genotype}}, clouds, None)
    assert manifest.spec["settings"]["method"] == "pids"


def test_what_is_no_genotype_is_refused(sweep, tmp_path):
    checkpoint = next(name for name in sweep.store.names("trials") if "checkpoint" in name)
    wrong = {sweep.store.where(checkpoint): "it is a checkpoint", tmp_path: "no sweep folder", 3: "not int"}
    for genotype, message in [*wrong.items(), ({"cell": 1}, "is not a genotype"), ("runs/gone", "does not exist")]:
        with pytest.raises(InputError, match=message):
            pointsea.train("shapes", tmp_path / "run", genotype=genotype)


@pytest.mark.parametrize(("config", "epochs", "rate"), [(None, 12, 0.02), (0, 4, 1e-9)])
def test_retrain_trains_a_config_for_longer(sweep, tmp_path, config, epochs, rate):
    pointsea.retrain(sweep.store.location, tmp_path, config=config, quiet=True)
    model, trial = pointsea.load_model(tmp_path / "model.safetensors"), list(sweep.trials())[config is None]
    assert model.genotype == trial.genotype
    assert (model.settings.retrain.epochs, model.settings.retrain.lr) == (epochs, rate)


def test_retrain_refuses_what_would_make_it_another_config(sweep, tmp_path):
    other = write_hdf5(tmp_path / "other", train=30)
    cases = {"no config 7": {"config": 7}, "not the data that the sweep": {"data": other}}
    cases |= {"folds cannot change": {"overrides": {"folds": 2}}, "dataset of the sweep": {"dataset": "shapes"}}
    for message, options in cases.items():
        with pytest.raises(InputError, match=message):
            pointsea.retrain(sweep.store.location, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_each_fold_retrains_the_genotype_that_it_found(clouds, tmp_path):
    overrides = TINY | {"folds": 3, "search.arch_lr": 0.1, "retrain.epochs": 1}
    pointsea.train("clouds", tmp_path / "short", data=clouds, overrides=overrides, quiet=True)
    pointsea.retrain(tmp_path / "short", tmp_path / "long", overrides={"retrain.epochs": 2}, quiet=True)
    found = [trial.genotype for trial in Sweep(tmp_path / "short").trials()]
    assert len(set(map(json.dumps, found))) > 1
    assert [member.genotype for member in pointsea.load_model(tmp_path / "long").members] == found


@pytest.fixture
def seconds_a_cloud(monkeypatch):
    """Make the timed steps, which still run, count as the list's one number of seconds for each cloud."""
    rate, timed = [0.1], minutes._seconds_a_cloud
    monkeypatch.setattr(minutes, "_seconds_a_cloud", lambda learner, _: timed(learner, 0) and rate[0])
    monkeypatch.setattr(minutes, "scoring_seconds", lambda _: 0)
    monkeypatch.setattr(minutes, "_START_SHARE", 0)
    return rate


def without(key):
    return {name: value for name, value in TINY.items() if name != key}


def test_the_plan_is_recorded_and_repeated_on_a_slower_machine(clouds, tmp_path, seconds_a_cloud):
    options = {"data": clouds, "genotype": "fixed", "overrides": without("retrain.epochs"), "quiet": True}
    sets = [f"--set={key}={value}" for key, value in options["overrides"].items()]
    command = ["train", "clouds", f"--data={clouds}", "--genotype=fixed", "--minutes=0.25", f"--out={tmp_path}", *sets]
    app(command, standalone_mode=False)
    assert Sweep(tmp_path).manifest.fitted == {"retrain.epochs": 3}  # about 42 clouds train, so each takes 4.2 s
    before, seconds_a_cloud[0] = findings(tmp_path), 0.2
    shutil.rmtree(tmp_path / "trials")
    (tmp_path / "model.safetensors").unlink()
    pointsea.train("clouds", tmp_path, minutes=0.25, **options)
    assert findings(tmp_path) == before
    with pytest.raises(InputError, match=r"planned for 0\.25 minutes, not for 2"):
        pointsea.train("clouds", tmp_path, minutes=2, **options)


def test_the_epochs_are_chosen_again_for_the_genotype_that_was_found(clouds, tmp_path, seconds_a_cloud, monkeypatch):
    timer, timed = minutes._Timer, []

    def slower_once_found(manifest, device, seconds, found):
        timed.append((manifest.fitted.get("retrain.epochs"), found))
        seconds_a_cloud[0] = 20 if found else 2
        return timer(manifest, device, seconds, found)

    monkeypatch.setattr(minutes, "_Timer", slower_once_found)
    monkeypatch.setattr(minutes, "_TIMING_SHARE", 0)
    options = {"data": clouds, "minutes": 50, "overrides": without("retrain.epochs"), "quiet": True}
    pointsea.train("clouds", tmp_path, **options)
    (trial,) = (sweep := Sweep(tmp_path)).trials()
    _, (first_epochs, found) = timed
    assert first_epochs > 30
    assert found == trial.genotype
    assert sweep.manifest.fitted == {"retrain.epochs": 3}  # 43 clouds train, so each takes 860 s
    assert len(trial.run.epochs) == trial.config.settings["retrain.epochs"] == 3
    before = findings(tmp_path)
    pointsea.train("clouds", tmp_path, **options)
    assert findings(tmp_path) == before


@pytest.mark.slow
def test_the_search_and_the_folds_share_the_time(clouds, tmp_path, seconds_a_cloud):
    manifest = plan({"preset": "tiny", "datasets": ["clouds"], "folds": 2}, clouds, {"search.epochs": 3})
    fitted = minutes.fit_to_minutes(manifest, tmp_path, 10, 0, "cpu", 1).fitted
    assert fitted["search.finalists"] < manifest.spec["settings"]["search.finalists"]
    assert "search.epochs" not in fitted  # it was given
    search, retraining = minutes._Timer(manifest, minutes.machine.pick_device("cpu"), 0).seconds(fitted)
    assert 0 < search <= 200
    assert 590 < search + retraining <= 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"minutes": 1, "overrides": {"retrain": {"epochs": 3}}}, "one of the two"),
        ({"minutes": 0.01}, "are too few"),
    ],
)
def test_impossible_minutes_are_refused(clouds, tmp_path, seconds_a_cloud, options, message):
    with pytest.raises(InputError, match=message):
        pointsea.train("clouds", tmp_path / "run", data=clouds, genotype="fixed", preset="tiny", **options)
    assert not (tmp_path / "run").exists()

"""Real trainings that pause at rungs and go on, and real networks against limits."""

import shutil
from itertools import accumulate, count
from types import SimpleNamespace

import pytest
import torch

from pointsea.records.sweep import Sweep
from pointsea.training.machine import borrowed_process
from pointsea.training.optimiser import Optimiser
from pointsea.trial import legs
from pointsea.trial.runner import TrialRunner
from tests.helpers import findings, run_here, scheduled, tiny_spec, write_hdf5

FIXED = {"genotype": "fixed", "retrain.weight_average": 0.9, "retrain.votes": 1}


@pytest.fixture
def within_epochs(clouds, monkeypatch):
    """A spec whose legs end after 3, 7 and 13 steps, where an epoch has 5, as if the timings had said so."""
    monkeypatch.setattr(legs, "_next_stop", lambda _, run, *__: [3, 7, 13][len(run.stops)])
    return tiny_spec(clouds, FIXED, halving={"seconds": [1, 2, 3]})


def run_until(spec, folder, reports):
    """Run a sweep, and drop it after so many reports, as a kill would. Return whether it ended before that."""
    made = count(1)
    with scheduled(spec, folder) as schedule, borrowed_process(1):
        while job := schedule.next_job(slots=1):
            if any(next(made) == reports for _ in TrialRunner(job, torch.device("cpu"), 1).run()):
                return False
            schedule.on_exit(job.id)
    return True


def test_a_promoted_trial_is_the_same_whether_or_not_it_was_killed(within_epochs, tmp_path):
    (trial,) = run_here(within_epochs, tmp_path / "whole").trials()
    assert [rung.steps for rung in trial.run.rungs] == [3, 7, 13]
    assert len(trial.run.epochs) == 2
    assert trial.run.seconds == pytest.approx(trial.run.rungs[-1].seconds)
    kills = 0
    while not run_until(within_epochs, tmp_path / "killed", reports=2):
        kills += 1
    assert kills >= 4
    assert findings(tmp_path / "killed") == findings(tmp_path / "whole")


@pytest.mark.parametrize("lost", ["checkpoint-*", "record.json"])
def test_a_paused_trial_that_loses_a_file_trains_all_its_legs_again(within_epochs, tmp_path, lost):
    run_here(within_epochs, tmp_path / "whole")
    assert not run_until(within_epochs, tmp_path / "damaged", reports=6)  # as the third leg begins
    assert Sweep(tmp_path / "damaged").configs[0].rung == 2
    for file in (tmp_path / "damaged").rglob(lost):
        file.write_bytes(file.read_bytes()[:100])
    run_here(within_epochs, tmp_path / "damaged")
    assert findings(tmp_path / "damaged") == findings(tmp_path / "whole")


def test_each_leg_has_a_whole_schedule(clouds, tmp_path, monkeypatch):
    rates, step = [], Optimiser.step
    monkeypatch.setattr(Optimiser, "step", lambda self, lr: (rates.append(lr), step(self, lr)))
    settings = FIXED | {"retrain.lr": 0.01, "retrain.min_lr": 0, "retrain.warmup": 0}
    run_here(tiny_spec(clouds, settings, halving={"epochs": [1, 3]}), tmp_path)
    assert len(rates) == 15
    assert rates[0] == rates[5] == 0.01
    assert max(rates[4], rates[14]) < 0.001


def test_a_rung_in_seconds_is_as_many_steps_as_fit(clouds, tmp_path, monkeypatch):
    monkeypatch.setattr(legs.pace, "step_seconds", lambda learner, _: 1.0 if learner.recipe.k == 4 else 4.0)
    monkeypatch.setattr(legs.pace, "epoch_end_seconds", lambda _: 2.5)
    spec = tiny_spec(clouds, FIXED, space={"retrain.k": [4, 5]}, sampler="grid", halving={"seconds": [12]})
    assert [trial.run.stops for trial in run_here(spec, tmp_path).trials()] == [[8], [3]]


def test_the_final_training_ends_with_a_model_even_when_the_time_is_up(clouds, tmp_path):
    spec = tiny_spec(clouds, FIXED, halving={"seconds": [0.01, 50], "final_share": 0.5}, total_minutes=1e-6)
    sweep = run_here(spec | {"keep_checkpoints": False}, tmp_path)
    (trial,) = sweep.trials()
    assert trial.config.final
    assert trial.run.stops[1] == trial.run.stops[0]
    assert sweep.intact_model(trial)


@pytest.mark.parametrize(("step_seconds", "stops"), [(10, [5, 16]), (100, [5, 5])])
def test_the_final_training_takes_the_steps_that_fit_unless_they_are_few(
    clouds, tmp_path, monkeypatch, step_seconds, stops
):
    monkeypatch.setattr(legs.pace, "step_seconds", lambda *_: step_seconds)
    monkeypatch.setattr(legs.pace, "scoring_seconds", lambda _: 3484)
    spec = tiny_spec(clouds, FIXED, halving={"epochs": [1], "final_share": 0.5}, total_minutes=60)
    assert next(run_here(spec, tmp_path).trials()).run.stops == stops


@pytest.mark.parametrize(("seconds", "threads"), [({1: 0.02, 2: 0.01}, 2), ({1: 0.02, 2: 0.1}, 1)])
def test_the_final_training_takes_more_threads_only_if_they_are_faster(monkeypatch, seconds, threads):
    ticks = accumulate(seconds[torch.get_num_threads()] for _ in count())
    monkeypatch.setattr(legs.pace, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    assert legs.pace.faster_threads(1, 2) == threads
    assert torch.get_num_threads() == 1


def test_the_test_labels_decide_nothing(tmp_path):
    def decisions(shift):
        clouds = write_hdf5(tmp_path / "clouds", shift_test_labels=shift)
        space = {"retrain.lr": {"low": 0.001, "high": 0.3, "log": True}, "retrain.k": [3, 5]}
        spec = tiny_spec(clouds, FIXED, space=space, samples=6, halving={"epochs": [1, 2, 3], "factor": 2})
        sweep = run_here(spec, tmp_path / str(shift))
        shutil.rmtree(clouds)
        rungs = [[(rung.val_score, rung.val_loss) for rung in trial.rungs] for trial in sweep.trials()]
        return (sweep.configs, sweep.best(), rungs), next(sweep.trials()).run.provenance.data_fingerprint

    (honest, data), (shifted, other_data) = decisions(0), decisions(1)
    assert honest == shifted
    assert data != other_data
    assert {config.rung for config in honest[0].values()} == {0, 1, 2}


def test_a_network_over_a_limit_is_never_trained(clouds, tmp_path):
    space = {"retrain.width": [64, 16]}
    sweep = run_here(tiny_spec(clouds, FIXED, space=space, sampler="grid", limits={"params": 158000}), tmp_path)
    large, small = sweep.trials()
    assert (large.state, large.run.epochs) == ("refused", [])
    assert large.reason == f"params {large.run.cost['params']:,.0f} is over the limit of 158,000"
    assert small.state == "complete"
    assert (small.run.cost["params"], small.run.cost["macs"]) == (small.run.result.params, small.run.result.macs)
    assert small.run.result.latency <= small.run.cost["latency"]
    run_here(tiny_spec(clouds, FIXED, space={"retrain.width": [16]}), tmp_path / "free")
    assert findings(tmp_path / "free")["0000-clouds-s0"]["model"] == sweep.store.read(small.model)


def test_folds_race_together_and_share_their_searches(clouds, tmp_path):
    keys = {"space": {"retrain.k": [3, 5]}, "sampler": "grid", "folds": 2, "objectives": ["score", "macs"]}
    spec = tiny_spec(clouds, {"search.epochs": 1}, halving={"epochs": [1, 2], "factor": 2}, **keys)
    sweep = run_here(spec, tmp_path)
    states = sorted([trial.state for trial in sweep.trials_of(config)] for config in sweep.configs.values())
    assert states == [["complete"] * 2, ["paused"] * 2]
    assert len({trial.plan.search_id for trial in sweep.trials()}) == 2
    assert sweep.pareto() == {sweep.best().number}

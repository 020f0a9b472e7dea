"""Successive halving and limits on real folders. Scores and times are made up, so that each case is exact and quick."""

import shutil
import time
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest

import pointsea
from pointsea import InputError
from pointsea.api.sweeps import finish
from pointsea.records.attempt import Attempt, latest_run
from pointsea.records.schema import Run, Rung
from pointsea.records.sweep import Sweep, trial_folder
from pointsea.trial.limits import reason_to_refuse
from pointsea.tune import budget
from pointsea.tune.launch import open_sweep, resumed_manifest
from pointsea.tune.schedule import MOST_REFUSALS
from pointsea.tune.spec_file import read_spec
from tests.helpers import invent, scheduled, tiny_spec

DROPOUT = {"retrain.dropout": {"low": 0, "high": 0.9}}
RUNGS = {"seconds": [1, 3, 9]}


@pytest.fixture
def clock(monkeypatch):
    """A time that passes only while made-up jobs train."""
    clock = SimpleNamespace(now=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", fake)
    monkeypatch.setattr("pointsea.tune.launch.time", fake)
    return clock


def by_dropout(job):
    return job.settings["retrain.dropout"]


def work(store, job, score):
    """Write what a worker would for a job, and return its seconds. A network has 1,000 times dropout parameters."""
    cost = {"params": 1000 * by_dropout(job), "macs": 1, "latency": 1}
    _, before = latest_run(store, folder := trial_folder(job.id)) or (None, Run(state="pending", trial=job.id))
    if reason := reason_to_refuse(cost, job.limits):
        Attempt(store, folder, Run(state="refused", trial=job.id, cost=cost, error=reason))
        return 0
    if score is None:
        Attempt(store, folder, before.model_copy(update={"state": "failed", "error": "diverged"}))
        return 0
    invent(store, job, score, state="complete" if job.leg is None or job.leg.completes else "running")
    if job.leg is None:
        return 1
    so_far = before.rungs[-1].seconds if before.rungs else 0
    seconds = so_far + max(0, job.leg.deadline - time.time()) if job.leg.deadline else job.leg.lengths[-1]
    rungs = [*before.rungs, Rung(steps=round(10 * seconds), seconds=seconds, val_score=score, val_loss=None)]
    changes = {"rungs": rungs, "stops": [rung.steps for rung in rungs], "cost": cost}
    changes |= {"state": "complete" if job.leg.completes else "paused"}
    Attempt(store, folder, latest_run(store, folder)[1].model_copy(update=changes))
    return seconds - so_far


def drive(schedule, score=by_dropout, clock=None, most=None):
    """Run up to `most` jobs, one at a time, and return the id and the leg of each."""
    jobs = []
    while len(jobs) != most and (job := schedule.next_job(1) or (schedule.begin_final() and schedule.next_job(1))):
        seconds = work(schedule.sweep.store, job, score(job))
        if clock:
            clock.now += seconds
        schedule.on_exit(job.id)
        jobs.append((job.id, job.leg and job.leg.number))
    schedule.save_ledger()
    return jobs


def race(spec, folder, **keywords):
    with scheduled(spec, folder) as schedule:
        return drive(schedule, **keywords)


def resume(folder, samples=None, overrides=None, **keywords):
    with open_sweep(folder, resumed_manifest(folder, None, samples, overrides or {})) as schedule:
        return drive(schedule, **keywords)


def test_the_best_go_on_and_the_rest_stay_paused(clouds, tmp_path):
    space = {"retrain.dropout": [0.1, 0.2, 0.9, 0.3, 0.4, 0.8, 0.5, 0.6, 0.7]}
    with scheduled(tiny_spec(clouds, space=space, sampler="grid", halving=RUNGS), tmp_path) as schedule:
        drive(schedule, most=3)
        assert not pointsea.status(tmp_path).succeeded
        drive(schedule)
        status = finish(schedule)
    assert status.succeeded
    assert status.counts == {"paused": 8, "complete": 1}
    assert status.configs["config"].tolist() == [2, 5, 8, 7, 6, 4, 3, 1, 0]
    assert status.configs["rung"].tolist() == [3, 2, 2, 1, 1, 1, 1, 1, 1]
    assert status.configs["val_score"].notna().tolist() == [True] + [False] * 8
    assert status.configs["best"].tolist() == [True] + [False] * 8
    assert status.trials["retrain.epochs"].isna().all()
    assert Counter(pd.read_parquet(tmp_path / "tables/rungs.parquet")["rung"]) == {1: 9, 2: 3, 3: 1}
    ablations = pd.read_parquet(tmp_path / "tables/ablations.parquet").dropna(subset="mean")
    assert set(ablations["value"]) == {"retrain.dropout=0.9, trained=1+2+6 seconds"}


def test_a_new_driver_after_every_job_decides_as_one_driver_does(clouds, tmp_path):
    spec = tiny_spec(clouds, space=DROPOUT, samples=10, halving=RUNGS, limits={"params": 800})
    whole, pieces = race(spec, tmp_path / "whole"), race(spec, tmp_path / "pieces", most=1)
    while jobs := resume(tmp_path / "pieces", most=1):
        pieces += jobs
    assert pieces == whole
    assert Sweep(tmp_path / "pieces").configs == Sweep(tmp_path / "whole").configs


def test_a_moved_sweep_goes_on_with_more_samples_and_restores_a_lost_config(clouds, tmp_path):
    spec = tiny_spec(clouds, space=DROPOUT, samples=3, halving=RUNGS, try_first=[{"retrain.dropout": 0.6}])
    first, before = race(spec, tmp_path / "old", score=lambda job: -abs(by_dropout(job) - 0.6)), Sweep(tmp_path / "old")
    moved = shutil.move(tmp_path / "old", tmp_path / "new")
    (tmp_path / "new/configs/00000.json").unlink()
    assert not set(resume(moved, samples=9, score=lambda job: -1)) & set(first)
    assert Sweep(moved).configs[0] == before.configs[0]
    assert (before.configs[0].rung, len(Sweep(moved).configs)) == (2, 9)


def test_a_config_is_judged_and_promoted_with_all_its_seeds(clouds, tmp_path):
    scores = {0.1: [0.99, 0.5], 0.2: [0.8, 0.8], 0.3: [0.7, 0.7]}
    spec = tiny_spec(clouds, space={"retrain.dropout": list(scores)}, sampler="grid", seeds=[0, 1], halving=RUNGS)
    jobs = race(spec, tmp_path, score=lambda job: scores[by_dropout(job)][job.plan.seed])
    assert jobs[6:] == [(f"0001-clouds-s{seed}", leg) for leg in (1, 2) for seed in (0, 1)]


def test_a_job_is_not_handed_out_again_before_its_worker_is_free(clouds, tmp_path):
    spec = tiny_spec(clouds, {"genotype": "fixed"}, halving=RUNGS | {"factor": 1})
    with scheduled(spec, tmp_path) as schedule:
        work(schedule.sweep.store, job := schedule.next_job(2), 0.5)
        assert schedule.read_again(job.id).state == "paused"
        assert schedule.next_job(2) is None
        schedule.on_exit(job.id)
        assert schedule.next_job(2).leg.number == 1


def timed(clouds, **halving):
    return tiny_spec(clouds, space=DROPOUT, sampler="random", halving=RUNGS | halving, total_minutes=1)


def test_the_winner_gets_the_time_that_is_left_of_all_launches(clouds, tmp_path, clock):
    race(timed(clouds, final_share=0.4), tmp_path, clock=clock, most=10)
    spent, clock.now = clock.now, 1000.0  # the time between launches is free
    resume(tmp_path, clock=clock)
    assert spent + clock.now - 1000 == pytest.approx(57, abs=0.5)  # the rest is for the tables
    sweep, status = Sweep(tmp_path), pointsea.status(tmp_path)
    (winner,) = sweep.finalists
    assert sweep.best() == winner
    assert winner.changes["retrain.dropout"] == max(
        config.changes["retrain.dropout"] for config in sweep.configs.values() if sweep.rungs_reached(config) == 3
    )
    assert sweep.trials_of(winner)[0].run.rungs[-1].seconds >= 9 + 20.5
    assert status.counts == {"complete": 1, "paused": len(sweep.configs) - 1}
    assert status.succeeded
    assert resume(tmp_path, clock=clock) == []
    with pytest.raises(InputError, match="has chosen its winner"):
        resume(tmp_path, overrides={"total_minutes": 2})


def test_the_winners_seeds_share_the_final_training_equally(clouds, tmp_path, clock):
    race(timed(clouds, final_share=0.9) | {"seeds": [0, 1, 2]}, tmp_path, clock=clock)
    sweep = Sweep(tmp_path)
    seconds = [trial.run.rungs[-1].seconds for trial in sweep.trials_of(sweep.best())]
    assert seconds == pytest.approx([1 + 54 / 3] * 3, abs=0.5)


def test_the_next_best_takes_over_if_the_final_training_fails(clouds, tmp_path, clock):
    failures = iter([None])
    race(
        timed(clouds, final_share=0.8),
        tmp_path,
        clock=clock,
        score=lambda job: next(failures, 0.5) if job.leg.deadline else by_dropout(job),
    )
    assert sorted(map(Sweep(tmp_path).state_of, Sweep(tmp_path).finalists)) == ["complete", "failed"]


@pytest.mark.parametrize("final_share", [0, 0.5])
def test_a_sweep_that_has_no_time_still_ends_with_a_model(clouds, tmp_path, clock, final_share):
    with scheduled(timed(clouds, final_share=final_share), tmp_path) as schedule:
        clock.now = 100
        assert drive(schedule) == [("0000-clouds-s0", 0), ("0000-clouds-s0", 1)]
        assert finish(schedule).counts == {"complete": 1}


def test_total_minutes_stop_an_ordinary_sweep_until_they_are_raised(clouds, tmp_path, clock):
    spec = tiny_spec(clouds, space=DROPOUT, sampler="random", total_minutes=0.05)
    assert len(race(spec, tmp_path, clock=clock)) == 3
    assert resume(tmp_path, clock=clock) == []
    assert pointsea.status(tmp_path).counts == {"complete": 3}
    assert len(resume(tmp_path, overrides={"total_minutes": 5 / 60}, clock=clock)) == 2


def test_a_dry_run_lists_the_configs_that_fit_in_the_time(clouds):
    spec = tiny_spec(clouds, {"genotype": "fixed"}, space=DROPOUT, total_minutes=1)
    preview = pointsea.dry_run(spec | {"halving": {"seconds": [4, 10], "final_share": 0.5}})
    assert preview.trial_count == 5  # each takes 4 seconds, and every third 6 more
    assert preview.seconds == pytest.approx(60)


def test_callbacks_are_told_that_paused_trials_ended_well(clouds, tmp_path):
    from pointsea.tune.callbacks import Reporter

    spec = tiny_spec(clouds, space=DROPOUT, samples=3, halving=RUNGS)
    with scheduled(spec, tmp_path) as schedule:
        reporter = Reporter(schedule.sweep, [callback := mock.Mock()])
        with reporter.experiment():
            drive(schedule)
            for trial in schedule.sweep.trials():
                reporter.update(trial)
    assert callback.on_trial_complete.call_count == 3
    assert callback.on_trial_error.call_count == 0


def test_trainings_of_different_lengths_are_different_rows_of_the_ablation_table(clouds, tmp_path):
    race(tiny_spec(clouds, halving={"epochs": [1, 2]}), tmp_path / "short")
    race(tiny_spec(clouds, halving={"epochs": [1, 8]}), tmp_path / "long")
    race(tiny_spec(clouds), tmp_path / "plain")
    pointsea.export([tmp_path / name for name in ("short", "long", "plain")], tmp_path / "tables")
    rows = set(pd.read_parquet(tmp_path / "tables/ablations.parquet")["value"])
    assert rows == {"trained=1+1 epochs", "trained=1+7 epochs", "retrain.epochs=2"}


def test_refused_configs_are_replaced_and_teach_the_sampler(clouds, tmp_path):
    def refusals(sampler):
        race(tiny_spec(clouds, space=DROPOUT, samples=8, sampler=sampler, limits={"params": 120}), tmp_path / sampler)
        status = pointsea.status(tmp_path / sampler)
        assert status.succeeded
        assert status.counts["complete"] == 8
        assert all("over the limit of 120" in reason for reason in status.trials["reason"].dropna())
        return status.counts["refused"]

    assert refusals("tpe") < refusals("random") / 2


def test_one_refused_trial_stops_its_config(clouds, tmp_path):
    space = {"retrain.dropout": [0.9, 0.1]}
    jobs = race(tiny_spec(clouds, space=space, seeds=[0, 1], sampler="grid", limits={"params": 500}), tmp_path)
    assert [job for job, _ in jobs] == ["0000-clouds-s0", "0001-clouds-s0", "0001-clouds-s1"]
    assert pointsea.status(tmp_path).counts == {"refused": 2, "complete": 2}


@pytest.mark.parametrize(
    ("values", "count"), [([0.5, 0.2, 0.3], 3), ({"low": 0.2, "high": 0.9}, MOST_REFUSALS)], ids=["finite", "infinite"]
)
def test_impossible_limits_end_with_an_error(clouds, tmp_path, values, count):
    spec = tiny_spec(clouds, space={"retrain.dropout": values}, sampler="random", limits={"params": 100})
    for _ in range(2):  # and so does every later launch
        with pytest.raises(InputError, match=rf"Of the {count} refused, .* params 2\d\d is over the limit of 100"):
            race(spec, tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"halving": True}, "halving must hold keys and values"),
        ({"halving": {}}, "either seconds or epochs"),
        ({"halving": {"seconds": [1], "epochs": [1]}}, "either seconds or epochs"),
        ({"halving": {"second": [1]}}, "seconds"),
        ({"halving": {"seconds": 5}}, "list"),
        ({"halving": {"seconds": [5, 5]}}, "must rise"),
        ({"halving": {"epochs": [0.5]}}, "integer"),
        ({"halving": RUNGS | {"factor": 0.5}}, "factor"),
        ({"halving": RUNGS | {"final_share": 0.5}}, "total_minutes"),
        ({"halving": RUNGS | {"final_share": 0.5}, "total_minutes": 1, "objectives": ["score", "macs"]}, "limits"),
        ({"halving": RUNGS, "prune": True}, "one of the two"),
        ({"halving": RUNGS, "ablate": {"retrain.k": [4]}}, "equally long"),
        ({"halving": RUNGS, "space": {"retrain.epochs": [1, 2]}}, "cannot be explored"),
        ({"halving": RUNGS, "settings": {"retrain.refit": True}}, "no score"),
        ({"limits": {"parameters": 5}}, "params"),
        ({"limits": {"params": 0}}, "greater than 0"),
        ({"limits": {"params": True}}, "number"),
        ({"limits": {"latency": "4 ms"}}, "number"),
        ({"total_minutes": float("inf")}, "total_minutes"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(keys, message):
    with pytest.raises(InputError, match=message):
        read_spec(keys)

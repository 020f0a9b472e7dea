"""What follows a running sweep: live curves, Ray Tune's callbacks, and the deletion of checkpoints."""

import json
import shutil
import signal
import struct
import sys
from pathlib import Path

import pytest
import ray
from ray import tune
from tensorboardX.proto.event_pb2 import Event

import pointsea
from pointsea.cache_folder import cache_folder
from pointsea.errors import InputError, PointseaError
from pointsea.records.attempt import Attempt
from pointsea.records.schema import Run
from pointsea.records.store import Store
from pointsea.records.sweep import Sweep
from pointsea.tune import display
from pointsea.tune.callbacks import Reporter
from pointsea.tune.checkpoints import drop_checkpoints
from tests import faults
from tests.helpers import TINY, findings, invent, invent_sweep, run_here, scheduled, tiny_spec
from tests.local_cluster import local_cluster


def points(content):
    """Return the tag, the step and the value of each point in an event file."""
    found = []
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        found += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return found


def test_curves_grow_while_a_trial_runs_and_a_resume_repeats_no_point(clouds, tmp_path, monkeypatch):
    def train():
        pointsea.train("clouds", tmp_path, data=clouds, overrides=TINY | {"retrain.epochs": 4}, quiet=True)

    def stop_midway(self, trial, now, on_progress=display.Display.on_progress):
        on_progress(self, trial, now)
        if (now.stage, now.epoch) == ("retrain", 2):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(display, "_FOLLOW_SECONDS", 0)
        patch.setattr(display.Display, "on_progress", stop_midway)
        train()
    (file,) = tmp_path.glob("tensorboard/0000-clouds-s0/retrain/*")
    with file.open("rb") as watched:  # TensorBoard keeps the file open
        early = watched.read()
        assert [step for tag, step, _ in points(early) if tag == "retrain/loss"] == [1, 2]
        train()
        shown = points(early + watched.read())
    epochs = next(Sweep(tmp_path).trials()).run.epochs
    assert [(step, value) for tag, step, value in shown if tag == "retrain/loss"] == [
        (epoch.epoch, pytest.approx(epoch.loss)) for epoch in epochs
    ]
    assert "search/val_score" in points(next(tmp_path.glob("tensorboard/*/search/*")).read_bytes())[1]


def test_a_file_that_was_cut_short_or_has_another_start_is_put_right(tmp_path):
    for before in (b"", b"ab", b"ax", b"abcd"):
        (tmp_path / "file").write_bytes(before)
        Store(tmp_path).extend("file", b"abc")
        assert (tmp_path / "file").read_bytes() == b"abc"


class Recorder(tune.Callback):
    def __init__(self):
        self.calls = []

    def on_trial_start(self, iteration, trials, trial, **info):
        self.calls.append((str(trial), "start", trial.config))

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.calls.append((str(trial), "result", result))

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.calls.append((str(trial), "complete", None))

    def on_trial_error(self, iteration, trials, trial, **info):
        self.calls.append((str(trial), "error", None))


def reported(folder, *callbacks):
    with Reporter(Sweep(folder), callbacks).experiment():
        return callbacks[0]


def test_callbacks_get_each_ended_trial_once(clouds, tmp_path):
    outcomes = [{"score": 0.5, "test": 0.25}, {"score": 0.1, "state": "failed", "error": "no", "epochs": 0}, None]
    spec = tiny_spec(clouds, {"genotype": "dgcnn"}, seeds=[0, 1, 2])
    invent_sweep(spec, tmp_path, lambda job: outcomes[job.plan.seed])
    calls = reported(tmp_path, Recorder(), tune.logger.JsonLoggerCallback()).calls
    kinds = ["start", "result", "result", "result", "complete", "start", "error"]
    assert [kind for _, kind, _ in calls] == kinds
    assert calls[0][2].items() >= {"retrain.epochs": 2, "dataset": "clouds", "seed": 0}.items()
    assert calls[2][2].items() >= {"training_iteration": 2, "loss": 0.5, "done": False}.items()
    assert calls[3][2].items() >= {"val_score": 0.5, "test_score": 0.25, "params": 1000, "done": True}.items()
    (logged,) = Path.home().glob(f"ray_results/{tmp_path.name}-*/0000-clouds-s0-*/result.json")
    assert json.loads(logged.read_text().splitlines()[-1])["test_score"] == 0.25

    assert reported(tmp_path, Recorder()).calls == []
    with scheduled(spec, tmp_path) as schedule:
        schedule.retry_failed()
        invent(schedule.sweep.store, schedule.job("0000-clouds-s1"), 0.7)
    assert {name for name, _, _ in reported(tmp_path, Recorder()).calls} == {"0000-clouds-s1"}


def test_a_callback_that_fails_is_named_and_gets_the_trial_again(clouds, tmp_path):
    invent_sweep(tiny_spec(clouds, {"genotype": "dgcnn"}), tmp_path, lambda job: 0.5)
    broken = Recorder()
    broken.on_trial_result = lambda **_: 1 / 0
    with pytest.raises(PointseaError, match=r"Recorder\.on_trial_result failed: ZeroDivisionError"):
        reported(tmp_path, broken)
    assert reported(tmp_path, Recorder()).calls[-1][1] == "complete"
    with pytest.raises(InputError, match="list of instances"):
        pointsea.resume(tmp_path, callbacks=[Recorder])


def owners(folder):
    return sorted({file.parts[-3] for file in folder.rglob("checkpoint-*")})


def test_only_checkpoints_that_nothing_needs_are_dropped(clouds, tmp_path):
    spec = tiny_spec(clouds, {"retrain.epochs": 1, "search.epochs": 1}, ablate={"retrain.lr": [1e-9, 1e-8]})
    sweep = run_here(spec, tmp_path)
    before, (best, damaged, failed) = findings(tmp_path), sweep.trials()
    assert len(owners(tmp_path)) == 4
    (tmp_path / damaged.model).write_bytes(b"")
    Attempt(sweep.store, f"trials/{failed.plan.id}", Run(state="failed", trial=failed.plan.id, error="no"))
    spec["keep_checkpoints"] = False
    with scheduled(spec, tmp_path) as schedule:
        drop_checkpoints(schedule)
        assert owners(tmp_path) == [damaged.plan.id, failed.plan.id]
        schedule.retry_failed()
    (tmp_path / damaged.model).unlink()
    (tmp_path / best.folder / "record.json").write_text("{")
    run_here(spec, tmp_path)
    assert pointsea.resume(tmp_path).succeeded
    assert owners(tmp_path) == []
    assert findings(tmp_path) == before

    (tmp_path / Sweep(tmp_path).trials_of(Sweep(tmp_path).best())[0].model).unlink()
    run_here(spec, tmp_path)
    assert findings(tmp_path) == before


ARRAYS = """
import numpy as np, pointsea
labels = np.arange(60) % 3
clouds = [np.random.default_rng(n).normal(size=(20 + n, 3)) * (0.2 + np.eye(3)[kind]) for n, kind in enumerate(labels)]
data = pointsea.Clouds(clouds, labels)
"""
LOGGED = """
import json, sys
from ray.air.integrations.mlflow import MLflowLoggerCallback
logger = MLflowLoggerCallback(sys.argv[1], experiment_name="sweeps")
pointsea.sweep(json.loads(sys.argv[2]), sys.argv[3], data=data, callbacks=[logger])
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning:mlflow")
@pytest.mark.slow
def test_arrays_and_mlflow_survive_a_kill(tmp_path, monkeypatch, aws):
    """The sweep is on S3, and is resumed with neither the arrays nor their cache, on a node with a cache of its own."""
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE"):
        monkeypatch.setenv(name, "true")
    import mlflow
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    aws.client("s3").create_bucket(Bucket="sweeps")
    out, runs, epochs = "s3://sweeps/arrays", (tmp_path / "mlruns").as_uri(), 12
    spec = {"datasets": ["mine"], "settings": TINY | {"genotype": "dgcnn", "retrain.epochs": epochs}}
    spec |= {"ablate": {"retrain.lr": [0.0123]}, "resources": {"cpus": 1, "max_concurrent": 1}}
    spec |= {"keep_checkpoints": False}
    driver = faults.Driver([sys.executable, "-c", ARRAYS + LOGGED, runs, json.dumps(spec), out], log := [])
    try:
        assert driver.runs_for(epochs + 2, 0), "".join(log)
    finally:
        driver.end(signal.SIGKILL)
    assert pointsea.status(out).counts == {"complete": 1, "pending": 1}
    assert {name.split("/")[1] for name in Store(out).names() if "checkpoint-" in name} == {"0001-mine-s0"}

    shutil.rmtree(cache_folder() / "clouds")
    shutil.copytree(cache_folder() / "kernels", tmp_path / "node" / "kernels")  # so that they are not compiled again
    with local_cluster({"num_cpus": 1, "env_vars": {"POINTSEA_CACHE": str(tmp_path / "node")}}) as cluster:
        logger = MLflowLoggerCallback(runs, experiment_name="sweeps")
        trials = pointsea.resume(out, address=cluster.address, callbacks=[logger], quiet=True).trials
    assert not ray.is_initialized()
    assert list(tmp_path.glob("node/clouds/*/clouds.json"))
    assert not [name for name in Store(out).names() if "checkpoint-" in name]

    client = mlflow.MlflowClient(runs)
    finished = client.search_runs([client.get_experiment_by_name("sweeps").experiment_id], "status = 'FINISHED'")
    assert sorted(run.info.run_name for run in finished) == trials["trial"].tolist()
    for run in finished:
        row = trials.set_index("trial").loc[run.info.run_name]
        assert float(run.data.params["retrain.lr"]) == row["retrain.lr"]
        assert run.data.metrics["test_score"] == row["test_score"]
        assert [point.step for point in client.get_metric_history(run.info.run_id, "loss")] == [*range(1, epochs + 1)]

    exec(ARRAYS, made := {})
    run_here(spec | {"data": {"mine": made["data"].location}}, tmp_path / "undisturbed")
    assert findings(out) == findings(tmp_path / "undisturbed")

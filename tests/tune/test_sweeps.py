"""Real sweeps on real Ray."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
import ray
import torch

import pointsea
from pointsea.records.sweep import Sweep
from pointsea.trial.runner import TrialRunner
from tests import faults, main_job, simulated_gpu
from tests.helpers import POINTSEA, ROOT, TINY, cli, findings, run_here, tiny_spec, write_spec
from tests.local_cluster import local_cluster

_ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def can_trace():
    return shutil.which("strace") and shutil.which("unshare") and subprocess.run([*_ISOLATED, "true"]).returncode == 0


def test_a_sweep_runs_through_to_its_tables(clouds, tmp_path):
    """The quick tier's one sweep on Ray: a search, and the two retrainings that share it."""
    spec = tiny_spec(clouds, ablate={"retrain.dropout": [0.1]}, resources={"cpus": 1, "max_concurrent": 1})
    environment = dict(os.environ)
    assert pointsea.sweep(spec, tmp_path, quiet=True).counts == {"complete": 2}
    trials = pd.read_parquet(tmp_path / "tables" / "trials.parquet")
    assert trials["search_id"].nunique() == 1
    assert trials[["val_score", "test_score", "model"]].notna().all(axis=None)
    assert "| retrain.dropout |" in (tmp_path / "tables" / "ablations.md").read_text()
    assert dict(os.environ) == environment


@pytest.mark.slow
def test_a_sweep_from_start_to_extension(clouds, tmp_path):
    space = {"search.epsilon": {"low": 0, "high": 1}, "retrain.lr": [1e-3, 1e30]}
    first = [{"retrain.lr": 1e-3}, {"retrain.lr": 1e30}, {"retrain.lr": 1e-3}]
    spec = write_spec(tmp_path / "mine.yaml", tiny_spec(clouds, space=space, samples=2, try_first=first))
    done = cli("sweep", spec, "--out", tmp_path / "out", expect=1)
    assert re.search(r"0000-clouds-s0  search  epoch 1/2  val \d\.\d{4}  \d:\d\d:\d\d left", done.stderr)
    assert "1 complete, 1 failed" in done.stdout
    assert "diverged" in done.stdout
    assert f"Tables:     {tmp_path}/out/tables" in done.stdout
    assert "Traceback" not in done.stderr
    assert "resource_tracker" not in done.stderr

    moved = shutil.move(tmp_path / "out", tmp_path / "moved here")
    before = sorted(moved.glob("trials/*/*"))
    cli("resume", moved, "--samples", 3, "--quiet", expect=1)
    trials = pd.read_parquet(moved / "tables" / "trials.parquet")
    assert trials["state"].tolist() == ["complete", "failed", "complete"]
    assert trials["search.epsilon"].nunique() == 3
    assert sorted(moved.glob("trials/*/*"))[:2] == before
    assert all((moved / model).exists() for model in trials["model"].dropna())
    assert json.loads(cli("status", moved, "--json").stdout)["counts"] == {"complete": 2, "failed": 1}


@pytest.mark.skipif(not can_trace(), reason="needs strace and a network namespace")
@pytest.mark.slow
def test_a_default_sweep_stays_on_loopback(clouds, tmp_path):
    """In a namespace with no way out, so that even a failure of this test contacts nothing."""
    spec = tiny_spec(clouds, resources={"cpus": 1})
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
        "-s0",
        "-o",
        tmp_path / "trace",
    ]
    command = [POINTSEA, "sweep", write_spec(tmp_path / "spec.yaml", spec), "--out", tmp_path / "out"]
    (home := tmp_path / "home").mkdir()
    (long_folder := tmp_path / ("job" * 25)).mkdir()  # as under Slurm: too long for a socket's path
    own = {"HOME": str(home), "TMPDIR": str(long_folder)}
    subprocess.run([*_ISOLATED, *trace, *command], env=plain | own, check=True)
    calls = re.findall(r'(\w+)\(.*(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    addresses = {(call, ipaddress.ip_address(text.removeprefix("::ffff:"))) for call, text in calls}
    assert {call for call, _ in addresses} >= {"bind", "connect"}
    assert not [(call, address) for call, address in addresses if not address.is_loopback]
    assert not (home / "ray_bootstrap_config.yaml").exists()
    assert not (home / ".ray" / "auth_token").exists()
    run_here(spec, tmp_path / "alone")
    assert findings(tmp_path / "out") == findings(tmp_path / "alone")


@pytest.mark.slow
def test_python_calls_leave_the_process_as_they_found_it(clouds, tmp_path):
    environment = dict(os.environ)
    spec = tiny_spec(clouds, {"genotype": "dgcnn", "retrain.epochs": 9}, space={"retrain.lr": [3e-3, 4e-3, 5e-3, 1e-9]})
    status = pointsea.sweep(
        spec | {"sampler": "grid", "prune": True, "resources": {"max_concurrent": 1}}, tmp_path, quiet=True
    )
    assert status.succeeded
    assert status.trials["state"].tolist() == ["complete"] * 3 + ["pruned"]
    assert len(list(Sweep(tmp_path).trials())[-1].run.epochs) < 9
    checks = pointsea.doctor(spec, out=tmp_path)
    assert {one.check: one.ok for one in checks} == dict.fromkeys(
        ["version", "device", "data", "folder", "kernels", "retrain step"], True
    )
    assert dict(os.environ) == environment
    assert not ray.is_initialized()


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_faults_at_random_moments(tmp_path):
    assert faults.run(tmp_path, faults=7, seed=0, epochs=8, with_optuna=False).total() == 7


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_faults_among_paused_and_promoted_trials(tmp_path):
    assert faults.run_race(tmp_path, ["checkpoint", "worker"], seed=0) == {"checkpoint": 1, "worker": 1}


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_a_timed_race_that_is_killed_still_ends_with_its_winners_model(clouds, tmp_path, monkeypatch):
    keys = {"space": {"retrain.width": [64, 16]}, "sampler": "grid", "limits": {"params": 158000}}
    keys |= {"halving": {"seconds": [0.5, 3], "final_share": 0.1}, "total_minutes": 10, "resources": {"cpus": 1}}
    spec, out = tiny_spec(clouds, {"genotype": "fixed"}, **keys), tmp_path / "sweep"
    driver = faults.Driver([POINTSEA, "sweep", write_spec(tmp_path / "spec.yaml", spec), "--out", out], log := [])
    try:
        while not (any("paused" in line for line in log) and Sweep(out).configs[1].rung):
            assert driver.runs_for(1, 0), "".join(log)
    finally:
        driver.end(signal.SIGKILL)
    killed = Sweep(out)
    assert not killed.finalists
    assert killed.ledger.seconds > 0
    assert not pointsea.status(out).succeeded
    ended = cli("resume", out, "--set", f"total_minutes={killed.ledger.seconds / 60}").stdout
    assert "1 refused, 1 complete" in ended
    stops = list(Sweep(out).trials())[1].run.stops
    assert len(stops) == 3
    monkeypatch.setattr("pointsea.trial.legs._next_stop", lambda _, run, *__: stops[len(run.stops)])
    replayed = run_here(spec, tmp_path / "here")
    assert [trial.model and replayed.store.read(trial.model) for trial in replayed.trials()] == [
        trial.model and killed.store.read(trial.model) for trial in Sweep(out).trials()
    ]


def simulate_a_gpu_and_start_together():
    """A worker's set-up hook: the cluster's GPUs are fake. Trials wait until the cluster is full."""

    def run_together(runner, run=TrialRunner.run):
        folder = Path(runner.job.folder)
        (folder / f"{runner.job.plan.id}.started").touch()
        while len(list(folder.glob("*.started"))) < {"whole": 3, "halves": 4}.get(folder.name, 1):
            time.sleep(0.1)
        return run(runner)

    simulated_gpu.install()
    TrialRunner.run = run_together


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs GPUs that torch cannot use")
@pytest.mark.slow
def test_trials_get_their_own_gpu_or_their_fraction(clouds, tmp_path):
    def devices(folder, **resources):
        spec = tiny_spec(clouds, {"genotype": "dgcnn"}, seeds=list(range(4)), resources=resources)
        assert pointsea.sweep(spec, folder, quiet=True).succeeded
        return sorted((*own.run.provenance.gpus, own.run.provenance.threads) for own in Sweep(folder).trials())

    def node(gpus):
        return {"num_cpus": 2, "num_gpus": len(gpus), "env_vars": {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}}

    with local_cluster(node("01"), node("7"), {"num_cpus": 1}) as cluster:
        spec = write_spec(tmp_path / "spec.yaml", tiny_spec(clouds, {"genotype": "dgcnn"}))
        command = "sweep", spec, "--out", tmp_path / "cpu", "--address", cluster.address
        refusal = " ".join(cli(*command, expect=1).stderr.split())
        assert re.search(r"failed its device check: torch \S+ cannot use device 'cuda'.*set resources.gpus=0", refusal)
        cli(*command, "--set", "resources.gpus=0")
        hook = {"worker_process_setup_hook": f"{__name__}.simulate_a_gpu_and_start_together"}
        hook["env_vars"] = {"PYTHONPATH": str(ROOT), "TRITON_INTERPRET": "1"}
        with ray.init(cluster.address, runtime_env=hook):
            assert set(devices(tmp_path / "whole")) == {("0", 1), ("1", 1), ("7", 1)}
            diverging = tiny_spec(clouds, {"genotype": "dgcnn"}, ablate={"retrain.lr": [1e30]})
            assert pointsea.sweep(diverging, tmp_path / "failure", quiet=True).counts == {"complete": 1, "failed": 1}
            shares = devices(tmp_path / "halves", gpus=0.5)
    assert shares.count(("7", 1)) == 2
    assert set(shares) <= {("0", 1), ("1", 1), ("7", 1)}


@pytest.mark.slow
def test_the_main_job_waits_for_gpu_nodes_and_runs_on_them(real_data, tmp_path):
    """As after `ray up` in a cloud: the sweep starts before any worker has joined. See `tests.main_job`."""
    main_job.run(real_data / "modelnet10_ply_hdf5_1024", tmp_path, samples=3, changes=main_job.BRIEF)


@pytest.mark.slow
def test_a_sweep_on_s3_resumes_and_exports(clouds, tmp_path, aws):
    aws.client("s3").create_bucket(Bucket="sweeps")
    out, spec = "s3://sweeps/my/sweep", tiny_spec(clouds, {"retrain.epochs": 6}, resources={"cpus": 1})
    command = [POINTSEA, "sweep", write_spec(tmp_path / "spec.yaml", spec), "--out", out]
    driver = faults.Driver(command, log := [])
    try:
        assert driver.runs_for(3, 0), "".join(log)
    finally:
        driver.end(signal.SIGKILL)
    assert pointsea.status(out).counts == {"pending": 1}
    assert "search" not in cli("resume", out).stderr
    run_here(spec, tmp_path / "local")
    assert findings(out) == findings(tmp_path / "local")
    assert pointsea.export(out, tmp_path / "tables")["trials"]["state"].tolist() == ["complete"]
    assert pointsea.evaluate(out)["samples"] == 12
    assert aws.client("s3").head_object(Bucket="sweeps", Key="my/sweep/tables/trials.parquet")["ContentLength"] > 0


@pytest.mark.slow
def test_the_papers_ablations_on_real_modelnet(real_data, tmp_path):
    data = {f"modelnet{n}": real_data / f"modelnet{n}_ply_hdf5_1024" for n in (10, 40)}
    tiny = TINY | {
        f"{stage}.{key}": value
        for stage in ("search", "retrain")
        for key, value in {"epochs": 1, "batch": 128, "points": 8, "subset": 0.04}.items()
    }
    status = pointsea.sweep(
        "table8", tmp_path, data=data, overrides=tiny | {"seeds": [0], "retrain.votes": 1}, quiet=True
    )
    assert status.counts == {"complete": 14}
    assert status.trials["search_id"].nunique() == 5
    assert (
        "| modelnet10 accuracy | Δ | modelnet10 class_accuracy | Δ | modelnet40 accuracy |"
        in (tmp_path / "tables" / "ablations.md").read_text()
    )

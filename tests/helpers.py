"""Small datasets, tiny specs, and ways to run a sweep or to make up its records."""

import json
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import h5py
import numpy as np

from pointsea.api.sweeps import plan
from pointsea.data.files.cloud import Cloud
from pointsea.data.files.write import cloud_bytes
from pointsea.data.sources.furniture import furnish_room
from pointsea.records.attempt import Attempt
from pointsea.records.schema import Epoch, Result, Run, Scores
from pointsea.records.sweep import Sweep, search_folder, trial_folder
from pointsea.tune.launch import open_sweep

ROOT = Path(__file__).parents[1]
POINTSEA = str(Path(sysconfig.get_path("scripts"), "pointsea"))

_STAGE = {"points": 16, "k": 4, "width": 16, "embedding": 16, "cells": 1, "epochs": 2, "batch": 8}
TINY = {f"{stage}.{key}": value for stage in ("search", "retrain") for key, value in _STAGE.items()}
TINY |= {"retrain.votes": 2, "search.convs": 1, "search.finalists": 1, "search.min_convs": 0}


def private_environment(home):
    """Return environment variables that give a process its own home and keep Ray and AWS on this machine."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "POINTSEA_CACHE": str(home / "cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def write_hdf5(folder, classes=3, train=48, test=12, points=32, shift_test_labels=0):
    """Write a dataset in the HDF5 layout: blobs, stretched along an axis that depends on the class."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    (folder / "shape_names.txt").write_text("".join(f"kind{number}\n" for number in range(classes)))
    for split, count in (("train", train), ("test", test)):
        labels = np.arange(count) % classes
        data = random.normal(size=(count, points, 3)) * (0.1 + 0.4 * np.eye(3)[labels % 3])[:, None]
        names = [f"kind{label}/kind{label}_{split}{number:04d}.ply" for number, label in enumerate(labels)]
        with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
            file["data"] = data.astype(np.float32)
            file["label"] = ((labels + shift_test_labels * (split == "test")) % classes).astype(np.uint8)[:, None]
        (folder / f"ply_data_{split}_0_id2file.json").write_text(json.dumps(names))
        (folder / f"{split}_files.txt").write_text(f"data/elsewhere/ply_data_{split}0.h5\n")
    return folder


def write_classes(folder):
    """Write a folder for each class, with clouds of many sizes, formats and units, and no splits."""
    random = np.random.default_rng(0)
    for kind, shape in (("ball", (1, 1, 1)), ("rod", (0.1, 0.1, 1))):
        (folder / kind).mkdir(parents=True)
        for number in range(10):
            xyz = (random.normal(size=(3 if number == 9 else 30 + 10 * number, 3)) * shape + 7) * 10 ** (number % 3)
            file = folder / kind / f"{kind}{number}.{('xyz', 'ply', 'npy', 'las')[number % 4]}"
            if file.suffix in (".xyz", ".npy"):
                (np.save if file.suffix == ".npy" else np.savetxt)(file, xyz)
            else:
                file.write_bytes(cloud_bytes(Cloud(xyz, {}), file.suffix[1:]))
    return folder


def survey(seed, points=400):
    """Return a cloud in survey coordinates, and its labels: ground (2) with a roof (6) above it."""
    random = np.random.default_rng(seed)
    xyz = random.random((points, 3)) * (4, 4, 0.1)
    xyz[:, 2] += xyz[:, 0] > 2.5
    colours = dict(zip(("red", "green", "blue"), random.integers(256, size=(3, points), dtype=np.uint8), strict=True))
    return Cloud(xyz + np.array([6e5, 5e6, 300]), colours), np.where(xyz[:, 2] > 0.5, 6, 2)


def write_scenes(folder, layout):
    (folder / "labels" if layout == "sibling folder" else folder).mkdir(parents=True)
    for number in range(6):
        (cloud, labels), stem = survey(number), folder / f"scan{number}"
        table = np.column_stack([cloud.xyz, *cloud.fields.values(), labels])
        if layout in ("ply", "las"):
            fields = cloud.fields | {"label" if layout == "ply" else "classification": labels}
            stem.with_suffix(f".{layout}").write_bytes(cloud_bytes(Cloud(cloud.xyz, fields), layout))
        elif layout == "npz":
            np.savez(stem, points=cloud.xyz, colors=table[:, 3:6], labels=labels)
        elif layout in ("csv", "last column"):
            np.savetxt(stem.with_suffix(".csv"), table, "%.4f", ",", header="X,Y,Z,R,G,B,Class" * (layout == "csv"))
        else:
            np.savetxt(stem.with_suffix(".xyz"), table[:, :6], "%.4f")
            np.savetxt(
                stem.with_suffix(".labels" if layout == "beside" else ".txt")
                if "beside" in layout
                else folder / "labels" / f"{stem.name}.txt",
                labels,
                "%d",
            )
    return folder


def write_s3dis(folder, points=1500):
    """Write generated rooms in the layout of S3DIS, with its stray bytes and its 14th class."""
    random = np.random.RandomState(0)
    for room in (folder / f"Area_{area}" / f"office_{n}" for area in range(1, 7) for n in (1, 2)):
        (room / "Annotations").mkdir(parents=True)
        for name, rows in furnish_room(random, points).items():
            np.savetxt(
                room / "Annotations" / f"{name}_1.txt", rows * (1, 1, 1, 255, 255, 255), "%.3f %.3f %.3f %d %d %d"
            )
        stairs = b"0.1 0.1 0.1 1 2 3\n0.2 0.2 0.2 103.0\x100000 7 9\n0.3 0.3 0.3 185\x00187 183\n"
        (room / "Annotations" / "stairs_1.txt").write_bytes(stairs)
        (room / "Annotations" / "Icon\r").touch()
    return folder


@contextmanager
def plain_pids():
    """Run PIDS in plain PyTorch, without the fused kernels. It keeps the fast search for neighbours."""
    with (
        mock.patch("pointsea.ops.kernel_point.is_fusable", return_value=False),
        mock.patch("pointsea.ops.norm.is_fusable", return_value=False),
    ):
        yield


def tiny_spec(clouds, settings=None, **keys):
    """Return a spec whose trials take about a second."""
    datasets = keys.pop("datasets", ["clouds"])
    data = dict.fromkeys(datasets, str(clouds))
    return {"preset": "cpu", "datasets": datasets, "data": data, "settings": TINY | (settings or {}), **keys}


def write_spec(file, spec):
    file.write_text(json.dumps(spec))  # JSON is YAML
    return file


def cli(*arguments, expect=0, **options):
    """Run the `pointsea` command, and check its exit status."""
    done = subprocess.run([POINTSEA, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def python(code, *arguments, **options):
    """Run some code in a new interpreter, and return what it printed."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def scheduled(spec, folder):
    """Open a sweep as its driver does, and yield its schedule."""
    with open_sweep(folder, plan(spec, None, None)) as schedule:
        yield schedule


def run_here(spec, folder):
    """Really train every trial of a sweep, one after another and without Ray."""
    import torch

    from pointsea.training.machine import borrowed_process
    from pointsea.trial.runner import TrialRunner

    with scheduled(spec, folder) as schedule, borrowed_process(1):
        while (job := schedule.next_job(slots=1)) or (schedule.begin_final() and (job := schedule.next_job(slots=1))):
            for progress in TrialRunner(job, torch.device("cpu"), 1).run():
                if not schedule.on_progress(job.id, progress):
                    break
            schedule.on_exit(job.id)
        schedule.save_ledger()
    return Sweep(folder)


def invent(store, job, score, test=None, params=1000, state="complete", error=None, epochs=None):
    """Write the records that a worker would have written for a job, with made-up scores."""
    from pointsea.spaces.pointseanet.space import POINTSEANET

    def curve(count, **payload):
        return [Epoch(epoch=n, loss=1 / n, seconds=1, val_score=score, payload=payload) for n in range(1, count + 1)]

    about = {"trial": job.plan.id, "settings": job.settings, "genotype": POINTSEANET.named_genotypes["fixed"]}
    if job.plan.search_id and not store.names(search_folder(job.plan.search_id)):
        weights = {"theta": [[0.2] * 5] * 9, "beta": [[[0.2] * 5] * 3] * 2}
        searched = curve(job.settings["search.epochs"], discrete_score=score - 0.01, architecture=json.dumps(weights))
        Attempt(store, search_folder(job.plan.search_id), Run(state="complete", epochs=searched, **about))
    values = {"val": score, "test": score if test is None else test, "test_voted": score}
    scores = {split: Scores(metrics={"accuracy": v, "class_accuracy": v / 2}, counts=[]) for split, v in values.items()}
    result = Result(params=params, macs=params, latency=0.001, scores=scores) if state == "complete" else None
    trained = curve(job.settings["retrain.epochs"] if epochs is None else epochs)
    Attempt(store, trial_folder(job.plan.id), Run(state=state, epochs=trained, result=result, error=error, **about))


def invent_sweep(spec, folder, outcome):
    """Make up a sweep. `outcome(job)` returns a score, the keywords of `invent`, or None to leave a trial pending."""
    with scheduled(spec, folder) as schedule:
        while job := schedule.next_job(slots=10**9 if not schedule.sweep.manifest.sampled else 1):
            if (made_up := outcome(job)) is not None:
                invent(schedule.sweep.store, job, **(made_up if isinstance(made_up, dict) else {"score": made_up}))
                schedule.on_exit(job.id)
    return folder


def findings(folder):
    """Return all that a sweep found, by trial. None of it may depend on how often the sweep was interrupted."""
    sweep, found = Sweep(folder), {}
    for trial in sweep.trials():
        assert trial.state in ("complete", "paused"), (trial.plan.id, trial.state, trial.reason)
        found[trial.plan.id] = {
            "settings": trial.config.settings,
            "genotype": trial.genotype,
            "epochs": [
                replace(epoch, seconds=0) for run in (trial.search, trial.run) for epoch in (run.epochs if run else [])
            ],
            "rungs": [rung.model_dump(exclude={"seconds"}) for rung in trial.run.rungs],
            "scores": trial.run.result and trial.run.result.scores,
            "model": sweep.store.read(f"{trial.folder}/model.safetensors"),
        }
    return found

"""A retraining that would not fit in a CPU's memory is refused before its search. GPUs: test_simulated_gpu.py."""

import re
from types import SimpleNamespace

import pytest
import torch

import pointsea
from pointsea.records.sweep import Sweep
from pointsea.trial.runner import TrialRunner
from pointsea.tune.memory import check_memory_here, searched_retrainings
from pointsea.tune.spec_file import built_ins, read_spec
from tests.helpers import TINY, scheduled, tiny_spec

CPU = torch.device("cpu")
LARGE = {"retrain.batch": 32, "retrain.points": 32, "retrain.width": 128}


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("pointsea.diagnostics.memory.psutil", SimpleNamespace(virtual_memory=lambda: free))
    return (free := SimpleNamespace(available=8 * 2**20))


def test_the_advised_micro_batch_passes(clouds, tmp_path, little_memory):
    with pytest.raises(pointsea.InputError, match="micro_batch=") as refusal:
        pointsea.sweep(tiny_spec(clouds, LARGE), tmp_path / "whole", quiet=True)
    with pytest.raises(pointsea.InputError, match="micro_batch="):
        pointsea.train("clouds", tmp_path / "alone", data=clouds, preset="cpu", overrides=TINY | LARGE, quiet=True)
    assert not list(tmp_path.glob("*/searches"))
    advised = {"retrain.micro_batch": int(re.search(r"micro_batch=(\d+)", str(refusal.value))[1])}
    with scheduled(tiny_spec(clouds, LARGE | advised), tmp_path / "split") as schedule:
        check_memory_here(schedule.sweep, CPU)
        little_memory.available = 2**10
        with pytest.raises(pointsea.InputError, match="Not even two fit"):
            check_memory_here(schedule.sweep, CPU)


def test_a_sweep_that_has_begun_is_not_refused(clouds, tmp_path, little_memory):
    with scheduled(tiny_spec(clouds, LARGE), tmp_path) as schedule:
        with pytest.raises(pointsea.InputError):
            check_memory_here(schedule.sweep, CPU)
        next(TrialRunner(schedule.next_job(1), CPU, 1).run())
    check_memory_here(Sweep(tmp_path), CPU)


def test_each_row_of_an_ablation_is_checked_at_its_own_size():
    rows = {"retrain.cells": [1, 3], "retrain.k": [30], "search.epsilon": [0.1], "genotype": ["dgcnn"]}
    checked = searched_retrainings(read_spec({"ablate": rows}).spec)
    assert [(flat["retrain.cells"], flat["retrain.k"]) for flat in checked] == [(2, 10), (1, 10), (3, 10), (2, 30)]


def test_sweeps_of_a_published_protocol_train_on_all_the_training_data():
    specs = {name: read_spec(name).spec for name in built_ins() if name.endswith("-paper")}
    refits = {name: {spec.resolve(changes).retrain.refit for changes in spec.probes()} for name, spec in specs.items()}
    held_out = {"epsilon-paper", "k-paper", "semantickitti-paper"}  # to choose a value by, or with no test labels
    assert refits == {name: {name not in held_out} for name in specs}

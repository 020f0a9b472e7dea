"""The GPU path on a simulated device. Each test's body runs in one other process, which has that device."""

import functools
import multiprocessing
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

import pointsea
from benchmarks import simulated_steps
from pointsea.api.sweeps import plan
from pointsea.diagnostics.checks import check_memory, run_checks
from pointsea.diagnostics.request import CheckRequest
from pointsea.ops import conv as conv_module
from pointsea.ops import knn as knn_module
from pointsea.ops import pool, sampling, selfcheck
from pointsea.ops.cuda import race
from pointsea.records.sweep import Sweep
from pointsea.spaces.pointseanet.halving import SuccessiveHalving
from pointsea.spaces.pointseanet.search import BilevelSearch
from pointsea.training import cost
from pointsea.training.retrain import Retraining
from pointsea.trial.runner import TrialRunner
from pointsea.tune.memory import searched_retrainings
from pointsea.tune.spec import Spec
from tests import simulated_gpu
from tests.helpers import TINY, findings, scheduled, tiny_spec, write_scenes
from tests.integration.replay_check import CASES, assert_replays_equal_steps
from tests.ops.test_mixed import assert_group_equals_reference, assert_supernet_equals_reference
from tests.simulated_gpu import DEVICE, state
from tests.spaces.test_pids_search import SMALL

pytest.importorskip("triton")


def _install():
    torch.set_num_threads(1)
    cost._LATENCY_RUNS = 1  # a simulation's latency means nothing
    simulated_gpu.install()


def _install_without_values():
    _install()
    state.values_on = "meta"


@pytest.fixture(scope="module")
def gpu_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install) as process:
        yield process


def _call(name, arguments):
    race._verdicts.clear()
    conv_module._check_triton.cache_clear()
    with mock.patch.multiple(state, winner="triton", interpreted=False, memory=float("inf"), share=1.0):
        getattr(sys.modules[__name__], name).__wrapped__(**arguments)


def on_the_device(test):
    @pytest.mark.usefixtures("_remember_process")
    @functools.wraps(test)
    def send(**arguments):
        _processes[-1].submit(_call, test.__name__, arguments).result()

    return send


_processes = []


@pytest.fixture
def _remember_process(gpu_process):
    _processes[:] = [gpu_process]


@contextmanager
def watched_steps():
    """Yields the names of the learners that took a step. A step that waits for the device fails its trial."""
    seen = set()

    def watch(step):
        def watched(learner, *position):
            state.waits.clear()
            loss = step(learner, *position)
            assert not state.waits, f"a step of {type(learner).__name__} waited for the device: {dict(state.waits)}"
            assert loss.device == torch.device(DEVICE)
            seen.add(type(learner).__name__)
            return loss

        return watched

    with pytest.MonkeyPatch.context() as patch:
        for kind in (BilevelSearch, SuccessiveHalving, Retraining):
            patch.setattr(kind, "step", watch(kind.step))
        yield seen


def run_on_device(spec, folder, stopping=False):
    """If `stopping`, each job is dropped at every checkpoint, and started again from the folder."""
    with scheduled(spec, folder) as schedule:
        while job := schedule.next_job(slots=1):
            while any(stopping and progress.saved for progress in TrialRunner(job, torch.device(DEVICE), 1).run()):
                state.generator.seed()  # as in a new process
            schedule.on_exit(job.id)
    return findings(folder)


def write_objects(folder, labelled):
    """Two classes of small clouds of unequal sizes, with normals and perhaps parts."""
    random = np.random.default_rng(0)
    for number in range(16):
        xyz = random.normal(size=(20 + number, 3)) * (1, 1, 0.2 + number % 2)
        arrays = {"points": xyz, "normals": xyz / np.linalg.norm(xyz, axis=1, keepdims=True)}
        (own := folder / f"kind{number % 2}").mkdir(parents=True, exist_ok=True)
        np.savez(own / f"cloud{number}", **arrays, **({"labels": 1 * (xyz[:, 0] > 0)} if labelled else {}))
    return folder


def _both(settings):
    return {f"{stage}.{key}": value for stage in ("search", "retrain") for key, value in settings.items()}


BRIEF = _both({"batch": 4, "points": 36, "epochs": 1, "dropout": 0.2}) | {"retrain.epochs": 2, "retrain.votes": 2}
METHODS = {
    "pointseanet": TINY | BRIEF | {"search.finalists": 3, "search.heat_steps": 1, "search.min_convs": 2},
    "pids": SMALL | BRIEF | {"search.samples": 4, "search.finalists": 1, "search.subset": 0.4},
}
METHODS["staged"] = METHODS["pointseanet"] | _both({"skeleton": "staged", "optimizer": "muon", "cells": 2, "stride": 2})
METHODS["staged"] |= _both({"growth": 2, "bottleneck": 2}) | {"search.stem_stride": 2, "search.patch": 4}
METHODS["staged"] |= _both({"moments": True, "overlap": 1.0}) | {"align": True}
# Between them, the tasks take every branch that depends on a setting.
TASKS = {
    "classification": {"precision": "auto", "retrain.weight_average": 0.5, "retrain.clip": 1.0},
    "retrieval": {"retrain.micro_batch": 2, "retrain.compactness": 1.0},
    "parts": {"retrain.label_smoothing": 0.1},
    "scenes": {"voxel": 0.8, "precision": "auto", "local_ground": True, "retrain.overlap": 1.0},
    "normals": {"retrain.optimizer": "sgd", "retrain.clip": 1.0},
    "oriented-normals": {},
}
DOWNSAMPLED = {"retrain.stem_stride": 2, "retrain.patch": 4, "retrain.cells": 2, "retrain.stride": 2}
OF_POINTSEANET = {
    "classification": DOWNSAMPLED | {"retrain.relative": True},
    "retrieval": {"retrain.graph": "features", "search.aggregation": "sum", "search.levels": 1},
    "parts": DOWNSAMPLED,
    "oriented-normals": {"search.epsilon_greedy": False},
}


def small_spec(method, task, data):
    """Write a small dataset for the task into the folder `data`, and return the spec of one brief trial on it."""
    write_scenes(data, "npz") if task == "scenes" else write_objects(data, task == "parts")
    settings = METHODS[method] | TASKS[task] | (OF_POINTSEANET.get(task, {}) if method == "pointseanet" else {})
    return {"datasets": ["own"], "data": {"own": str(data)}, "settings": settings | {"task": task}}


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", METHODS)
@on_the_device
def test_a_whole_trial_runs_resumes_and_predicts_without_waiting_in_a_step(method, task, tmp_path):
    data, spec = tmp_path / "data", small_spec(method, task, tmp_path / "data")
    settings = spec["settings"]
    state.winner = "pytorch" if task == "normals" else "triton"
    with watched_steps() as learners:
        whole = run_on_device(spec, tmp_path / "whole")
        # One of PIDS's samples is enough to train again.
        shutil.copytree(tmp_path / "whole", tmp_path / "stopped")
        for run in [*(tmp_path / "stopped").glob("trials/*"), *(tmp_path / "stopped").glob("searches/*")]:
            if not run.match("sample-*-000[1-3]"):
                shutil.rmtree(run)
        assert run_on_device(spec, tmp_path / "stopped", stopping=True) == whole
    assert learners == {"Retraining", *(["Candidate"] if method == "pids" else ["BilevelSearch", "SuccessiveHalving"])}

    provenance = next(Sweep(tmp_path / "whole").trials()).run.provenance
    assert provenance.device == "Simulated GPU"
    assert provenance.precision == ("bf16" if "precision" in settings else "fp32")
    winners = {verdict.partition(",")[0].lower() for verdict in provenance.kernels.values()}
    assert winners == (set() if method == "pids" else {state.winner})
    if method == "pointseanet":
        assert any("bfloat16, training" in name for name in provenance.kernels) == ("precision" in settings)

    file, model = next(data.rglob("*.npz")), pointsea.load_model(tmp_path / "whole")
    assert len(pointsea.predict(model, file, tmp_path / "out", device=DEVICE)) == 1
    expected, found = model.predict(file, votes=2), model.to(DEVICE).predict(file, votes=2)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@on_the_device
def test_steps_replayed_from_a_graph_equal_those_run_in_python(case):
    with mock.patch.object(race, "triton_wins", return_value=True):  # other tests run the races, which take long
        assert_replays_equal_steps(case, torch.device(DEVICE), tolerance=0)


@on_the_device
def test_the_device_notices_waits_and_refuses_mixing():
    x = torch.ones(3, device=DEVICE)
    for waits in (lambda: x.sum().item(), x.tolist, lambda: x[x > 0], lambda: torch.ones(3).to(DEVICE), x.unique):
        state.waits.clear()
        waits()
        assert state.waits
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)


@pytest.mark.slow
@on_the_device
def test_the_real_kernels_take_the_devices_tensors():
    state.interpreted = True
    with mock.patch.object(selfcheck, "_MOST_POINTS", 33):
        layer, x = pointsea.PointSeaConv(8), torch.randn(24, 8, generator=torch.Generator().manual_seed(0))
        expected = layer(x, pointsea.knn(x, 3))
        with race.recording({}) as verdicts:
            found = layer.to(DEVICE)(x.to(DEVICE), pointsea.knn(x.to(DEVICE), 3))
            sampling.farthest_points(x[None, :, :3].to(DEVICE), 5)
    assert [verdict.partition(",")[0] for verdict in verdicts.values()] == ["Triton"] * 3
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_papers_search_step_takes_at_most_1200_launches():
    # It has a process of its own, because the tensors that it caches on the device hold no values.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install_without_values) as process:
        launches, _, waits, peak = process.submit(simulated_steps.count, "search", None, {}, "Triton").result()
    assert launches <= 1200
    assert waits == 0
    assert peak <= 2.0


@pytest.mark.parametrize("winner", ["triton", "pytorch"])
@on_the_device
def test_a_supernet_equals_itself_run_edge_by_edge(winner):
    state.winner = winner
    with race.recording({}) as verdicts, mock.patch.object(selfcheck, "_MOST_POINTS", 33):
        assert_supernet_equals_reference({"relative": True, "width": 5}, False, torch.float32, DEVICE)
    assert {verdict.partition(",")[0].lower() for verdict in verdicts.values()} == {winner}


@on_the_device
def test_a_kernel_that_mixes_up_a_groups_members_is_caught():
    from pointsea.ops.cuda.edges import TritonEdges

    def aggregate(*inputs, real=TritonEdges.aggregate):
        return real(*inputs).flip(1)

    with mock.patch.object(TritonEdges, "aggregate", aggregate), race.recording({}) as verdicts:
        assert_group_equals_reference(3, "max", None, DEVICE)  # PyTorch takes over
    assert ["ArithmeticError" in verdict for verdict in verdicts.values()] == [True]


def call_operator(name):
    x = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    graph, layer = pointsea.knn(x, 4).index.to(DEVICE), pointsea.PointSeaConv(3).to(DEVICE).eval()
    with race.recording({}) as verdicts, torch.inference_mode():
        if name == "convolution":
            layer(x.to(DEVICE), graph)
        elif name == "pooling":
            pool.pool(x.to(DEVICE), graph[:9])
        else:
            pointsea.knn(x.to(DEVICE), 4) if name == "kNN" else sampling.farthest_points(x[None].to(DEVICE), 9)
    (verdict,) = verdicts.values()
    return verdict


def _triton_launches():
    return sum(count for name, count in state.launches.items() if name.startswith("triton"))


@pytest.mark.parametrize("name", ["convolution", "kNN", "sampling", "pooling"])
@pytest.mark.parametrize("case", ["faster", "slower", "wrong", "cannot be built"])
@on_the_device
def test_a_kernel_is_used_only_if_it_is_right_and_faster(name, case):
    from pointsea.ops.cuda.edges import TritonEdges

    owners = {"convolution": TritonEdges, "kNN": knn_module, "sampling": sampling, "pooling": pool}
    owner, attribute = owners[name], "aggregate" if name == "convolution" else "_in_triton"
    real = getattr(owner, attribute)

    def kernel(*inputs):
        if case == "cannot be built":
            raise RuntimeError("Failed to find C compiler")
        return real(*inputs).flip(-1) if case == "wrong" else real(*inputs)

    state.winner = "pytorch" if case == "slower" else "triton"
    with mock.patch.object(owner, attribute, kernel):
        verdict, before = call_operator(name), _triton_launches()
        assert call_operator(name) == verdict
    expected = {
        "faster": "Triton, 1 ms against 2 ms",
        "slower": "PyTorch, 1 ms against 2 ms",
        "wrong": "PyTorch, because Triton failed (ArithmeticError",
        "cannot be built": "PyTorch, because Triton failed (RuntimeError: Failed to find C compiler)",
    }
    assert verdict.startswith(expected[case])
    assert (_triton_launches() > before) == (case == "faster")


@on_the_device
def test_a_fault_in_one_late_tile_is_caught():
    from pointsea.ops.cuda.edges import TritonEdges

    def aggregate(*inputs, real=TritonEdges.aggregate):
        before, tile, after = real(*inputs).tensor_split([1008, 1024], 2)
        return torch.cat([before, tile.flip(2), after], 2)

    with mock.patch.object(TritonEdges, "aggregate", aggregate):
        assert "ArithmeticError" in call_operator("convolution")


@pytest.mark.slow
@on_the_device
def test_doctor_shows_each_race(clouds):
    manifest = plan(tiny_spec(clouds), None, None)
    checkup, spec = CheckRequest.quick(manifest.data, None), Spec.model_validate(manifest.spec)
    checkup.steps, checkup.retrainings = {"search": spec.largest("search").flat()}, searched_retrainings(spec)
    found = run_checks(checkup, "here", 1, 0.5)
    assert all(finding.ok for finding in found), found
    assert state.share == 0.5
    assert [finding.detail for finding in found if finding.check in ("memory", "race")] == [
        "8 clouds fit at once",
        "kNN of width 3, k 4, up to 8 clouds of up to 16 points: Triton, 1 ms against 2 ms",
        *(
            f"{count} convolutions (3 relaxed pairs, max) of width 16, k 4, up to 128 points, float32, training: "
            "Triton, 1 ms against 2 ms"
            for count in (2, 3, 4)
        ),
    ]


@pytest.mark.slow
@on_the_device
def test_the_micro_batch_that_is_advised_fits(clouds, tmp_path):
    large = {"retrain.batch": 32, "retrain.points": 32, "retrain.width": 64, "retrain.epochs": 1, "search.epochs": 1}

    def check(settings):
        manifest = plan(tiny_spec(clouds, settings), None, None)
        return check_memory(
            searched_retrainings(Spec.model_validate(manifest.spec)), manifest.data, torch.device(DEVICE)
        )

    assert check(large) == "32 clouds fit at once"  # which also settles the races, whose checks have one size
    state.peak = before = state.used
    check(large)
    state.memory = before + 0.8 * (state.peak - before)
    with pytest.raises(pointsea.InputError, match=r"after the search.*Set retrain.micro_batch=\d+") as refusal:
        check(large)
    advised = large | {"retrain.micro_batch": int(re.search(r"micro_batch=(\d+)", str(refusal.value))[1])}
    assert check(advised) == f"{advised['retrain.micro_batch']} clouds fit at once"
    assert run_on_device(tiny_spec(clouds, advised), tmp_path)

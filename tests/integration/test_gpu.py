"""The GPU path on real hardware. These tests are skipped where there is none, and need neither Ray nor Optuna."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import pointsea
from pointsea.ops import knn as knn_module
from pointsea.ops import sampling
from pointsea.ops.conv import conv
from pointsea.ops.conv_reference import conv_reference
from pointsea.ops.cuda import race
from pointsea.records.sweep import Sweep
from pointsea.spaces.pointseanet.halving import SuccessiveHalving
from pointsea.spaces.pointseanet.search import BilevelSearch
from pointsea.training.graphed_step import GraphedStep
from pointsea.training.retrain import Retraining
from pointsea.trial.runner import TrialRunner
from tests.helpers import scheduled
from tests.integration.replay_check import CASES, assert_replays_equal_steps
from tests.integration.test_simulated_gpu import METHODS, TASKS, small_spec
from tests.ops.test_mixed import assert_supernet_equals_reference

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICE = torch.device("cuda", 0)


def with_waits(mode, function):
    """Return `function`, but with CUDA's treatment of a host that waits set to `mode` while it runs."""

    def call(*arguments):
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode(mode)
        try:
            return function(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode(before)

    return call


@contextmanager
def steps_that_may_not_wait():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(race, "_race", with_waits("default", race._race))
        patch.setattr(GraphedStep, "_record", with_waits("default", GraphedStep._record))
        for learner in (BilevelSearch, SuccessiveHalving, Retraining):
            patch.setattr(learner, "step", with_waits("error", learner.step))
        yield


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", METHODS)
def test_a_whole_trial_runs_resumes_and_predicts_without_waiting_in_a_step(method, task, tmp_path):
    spec = small_spec(method, task, tmp_path / "data")
    with steps_that_may_not_wait(), scheduled(spec, tmp_path / "run") as schedule:
        while job := schedule.next_job(slots=1):
            while any(progress.saved for progress in TrialRunner(job, DEVICE, 1).run()):
                pass  # it was dropped at a checkpoint, and starts again from the folder
            schedule.on_exit(job.id)
    run = next(Sweep(tmp_path / "run").trials()).run
    assert run.state == "complete", "\n".join(file.read_text() for file in tmp_path.rglob("traceback.txt"))
    assert run.provenance.device == torch.cuda.get_device_name(DEVICE)
    assert not [verdict for verdict in run.provenance.kernels.values() if "failed" in verdict]

    file, model = next((tmp_path / "data").rglob("*.npz")), pointsea.load_model(tmp_path / "run")
    expected, found = model.predict(file, votes=2), model.to(DEVICE).predict(file, votes=2)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_steps_replayed_from_a_graph_equal_those_run_in_python(case):
    assert_replays_equal_steps(case, DEVICE, tolerance=2e-2)  # atomic additions land in any order


@pytest.mark.parametrize("changes", [{}, {"relative": True, "width": 5}, {"levels": 1, "aggregation": "sum"}], ids=str)
def test_a_supernet_equals_itself_run_edge_by_edge(changes):
    assert_supernet_equals_reference(changes, False, torch.float32, DEVICE)


@pytest.mark.parametrize("backend", ["triton", "pytorch"])
@pytest.mark.parametrize("aggregation", ["max", "mean"])
@pytest.mark.parametrize("pairs", [("e3", "e2", "e4"), ("e3", "e5", "e3"), ("e4", "e3", "e5"), ("e3",)], ids=str)
def test_a_convolution_equals_the_reference_at_the_papers_size(pairs, aggregation, backend):
    """With 16 clouds, thousands of blocks add to the same gradients at once."""
    torch.manual_seed(0)
    layer, x = pointsea.PointSeaConv(128, pairs).to(DEVICE), torch.randn(16 * 1024, 128, device=DEVICE)
    graph, upstream = pointsea.knn(x, 20, tuple(range(0, len(x) + 1, 1024))), torch.randn_like(x)

    def run(function, dtype):
        inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in (x, layer.weight, layer.bias)]
        output = function(inputs[0], graph, *inputs[1:], layer.pairs, aggregation)
        return output, *torch.autograd.grad(output, inputs, upstream.to(dtype))

    found, expected = run(partial(conv, backend=backend), torch.float32), run(conv_reference, torch.float64)
    # Among millions of maxima and ReLUs, rounding decides a few the other way, and each moves one gradient whole.
    for got, wanted, tolerance in zip(found, expected, [1e-5, 5e-3, 5e-3, 5e-3], strict=True):
        assert (got - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize(("points", "width"), [(100, 3), (1024, 3), (1024, 128), (4096, 3), (9000, 3)])
def test_neighbours_and_samples_equal_the_cpus(points, width):
    x = torch.randn(3 * points, width, generator=torch.Generator().manual_seed(0))
    offsets = tuple(range(0, len(x) + 1, points))
    expected = knn_module.knn_reference(x.double(), offsets, 20)
    assert (pointsea.knn(x.to(DEVICE), 20, offsets).index.cpu() != expected).float().mean() < 1e-3
    clouds = (100 * x[:, :3]).round().view(3, points, 3)  # whole numbers have exact distances
    assert sampling.farthest_points(clouds.to(DEVICE), 50).cpu().equal(sampling.farthest_points(clouds, 50))

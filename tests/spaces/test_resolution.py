"""PointSeaNet's downsampling and upsampling, and the operators that they use."""

from copy import deepcopy
from dataclasses import replace
from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pointsea
from pointsea import InputError
from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.diagnostics.step_timing import make_step, random_problem
from pointsea.models.prediction import TrainedModel
from pointsea.ops.graph import Clouds
from pointsea.ops.knn import nearest
from pointsea.ops.pool import interpolate, pool, pool_reference
from pointsea.ops.sampling import downsample, farthest_points
from pointsea.spaces.pointseanet.space import POINTSEANET
from tests.helpers import TINY
from tests.spaces.test_pointseanet import settings

SHAPE = {"stem_stride": 2, "patch": 6, "stride": 3, "growth": 2, "relative": True, "cells": 2, "points": 48}
THINNED = {f"{stage}.{key}": value for stage in ("search", "retrain") for key, value in SHAPE.items()}
sizes_of_clouds = st.lists(st.integers(9, 150), min_size=1, max_size=3)


def clouds_of(sizes, seed=0, width=3):
    return Clouds(
        torch.randn(sum(sizes), width, generator=torch.Generator().manual_seed(seed)), (0, *accumulate(sizes))
    )


def build(task, changes):
    torch.manual_seed(0)
    own = settings({"task": task, "retrain.dropout": 0} | changes)
    return TrainedModel(own, POINTSEANET.named_genotypes["fixed"], "", About(classes=["a", "b", "c"]))


def packed(clouds):
    return Batch(*clouds, torch.zeros(len(clouds.offsets) - 1))


@given(sizes_of_clouds, st.integers(1, 9), st.booleans(), st.sampled_from([torch.float32, torch.float64]))
def test_nearest_equals_a_sort_of_all_distances(sizes, k, equal, dtype):
    sizes = sizes[:1] * 3 if equal else sizes
    among, queries = clouds_of(sizes), clouds_of([size // 2 + 30 for size in sizes], seed=1)
    expected = [
        torch.cdist(asks.points.double(), own.points.double()).argsort()[:, :k] + first
        for own, asks, first in zip(among.split(), queries.split(), among.offsets, strict=False)
    ]
    found = nearest(*(own._replace(points=own.points.to(dtype)) for own in (among, queries)), k)
    assert found.tolist() == torch.cat(expected).tolist()


def test_nearest_stays_within_each_cloud_whatever_the_values():
    among = Clouds(torch.cat([torch.zeros(5, 3), torch.full((4, 3), torch.nan)]), (0, 5, 9))
    found = nearest(among, Clouds(torch.zeros(2, 3), (0, 1, 2)), 4)
    assert set(found[0].tolist()) <= set(range(5))
    assert set(found[1].tolist()) <= set(range(5, 9))


@given(sizes_of_clouds, st.integers(1, 20), st.integers(1, 9))
def test_downsampling_keeps_the_farthest_share_of_each_cloud(sizes, stride, fewest):
    clouds, counts = clouds_of(sizes), [max(fewest, -(-size // stride)) for size in sizes]
    rows, offsets = downsample(clouds, stride, fewest)
    each = zip(clouds.split(), counts, clouds.offsets, strict=False)
    assert rows.equal(torch.cat([farthest_points(own.points[None], count)[0] + first for own, count, first in each]))
    assert offsets == (0, *accumulate(counts))


@given(st.integers(1, 70), st.integers(1, 30), st.integers(1, 40))
def test_pooling_and_its_gradient_equal_the_reference(width, k, centres):
    x, upstream = clouds_of([50], width=width).points.requires_grad_(), clouds_of([centres], 1, width).points
    index = torch.randint(50, (centres, k), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    ours, theirs = (form(x, index) for form in (pool, pool_reference))
    assert ours.equal(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(own, x, upstream) for own in (ours, theirs)))


def test_interpolation_weighs_by_inverse_squared_distance():
    coarse = Clouds(torch.tensor([[0.0, 0, 0], [3, 0, 0], [50, 0, 0]]), (0, 3))
    fine = Clouds(torch.tensor([[3.0, 0, 0], [1, 0, 0]]), (0, 2))
    assert interpolate(torch.tensor([[10.0], [20], [99]]), coarse, fine, k=2)[:, 0].tolist() == pytest.approx([20, 12])


@pytest.mark.parametrize("task", ["classification", "normals"])
@pytest.mark.parametrize(
    "changes", [{}, {"retrain.stem_stride": 1}, {"retrain.stride": 1}, {"retrain.graph": "features"}]
)
def test_a_network_equals_its_plain_form_and_ignores_other_clouds(task, changes):
    model, clouds = build(task, THINNED | changes), clouds_of([40, 6, 25, 40])
    assert_plain_and_independent(model, clouds)


def assert_plain_and_independent(model, clouds):
    """Check a network against its float64 form in PyTorch, and each cloud's output against that of the cloud alone."""
    plain = deepcopy(model).double()  # which takes no kernel
    ours, theirs = model(packed(clouds)), plain(packed(clouds._replace(points=clouds.points.double())))
    torch.testing.assert_close(ours, theirs.float(), rtol=0, atol=2e-3)
    gradients = [
        torch.cat([own.flatten() for own in torch.autograd.grad(outputs[:, 0].sum(), list(network.parameters()))])
        for outputs, network in ((ours, model), (theirs, plain))
    ]
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[1].norm()
    alone = torch.cat([model.eval()(packed(own)) for own in clouds.split()])
    torch.testing.assert_close(model(packed(clouds)), alone, rtol=0, atol=1e-5)


def test_cells_grow_wider_on_fewer_points():
    model, seen = build("classification", THINNED | {"retrain.cells": 3, "retrain.width": 32}), []
    for cell in model.network.cells:
        cell.register_forward_hook(lambda _, __, out: seen.append(tuple(out.shape)))
    model(torch.randn(2, 54, 3))
    assert seen == [(2 * 27, 4 * 32), (2 * 9, 4 * 64), (2 * 4, 4 * 128)]  # never fewer than k


@pytest.mark.parametrize("relative", [False, True])
def test_a_difference_of_equal_features_holds_the_relative_position(relative):
    cell, xyz = build("classification", {"retrain.relative": relative}).eval().network.cells[0], torch.randn(20, 3)
    graph = pointsea.knn(xyz, 4)
    near, far = (cell([torch.ones(20, 16)] * 2, own, graph, None)[:, 16:32] for own in (xyz, 3 * xyz))
    assert torch.allclose(near, far) != relative


@pytest.mark.parametrize("job", ["search", "retrain"])
def test_a_step_off_the_cpu_never_reads_from_its_device(job, monkeypatch):
    monkeypatch.setattr("pointsea.training.scoring.Problem.outputs", lambda _, forward, batch: forward(batch))
    monkeypatch.setattr("pointsea.training.optimiser.Optimiser.step", lambda *_: None)
    own = settings(THINNED | {"task": "normals"})
    problem = random_problem(own, job, torch.device("meta"))
    assert make_step(job, own, POINTSEANET.named_genotypes["fixed"], problem)().is_meta


def test_a_step_in_bfloat16_learns_in_float32():
    own = settings(THINNED | {"task": "normals"})
    problem = replace(random_problem(own, "retrain", torch.device("cpu")), precision="bf16")
    assert make_step("retrain", own, POINTSEANET.named_genotypes["fixed"], problem)().isfinite()


def test_a_cloud_smaller_than_a_patch_is_refused_by_the_bare_network_and_filled_by_predict():
    model = build("classification", THINNED).eval()
    with pytest.raises(ValueError, match=r"k = 6 .* 5 points"):
        model(torch.randn(1, 5, 3))
    assert model.predict(torch.randn(3, 3).numpy())["class"] in model.classes


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"retrain.patch": 49}, r"patch \(49\) is above"), ({"retrain.cells": 12}, "widths above 2048")],
)
def test_impossible_shapes_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        settings(THINNED | changes)


@pytest.mark.slow
def test_parts_are_learned_through_the_interpolation(tmp_path):
    small = TINY | THINNED | {"retrain.points": 128, "retrain.epochs": 6, "retrain.lr": 0.02, "retrain.votes": 1}
    done = pointsea.train("furniture", tmp_path, genotype="dgcnn", preset="fast", overrides=small, quiet=True)
    assert done.trials["val_score"].item() > 0.7

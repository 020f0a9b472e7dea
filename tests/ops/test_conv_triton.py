"""The CPU kernel's cases on the Triton kernels: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from itertools import accumulate

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pointsea.ops import conv_nodes, pool, sampling
from pointsea.ops import knn as knn_module
from pointsea.ops.conv import conv
from pointsea.ops.graph import Clouds, Graph
from pointsea.ops.selfcheck import compare_with_reference
from tests.helpers import ROOT
from tests.ops.test_conv import AGGREGATIONS, TWO_LEVEL_DAGS, assert_equals_reference, choices, cloud, relaxed
from tests.ops.test_mixed import assert_group_equals_reference

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def check(x, graph, choice, aggregation):
    assert_equals_reference(x, graph, choice, aggregation, ["triton"], DEVICE)


@pytest.mark.slow
def test_every_two_level_dag(monkeypatch):
    for number, choice in enumerate(TWO_LEVEL_DAGS):
        monkeypatch.setattr(conv_nodes, "is_gpu", lambda _, kept=number % 2: kept)
        check(*cloud((7, 6)), choice, AGGREGATIONS[number % 3])


@pytest.mark.slow
@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("pairs", [1, 3, 10])
def test_relaxed_weights_with_duplicate_points(pairs, aggregation, monkeypatch):
    monkeypatch.setattr(conv_nodes, "is_gpu", lambda _: True)  # a small batch is kept for the backward pass
    check(*cloud((13, 14), duplicates=True), relaxed(pairs), aggregation)


@pytest.mark.slow
@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_chunks_and_blocks_of_channels_join_up(aggregation, monkeypatch):
    monkeypatch.setattr(conv_nodes, "KEPT_VALUES", 0)
    monkeypatch.setattr(conv_nodes, "CHUNK_VALUES", 1)
    check(*cloud((4, 5, 17), width=35, k=3), relaxed(3), aggregation)  # two clouds in a chunk, then one in two


@pytest.mark.parametrize(
    ("choice", "aggregation", "is_kept"),
    [
        (3, "max", True),
        pytest.param(3, "max", False, marks=pytest.mark.slow),
        pytest.param(1, "sum", False, marks=pytest.mark.slow),
        pytest.param((("e2",), ("e5",), ("e4",)), "mean", True, marks=pytest.mark.slow),
    ],
)
def test_a_group_equals_its_convolutions_one_by_one(choice, aggregation, is_kept, monkeypatch):
    monkeypatch.setattr(conv_nodes, "is_gpu", lambda _: is_kept)
    assert_group_equals_reference(choice, aggregation, "triton", DEVICE, sizes=(0, 4, 9))


def test_one_neighbour_with_products_side_by_side():
    check(*cloud((5,), width=4, k=1), (("e3",), ("e2",), ("e1",)), "sum")


@pytest.mark.slow
@settings(max_examples=12)
@given(choices, st.sampled_from(AGGREGATIONS), st.integers(2, 50), st.integers(1, 9))
def test_any_dag_at_odd_sizes(choice, aggregation, width, k):
    check(*cloud((9, 12), width, k), choice, aggregation)


@pytest.mark.parametrize("backend", ["triton", "pytorch"])
def test_bfloat16_products_are_close_and_really_narrow(backend):
    def narrow(*inputs):
        return conv(*inputs, backend, torch.bfloat16)

    choice = ("e3",), ("e2",), ("e4",)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pointsea.ops.selfcheck._MOST_POINTS", 40)
        assert 1e-4 < compare_with_reference(narrow, DEVICE, choice, "max", 32, 4, torch.bfloat16) < 1e-2


@pytest.mark.parametrize("backend", ["triton", "pytorch"])
def test_a_nan_reaches_the_output(backend):
    x, weight, bias = torch.ones(3, 16), torch.ones(1, 16, 16), torch.ones(1, 16)
    x[1] = torch.nan
    graph = Graph.from_index(torch.tensor([[0, 1, 2], [0, 0, 2], [2, 0, 2]], device=DEVICE))
    out = conv(x.to(DEVICE), graph, weight.to(DEVICE), bias.to(DEVICE), (("e2",),), "max", backend)
    assert out.isnan().any(1).tolist() == [True, False, False]


@pytest.mark.slow
def test_the_papers_kernels_are_few_and_fit_an_a10g_and_an_h100():
    command = [sys.executable, "-m", "benchmarks.kernels", "--paper", "--untimed", "--architectures", "86", "90"]
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # Four operations in two directions and two dtypes serve every DAG. The other two are kNN and sampling.
    assert done.stdout.count("| sm_86 |") == 18
    assert done.stdout.count("| sm_90 |") == 18


@settings(max_examples=8)
@given(st.lists(st.integers(9, 70), min_size=1, max_size=3), st.integers(1, 6), st.integers(1, 9))
def test_knn_in_clouds_of_any_sizes(sizes, width, k):
    offsets = (0, *accumulate(sizes))
    x = torch.randn(offsets[-1], width, generator=torch.Generator().manual_seed(k))
    found = knn_module._in_triton(Clouds(x.to(DEVICE), offsets), None, k)
    assert found.cpu().equal(knn_module.knn_reference(x.double(), offsets, k))


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(9, 40), st.integers(1, 70)), min_size=1, max_size=3), st.integers(1, 9))
def test_the_nearest_points_of_other_points(sizes, k):
    random, spans = torch.Generator().manual_seed(k), [(0, *accumulate(side)) for side in zip(*sizes, strict=True)]
    sides = [Clouds(torch.randn(offsets[-1], 3, generator=random), offsets) for offsets in spans]
    found = knn_module._in_triton(*(Clouds(x.to(DEVICE), offsets) for x, offsets in sides), k)
    assert found.cpu().equal(knn_module.nearest_reference(*(Clouds(x.double(), offsets) for x, offsets in sides), k))


@pytest.mark.parametrize(("kept", "k", "width"), [(5, 1, 3), (21, 6, 48)])
def test_pooling_and_its_gradient_equal_the_reference(kept, k, width):
    random = torch.Generator().manual_seed(0)
    x = (torch.randn(30, width, generator=random) - 2).to(DEVICE).requires_grad_()  # most maxima are negative
    index = torch.randint(30, (kept, k), generator=random).to(DEVICE)
    found, expected = pool._in_triton(x, index), pool.pool_reference(x, index)
    assert found.equal(expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, expected.detach()) for each in (found, expected)))


def test_knn_stays_within_each_cloud_whatever_the_values():
    x = torch.cat([torch.zeros(10, 3), torch.full((9, 3), torch.nan)])
    index = knn_module._in_triton(Clouds(x.to(DEVICE), (0, 10, 19)), None, 9).cpu()
    assert index[:, 0].tolist() == list(range(19))
    assert index[:10].max() < 10
    assert index[10:].sort().values.tolist() == [list(range(10, 19))] * 9


@settings(max_examples=8)
@given(st.lists(st.integers(2, 70), min_size=1, max_size=3), st.floats(0, 1), st.sampled_from([2, 100]))
def test_sampling_equals_the_reference_with_ties_and_copies(sizes, share, reach):
    x = torch.randint(reach, (sum(sizes), 3), generator=torch.Generator().manual_seed(sizes[0])).float()
    counts, offsets = [max(1, int(share * size)) for size in sizes], (0, *accumulate(sizes))
    each = zip(x.split(sizes), counts, offsets, strict=False)
    expected = [sampling.farthest_points_reference(cloud[None], count)[0] + first for cloud, count, first in each]
    assert sampling._in_triton(Clouds(x.to(DEVICE), offsets), (0, *accumulate(counts))).cpu().equal(torch.cat(expected))


def test_sampling_stays_within_its_cloud():
    clouds = Clouds(torch.full((9, 3), torch.nan, device=DEVICE), (0, 5, 9))
    assert sampling._in_triton(clouds, clouds.offsets).tolist() == list(range(9))

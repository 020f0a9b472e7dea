"""The CPU kernel's cases on the Triton kernels: on a GPU if there is one, else in Triton's interpreter."""

import os
from itertools import accumulate

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pointsea.ops import conv as conv_module
from pointsea.ops import knn as knn_module
from pointsea.ops import sampling
from pointsea.ops.cuda import conv as cuda
from tests.helpers import python
from tests.test_conv import AGGREGATIONS, TWO_LEVEL_DAGS, assert_equals_reference, choices, cloud, relaxed

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def check(x, graph, choice, aggregation):
    assert_equals_reference(x, graph, choice, aggregation, ["triton"], DEVICE)


@pytest.mark.timeout(3600)  # on a GPU, each is compiled
def test_every_two_level_dag():
    for number, choice in enumerate(TWO_LEVEL_DAGS):
        check(*cloud((7, 6)), choice, AGGREGATIONS[number % 3])


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("pairs", [1, 3, 10])
def test_relaxed_weights_with_duplicate_points(pairs, aggregation, monkeypatch):
    monkeypatch.setattr(cuda, "_BACKWARD_BLOCKS", 2)  # so that a block takes several tiles
    check(*cloud((13, 14), duplicates=True), relaxed(pairs), aggregation)


@settings(max_examples=12)
@given(choices, st.sampled_from(AGGREGATIONS), st.integers(2, 50), st.integers(1, 9))
def test_any_dag_at_odd_sizes(choice, aggregation, width, k):
    check(*cloud((9, 12), width, k), choice, aggregation)


def test_a_kernel_is_used_only_if_it_agrees_with_the_reference(monkeypatch, caplog):
    agrees = conv_module.triton_agrees.__wrapped__
    with torch.inference_mode():
        assert agrees(DEVICE, 3, "max", 16, 4)
    monkeypatch.setattr(conv_module, "run_triton", lambda *inputs: cuda.run_triton(*inputs).flip(0))
    assert not agrees(DEVICE, 3, "max", 16, 4)
    assert "slower PyTorch path (ArithmeticError" in caplog.text


COMPILE = """
import sys, torch, triton
from triton.backends.compiler import GPUTarget
from pointsea.ops.conv import _discrete
from pointsea.ops.cuda import knn, sampling
from pointsea.ops.cuda.conv import LAUNCH, kernels, tile_sizes
from pointsea.ops.program import lower

def build(kernel, sizes, options):
    kinds = {"index": "*i32", "offsets": "*i64"} | dict.fromkeys(("points", "width", "k", "count"), "i32")
    kinds |= dict.fromkeys(sizes, "constexpr")
    source = triton.compiler.ASTSource(kernel, {name: kinds.get(name, "*fp32") for name in kernel.arg_names}, sizes)
    binary = triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32), options)
    print(len(binary.asm["cubin"]), binary.metadata.shared)

search = lower((((True,) * 4,),) * 3)
retrain = _discrete((("e3",), ("e2",), ("e4",)), torch.device("cpu"), torch.float32)[0]
for program, sizes in ((search, tile_sizes(32, 9)), (retrain, tile_sizes(128, 20))):
    for name in ("forward", "backward"):
        build(kernels(program, "max")[name], sizes, LAUNCH)
build(knn.nearest, knn.tile_sizes(1024), knn.LAUNCH)
build(sampling.farthest, {"CLOUD": 1024}, sampling.LAUNCH)
"""


@pytest.mark.parametrize(("architecture", "shared_kib"), [(80, 163), (90, 227)])
def test_the_papers_kernels_compile_and_fit_in_shared_memory(architecture, shared_kib):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    built = [list(map(int, line.split())) for line in python(COMPILE, architecture, env=environment).splitlines()]
    assert [size > 0 and shared <= shared_kib * 1024 for size, shared in built] == [True] * 6, built


@settings(max_examples=8)
@given(st.lists(st.integers(9, 70), min_size=1, max_size=3), st.integers(1, 6), st.integers(1, 9))
def test_knn_in_clouds_of_any_sizes(sizes, width, k):
    offsets = (0, *accumulate(sizes))
    x = torch.randn(offsets[-1], width, generator=torch.Generator().manual_seed(k))
    assert knn_module._in_triton(x.to(DEVICE), offsets, k).cpu().equal(knn_module.knn_reference(x.double(), offsets, k))


def test_knn_stays_within_each_cloud_whatever_the_values():
    x = torch.cat([torch.zeros(10, 3), torch.full((9, 3), torch.nan)])
    index = knn_module._in_triton(x.to(DEVICE), (0, 10, 19), 9).cpu()
    assert index[:, 0].tolist() == list(range(19))
    assert index[:10].max() < 10
    assert index[10:].sort().values.tolist() == [list(range(10, 19))] * 9


@pytest.mark.parametrize(("seconds", "wrong", "used"), [((1, 2), 0, True), ((2, 1), 0, False), ((1, 2), 1, False)])
def test_the_knn_kernel_is_used_only_if_it_is_right_and_faster(monkeypatch, seconds, wrong, used):
    kernel, clock = knn_module._in_triton, iter(seconds)
    monkeypatch.setattr("pointsea.ops.cuda.contest.median_seconds", lambda *_: next(clock))
    monkeypatch.setattr(knn_module, "_in_triton", lambda *inputs: kernel(*inputs) + wrong)
    assert knn_module.triton_wins.__wrapped__(DEVICE, 32, 3, 4, clouds=2) == used


@settings(max_examples=8)
@given(st.integers(1, 3), st.integers(2, 70), st.floats(0, 1), st.sampled_from([2, 100]))
def test_sampling_equals_the_reference_with_ties_and_copies(clouds, size, share, reach):
    x, count = (
        torch.randint(reach, (clouds, size, 3), generator=torch.Generator().manual_seed(size)).float(),
        max(1, int(share * size)),
    )
    assert sampling._in_triton(x.to(DEVICE), count).cpu().equal(sampling.farthest_points_reference(x, count))


def test_sampling_stays_within_its_cloud_and_is_checked_before_use(monkeypatch):
    assert sampling._in_triton(torch.full((1, 5, 3), torch.nan, device=DEVICE), 5).tolist() == [[0, 1, 2, 3, 4]]
    clock = iter((1, 2))
    monkeypatch.setattr("pointsea.ops.cuda.contest.median_seconds", lambda *_: next(clock))
    assert sampling.triton_wins.__wrapped__(DEVICE, 32, clouds=2)

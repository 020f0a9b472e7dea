"""Kernels that are written at run time: the matrix product, their cache, and processors without AVX-512."""

import os
import platform
import shutil

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from pointsea.ops.cpu.linear import linear_fused
from pointsea.ops.linear import linear
from pointsea.training.machine import borrowed_process
from tests.helpers import ROOT, python
from tests.ops.test_knn import normal

CHECK = """
import torch
from pointsea.ops.conv import conv
from pointsea.ops.selfcheck import compare_with_reference
print(compare_with_reference(conv, torch.device("cpu")))
"""


@given(st.integers(3, 400), st.integers(1, 160), st.integers(1, 160), st.integers(1, 3), st.booleans())
def test_the_product_equals_pytorchs(rows, width, outputs, threads, is_view):
    x, weight = normal(rows, 2 * width), normal(outputs, width).flip(0)
    x, results = x[:, ::2] if is_view else x[:, ::2].contiguous(), []
    for function, dtype in ((linear_fused, torch.float32), (F.linear, torch.float64)):
        inputs = [tensor.to(dtype).detach().requires_grad_() for tensor in (x, weight)]
        with borrowed_process(threads):
            out = function(*inputs)
            gradients = torch.autograd.grad(out, inputs, normal(*out.T.shape).T.to(dtype))
        results.append([tensor.double() for tensor in (out, *gradients)])
    torch.testing.assert_close(*results, rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 128), (64, 130), (67, 128)])
def test_any_width_is_multiplied(inputs, outputs):
    x, weight = normal(999, inputs), normal(outputs, inputs)
    torch.testing.assert_close(linear(x, weight), F.linear(x, weight), rtol=1e-5, atol=1e-4)


def test_factors_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        linear(normal(999, 64), normal(128, 48))


@pytest.mark.slow
def test_cached_kernels_are_reused_and_damaged_ones_replaced(tmp_path):
    environment = os.environ | {"POINTSEA_CACHE": str(tmp_path)}
    first = python(CHECK, env=environment)
    damaged, *intact = files = sorted((tmp_path / "kernels").iterdir())
    contents, written = damaged.read_bytes(), [file.stat().st_mtime_ns for file in intact]
    damaged.write_bytes(contents[:-100])
    assert python(CHECK, env=environment) == first
    assert damaged.read_bytes() == contents
    assert [file.stat().st_mtime_ns for file in intact] == written
    assert len(files) > 2


@pytest.mark.slow
def test_editing_a_helper_needs_no_clearing_of_caches(tmp_path):
    shutil.copytree(ROOT / "pointsea", tmp_path / "pointsea")
    code = "import torch, pointsea; print(pointsea.__file__)\n"
    code += "from pointsea.ops.cpu.pool import pool_fused\n"
    code += "print(pool_fused(torch.arange(32.0).view(2, 16), torch.tensor([[0, 1]]).int())[0, 0].item())"
    assert python(code, cwd=tmp_path).split() == [str(tmp_path / "pointsea/__init__.py"), "16.0"]
    simd = tmp_path / "pointsea/ops/cpu/simd.py"
    simd.write_text(simd.read_text().replace("builder.select(mask, a, b)", "builder.select(mask, b, a)"))
    assert python(code, cwd=tmp_path).split()[1] == "0.0"


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for an x86 processor")
def test_kernels_are_right_without_avx512(tmp_path):
    older = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert float(python(CHECK, env=os.environ | older)) < 1e-5


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(("members", "rows", "inputs", "outputs"), [(1, 7, 16, 16), (3, 101, 24, 40), (4, 300, 32, 96)])
def test_our_product_of_two_stacks_equals_pytorchs(members, rows, inputs, outputs, threads):
    """A supernet uses it only on some processors, so it is called directly here."""
    random, results = torch.Generator().manual_seed(0), []
    shapes = (rows, inputs), (outputs, inputs), (rows, outputs)
    x, weight, upstream = (torch.randn(members, *shape, generator=random) for shape in shapes)
    for function, dtype in ((linear_fused, torch.float32), (lambda a, b: a @ b.mT, torch.float64)):
        given = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, weight)]
        with borrowed_process(threads):
            output = function(*given)
            results.append(
                [each.double() for each in (output, *torch.autograd.grad(output, given, upstream.to(dtype)))]
            )
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)

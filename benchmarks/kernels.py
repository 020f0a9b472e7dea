"""Compiles the GPU kernels for each architecture, without a GPU, and prints their registers, spills and seconds.

python -m benchmarks.kernels [--architectures 80 86 89 90] [--paper]

The product's own calls are made, forwards and backwards, and each launch compiles what it would have run. So the
binaries are those that a GPU gets. The exit status is 1 if one of them is over a limit.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from pointsea.ops import conv_nodes, dag
from pointsea.ops.conv import conv, conv_group
from pointsea.ops.cuda import edge_kernels, knn, sampling
from pointsea.ops.graph import Clouds, Graph

MOST_STACK_BYTES, MOST_SECONDS, MOST_SHARED_BYTES = 64, 5, 99 * 1024
KERNELS = edge_kernels.distances, edge_kernels.forward, edge_kernels.backward, knn.nearest, sampling.farthest

NAMES = [(name,) for name in dag.ASSOCIATIONS]
# A number stands for that many relaxed pairs. Three levels have ten million DAGs, so a few stand for them.
SOME_DAGS = [1, 3, 10, *((name,) for name in NAMES), (("e1", "e2", "e3", "e4"),), (("e3",), ("e2",), ("e4",))]
SOME_DAGS += [(("e3",),) * 3, (("e3",),) * 10, tuple(NAMES * 2)]


class AbsentGpu:
    """All that Triton asks of a driver in order to compile."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)

    def get_current_device(self):
        return self.architecture  # Triton keeps its binaries by device

    def get_current_stream(self, device):
        return 0


def cpu_seconds():
    """Of this process and of the assembler that it starts. Unlike the clock, other jobs do not move it."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def convolve(choice, width, k, aggregation, products):
    points, relaxed = 48, isinstance(choice, int)
    terms, pairs = (choice, choice) if relaxed else (sum(map(len, choice)), len(choice))
    shapes = (points, width), (terms, width, width), (pairs, width), (pairs, 5)
    x, weight, bias, weights = (torch.zeros(shape, requires_grad=True) for shape in shapes)
    graph = Graph(torch.zeros(points, k, dtype=torch.int32), (0, points))
    conv(x, graph, weight, bias, weights if relaxed else choice, aggregation, "triton", products).sum().backward()


def convolve_together(inputs, pairs, width, k, products):
    """As a supernet does: two relaxed convolutions of each input, whose results are columns of one array."""
    shapes = (inputs, 47, width), (inputs, 2, pairs, width, width), (inputs, 2, pairs, width), (2, pairs, 5)
    x, weight, bias, choice = (torch.zeros(shape, requires_grad=True) for shape in shapes)
    graph = Graph(torch.zeros(47, k, dtype=torch.int32), (0, 47))
    results = conv_group(x, graph, weight, bias, choice, "max", "triton", products)
    results.backward(torch.zeros(47, inputs, 3, width)[:, :, :2].permute(1, 2, 0, 3))


def launch_everything(paper):
    dtypes, aggregations = (torch.float32, torch.bfloat16), ("max", "sum", "mean")
    sizes = [(32, 9), (128, 20)] if paper else list(product((16, 24, 32, 48, 64, 128, 256), (8, 9, 16, 20, 40)))
    for (width, k), choice, products in product(sizes, SOME_DAGS, dtypes):
        convolve(choice, width, k, "max", products)
    for (width, k), pairs, products in product(sizes, (1, 3, 10), dtypes):
        convolve_together(3, pairs, width, k, products)
    for choice, aggregation, products in product(product(NAMES, repeat=3), aggregations, dtypes):
        convolve(choice, 128, 20, aggregation, products)
    with mock.patch.object(conv_nodes, "CHUNK_VALUES", 1):  # in chunks, as a large batch runs
        for (width, k), products in product(sizes[:2], dtypes):
            convolve(3, width, k, "max", products)
    for points in [1024] if paper else [2**power for power in range(4, 13)]:
        # Triton loads whole vectors only if the number of all points is a multiple of 16.
        for width, total in product((3, 128), [2 * points] if paper else [2 * points, 2 * points - 1]):
            knn.nearest_triton(Clouds(torch.zeros(total, width), (0, points, total)), None, 9)
        sampling.farthest_rows_triton(Clouds(torch.zeros(points, 3), (0, points)), (0, points // 4))


def compile_for(architecture, paper):
    """Return each distinct binary with its description and the seconds that it took."""
    binaries = {}

    def compile_only(kernel, run):
        def launch(*arguments, grid, warmup, **options):
            started = cpu_seconds()
            binary = run(*arguments, grid=grid, warmup=True, **options)
            about = [kernel.__name__, options.get("KIND"), options.get("CLOUD")]
            about += ["bfloat16"] * ("bf16" in str(binary.src.signature))
            binaries.setdefault(binary.hash, (" ".join(map(str, filter(None, about))), binary, cpu_seconds() - started))

        return launch

    triton.runtime.driver.set_active(AbsentGpu(architecture))
    with ExitStack() as patches:
        for kernel in KERNELS:
            patches.enter_context(mock.patch.object(kernel, "run", compile_only(kernel, kernel.run)))
        launch_everything(paper)
    return binaries.values()


def registers_and_stack(binary, scratch):
    """Any stack is spilled registers."""
    (file := Path(scratch, "kernel.cubin")).write_bytes(binary.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file], text=True)
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", nargs="+", type=int, default=[80, 86, 89, 90])
    parser.add_argument("--paper", action="store_true", help="only the paper's widths, k and cloud size")
    parser.add_argument("--untimed", action="store_true", help="print the seconds, but do not judge them")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    over = 0
    print("| GPU | Kernel | Registers | Stack bytes | Shared bytes | Seconds | |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRITON_CACHE_DIR"] = scratch  # so that nothing is compiled already
        for architecture in arguments.architectures:
            for name, binary, seconds in compile_for(architecture, arguments.paper):
                (registers, stack), shared = registers_and_stack(binary, scratch), binary.metadata.shared
                is_slow = seconds > MOST_SECONDS and not arguments.untimed
                is_over = stack > MOST_STACK_BYTES or shared > MOST_SHARED_BYTES or is_slow
                over += is_over
                cells = f"sm_{architecture}", name, registers, stack, shared, f"{seconds:.1f}", "OVER" * is_over
                print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    sys.exit(f"{over} kernels are over a limit" if over else 0)


if __name__ == "__main__":
    main()

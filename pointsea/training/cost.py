"""Measures what a network costs: its parameters, its multiply-adds (MACs) and its latency."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from pointsea.data.batch import Batch
from pointsea.data.framing import Framing
from pointsea.ops.device import is_gpu

_LATENCY_RUNS = 25
_FEWEST_RUNS, _ENOUGH_SECONDS = 2, 0.2  # a slow network is timed less often
_SHORTEST_RUN = 1e-3  # seconds. Passes are repeated until the clock has moved, as some systems' clocks tick slowly
_CALIBRATION_CLOUDS = 32


def calibration_clouds(framing: Framing) -> Batch:
    """Return some training clouds for `TaskNetwork.calibrate`: the same ones for every seed and architecture."""
    draws = framing.epoch_samples(framing.dataset.splits["train"])
    return framing.training_batch(draws[:: math.ceil(len(draws) / _CALIBRATION_CLOUDS)], np.random.default_rng(0))


def cost_cloud(framing: Framing) -> Batch:
    """Return the one input on which every network's MACs and latency are measured."""
    return framing.training_batch(framing.dataset.splits["train"][:1], np.random.default_rng(0))


def _least_seconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    """Return the shortest of several timings of `work`. Other jobs on the machine can only add to a timing."""
    timings: list[float] = []
    while len(timings) < _LATENCY_RUNS and (len(timings) < _FEWEST_RUNS or sum(timings) < _ENOUGH_SECONDS):
        start, calls = clock(), 0
        while (spent := clock() - start) < _SHORTEST_RUN or not calls:
            work()
            calls += 1
        timings.append(spent / calls)
    return min(timings)


@torch.no_grad()
def measure_latency(network: nn.Module, cloud: Batch) -> float:
    """Return the seconds of a forward pass on `cloud`, so that the machine's load has as little say as possible.

    On a CPU that is the processor time of a single thread, which leaves out any wait for a core or for another thread.
    """
    device = cloud.points.device

    def on_gpu() -> None:
        network(cloud)
        torch.cuda.synchronize(device)

    if is_gpu(device):
        return _least_seconds(on_gpu, time.perf_counter)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _least_seconds(lambda: network(cloud), time.thread_time)
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def measure_cost(network: nn.Module, cloud: Batch) -> tuple[int, int, float]:
    """Return the number of parameters, and the MACs and the latency of a forward pass on `cloud`."""
    macs = 0

    def count(module: Any, inputs: tuple[Any, ...]) -> None:
        nonlocal macs
        if hasattr(module, "macs"):
            macs += module.macs(*inputs)
        elif isinstance(module, nn.Linear):
            macs += inputs[0].numel() * module.out_features

    hooks = [module.register_forward_pre_hook(count) for module in network.modules()]
    network(cloud)
    for hook in hooks:
        hook.remove()
    params = sum(parameter.numel() for parameter in network.parameters())
    return params, macs, measure_latency(network, cloud)

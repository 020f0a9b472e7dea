"""Timing that waits for the device."""

import statistics
import time
from collections.abc import Callable

import torch


def median_seconds(work: Callable[[], object], runs: int, device: torch.device) -> float:
    """After one run that is not counted."""
    seconds = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])

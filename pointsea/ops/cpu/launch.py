"""How kernels are compiled, and how they share PyTorch's threads."""

import threading
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from pointsea.ops.cpu.simd import FLOAT_BYTES, LANES
from pointsea.ops.graph import Offsets

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# A helper is compiled into the kernels that call it, so only kernels are cached.
helper: Decorator = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inline: Decorator = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
kernel: Decorator = numba.njit(error_model="numpy", cache=True, nogil=True, parallel=True)
serial_kernel: Decorator = numba.njit(error_model="numpy", cache=True, nogil=True)

_this_thread = threading.local()


def use_torch_threads() -> int:
    """Give Numba as many threads as PyTorch has, and return that number."""
    threads = torch.get_num_threads()
    if getattr(_this_thread, "threads", None) != threads:  # setting it takes as long as a small kernel
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != threads:  # Numba's first start resets the OpenMP pool they share
            torch.set_num_threads(threads)
        _this_thread.threads = threads
    return threads


@lru_cache(maxsize=64)
def split_clouds(offsets: Offsets, threads: int) -> tuple[NDArray[np.int64], int]:
    """Each thread's points, and how many threads share a cloud.

    Gradients flow only within a cloud, so threads on different clouds can add to one array. Threads
    that share a cloud each get a copy: part p adds to copy p % ways.
    """
    ways = -(-threads // (len(offsets) - 1))
    groups = threads // ways
    bounds = sorted({offsets[bisect_left(offsets, offsets[-1] * group // groups)] for group in range(groups + 1)})
    parts = [
        (start + (stop - start) * way // ways, start + (stop - start) * (way + 1) // ways)
        for start, stop in pairwise(bounds)
        for way in range(ways)
    ]
    return np.array(parts), ways


@inline
def address(array: NDArray[np.float32], row: int) -> int:
    return int(np.int64(array.ctypes.data)) + row * array.shape[1] * FLOAT_BYTES


def is_fusable(x: torch.Tensor) -> bool:
    return x.device.type == "cpu" and x.dtype == torch.float32 and not torch.compiler.is_exporting()


def pad_to_lanes(x: torch.Tensor, axes: int = 1) -> torch.Tensor:
    """Append zeros so that the last `axes` axes hold whole vectors."""
    padding = [amount for axis in range(axes) for amount in (0, -x.shape[-1 - axis] % LANES)]
    return F.pad(x, padding) if any(padding) else x

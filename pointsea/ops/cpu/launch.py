"""How kernels are compiled, and how they share PyTorch's threads."""

import hashlib
import logging
import os
import sys
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial, update_wrapper, wraps
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from pointsea.ops.cpu.simd import FLOAT_BYTES, LANES
from pointsea.ops.graph import Offsets

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

# A helper is compiled into the kernels that call it, so only kernels are cached.
helper: Decorator = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inline: Decorator = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)

_log = logging.getLogger(__name__)
_forked = False


def _after_fork() -> None:
    """OpenMP's threads do not survive a fork: in the child, Numba would abort and PyTorch would wait for ever."""
    global _forked
    _forked = True
    with suppress(ValueError):  # no kernel has started them
        if numba.threading_layer() == "omp":
            torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_forked() -> bool:
    """Return whether this process was forked after the kernels were imported. It must then keep to one thread."""
    return _forked


@cache
def _warn_of_no_cache() -> None:
    _log.warning("No folder can hold the compiled kernels, so each process compiles them anew: set NUMBA_CACHE_DIR.")


@cache
def source_digest() -> str:
    """Return a hash of the source that kernels are made from. Their caches' names hold it, so no edit goes unseen."""
    folder = Path(__file__).parent
    files = [*sorted(folder.glob("*.py")), folder.parent / "dag.py", folder.parent / "program.py"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _compile(function: Function, parallel: bool) -> Function:
    # Numba's cache knows a function by its name, and checks only its own file for changes, not those of its helpers.
    function = update_wrapper(FunctionType(function.__code__, function.__globals__), function)
    function.__qualname__ += f"_{'parallel' if parallel else 'serial'}_{source_digest()}"
    jit = partial(numba.njit, error_model="numpy", nogil=True, parallel=parallel)
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # neither the install nor the home is writable
        _warn_of_no_cache()
        return jit()(function)


def serial_kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep it on disk if there is a place to."""
    return _compile(function, parallel=False)


def kernel(function: Function) -> Function:
    """Compile as `serial_kernel` does, with `prange` loops on PyTorch's threads if there are several."""
    parallel, serial = _compile(function, parallel=True), cache(partial(serial_kernel, function))

    @wraps(function)
    def launch(*arguments: Any) -> Any:
        if (threads := thread_count()) == 1:  # starting a parallel loop would take longer than a small kernel
            return serial()(*arguments)
        callers = numba.get_num_threads()
        if torch.get_num_threads() != threads:  # Numba's first start resets the OpenMP pool that they share
            torch.set_num_threads(threads)
        if threads == callers:
            return parallel(*arguments)
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        try:
            return parallel(*arguments)
        finally:
            numba.set_num_threads(callers)

    return launch


def uncompiled[**Arguments, Returned](function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make `torch.compile` call this function as it is, and compile only the code around it.

    This is `torch.compiler.disable`, put off until the compiler is in use, because importing that takes seconds.
    """
    disabled: list[Callable[Arguments, Returned]] = []

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        if "torch._dynamo" not in sys.modules or torch.compiler.is_exporting():
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call


def thread_count() -> int:
    """Return how many parts to split a kernel's work into: PyTorch's threads, or one in a forked process."""
    return 1 if _forked else torch.get_num_threads()


@lru_cache(maxsize=64)
def split_clouds(offsets: Offsets, threads: int) -> tuple[NDArray[np.int64], int]:
    """Return the start and stop of each thread's points, and how many threads share a cloud.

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


def add_copies(copies: torch.Tensor) -> torch.Tensor:
    """Return the sum over the first axis, which holds the threads' copies of a gradient."""
    return copies[0] if copies.shape[0] == 1 else copies.sum(0)


@inline
def address(array: NDArray[np.float32], row: int) -> int:
    """Return the address of a row of a contiguous matrix."""
    return int(np.int64(array.ctypes.data)) + row * array.shape[1] * FLOAT_BYTES


def is_fusable(x: torch.Tensor) -> bool:
    """Return whether the CPU kernels can take `x`. An export needs PyTorch's own operators."""
    return x.device.type == "cpu" and x.dtype == torch.float32 and not torch.compiler.is_exporting()


def pad_to_lanes(x: torch.Tensor, axes: int = 1) -> torch.Tensor:
    """Append zeros so that the last axis, or the last two, hold whole vectors."""
    if x.shape[-1] % LANES == x.shape[-axes] % LANES == 0:
        return x
    padding = [amount for axis in range(axes) for amount in (0, -x.shape[-1 - axis] % LANES)]
    return F.pad(x, padding)


def unpadded(x: torch.Tensor, width: int) -> torch.Tensor:
    """Undo `pad_to_lanes` on the last axis."""
    return x if x.shape[-1] == width else x[..., :width]

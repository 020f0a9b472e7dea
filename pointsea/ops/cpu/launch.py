"""How kernels are compiled, and how they share PyTorch's threads."""

from collections.abc import Callable
from typing import Any

import numba
import torch
import torch.nn.functional as F

from pointsea.ops.cpu.simd import LANES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# A helper is compiled into the kernels that call it, so only kernels are cached.
helper: Decorator = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inline: Decorator = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
kernel: Decorator = numba.njit(error_model="numpy", cache=True, nogil=True, parallel=True)
serial_kernel: Decorator = numba.njit(error_model="numpy", cache=True, nogil=True)


def use_torch_threads() -> int:
    """Give Numba as many threads as PyTorch has, and return that number."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # Numba's first start resets the OpenMP pool they share
        torch.set_num_threads(threads)
    return threads


def is_fusable(x: torch.Tensor) -> bool:
    return x.device.type == "cpu" and x.dtype == torch.float32 and not torch.compiler.is_exporting()


def pad_to_lanes(x: torch.Tensor, axes: int = 1) -> torch.Tensor:
    """Append zeros so that the last `axes` axes hold whole vectors."""
    padding = [amount for axis in range(axes) for amount in (0, -x.shape[-1 - axis] % LANES)]
    return F.pad(x, padding) if any(padding) else x

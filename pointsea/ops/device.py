"""What operators need to know of devices: which kind is a GPU, how to copy to one, and how to keep float32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

GPU = "cuda"  # the device type that Triton's kernels run on

Scalar = float | Tensor  # a number that changes from step to step. A CUDA graph reads it from a tensor on the device

_keepers: list[list[Tensor]] = []


def is_gpu(device: torch.device) -> bool:
    """Return whether `device` is one that takes the GPU path."""
    return device.type == GPU


def to_device(values: NDArray[np.number] | Tensor, device: torch.device) -> Tensor:
    """Copy an array to `device` without waiting for it.

    A GPU gets it through pinned memory, because any other copy first waits for all the work that is queued there.
    """
    tensor = torch.as_tensor(values)
    if is_gpu(device) and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """Return the dtype that autocast narrows products to on the device of `x`, or None if it is off there."""
    device_type = x.device.type
    is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if is_on else None


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Return a context in which products on the device of `x` keep the dtype of their inputs."""
    return torch.autocast(x.device.type, enabled=False) if autocast_dtype(x) else nullcontext()


def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Return the numbers as a tensor that is copied to `device` only once. Callers share it, and must not change it."""
    tensor = _cached_constant(values, device, dtype)
    for kept in _keepers:
        kept.append(tensor)
    return tensor


@contextmanager
def keeping_constants() -> Iterator[list[Tensor]]:
    """Yield a list that collects each tensor which `constant` returns within the block."""
    _keepers.append(kept := list[Tensor]())
    try:
        yield kept
    finally:
        _keepers.pop()


@lru_cache(maxsize=4096)
def _cached_constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # the cached tensor outlives the caller's mode
        return to_device(torch.tensor(values, dtype=dtype, device="cpu"), device)

"""Decides, on the very device and at the very size, whether a kernel that picks rows replaces the PyTorch form."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from pointsea.clock import median_seconds

TRITON_POINTS = 4096  # the largest cloud whose distances fit in a block's registers

_log = logging.getLogger(__name__)


def block_points(x: Tensor, largest: int) -> int | None:
    """The block that holds the largest cloud of `x`, if a kernel could take it."""
    fits = x.is_cuda and x.dtype == torch.float32 and largest <= TRITON_POINTS
    return 1 << (largest - 1).bit_length() if fits else None


def is_right_and_faster(
    name: str, kernel: Callable[[], Tensor], plain: Callable[[], Tensor], device: torch.device
) -> bool:
    try:
        # Rounding may swap two points that are almost equally far.
        if (kernel() != plain()).float().mean() > 0.01:
            raise ArithmeticError("its rows differ from the reference's")
    except Exception as error:  # no Triton, no C compiler, or a wrong result
        _log.warning("%s takes the PyTorch path (%s)", name, f"{type(error).__name__}: {error}".splitlines()[0])
        return False
    return median_seconds(kernel, 3, device) < median_seconds(plain, 3, device)

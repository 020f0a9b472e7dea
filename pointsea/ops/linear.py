"""A linear map of each point's features, by the fastest matrix product that the device has."""

import torch.nn.functional as F
from torch import Tensor

from pointsea.ops.cpu.launch import is_fusable, thread_count
from pointsea.ops.cpu.linear import IS_FASTER, linear_fused
from pointsea.ops.cpu.simd import LANES
from pointsea.ops.device import autocast_dtype

_FEWEST_TERMS = 2**19  # in a smaller product, calling our kernel from Python costs more than it saves
_FEWEST_ROWS = 256  # and with fewer rows, so does transposing the weights


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return x @ weight.T, from [N, inputs] and [outputs, inputs] to [N, outputs].

    Both may instead be stacks, [S, N, inputs] and [S, outputs, inputs], whose members are multiplied pair by pair.
    """
    if IS_FASTER and is_fusable(x) and is_fusable(weight) and x.ndim == weight.ndim and not autocast_dtype(x):
        (*stack, rows, inputs), outputs = x.shape, weight.shape[-2]
        is_large = x.numel() * outputs >= _FEWEST_TERMS and rows >= max(_FEWEST_ROWS, thread_count())
        if is_large and weight.shape == (*stack, outputs, inputs) and min(inputs, outputs) >= LANES:
            return linear_fused(x, weight)
    return F.linear(x, weight) if weight.ndim == 2 else x @ weight.mT

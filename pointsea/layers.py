"""Layers that search spaces and task heads share."""

import torch
from torch import Tensor, nn

from pointsea.ops.graph import Offsets
from pointsea.ops.linear import linear
from pointsea.ops.norm import RELU, normalise

_NARROW = 8  # fewer inputs than this are coordinates and the like


class Linear(nn.Linear):
    """`torch.nn.Linear` without a bias, through the fastest matrix product that the device has."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.in_features < _NARROW and x.is_cpu and torch.is_grad_enabled():
            return x @ self.weight.T.contiguous()  # in this layout, MKL finds the weights' gradient six times faster
        return linear(x, self.weight)


class Dense(nn.Module):
    """A linear layer without a bias, then BatchNorm, then a leaky ReLU. On a CPU the last two run as one kernel.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        slope: The activation's slope below zero. The default of 0 is a ReLU, and 1 is no activation.

    Example:
        >>> import torch
        >>> layer, points = Dense(3, 16), torch.randn(50, 3)
        >>> layer(points).shape
        torch.Size([50, 16])
        >>> layer(points, pool=(0, 20, 50)).shape  # two clouds, of 20 and 30 points
        torch.Size([2, 32])
    """

    def __init__(self, inputs: int, outputs: int, slope: float = RELU) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs)
        self.slope = slope

    def forward(self, x: Tensor, pool: Offsets | None = None, *, added: Tensor | None = None) -> Tensor:
        """Apply the layer to each row, and perhaps pool the rows of each cloud.

        Args:
            x: [N, inputs], the points of all clouds, one cloud after another.
            pool: The row at which each of the B clouds starts, and then N.
            added: [N, outputs], which is added in the same pass to a result that is not pooled.

        Returns:
            [N, outputs]. With `pool`, each cloud's maximum and mean of that, side by side: [B, 2 outputs]. It has the
            weights' dtype, under autocast too.
        """
        return normalise(self.linear(x).to(self.linear.weight.dtype), self.norm, self.slope, pool, added=added)

"""Layers that search spaces and task heads share."""

from torch import Tensor, nn

from pointsea.ops.graph import Offsets
from pointsea.ops.norm import RELU, normalise


class Dense(nn.Module):
    """Linear, BatchNorm, LeakyReLU(slope), from [N, inputs] to [N, outputs].

    With `pool`, each cloud's maximum and mean of that: [B, 2 outputs].
    """

    def __init__(self, inputs: int, outputs: int, slope: float = RELU) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)
        self.slope = slope

    def forward(self, x: Tensor, pool: Offsets | None = None, share: Tensor | None = None) -> Tensor:
        return normalise(self.linear(x).to(self.linear.weight.dtype), self.norm, self.slope, pool, share)

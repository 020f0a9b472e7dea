"""Muon (Jordan et al. 2024): momentum whose update of each matrix is made nearly orthogonal.

`torch.optim.Muon` is the same algorithm, and the tests compare the two. It is not used because it takes one matrix at
a time, refuses a convolution's stack of matrices, and computes in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointsea.ops.device import Scalar
from pointsea.tasks.task import Output

MOMENTUM = 0.95
ITERATIONS = 3  # of Newton-Schulz. The authors take 5, whose time a small network on a CPU feels
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # the authors' coefficients of x, x^3 and x^5
_ADAMW_RMS = 0.2  # the usual root mean square of AdamW's updates
_NARROWEST = 16  # a narrower matrix reads coordinates or other raw inputs


def hidden_matrices(network: nn.Module) -> dict[str, nn.Parameter]:
    """Return by name the matrices, and stacks of them, that neither read a network's input nor give its output."""
    last = {id(layer.weight) for layer in network.modules() if isinstance(layer, Output)}
    return {
        name: weight
        for name, weight in network.named_parameters()
        if weight.ndim >= 2 and min(weight.shape[-2:]) >= _NARROWEST and id(weight) not in last
    }


def orthogonalised(matrices: Tensor) -> Tensor:
    """Move the singular values of [M, rows, columns] matrices towards 1, by Newton-Schulz iterations."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices  # so that x x' is the smaller product
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.mT if is_tall else x


class Muon(nn.Module):
    """The optimiser, with its momentum as this module's buffers. Matrices of one shape are updated together.

    Updates are scaled to the size of AdamW's (Liu et al. 2025), so both take the same rate and weight decay.

    Args:
        weights: The parameters, each [rows, columns] or [matrices, rows, columns].
        weight_decay: The decoupled weight decay.
    """

    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay
        self._by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for number, weight in enumerate(weights):
            self.register_buffer(f"mean_{number}", mean := torch.zeros_like(weight))
            self._by_shape[weight.shape[-2:]].append((weight, mean))

    @torch.no_grad()
    def step(self, lr: Scalar) -> None:
        """Update the parameters that have a gradient."""
        remaining = 1 - lr * self.weight_decay
        for shape, members in self._by_shape.items():
            if not (active := [(weight, weight.grad, mean) for weight, mean in members if weight.grad is not None]):
                continue
            weights, gradients, means = map(list, zip(*active, strict=True))
            torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
            ahead = [each.reshape(-1, *shape) for each in torch._foreach_lerp(gradients, means, MOMENTUM)]  # Nesterov's
            rate = lr * (_ADAMW_RMS * max(shape) ** 0.5)  # an orthogonal matrix has an RMS of 1 / sqrt(max(shape))
            updates = orthogonalised(torch.cat(ahead)).mul_(rate).contiguous().split([len(each) for each in ahead])
            torch._foreach_mul_(weights, remaining)
            torch._foreach_sub_(weights, list(map(Tensor.view_as, updates, weights)))

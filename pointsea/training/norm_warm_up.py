"""Makes BatchNorm's running statistics fit a network that has trained for only a few steps."""

from torch import nn

_WINDOW_RATIO = 5  # the statistics average about the last fifth of the steps so far


class NormWarmUp:
    """Starts the momentum of a network's BatchNorm layers at 1, and lets it fall to each layer's own.

    At a fixed momentum, the initial variance of 1 takes dozens of steps to fade. A small dataset's whole training may
    be shorter, and its network would then give every cloud the same answer. The weights that are learned do not change.
    """

    def __init__(self, network: nn.Module) -> None:
        norms = (module for module in network.modules() if isinstance(module, nn.BatchNorm1d))
        self._final = [(norm, norm.momentum) for norm in norms if norm.momentum is not None]

    def set_step(self, step: int) -> float | None:
        """Set the momentum for this step of the training, which counts from 0. Return it, or None once it is final."""
        early = 1 / (1 + step / _WINDOW_RATIO)
        for norm, final in self._final:
            if norm.momentum != (momentum := max(early, final)):  # setting a module's attribute is slow
                norm.momentum = momentum
        return early if any(early > final for _, final in self._final) else None

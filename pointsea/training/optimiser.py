"""Puts torch's optimisers into a form that a checkpoint can hold, and adds the schedule and the weight average."""

import inspect
import math
from collections import defaultdict
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from pointsea.ops.device import Scalar
from pointsea.settings import Recipe
from pointsea.training.muon import Muon, hidden_matrices

_ADAMS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": torch.optim.AdamW}
# torch's name for each part of an optimiser's state, and its name in a checkpoint.
_ADAM_STATE = {"exp_avg": "mean", "exp_avg_sq": "square", "step": "steps"}
_MOMENTUM_STATE = {"momentum_buffer": "mean"}


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """Return the rate at `step` of `steps`: a linear warm-up, then a cosine from `recipe.lr` to `recipe.min_lr`."""
    warmup_steps = int(recipe.warmup * steps)
    if step < warmup_steps:
        return recipe.lr * (step + 1) / (warmup_steps + 1)
    cosine = math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))
    return recipe.min_lr + (recipe.lr - recipe.min_lr) * (1 + cosine) / 2


@cache
def _eager(algorithm: type[torch.optim.Optimizer]) -> Any:
    """Return a subclass of one of torch's optimisers whose methods lack their decorators for `torch.compile`.

    Those import the compiler, which would cost every worker about 1.7 seconds and 145 MiB. They also turn gradients
    off, so `step` must now be called under `torch.no_grad`.
    """
    methods = {name: inspect.unwrap(getattr(algorithm, name)) for name in ("add_param_group", "step")}
    return type(algorithm.__name__, (algorithm,), methods)


class Optimiser(nn.Module):
    """One of torch's fused optimisers, with its state as this module's buffers, so that it fits in `Learner.state`.

    Args:
        module: The module whose parameters are optimised. It must be on its device already.
        algorithm: `sgd`, `nesterov`, `adam`, `adamw`, or `muon`, which is `Muon` for the hidden matrices and AdamW for
            the other parameters.
        momentum: SGD's momentum, or Adam's first beta.
        weight_decay: The weight decay, as torch's optimiser of that name applies it.
        decay_biases: Whether biases, and other parameters of fewer than two dimensions, decay too.
    """

    def __init__(
        self, module: nn.Module, algorithm: str, momentum: float, weight_decay: float, decay_biases: bool = True
    ) -> None:
        super().__init__()
        self.optimised = list(module.parameters())
        matrices = hidden_matrices(module) if algorithm == "muon" else {}
        self.muon = Muon(list(matrices.values()), weight_decay) if matrices else None
        others = {name: parameter for name, parameter in module.named_parameters() if name not in matrices}
        by_decay: dict[float, list[Tensor]] = defaultdict(list)
        for name, parameter in others.items():
            is_bias = name.endswith("bias") or parameter.ndim < 2
            by_decay[weight_decay if decay_biases or not is_bias else 0.0].append(parameter)
        groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]

        if algorithm in _ADAMS:
            self._optimiser = _eager(_ADAMS[algorithm])(groups, betas=(momentum, 0.999), fused=True)
            stored_names = _ADAM_STATE
        else:
            nesterov = algorithm == "nesterov" and momentum > 0
            self._optimiser = _eager(torch.optim.SGD)(groups, momentum=momentum, nesterov=nesterov, fused=True)
            stored_names = _MOMENTUM_STATE if momentum else {}

        # torch would make a parameter's state at its first gradient, which is too late to load a checkpoint into.
        for key, stored_name in stored_names.items():
            for number, parameter in enumerate(others.values()):
                zeros = parameter.new_zeros(()) if key == "step" else torch.zeros_like(parameter)
                self._optimiser.state[parameter][key] = zeros
                self.register_buffer(f"{stored_name}_{number}", zeros)

    @torch.no_grad()
    def step(self, lr: Scalar) -> None:
        """Update the parameters that have a gradient, and clear the gradients."""
        for group in self._optimiser.param_groups:
            group["lr"], group["capturable"] = lr, isinstance(lr, Tensor)
        self._optimiser.step()
        if self.muon:
            self.muon.step(lr)
        for parameter in self.optimised:
            parameter.grad = None


class WeightOptimiser(Optimiser):
    """The optimiser that a recipe asks for, with the recipe's gradient clipping and its schedule over `total_steps`."""

    def __init__(self, network: nn.Module, recipe: Recipe, total_steps: int) -> None:
        super().__init__(network, recipe.optimizer, recipe.momentum, recipe.weight_decay, recipe.decay_biases)
        self.recipe, self.total_steps = recipe, total_steps
        self.first_step = 0  # of the schedule. Successive halving begins a new one at each rung

    def scheduled_step(self, step: int) -> None:
        """Clip the gradients, and update the weights at the learning rate of `step`, which counts from 0."""
        self.clipped_step(self.rate(step))

    def rate(self, step: int) -> float:
        """Return the learning rate of `step`, which counts from 0."""
        return learning_rate(self.recipe, step - self.first_step, self.total_steps - self.first_step)

    def clipped_step(self, lr: Scalar) -> None:
        """Clip the gradients, and update the weights at this learning rate."""
        if self.recipe.clip is not None:
            nn.utils.clip_grad_norm_(self.optimised, self.recipe.clip, foreach=True)
        self.step(lr)


class WeightAverage(nn.Module):
    """An exponential moving average of a network's parameters and floating-point buffers.

    BatchNorm's statistics are averaged too, because the live ones do not fit the averaged weights. Unlike torch's
    `AveragedModel`, this needs no second network, and never reads a count of steps from the device.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self.decay = decay
        tensors = *network.parameters(), *network.buffers()
        self.live = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
        self.means = [tensor.clone() for tensor in self.live]
        for number, mean in enumerate(self.means):
            self.register_buffer(f"mean_{number}", mean)

    def update(self, step: int) -> None:
        """Move the average towards the network's values after `step`, which counts from 0."""
        # The decay starts low, or a short training would end near its initial weights.
        torch._foreach_lerp_(self.means, self.live, 1 - min(self.decay, (1 + step) / (10 + step)))

    def swap(self) -> None:
        """Exchange the network's values with their averages. A second call undoes the first."""
        previous = [tensor.clone() for tensor in self.live]
        torch._foreach_copy_(self.live, self.means)
        torch._foreach_copy_(self.means, previous)

"""Optimisers, and the weights' schedule, which is a function of the step and so has no state."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from pointsea.settings import Recipe


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """A linear warm-up over the first `warmup` of the steps, then a cosine from `lr` to `min_lr`."""
    warm = int(recipe.warmup * steps)
    if step < warm:
        return recipe.lr * (step + 1) / (warm + 1)
    return recipe.min_lr + (recipe.lr - recipe.min_lr) * (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2


class Optimiser(nn.Module):
    """torch's fused updates, with their state as buffers.

    torch.optim's classes would import the whole compiler: two seconds and 160 MiB for every worker.
    """

    def __init__(
        self, owner: nn.Module, kind: str, momentum: float, weight_decay: float, decay_biases: bool = True
    ) -> None:
        super().__init__()
        self.kind, self.momentum = kind, momentum
        self.decays = [
            weight_decay * (decay_biases or not (name.endswith("bias") or parameter.ndim < 2))
            for name, parameter in owner.named_parameters()
        ]
        self.targets: list[Tensor] = list(owner.parameters())
        names = ("mean", "square", "steps") if kind.startswith("adam") else ("mean",) if momentum else ()
        self.moments: list[list[Tensor]] = []
        for name in names:
            values = [p.new_zeros(()) if name == "steps" else torch.zeros_like(p) for p in self.targets]
            self.moments.append(values)
            for number, value in enumerate(values):
                self.register_buffer(f"{name}_{number}", value)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Uses the gradients up."""
        for decay in set(self.decays):
            grads = ((number, p.grad) for number, p in enumerate(self.targets) if self.decays[number] == decay)
            self._update({number: grad for number, grad in grads if grad is not None}, lr, decay)

    def _update(self, gradients: dict[int, Tensor], lr: float, decay: float) -> None:
        targets, *moments = ([values[number] for number in gradients] for values in (self.targets, *self.moments))
        shared: dict[str, Any] = {"fused": True, "lr": lr, "weight_decay": decay, "maximize": False}
        if not self.kind.startswith("adam"):
            means: Any = moments[0] if moments else [None] * len(targets)
            sgd(
                targets,
                list(gradients.values()),
                means,
                momentum=self.momentum,
                dampening=0,
                nesterov=self.kind == "nesterov" and self.momentum > 0,
                **shared,
            )
        else:
            shared |= {
                "beta1": self.momentum,
                "beta2": 0.999,
                "eps": 1e-8,
                "decoupled_weight_decay": self.kind == "adamw",
            }
            adam(targets, list(gradients.values()), moments[0], moments[1], [], moments[2], amsgrad=False, **shared)
        for target in targets:
            target.grad = None


class WeightOptimiser(Optimiser):
    def __init__(self, network: nn.Module, recipe: Recipe, total_steps: int) -> None:
        super().__init__(network, recipe.optimizer, recipe.momentum, recipe.weight_decay, recipe.decay_biases)
        self.recipe, self.total_steps = recipe, total_steps

    def scheduled_step(self, step: int) -> None:
        if self.recipe.clip is not None:
            nn.utils.clip_grad_norm_(self.targets, self.recipe.clip, foreach=True)
        self.step(learning_rate(self.recipe, step, self.total_steps))


class WeightAverage(nn.Module):
    """A moving average of a network's parameters, and of BatchNorm's statistics: the live ones do not fit them."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self.decay = decay
        self.targets = [own.detach() for own in (*network.parameters(), *network.buffers()) if own.is_floating_point()]
        self.means = [target.clone() for target in self.targets]
        for number, mean in enumerate(self.means):
            self.register_buffer(f"mean_{number}", mean)

    def update(self, step: int) -> None:
        # It remembers less at first, or a short training would end near its initial weights.
        torch._foreach_lerp_(self.means, self.targets, 1 - min(self.decay, (1 + step) / (10 + step)))

    def swap(self) -> None:
        """Exchanges the network's values with their means."""
        live = [target.clone() for target in self.targets]
        torch._foreach_copy_(self.targets, self.means)
        torch._foreach_copy_(self.means, live)

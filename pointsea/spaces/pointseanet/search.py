"""PointSeaNet's differentiable search: first-order bilevel optimisation (equation 5).

The supernet's weights learn on one half of the training data, and its architecture on the other. The architecture is
two arrays of logits: theta weighs the operations on each edge of the cell, or in each block of the chain, and beta the
associations of each pair in each convolution.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointsea.ops import dag
from pointsea.ops.device import to_device
from pointsea.records.schema import EpochResult, Run
from pointsea.spaces.pointseanet.genotype import operations
from pointsea.spaces.pointseanet.network import Mixture
from pointsea.spaces.pointseanet.sampling import Weights, draw_finalists
from pointsea.spaces.pointseanet.settings import SearchSettings
from pointsea.spaces.pointseanet.skeletons import build_supernet
from pointsea.spaces.space import GenotypeJson, Work
from pointsea.training.batch_loader import BatchLoader
from pointsea.training.learner import Learner
from pointsea.training.optimiser import Optimiser, WeightOptimiser
from pointsea.training.problem import Problem

CALIBRATION_STEPS = 6  # the batches on which BatchNorm's statistics are measured before a validation


def epsilon_greedy(beta: Tensor, epsilon: float, random: np.random.Generator) -> Tensor:
    """Choose each pair's strongest association or, with probability epsilon, a uniformly random one (equation 9).

    `beta` is [convs, pairs, associations], and the result [convs, pairs]. A draw whose logit is minus infinity is ruled
    out, and gives way to the strongest.
    """
    explore = random.random(beta.shape[:-1]) < epsilon
    drawn = np.where(explore, random.integers(beta.shape[-1], size=explore.shape), -1)
    on_device = to_device(drawn, beta.device)
    is_candidate = beta.gather(-1, on_device.clamp(min=0)[..., None])[..., 0] > -torch.inf
    return torch.where((on_device >= 0) & is_candidate, on_device, beta.argmax(-1))


@contextmanager
def _frozen(weights: Sequence[Tensor]) -> Iterator[None]:
    """Within the block, no operator keeps or computes anything for the gradients of `weights`."""
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)


class BilevelSearch(Learner, Work):
    """Trains the supernet. Each step updates the weights and then, after a warm-up, the architecture."""

    def __init__(self, settings: SearchSettings, problem: Problem) -> None:
        super().__init__(settings, problem, "search")
        self.settings, device = settings, problem.device
        shapes = {"theta": settings.theta_shape, "beta": settings.candidates().shape}
        self.supernet = build_supernet(settings, problem.task).to(device)
        self._trainable = [weight for weight in self.supernet.parameters() if weight.requires_grad]
        self.logits = nn.ParameterDict({name: 1e-3 * torch.randn(shape) for name, shape in shapes.items()}).to(device)
        self.ruled_out = torch.from_numpy(~settings.candidates()).to(device)
        allowed = [dag.ASSOCIATIONS.index(name) for name in settings.associations]
        self.to_all_associations = torch.eye(len(dag.ASSOCIATIONS), device=device)[allowed]

        samples = self.training_samples(problem.dataset.splits["train"])
        half = len(samples) // 2
        self.weight_batches = BatchLoader(self, "weights", samples[: half or None])  # both share a lone scene
        self.architecture_batches = BatchLoader(self, "architecture", samples[half:])
        self.steps_per_epoch = min(self.weight_batches.steps, self.architecture_batches.steps)
        self.weights = WeightOptimiser(self.supernet, settings, self.steps_per_epoch * settings.epochs)
        self.architecture = Optimiser(self.logits, "adam", 0.5, settings.arch_weight_decay)
        self.state = {
            "supernet": self.supernet,
            "logits": self.logits,
            "weights": self.weights,
            "architecture": self.architecture,
        }

    @property
    def beta(self) -> Tensor:
        """The associations' logits, with minus infinity for those that the settings rule out."""
        return self.logits["beta"].masked_fill(self.ruled_out, -torch.inf)

    def mixture(self, chosen: Tensor | None = None) -> Mixture:
        """Return the architecture as softmax weights. `chosen`, [convs, pairs], fixes each pair's association."""
        strengths = (
            self.logits["theta"].softmax(-1)[:, : len(operations(self.settings.convs))].flatten()
        )  # without `zero`
        if chosen is None:
            return Mixture(strengths, self.beta.softmax(-1) @ self.to_all_associations)
        # Reading the choice would wait for a GPU, and as one-hot weights it can stay there. A CPU compiles a kernel for
        # each DAG, which pays only if DAGs come up again. Those of three levels hardly ever do.
        if not chosen.is_cpu or self.settings.levels > 2:
            return Mixture(strengths, self.to_all_associations[chosen])
        names = self.settings.associations
        return Mixture(strengths, [tuple((names[candidate],) for candidate in conv) for conv in chosen.tolist()])

    def step(self, epoch: int, step: int) -> Tensor:
        if not self.supernet.training:
            self.supernet.train()
        chosen = None
        if self.settings.epsilon_greedy:
            chosen = epsilon_greedy(self.beta, self.settings.epsilon, self.random("epsilon", epoch, step))
        with torch.no_grad():
            fixed = self.mixture(chosen)
        loss = self.weight_batches.backward(partial(self.supernet, mixture=fixed), epoch, step)
        self.weights.scheduled_step(done := epoch * self.steps_per_epoch + step)
        if done < int(self.settings.arch_warmup * self.weights.total_steps):
            return loss

        with _frozen(self._trainable):
            self.architecture_batches.backward(lambda batch: self.supernet(batch, self.mixture()), epoch, step)
        self.architecture.step(self.settings.arch_lr)
        return loss

    def probabilities(self) -> Weights:
        """Return the softmax of theta and of beta, on the host."""
        theta, beta = (logits.double().softmax(-1).numpy(force=True) for logits in (self.logits["theta"], self.beta))
        return theta, beta

    def supernet_score(self, mixture: Mixture) -> float | None:
        """Return the supernet's validation score with this architecture.

        BatchNorm's statistics are measured anew first. The running ones blend all draws, and fit no one architecture.
        """
        forward, loader = partial(self.supernet.train(), mixture=mixture), self.weight_batches
        norms = [module for module in self.supernet.modules() if isinstance(module, nn.BatchNorm1d)]
        batches = (
            batch for step in range(min(CALIBRATION_STEPS, loader.steps)) for batch, _ in loader.micro_batches(0, step)
        )
        for norm in norms:
            norm.reset_running_stats()
        for count, batch in enumerate(batches, start=1):
            for norm in norms:
                norm.momentum = 1 / count  # a plain mean
            self.problem.outputs(forward, batch)
        self.supernet.eval()
        return self.validation_score(forward)

    @torch.no_grad()
    def validate(self) -> EpochResult:
        """Score the supernet with beta relaxed and with beta discrete, and record the architecture weights."""
        theta, beta = self.probabilities()
        relaxed, discrete = (self.supernet_score(self.mixture(chosen)) for chosen in (None, self.beta.argmax(-1)))
        architecture = {"theta": theta.round(5).tolist(), "beta": beta.round(5).tolist()}
        payload = {"discrete_score": discrete, "architecture": json.dumps(architecture)}
        return EpochResult(val_score=relaxed, payload=payload)

    def outcome(self) -> dict[str, Any]:
        """Return the genotype, unless successive halving is still to choose one."""
        return {"genotype": self.genotype()} if self.settings.finalists == 1 else {}

    def genotype(self) -> GenotypeJson:
        """Return the strongest genotype or, if that is over `max_cost`, a drawn one that is within it."""
        (strongest,) = draw_finalists(self.probabilities(), self.settings, self.random("shortlist"), count=1)
        return strongest.model_dump(mode="json")


def final_weights(supernet: Run) -> Weights:
    """Return theta and beta as a finished supernet's last epoch recorded them."""
    recorded = json.loads(supernet.epochs[-1].payload["architecture"])
    return np.array(recorded["theta"]), np.array(recorded["beta"])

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

from pointsea.data.batch import Batch, Ids
from pointsea.ops import dag
from pointsea.ops.device import Scalar, to_device
from pointsea.records.schema import EpochResult, Run
from pointsea.spaces.pointseanet.genotype import operations
from pointsea.spaces.pointseanet.network import Mixture
from pointsea.spaces.pointseanet.sampling import Weights, draw_finalists
from pointsea.spaces.pointseanet.settings import SearchSettings
from pointsea.spaces.pointseanet.skeletons import build_supernet
from pointsea.spaces.space import GenotypeJson, Work
from pointsea.training.batch_loader import BatchLoader
from pointsea.training.graphed_step import GraphedStep
from pointsea.training.learner import Learner
from pointsea.training.optimiser import Optimiser, WeightOptimiser
from pointsea.training.problem import Problem

CALIBRATION_STEPS = 6  # the batches on which BatchNorm's statistics are measured before a validation


def explorations(shape: Sequence[int], epsilon: float, random: np.random.Generator) -> Ids:
    """Draw for each pair, with probability epsilon, a uniformly random association, and otherwise -1 (equation 9).

    `shape` is beta's, [convs, pairs, associations], and the result is [convs, pairs].
    """
    explore = random.random(shape[:-1]) < epsilon
    return np.where(explore, random.integers(shape[-1], size=explore.shape), -1)


def epsilon_greedy(beta: Tensor, drawn: Tensor) -> Tensor:
    """Choose for each pair the association that `explorations` drew, or else its strongest, [convs, pairs].

    A draw whose logit is minus infinity is ruled out, and gives way to the strongest.
    """
    is_candidate = beta.gather(-1, drawn.clamp(min=0)[..., None])[..., 0] > -torch.inf
    return torch.where((drawn >= 0) & is_candidate, drawn, beta.argmax(-1))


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
        self._graphed_weights, self._graphed_architecture = (
            GraphedStep(self.supernet, problem),
            GraphedStep(self.supernet, problem),
        )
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
        settings, done = self.settings, epoch * self.steps_per_epoch + step
        drawn = explorations(self.ruled_out.shape, settings.epsilon, self.random("epsilon", epoch, step))
        batches, lr = self.weight_batches.micro_batches(epoch, step), self.weights.rate(done)
        loss = self._graphed_weights(self._learn_weights, batches, lr, to_device(drawn, self.problem.device))
        if done >= int(settings.arch_warmup * self.weights.total_steps):
            batches = self.architecture_batches.micro_batches(epoch, step)
            self._graphed_architecture(self._learn_architecture, batches, settings.arch_lr)
        return loss

    def _learn_weights(self, batches: Sequence[Batch], lr: Scalar, drawn: Tensor) -> Tensor:
        with torch.no_grad():
            fixed = self.mixture(epsilon_greedy(self.beta, drawn) if self.settings.epsilon_greedy else None)
        loss = self.weight_batches.backward_on(partial(self.supernet, mixture=fixed), batches)
        self.weights.clipped_step(lr)
        return loss

    def _learn_architecture(self, batches: Sequence[Batch], lr: Scalar) -> Tensor:
        with _frozen(self._trainable):
            loss = self.architecture_batches.backward_on(lambda batch: self.supernet(batch, self.mixture()), batches)
        self.architecture.step(lr)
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
            batch for step in range(min(CALIBRATION_STEPS, loader.steps)) for batch in loader.micro_batches(0, step)
        )
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
        for count, batch in enumerate(batches, start=1):
            for norm in norms:
                norm.momentum = 1 / count  # a plain mean
            self.problem.outputs(forward, batch)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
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

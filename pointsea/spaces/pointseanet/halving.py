"""Successive halving among a search's finalists. This is not in the paper, which keeps the strongest genotype.

A supernet's weights say little about how a genotype does alone. The first few hundred steps of its own training say
much more, if all finalists get the same batches. Settings and tables call a rung of the halving a *heat*.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.ops.device import Scalar
from pointsea.records.schema import EpochResult
from pointsea.spaces.pointseanet.genotype import Chain, Genotype
from pointsea.spaces.pointseanet.settings import SearchSettings
from pointsea.spaces.pointseanet.skeletons import build_network
from pointsea.spaces.space import Work
from pointsea.training.batch_loader import BatchLoader
from pointsea.training.graphed_step import GraphedStep
from pointsea.training.learner import Learner
from pointsea.training.norm_warm_up import NormWarmUp
from pointsea.training.optimiser import WeightOptimiser
from pointsea.training.problem import Problem

_WARMUP_STEPS = 12


def rung_sizes(finalists: int) -> list[int]:
    """Return how many finalists train in each rung.

    >>> rung_sizes(5)
    [5, 3, 2]
    """
    return [-(-finalists // 2**rung) for rung in range(max(1, (finalists - 1).bit_length()))]


class SuccessiveHalving(Learner, Work):
    """Each epoch is one rung: the remaining finalists train on, and the half with the higher loss is dropped."""

    def __init__(self, settings: SearchSettings, finalists: Sequence[Genotype | Chain], problem: Problem) -> None:
        self.finalists, self.sizes, self.steps_per_epoch = finalists, rung_sizes(len(finalists)), settings.heat_steps
        steps = len(self.sizes) * self.steps_per_epoch
        steady = {"warmup": min(0.5, _WARMUP_STEPS / steps), "min_lr": settings.lr, "dropout": 0.0}
        recipe = settings.model_copy(update=steady | {"epochs": len(self.sizes)})
        super().__init__(recipe, problem, "search")
        self.batches = BatchLoader(self, "heats", self.training_samples(problem.dataset.splits["train"]))
        self.networks = [build_network(genotype, recipe, problem.task).to(problem.device) for genotype in finalists]
        common = {name: value for name, value in self.networks[0].state_dict().items() if ".operations." not in name}
        for network in self.networks:  # equal starting weights outside the edges make the comparison less noisy
            network.load_state_dict(common, strict=False)
        self.optimisers = [WeightOptimiser(network, recipe, steps) for network in self.networks]
        self._norms = [NormWarmUp(network) for network in self.networks]
        self._graphed = [GraphedStep(network, problem) for network in self.networks]
        self.losses = torch.zeros(len(self.sizes), len(finalists), device=problem.device)
        self.state = {"networks": nn.ModuleList(self.networks), "weights": nn.ModuleList(self.optimisers)}
        self.state["losses"] = nn.Module()
        self.state["losses"].register_buffer("sums", self.losses)
        self.state["losses"].register_load_state_dict_post_hook(lambda *_: self._read_losses())
        self._rung, self._running = -1, list[int]()
        self._read_losses()

    def _read_losses(self) -> None:
        """Copy the losses to the host. This is done between rungs and on resuming, so that no step waits for it."""
        self._known_losses: list[list[float]] = self.losses.nan_to_num(torch.inf).tolist()

    def ranking(self, rungs: int) -> list[int]:
        """Return the numbers of the finalists in the last of the first `rungs` rungs, best first and diverged last."""
        self._read_losses()
        return self._known_ranking(rungs)

    def _known_ranking(self, rungs: int) -> list[int]:
        order = list(range(len(self.finalists)))
        for size, losses in zip(self.sizes, self._known_losses[:rungs], strict=False):
            order = sorted(order[:size], key=losses.__getitem__)
        return order

    def step(self, epoch: int, step: int) -> Tensor:
        """Train each remaining finalist on the same batch, and return the lowest loss."""
        epoch = min(epoch, len(self.sizes) - 1)  # steps that are only timed go on past the last rung
        if epoch != self._rung:
            self._rung, self._running = epoch, self._known_ranking(epoch)[: self.sizes[epoch]]
            self.state["networks"].train()
        done, losses = epoch * self.steps_per_epoch + step, []
        batches, lr = self.batches.micro_batches(*divmod(done, self.batches.steps)), self.optimisers[0].rate(done)
        for number in self._running:
            momentum = self._norms[number].set_step(done)
            losses.append(self._graphed[number](partial(self._learn, number), batches, lr, mode=momentum))
            if done >= self.steps_per_epoch // 2:  # before that, the head learns and the cell hardly matters
                self.losses[epoch, number] += losses[-1]
        return torch.stack(losses).nan_to_num(torch.inf, torch.inf).min()

    def _learn(self, finalist: int, batches: Sequence[Batch], lr: Scalar) -> Tensor:
        loss = self.batches.backward_on(self.networks[finalist], batches)
        self.optimisers[finalist].clipped_step(lr)
        return loss

    def validate(self) -> EpochResult:
        """Score the finalist that is in the lead."""
        leader = self.networks[self.ranking(self._rung + 1)[0]]
        return EpochResult(val_score=self.validation_score(leader.eval()))

    def outcome(self) -> dict[str, Any]:
        """Return the winner, and record all finalists under the key `shortlist`."""
        finalists = [genotype.model_dump(mode="json") for genotype in self.finalists]
        return {"genotype": finalists[self.ranking(len(self.sizes))[0]], "shortlist": finalists}

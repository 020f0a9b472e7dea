"""Networks that predict an architecture's proxy score: the Dense-Sparse one, and the two baselines."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from pointsea.settings import Recipe
from pointsea.spaces.pids.genotype import DEPTH, EXPANSION, FIELDS, KERNEL, ORDER, WIDTH, Codes, places
from pointsea.spaces.pids.settings import PredictorName
from pointsea.training.optimiser import WeightAverage, WeightOptimiser

Numbers = NDArray[np.floating]

RANKING_WEIGHT, RANKING_MARGIN, RANKING_FROM = 0.125, 0.0075, 1 / 6  # the last is a share of the epochs
# 1e-4 times the squared weights is a decay of 2e-4.
_RECIPE = {"points": 1, "batch": 64, "optimizer": "sgd", "lr": 0.05, "min_lr": 1e-5, "warmup": 0.25, "clip": 100}
_RECIPE |= {"weight_decay": 2e-4, "decay_biases": False}
_AVERAGE = 0.99


def _layers(sizes: list[int], *after: type[nn.Module], slope: float = 0.0) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in pairwise(sizes)
        for layer in (nn.Linear(inputs, outputs), *(kind(outputs) for kind in after), nn.LeakyReLU(slope))
    ]


class _Tables(nn.Embedding):
    """A table of three choices for each of `count` fields."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__(3 * count, width)
        nn.init.uniform_(self.weight, -(bound := (6 / (3 + width)) ** 0.5), bound)  # Xavier's, table by table

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input + 3 * torch.arange(input.shape[1]))


class DenseSparse(nn.Module):
    """Sizes go through a tower and kinds through embeddings, and every two of those vectors are multiplied."""

    def __init__(self, stages: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(nn.BatchNorm1d(3 * stages, affine=False), *_layers([3 * stages, 64, 128, 256]))
        self.tables, self.pairs = _Tables(2 * stages, 256), torch.triu_indices(2 * stages + 1, 2 * stages + 1)
        self.top = nn.Sequential(*_layers([256 + self.pairs.shape[1], 256, 256]), nn.Dropout(0.5), nn.Linear(256, 1))

    def forward(self, values: Tensor, choices: Tensor) -> Tensor:
        dense = self.tower(values[..., [DEPTH, WIDTH, EXPANSION]].flatten(1).log1p())
        vectors = torch.cat([dense[:, None], self.tables(choices[..., [KERNEL, ORDER]].flatten(1))], 1)
        return self.top(torch.cat([dense, (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]], 1))[:, 0]


class Dense(nn.Module):
    def __init__(self, stages: int) -> None:
        super().__init__()
        self.top = nn.Sequential(*_layers([len(FIELDS) * stages, 256, 128], nn.BatchNorm1d), nn.Linear(128, 1))

    def forward(self, values: Tensor, choices: Tensor) -> Tensor:
        return self.top(2 * values.flatten(1).log1p() - 1)[:, 0]


class Sparse(nn.Module):
    def __init__(self, stages: int) -> None:
        super().__init__()
        self.tables = _Tables(len(FIELDS) * stages, 64)
        self.top = nn.Sequential(*_layers([len(FIELDS) * stages * 64, 256, 128], slope=0.1), nn.Linear(128, 1))

    def forward(self, values: Tensor, choices: Tensor) -> Tensor:
        return self.top(self.tables(choices.flatten(1)).flatten(1))[:, 0]


KINDS: dict[PredictorName, type[DenseSparse | Dense | Sparse]] = {
    "dense-sparse": DenseSparse,
    "dense": Dense,
    "sparse": Sparse,
}


def unit_range(values: Numbers, like: Numbers | None = None) -> Numbers:
    like = values if like is None else like
    return (values - like.min()) / (np.ptp(like) or 1)


def ranking_loss(predicted: Tensor, actual: Tensor) -> Tensor:
    """Over random pairs. The margin is added, so that a tie costs something."""
    a, b = torch.randperm(len(actual)), torch.randperm(len(actual))
    sign = (actual[a] - actual[b]).sign()
    return (F.relu(RANKING_MARGIN - sign * (predicted[a] - predicted[b])) * sign.abs()).mean()


def _inputs(codes: Codes) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(codes).float(), torch.from_numpy(places(codes))


def new_predictor(name: PredictorName, stages: int) -> nn.Module:
    predictor = KINDS[name](stages)
    for layer in predictor.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return predictor


def trained(start: nn.Module, codes: Codes, targets: Numbers, epochs: int) -> nn.Module:
    """A copy of `start`, fitted to targets from 0 to 1. It draws on torch's random state."""
    predictor, recipe = deepcopy(start).train(), Recipe.model_validate(_RECIPE | {"epochs": epochs})
    (values, choices), actual = _inputs(codes), torch.from_numpy(targets).float()
    steps = -(-len(codes) // recipe.batch)
    optimiser, average = WeightOptimiser(predictor, recipe, epochs * steps), WeightAverage(predictor, _AVERAGE)
    for epoch in range(epochs):
        for step, rows in enumerate(torch.randperm(len(codes)).tensor_split(steps), start=epoch * steps):
            predicted = predictor(values[rows], choices[rows])
            loss = F.mse_loss(predicted, actual[rows])
            if epoch >= RANKING_FROM * epochs and step % 2:
                loss = loss + RANKING_WEIGHT * ranking_loss(predicted, actual[rows])
            loss.backward()
            optimiser.scheduled_step(step)
            average.update(step)
    average.swap()
    if not all(parameter.isfinite().all() for parameter in predictor.parameters()):
        raise ArithmeticError("the predictor's training diverged")
    return predictor.eval()


@torch.inference_mode()
def predict(predictor: nn.Module, codes: Codes) -> Numbers:
    return predictor(*_inputs(codes)).double().numpy()


def out_of_fold(start: nn.Module, codes: Codes, scores: Numbers, folds: int, epochs: int) -> Numbers:
    """Each sample's score as predicted without it. Even the scaling comes from the other folds."""
    predicted = np.empty(len(codes))
    for fold in range(folds := min(folds, len(codes))):
        held = np.arange(len(codes)) % folds == fold  # the samples are in random order
        known = scores[~held]
        fitted = trained(start, codes[~held], unit_range(known), epochs)
        predicted[held] = known.min() + np.ptp(known) * predict(fitted, codes[held])
    return predicted

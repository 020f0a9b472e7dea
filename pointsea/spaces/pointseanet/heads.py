"""The heads that turn each point's features into a task's outputs. Any search space can end its network with one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.layers import Dense, Linear
from pointsea.ops.graph import Clouds, Offsets, for_each_point
from pointsea.ops.norm import LEAKY, LINEAR, RELU, normalise
from pointsea.spaces.pointseanet.resolution import Unpooling
from pointsea.tasks.task import Task


class CloudHead(nn.Module):
    """The head for tasks with one output for each cloud, such as classification.

    A dense layer widens each point's features. Their maximum and mean over each cloud then go through two dense layers,
    of 512 and 256 channels, and through the task's output layer.

    Args:
        features: The number of channels that each point has.
        embedding: The number of channels that are pooled.
        dropout: The probability of dropping a channel, after each of the two dense layers.
        task: The task, whose `output` method builds the last layer.
        hidden: The widths of the dense layers, in place of 512 and 256.
    """

    def __init__(
        self, features: int, embedding: int, dropout: float, task: Task, hidden: Sequence[int] = (512, 256)
    ) -> None:
        super().__init__()
        self.fusion = Dense(features, embedding, LEAKY)
        self.hidden = nn.Sequential()
        for inputs, outputs in pairwise([2 * embedding, *hidden]):
            self.hidden.extend([Dense(inputs, outputs, LEAKY), nn.Dropout(dropout)])
        self.classifier = task.output(hidden[-1])

    def forward(self, features: Tensor, offsets: Offsets, batch: Batch) -> Tensor:
        """Return the task's outputs, with one row for each of the B clouds.

        Args:
            features: [N, features], the points of all clouds, one cloud after another.
            offsets: The row of `features` at which each cloud starts, and then N.
            batch: The network's input, which is passed on to the task's output layer.
        """
        return self.classifier(self.hidden(self.fusion(features, offsets)), batch)


def _with_category(pooled: Tensor, batch: Batch, categories: int) -> Tensor:
    """Append each cloud's one-hot class to its row, if the task has categories."""
    return torch.cat([pooled, F.one_hot(batch.labels, categories).to(pooled.dtype)], 1) if categories else pooled


class PointHead(nn.Module):
    """The head for tasks with one output for each point, such as segmentation.

    Each point's features are joined with a summary of its cloud: the maximum and the mean of the widened features and,
    if the task has `categories`, the cloud's one-hot class. Two dense layers and the task's output layer follow. The
    first is split into two matrices, so that the summary is multiplied once for each cloud and not for each point.

    Args:
        features: The number of channels that each point has.
        embedding: The number of channels that are pooled. The first dense layer has as many, but at most 512, and the
            second has half of those.
        dropout: The probability of dropping a channel, between the two dense layers.
        task: The task, whose `output` method builds the last layer.
    """

    def __init__(self, features: int, embedding: int, dropout: float, task: Task) -> None:
        super().__init__()
        width, self.categories = min(512, embedding), task.categories
        self.fusion = Dense(features, embedding, LEAKY)
        self.of_cloud = nn.Linear(2 * embedding + self.categories, width, bias=False)
        self.of_point = Linear(features, width)
        self.norm = nn.BatchNorm1d(width)
        self.hidden = nn.Sequential(nn.Dropout(dropout), Dense(width, -(-width // 2), LEAKY))
        self.classifier = task.output(-(-width // 2))

    def forward(self, features: Tensor, offsets: Offsets, batch: Batch) -> Tensor:
        """Return the task's outputs, with one row for each of the N points.

        Args:
            features: [N, features], the points of all clouds, one cloud after another.
            offsets: The row of `features` at which each cloud starts, and then N.
            batch: The network's input. Its `labels` are the clouds' classes, and the task's output layer gets it too.
        """
        pooled = _with_category(self.fusion(features, offsets), batch, self.categories)
        joined = self.of_point(features) + for_each_point(self.of_cloud(pooled), offsets)
        return self.classifier(self.hidden(normalise(joined.to(features.dtype), self.norm, LEAKY)), batch)


class Level(NamedTuple):
    """The points of one resolution, and their features [N, C]."""

    features: Tensor
    clouds: Clouds


class PyramidHead(nn.Module):
    """A small head for tasks with one output for each point, after a network with several resolutions.

    It starts from a summary of each cloud, as `PointHead` does. On the way from the coarsest points to the finest, each
    point takes the sum so far from its nearest coarser point, and adds a linear map of its own features.

    Args:
        features: The number of channels of each resolution, the finest first.
        width: The number of channels of the sum, and of the dense layer that follows it.
        embedding: The number of channels that are pooled.
        dropout: The probability of dropping a channel of the sum.
        task: The task, whose `output` method builds the last layer.
    """

    def __init__(self, features: Sequence[int], width: int, embedding: int, dropout: float, task: Task) -> None:
        super().__init__()
        self.categories = task.categories
        self.fusion = Dense(features[-1], embedding)
        self.of_cloud = nn.Linear(2 * embedding + self.categories, width, bias=False)
        self.of_levels = nn.ModuleList(Dense(size, width, LINEAR) for size in reversed(features))
        self.unpooling = Unpooling()
        self.norm = nn.BatchNorm1d(width)
        self.hidden = nn.Sequential(nn.Dropout(dropout), Dense(width, width))
        self.classifier = task.output(width)

    def forward(self, levels: Sequence[Level], batch: Batch) -> Tensor:
        """Return the task's outputs, with one row for each point of the first of the `levels`, which is the finest."""
        features, coarse = levels[-1]
        pooled = _with_category(self.fusion(features, coarse.offsets), batch, self.categories)
        coarsest, *finer = self.of_levels
        x = coarsest(features) + for_each_point(self.of_cloud(pooled), coarse.offsets)
        for (features, fine), dense in zip(levels[-2::-1], finer, strict=True):
            x, coarse = dense(features, added=self.unpooling(x, coarse, fine)), fine
        return self.classifier(self.hidden(normalise(x, self.norm, RELU)), batch)

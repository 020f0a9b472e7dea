"""From each point's features to a task's outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.data.batch import Batch
from pointsea.layers import Dense
from pointsea.ops.graph import Offsets, for_each_point
from pointsea.ops.norm import LEAKY, normalise
from pointsea.tasks.task import Task


class CloudHead(nn.Module):
    def __init__(self, features: int, embedding: int, dropout: float, task: Task) -> None:
        super().__init__()
        self.fusion = Dense(features, embedding, LEAKY)
        self.hidden = nn.Sequential(
            Dense(2 * embedding, 512, LEAKY), nn.Dropout(dropout), Dense(512, 256, LEAKY), nn.Dropout(dropout)
        )
        self.classifier = task.output(256)

    def forward(self, features: Tensor, offsets: Offsets, batch: Batch) -> Tensor:
        return self.classifier(self.hidden(self.fusion(features, offsets)), batch)


class PointHead(nn.Module):
    """Each point's features beside its cloud's pooled ones and one-hot class. The cloud's share is multiplied once."""

    def __init__(self, features: int, embedding: int, dropout: float, task: Task) -> None:
        super().__init__()
        width, self.categories = min(512, embedding), task.categories
        self.fusion = Dense(features, embedding, LEAKY)
        self.of_cloud = nn.Linear(2 * embedding + self.categories, width, bias=False)
        self.of_point = nn.Linear(features, width, bias=False)
        self.norm = nn.BatchNorm1d(width)
        self.hidden = nn.Sequential(nn.Dropout(dropout), Dense(width, -(-width // 2), LEAKY))
        self.classifier = task.output(-(-width // 2))

    def forward(self, features: Tensor, offsets: Offsets, batch: Batch) -> Tensor:
        pooled = self.fusion(features, offsets)
        if self.categories:
            pooled = torch.cat([pooled, F.one_hot(batch.labels, self.categories).to(pooled.dtype)], 1)
        joined = self.of_point(features) + for_each_point(self.of_cloud(pooled), offsets)
        return self.classifier(self.hidden(normalise(joined.to(features.dtype), self.norm, LEAKY)), batch)

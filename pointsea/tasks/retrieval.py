"""Retrieval: finding the shapes of a query's class, by the cosine similarity of a classifier's last hidden layer."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.records.counts import retrieval_scores
from pointsea.records.schema import Direction
from pointsea.settings import Recipe
from pointsea.tasks.classification import Classification
from pointsea.tasks.task import Counts, Metrics, Output

_QUERIES = 256  # that are ranked at once, to limit the memory


class _Features(Output):
    """A last layer that returns its input as a unit vector.

    In training it returns [clouds, 2 * classes]: the logits, then that vector's cosine with each class's weights.
    """

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        unit = F.normalize(hidden.float())
        if not self.training:
            return unit
        return torch.cat([super().forward(hidden, batch), F.linear(unit, F.normalize(self.weight))], 1)


def average_precisions(vectors: NDArray[np.floating], labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return each shape's average precision as a query, or NaN if no other shape has its class.

    A query ranks all other shapes by cosine similarity. The precision is averaged over the ranks of its class's shapes.
    """
    units, averages = F.normalize(torch.from_numpy(vectors)), [np.empty(0)]
    for start in range(0, len(units), _QUERIES):
        similarity = units[start : start + _QUERIES] @ units.T
        similarity.diagonal(start).fill_(-torch.inf)
        ranking = similarity.argsort(dim=1, descending=True, stable=True)[:, :-1].numpy()
        hits = labels[ranking] == labels[start : start + _QUERIES, None]
        precisions = hits.cumsum(1) / np.arange(1, len(units))
        averages.append((precisions * hits).sum(1) / np.where(hits.any(1), hits.sum(1), np.nan))
    return np.concatenate(averages)


class Retrieval(Classification):
    """Trains a classifier, and scores its last hidden layer by mean average precision."""

    metrics: ClassVar[dict[str, Direction]] = {"map": "max"}
    knows = ()  # it can rank shapes of classes that it never saw
    counts_confusion = False

    @property
    def predicted_classes(self) -> list[str]:
        return []

    @classmethod
    def unscorable(cls, dataset: Dataset, samples: Ids) -> str | None:
        labels = dataset.labels[samples]
        return None if (np.bincount(labels[labels >= 0]) > 1).any() else "no two have the same class"

    def output(self, hidden: int) -> Output:
        return _Features(hidden, len(self.about.classes))

    def loss(self, outputs: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
        logits, cosines = outputs.chunk(2, dim=1)
        return super().loss(logits, batch, recipe) + recipe.compactness * (1 + F.nll_loss(cosines, batch.labels))

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        """Return each shape's class and vector, because ranking must wait for the whole split."""
        return np.concatenate([batch.labels.numpy()[:, None], predictions.numpy()], 1)

    def combine(self, counts: list[Counts]) -> Counts:
        """Return [classes, 2]: the sum of the average precisions of each class's queries, and their number."""
        rows = np.concatenate(counts, dtype=np.float64)
        rows = rows[rows[:, 0] >= 0]  # a shape without a class is neither a hit nor a miss
        labels = rows[:, 0].astype(np.int64)
        precisions = average_precisions(rows[:, 1:], labels)
        is_query, classes = ~np.isnan(precisions), len(self.about.classes)
        return np.stack(
            [np.bincount(labels[is_query], weights, classes) for weights in (precisions[is_query], None)], 1
        )

    def scores(self, counts: Counts) -> Metrics:
        return retrieval_scores(counts)

    def results(self, predictions: Tensor) -> dict[str, NDArray[Any]]:
        return {"vector": F.normalize(predictions).numpy()}

"""Part segmentation: a label for each point of an object, which may have a known class."""

import math
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.confusion import confusion_matrix
from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.data.dataset import Dataset
from pointsea.data.framing import Subsets
from pointsea.ops.graph import for_each_point
from pointsea.ops.knn import knn
from pointsea.records.counts import part_scores
from pointsea.records.schema import Direction
from pointsea.tasks.segmentation import IMPOSSIBLE, Segmentation
from pointsea.tasks.task import Counts, Metrics, Output

_MOST_NEIGHBOURS = 4


class _PartsOfClass(Output):
    """A last layer that rules out the parts which a cloud's class does not have."""

    penalties: Tensor

    def __init__(self, hidden: int, about: About) -> None:
        super().__init__(hidden, len(about.point_classes))
        penalties = torch.full((len(about.parts), len(about.point_classes)), IMPOSSIBLE)
        for row, parts in zip(penalties, about.parts, strict=True):
            row[parts] = 0
        self.register_buffer("penalties", penalties, persistent=False)

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        logits = super().forward(hidden, batch)
        if len(self.penalties) == 1:  # the one row is broadcast, which saves a copy of it for each point
            return logits + self.penalties
        return logits + for_each_point(self.penalties[batch.labels], batch.offsets)


class Parts(Segmentation):
    """Predicts each point's part. The network is told the object's class, and chooses among that class's parts."""

    metrics: ClassVar[dict[str, Direction]] = {"instance_miou": "max", "class_miou": "max"}
    framing = Subsets
    knows = ("classes", "point_classes")
    class_metrics = ("accuracy", "class_accuracy", "miou")

    @classmethod
    def learn_about(cls, dataset: Dataset) -> dict[str, Any]:
        """Unless the dataset lists each class's parts, take them to be those that the class has in training."""
        if dataset.about.parts:
            return {}
        part_count = len(dataset.about.point_classes)
        seen = np.zeros((len(dataset.about.classes) or 1, part_count + 1), bool)  # the last column is for no label
        for sample in dataset.splits["train"]:
            seen[dataset.labels[sample], dataset.point_labels(sample)] = True
        return {"parts": [np.flatnonzero(row).tolist() or list(range(part_count)) for row in seen[:, :-1]]}

    @property
    def categories(self) -> int:
        return len(self.about.parts)

    def output(self, hidden: int) -> Output:
        return _PartsOfClass(hidden, self.about)

    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        shape = len(batch), 3
        if voting:
            return batch.transformed(random.uniform(0.87**self.stretch, 1.15**self.stretch, shape))
        scales = random.uniform(0.8**self.stretch, 1.25**self.stretch, shape)
        return batch.transformed(scales, self.stretch * random.uniform(-0.1, 0.1, shape))

    def refine(self, predictions: Tensor, whole: Batch, points: int) -> Tensor:
        """Average each point with its nearest neighbours. They were mostly in other subsets, so they are free votes."""
        for start, stop in pairwise(whole.offsets):
            if (k := min(_MOST_NEIGHBOURS, math.ceil((stop - start) / points))) > 1:
                nearest = knn(whole.points[start:stop, :3], k).index
                predictions[start:stop] = F.embedding_bag(nearest, predictions[start:stop], mode="mean")
        return predictions

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        """Return [classes, 2]: the sum of the mean IoUs of each class's shapes, and the number of those shapes."""
        assert batch.targets is not None
        counts, truth, chosen = np.zeros((self.categories, 2)), batch.targets.numpy(), predictions.numpy().argmax(-1)
        for category, (start, stop) in zip(batch.labels.tolist(), pairwise(batch.offsets), strict=True):
            matrix = confusion_matrix(truth[start:stop], chosen[start:stop], len(self.about.point_classes))
            if matrix.any():
                right, union = np.diag(matrix), matrix.sum(0) + matrix.sum(1) - np.diag(matrix)
                ious = np.where(union > 0, right / np.maximum(union, 1), 1)  # a part absent from both scores 1
                # A true part that the class never had in training counts too.
                parts = np.union1d(self.about.parts[category], np.flatnonzero(matrix.sum(1)))
                counts[category] += ious[parts].mean(), 1
        return counts

    def scores(self, counts: Counts) -> Metrics:
        return part_scores(counts)

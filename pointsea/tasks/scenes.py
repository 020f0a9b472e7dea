"""Scene segmentation: a label for each point of a room, a street or a survey."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from pointsea.confusion import confusion_matrix, confusion_scores
from pointsea.data.batch import Batch
from pointsea.data.framing import Tiles
from pointsea.records.schema import Direction
from pointsea.tasks.augmentation import Variation
from pointsea.tasks.segmentation import Segmentation
from pointsea.tasks.task import Counts, Metrics, Output


class Scenes(Segmentation):
    """Predicts each point's class, one tile of the scene at a time. Its counts are a confusion matrix."""

    metrics: ClassVar[dict[str, Direction]] = {"miou": "max", "accuracy": "max", "class_accuracy": "max"}
    framing = Tiles
    knows = ("point_classes",)
    counts_confusion = True
    variation = Variation("upright", mirror=True)

    def output(self, hidden: int) -> Output:
        return Output(hidden, len(self.about.point_classes))

    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        return batch.transformed(random.uniform(0.9, 1.1, (len(batch), 3)))

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        assert batch.targets is not None
        return confusion_matrix(batch.targets.numpy(), predictions.numpy().argmax(-1), len(self.about.point_classes))

    def scores(self, counts: Counts) -> Metrics:
        return confusion_scores(counts)

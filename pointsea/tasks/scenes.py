"""Scene segmentation: a label for each point of a room, a street or a survey."""

from typing import ClassVar

import numpy as np
import torch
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

    def loss(self, outputs, batch, recipe):
        loss = super().loss(outputs, batch, recipe)
        if "lovasz" not in self.about.local_features and "iou" not in self.about.local_features:
            return loss
        truth = (batch.targets == torch.arange(outputs.shape[1], device=outputs.device)[:, None]).float()
        chances, sizes = outputs.softmax(-1).T * (batch.targets >= 0), truth.sum(1, keepdim=True)
        if "iou" in self.about.local_features:
            both = (chances * truth).sum(1)
            losses = 1 - both / (chances.sum(1) + sizes[:, 0] - both).clamp(min=1)
        else:
            errors, order = (truth - chances).abs().sort(1, descending=True)
            truth = truth.gather(1, order)
            jaccard = 1 - (sizes - truth.cumsum(1)) / (sizes + (1 - truth).cumsum(1))
            losses = (errors * jaccard.diff(prepend=torch.zeros_like(sizes))).sum(1)
        present = sizes[:, 0] > 0
        return loss + 2 * (losses * present).sum() / present.sum().clamp(min=1)

    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        scales = random.uniform(0.9, 1.1, (len(batch), 3))
        if "stretch" in self.about.local_features and not voting:
            scales[:, :2] *= np.exp(random.uniform(-0.25, 0.25, (len(batch), 1)))
        batch = batch.transformed(scales)
        if "fade" in self.about.local_features and not voting:
            points, count = batch.points.numpy(), len(self.about.inputs)
            for start, stop in zip(batch.offsets, batch.offsets[1:]):
                points[start:stop, 3] += random.normal() * 0.3
                colours = points[start:stop, count : 3 + count]
                colours *= 0 if random.random() < 0.2 else random.uniform(0.7, 1.3) * random.uniform(0.95, 1.05, 3)
        return batch

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        assert batch.targets is not None
        return confusion_matrix(batch.targets.numpy(), predictions.numpy().argmax(-1), len(self.about.point_classes))

    def scores(self, counts: Counts) -> Metrics:
        return confusion_scores(counts)

"""Scene segmentation: a label for each point of a room, a street or a survey."""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointsea.confusion import confusion_matrix, confusion_scores
from pointsea.data.batch import Batch
from pointsea.data.framing import Tiles
from pointsea.records.schema import Direction
from pointsea.settings import Recipe
from pointsea.tasks.augmentation import Variation
from pointsea.tasks.segmentation import Segmentation
from pointsea.tasks.task import Counts, Metrics, Output


def lovasz_softmax(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the Lovász-softmax loss (Berman et al. 2018). For confident predictions, it is 1 minus their mIoU.

    Each class's errors are sorted, the largest first, and each is weighted by the IoU that it loses after those before.

    Args:
        logits: [points, classes].
        targets: Each point's class, [points], or -1 for a point that does not count.

    Returns:
        The mean loss of the classes that occur among the targets, or 0 if none does.
    """
    truth = targets == torch.arange(logits.shape[1], device=logits.device)[:, None]
    errors = (truth.to(logits.dtype) - logits.softmax(-1).T * (targets >= 0)).abs()
    order, sizes = errors.detach().argsort(dim=1, descending=True, stable=True), truth.sum(1, keepdim=True)
    missed = truth.gather(1, order).cumsum(1)
    wrong = torch.arange(1, len(targets) + 1, device=logits.device)
    lost = wrong / (sizes + wrong - missed)  # 1 - IoU, if the points so far are all wrong and the others right
    weights = torch.zeros_like(errors).scatter(1, order, F.pad(lost, (1, 0)).diff().to(errors.dtype))
    return (errors * weights * (sizes > 0)).sum() / (sizes > 0).sum().clamp(min=1)


class Scenes(Segmentation):
    """Predicts each point's class, one tile of the scene at a time. Its counts are a confusion matrix."""

    metrics: ClassVar[dict[str, Direction]] = {"miou": "max", "accuracy": "max", "class_accuracy": "max"}
    framing = Tiles
    knows = ("point_classes",)
    counts_confusion = True
    variation = Variation("upright", mirror=True)

    def output(self, hidden: int) -> Output:
        return Output(hidden, len(self.about.point_classes))

    def loss(self, outputs: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
        """Return the cross-entropy, plus `recipe.lovasz` times the Lovász-softmax loss of all the batch's points."""
        assert batch.targets is not None
        loss = super().loss(outputs, batch, recipe)
        return loss + recipe.lovasz * lovasz_softmax(outputs, batch.targets) if recipe.lovasz else loss

    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        return batch.transformed(random.uniform(0.9, 1.1, (len(batch), 3)))

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        assert batch.targets is not None
        return confusion_matrix(batch.targets.numpy(), predictions.numpy().argmax(-1), len(self.about.point_classes))

    def scores(self, counts: Counts) -> Metrics:
        return confusion_scores(counts)

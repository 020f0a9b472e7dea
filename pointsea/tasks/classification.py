"""Classification: one class for each cloud."""

from typing import Any, ClassVar

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pointsea.confusion import confusion_matrix, confusion_scores
from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.data.framing import Prefixes
from pointsea.records.schema import Direction
from pointsea.settings import Recipe
from pointsea.tasks.task import Counts, Metrics, Output, Task


class Classification(Task):
    """Predicts each cloud's class. Its counts are a confusion matrix."""

    metrics: ClassVar[dict[str, Direction]] = {"accuracy": "max", "class_accuracy": "max"}
    framing = Prefixes
    knows: ClassVar[tuple[str, ...]] = ("classes",)
    uses_normals = False
    class_metrics = ("f1", "auc")
    counts_confusion: ClassVar[bool] = True
    turns_votes = True

    @property
    def predicted_classes(self) -> list[str]:
        return self.about.classes

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        return "at least two classes of clouds, such as a folder for each" if len(dataset.about.classes) < 2 else None

    @classmethod
    def unscorable(cls, dataset: Dataset, samples: Ids) -> str | None:
        return None if (dataset.labels[samples] >= 0).any() else "none has a class"

    def output(self, hidden: int) -> Output:
        return Output(hidden, len(self.about.classes))

    def loss(self, outputs: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
        if batch.weights is None:
            return F.cross_entropy(outputs, batch.labels, label_smoothing=recipe.label_smoothing)
        # PyTorch's own `weight` also weights the smoothed targets, which pulls every cloud towards the rarest class.
        losses = F.cross_entropy(outputs, batch.labels, reduction="none", label_smoothing=recipe.label_smoothing)
        return (losses * batch.weights).mean()

    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        shape = len(batch), 3
        largest_shift = 0 if voting else 0.2 * self.augmentation
        scales = random.uniform((2 / 3) ** self.augmentation, (3 / 2) ** self.augmentation, shape)
        return batch.transformed(scales, random.uniform(-largest_shift, largest_shift, shape))

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        return confusion_matrix(batch.labels.numpy(), predictions.argmax(-1).numpy(), len(self.about.classes))

    def scores(self, counts: Counts) -> Metrics:
        return {name: value for name, value in confusion_scores(counts).items() if name in self.metrics}

    def results(self, predictions: Tensor) -> dict[str, NDArray[Any]]:
        confidence, best = predictions.max(-1)
        return {"class": np.array(self.about.classes)[best.numpy()], "confidence": confidence.numpy()}

"""The base class of the tasks that give each point a label."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.ops.graph import cloud_numbers
from pointsea.settings import Recipe
from pointsea.tasks.task import Task

IMPOSSIBLE = -1e4  # the logit of a label that a point cannot have


def _soft_iou(chances: Tensor, batch: Batch) -> Tensor:
    """Return the mean over the clouds of the mean IoU of each one's labels, with probabilities in place of predictions."""
    assert batch.targets is not None
    clouds, labels = len(batch), chances.shape[1]
    labelled, targets = (batch.targets >= 0).to(chances.dtype), batch.targets.clamp(min=0)
    numbers = cloud_numbers(batch.offsets, chances.device)
    membership = (numbers == torch.arange(clouds, device=chances.device)[:, None]) * labelled
    cells, zeros = numbers * labels + targets, chances.new_zeros(clouds * labels)
    right = zeros.index_add(0, cells, chances.gather(1, targets[:, None])[:, 0] * labelled).view(clouds, labels)
    true = zeros.index_add(0, cells, labelled).view(clouds, labels)
    ious, present = right / (membership @ chances + true - right).clamp(min=1), true > 0
    return (ious.sum(1) / present.sum(1).clamp(min=1)).mean()


class Segmentation(Task):
    """Has the checks, the loss and the results that part and scene segmentation share."""

    uses_normals = False
    turns_votes = True

    @property
    def predicted_classes(self) -> list[str]:
        return self.about.point_classes

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        return "at least two different labels for its points" if len(dataset.about.point_classes) < 2 else None

    @classmethod
    def unscorable(cls, dataset: Dataset, samples: Ids) -> str | None:
        has_labels = any((dataset.point_labels(sample) >= 0).any() for sample in samples)
        return None if has_labels else "none of their points has a label"

    def loss(self, outputs: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
        """Return the cross-entropy of the labelled points. Label smoothing covers only the labels a point can have.

        With `recipe.overlap`, one minus a soft IoU is added, which makes a small part count as much as a large one.
        """
        assert batch.targets is not None
        logs, labelled, smoothing = outputs.log_softmax(-1), batch.targets >= 0, recipe.label_smoothing
        shares = labelled.to(logs.dtype) / labelled.sum().clamp(min=1)
        shares = (shares if batch.weights is None else shares * batch.weights)[:, None]
        # One product with all the weighted targets has a much cheaper gradient than a term for each kind of target.
        wanted = torch.gt(outputs.detach(), IMPOSSIBLE / 2, out=torch.empty_like(logs))
        wanted *= -smoothing * shares / wanted.sum(-1, keepdim=True).clamp(min=1)
        wanted.scatter_add_(1, batch.targets.clamp(min=0)[:, None], (smoothing - 1) * shares)
        loss = logs.flatten() @ wanted.flatten()
        return loss + recipe.overlap * (1 - _soft_iou(outputs.softmax(-1), batch)) if recipe.overlap else loss

    def results(self, predictions: Tensor) -> dict[str, NDArray[Any]]:
        confidence, best = predictions.max(-1)
        return {"label": np.array(self.about.point_ids)[best.numpy()], "confidence": confidence.numpy()}

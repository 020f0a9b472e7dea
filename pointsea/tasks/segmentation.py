"""The base class of the tasks that give each point a label."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.settings import Recipe
from pointsea.tasks.task import Task

IMPOSSIBLE = -1e4  # the logit of a label that a point cannot have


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
        """Return the cross-entropy of the labelled points. Label smoothing covers only the labels a point can have."""
        assert batch.targets is not None
        logs, labelled = outputs.log_softmax(-1), batch.targets >= 0
        losses = -logs.gather(1, batch.targets.clamp(min=0)[:, None])[:, 0]
        if recipe.label_smoothing:
            possible = outputs.detach() > IMPOSSIBLE / 2
            uniform_losses = -(logs * possible).sum(-1) / possible.sum(-1).clamp(min=1)
            losses = torch.lerp(losses, uniform_losses, recipe.label_smoothing)
        if batch.weights is not None:
            losses = losses * batch.weights
        return (losses * labelled).sum() / labelled.sum().clamp(min=1)

    def results(self, predictions: Tensor) -> dict[str, NDArray[Any]]:
        confidence, best = predictions.max(-1)
        return {"label": np.array(self.about.point_ids)[best.numpy()], "confidence": confidence.numpy()}

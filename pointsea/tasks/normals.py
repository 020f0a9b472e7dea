"""Normal estimation. Many datasets' normals have unreliable signs, so `normals` ignores them."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.data.files.names import NORMALS
from pointsea.data.framing import Subsets
from pointsea.records.counts import normal_errors
from pointsea.records.schema import Direction
from pointsea.settings import Recipe
from pointsea.tasks.task import Counts, Metrics, Output, Task


class _UnitVector(Output):
    """A last layer whose outputs have length 1."""

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        return F.normalize(super().forward(hidden, batch).float())


def _errors(predictions: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the sums of 1 - |cos| and 1 - cos over the points whose true normal is not zero, and their number."""
    assert batch.normals is not None
    cosines, known = (F.normalize(predictions) * F.normalize(batch.normals)).sum(-1), batch.normals.any(-1)
    return (torch.stack([1 - cosines.abs(), 1 - cosines]) * known).sum(-1), known.sum()


class Normals(Task):
    """Predicts each point's normal up to its sign. Its counts are the two summed errors and the number of points."""

    metrics: ClassVar[dict[str, Direction]] = {"unoriented_error": "min", "oriented_error": "min"}
    framing = Subsets
    hidden_channels = NORMALS
    oriented: ClassVar[bool] = False

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        return None if dataset.has_normals else "normals: fields nx, ny and nz, or meshes"

    @classmethod
    def unscorable(cls, dataset: Dataset, samples: Ids) -> str | None:
        columns, offsets = [dataset.channels[name] for name in NORMALS], dataset.offsets
        has_normals = any(dataset.points[offsets[sample] : offsets[sample + 1], columns].any() for sample in samples)
        return None if has_normals else "all their normals are zero"

    def output(self, hidden: int) -> Output:
        return _UnitVector(hidden, 3)

    def loss(self, outputs: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
        sums, points = _errors(outputs, batch)
        return sums[int(self.oriented)] / points.clamp(min=1)

    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        if voting:  # one scale for all axes, so that no normal changes its direction
            return batch.transformed(np.repeat(random.uniform(0.87, 1.15, (len(batch), 1)), 3, 1))
        return batch.transformed(random.uniform(0.8, 1.25, (len(batch), 3)), random.uniform(-0.1, 0.1, (len(batch), 3)))

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def add_vote(self, total: Tensor, vote: Tensor) -> Tensor:
        """Add a vote. If signs do not matter, first flip its normals to agree with the votes so far."""
        return total + (vote if self.oriented else vote.where((total * vote).sum(-1, keepdim=True) >= 0, -vote))

    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        sums, points = _errors(predictions.double(), batch)
        return np.array([*sums.tolist(), points.item()])

    def scores(self, counts: Counts) -> Metrics:
        errors = normal_errors(counts)
        return {name: errors[name] for name in self.metrics}

    def results(self, predictions: Tensor) -> dict[str, NDArray[Any]]:
        return dict(zip(NORMALS, F.normalize(predictions).numpy().T, strict=True))


class OrientedNormals(Normals):
    """Predicts each point's normal with its sign."""

    metrics: ClassVar[dict[str, Direction]] = {"oriented_error": "min", "unoriented_error": "min"}
    oriented = True

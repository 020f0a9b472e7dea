"""Gathers what a network predicted on a split, batch by batch, and derives the metrics and the details from it."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pointsea.confusion import (
    class_aucs,
    class_totals,
    confusion_matrix,
    follows_from_confusion,
    mean_of_defined,
    score_of_totals,
)
from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.data.prepare import upright
from pointsea.records.details import CloudPredictions, Example, SplitDetails
from pointsea.records.schema import Scores
from pointsea.tasks.task import Counts, Task

_EXAMPLES = 2  # of each split
_EXAMPLE_POINTS = 2000


class Tally:
    """The predictions on one split, reduced to what its scores need. Call `add` for every batch, and then read it.

    Args:
        task: The task, which counts each batch.
        keeps_examples: Whether to keep a few clouds with their points' labels, for `details`.
    """

    def __init__(self, task: Task, keeps_examples: bool = False) -> None:
        self._task, self._classes, self._keeps_examples = task, task.predicted_classes, keeps_examples
        self._counts: list[Counts] = []
        self._confusion = np.zeros((len(self._classes),) * 2, np.int64)
        self._truth: list[Ids] = []  # of each cloud, if the task has one class for each
        self._probabilities: list[NDArray[np.float32]] = []
        self._examples: dict[int, Example] = {}  # by the cloud's position in the split
        self._clouds = 0

    def add(self, predictions: Tensor, batch: Batch) -> None:
        """Count one batch, given its predictions [rows, predictions]. Both are on the CPU."""
        task = self._task
        self._counts.append(task.count(predictions, batch))
        if not self._classes:
            return
        truth = batch.targets if task.framing.per_point else batch.labels
        assert truth is not None
        if task.counts_confusion:
            self._confusion += self._counts[-1].astype(np.int64)
        else:
            self._confusion += confusion_matrix(truth.numpy(), predictions.numpy().argmax(-1), len(self._classes))
        if not task.framing.per_point:
            self._truth.append(truth.numpy())
            self._probabilities.append(predictions.numpy())
        elif self._keeps_examples:
            self._keep_examples(predictions.numpy(), truth.numpy(), batch)
        self._clouds += len(batch)

    def _keep_examples(self, probabilities: NDArray[np.float32], truth: Ids, batch: Batch) -> None:
        """Keep some points of the split's first labelled clouds, however well they were predicted."""
        for position, (start, stop) in enumerate(pairwise(batch.offsets), self._clouds):
            if len(self._examples) == _EXAMPLES:
                return
            rows = start + np.random.default_rng(0).choice(stop - start, min(stop - start, _EXAMPLE_POINTS), False)
            if (truth[rows] >= 0).any():
                xyz = upright(batch.points.numpy()[rows, :3].astype(float), self._task.about.up, "z")
                decimals = 3 - int(np.floor(np.log10(np.ptp(xyz, axis=0).max() or 1)))  # finer than any picture
                self._examples[position] = Example(
                    name="",
                    xyz=xyz.round(decimals).tolist(),
                    truth=truth[rows].tolist(),
                    predicted=probabilities[rows].argmax(-1).tolist(),
                )

    @cached_property
    def _combined(self) -> Counts:
        return self._task.combine(self._counts)

    @cached_property
    def _own_metrics(self) -> dict[str, float | None]:
        return dict(self._task.scores(self._combined))

    def metric(self, name: str) -> float | None:
        """Return one of the task's `recorded_metrics`, or None if there was nothing to score."""
        if name in self._task.metrics:
            return self._own_metrics[name]
        if follows_from_confusion(name):
            return score_of_totals(class_totals(self._confusion), name, self._classes)
        aucs = class_aucs(np.concatenate(self._truth), np.concatenate(self._probabilities))
        return mean_of_defined(aucs if name == "auc" else aucs[[self._classes.index(name.removeprefix("auc/"))]])

    def scores(self) -> Scores:
        """Return the task's metrics, with the score first, and its counts."""
        metrics = {name: self.metric(name) for name in self._task.recorded_metrics}
        totals = class_totals(self._confusion).tolist() if self._classes else []
        return Scores(metrics=metrics | self._own_metrics, counts=self._combined.tolist(), class_totals=totals)

    def details(self, dataset: Dataset, samples: Ids) -> SplitDetails:
        """Return the details of a task with `predicted_classes`. `samples` are those that were added, in order."""
        rows, columns = self._confusion.nonzero()
        cells = list(zip(rows.tolist(), columns.tolist(), self._confusion[rows, columns].tolist(), strict=True))
        files = dataset.files or dataset.names
        if self._task.framing.per_point:
            examples = [each.model_copy(update={"name": files[samples[n]]}) for n, each in self._examples.items()]
            return SplitDetails(confusion=cells, examples=examples)
        probabilities = np.concatenate(self._probabilities)
        clouds = CloudPredictions(
            files=[files[sample] for sample in samples],
            truth=np.concatenate(self._truth).tolist(),
            predicted=probabilities.argmax(-1).tolist(),
            confidence=probabilities.max(-1).astype(float).round(6).tolist(),
        )
        return SplitDetails(confusion=cells, clouds=clouds)

"""What a trained network predicted, class by class and cloud by cloud.

It is a file of its own beside a trial's record, because it is large and only the tables and the report read it.
"""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from pointsea.confusion import class_scores

DETAILS = "details.json"


class CloudPredictions(BaseModel):
    """For tasks with one class for each cloud, the prediction for every cloud of a split. The lists are parallel."""

    files: list[str]
    """Each cloud's file, relative to the dataset's folder, or its name if it has no file of its own."""
    truth: list[int]
    """An index into `Details.classes`, or -1 for a cloud without a class."""
    predicted: list[int]
    confidence: list[float]


class Example(BaseModel):
    """For tasks that label points, a subsample of one cloud, for the report's picture. The lists are parallel."""

    name: str
    xyz: list[tuple[float, float, float]]
    """The points, turned so that z is up."""
    truth: list[int]
    """An index into `Details.classes`, or -1 for a point without a label."""
    predicted: list[int]


class SplitDetails(BaseModel):
    """The predictions on one split, without voting."""

    confusion: list[tuple[int, int, int]]
    """The true class, the predicted class and the count of each cell of the confusion matrix that is not zero."""
    clouds: CloudPredictions | None = None
    examples: list[Example] = []


class Details(BaseModel):
    """The contents of details.json. Tasks without classes have none, and nor have the trials of release 0.1.0."""

    classes: list[str]
    """The names of the classes that are predicted: those of clouds, or those of points."""
    splits: dict[str, SplitDetails]
    """By split: `val` and `test`."""

    def confusion(self, split: str) -> NDArray[np.int64]:
        """Return a split's confusion matrix, [true class, predicted class]."""
        matrix = np.zeros((len(self.classes),) * 2, np.int64)
        rows, columns, counts = np.array(self.splits[split].confusion, np.int64).reshape(-1, 3).T
        matrix[rows, columns] = counts
        return matrix

    def by_class(self, split: str) -> dict[str, dict[str, float]]:
        """Return the `support`, `precision`, `recall`, `f1` and `iou` of each class that occurs in a split's truth."""
        matrix = self.confusion(split)
        columns = {"support": matrix.sum(1)} | class_scores(matrix)
        return {
            self.classes[label]: {name: column[label].item() for name, column in columns.items()}
            for label in np.flatnonzero(columns["support"])
        }

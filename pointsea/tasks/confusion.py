"""Scores from a confusion matrix, which has a row a true class. Tables pool folds with it, so it needs no torch."""

import numpy as np
from numpy.typing import NDArray


def confusion_matrix(truth: NDArray[np.int64], predicted: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """Negative labels are unlabelled, and not counted."""
    cells = (truth * classes + predicted)[truth >= 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def confusion_scores(counts: NDArray[np.number]) -> dict[str, float]:
    """Class accuracy averages the classes that occur, and mIoU those that occur or are predicted."""
    right, total = np.diag(counts), counts.sum(1)
    union = total + counts.sum(0) - right
    if not total.any():
        return dict.fromkeys(("miou", "accuracy", "class_accuracy"), 0.0)
    return {
        "miou": float(np.mean(right[union > 0] / union[union > 0])),
        "accuracy": float(right.sum() / total.sum()),
        "class_accuracy": float(np.mean(right[total > 0] / total[total > 0])),
    }

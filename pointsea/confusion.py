"""Confusion matrices and their scores. The tables use them to pool folds, so this module does not import torch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

CLASS_SCORES = ("precision", "recall", "f1", "iou")

# Each of these metrics is the mean of one class score. The mean is over the classes that occur in the truth, so that
# every model is averaged over the same ones.
_MEANS = {
    "class_accuracy": "recall",
    "balanced_accuracy": "recall",
    "recall": "recall",
    "precision": "precision",
    "f1": "f1",
    "miou": "iou",
}
CONFUSION_METRICS = ("accuracy", *_MEANS)


def confusion_matrix(truth: NDArray[np.int64], predicted: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """Return the counts as [true class, predicted class]. A negative `truth` means unlabelled, and is not counted."""
    cells = (truth * classes + predicted)[truth >= 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_totals(counts: NDArray[np.number]) -> NDArray[np.number]:
    """Return all that the scores need of a confusion matrix, as [3, classes]. Those of several matrices can be added.

    The rows are how often each class was predicted rightly, how often it was true, and how often it was predicted.
    """
    return np.stack([np.diag(counts), counts.sum(1), counts.sum(0)])


def class_scores_of_totals(totals: NDArray[np.number]) -> dict[str, NDArray[np.float64]]:
    """Return an array [classes] under each name in `CLASS_SCORES`, given a confusion matrix's `class_totals`.

    A class that occurs but is never predicted has a precision of 0, as in scikit-learn. A class that does not occur in
    the truth has no scores: they are NaN. Predicting it still lowers the scores of the true classes.
    """
    right, support, predicted = totals
    fractions = {
        "precision": (right, predicted),
        "recall": (right, support),
        "f1": (2 * right, support + predicted),
        "iou": (right, support + predicted - right),
    }
    return {
        name: np.where(support > 0, above / np.maximum(below, 1), np.nan) for name, (above, below) in fractions.items()
    }


def class_scores(counts: NDArray[np.number]) -> dict[str, NDArray[np.float64]]:
    """Return each class's precision, recall, F1 and IoU, from a confusion matrix [true class, predicted class].

    Example:
        >>> class_scores(np.array([[3, 1], [0, 1]]))["precision"].tolist()
        [1.0, 0.5]
    """
    return class_scores_of_totals(class_totals(counts))


def class_aucs(truth: NDArray[np.int64], probabilities: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return each class's area under the ROC curve, against all other classes, as [classes].

    It is the chance that a sample of the class gets a higher probability for it than another sample does, with ties
    counting half. It is NaN for a class that no sample has, or that all have.

    Args:
        truth: Each sample's class, [samples]. A negative one means unlabelled, and is not counted.
        probabilities: [samples, classes].
    """
    truth, probabilities = truth[truth >= 0], probabilities[truth >= 0]
    aucs = np.full(probabilities.shape[1], np.nan)
    for label in np.unique(truth):
        members, others = probabilities[truth == label, label], np.sort(probabilities[truth != label, label])
        if len(others):
            beaten = (others.searchsorted(members, "left") + others.searchsorted(members, "right")) / 2
            aucs[label] = beaten.mean() / len(others)
    return aucs


def mean_of_defined(values: NDArray[np.float64]) -> float | None:
    """Return the mean of the values that are not NaN, or None if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def follows_from_confusion(metric: str) -> bool:
    """Return whether `score_of_totals` knows a metric. AUC, for one, needs more than a confusion matrix."""
    kind, slash, _ = metric.partition("/")
    return kind in CLASS_SCORES if slash else metric in CONFUSION_METRICS


def score_of_totals(totals: NDArray[np.number], metric: str, classes: Sequence[str] = ()) -> float | None:
    """Return one metric of a confusion matrix, or None if nothing that it covers was counted.

    Args:
        totals: The matrix's `class_totals`, [3, classes].
        metric: One of `CONFUSION_METRICS`, or one class's score, such as `f1/aneurysm`.
        classes: The names of the classes, which only one class's score needs.

    Raises:
        KeyError: The metric is unknown.
        ValueError: The class is unknown.

    Example:
        >>> score_of_totals(class_totals(np.array([[3, 1], [0, 1]])), "iou/aneurysm", ["vessel", "aneurysm"])
        0.5
    """
    right, support, _ = totals
    if metric == "accuracy":
        return float(right.sum() / support.sum()) if support.any() else None
    kind, slash, name = metric.partition("/")
    if slash:
        return mean_of_defined(class_scores_of_totals(totals)[kind][[classes.index(name)]])
    return mean_of_defined(class_scores_of_totals(totals)[_MEANS[metric]])


def confusion_scores(counts: NDArray[np.number]) -> dict[str, float | None]:
    """Return a confusion matrix's mIoU, accuracy and class accuracy, or None for each if nothing was counted."""
    totals = class_totals(counts)
    return {metric: score_of_totals(totals, metric) for metric in ("miou", "accuracy", "class_accuracy")}

"""The formulas that turn the built-in tasks' counts into metrics.

The tables add the counts of a cross-validation's folds up and score the sums, so this module does not import torch.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pointsea.confusion import class_totals, follows_from_confusion, score_of_totals
from pointsea.records.schema import Scores


def part_scores(counts: NDArray[np.number]) -> dict[str, float | None]:
    """Return both mIoUs of part segmentation, given each class's sum of shapes' IoUs and its shapes, [classes, 2]."""
    sums, shapes = counts[counts[:, 1] > 0].T
    if len(shapes) == 0:
        return dict.fromkeys(("instance_miou", "class_miou"))
    return {"instance_miou": float(sums.sum() / shapes.sum()), "class_miou": float(np.mean(sums / shapes))}


def retrieval_scores(counts: NDArray[np.number]) -> dict[str, float | None]:
    """Return the mean average precision, given each class's sum of average precisions and its queries, [classes, 2]."""
    precisions, queries = counts.sum(0)
    return {"map": float(precisions / queries) if queries else None}


def normal_errors(counts: NDArray[np.number]) -> dict[str, float | None]:
    """Return the mean errors of normals, given the sums of the unoriented and oriented ones, and the points, [3]."""
    unoriented, oriented, points = counts.tolist()
    sums = {"unoriented_error": unoriented, "oriented_error": oriented}
    return {name: total / points if points else None for name, total in sums.items()}


_FORMULAS = {
    "parts": part_scores,
    "retrieval": retrieval_scores,
    "normals": normal_errors,
    "oriented-normals": normal_errors,
}


def totals_of(task: str, scores: Scores) -> NDArray[np.number] | None:
    """Return a split's `Scores.class_totals` as an array [3, classes], or None if it has no classes.

    Release 0.1.0 recorded none, but the counts of two of its tasks are confusion matrices, from which they follow.
    """
    if scores.class_totals:
        return np.array(scores.class_totals, np.int64)
    if task in ("classification", "scenes") and scores.counts:
        return class_totals(np.array(scores.counts, np.int64))
    return None


def pooled_metrics(task: str, folds: Sequence[Scores], classes: Sequence[str]) -> dict[str, float | None]:
    """Add up the counts of some folds, and return those of their metrics that follow from the sums.

    AUC does not follow from counts, and nor do a plug-in task's own metrics.

    Args:
        task: The task's name.
        folds: Each fold's scores on the same split.
        classes: The names of the classes, for a metric such as `f1/aneurysm`.
    """
    metrics: dict[str, float | None] = {}
    if task in _FORMULAS and all(fold.counts for fold in folds):
        metrics |= _FORMULAS[task](np.sum([fold.counts for fold in folds], axis=0))
    totals = [of_fold for fold in folds if (of_fold := totals_of(task, fold)) is not None]
    if len(totals) == len(folds):
        total = np.sum(totals, axis=0)
        for name in filter(follows_from_confusion, folds[0].metrics):
            if "/" not in name or name.partition("/")[2] in classes:
                metrics[name] = score_of_totals(total, name, classes)
    return metrics

"""Building blocks for searches that train whole networks and compare their validation scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointsea.errors import InputError
from pointsea.records.schema import Run
from pointsea.settings import Settings
from pointsea.spaces.space import GenotypeJson, Work
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining


class Candidate(Retraining, Work):
    """Work that trains one architecture and scores it on the validation data. It never reads the test data.

    It trains with the recipe in `settings.retrain`, except that `refit` is off. So the space's settings must declare
    that the search depends on that section, as the example in `Settings` does.

    Args:
        settings: The trial's settings.
        genotype: The architecture, which the space's `network` method builds.
        problem: The problem that `Space.piece` was given.
    """

    def __init__(self, settings: Settings, genotype: GenotypeJson, problem: Problem) -> None:
        no_refit = settings.model_copy(update={"retrain": settings.retrain.model_copy(update={"refit": False})})
        super().__init__(no_refit, genotype, problem, "")
        self.stage = "search"

    def outcome(self) -> dict[str, Any]:
        """Return the `genotype`, and a `result` with its validation scores and costs."""
        return {"genotype": self.model.genotype, "result": self.result(final=False)}


def scores_of(runs: Sequence[Run], problem: Problem) -> NDArray[np.float64]:
    """Return the validation scores of finished candidates, signed so that higher is better.

    Args:
        runs: The records of a round's pieces. Those that have no `result` are skipped.
        problem: The problem that they were trained on.

    Returns:
        An array with one score for each run that has a result, in order.

    Raises:
        InputError: The validation samples have no score, for example because none of their points has a label.
    """
    name = problem.task.score_name()
    sign = 1 if problem.task.recorded_metrics[name] == "max" else -1
    scores = [run.result.scores["val"].metrics[name] for run in runs if run.result]
    if None in scores:
        raise InputError("the validation samples have no score, so the search has nothing to choose by")
    return sign * np.array(scores)

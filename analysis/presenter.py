"""How a search space shows its results in the tables and the report, without the analysis knowing any method."""

from __future__ import annotations

import logging
from functools import cache
from typing import TYPE_CHECKING, Any

from pointsea import registry

if TYPE_CHECKING:  # every worker imports this module, and needs neither pandas nor matplotlib
    import pandas as pd

    from pointsea.analysis.figures import Picture
    from pointsea.records.schema import Run
    from pointsea.records.sweep import Trial


class Presenter:
    """The hooks through which a search space adds to the tables and the report. All of them are optional.

    Every `Space` is a `Presenter`, so a plug-in overrides these methods on its space. They get only what is stored in
    the sweep folder, and may be called for a trial that has failed or is still running.

    Example:
        >>> from pointsea.analysis.drawings import Node, graph
        >>> class MlpPresenter(Presenter):
        ...     def drawings(self, genotype):
        ...         nodes = [Node("points", "input"), Node(f"MLP of width {genotype['width']}", left=[0])]
        ...         return {"layers": graph("layers", nodes)}
        >>> "MLP of width 32" in MlpPresenter().drawings({"method": "mlps", "width": 32})["layers"]
        True
    """

    legend = ""
    """A sentence or two that explain the drawings, for the report."""

    def drawings(self, genotype: dict[str, Any]) -> dict[str, str]:
        """Return SVG documents that show an architecture, by name. `pointsea.analysis.drawings.graph` makes one."""
        return {}

    def trial_drawings(self, trial: Trial) -> dict[str, str]:
        """Return the drawings of a trial's genotype. Override this if they depend on `retrain.skeleton` too."""
        return self.drawings(trial.genotype or {})

    def plot_search(self, trial: Trial) -> list[Picture]:
        """Return plots of how a trial's search went. `pointsea.analysis.figures` has functions that make them."""
        return []

    def plot_trials(self, trials: pd.DataFrame) -> list[Picture]:
        """Return plots that compare trials, given this method's rows of the `trials` table without duplicates."""
        return []

    def search_stages(self, trial: Trial) -> dict[str, Run | None]:
        """Return the parts of a trial's search whose epochs are exported, by their `stage` in the `epochs` table."""
        return {"search": trial.search}

    def search_metrics(self, trial: Trial) -> dict[str, float | None]:
        """Return figures that describe a trial's search by name, with None for one that is not known yet.

        Lower must be better. They appear in the `scores` and `ablations` tables, under the split `search`.
        """
        return {}

    def predictions(self, piece: Run) -> tuple[str, list[float], list[float]] | None:
        """Return what a piece of the search measured of a score predictor, or None if it tested none.

        Returns:
            The predictor's name, the actual scores of some architectures, and its out-of-fold predictions of them.
            Both are scaled so that the actual scores run from 0 to 1. They give one row of the `predictors` table.
        """
        return None


@cache
def presenter_of(method: str) -> Presenter:
    """Return a method's presenter: the one that is registered for it, or else its space.

    If neither can be imported, as when a plug-in is not installed here, this warns and returns one that adds nothing.
    """
    try:
        return registry.load("presenter" if method in registry.registered("presenter") else "space", method)
    except Exception as error:  # importing another package's code may raise anything
        logging.getLogger(__name__).warning("The drawings and figures of the method %s are left out: %s", method, error)
        return Presenter()

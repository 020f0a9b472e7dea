"""Sums up one config, for the terminal and for the top of the report: its scores, its classes and its model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from pointsea.analysis.classes import class_names
from pointsea.analysis.folds import Experiment, class_results, config_experiments, spreads
from pointsea.analysis.layout import pooling_note
from pointsea.analysis.merge import Merged, describe_folds
from pointsea.analysis.stats import summarise
from pointsea.confusion import CLASS_SCORES
from pointsea.records.damage import is_intact
from pointsea.records.schema import Config
from pointsea.records.sweep import MODEL, Sweep, lost_model

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How one config did on one dataset. Scores are fractions, pooled over folds and then averaged over seeds.

    Attributes:
        dataset: The dataset's name.
        synthetic: Whether the dataset is generated.
        split: The split that gives the final scores: `test`, or `val` if the dataset has no test labels.
        seeds: The number of seeds.
        folds: How the dataset was split, such as `5 folds by patient`, or None without cross-validation.
        scores: A row for each `split` and `metric`, the score first. It has the `value`, its standard deviations
            `seed_std` and `fold_std`, and its `pooling` over folds: `counts` or `mean`.
        classes: A row for each `class` that occurs in `split`, with its `support`, `precision`, `recall`, `f1` and
            `iou` without voting, and `f1_std` and `iou_std` over folds. It is empty if the task has no classes.
    """

    dataset: str
    synthetic: bool
    split: str
    seeds: int
    folds: str | None
    scores: pd.DataFrame
    classes: pd.DataFrame

    @property
    def title(self) -> str:
        """The dataset and how it was used, such as `intra, 5 folds by patient, mean of 3 seeds`."""
        folds = None if f"({self.folds})" in self.dataset else self.folds  # merged folders may have it in the name
        parts = [self.dataset + " (synthetic)" * self.synthetic, folds, f"mean of {self.seeds} seeds"]
        return ", ".join(filter(None, parts if self.seeds > 1 else parts[:2]))

    @property
    def pooling(self) -> str:
        """Sentences that say how the scores follow from those of the folds, or nothing without folds."""
        return pooling_note(self.scores.dropna(subset="pooling").to_dict("records"))  # type: ignore[arg-type]


def _classes(merged: Merged, seeds: Sequence[Experiment], split: str) -> pd.DataFrame:
    """Return `Outcome.classes`."""
    sources = {name: name for name in ("support", *CLASS_SCORES)} | {"f1_std": "f1 fold_std", "iou_std": "iou fold_std"}
    if not (results := class_results(seeds, split)):
        return pd.DataFrame(columns=["class", *sources])
    columns = {name: results[source] for name, source in sources.items()}
    table = pd.DataFrame({"class": class_names(merged, seeds[0].trials[0])} | columns)
    return table[results["support"] > 0].reset_index(drop=True)


def _scores(seeds: Sequence[Experiment]) -> pd.DataFrame:
    """Return `Outcome.scores`."""
    rows, over_folds = [], spreads(seeds)
    for key in seeds[0].scores:
        if key[0] != "search" and all(key in experiment.scores for experiment in seeds):
            summary, spread = summarise([experiment.scores[key] for experiment in seeds]), over_folds.get(key, {})
            rows.append((*key, summary.mean, summary.std, spread.get("fold_std"), spread.get("pooling")))
    table = pd.DataFrame(rows, columns=["split", "metric", "value", "seed_std", "fold_std", "pooling"])
    return table.astype(dict.fromkeys(("value", "seed_std", "fold_std"), float))


def outcome(merged: Merged, seeds: Sequence[Experiment]) -> Outcome:
    """Sum up complete experiments that differ in the seed alone."""
    first, count = seeds[0].trials[0], seeds[0].folds
    return Outcome(
        dataset=seeds[0].dataset,
        synthetic=first.data.synthetic,
        split=first.data.held_out,
        seeds=len(seeds),
        folds=describe_folds(first.data, count) if count else None,
        scores=_scores(seeds),
        classes=_classes(merged, seeds, first.data.held_out),
    )


def outcomes(merged: Merged, sweep: str, config: Config) -> list[Outcome]:
    """Return how a complete config did on each dataset."""
    return [outcome(merged, seeds) for seeds in config_experiments(merged, sweep, config).values()]


def model_of(sweep: Sweep, config: Config) -> tuple[str | None, int]:
    """Return where a complete config's model is, for its first dataset and seed, and how many networks it has.

    The model of a cross-validation is the ensemble of its folds. `train` writes that as one file, and a sweep's folder
    stands for it. The winner of a final training has such a file too. The place is None, with a warning, if a file is
    lost.
    """
    first, *others = sweep.trials_of(config)
    identity = sweep.dataset_name(first), first.plan.seed
    members = [first, *(trial for trial in others if (sweep.dataset_name(trial), trial.plan.seed) == identity)]
    is_at_the_top = config.final or (len(members) > 1 and sweep.manifest.name == "single")
    if is_at_the_top and is_intact(sweep.store.read(MODEL)):
        return sweep.store.where(MODEL), len(members)
    for trial in members:
        if sweep.intact_model(trial) is None:
            _log.warning("%s", lost_model(trial))
            return None, len(members)
    return sweep.store.location if len(members) > 1 else sweep.store.where(first.model or MODEL), len(members)

"""Merges several sweep folders, so that a trial is identified by what it ran and not by the folder that holds it."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pointsea.analysis.presenter import Presenter, presenter_of
from pointsea.errors import InputError
from pointsea.records.schema import CORRUPTIONS, Config, DataRecord, Direction, Manifest, Result
from pointsea.records.store import Location
from pointsea.records.sweep import Sweep, Trial
from pointsea.settings import Flat

ScoreKey = tuple[str, str]
"""A split and a metric."""

GAP = "discretisation_gap"


@dataclass(frozen=True)
class Observation:
    """One trial, with what is needed to compare it with the trials of other sweeps."""

    sweep: str
    trial: Trial
    dataset: str
    """The dataset's name, followed by what sets it apart if the folders use that name for different data or folds."""
    identity: str
    """The settings as text. Trials with the same identity differ only in dataset, fold or seed."""
    data: DataRecord
    metrics: dict[str, Direction]
    """The task's metrics. The first is the score."""
    class_metrics: Sequence[str]
    """Those of them that ablation tables show only on request."""

    @property
    def task(self) -> str:
        return str(self.trial.config.settings["task"])

    @property
    def presenter(self) -> Presenter:
        """The hooks of the trial's search space."""
        return presenter_of(self.trial.config.settings["method"])

    @property
    def key(self) -> tuple[str, str, str | None, int]:
        """Two observations with the same key are repeats of one experiment."""
        return self.identity, self.dataset, self.data.fold, self.trial.plan.seed

    @property
    def result(self) -> Result | None:
        """The costs and scores of its network, if the trial is complete."""
        return self.trial.run.result if self.trial.run and self.trial.state == "complete" else None

    @property
    def score_name(self) -> str:
        """The name of the metric that is the score."""
        return next(iter(self.metrics))

    def direction(self, metric: str) -> Direction:
        """Return whether a metric is better high or low.

        The manifest lacks the scores on corrupted clouds, and those metrics that a stored sweep gains when a later
        release resumes it. All of them go the way of the score.
        """
        return self.metrics.get(metric, self.metrics[self.score_name])

    def is_on_request(self, metric: str) -> bool:
        """Return whether a paper's table has no room for a metric, as for those that a stored sweep has gained."""
        is_known = metric in self.metrics or metric.rpartition("_")[2] in CORRUPTIONS
        return metric != self.score_name and (metric in self.class_metrics or not is_known)

    def keyed(self, by_split: Mapping[str, Mapping[str, float | None]]) -> dict[ScoreKey, float]:
        """Key metrics as the tables do. `test_rotated` and its like keep only the score, as a metric of `test`."""
        scores: dict[ScoreKey, float | None] = {}
        for name, metrics in by_split.items():
            split, _, corruption = name.partition("_")
            if corruption in CORRUPTIONS:
                scores[split, f"{self.score_name}_{corruption}"] = metrics.get(self.score_name)
            else:
                scores |= {(name, metric): value for metric, value in metrics.items()}
        return {key: value for key, value in scores.items() if value is not None}

    @cached_property
    def scores(self) -> dict[ScoreKey, float]:
        """The scores by (split, metric). Only a complete trial has any."""
        if self.result is None:
            return {}
        by_split = {name: recorded.metrics for name, recorded in self.result.scores.items()}
        return self.keyed(by_split | {"search": self.presenter.search_metrics(self.trial)})


def distinct_labels[Key: Hashable](
    keys: Iterable[Key], name: Callable[[Key], str], detail: Callable[[Key], str]
) -> dict[Key, str]:
    """Give each key a different label: its name, with its detail if names clash, and a number if they still do."""
    names = {key: name(key) for key in keys}
    uses, seen, labels = Counter(names.values()), Counter[str](), {}
    for key, text in names.items():
        full = f"{text} ({detail(key)})" if uses[text] > 1 else text
        seen[full] += 1
        labels[key] = full if seen[full] == 1 else f"{full} #{seen[full]}"
    return labels


def counted(observations: Iterable[Observation]) -> list[Observation]:
    """Drop repeats. For each key, keep the first observation that is complete, or else the first."""
    chosen: dict[Hashable, Observation] = {}
    for observation in observations:
        rival = chosen.get(observation.key)
        if rival is None or (observation.trial.state == "complete" != rival.trial.state):
            chosen[observation.key] = observation
    return list(chosen.values())


def _legs(halving: Flat, config: Config, minutes: float | None) -> str:
    """Say how long successive halving lets a config train, as in `2+4+12 epochs`."""
    unit = "seconds" if halving["seconds"] else "epochs"
    rungs = halving[unit][: config.rung + (not config.final)]
    text = "+".join(f"{high - low:g}" for low, high in pairwise([0, *rungs])) + f" {unit}"
    return f"{text} and the rest of {minutes:g} minutes" if config.final else text


def _covers(sweep: Sweep, other: Sweep) -> bool:
    """Return whether `other` is a copy of `sweep` that holds nothing that `sweep` lacks."""
    return sweep.manifest.id == other.manifest.id and all(
        (config := sweep.configs.get(trial.config.number)) is not None
        and config.settings == trial.config.settings
        and (trial.state != "complete" or sweep.trial(config, trial.plan).state == "complete")
        for trial in other.trials()
    )


class _Data(NamedTuple):
    """What makes two datasets the same: the user's name for it, its contents, and how it was split into folds."""

    name: str
    fingerprints: tuple[str, ...]
    folds: str

    @classmethod
    def of(cls, manifest: Manifest, key: str) -> "_Data":
        """Describe an entry of `manifest.data`. The folds that the spec made are all one dataset."""
        record = manifest.data[key]
        if record.fold is None or record.folds is None:
            return cls(key, (record.fingerprint,), "")
        name, count = record.folds
        fingerprints = tuple(fold.fingerprint for fold in manifest.data.values() if fold.folds == record.folds)
        return cls(name, fingerprints, describe_folds(record, count))


def describe_folds(record: DataRecord, count: int) -> str:
    """Say how a cross-validation's folds were made, as in `5 folds by patient`."""
    column = f" of the column {record.fold_column}" if record.fold_column else ""
    return f"{count} folds{column}" + (f" by {record.group}" if record.group else "")


class Merged:
    """The trials of one or more sweeps. Of several copies of one folder, only the most advanced is kept.

    Attributes:
        sweeps: The sweeps, by names that are made distinct.
        observations: All their trials.
        by_config: The same trials, by the sweep's name and the config's number.
        synthetic: The names of those datasets that are generated.
        class_names: The names that `classes.class_names` has read so far, by the names of the sweep and the dataset.
    """

    def __init__(self, sources: Sequence[Location | Sweep]) -> None:
        if not sources:
            raise InputError("give at least one sweep folder")
        sweeps: list[Sweep] = []
        for sweep in (source if isinstance(source, Sweep) else Sweep(source) for source in sources):
            if not any(_covers(kept, sweep) for kept in sweeps):
                sweeps = [*(kept for kept in sweeps if not _covers(sweep, kept)), sweep]
        names = distinct_labels(sweeps, lambda sweep: sweep.manifest.name, lambda sweep: sweep.store.name)
        self.sweeps = {name: sweep for sweep, name in names.items()}

        self._data = {(sweep, key): _Data.of(sweep.manifest, key) for sweep in sweeps for key in sweep.manifest.data}
        self._labels = distinct_labels(
            self._data.values(), lambda data: data.name, lambda data: data.folds or data.fingerprints[0][:8]
        )
        self.synthetic = {self.dataset(sweep, key) for sweep, key in self._data if sweep.manifest.data[key].synthetic}
        self.class_names: dict[tuple[str, str], list[str]] = {}
        self.by_config: dict[tuple[str, int], list[Observation]] = {}
        for name, sweep in self.sweeps.items():
            manifest = sweep.manifest
            for config in sweep.configs.values():
                identity = json.dumps(self.settings(sweep, config), sort_keys=True)
                group = self.by_config[name, config.number] = []
                for trial in sweep.trials_of(config):
                    dataset, record = self.dataset(sweep, trial.plan.dataset), sweep.manifest.data[trial.plan.dataset]
                    group.append(
                        Observation(name, trial, dataset, identity, record, manifest.metrics, manifest.class_metrics)
                    )
        self.observations = [observation for group in self.by_config.values() for observation in group]

    def dataset(self, sweep: Sweep, name: str) -> str:
        """Return the name that the tables give to one of a sweep's datasets, or to the dataset of one of its folds."""
        return self._labels[self._data[sweep, name]] if name in sweep.manifest.data else name

    def settings(self, sweep: Sweep, config: Config) -> Flat:
        """Return the settings that apply to a config. A genotype and a search's dataset are identified by content."""
        settings = {key: value for key, value in config.settings.items() if value is not None}
        if genotype := sweep.manifest.genotypes.get(settings.get("genotype", "")):
            digest = hashlib.sha256(json.dumps(genotype, sort_keys=True).encode()).hexdigest()[:8]
            settings["genotype"] += f"#{digest}"
        if "search.dataset" in settings:
            settings["search.dataset"] = self.dataset(sweep, settings["search.dataset"])
        if (halving := sweep.manifest.halving) and not config.refused:  # so that no two lengths are pooled
            settings["trained"] = _legs(halving, config, sweep.manifest.spec["total_minutes"])
        return settings

"""The JSON documents of a sweep folder.

A *sweep* tries a number of *configs*, each of which is one choice of settings. A config has a *trial* for each dataset,
fold and seed. A trial is a *search* for an architecture, which trials may share, and then a retraining. A search may
begin with *rounds*, each made of *pieces*: jobs that can run at the same time. With successive halving, a retraining
pauses at *rungs*, and a *leg* is its training from one to the next.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, Field, field_validator, model_serializer, model_validator, with_config

from pointsea.confusion import confusion_scores
from pointsea.settings import Flat, ValueType

FORMAT = 1

Direction = Literal["max", "min"]
Stage = Literal["search", "retrain"]
State = Literal["complete", "paused", "pruned", "refused", "failed", "pending", "running"]
Precision = Literal["fp32", "bf16"]
Quantity = Literal["score", "params", "macs", "latency"]
Cost = Literal["params", "macs", "latency"]
Corruption = Literal["rotated", "jittered", "dropped"]

CORRUPTIONS: tuple[Corruption, ...] = get_args(Corruption)

# These tasks' counts are all zero exactly if nothing was scored. A plug-in task may count in any way.
_BUILT_IN_TASKS = ("classification", "retrieval", "parts", "scenes", "normals", "oriented-normals")


def check_format(version: int) -> int:
    """Return a stored format number. Raises ValueError if this version of pointsea cannot read that format."""
    if version != FORMAT:
        raise ValueError(f"this pointsea reads format {FORMAT}, not {version}: upgrade pointsea")
    return version


def label(value: Any) -> str:
    """Return a setting's value as tables and messages show it."""
    if isinstance(value, list):
        return ",".join(map(label, value))
    return value if isinstance(value, str) else json.dumps(value)


def describe_changes(changes: Flat) -> str:
    """Return some settings as one line of text.

    >>> describe_changes({"retrain.lr": 0.001234567, "channels": ["red", "blue"]})
    'retrain.lr=0.001235, channels=red,blue'
    """
    texts = {key: f"{value:.4g}" if isinstance(value, float) else label(value) for key, value in changes.items()}
    return ", ".join(f"{key}={text}" for key, text in texts.items())


class DataRecord(BaseModel):
    """Identifies one dataset of a sweep, so that workers and resumed runs can check that they read the same data."""

    path: str | None
    fingerprint: str
    scales: str | None = None
    """A hash of the clouds' real sizes, if they were scaled to one size. Release 0.1.0 recorded none."""
    synthetic: bool
    held_out: Literal["test", "val"] = "test"
    """The split that gives the final scores. It is `val` if the dataset has no test labels."""
    folds: tuple[str, int] | None = None
    """If the dataset is one fold of a cross-validation, the name of that and its number of folds."""
    fold: str | None = None
    """For one of the folds that the spec's `folds` made, its name in tables, such as `1`. `folds` names its dataset."""
    fold_column: str | None = None
    """The column of the label table that gave that fold, unless pointsea made the folds."""
    group: str | None = None
    """The column of the label table whose samples stay on one side of every split."""

    def name(self, key: str) -> str:
        """Return the dataset's name in the spec, given this record's key in `Manifest.data`."""
        return key if self.fold is None or self.folds is None else self.folds[0]


class Dimension(BaseModel):
    """The values that a sweep explores for one setting: a list of `choices`, or a range from `low` to `high`."""

    choices: list[Any] | None = None
    low: int | float | None = None
    high: int | float | None = None
    step: int | float | None = None
    log: bool = False
    when: dict[str, list[Any]] = {}
    """The setting is explored only while each of these other settings has one of the listed values."""

    def applies(self, settings: Flat) -> bool:
        """Return whether these settings meet the condition in `when`."""
        return all(settings[key] in values for key, values in self.when.items())


class Objective(BaseModel):
    """What a sweep optimises: a quantity's mean over seeds and folds, and then its weighted mean over datasets."""

    name: str
    quantity: Quantity
    direction: Direction
    weights: dict[str, float]


class Row(BaseModel):
    """One line of an ablation table, and the number of the config that it shows."""

    factor: str
    value: str
    config: int


class Manifest(BaseModel):
    """The contents of sweep.json: all that is fixed when a sweep begins."""

    format: int = FORMAT
    id: str
    """A copy of the folder has the same id, so that its trials are never counted twice."""
    name: str
    spec: dict[str, Any]
    """The spec with its preset written out, so that a later change to the preset cannot alter it."""
    samples: int
    """The number of configs that the sweep is to try."""
    data: dict[str, DataRecord]
    genotypes: dict[str, dict[str, Any]]
    """The given genotypes, by the value of the `genotype` setting."""
    setting_types: dict[str, ValueType]
    metrics: dict[str, Direction]
    """The task's metrics. The first is the score."""
    class_metrics: list[str] = []
    """Those of them that ablation tables show only if one is the score or is asked for."""
    objectives: list[Objective]
    space: dict[str, Dimension]
    sampled: bool
    """Whether configs are proposed one by one, in which case comparisons between them are not controlled."""
    rows: list[Row]
    """The lines of an ablation, whose base is config 0."""
    given: list[str] | None = None
    """The settings that the spec itself states, as against its preset. None if that was not recorded."""
    fold_genotypes: dict[str, dict[str, Any]] = {}
    """For a retraining of a cross-validation, what each fold found, by its key in `data`. It replaces `genotype`."""
    inits: dict[str, str] = {}
    """The folder's copy of each model to fine-tune, by the value of `retrain.init`. Its name holds a checksum."""
    init_files: dict[str, bytes] = Field({}, exclude=True, repr=False)
    """The contents of those copies by their names, on the way to the folder. They are not part of sweep.json."""
    minutes: float | None = None
    """The time that the run was fitted to, if it was."""
    fitted: Flat = {}
    """The settings that were chosen to fit that time. `spec` has them too."""

    _known_format = field_validator("format")(check_format)

    @property
    def datasets(self) -> dict[str, str]:
        """The keys in `data` that trials retrain on, in order, each with its name in the spec, which folds share."""
        names = {key: record.name(key) for key, record in self.data.items()}
        return {key: name for name in self.spec["datasets"] for key in names if names[key] == name}

    @property
    def trials_a_config(self) -> int:
        """The number of trials that each config has."""
        return len(self.datasets) * len(self.spec["seeds"])

    @property
    def trial_count(self) -> int:
        """The number of trials of `samples` configs."""
        return self.samples * self.trials_a_config

    @property
    def halving(self) -> dict[str, Any]:
        """The spec's `halving`. It is empty if the sweep has none."""
        return self.spec.get("halving") or {}

    @property
    def keeps_ledger(self) -> bool:
        """Whether the sweep's folder has a `Ledger`, as `samples` alone does not say when the sweep ends."""
        return any(self.spec.get(key) for key in ("halving", "limits", "total_minutes"))


class Ledger(BaseModel):
    """The contents of ledger.json: what the drivers of a sweep have counted so far."""

    seconds: float = 0.0
    """The time of all launches together."""
    extra_configs: int = 0
    """The number of configs that are tried beyond `samples`, in place of refused ones."""
    ended: bool = False
    """Whether the last launch found nothing left to do."""


class Round(BaseModel):
    """Pieces of a search that can run at the same time, once those of the round before have ended."""

    name: str
    id: str
    """Searches that share the round have the same id for it."""
    pieces: int

    @property
    def piece_ids(self) -> list[str]:
        """The name of each piece's folder under searches/."""
        return [f"{self.id}-{number:04d}" for number in range(self.pieces)]


class TrialPlan(BaseModel):
    """What one trial is to run."""

    id: str
    dataset: str
    seed: int
    search_id: str | None
    """Trials that share a search have the same id for it. It is None if a genotype is given."""
    rounds: list[Round] = []


class Config(BaseModel):
    """The contents of configs/NUMBER.json: one choice of settings, and its trials."""

    number: int
    changes: Flat
    """The settings that the sweep chose for this config."""
    settings: Flat
    """All settings, with None for each that has no effect."""
    trials: list[TrialPlan]
    pruned: str | None = None
    """Why the config was stopped early, if it was."""
    refused: str | None = None
    """Which limit the network of one of its trials is over, if any."""
    rung: int = 0
    """With successive halving, how often it has been promoted. Its trials train until they have one more `Rung`."""
    final: bool = False
    """Whether its last promotion was to the final training, which takes the time that the sweep has left."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EpochResult:
    """What a `Learner` reports when it validates at the end of an epoch."""

    val_score: float | None
    """The task's score on the validation samples, or None if there is none."""
    payload: dict[str, Any] = field(default_factory=dict)
    """Whatever else the search space records for each epoch, under names that are not fields of `Epoch`.

    Each number becomes a curve in TensorBoard. The `epochs` table shows those entries for which it has a column. Give
    anything larger as JSON text, which is parsed only when it is needed.
    """


@with_config({"extra": "ignore"})  # or it would inherit the setting of `Run`
@dataclass(frozen=True, slots=True, kw_only=True)
class Epoch(EpochResult):
    """One finished epoch. It is a dataclass with slots because a large sweep has millions of them.

    In JSON, the entries of `payload` stand beside the other fields, as those of a `Run` do.
    """

    epoch: int
    """Its number, from 1."""
    loss: float
    """The mean training loss."""
    seconds: float

    @model_validator(mode="before")
    @classmethod
    def _gather_payload(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or len(stored) == len(_EPOCH_FIELDS):  # most epochs have no payload
            return stored
        payload = {key: value for key, value in stored.items() if value is not None and key not in _EPOCH_FIELDS}
        return stored | {"payload": payload}

    @model_serializer
    def _spread_payload(self) -> dict[str, Any]:
        return self.payload | {name: getattr(self, name) for name in _EPOCH_FIELDS}


_EPOCH_FIELDS = ("val_score", "epoch", "loss", "seconds")


class Provenance(BaseModel):
    """The software, hardware and data with which a run was made."""

    versions: dict[str, str]
    host: str
    device: str
    gpus: list[str]
    """The GPUs that the process was given."""
    threads: int
    precision: Precision
    data_fingerprint: str
    kernels: dict[str, str] = {}
    """On a GPU, for each operator and size: whether Triton or PyTorch ran it, and why."""


class Scores(BaseModel):
    """A task's metrics on one split."""

    metrics: dict[str, float | None]
    """A value is None if there was nothing to score."""
    counts: list[Any]
    """The counts that the metrics derive from, such as a confusion matrix."""
    class_totals: list[list[int]] = []
    """If classes are predicted: each one's count of right predictions, of samples and of predictions, [3, classes]."""


class Result(BaseModel):
    """The costs and scores of a trained network."""

    params: int
    macs: int
    """The multiply-adds for one cloud."""
    latency: float
    """The seconds for one cloud."""
    scores: dict[str, Scores]
    """By split: `val`, `test`, `test_voted`, and one such as `test_rotated` for each `Corruption`."""


class Rung(BaseModel):
    """Where a retraining stood at the end of a leg. Its steps and seconds count from the start of the training."""

    steps: int
    seconds: float
    val_score: float | None
    val_loss: float | None
    """The mean squared error of the predicted probabilities (the Brier score), if the task predicts classes."""


class Run(BaseModel, extra="allow"):
    """The contents of record.json: one attempt at a trial, at a piece of a search, or at a search's last step.

    Keys that are not fields belong to the search space. They are kept as they are, and `payload` returns them.
    """

    state: Literal["pending", "running", "paused", "complete", "refused", "failed"]
    trial: str
    """The trial's id. For a shared search, it is that of the trial that ran it."""
    settings: Flat = {}
    provenance: Provenance | None = None
    epochs: list[Epoch] = []
    """The finished epochs, including those of earlier attempts."""
    genotype: dict[str, Any] | None = None
    result: Result | None = None
    other_seconds: float = 0.0
    """The time spent on work that has no epochs, or on the epoch within which the last leg ended."""
    error: str | None = None
    """Why it failed or was refused."""
    cost: dict[Cost, float] = {}
    """The network's costs, if the sweep needs them before it is trained."""
    stops: list[int] = []
    """The step at which each leg ends. It is recorded before the leg begins, so a resumed leg ends there too."""
    rungs: list[Rung] = []
    """The result of each leg that has ended."""

    @model_validator(mode="after")
    def _scores_follow_counts(self) -> Self:
        """Release 0.1.0 recorded 0 where nothing was scored, and its mIoU took in classes that were only predicted."""
        task = self.settings.get("task")
        for scores in self.result.scores.values() if self.result and task in _BUILT_IN_TASKS else ():
            if task == "scenes" and scores.counts:
                scores.metrics |= confusion_scores(np.array(scores.counts))
            elif scores.counts and not any(scores.metrics.values()) and not np.any(scores.counts):
                scores.metrics = dict.fromkeys(scores.metrics)
        return self

    @property
    def finished(self) -> bool:
        """Whether the run has ended, in success or in failure. A paused one has not."""
        return self.state in ("complete", "refused", "failed")

    @property
    def payload(self) -> dict[str, Any]:
        """What the search space recorded for its own use: the entries of `Work.outcome` that are not fields above."""
        return self.model_extra or {}

    @property
    def seconds(self) -> float:
        """The time spent on the run so far, over all its attempts."""
        return self.other_seconds + sum(epoch.seconds for epoch in self.epochs)

"""The base classes that a task implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from pointsea.confusion import CLASS_SCORES, CONFUSION_METRICS
from pointsea.data.about import About
from pointsea.data.batch import Batch, Ids
from pointsea.data.dataset import Dataset
from pointsea.data.framing import Framing, Tiles
from pointsea.errors import InputError, unknown
from pointsea.records.schema import Direction
from pointsea.settings import Balance, Recipe, Settings
from pointsea.tasks.augmentation import Variation, jittered

Counts = NDArray[np.number]
Metrics = Mapping[str, float | None]


class Output(nn.Linear):
    """A network's last layer: a linear map whose `forward` also gets the batch.

    A task subclasses it to do more, such as to normalise the outputs or to rule out labels by each cloud's class.

    Args:
        in_features: The width of the network's last hidden layer.
        out_features: The number of outputs, such as one logit for each class.
    """

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        """Map `hidden` [rows, in_features] to [rows, out_features]. A row is a cloud of `batch`, or a point of it."""
        return super().forward(hidden)


class Task(ABC):
    """What a network must predict, and how it is trained and scored on that. A task works with every search space.

    A subclass sets `metrics` and `framing`, and implements `output`, `loss`, `augment`, `count` and `scores`. A package
    registers it as an entry point in the group `pointsea.tasks`.

    In training, a batch goes through `augment`, the network and `loss`. In scoring, the network's outputs go through
    `predict`, `add_vote` and `refine` to become predictions, and those through `count`, `combine` and `scores`.
    Outputs and predictions have a row for each cloud, or for each point if `framing.per_point` is true.

    Args:
        about: The description of the dataset, such as its classes and its input channels.
        augmentation: The setting `augmentation`, by which a task may scale its own.

    Attributes:
        metrics: Each metric's name, with `max` if higher is better and `min` if lower is. The first is the task's
            score, which searches and sweeps optimise, unless the setting `metric` names another.
        class_metrics: For a task with `predicted_classes`, the metrics that are recorded beside `metrics` without
            being asked for, such as `f1`. `scores` need not return them.
        counts_confusion: Whether `count` returns the confusion matrix of `predicted_classes`, which saves making one.
        framing: How clouds become the network's inputs: `Prefixes` for one output for each cloud, `Subsets` for one
            for each point of an object, and `Tiles` for one for each point of a scene.
        knows: The fields of `About`, out of `classes` and `point_classes`, that a trained model is tied to.
            `evaluate` matches a new dataset's names in these fields with the model's.
        hidden_channels: The channels that a network must not get, because they would give the answer away.
        uses_normals: Whether the task reads `batch.normals`. If it does not, batches are built faster without them.
        variation: How training turns, mirrors and jitters clouds. The settings override the class's value.
        turns_votes: Whether votes are turned and mirrored too, which is right only if no output is a direction.
        stretch: The setting `stretch`.
        aligns: Whether the network is to turn each cloud onto its principal axes, as the setting `align` asks.
        metric: The setting `metric`.
        balance: The setting `balance`. With `weights`, `loss` should weight its rows by `batch.weights`.
    """

    metrics: ClassVar[dict[str, Direction]]
    framing: ClassVar[type[Framing]]
    knows: ClassVar[tuple[str, ...]] = ()
    hidden_channels: ClassVar[tuple[str, ...]] = ()
    uses_normals: ClassVar[bool] = True
    class_metrics: ClassVar[tuple[str, ...]] = ()
    counts_confusion: ClassVar[bool] = False
    turns_votes: ClassVar[bool] = False
    variation: Variation = Variation()
    stretch: float = 1.0
    aligns: bool = False
    metric: str | None = None
    balance: Balance = "none"

    def __init__(self, about: About, augmentation: float = 1.0) -> None:
        self.about, self.augmentation = about, augmentation

    @classmethod
    def from_settings(cls, about: About, settings: Settings) -> Self:
        """Return the task with the augmentation, the balance and the metric that a trial's settings ask for.

        Raises:
            InputError: The task has no such metric, the data has no such class, or there are no classes to balance.
        """
        task = cls(about, settings.augmentation)
        task.stretch, task.aligns = settings.stretch, settings.align and settings.applies("align")
        task.variation = Variation(
            rotation=settings.rotation or cls.variation.rotation,
            mirror=cls.variation.mirror if settings.mirror is None else settings.mirror,
            jitter=settings.jitter * ((about.voxel or 1) if issubclass(cls.framing, Tiles) else 1),
        )
        if settings.balance != "none" and settings.applies("balance"):
            if not task.predicted_classes:
                raise InputError(f"balance: the task {settings.task} has no `predicted_classes` to balance")
            task.balance = settings.balance
        if settings.metric is not None:
            task._check_metric(settings.metric)
            task.metric = settings.metric
        return task

    def _check_metric(self, metric: str) -> None:
        """Raise InputError unless this task, on its data, can be scored by `metric`."""
        classes, auc = self.predicted_classes, () if self.framing.per_point else ("auc",)
        overall = list(dict.fromkeys([*self.metrics, *((*CONFUSION_METRICS, *auc) if classes else ())]))
        if metric in overall:
            return
        kind, slash, name = metric.partition("/")
        if not (slash and classes):
            raise unknown("metric", metric, overall + [f"f1/{name}" for name in classes[:1]])
        if kind not in (*CLASS_SCORES, *auc):
            raise unknown("score of one class", kind, [*CLASS_SCORES, *auc])
        if name not in classes:
            raise unknown("class in metric", name, classes)

    @property
    def predicted_classes(self) -> list[str]:
        """The name of each column of the predictions, if those are the probabilities of classes. By default, none.

        With them, a task has the setting `balance`, every metric of a confusion matrix, and each class's scores in the
        tables. The truth is `batch.targets` if the framing is `per_point`, and otherwise `batch.labels`.
        """
        return []

    def score_name(self) -> str:
        """Return the name of the metric that is optimised: the setting `metric`, or else the first of `metrics`."""
        return self.metric or next(iter(self.metrics))

    @property
    def recorded_metrics(self) -> dict[str, Direction]:
        """The metrics that a trial records for every split, with their directions. The score is first."""
        names = self.score_name(), *self.metrics, *(self.class_metrics if self.predicted_classes else ())
        return {name: self.metrics.get(name, "max") for name in names}

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        """Return what the dataset lacks for this task, as words that follow "the task needs", or None if nothing."""
        return None

    @classmethod
    def unscorable(cls, dataset: Dataset, samples: Ids) -> str | None:
        """Return why these samples can have no score whatever a network predicts, or None if they can have one."""
        return None

    @classmethod
    def learn_about(cls, dataset: Dataset) -> dict[str, Any]:
        """Return fields of `About` that the task derives from the training samples. They are saved with the model."""
        return {}

    @property
    def channels(self) -> int:
        """The number of values that each point of a network's input has, x, y and z included."""
        return 3 + len(self.about.inputs or ()) + self.framing.computed_channels(self.about)

    @property
    def categories(self) -> int:
        """The number of classes if the network is told each cloud's class, as in part segmentation. Otherwise 0."""
        return 0

    @abstractmethod
    def output(self, hidden: int) -> Output:
        """Return a new last layer for a network whose last hidden layer is `hidden` wide."""

    @abstractmethod
    def loss(self, outputs: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
        """Return the mean loss over a batch, as a scalar.

        Args:
            outputs: The network's outputs, as [rows, outputs] in float32.
            batch: The batch, on the same device. `labels` has each cloud's class, and `targets` each point's target.
            recipe: The settings of the stage that is training, such as `label_smoothing`.
        """

    @abstractmethod
    def augment(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        """Return a randomly changed copy of a batch, for example from `batch.transformed`.

        Args:
            batch: The clouds. In training they are on the CPU, and in voting on the network's device.
            random: The generator to draw from.
            voting: Whether the copy is for a vote, and so must keep its rows in their order.
        """

    def augmented(self, batch: Batch, random: np.random.Generator, voting: bool = False) -> Batch:
        """Return a batch after the task's own `augment`, and then the `variation` of its data. Votes get no jitter."""
        batch = self.augment(batch, random, voting=True) if voting else self.augment(batch, random)
        if self.turns_votes or not voting:
            batch = self.variation.turned(batch, self.about.up_column, random)
        return jittered(batch, self.variation.jitter, random) if self.variation.jitter and not voting else batch

    def predict(self, outputs: Tensor) -> Tensor:
        """Turn outputs [rows, outputs] into the predictions that votes average. By default, they are probabilities."""
        return outputs.softmax(-1)

    def add_vote(self, total: Tensor, vote: Tensor) -> Tensor:
        """Return the sum of the votes so far plus one more, as a new tensor. Both are [rows, predictions]."""
        return total + vote

    def refine(self, predictions: Tensor, whole: Batch, points: int) -> Tensor:
        """Return the predictions for whole clouds after any last step, such as smoothing. By default, there is none.

        Args:
            predictions: The predictions for `whole`, as [rows, predictions] on the CPU. They may be changed in place.
            whole: The clouds. Of a scene, it has one point for each voxel.
            points: The number of points that the network saw at a time.
        """
        return predictions

    @abstractmethod
    def count(self, predictions: Tensor, batch: Batch) -> Counts:
        """Return the counts from which the metrics follow, such as a confusion matrix, for one batch.

        Args:
            predictions: The batch's predictions, as [rows, predictions] on the CPU.
            batch: The batch with its true labels, on the CPU.
        """

    def combine(self, counts: list[Counts]) -> Counts:
        """Return a whole split's counts, which are recorded, from those of its batches. By default, they are summed."""
        return np.sum(counts, axis=0)

    @abstractmethod
    def scores(self, counts: Counts) -> Metrics:
        """Return each of `metrics` from a split's counts: as a fraction, or as None if there was nothing to score."""

    def results(self, predictions: Tensor) -> dict[str, NDArray[Any]]:
        """Return the columns that `pointsea.predict` writes for one cloud. By default: `output0`, `output1` and so on.

        Args:
            predictions: The cloud's predictions on the CPU, as [1, predictions] or [points, predictions].
        """
        return {f"output{number}": column for number, column in enumerate(predictions.numpy().T)}

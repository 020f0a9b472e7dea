"""The interface for adding a dataset: a `Source` that yields `Sample`s."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pointsea.data.about import About
from pointsea.errors import PointseaError

Split = Literal["train", "val", "test"]

UNLABELLED = -1  # the label of a point that is neither learned nor scored


@dataclass(frozen=True)
class Sample:
    """One cloud of any size, as a `Source` yields it.

    Attributes:
        name: A name without folder or extension, such as `chair_0001`. Its hash decides the sample's split if
            validation or test samples have to be held out.
        split: `train`, `val` or `test`. None counts as `train`.
        points: [n, 3 + channels], with x, y and z first, all finite. Tasks with one output for each cloud take only
            the first rows, so any number of first rows should be spread over the whole shape.
        label: The cloud's class, as an index into `About.classes`.
        targets: Each point's label, [n], or its floating-point values, [n, d]. Labels index `About.point_classes`,
            with -1 for none. If that list is empty, they may be any whole numbers or names.
        channels: The names of the columns after x, y and z. Any further ones are named `column4`, `column5` and so on,
            by their position.
        file: The file that it came from, for error messages and for tables of predictions.
        group: Samples of one group, such as the scans of one room, stay together when splits are held out.
        columns: Text about the sample, as a label table gives it, by lower-case names such as `patient`. A spec's
            `folds` and `group` may name these.
        scale: If the points were scaled, the length in the file's units of one unit of theirs. `size` needs it.
    """

    name: str
    split: Split | None
    points: NDArray[np.floating]
    label: int = 0
    targets: NDArray[Any] | None = None
    channels: tuple[str, ...] = ()
    file: Path | None = None
    group: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    scale: float | None = None


class StartAgain(PointseaError):
    """Raised by `Source.samples` to be called again, when a later file changes how the earlier ones must be read."""


class Source(ABC):
    """Reads one dataset layout.

    Subclass it, and register an instance as an entry point in the group `pointsea.datasets`. Its samples are read
    once on each machine, and kept in the cache. If it gives no validation samples, some training samples are held
    out for that, and then for testing too if it gives no test samples.

    The methods get the folder that the user gave with `--data`. They should raise `InputError` if it is wrong.

    Attributes:
        version: Raise it whenever your code gives other samples, so that caches are rebuilt.
        needs_folder: False for a dataset that is generated. Its methods then get an empty path.
        synthetic: Whether tables should mark the data as synthetic.
        how_to_get: A sentence on where to get the data and how it is laid out, for error messages.
        family: A name shared by datasets that read the same folder. `--data FAMILY=FOLDER` serves them all, and
            those of one class share one preparation, so they must differ only in `split_of`.
        folds: The name of the cross-validation of which this dataset is one fold, and its number of folds.
        leak: The reason, if there is one, why its validation samples are too like its training samples to be scored.

    Example:
        >>> class Blobs(Source):
        ...     needs_folder, synthetic = False, True
        ...
        ...     def files(self, folder):
        ...         return []
        ...
        ...     def about(self, folder):
        ...         return About(classes=["small", "large"])
        ...
        ...     def samples(self, folder):
        ...         for number in range(40):
        ...             points = np.random.default_rng(number).normal(size=(256, 3)) * (1 + number % 2)
        ...             yield Sample(f"blob{number}", None, points, label=number % 2)
        >>> next(Blobs().samples(Path())).points.shape
        (256, 3)
    """

    version = 1
    needs_folder = True
    synthetic = False
    how_to_get = "Give its folder."
    family: str | None = None
    folds: tuple[str, int] | None = None
    leak: str | None = None

    @abstractmethod
    def files(self, folder: Path) -> list[Path]:
        """Return every file that the samples depend on. If one of them changes, the dataset is prepared again."""

    @abstractmethod
    def about(self, folder: Path) -> About:
        """Return what the samples' numbers mean: the task, the classes and the frame."""

    @abstractmethod
    def samples(self, folder: Path) -> Iterator[Sample]:
        """Yield every sample, in an order that is the same on every machine."""

    def count(self, folder: Path) -> int | None:
        """Return the number of samples, for showing progress, or None if it is not known in advance."""
        return None

    def notes(self, folder: Path) -> list[str]:
        """Return messages for the user about files left out and guesses made. It is called after `samples`."""
        return []

    def recognises(self, folder: Path) -> bool:
        """Return whether a folder has this layout. If so, this source reads it under any unregistered name too."""
        return False

    def for_folder(self, folder: Path) -> "Source":
        """Return the source that reads this folder. A dataset that comes in several layouts chooses one here."""
        return self

    def split_of(self, name: str, given: Split | None) -> Split | None:
        """Return the split of the sample `name`, which `samples` put in `given`. The folds of a family differ here."""
        return given


class Generated(Source):
    """A source that makes up its samples, and reads no files."""

    needs_folder, synthetic = False, True

    def files(self, folder: Path) -> list[Path]:
        return []

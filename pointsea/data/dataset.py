"""`Dataset` is a prepared dataset: memory-mapped arrays, their splits, and the batches that are cut from them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pointsea.data.about import About
from pointsea.data.files.cloud import Ids
from pointsea.data.files.names import NORMALS
from pointsea.data.source import Split

if TYPE_CHECKING:
    from pointsea.data.batch import Batch


@dataclass(frozen=True)
class Dataset:
    """The S samples of a dataset, with their N points in all in one array. `load_dataset` returns one.

    A sample is known by its index, from 0 to S - 1.

    Attributes:
        about: What the numbers mean.
        names: Each sample's name.
        points: The points of all samples, one sample after another, [N, 3 + stored channels].
        offsets: [S + 1]. Sample s has the rows from `offsets[s]` up to `offsets[s + 1]`.
        labels: Each sample's class, [S].
        splits: The indices of the samples in `train`, `val` and `test`.
        channels: The column of `points` for each channel that every sample has.
        targets: Each point's stored label, [N], or its values, [N, d]. Read labels through `point_labels`.
        fingerprint: A hash of the contents. It does not depend on where the files lie.
        synthetic: Whether the data is generated.
        folds: The name of the cross-validation of which this dataset is one fold, and its number of folds.
        notes: Messages about files that were left out and guesses that were made.
        shape_keys: A number for each sample, which is equal for samples with the same points.
        renumbered: The label to serve for each stored point label, and last the one for unlabelled points. It is set
            when a model numbers the classes otherwise than this dataset does.
        prepared: Its folder in the cache, if it has one.
        given_splits: The splits that the source gave. The others were held out from its training samples.
        leak: The reason, if there is one, why its validation scores must not be used to choose anything.
        serves_normals: Whether batches get `Batch.normals`. A task that ignores them saves transforming them.
        files: Each sample's file, relative to the dataset's folder, or its name if it has no file of its own.
        columns: The further columns of the label table, each with a value for every sample. A blank is empty.
        scenes: Each sample's `Sample.group`. It is empty if no sample has one.
        scales: Each sample's `Sample.scale`.
    """

    about: About
    names: list[str]
    points: NDArray[np.float32]
    offsets: Ids
    labels: Ids
    splits: dict[Split, Ids]
    channels: dict[str, int] = field(default_factory=dict)
    targets: NDArray[np.number] | None = None
    fingerprint: str = ""
    synthetic: bool = False
    folds: tuple[str, int] | None = None
    notes: Sequence[str] = ()
    shape_keys: Sequence[int] = ()
    renumbered: Ids | None = None
    prepared: Path | None = None
    given_splits: Sequence[Split] = ()
    leak: str | None = None
    serves_normals: bool = True
    files: Sequence[str] = ()
    columns: dict[str, list[str]] = field(default_factory=dict)
    scenes: Sequence[str | None] = ()
    scales: Sequence[float | None] = ()

    @cached_property
    def sizes(self) -> Ids:
        """Each sample's number of points, [S]."""
        return np.diff(self.offsets)

    @cached_property
    def scales_fingerprint(self) -> str | None:
        """A hash of `scales`, which `fingerprint` leaves out, or None if no sample was scaled."""
        scales = np.array([scale or 0 for scale in self.scales], "<f4")  # as precise as the points are
        return hashlib.sha256(scales.data).hexdigest()[:16] if scales.any() else None

    @property
    def has_normals(self) -> bool:
        """Whether every sample has the channels nx, ny and nz."""
        return self.channels.keys() >= set(NORMALS)

    def xyz(self, sample: int) -> NDArray[np.float32]:
        """Return a sample's coordinates, [points, 3]."""
        return np.asarray(self.points[self.offsets[sample] : self.offsets[sample + 1], :3])

    def point_labels(self, sample: int) -> Ids:
        """Return a sample's labels, [points], as indices into `about.point_classes`, with -1 for none."""
        assert self.targets is not None
        return self._labels(self.targets[self.offsets[sample] : self.offsets[sample + 1]])

    def _labels(self, stored: NDArray[Any]) -> Ids:
        return np.asarray(stored, np.int64) if self.renumbered is None else self.renumbered[stored]

    @cached_property
    def _inputs(self) -> tuple[list[int], NDArray[np.float32], NDArray[np.float32]]:
        """The columns of `points` that a network gets, and the mean and standard deviation of each."""
        names = self.about.inputs or []
        means, deviations = np.array([(0, 1)] * 3 + [self.about.spreads.get(n, (0, 1)) for n in names], np.float32).T
        return [0, 1, 2, *(self.channels[name] for name in names)], means, deviations

    def take(self, samples: Ids, rows: Sequence[Ids]) -> "Batch":
        """Return a batch on the CPU, with the channels of `about.inputs`, standardised by `about.spreads`.

        Args:
            samples: The sample that each cloud of the batch comes from, [B].
            rows: For each cloud, which points of its sample it has, counted within the sample. They may repeat.
        """
        from torch import from_numpy  # describing a dataset needs no torch, which takes seconds to import

        from pointsea.data.batch import Batch, offsets_of

        index = np.concatenate([within + start for within, start in zip(rows, self.offsets[samples], strict=True)])
        stored, (columns, means, deviations) = np.asarray(self.points).take(index, axis=0), self._inputs
        inputs, targets, normals = self.about.inputs or [], None, None
        if self.targets is not None:
            values = np.asarray(self.targets).take(index, axis=0)
            targets = from_numpy(values if values.dtype.kind == "f" else self._labels(values))
        if self.has_normals and self.serves_normals:
            normals = from_numpy(stored.take([self.channels[name] for name in NORMALS], axis=1))
        chosen = stored.take(columns, axis=1)
        points = from_numpy((chosen - means) / deviations if self.about.spreads else chosen)
        normal_column = 3 + inputs.index(NORMALS[0]) if set(NORMALS) <= set(inputs) else None
        return Batch(points, offsets_of(rows), from_numpy(self.labels[samples]), targets, normals, normal_column)

"""Reads new clouds, prepares them as a model's training data was, and runs the model on them."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from pointsea.data.about import Axis
from pointsea.data.dataset import Dataset
from pointsea.data.files.arrays import cloud_of_array
from pointsea.data.files.cloud import Cloud, Column, Ids
from pointsea.data.files.columns import Naming
from pointsea.data.files.names import NORMALS, XYZ, field_name
from pointsea.data.files.read import read_file, reading
from pointsea.data.framing import Framing, View
from pointsea.data.options import Options
from pointsea.data.prepare import (
    file_up,
    incomplete_channels,
    naming_of,
    scale_of,
    spread_order,
    to_points,
    to_shape,
    upright,
)
from pointsea.data.python_objects import as_array, has_attributes, read_item
from pointsea.data.source import UNLABELLED, Sample
from pointsea.errors import InputError, unknown
from pointsea.tasks.task import Task
from pointsea.training.inference import infer, vote_generators
from pointsea.training.model import Model
from pointsea.training.problem import Problem

CloudSource = str | os.PathLike[str] | Cloud | ArrayLike
Results = dict[str, Column]

PROBABILITIES = "probabilities"

_GROUP_POINTS = 2**18  # small clouds are run together, until they have this many points

_log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """A cloud as it was read, and as the network gets it."""

    cloud: Cloud
    sample: Sample
    up: Axis  # the axis that is up in the cloud as it was read
    rows: Ids | slice  # where each point of the cloud is in the sample


def with_dropped_rows(cloud: Cloud, results: Results) -> Results:
    """Return the results with a row for each row of the cloud's file. A row without coordinates gets -1 or NaN."""
    if not cloud.dropped:
        return results
    valid, spread = cloud.valid_rows(), {}
    for name, values in results.items():
        blank = {"f": np.nan, "O": None}.get(values.dtype.kind, UNLABELLED)
        spread[name] = np.full((len(valid), *values.shape[1:]), blank, values.dtype)
        spread[name][valid] = values
    return spread


def _is_labelled_item(source: object) -> bool:
    """Return whether an object is a cloud with its labels, as the items of a torch `Dataset` are."""
    if not (isinstance(source, tuple | list) and source):
        return False
    return has_attributes(source[0]) or as_array(source[0]).ndim > 1


class Predictor:
    """Reads clouds, prepares them, and runs a model on several at a time.

    Args:
        model: The model, on the device where it is to run.
        votes: The number of passes to average.
        category: For part segmentation, the class of all clouds, or that of each. By default a file's folder names it.
        probabilities: Whether the results include `probabilities`, as [rows, classes].

    Raises:
        InputError: One of the arguments does not suit the model.
    """

    def __init__(
        self, model: Model, votes: int, category: str | Sequence[str] | None, probabilities: bool = False
    ) -> None:
        self.model, self.about, self.votes = model, model.about, model.votes(votes)
        self.channels, self.category, self.probabilities = tuple(model.about.inputs or ()), category, probabilities
        if category is not None and not model.task.categories:
            raise InputError(f"only part segmentation is told a category, and this model is for {model.settings.task}")
        for name in () if category is None else [category] if isinstance(category, str) else category:
            if not isinstance(name, str) or self._class_of(name) is None:
                raise unknown("category", name, self.about.classes)
        if probabilities and (type(model.task).predict is not Task.predict or not model.classes):
            raise InputError(f"a model for {model.settings.task} gives no probabilities")

    def groups(self, sources: Iterable[tuple[CloudSource, Options]]) -> Iterator[list[Prepared]]:
        """Read and prepare clouds, each with what the user stated of it, and yield as many as fit together."""
        group, points, count = list[Prepared](), 0, 0
        for count, (source, stated) in enumerate(sources, start=1):
            file = Path(source) if isinstance(source, str | os.PathLike) else None
            name = str(file or ("the array" if count == 1 else f"the cloud at index {count - 1}"))
            with reading(name):
                cloud = self._read(source, file, stated)
            group.append(self._prepared(cloud, name, stated, self._category(file, count - 1)))
            if (points := points + len(cloud.xyz)) > _GROUP_POINTS:
                yield group
                group, points = [], 0
        if count == 0:
            raise InputError("give at least one cloud")
        if not (self.category is None or isinstance(self.category, str)) and len(self.category) > count:
            raise InputError(f"there are {len(self.category)} categories, but only {count} clouds")
        if group:
            yield group

    def each_result(self, sources: Iterable[tuple[CloudSource, Options]]) -> Iterator[tuple[Cloud, Results]]:
        """Yield each cloud with its results: one row, or a row for each point in the cloud's own order and frame."""
        for group in self.groups(sources):
            yield from zip((each.cloud for each in group), self._results(group), strict=True)

    def _read(self, source: CloudSource, file: Path | None, stated: Options) -> Cloud:
        """Return a cloud. What the user `stated` overrides the model's description."""
        if file:
            cloud = read_file(file, self._naming(file, stated), [*self.about.extensions, *stated.extensions])
        elif isinstance(source, Cloud):
            cloud = replace(source, with_all_rows=None)  # the caller expects results for its valid points only
        elif has_attributes(source) or _is_labelled_item(source):
            item = read_item(source)
            names = [name for name in self.channels if item.normals is None or name not in NORMALS]
            cloud = item.cloud(stated.columns[3:] or (names if item.points.shape[1] > 3 else ()))
        else:
            cloud = cloud_of_array(as_array(source), Naming(stated.columns or XYZ + self.channels))
        depth = stated.colour_depth or cloud.colour_depth or self.about.colour_depth
        return cloud.with_colour_depth(depth, is_stated=stated.colour_depth is not None)

    def _naming(self, file: Path, stated: Options) -> Naming:
        """Return how to name the columns of a file that does not name them itself."""
        naming = naming_of(self.about)
        if stated.columns:
            labels = field_name(stated.labels) if isinstance(stated.labels, str) else None
            return Naming(stated.columns, usual_label=labels or naming.usual_label)
        if file.suffix.lower() == ".bin":  # any number of floats can be cut into rows, so the model's must be checked
            return Naming((), naming.stated or naming.usual, naming.usual_label)
        return naming

    def _class_of(self, name: str) -> int | None:
        """Return the index of the class that has this name or this folder, in any letter case, or None."""
        for names in (self.about.classes, self.about.class_folders):
            for spelling in (names, [known.lower() for known in names]):
                if name in spelling or name.lower() in spelling:
                    return spelling.index(name if name in spelling else name.lower())
        return None

    def _category(self, file: Path | None, number: int) -> int:
        """Return the class that a parts model is told: the one given, or that of the nearest folder that names one."""
        if self.model.task.categories < 2:
            return 0
        if self.category is None:
            names: Sequence[str] = [folder.name for folder in file.absolute().parents] if file else []
        else:
            names = [self.category] if isinstance(self.category, str) else self.category[number : number + 1]
        for name in names:
            if (label := self._class_of(name)) is not None:
                return label
        choices = ", ".join(self.about.classes)
        raise InputError(f"parts depend on what {file or f'cloud {number}'} is: give its category, one of {choices}")

    def _prepared(self, cloud: Cloud, name: str, stated: Options, category: int) -> Prepared:
        """Bring a cloud into the frame of the training data. Messages call it `name`."""
        up = stated.up if "up" in stated.model_fields_set else file_up(cloud, self.about)
        up = stated.mesh_up if stated.mesh_up and cloud.faces is not None else up
        filled = [f"missing values of {each} are filled in" for each in incomplete_channels(cloud, self.channels)]
        for note in (*cloud.notes, *filled):
            _log.warning("%s: %s", name, note)
        prepare = to_points if self.model.task.framing.per_point else to_shape
        with reading(name):
            points = prepare(cloud, self.about, self.channels, up)
        rows: Ids | slice = slice(None)
        if self.about.local_ground:  # the order decides which point stands for a voxel, so it must be a dataset's
            order = spread_order(points[:, :3])
            points, rows = points.take(order, axis=0), np.empty_like(order)
            rows[order] = np.arange(len(order))
        scale = scale_of(cloud, points) if self.about.measures else None
        return Prepared(cloud, Sample("", None, points, category, scale=scale), up, rows)

    def _framing(self, group: Sequence[Prepared]) -> Framing:
        """Return the model's framing, on a dataset that holds these clouds."""
        samples = [each.sample for each in group]
        dataset = Dataset(
            about=self.about,
            names=[""] * len(samples),
            points=samples[0].points if len(samples) == 1 else np.concatenate([each.points for each in samples]),
            offsets=np.cumsum([0, *(len(sample.points) for sample in samples)]),
            labels=np.array([sample.label for sample in samples]),
            splits={},
            scales=[sample.scale for sample in samples],
            channels={name: column for column, name in enumerate(self.channels, start=3)},
        )
        return self.model.task.framing(dataset, self.model.settings.retrain)

    def network_inputs(self, group: Sequence[Prepared]) -> Iterator[Tensor]:
        """Yield each cloud as one input of the network, [points, task.channels]."""
        framing, clouds = self._framing(group), iter(group)
        for whole in map(framing.unsplit, framing.inference_batches(np.arange(len(group)))):
            for number, (start, stop) in enumerate(pairwise(whole.offsets)):
                view = View(number, np.arange(start, stop)[next(clouds).rows], np.ones(stop - start))
                yield framing.inputs(whole, [view.padded(framing.fewest_points)]).points

    def _results(self, group: Sequence[Prepared]) -> list[Results]:
        """Return each cloud's columns."""
        model, task, was_training, framing = self.model, self.model.task, self.model.training, self._framing(group)
        problem = Problem(task, framing.dataset, next(model.parameters()).device)
        by_cloud: list[Results] = []
        try:
            for whole in framing.inference_batches(np.arange(len(group))):
                predictions = infer(model.eval(), problem, framing, whole, vote_generators(self.votes))[-1]
                for rows in predictions.split(np.diff(whole.offsets).tolist() if framing.per_point else 1):
                    by_cloud.append(task.results(rows) | ({PROBABILITIES: rows.numpy()} if self.probabilities else {}))
        finally:
            model.train(was_training)
        for results, prepared in zip(by_cloud, group, strict=True):
            results |= {name: column[prepared.rows] for name, column in results.items()}
            if results.keys() >= set(NORMALS):  # they are rotated back into the file's frame
                normals = upright(np.stack([results[name] for name in NORMALS], 1), self.about.up, prepared.up)
                results |= zip(NORMALS, normals.T, strict=True)
        return by_cloud

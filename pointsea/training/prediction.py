"""Uses a model on new files, through the preparation that its training data had."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from pointsea.data.about import Axis
from pointsea.data.dataset import Dataset
from pointsea.data.files.arrays import array_columns
from pointsea.data.files.cloud import NORMALS, XYZ, Cloud, Column
from pointsea.data.files.read import read_cloud, reading
from pointsea.data.prepare import file_up, to_points, to_shape, upright
from pointsea.data.source import Sample
from pointsea.errors import InputError, unknown
from pointsea.training.inference import infer, voters
from pointsea.training.model import Model
from pointsea.training.problem import Problem

Results = dict[str, Column]


class Predictor:
    def __init__(self, model: Model, votes: int, up: Axis | None, category: str | None) -> None:
        self.model, self.about, self.votes, self.up = model, model.about, model.votes(votes), up
        self.channels, self.category = tuple(model.about.inputs or ()), category
        if up not in (None, *get_args(Axis)):
            raise unknown("up axis", up, get_args(Axis))
        if category is not None and not model.task.categories:
            raise InputError(f"only part segmentation is told a category, and this model is for {model.settings.task}")
        if category is not None and self._class_of(category) is None:
            raise unknown("category", category, self.about.classes)

    def read(self, cloud: str | os.PathLike[str] | Cloud | ArrayLike) -> tuple[Cloud, Path | None]:
        if isinstance(cloud, str | os.PathLike):
            return read_cloud(cloud, self.about.columns), Path(cloud)
        if isinstance(cloud, Cloud):
            return cloud, None
        with reading("the array"):
            return Cloud.from_columns(array_columns(np.asarray(cloud), XYZ + self.channels)), None

    def _class_of(self, name: str) -> int | None:
        for names in (self.about.classes, self.about.class_folders):
            for spelling in (names, [own.lower() for own in names]):
                if name in spelling or name.lower() in spelling:
                    return spelling.index(name if name in spelling else name.lower())
        return None

    def _category(self, file: Path | None) -> int:
        """The one given, or else that of the nearest folder that names one."""
        if self.model.task.categories < 2:
            return 0
        names = [self.category] if self.category else [up.name for up in file.absolute().parents] if file else []
        found = next((label for label in map(self._class_of, names) if label is not None), None)
        if found is None:
            choices = ", ".join(self.about.classes)
            raise InputError(f"parts depend on what {file or 'the cloud'} is: give its category, one of {choices}")
        return found

    def sample(self, cloud: Cloud, file: Path | None) -> tuple[Sample, Axis]:
        """With the axis that is up in the file."""
        up = self.up or file_up(cloud, self.about)
        with reading(file or "the cloud"):
            points = (to_points if self.model.task.framing.per_point else to_shape)(
                cloud, self.about, self.channels, up
            )
        return Sample("", None, points, self._category(file)), up

    def results(self, prepared: Sequence[tuple[Sample, Axis]]) -> list[Results]:
        """Each column has a row for each point, in the file's order and frame, or one row for the cloud."""
        samples, every = [sample for sample, _ in prepared], np.arange(len(prepared))
        dataset = Dataset(
            about=self.about,
            names=[""] * len(samples),
            points=samples[0].points if len(samples) == 1 else np.concatenate([own.points for own in samples]),
            offsets=np.cumsum([0, *(len(sample.points) for sample in samples)]),
            labels=np.array([sample.label for sample in samples]),
            splits={},
            channels={name: column for column, name in enumerate(self.channels, start=3)},
        )
        model, task, was_training, found = self.model, self.model.task, self.model.training, list[Any]()
        problem = Problem(task, dataset, next(model.parameters()).device)
        framing = task.framing(dataset, model.settings.retrain)
        try:
            for whole in framing.wholes(every):
                predictions = infer(model.eval(), problem, framing, whole, voters(self.votes))[-1]
                found += map(
                    task.results, predictions.split(np.diff(whole.offsets).tolist() if framing.per_point else 1)
                )
        finally:
            model.train(was_training)
        for results, (_, up) in zip(found, prepared, strict=True):
            if results.keys() >= set(NORMALS):
                normals = upright(np.stack([results[name] for name in NORMALS], 1), self.about.up, up)
                results |= zip(NORMALS, normals.T, strict=True)
        return found

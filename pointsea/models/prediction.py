"""`TrainedModel` is what `load_model` returns: a network with the calls that use it on raw clouds."""

import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointsea.data.about import About, Axis
from pointsea.data.clouds import Clouds
from pointsea.data.files.cloud import Cloud, ColourDepth
from pointsea.data.options import Options, stated_options
from pointsea.data.python_objects import each_item, has_attributes
from pointsea.data.sources.stored_clouds import StoredClouds
from pointsea.errors import InputError
from pointsea.models.predictor import CloudSource, Predictor, with_dropped_rows
from pointsea.records.schema import DataRecord
from pointsea.records.store import Location
from pointsea.training.model import Model


class SweepData(NamedTuple):
    """The datasets of a sweep."""

    folder: str
    records: dict[str, DataRecord]  # as in `Manifest.data`


def input_names(about: About) -> list[str]:
    """Return what a network gets beside x, y and z, as the setting `channels` names it."""
    return [*(about.inputs or ()), *about.measures]


def _is_one_cloud(given: Any) -> bool:
    """Return whether an argument is a single cloud, and not a collection of clouds."""
    if isinstance(given, str | bytes | os.PathLike | Cloud) or has_attributes(given):
        return True
    if hasattr(given, "ndim"):  # with one dimension, it may be a column of paths or a table with named fields
        return bool(given.ndim in (0, 2) or (given.ndim == 1 and getattr(given.dtype, "kind", "f") not in "OUT"))
    if isinstance(given, list | tuple):  # it may be a list of points, or a dataset's item, which ends in its labels
        return len(given) > 0 and _is_numbers(given[-1])
    return not (isinstance(given, Iterable) or hasattr(given, "__getitem__"))


def _is_numbers(entry: Any) -> bool:
    """Return whether an object is one number or a row of numbers."""
    if isinstance(entry, list | tuple):
        return all(isinstance(value, Number) for value in entry)
    return isinstance(entry, Number) or getattr(entry, "ndim", 2) < 2


def _sources(
    cloud: Any, up: Axis | None, columns: Sequence[str], colour_depth: ColourDepth | None
) -> Iterator[tuple[CloudSource, Options]]:
    """Return each of the given clouds, with what the caller has stated about it."""
    up = up or (StoredClouds(cloud.location).index.about.up if isinstance(cloud, Clouds) else None)
    stated = stated_options(up=up, columns=columns, colour_depth=colour_depth)
    return ((each, stated) for each in ([cloud] if _is_one_cloud(cloud) else each_item(cloud)))


class TrainedModel(Model):
    """A trained network with the description of its training data, as `pointsea.load_model` returns it.

    `predict` takes raw clouds or files, and prepares them as the training data was. Calling the model runs the bare
    network on what `prepare` returns, as any `nn.Module` does. It also has the attributes of `Model`, like `classes`.

    Attributes:
        trained_on: A number for each cloud that it was trained on, by which `evaluate` knows such a cloud again. It
            is None for a model of release 0.1.0. That of a fine-tuned model includes its first training's clouds.
        validated_on: The same for its validation clouds.
        source: The file or the sweep's folder that it was loaded from.
        sweep_data: If it was loaded from a sweep's folder, that sweep's datasets.
    """

    trained_on: frozenset[int] | None = None
    validated_on: frozenset[int] | None = None
    source: str | None = None
    sweep_data: SweepData | None = None

    def predict(
        self,
        cloud: CloudSource | Iterable[CloudSource],
        *,
        category: str | Sequence[str] | None = None,
        votes: int = 1,
        probabilities: bool = False,
        up: Axis | None = None,
        columns: Sequence[str] = (),
        colour_depth: ColourDepth | None = None,
    ) -> dict[str, Any]:
        """Predict for one cloud or for many, which are first prepared as the training data was.

        Args:
            cloud: A file, a cloud from `read_cloud`, PyG's `Data`, or an array [points, 3 + len(about.inputs)] of raw
                values. Or many of these, which are run in batches: a list, a dataset, `Clouds`, or an array
                [clouds, points, channels]. Any labels that come with them are ignored.
            category: For part segmentation, the name of the clouds' class, or a name for each cloud.
            votes: The number of passes to average. All but the first see a scaled or rotated copy.
            probabilities: Whether to add `probabilities`, which has a column for each of `classes`.
            up: The axis that is up in the clouds, `y` or `z`, if it is not as in training.
            columns: Names for columns that have none, if they are not as in training.
            colour_depth: 8 or 16 bits, or 1 for fractions, if it is not as in training.

        Returns:
            Arrays by name. Classification gives `class` and `confidence`, and retrieval `vector`, each with a row for
            each cloud. Parts and scenes give `label` and `confidence`, and normals `nx`, `ny` and `nz`, each with a
            row for each row of the input. For many clouds, each of those is a list with an array for each cloud. A
            row without coordinates gets the label -1, and NaN elsewhere.

        Raises:
            InputError: A cloud cannot be read or lacks one of the model's inputs, or an argument is wrong.
        """
        found = Predictor(self, votes, category, probabilities).each_result(_sources(cloud, up, columns, colour_depth))
        if not self.task.framing.per_point:
            rows = [results for _, results in found]
            return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        by_cloud = [with_dropped_rows(loaded, results) for loaded, results in found]
        return (
            by_cloud[0] if _is_one_cloud(cloud) else {name: [each[name] for each in by_cloud] for name in by_cloud[0]}
        )

    def prepare(
        self,
        cloud: CloudSource | Iterable[CloudSource],
        *,
        up: Axis | None = None,
        columns: Sequence[str] = (),
        colour_depth: ColourDepth | None = None,
    ) -> Tensor:
        """Prepare clouds as the training data was, so that `model(model.prepare(cloud))` runs the network on them.

        For classification and retrieval, that is exactly the input that `predict` uses. For the other tasks it has
        all of a cloud's valid points in their order, as one input, whereas `predict` cuts a large cloud into several.

        Args:
            cloud: One cloud or many, in any form that `predict` takes.
            up: The axis that is up in the clouds, `y` or `z`, if it is not as in training.
            columns: Names for columns that have none, if they are not as in training.
            colour_depth: 8 or 16 bits, or 1 for fractions, if it is not as in training.

        Returns:
            A tensor [clouds, points, task.channels] on the model's device. One cloud gives a first dimension of 1.

        Raises:
            InputError: A cloud cannot be read or lacks one of the model's inputs, or the prepared sizes differ.
        """
        # A category changes nothing in the points, so any will do.
        predictor = Predictor(self, 1, self.about.classes[0] if self.task.categories > 1 else None)
        groups = predictor.groups(_sources(cloud, up, columns, colour_depth))
        inputs = [points for group in groups for points in predictor.network_inputs(group)]
        if len(sizes := sorted({len(points) for points in inputs})) > 1:
            raise InputError(
                f"the prepared clouds have from {sizes[0]} to {sizes[-1]} points, and so fit in no one tensor: "
                "prepare them one at a time"
            )
        return torch.stack(inputs).to(next(self.parameters()).device)

    def save(self, file: Location) -> None:
        """Write the model, with its present weights, as a file that `load_model` and every command take.

        Args:
            file: A path, or an `s3://` or `gs://` URL, that ends in `.safetensors`. A model that is there is replaced.

        Raises:
            InputError: The file exists and is not a model, or the network's layers or types have been changed.
        """
        from pointsea.models.model_file import save_model  # which imports this module

        save_model(self, file)

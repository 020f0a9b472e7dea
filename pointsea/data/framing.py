"""How clouds of any size become a network's inputs, which have at most `points` points each.

In training, one input is sampled from a cloud at a time. In inference, a cloud is split into as many inputs, called
views, as it takes to give every point a prediction, and the views' predictions are averaged.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.data.dataset import Dataset
from pointsea.data.files.cloud import Floats, Ids
from pointsea.data.ground import GROUND_CHANNELS, ground_channels
from pointsea.data.measures import check_real_sizes, extent_of, measure_channels
from pointsea.data.scene_index import index_points, load_ground, load_index
from pointsea.settings import Recipe

_OBJECT_JITTER = 0.01  # in radii of the unit sphere
_CACHED_SCENES = 256
_MEASURED_SCENES = 8
_INNER_SHARE = 0.5  # this share of a tile's points is far enough from its rim to need no other tile


class View(NamedTuple):
    """One input of the network in inference.

    Attributes:
        cloud: The index of the cloud that it is part of.
        rows: Its points, [n], as rows of the batch that holds that cloud.
        weights: How much each row's prediction counts, [n], in the average over the views that have that row.
    """

    cloud: int
    rows: Ids
    weights: Floats

    def padded(self, points: int) -> "View":
        """Return the view with at least `points` rows, by repeating its rows. The repeats have weight zero."""
        if len(self.rows) >= points:
            return self
        return View(self.cloud, np.resize(self.rows, points), np.pad(self.weights, (0, points - len(self.rows))))


class Views(NamedTuple):
    """The inputs that together give a prediction for all of some clouds.

    Attributes:
        source: The batch whose rows the views refer to. It is the clouds themselves, or a subsample of them.
        views: The views, which are made as they are asked for.
        source_rows: If `source` is a subsample, the row in it whose prediction each original point takes.
    """

    source: Batch
    views: Iterator[View]
    source_rows: Ids | None = None


class Framing(ABC):
    """Turns a dataset's clouds into a network's inputs. A task names a subclass as its `framing`.

    Use `Prefixes` for one output for each cloud, `Subsets` for one for each point of an object, and `Tiles` for
    scenes. Every batch that a framing returns is on the CPU.

    Args:
        dataset: The dataset to take clouds from.
        recipe: The settings of the stage, search or retraining, that the inputs are for.

    Attributes:
        per_point: Whether the network gives an output for each point, and not one for each cloud.
        added_channels: How many channels the framing appends to those of the dataset.
        gives_measures: Whether it also appends `About.measures`, which are an object's real size and heights.
        fewest_samples: How many training samples a dataset must have.
        points: The most points that an input has.
        fewest_points: The fewest points that the network can take. A smaller input has its points repeated.
        batch: The number of inputs that go through the network at once.
    """

    per_point: ClassVar[bool] = True
    added_channels: ClassVar[int] = 0
    gives_measures: ClassVar[bool] = False
    fewest_samples: ClassVar[int] = 4  # a search splits them in half, and needs a batch of two from each half

    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        self.dataset, self.points, self.fewest_points = dataset, recipe.points, recipe.fewest_points
        self.batch = min(recipe.micro_batch or recipe.batch, recipe.batch)

    @classmethod
    def computed_channels(cls, about: About) -> int:
        """Return how many channels an input has after x, y, z and `about.inputs`."""
        return len(about.measures) + cls.added_channels

    def epoch_samples(self, samples: Ids) -> Ids:
        """Return the samples of one epoch: each of `samples` as often as an input should be taken from it."""
        return samples

    def balanced(self) -> Self:
        """Return the framing to train with under `balance: sampling`. By default, it is this one."""
        return self

    @abstractmethod
    def training_batch(self, samples: Ids, random: np.random.Generator) -> Batch:
        """Return a training batch with one input from each of `samples`, [B]. All randomness comes from `random`."""

    @abstractmethod
    def inference_batches(self, samples: Ids) -> Iterator[Batch]:
        """Yield the samples in order, a few in each batch, with all the points that are to be scored."""

    @abstractmethod
    def split_into_views(self, clouds: Batch) -> Views:
        """Split a batch from `inference_batches` into views, such that every point gets a prediction."""

    def unsplit(self, clouds: Batch) -> Batch:
        """Return a batch from `inference_batches` as a source for `inputs` that keeps all of its rows."""
        return clouds

    def inputs(self, source: Batch, views: Sequence[View]) -> Batch:
        """Return the network's input for some views of `source`, with one cloud for each view."""
        return source.pick([view.cloud for view in views], [view.rows for view in views])

    @property
    def jitter(self) -> float:
        """The standard deviation of the noise that is added to coordinates when robustness is measured."""
        return _OBJECT_JITTER

    def _take(self, samples: Ids, rows: list[Ids]) -> Batch:
        """Return these rows of each sample, repeated where they are too few for the network."""
        filled = [
            chosen if len(chosen) >= self.fewest_points else np.resize(chosen, self.fewest_points) for chosen in rows
        ]
        return self.dataset.take(samples, filled)


class _Objects(Framing):
    """A framing for single objects, which a network gets in the unit sphere, with any `About.measures` appended."""

    gives_measures = True

    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        super().__init__(dataset, recipe)
        check_real_sizes(dataset, list(dataset.about.measures))
        self._extent = cache(partial(extent_of, dataset))

    def _take(self, samples: Ids, rows: list[Ids]) -> Batch:
        batch, about = super()._take(samples, rows), self.dataset.about
        if about.frame != "local" and not about.measures:
            return batch
        extents = list(map(self._extent, samples.tolist()))
        if about.measures:
            heights = np.split(batch.points.numpy()[:, about.up_column], batch.offsets[1:-1])
            batch = _with_channels(batch, measure_channels(about.measures, heights, extents))
        if about.frame != "local":
            return batch
        # These clouds were stored at their true size, in case they were used as scenes.
        centres, radii = np.array([each.centre for each in extents]), np.array([[each.radius] for each in extents])
        return batch.transformed(np.repeat(1 / radii, 3, 1), -centres / radii)


class Prefixes(_Objects):
    """For one output for each cloud, as in classification: the input is the cloud's first `points` points.

    Prepared clouds are ordered so that their first points are spread over the whole shape. Training and inference
    use the same points.
    """

    per_point = False

    def training_batch(self, samples: Ids, random: np.random.Generator | None = None) -> Batch:
        return self._take(samples, [np.arange(min(size, self.points)) for size in self.dataset.sizes[samples]])

    def inference_batches(self, samples: Ids) -> Iterator[Batch]:
        return (
            self.training_batch(samples[start : start + self.batch]) for start in range(0, len(samples), self.batch)
        )

    def split_into_views(self, clouds: Batch) -> Views:
        spans = enumerate(pairwise(clouds.offsets))
        return Views(clouds, (View(n, np.arange(start, stop), np.ones(stop - start)) for n, (start, stop) in spans))


class Subsets(_Objects):
    """For an output for each point of an object, as in part segmentation: the input is `points` random points.

    In inference, the cloud is split into random subsets of that size, so that each point is predicted once. The
    last subset is filled up with points that do not count, so that it is as dense as the others.
    """

    def training_batch(self, samples: Ids, random: np.random.Generator) -> Batch:
        sizes = self.dataset.sizes[samples]
        return self._take(samples, [random.choice(size, min(size, self.points), replace=False) for size in sizes])

    def inference_batches(self, samples: Ids) -> Iterator[Batch]:
        group_numbers = np.cumsum(self.dataset.sizes[samples]) // (4 * self.batch * self.points)  # four batches' worth
        for group in np.split(samples, np.flatnonzero(np.diff(group_numbers)) + 1):
            rows = list(map(np.arange, self.dataset.sizes[group]))
            padded = self._take(group, rows)  # the repeats that fill a tiny cloud must not be scored, so they go again
            yield padded.pick(range(len(group)), list(map(np.add, padded.offsets, rows)))

    def split_into_views(self, clouds: Batch) -> Views:
        def views() -> Iterator[View]:
            for cloud, (start, stop) in enumerate(pairwise(clouds.offsets)):
                order = start + np.random.RandomState(0).permutation(stop - start)
                size = min(self.points, len(order))
                for first in range(0, len(order), size):
                    positions = np.arange(first, first + size)
                    yield View(cloud, order[positions % len(order)], (positions < len(order)).astype(float))

        return Views(clouds, views())


def _with_channels(batch: Batch, channels: NDArray[np.floating]) -> Batch:
    """Return the batch with more channels, [N, channels], after those that it has."""
    return replace(batch, points=torch.cat([batch.points, torch.from_numpy(channels).float()], 1))


class Tiles(Framing):
    """For scenes: the input is a tile, which is the `points` points nearest to some centre.

    A scene is first subsampled to one point in each voxel of size `About.voxel`. A tile is centred on its mean, and
    gets its points' original heights as one more channel. With `About.local_ground`, it gets ten channels of heights
    above the ground instead. Those are computed on the whole scene, so they do not depend on the tile.

    In training, half of the centres are chosen by first choosing a class, so that rare classes are seen. In
    inference, tiles are added until every voxel lies in the inner half of one. A point's prediction counts for less
    the nearer it is to the tile's rim, and all the points of a voxel get the same prediction.
    """

    added_channels = 1
    fewest_samples = 1

    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        super().__init__(dataset, recipe)
        self.voxel = dataset.about.voxel or _OBJECT_JITTER
        self._scene = lru_cache(_CACHED_SCENES)(partial(load_index, dataset, voxel=self.voxel))
        self._ground = lru_cache(_CACHED_SCENES)(self._load_ground)
        self._share_by_class = 0.5
        self._finds_ground = dataset.about.local_ground and dataset.about.upright

    def _load_ground(self, sample: int) -> NDArray[np.float16]:
        return load_ground(self.dataset, sample, self.voxel, self._scene(sample).rows)

    @classmethod
    def computed_channels(cls, about: About) -> int:
        return super().computed_channels(about) + (GROUND_CHANNELS - 1 if about.local_ground else 0)

    def balanced(self) -> Self:
        """Return a framing that chooses the centre of every tile by first choosing a class."""
        other = copy(self)
        other._share_by_class = 1
        return other

    @property
    def jitter(self) -> float:
        return self.voxel / 4

    def epoch_samples(self, samples: Ids) -> Ids:
        """Repeat each scene about as often as it has tiles' worth of voxels, and at least twice."""
        measured, sizes = np.sort(samples)[:_MEASURED_SCENES], self.dataset.sizes
        voxels_per_point = sum(len(self._scene(int(sample)).rows) for sample in measured) / sizes[measured].sum()
        return np.repeat(samples, np.maximum(2, np.round(sizes[samples] * voxels_per_point / self.points).astype(int)))

    def training_batch(self, samples: Ids, random: np.random.Generator) -> Batch:
        rows, heights = [], []
        for sample in samples.tolist():
            scene = self._scene(sample)
            centre, classes = int(random.integers(len(scene.rows))), scene.classes
            if classes and random.random() < self._share_by_class:
                centre = int(random.choice(classes[random.integers(len(classes))]))
            voxels = scene.around(centre, self.points)
            voxels = np.resize(voxels, max(len(voxels), self.fewest_points))
            rows.append(scene.rows[voxels])
            if self._finds_ground:
                heights.append(self._ground(sample)[voxels])
        tiles = self.dataset.take(samples, rows)
        return self._centred(_with_channels(tiles, np.concatenate(heights)) if heights else tiles)

    def inference_batches(self, samples: Ids) -> Iterator[Batch]:
        for sample in samples:
            yield self.dataset.take(np.array([sample]), [np.arange(self.dataset.sizes[sample])])

    def split_into_views(self, clouds: Batch) -> Views:
        scene, voxel_of_point = index_points(clouds.points[:, :3].numpy(), self.voxel)

        def views() -> Iterator[View]:
            uncovered, order = np.ones(len(scene.rows), bool), np.random.RandomState(0).permutation(len(scene.rows))
            for block in np.split(order, range(4096, len(order), 4096)):  # NumPy skips a block's covered voxels at once
                for centre in block[uncovered[block]]:
                    if uncovered[centre]:
                        rows = scene.around(centre, self.points)
                        inner = rows if len(rows) == len(order) else rows[: int(_INNER_SHARE * len(rows)) + 1]
                        uncovered[inner] = False
                        yield View(0, rows, np.linspace(1, 0.1, len(rows)))

        source = clouds.pick([0], [scene.rows])
        if self._finds_ground:
            xyz = source.points[:, :3].numpy()
            source = _with_channels(source, ground_channels(xyz, self.voxel, self.dataset.about.up_column))
        return Views(source, views(), voxel_of_point)

    def unsplit(self, clouds: Batch) -> Batch:
        """Give each point the heights above the ground of its voxel, if the network takes those."""
        if not self._finds_ground:
            return clouds
        source, _, voxel_of_point = self.split_into_views(clouds)
        return _with_channels(clouds, source.points[:, -GROUND_CHANNELS:].numpy()[voxel_of_point])

    def inputs(self, source: Batch, views: Sequence[View]) -> Batch:
        return self._centred(super().inputs(source, views))

    def _centred(self, tiles: Batch) -> Batch:
        """Centre each tile. Points that have no heights yet first get them, or zeros if no direction is up."""
        about, points = self.dataset.about, tiles.points
        if not about.upright:
            points = F.pad(points, (0, GROUND_CHANNELS if about.local_ground else 1))
        elif not about.local_ground:
            points = torch.cat([points, points[:, about.up_column, None]], 1)
        for start, stop in pairwise(tiles.offsets):
            points[start:stop, :3] -= points[start:stop, :3].mean(0)
        return replace(tiles, points=points)

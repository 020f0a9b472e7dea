"""`Clouds` is a dataset that is given from Python, in place of a folder of files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from pointsea.data.about import About, Axis
from pointsea.data.files.cloud import Cloud, ColourDepth, Column
from pointsea.data.files.names import XYZ, channel_names
from pointsea.data.options import stated_options
from pointsea.data.prepare import KEPT_POINTS
from pointsea.data.python_objects import Item, as_array, each_item, naming_faults, read_item
from pointsea.data.source import UNLABELLED, Split
from pointsea.data.sources.label_table import natural_order
from pointsea.data.sources.labels import as_targets
from pointsea.data.sources.stored_clouds import Index, StoredClouds, writing
from pointsea.errors import InputError, unknown

Label = int | str

GROUP, FOLD = "group", "fold"  # what `groups` and `folds` are called as columns of a label table


class Clouds:
    """A dataset of arrays, of a torch `Dataset` or of PyG's data. Give it as `data`, in place of a folder.

    The clouds are read once, here, and copied into this machine's cache. A sweep keeps its own copy, so that other
    nodes can read them and `resume` needs only the folder. Later changes to the arrays have no effect. Leave random
    transforms out of a dataset: training draws its own.

    Args:
        clouds: An array or tensor of [clouds, points, 3 + channels], or a list, a dataset or any other iterable of
            clouds of any sizes. Each is an array of [points, 3 + channels], or PyG's `Data` with `pos` and any of `x`,
            `normal`, `face`, `y` and `category`, or a dict with those keys, or a tuple of one of these and its labels.
            A cloud's own label is its class if it is one value, and its points' labels if it has one for each.
        labels: Each cloud's class, as a whole number or a name. It replaces any class that the cloud came with.
        point_labels: For each cloud, the labels of its points, [points], as whole numbers or names. -1 is none.
        classes: The names of the clouds' classes 0, 1, 2 and so on. By default the labels are their own names.
        point_classes: Likewise, the names of the points' classes.
        channels: The names of the columns after x, y and z, or of those of PyG's `x`, which are then the network's
            inputs. `normals` and `colour` stand for three columns each. With `[]`, those columns are left out.
        names: Each cloud's name, which tables show and which decides its split unless `splits` does. By default it is
            its position, from 0.
        splits: Each cloud's split: `train`, `val` or `test`. Those that are missing are held out, as for a folder.
        groups: Each cloud's group, such as its patient. A group stays on one side of every split and fold.
        folds: Each cloud's fold, for a cross-validation with folds of your own.
        up: The axis that points up: `y` or `z`.
        voxel: For scenes, the side of the cubes in each of which one point is kept. Labelled points are taken for
            scenes if this is given or a cloud has over 16,384 points, and otherwise for the parts of objects.

    Attributes:
        location: What a sweep's records hold in place of a folder's path.
        names: Each cloud's name.
        columns: The `group` and the `fold` of each cloud as text, as far as they were given.

    Raises:
        InputError: An argument or a cloud is wrong. The message names which.
        StorageError: The cache cannot be written.

    Example:
        >>> points = np.random.default_rng(0).normal(size=(6, 100, 3))
        >>> Clouds(points, [0, 1, 0, 1, 0, 1], classes=["healthy", "ill"])
        <Clouds: 6 clouds for classification>
    """

    def __init__(
        self,
        clouds: Any,
        labels: Iterable[Any] | None = None,
        *,
        point_labels: Iterable[Any] | None = None,
        classes: Sequence[str] = (),
        point_classes: Sequence[str] = (),
        channels: Sequence[str] | None = None,
        names: Iterable[str] | None = None,
        splits: Iterable[Split] | None = None,
        groups: Iterable[str | int] | None = None,
        folds: Iterable[str | int] | None = None,
        up: Axis = "z",
        voxel: float | None = None,
    ) -> None:
        options = stated_options(up=up, voxel=voxel)
        listed = {"names": names, "splits": splits, "groups": groups, "folds": folds}
        texts = {key: _texts(key, values) for key, values in listed.items() if values is not None}
        given_labels = None if labels is None else _values("labels", labels)
        given_point_labels = None if point_labels is None else _entries("point_labels", point_labels)
        reader = _Reader(channels, _class_names("point_classes", point_classes), given_point_labels)
        class_names = _class_names("classes", classes)
        _check_names_and_splits(texts)
        with writing() as writer:
            for number, item in enumerate(each_item(clouds)):
                with naming_faults(texts["names"][number] if number < len(texts.get("names", ())) else str(number)):
                    writer.add(*reader.read(item))
            count = _checked_count(reader.count, {**texts, "labels": given_labels, "point_labels": given_point_labels})
            class_names, numbers = _numbered(given_labels or reader.labels, class_names)
            self.names = texts.get("names") or list(map(str, range(count)))
            self.columns = {name: texts[key] for name, key in ((GROUP, "groups"), (FOLD, "folds")) if key in texts}
            about = reader.about(class_names, options.up, options.voxel)
            entries = {"names": self.names, "labels": numbers or [0] * count, "columns": self.columns}
            entries["splits"] = texts.get("splits", [None] * count)
            self.location = writer.finish(Index(about=about, channels=reader.channels or [], **entries))
        self._task = about.task

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Cloud]:
        """Yield each cloud as `read_cloud` would, without its labels. So `predict` takes them."""
        return (cloud for cloud, _ in StoredClouds(self.location).clouds())

    def __repr__(self) -> str:
        return f"<Clouds: {len(self):,} clouds for {self._task}>"


def _entries(argument: str, values: Any) -> list[Any]:
    """Return an argument that has an entry for each cloud or class as a list."""
    if isinstance(values, str | bytes | Mapping | set) or not np.iterable(values):
        raise InputError(f"{argument} must be a list, not {values!r:.80}")
    return list(values)


def _value(value: Any) -> Label:
    """Return a name or a whole number, so that 3, 3.0 and a tensor of 3 are one. Raises ValueError."""
    array = as_array(value)
    if array.size != 1:
        raise ValueError(f"must be one value, not an array of shape {array.shape}")
    value = array.item()
    if isinstance(value, int | float) and float(value).is_integer():
        return int(value)
    value = value.decode() if isinstance(value, bytes) else value  # as h5py gives text
    if not (isinstance(value, str) and value.strip()):
        raise ValueError(f"must be a name or a whole number, not {value!r:.80}")
    return value.encode(errors="replace").decode()  # JSON cannot hold a file name that is not valid Unicode


def _values(argument: str, values: Any) -> list[Label]:
    """Return each entry of an argument as a name or a whole number."""
    checked = []
    for number, value in enumerate(_entries(argument, values)):
        try:
            checked.append(_value(value))
        except ValueError as error:
            advice = ". Give points' labels as point_labels" * (argument == "labels" and as_array(value).size > 1)
            raise InputError(f"{argument}[{number}] {error}{advice}") from None
    return checked


def _texts(argument: str, values: Any) -> list[str]:
    return list(map(str, _values(argument, values)))


def _refuse_repeats(argument: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{argument} has {name!r} {count} times")


def _class_names(argument: str, values: Any) -> list[str]:
    _refuse_repeats(argument, names := _texts(argument, values))
    return names


def _check_names_and_splits(texts: Mapping[str, list[str]]) -> None:
    _refuse_repeats("names", texts.get("names", ()))
    for split in sorted(set(texts.get("splits", ())) - set(get_args(Split))):
        raise unknown("split", split, get_args(Split))


def _checked_count(count: int, arguments: Mapping[str, Sequence[Any] | None]) -> int:
    """Return the number of clouds, if there are any and each argument has an entry for each."""
    if count == 0:
        raise InputError("give at least one cloud")
    for argument, values in arguments.items():
        if values is not None and len(values) != count:
            raise InputError(f"there are {count:,} clouds, but {len(values):,} {argument}")
    return count


def _positions(labels: Sequence[Label], names: list[str], argument: str) -> list[int]:
    """Return where each label is among the names. A label that is a number is that position already."""
    known = {label: number for number, name in enumerate(names) for label in (name, number)}
    for label in labels:
        if label not in known:
            raise InputError(f"the label {label!r} is neither in `{argument}` nor a number from 0 to {len(names) - 1}")
    return [known[label] for label in labels]


def _numbered(labels: list[Label], names: list[str]) -> tuple[list[str], list[int]]:
    """Return the names of the clouds' classes, and each cloud's index into them."""
    if names and not labels:
        raise InputError("`classes` names the classes of whole clouds, but they have none: see point_classes")
    if names:
        return names, _positions(labels, names, "classes")
    if negative := [label for label in labels if isinstance(label, int) and label < 0]:
        raise InputError(f"{len(negative):,} clouds have a class such as {negative[0]}: leave unlabelled clouds out")
    texts = list(map(str, labels))
    names = sorted(set(texts), key=natural_order)
    return names, _positions(texts, names, "classes")


class _Reader:
    """Checks clouds one by one, and gathers what describes them all."""

    def __init__(self, channels: Sequence[str] | None, point_classes: list[str], labels: list[Any] | None) -> None:
        words = [channels] if isinstance(channels, str) else channels
        self.channels = None if words is None else channel_names(_texts("channels", words))
        _refuse_repeats("channels, which come after x, y and z,", [*XYZ, *(self.channels or ())])
        self.count, self.labels = 0, list[Label]()
        self._point_classes, self._point_labels = point_classes, labels
        self._first: dict[str, bool] = {}  # what the first cloud has, and so must every other
        self._inputs, self._largest = list[str](), 0
        self._colour_depths: set[ColourDepth] = set()

    def read(self, given: Any) -> tuple[Item, Column | None]:
        """Return a cloud's arrays and its points' labels. Raises ValueError if it is wrong or unlike the first."""
        item = read_item(given)
        if self.channels is None and (extra := item.points.shape[1] - 3):
            raise ValueError(f"it has {extra} columns beside x, y and z: name them as `channels`, or give channels=[]")
        item = item if self.channels else replace(item, points=item.points[:, :3])
        cloud, (label, point_labels) = item.cloud(self.channels or ()), self._labels_of(item)
        has = {"class": label, "labels for its points": point_labels, "normals": item.normals}
        for what, value in has.items():
            if self._first.setdefault(what, value is not None) != (value is not None):
                raise ValueError(f"it has {'no ' * (value is None)}{what}, unlike the first cloud")
        if item.normals is not None and "nx" in (self.channels or ()):
            raise ValueError("it has normals of its own, and more among its `channels`")
        if cloud.has_colours:
            self._colour_depths.add(cloud.evident_colour_depth() or cloud.least_colour_depth())
        self.labels += [] if label is None else [label]
        self.count, self._inputs, self._largest = self.count + 1, list(cloud.fields), max(self._largest, len(cloud.xyz))
        return item, point_labels

    def _labels_of(self, item: Item) -> tuple[Label | None, Column | None]:
        """Return the class that a cloud came with, and its points' labels."""
        own, rows = list(map(as_array, item.labels)), len(item.points)
        single, per_point = [one for one in own if one.size == 1], [one for one in own if one.size != 1]
        if self._point_labels and self.count < len(self._point_labels):
            per_point = [as_array(self._point_labels[self.count])]
        if len(single) > 1 or len(per_point) > 1:
            raise ValueError("it comes with several labels of one kind: give only its class, its points' or both")
        if per_point and per_point[0].shape not in ((rows,), (rows, 1)):
            raise ValueError(f"it has {rows:,} points, but labels of shape {per_point[0].shape}")
        try:
            label = _value(single[0]) if single else None
        except ValueError as error:
            raise ValueError(f"its class {error}") from None
        return label, self._targets(per_point[0].reshape(-1)) if per_point else None

    def _targets(self, labels: Column) -> Column:
        """Return points' labels as `Sample.targets` has them."""
        if labels.dtype.kind not in "fiubUS":
            raise ValueError("its points' labels must be all whole numbers or all names")
        labels = as_targets(np.char.decode(labels) if labels.dtype.kind == "S" else labels, stated_options())
        if not self._point_classes:
            return labels
        distinct, inverse = np.unique(labels, return_inverse=True)
        is_labelled = distinct != "" if distinct.dtype.kind == "U" else distinct >= 0
        numbers = np.full(len(distinct), UNLABELLED, np.int16)
        numbers[is_labelled] = _positions(distinct[is_labelled].tolist(), self._point_classes, "point_classes")
        return numbers[inverse]

    def about(self, classes: list[str], up: Axis, voxel: float | None) -> About:
        """Describe the clouds that have been read, as a folder of the same clouds would be."""
        is_labelled = self._first["labels for its points"]
        if self._point_classes and not is_labelled:
            raise InputError("`point_classes` names the classes of points, but they have none: see point_labels")
        if is_labelled:
            task = "scenes" if voxel or self._largest > KEPT_POINTS else "parts"
        else:
            task = "classification" if classes else "normals"
        return About(
            task=task,
            classes=classes,
            point_classes=self._point_classes,
            point_ids=list(range(len(self._point_classes))),
            inputs=self._inputs,
            frame="local" if is_labelled else "sphere",
            up=up,
            voxel=voxel,
            colour_depth=max(self._colour_depths, default=None),
        )

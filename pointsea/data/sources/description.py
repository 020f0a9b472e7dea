"""Decides once, for all the files of a user's folder, what their columns, labels, inputs and folders are."""

import re
from dataclasses import dataclass, replace

import numpy as np

from pointsea.data.about import About
from pointsea.data.files.cloud import Cloud, ColourDepth
from pointsea.data.files.columns import RULES, Naming, how_to_name
from pointsea.data.files.names import MEASUREMENTS, channel_names, field_name
from pointsea.data.options import OPTIONS, Options
from pointsea.data.prepare import KEPT_POINTS
from pointsea.data.sources.label_table import natural_order
from pointsea.data.sources.labels import LABEL_FIELDS, RARER_LABEL_FIELDS, are_labels, class_ids, named_label_field
from pointsea.data.sources.listing import Entry, Listing
from pointsea.errors import InputError

# Fields that are not kept in the cache unless dataset.yaml asks for them, as they would only make it larger.
_BOOKKEEPING = re.compile(
    r"label|class|semantic|instance|segment|object|predict|confidence|time|alpha|flag|angle|source|user_?data|edge_?of"
    r"|synthetic|key_point|withheld|overlap|channel|wave|original|texture|(^|_)(id|index|seg|part|[stuv])$"
)
_SCENE_NAME = re.compile(r"(?i)(scene|room|area|scan|tile|site|plot|seq|sequence|block|station)[ _-]?\d[\d_-]*")
_MOST_LIKELY_LABELS = 64  # an unnamed last column with more values could as well be an intensity
_FEWEST_OBJECTS = 20
_FLOOR_SHARE = 0.2  # a cloud has a floor if more of its points lie in the lowest twentieth of its height


@dataclass(frozen=True)
class Description:
    """What holds for the whole folder. It is taken from one training file, and every other is checked against it.

    Attributes:
        about: What the folder's samples mean.
        example: The file that it was taken from.
        naming: How to name the columns of files without a header.
        is_labelled: Whether points have labels, in a field or in files of their own.
        class_numbers: The index in `about.classes` for each class folder, or for each class of the label table.
    """

    about: About
    example: Entry
    naming: Naming
    is_labelled: bool
    class_numbers: dict[str, int]

    @property
    def label_is_unnamed(self) -> bool:
        """Whether the labels are a column that has no name but its number."""
        field = self.about.label_field
        return field in self.naming.usual and bool(re.fullmatch(r"column\d+", field or ""))

    def with_colour_depth(self, depth: ColourDepth) -> "Description":
        """Return the description with another colour depth."""
        return replace(self, about=self.about.model_copy(update={"colour_depth": depth}))


def describe_folder(cloud: Cloud, entry: Entry, listing: Listing, options: Options, naming: Naming) -> Description:
    """Describe a folder by the cloud of one entry, as `naming` read it. Raises ValueError if that is ambiguous."""
    if cloud.doubt and options.channels != []:
        raise ValueError(cloud.doubt)
    is_first_edition = naming.rules == 1
    has_classes = listing.has_table_classes or (bool(entry.top_folder) and options.folders != "scenes")
    if has_classes and not (is_first_edition or listing.has_table_classes) and options.folders is None:
        has_classes = _folders_are_classes(cloud, entry, listing, options)
    field = label_field(cloud, entry, options, has_classes, naming.rules)
    if field is not None and field not in cloud.fields:
        raise ValueError(f"it has no field {field} with its labels (it has {', '.join(['x, y, z', *cloud.fields])})")
    is_labelled = bool(field or (entry.label_file and options.labels is not False))
    if is_labelled:
        are_objects = has_classes or (not is_first_edition and _are_objects(cloud, listing, options))
        task = "parts" if are_objects and len(cloud.xyz) <= KEPT_POINTS else "scenes"
    else:
        task = "classification" if has_classes else "normals"
    channels, ids = kept_channels(cloud, field, options), class_ids(options) if is_labelled else {}
    inputs = [name for name in channels if is_first_edition or options.channels is not None or name in MEASUREMENTS]
    # A mesh's samples gain its faces' normals. Those are no inputs, as scans of the same things would lack them.
    are_all_inputs = len(inputs) == len(channels) and (is_labelled or cloud.faces is None)
    depth = options.colour_depth
    if depth is None and cloud.has_colours and not is_first_edition:
        depth = cloud.evident_colour_depth() or cloud.least_colour_depth()
    names = _class_names(listing, options, is_labelled) if has_classes else {}
    classes = list(dict.fromkeys(names.values()))
    about = About(
        **options.model_dump(include={"up", "mesh_up", "voxel", "extensions"}),
        task=options.task or task,
        classes=classes,
        point_classes=list(ids),
        point_ids=list(ids.values()),
        inputs=None if are_all_inputs else inputs,
        columns=["label" if field_name(name) == field else name for name in options.columns],
        frame="local" if is_labelled else "sphere",
        found_columns=[] if naming.stated or is_first_edition else list(cloud.columns),
        label_field=field,
        colour_depth=depth,
        unused=[name for name in cloud.fields if name != field and name not in inputs],
    )
    naming = naming._replace(usual=about.found_columns, usual_label=field)
    return Description(about, entry, naming, is_labelled, {key: classes.index(name) for key, name in names.items()})


def _class_names(listing: Listing, options: Options, is_labelled: bool) -> dict[str, str]:
    """Return the name of each class folder or class of the label table, in order.

    If the points have no labels for them to name, the `classes` of dataset.yaml name those of the table.
    """
    keys = {entry.top_folder for entry in listing.entries if entry.top_folder}
    if not listing.has_table_classes:
        return {key: key for key in sorted(keys)}
    names = {} if is_labelled else {str(key): name for key, name in options.classes.items()}
    for key in sorted(keys - names.keys()) if names else ():
        raise InputError(f"{listing.tables[0]} has the class {key}, which is not in the `classes` of {OPTIONS}")
    return {key: names.get(key, key) for key in sorted(keys, key=natural_order)}


def _are_objects(cloud: Cloud, listing: Listing, options: Options) -> bool:
    """Return whether labelled clouds without classes are objects: many, centred on the origin, and with no floor."""
    if len(listing.entries) < _FEWEST_OBJECTS or options.voxel or any(entry.scene for entry in listing.entries):
        return False
    lowest, highest = cloud.xyz.min(0), cloud.xyz.max(0)
    is_centred = np.all(abs(cloud.xyz.mean(0)) <= (highest - lowest) / 4)
    up = "xyz".index(options.up)
    has_floor = np.mean(cloud.xyz[:, up] <= lowest[up] + (highest - lowest)[up] / 20) > _FLOOR_SHARE
    return bool(is_centred and not has_floor and options.folders != "scenes")


def _folders_are_classes(cloud: Cloud, entry: Entry, listing: Listing, options: Options) -> bool:
    """Return whether the folders inside are classes. Raises ValueError if they could as well be scenes.

    They are scenes if the points have labels and the folders could not be learned as classes: each has only one cloud,
    or the held-out folders do not occur in training.
    """
    entries = listing.entries
    names = {other.top_folder for other in entries if other.top_folder}
    if len(names) == len(entries) > 1 or entry.arrays:
        return not (entry.label_file or label_field(cloud, entry, options, False, RULES))
    held_out = {other.top_folder for other in entries if other.split in ("val", "test")}
    trained = {other.top_folder for other in entries if other.split == "train"}
    is_labelled = bool(entry.label_file or label_field(cloud, entry, options, True, RULES))
    if is_labelled and held_out.isdisjoint(trained) and 0 < len(held_out) < len(names):
        return False
    if all(map(_SCENE_NAME.fullmatch, names)) and (is_labelled or label_field(cloud, entry, options, False, RULES)):
        advice = f"add `folders: scenes` or `folders: classes` to {OPTIONS}"
        raise ValueError(f"its folder {entry.top_folder} may be a scene or a class: {advice}")
    return True


def label_names(has_classes: bool, rules: int) -> tuple[tuple[str, ...], ...]:
    """Return the groups of field names that mean labels, the surest first."""
    # Every LAS file has a classification, so in a class folder it is not taken for parts.
    return LABEL_FIELDS, () if has_classes else ("classification",), RARER_LABEL_FIELDS if rules > 1 else ()


def label_field(cloud: Cloud, entry: Entry, options: Options, has_classes: bool, rules: int) -> str | None:
    """Return the field that holds the cloud's labels. Raises ValueError if two could."""
    if options.labels not in (None, True):
        return field_name(options.labels) if isinstance(options.labels, str) else None
    if entry.label_file:
        return None
    if named := named_label_field(cloud, label_names(has_classes, rules)):
        return named
    last = next(reversed(cloud.fields), "")
    # A column whose header is empty, as that of pandas' index is, is numbered too, but is not in `cloud.columns`.
    is_unnamed = last.startswith("column") and (last in cloud.columns or rules == 1)
    if has_classes or not is_unnamed or not are_labels(cloud.fields[last]):
        return None
    if rules > 1 and options.labels is None and len(np.unique(cloud.fields[last])) > _MOST_LIKELY_LABELS:
        advice = how_to_name(["x", "y", "z", *list(cloud.fields)[:-1], "label"])
        raise ValueError(f"its last column may hold labels or a measurement: {advice}")
    return last


def kept_channels(cloud: Cloud, field: str | None, options: Options) -> tuple[str, ...]:
    """Return the fields of a cloud that go into the cache, given the `field` of its labels."""
    if options.channels is not None:
        asked = tuple(channel_names(options.channels))
        if field in asked:
            raise ValueError(f"{field} holds its labels, so it cannot be among the `channels` of {OPTIONS}")
        return asked
    numbers = [name for name, values in cloud.fields.items() if values.dtype.kind in "fiub" and name != field]
    return tuple(name for name in numbers if not _BOOKKEEPING.search(name))

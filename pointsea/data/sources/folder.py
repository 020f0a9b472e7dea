"""Reads a user's own files: a folder for each class, a label for each point, or both."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pointsea.data import prepare
from pointsea.data.about import About
from pointsea.data.files.cloud import Cloud, Column
from pointsea.data.files.columns import RULES, Naming, how_to_name
from pointsea.data.files.names import COLOURS, NORMALS
from pointsea.data.files.read import read_file, reading
from pointsea.data.options import OPTIONS, Options, option_files, read_options
from pointsea.data.source import Sample, Source, StartAgain
from pointsea.data.sources.description import Description, describe_folder, kept_channels, label_field, label_names
from pointsea.data.sources.labels import as_targets, labels_in_file, named_label_field
from pointsea.data.sources.listing import Entry, Listing, list_folder
from pointsea.data.summary import some_of


class Folder(Source):
    """Reads one folder of a user's files. It lists and describes the folder once, so it cannot read another.

    Args:
        folder: The folder. The methods of `Source` must be given the same one.
        rules: The edition of the reading rules. Sweeps that release 0.1.0 began keep edition 1.
        trained: A model's description of its data, which applies wherever the folder's dataset.yaml is silent.
        reads_tables: Whether to read a label table. Sweeps that began before those were read go on without it.
    """

    how_to_get = (
        "Expected: a folder for each class, or files with a label for each point, in a field or in a file beside each. "
        "Folders named train, val and test give the splits. A CSV with `file` and `class` columns may give the classes."
    )

    def __init__(
        self, folder: Path, rules: int = RULES, trained: About | None = None, reads_tables: bool = True
    ) -> None:
        self.reads_tables = reads_tables and rules > 1
        self.folder, self.rules, self.trained = folder, rules, trained
        self._remarks: dict[str, list[str]] = defaultdict(list)  # each with the files that it concerns

    @cached_property
    def options(self) -> Options:
        """What the folder's dataset.yaml states. Edition 1 did not read a dataset.yml."""
        options = read_options(self.folder) if self.rules > 1 or (self.folder / OPTIONS).exists() else Options()
        if self.trained and not options.extensions:
            return options.model_copy(update={"extensions": self.trained.extensions})
        return options

    @cached_property
    def listing(self) -> Listing:
        """The folder's files, sorted by what they are."""
        return list_folder(self.folder, self.options, self.how_to_get, self.rules, self.reads_tables)

    @cached_property
    def description(self) -> Description:
        """What holds for all files, judged by one. That is no test file if possible, as those may have no labels."""
        best = min(self.listing.entries, key=lambda entry: (entry.split == "test", not entry.label_file))
        return self._describe_by(best if self.rules > 1 else self.listing.entries[0])

    @cached_property
    def _shared_stems(self) -> set[str]:
        """The names that several files of a label table have, as in `PATIENT/scan.ply`. Splits would not part them."""
        stems = Counter(entry.file.stem for entry in self.listing.entries if self.listing.tables)
        return {stem for stem, count in stems.items() if count > 1}

    def files(self, folder: Path) -> list[Path]:
        listing = self.listing
        read = [file for entry in listing.entries for file in (entry.file, entry.label_file, *entry.arrays) if file]
        left_out = filter(Path.exists, [*listing.unread, *listing.classless, *listing.unlisted])
        return [*option_files(folder), *left_out, *listing.lists, *read, *listing.tables]

    def count(self, folder: Path) -> int:
        return len(self.listing.entries)

    def _read(self, entry: Entry, naming: Naming) -> Cloud:
        """Read one entry's cloud. Errors name its file."""
        cloud = read_file(entry.file, naming, self.options.extensions)
        suffix = entry.file.suffix.lower()
        if self.rules == 1 and (suffix == ".off" or (suffix == ".obj" and "alpha" in cloud.fields)):
            return replace(cloud, fields={})  # edition 1 did not read their colours
        return cloud

    def _describe_by(self, entry: Entry) -> Description:
        """Describe the folder by one of its files."""
        with reading(entry.file):
            naming = prepare.naming_of(self.trained) if self.trained else Naming(rules=self.rules)
            naming = naming._replace(stated=self.options.columns or naming.stated)
            description = describe_folder(self._read(entry, naming), entry, self.listing, self.options, naming)
        if self.trained and self.options.colour_depth is None and description.about.colour_depth:
            return description.with_colour_depth(max(description.about.colour_depth, self.trained.colour_depth or 1))
        return description

    def about(self, folder: Path) -> About:
        return self.description.about

    def notes(self, folder: Path) -> list[str]:
        listing, field = self.listing, self.description.about.label_field
        named = {
            "not read, as neither clouds nor a cloud's labels": listing.unread,
            "left out, as test files in no class folder": listing.classless,
            "left out, as pointsea's own output": listing.outputs,
            "left out, as the label table gives them no row or no class": listing.unlisted,
            "the label table overrules the class or split of their folders": listing.overruled,
        }
        remarks = {remark: [str(file.relative_to(folder)) for file in files] for remark, files in named.items()}
        notes = [f"{remark}: {some_of(files)}" for remark, files in (remarks | self._remarks).items() if files]
        if self.description.label_is_unnamed and not self.options.labels:
            notes.append(f"{field}, the last, is taken for the labels: {OPTIONS} can say otherwise")
        about = self.description.about
        if listing.tables and not (about.classes or self.description.is_labelled):
            notes.append(f"{listing.tables[0].name} has no column named `class`, so it gives no classes")
        if about.task == "parts" and not (about.classes or self.options.task):
            notes.append("its clouds are small and centred, so they count as objects unless `task` is set to scenes")
        return notes

    def _revise(self, description: Description) -> StartAgain:
        """Replace the description, and return the exception that has all the files read again."""
        self.description = description
        self._remarks.clear()
        return StartAgain()

    def _with_colour_depth(self, cloud: Cloud) -> Cloud:
        """Give a cloud the folder's colour depth: the greatest that a file shows, as a dark file shows too little."""
        if self.rules == 1:
            return replace(cloud, colour_depth=cloud.least_colour_depth())
        usual, is_stated = self.description.about.colour_depth, self.options.colour_depth is not None
        cloud = cloud.with_colour_depth(usual, is_stated)
        if usual and cloud.colour_depth and cloud.colour_depth > usual and not is_stated:
            raise self._revise(self.description.with_colour_depth(cloud.colour_depth))
        return cloud

    def _label_field(self, cloud: Cloud, entry: Entry) -> str | None:
        """Return the field with this cloud's labels: the folder's usual one, or else another with a label's name."""
        description, options = self.description, self.options
        field, has_classes = description.about.label_field, bool(description.about.classes)
        if description.label_is_unnamed and len(cloud.columns) > len(description.naming.usual):
            raise ValueError(f"it has more columns than {description.example.file.name}: {how_to_name(cloud.columns)}")
        if field in cloud.fields or not description.is_labelled or (field is None and entry.label_file):
            return field
        if self.rules == 1:
            return field and label_field(cloud, entry, options, has_classes, self.rules)
        if options.labels not in (None, True):
            return None
        # Beside files of labels, LAS's classification is no more a label than it is in a class folder.
        return named_label_field(cloud, label_names(has_classes or field is None, RULES))

    def _labels(self, cloud: Cloud, entry: Entry, field: str | None) -> Column | None:
        """Return the cloud's labels, [points], from its `field` or its label file, or None if it has none."""
        description, options = self.description, self.options
        if field in cloud.fields:
            # A LAS file always has this field, and 0 there means that its points were never classified.
            is_blank = field == "classification" and entry.split == "test" and not cloud.fields[field].any()
            return None if is_blank and self.rules > 1 else as_targets(cloud.fields[field], options)
        if entry.label_file and options.labels is not False:
            return as_targets(labels_in_file(entry.label_file, cloud), options)
        may_be_labelled = not (description.is_labelled or description.about.classes) and options.labels is None
        if self.rules > 1 and may_be_labelled and named_label_field(cloud, label_names(False, self.rules)):
            raise self._revise(self._describe_by(entry))  # the example happened to be an unlabelled file
        return None

    def _channels(self, cloud: Cloud, field: str | None, name: str) -> tuple[str, ...]:
        """Return the fields of the file `name` that go into the cache, and remark on those with missing values."""
        channels = kept_channels(cloud, field, self.options)
        if self.trained:
            channels += tuple(n for n in self.trained.inputs or () if n in cloud.fields and n not in (*channels, field))
        for channel in prepare.incomplete_channels(cloud, channels):
            if self.options.channels is None and not prepare.is_number(cloud.fields[channel]).any():
                channels = tuple(other for other in channels if other != channel)
            else:
                self._remarks[f"missing values of {channel} are filled in"].append(name)
        return channels

    def _sample(self, entry: Entry, about: About) -> Sample | None:
        """Read one sample. Return None for a file that lacks the labels that the others have."""
        description, name = self.description, os.path.join(*entry.file.parts[len(self.folder.parts) :])
        cloud = self._read(entry, description.naming)
        field = self._label_field(cloud, entry)
        labels = self._labels(cloud, entry, field)
        if labels is None and description.is_labelled and (entry.split == "test" or not about.classes):
            self._remarks["left out, as their points have no labels"].append(name)
            return None
        channels, up = self._channels(cloud, field, name), prepare.file_up(cloud, about)
        if set(channels) & set(COLOURS) and cloud.has_colours:
            cloud = self._with_colour_depth(cloud)
        for note in cloud.notes:
            self._remarks[note].append(name)
        if cloud.dropped:
            self._remarks["points without coordinates are dropped"].append(f"{cloud.dropped:,} in {name}")
        if labels is None:
            channels += tuple(normal for normal in NORMALS if cloud.faces is not None and normal not in channels)
            points = prepare.to_shape(cloud, about, channels, up)
        else:
            points = prepare.to_points(cloud, about, channels, up)
            order = prepare.spread_order(points[:, :3])
            points, labels = points.take(order, axis=0), labels[order]
        if entry.scene and not about.classes:  # the files of a scene stay on one side of every split
            stem, label, scene = entry.scene if entry.arrays else f"{entry.scene}/{entry.file.stem}", 0, entry.scene
        else:
            stem, scene = entry.file.parent.name if entry.arrays else entry.file.stem, None
            stem = Path(name).with_suffix("").as_posix() if stem in self._shared_stems else stem
            label = description.class_numbers[entry.top_folder] if entry.top_folder else 0
        scale = prepare.scale_of(cloud, points)
        return Sample(stem, entry.split, points, label, labels, channels, entry.file, scene, entry.columns, scale)

    def samples(self, folder: Path) -> Iterator[Sample]:
        about = self.about(folder)
        for entry in self.listing.entries:
            with reading(entry.file):
                sample = self._sample(entry, about)
            if sample is not None:
                yield sample

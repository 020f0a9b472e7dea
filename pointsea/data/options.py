"""Reads dataset.yaml, in which a user states what cannot be told from a folder's files."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from pointsea.data.about import Axis
from pointsea.data.files.cloud import ColourDepth
from pointsea.data.source import Split
from pointsea.errors import InputError, describe
from pointsea.settings import Strict, as_list
from pointsea.yaml_file import read_yaml

OPTIONS = "dataset.yaml"
OPTION_FILES = (OPTIONS, "dataset.yml")

_Names = Annotated[list[str], BeforeValidator(as_list)]


class Options(Strict):
    """The keys of dataset.yaml, which docs/data.md explains. Each overrides what would be guessed."""

    task: str | None = None
    labels: str | bool | None = None  # the field with each point's label, or false for none
    classes: dict[int | str, str] = {}  # a name for each label. Several labels may share one
    ignore: list[int | str] = []
    columns: list[str] = []
    channels: _Names | None = None
    colour_depth: ColourDepth | None = None
    extensions: _Names = []
    folders: Literal["classes", "scenes"] | None = None  # what the folders inside stand for
    splits: dict[Split, _Names] = {}  # patterns of files or folders. What none matches is training data
    table: str | Literal[False] | None = None  # the label table, or false to read none
    up: Axis = "z"
    mesh_up: Axis | None = None
    voxel: float | None = Field(None, gt=0)


def stated_options(**given: object) -> Options:
    """Return a call's arguments as options, leaving out those that are None or empty. Raises InputError."""
    try:
        return Options.model_validate({key: value for key, value in given.items() if value not in (None, (), [])})
    except ValidationError as error:
        raise InputError(describe(error)) from None


def option_files(folder: Path) -> list[Path]:
    """Return the folder's dataset.yaml and dataset.yml, as far as they exist."""
    return [folder / name for name in OPTION_FILES if (folder / name).exists()]


def read_options(folder: Path) -> Options:
    """Return what the folder's dataset.yaml states, if it has one. Raises InputError if that is wrong."""
    files = option_files(folder)
    if len(files) > 1:
        raise InputError(f"{folder} has both {' and '.join(OPTION_FILES)}: keep one")
    try:
        return Options.model_validate(read_yaml(files[0]) or {}) if files else Options()
    except ValidationError as error:
        raise InputError(f"{files[0]}: {describe(error)}") from None

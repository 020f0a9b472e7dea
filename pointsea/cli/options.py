"""Defines the arguments and options that several commands share."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

SpecName = Annotated[str, Argument(metavar="SPEC", help="A YAML file, or the name of a built-in such as quickstart.")]
Folder = Annotated[str, Argument(metavar="DIR", help="The folder of a sweep.")]
Folders = Annotated[list[str], Argument(metavar="DIR...", help="The folders of one or more sweeps, finished or not.")]
Dataset = Annotated[str, Argument(help="A built-in dataset such as shapes, or any name for the folder in --data.")]
ModelPath = Annotated[
    str, Argument(metavar="MODEL", help="A model file, a trial's folder, or a sweep's folder to take its best model.")
]

Out = Annotated[str, Option(metavar="DIR", help="Write to this folder: a path, or an s3:// or gs:// URL.")]
Data = Annotated[list[str] | None, Option(metavar="[NAME=]PATH", help="Read a dataset from here. May be repeated.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting or a key of the spec. May be repeated."),
]
Address = Annotated[
    str | None, Option(metavar="RAY", help="Use this Ray cluster (auto on its head node) instead of a local Ray.")
]
Preset = Annotated[
    str | None,
    Option(
        help="Start every setting from this preset: tiny, cpu, fast or paper. "
        "By default it is fast for your own data, and cpu for a built-in dataset."
    ),
]
Seed = Annotated[int, Option(help="Seed every random draw with this number.")]
Device = Annotated[str, Option(help="Run on this device: cpu, cuda, cuda:N, or auto for a GPU if there is one.")]
Threads = Annotated[int | None, Option(help="Use this many CPU threads. By default PyTorch chooses.")]
Minutes = Annotated[
    float | None, Option(metavar="N", help="Choose the epochs, and shorten any search, to take about this long.")
]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

TableSplit = Annotated[Literal["val", "test", "test_voted"], Option(help="Show the scores of this split.")]
Metrics = Annotated[list[str] | None, Option("--metric", help="Show only this metric. May be repeated.")]
Published = Annotated[bool, Option("--published", help="Add the PointSeaNet paper's figures, marked as published.")]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Read `--set KEY=VALUE` options into a dict. Each value is read as YAML."""
    from pointsea.errors import InputError
    from pointsea.yaml_file import parse_yaml

    parsed = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise InputError(f"--set takes KEY=VALUE, such as retrain.epochs=20, not {assignment!r}")
        parsed[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return parsed

"""Options that several commands share."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

SpecName = Annotated[
    str, Argument(metavar="SPEC", help="A YAML file, or a built-in such as quickstart or modelnet10-cpu.")
]
Folder = Annotated[str, Argument(metavar="DIR", help="A sweep folder.")]
Folders = Annotated[list[str], Argument(metavar="DIR...", help="Sweep folders, finished or not.")]
Dataset = Annotated[str, Argument(help="A built-in such as shapes or modelnet10, or any name with --data.")]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file, a trial's folder, or a sweep's for its best.")]

Out = Annotated[str, Option(metavar="DIR", help="The folder to write: a path, s3:// or gs://.")]
Data = Annotated[list[str] | None, Option(metavar="[NAME=]PATH", help="A dataset's folder. May be repeated.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting or a key of the spec. May be repeated."),
]
Address = Annotated[
    str | None, Option(metavar="RAY", help="A running Ray cluster; auto on its head. Default: start a local Ray.")
]
Preset = Annotated[str, Option(help="tiny, cpu, fast or paper.")]
Seed = Annotated[int, Option(help="Decides every random draw.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option(help="CPU threads. Default: PyTorch's.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

TableSplit = Annotated[Literal["val", "test", "test_voted"], Option(help="The scores that the laid-out tables show.")]
Metrics = Annotated[list[str] | None, Option("--metric", help="Show only this metric. May be repeated.")]
Published = Annotated[bool, Option("--published", help="Add the paper's published figures, marked as such.")]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from pointsea.errors import InputError
    from pointsea.yaml_file import parse_yaml

    parsed = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise InputError(f"--set takes KEY=VALUE, such as retrain.epochs=20, not {assignment!r}")
        parsed[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return parsed

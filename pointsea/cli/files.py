"""The commands that look at files, and use a trained model on them."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from pointsea import api
from pointsea.cli import options as opt
from pointsea.process import long_lived_objects

if TYPE_CHECKING:
    from pointsea.models.prediction import TrainedModel

app, data = typer.Typer(), typer.Typer(help="Look at data.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data, name="data")

_INPUTS = Argument(metavar="PATH...", help="Point or mesh files, or folders of them.")
_Votes = Annotated[int, Option(help="Passes to average, all but the first on a scaled or turned copy.")]
_Up = Annotated[Literal["y", "z"] | None, Option(help="The axis that is up in the files. Default: as in training.")]
_Columns = Annotated[str, Option(metavar="x,y,z,...", help="Names for the columns of files that do not name them.")]
_Extension = Annotated[list[str] | None, Option(metavar=".EXT", help="Read such files as text. May be repeated.")]
_ColourDepth = Annotated[int | None, Option(metavar="BITS", help="8, 16, or 1 for fractions. Default: as in training.")]


def _reading(columns: str, extensions: list[str] | None, **others: Any) -> dict[str, Any]:
    """Return the options on how to read files as the Python calls take them."""
    names = [name.strip() for name in columns.split(",") if columns]
    return {"columns": names, "extensions": extensions or (), **others}


def _described(source: str) -> "TrainedModel":
    """Load a model, and say on standard error how it reads files."""
    with long_lived_objects():
        from pointsea.data.summary import reading_lines
        from pointsea.models.ensemble import Ensemble
        from pointsea.models.model_file import load_model

        model = load_model(source)
    lines = reading_lines(model.about, model.about.inputs or ())
    kind = f"An ensemble of {len(model.members)} models" if isinstance(model, Ensemble) else "A model"
    print(f"{kind} for {model.settings.task}, trained on {model.dataset}", *lines, sep="\n", file=sys.stderr)
    return model


@data.command()
def inspect(
    path: Annotated[str, Argument(help="A point or mesh file, a dataset's folder, or a generated dataset's name.")],
    dataset: Annotated[str | None, Option(help="Read the folder as this built-in dataset.")] = None,
    draw: Annotated[str | None, Option(metavar="FILE.png", help="Also draw some samples.")] = None,
    columns: _Columns = "",
    extension: _Extension = None,
    as_json: opt.Json = False,
) -> None:
    """Show what was understood of a file or a folder."""
    from pointsea.cli import show

    facts = api.inspect(path, dataset=dataset, draw=draw, **_reading(columns, extension))
    if as_json:
        print(json.dumps(facts))
    else:
        show.inspection(facts)


@app.command()
def evaluate(
    model: opt.ModelPath,
    dataset: Annotated[str | None, Option(help="Default: the one it was trained on.")] = None,
    data: Annotated[str | None, Option(metavar="PATH", help="The dataset's folder.")] = None,
    split: Annotated[Literal["train", "val", "test", "all"] | None, Option(help="Default: test, or else val.")] = None,
    votes: Annotated[int | None, Option(help="Default: the model's retrain.votes.")] = None,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
    as_json: opt.Json = False,
) -> None:
    """Score a trained model: plainly, with voting, and on corrupted clouds."""
    from pointsea.cli import show

    result = api.evaluate(model, dataset=dataset, data=data, split=split, votes=votes, device=device, threads=threads)
    if as_json:
        print(json.dumps(result))
    else:
        show.evaluation(result)


@app.command()
def predict(
    model: opt.ModelPath,
    inputs: Annotated[list[str] | None, _INPUTS] = None,
    file_list: Annotated[
        str | None, Option("--list", metavar="FILE", help="Also label the files that this one names, one a line.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="PATH", help="A folder, or a .ply, .las, .laz, .parquet or .csv.")
    ] = None,
    format: Annotated[
        Literal["ply", "las", "laz", "parquet"] | None,
        Option(help="Of per-point results. Default: LAS for LAS, or PLY."),
    ] = None,
    category: Annotated[str | None, Option(help="For parts. Default: from the name of each file's folder.")] = None,
    votes: _Votes = 1,
    probabilities: Annotated[bool, Option("--probabilities", help="Add every class's probability.")] = False,
    up: _Up = None,
    columns: _Columns = "",
    extension: _Extension = None,
    colour_depth: _ColourDepth = None,
    asprs: Annotated[
        bool | None,
        Option(help="Fill an unclassified LAS file's classification. Default: if the model learned that field."),
    ] = None,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
    as_json: opt.Json = False,
) -> None:
    """Label files or folders with a trained model."""
    from pointsea.cli import show

    options = _reading(columns, extension, colour_depth=colour_depth, up=up, votes=votes, asprs=asprs)
    options |= {"file_list": file_list, "format": format, "category": category, "probabilities": probabilities}
    table = api.predict(_described(model), inputs or (), out, device=device, threads=threads, **options)
    if as_json:
        print(json.dumps({"files": json.loads(table.to_json(orient="records"))}))
    else:
        show.predictions(table, out)


@app.command()
def embed(
    model: opt.ModelPath,
    inputs: Annotated[list[str], _INPUTS],
    out: Annotated[str, Option(metavar="FILE", help="A .parquet or .npz file.")],
    votes: _Votes = 1,
    up: _Up = None,
    columns: _Columns = "",
    extension: _Extension = None,
    colour_depth: _ColourDepth = None,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
) -> None:
    """Write a retrieval vector for each file."""
    options = _reading(columns, extension, colour_depth=colour_depth, up=up, votes=votes)
    table = api.embed(_described(model), inputs, out, device=device, threads=threads, **options)
    print(f"Wrote {len(table)} vectors of {len(table['vector'][0])} to {out}")


@app.command()
def onnx(model: opt.ModelPath, out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")]) -> None:
    """Export a trained model to ONNX."""
    api.onnx(model, out)
    print(f"Wrote {out}")

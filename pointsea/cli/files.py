"""The commands that look at files, and use a trained model on them."""

import json
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pointsea import api
from pointsea.cli import options as opt

app, data = typer.Typer(), typer.Typer(help="Look at data.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data, name="data")

_Inputs = Annotated[list[str], Argument(metavar="PATH...", help="Point or mesh files, or folders of them.")]
_Votes = Annotated[int, Option(help="Passes to average, all but the first on a scaled or turned copy.")]
_Up = Annotated[Literal["y", "z"] | None, Option(help="The axis that is up in the files. Default: as in training.")]


@data.command()
def inspect(
    path: Annotated[str, Argument(help="A point or mesh file, a dataset's folder, or a generated dataset's name.")],
    dataset: Annotated[str | None, Option(help="Read the folder as this built-in dataset.")] = None,
    draw: Annotated[str | None, Option(metavar="FILE.png", help="Also draw some samples.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Show what was understood of a file or a folder."""
    from pointsea.cli import show

    facts = api.inspect(path, dataset=dataset, draw=draw)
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
    """Score a trained model: plainly, with voting, and on damaged clouds."""
    from pointsea.cli import show

    result = api.evaluate(model, dataset=dataset, data=data, split=split, votes=votes, device=device, threads=threads)
    if as_json:
        print(json.dumps(result))
    else:
        show.evaluation(result)


@app.command()
def predict(
    model: opt.ModelPath,
    inputs: _Inputs,
    out: Annotated[
        str | None, Option(metavar="PATH", help="A folder, or a .ply, .las, .laz, .parquet or .csv.")
    ] = None,
    format: Annotated[
        Literal["ply", "las", "laz", "parquet"] | None,
        Option(help="Of per-point results. Default: LAS for LAS, or PLY."),
    ] = None,
    category: Annotated[str | None, Option(help="For parts. Default: from the name of each file's folder.")] = None,
    votes: _Votes = 1,
    up: _Up = None,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
    as_json: opt.Json = False,
) -> None:
    """Label files or folders with a trained model."""
    from pointsea.cli import show

    options = {"format": format, "category": category, "votes": votes, "up": up, "device": device, "threads": threads}
    table = api.predict(model, inputs, out, **options)  # type: ignore[arg-type]
    if as_json:
        print(json.dumps({"files": json.loads(table.to_json(orient="records"))}))
    else:
        show.predictions(table, out)


@app.command()
def embed(
    model: opt.ModelPath,
    inputs: _Inputs,
    out: Annotated[str, Option(metavar="FILE", help="A .parquet or .npz file.")],
    votes: _Votes = 1,
    up: _Up = None,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
) -> None:
    """Write a retrieval vector for each file."""
    table = api.embed(model, inputs, out, votes=votes, up=up, device=device, threads=threads)
    print(f"Wrote {len(table)} vectors of {len(table['vector'][0])} to {out}")


@app.command()
def onnx(model: opt.ModelPath, out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")]) -> None:
    """Export a trained model to ONNX."""
    api.onnx(model, out)
    print(f"Wrote {out}")

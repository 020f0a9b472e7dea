"""Defines the commands. The exit status is 0 if all that was asked for finished, 2 for bad input, and otherwise 1."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from pointsea import __version__, api
from pointsea.cli import files, show
from pointsea.cli import options as opt
from pointsea.process import keep_freed_memory

_INTERRUPTED = 130  # Typer's exit status after Ctrl-C

app = typer.Typer(
    help="Search for point-cloud networks, train them, and compare the results in tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _options(assignments: list[str] | None, **others: Any) -> dict[str, Any]:
    """Return the keywords for a call in `api`, with the `--set` options read into its `overrides`."""
    return {"overrides": opt.overrides(assignments), **others}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pointsea {__version__}")
        raise typer.Exit


@app.callback()
def _(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def auto(
    dataset: opt.Dataset,
    minutes: Annotated[float, Option(metavar="N", help="Take this long in all, also if it is stopped and continued.")],
    out: opt.Out,
    data: opt.Data = None,
    assignments: opt.Set = None,
    seed: opt.Seed = 0,
    address: opt.Address = None,
    quiet: opt.Quiet = False,
) -> None:
    """Find and train the best network that the time allows.

    It writes a sweep's spec to DIR/auto.yaml and runs it, and leaves DIR/model.safetensors. A setting that --set
    fixes is not explored. If it is stopped, the same command continues it.
    """
    options = _options(assignments, data=data, seed=seed, address=address, quiet=quiet)
    show.ending(api.auto(dataset, out, minutes=minutes, **options))


@app.command()
def sweep(
    spec: opt.SpecName,
    out: Annotated[str | None, Option(metavar="DIR", help="Write to this path or URL instead of runs/NAME.")] = None,
    data: opt.Data = None,
    assignments: opt.Set = None,
    address: opt.Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the trials and estimate their time.")] = False,
    quiet: opt.Quiet = False,
) -> None:
    """Run the trials of a spec, and write their tables.

    If the sweep is stopped, the same command continues it.
    """
    options = _options(assignments, data=data)
    if dry_run:
        show.dry_run(api.dry_run(spec, **options))
    else:
        show.ending(api.sweep(spec, out or f"runs/{Path(spec).stem}", address=address, quiet=quiet, **options))


@app.command()
def resume(
    folder: opt.Folder,
    samples: Annotated[int | None, Option(metavar="N", help="Extend the sweep to N configs in all.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run failed trials again.")] = False,
    data: opt.Data = None,
    assignments: opt.Set = None,
    address: opt.Address = None,
    quiet: opt.Quiet = False,
) -> None:
    """Continue or extend a sweep from its folder."""
    options = _options(assignments, data=data, address=address, quiet=quiet)
    show.ending(api.resume(folder, samples=samples, retry_failed=retry_failed, **options))


@app.command()
def status(folder: opt.Folder, as_json: opt.Json = False) -> None:
    """Show how far a sweep has come, and its best configs."""
    now = api.status(folder)
    if as_json:
        fields = "name", "folder", "driver_running", "counts", "running", "best_model"
        print(json.dumps({field: getattr(now, field) for field in fields}))
    else:
        show.status(now)


@app.command()
def doctor(
    spec: opt.SpecName = "quickstart",
    out: Annotated[str | None, Option(metavar="DIR", help="Check that every node can use this folder.")] = None,
    data: opt.Data = None,
    assignments: opt.Set = None,
    address: opt.Address = None,
) -> None:
    """Check that every node can run a sweep.

    The checks cover the device, the kernels, the data, the sweep folder and the largest training steps.
    """
    show.findings(api.doctor(spec, out=out, data=data, overrides=opt.overrides(assignments), address=address))


@app.command()
def export(
    folders: opt.Folders,
    out: opt.Out,
    split: opt.TableSplit = "test",
    metrics: opt.Metrics = None,
    published: opt.Published = False,
    optuna: Annotated[bool, Option("--optuna", help="Also write optuna.db, for optuna-dashboard.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write TensorBoard logs.")] = False,
) -> None:
    """Write the tables of sweeps to a folder.

    Every table is written as Parquet, and the ablations also as Markdown, LaTeX and CSV.
    """
    tables = api.export(
        folders, out, split=split, metrics=metrics or (), published=published, optuna=optuna, tensorboard=tensorboard
    )
    print(f"Wrote {len(tables['trials'])} trials to {out}: {', '.join(tables)} as Parquet; ablations.md, .tex, .csv")


@app.command()
def report(
    folders: opt.Folders,
    out: Annotated[str, Option(metavar="FILE.html", help="Write the page to this file.")],
    split: opt.TableSplit = "test",
    metrics: opt.Metrics = None,
    published: opt.Published = False,
    svg: Annotated[str | None, Option(metavar="DIR", help="Also write each drawing to this folder.")] = None,
) -> None:
    """Write the tables and plots of sweeps as one HTML page."""
    api.report(folders, out, split=split, metrics=metrics or (), published=published, svg=svg)
    print(f"Wrote {out}")


@app.command()
def search(
    out: opt.Out,
    dataset: opt.Dataset = "shapes",
    data: opt.Data = None,
    preset: opt.Preset = None,
    assignments: opt.Set = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
    quiet: opt.Quiet = False,
) -> None:
    """Search for one architecture, without Ray.

    The result is a genotype: a JSON file that describes the architecture, and that `train` takes.
    """
    options = _options(assignments, data=data, preset=preset, seed=seed, device=device, threads=threads, quiet=quiet)
    print(f"{json.dumps(api.search(dataset, out, **options))}\nGenotype: {out.rstrip('/')}/genotype.json")


@app.command()
def train(
    out: opt.Out,
    dataset: opt.Dataset = "shapes",
    genotype: Annotated[
        str | None,
        Option(
            help="Skip the search and train this: a name such as dgcnn, random, a file, a model, a trial or a sweep."
        ),
    ] = None,
    minutes: opt.Minutes = None,
    data: opt.Data = None,
    preset: opt.Preset = None,
    assignments: opt.Set = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
    quiet: opt.Quiet = False,
) -> None:
    """Train one network, without Ray.

    It starts from scratch, or with --set retrain.init=MODEL from a trained model's weights.
    """
    options = _options(assignments, data=data, preset=preset, seed=seed, device=device, threads=threads, quiet=quiet)
    show.ending(api.train(dataset, out, genotype=genotype, minutes=minutes, **options))


@app.command()
def retrain(
    folder: Annotated[str, Argument(metavar="SWEEP", help="The folder of a sweep.")],
    out: opt.Out,
    config: Annotated[int | None, Option(metavar="N", help="Retrain this config instead of the best.")] = None,
    minutes: opt.Minutes = None,
    assignments: opt.Set = None,
    dataset: Annotated[str | None, Option(help="Use this of the sweep's datasets instead of the first.")] = None,
    data: opt.Data = None,
    seed: Annotated[int | None, Option(help="Use this seed instead of the sweep's first.")] = None,
    device: opt.Device = "auto",
    threads: opt.Threads = None,
    quiet: opt.Quiet = False,
) -> None:
    """Train a sweep's best config again, for longer, without Ray.

    It gets four times its epochs, unless --minutes or --set retrain.epochs says otherwise.
    """
    options = _options(assignments, dataset=dataset, data=data, seed=seed, device=device, threads=threads, quiet=quiet)
    show.ending(api.retrain(folder, out, config=config, minutes=minutes, **options))


@app.command()
def bench(
    job: Literal["search", "retrain", "infer"],
    batch: Annotated[int, Option(help="Put this many clouds in a batch.")] = 4,
    threads: opt.Threads = None,
    precision: Annotated[Literal["fp32", "auto"], Option(help="With auto, use bfloat16 if it is fast.")] = "fp32",
    device: opt.Device = "cpu",
    steps: Annotated[int, Option(help="Time this many steps, after one to warm up.")] = 5,
    assignments: opt.Set = None,
    as_json: opt.Json = False,
) -> None:
    """Time one step of a search, a retraining or inference.

    The network has the paper's sizes unless --set changes them.
    """
    options = _options(assignments, batch=batch, threads=threads, precision=precision, device=device, steps=steps)
    timing = api.bench(job, **options)
    peak = timing["peak_bytes"] / 2**20
    text = f"{job}, batch {timing['batch']}: {timing['seconds']:.3f} s a step, peak {peak:.0f} MiB"
    print(json.dumps(timing) if as_json else text)


app.add_typer(files.app)


def main() -> None:
    """Run the command line, and report pointsea's own errors in one line instead of a traceback."""
    keep_freed_memory()
    try:
        app(prog_name="pointsea")
    except SystemExit as ending:
        if ending.code != _INTERRUPTED:
            raise
        print("error: stopped by SIGINT", file=sys.stderr)
        sys.exit(1)
    except Exception as error:
        from pointsea.errors import InputError, PointseaError

        if not isinstance(error, PointseaError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

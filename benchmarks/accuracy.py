"""Measures accuracy for time on real datasets, by running `pointsea train --minutes` as a user would.

    python -m benchmarks.accuracy [--data NAME=FOLDER]... [--only ROW]... [--seeds 0 1] [--minutes 4] [--again]

It makes the runs that docs/accuracy.csv lacks and that it has data for, the shortest first, and appends each to that
file. So it can be stopped at any time, and loses only the run in progress. After each run it draws docs/accuracy.svg
and rewrites the table in docs/results.md. Without `--data` it does only that.

A run's time is that of the whole command, by the clock. Only the preparation of its data, which a machine does once, is
left out. Run it on an idle machine: the column `other_cores` records how much other processes used meanwhile.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
from matplotlib.figure import Figure

import pointsea
from pointsea.analysis.figures import picture
from pointsea.data.sources.cache import load_dataset

ROOT = Path(__file__).parents[1]
SEEDS = 0, 1, 2


class Row(NamedTuple):
    """One dataset and task."""

    title: str
    data: str  # the name of its folder, in `--data`
    dataset: str
    budgets: dict[float, tuple[int, ...]]  # the seeds that are run for each number of minutes
    targets: dict[float, float]  # the score that we aim for in a number of minutes
    settings: tuple[str, ...] = ()
    scale: int = 100  # scores are shown in %, but errors as they are


_INTRA = "metric=f1/aneurysm", "rotation=any", "mirror=true"
_MODELNET40 = "retrain.moments=false"  # they gained nothing on its validation shapes, and take time
_RNA = "stretch=0.2", "retrain.width=48"
ROWS = {
    "parts-subset": Row(
        "ShapeNetPart subset, instance mIoU",
        "shapenetpart-subset",
        "shapenetpart",
        {2: (0,), 4: SEEDS},
        {4: 83.2},
    ),
    "parts": Row("ShapeNetPart, instance mIoU", "shapenetpart", "shapenetpart", {15: (0,), 60: (0,)}, {60: 85.5}),
    "modelnet40": Row(
        "ModelNet40, accuracy",
        "modelnet40",
        "modelnet40",
        {2: (0,), 7: SEEDS, 60: SEEDS},
        {7: 92.2, 60: 93.0},
        ("retrain.refit=true", _MODELNET40),
    ),
    "intra": Row(
        "IntrA, five official folds, aneurysm F1",
        "intra",
        "intra",
        {10: (0,), 50: (0,)},
        {50: 91},
        ("folds=fold", *_INTRA),
    ),
    "intra-patients": Row(
        "IntrA, five folds by patient, aneurysm F1",
        "intra",
        "intra",
        {10: (0,), 50: (0,)},
        {},
        ("folds=5", "group=patient", *_INTRA),
    ),
    "rna": Row("RNA surfaces, accuracy", "rna", "rna", {5: (0,), 20: SEEDS}, {20: 84}, _RNA),
    "lidar": Row(
        "Aerial LiDAR, mIoU",
        "lidar",
        "lidar",
        {2.5: (0,), 10: SEEDS},
        {10: 71},
        ("voxel=0.18", "balance=none", "retrain.refit=true"),
    ),
    # These two are to match the preset cpu in a third of its core-minutes.
    "retrieval": Row(
        "ModelNet40, retrieval mAP",
        "modelnet40",
        "modelnet40",
        {3.4: SEEDS},
        {3.4: 83.4},
        ("task=retrieval", _MODELNET40),
    ),
    "normals": Row(
        "ModelNet10, unoriented error of normals",
        "modelnet10",
        "modelnet10",
        {2.4: SEEDS},
        {2.4: 0.061},
        ("task=normals",),
        scale=1,
    ),
}
SCORES = ["val_score", "test_score", "test_score_voted"]
COLUMNS = ["row", "budget", "seed", "minutes", *SCORES, "params", "epochs"]
COLUMNS += ["own_cores", "other_cores", "date", "commit", "cpu", "command"]
TABLE = re.compile(r"(?<=<!-- benchmarks.accuracy writes this table -->\n).*?(?=<!-- end -->)", re.DOTALL)


def arguments_of(row, minutes, seed, folder, extra):
    """Return the arguments of the `pointsea` command for one run, without its `--out`."""
    options = ["--data", str(folder), "--preset", "fast", "--minutes", f"{minutes:g}", "--seed", str(seed)]
    return ["train", row.dataset, *options, *(word for each in (*row.settings, *extra) for word in ("--set", each))]


def commit():
    """Return the checkout's commit, with a + if the code has been changed since."""

    def git(*words):
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    return git("rev-parse", "--short", "HEAD") + "+" * bool(
        git("status", "--porcelain", "pointsea", "tune", "analysis")
    )


def processor():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def clocks():
    """Return the seconds by the clock, those of this process's children, and those of all processes."""
    children, machine = os.times(), psutil.cpu_times()
    own = children.children_user + children.children_system
    return pd.Series({"clock": time.perf_counter(), "own": own, "all": machine.user + machine.nice + machine.system})


def measure(name, minutes, seed, folder, extra, runs):
    """Make one run in a new folder under `runs`, and return its line of the results."""
    row, now = ROWS[name], datetime.now(UTC)
    out = runs / f"{name}-{minutes:g}min-s{seed}-{now:%Y%m%d-%H%M%S}"  # a resumed run would have no true time
    load_dataset(row.dataset, folder)
    line = {
        "row": name,
        "budget": minutes,
        "seed": seed,
        "date": f"{now:%Y-%m-%d}",
        "commit": commit(),
        "cpu": processor(),
    }
    before = clocks()
    command = [sys.executable, "-m", "pointsea", *arguments_of(row, minutes, seed, folder, extra), "--out", out]
    subprocess.run(command, check=True)
    spent, status = clocks() - before, pointsea.status(out)
    line |= {
        "minutes": round(spent["clock"] / 60, 2),
        "own_cores": round(spent["own"] / spent["clock"], 2),
        "other_cores": round(max(0, spent["all"] - spent["own"]) / spent["clock"], 2),
        "epochs": status.trials["retrain.epochs"].iloc[0],
        "params": round(status.configs["params"].item()),
        "command": shlex.join(["pointsea", *arguments_of(row, minutes, seed, row.data.upper(), extra)]),
    }
    return line | status.configs[SCORES].astype(float).iloc[0].round(5).to_dict()


def read_runs(file):
    """Return the recorded runs. Of those with the same row, budget and seed, only the last counts."""
    runs = pd.read_csv(file) if file.exists() else pd.DataFrame(columns=COLUMNS)
    return runs.drop_duplicates(["row", "budget", "seed"], keep="last")


def summarised(scores, scale):
    """Return the mean of some scores as text, with their standard deviation if there are several."""
    scores, digits = scale * scores.dropna(), 1 if scale == 100 else 3
    spread = f" ± {scores.std():.{digits}f}" if len(scores) > 1 else ""
    return f"{scores.mean():.{digits}f}{spread}" if len(scores) else ""


def table(runs):
    """Return a Markdown table with a line for each budget that has been run or has a target."""
    lines = [
        "| Data and score | `--set` | `--minutes` | Took | Seeds | Validation | Test | Test with votes | Target |",
        "|---" * 9 + "|",
    ]
    for name, row in ROWS.items():
        of_row = runs[runs["row"] == name]
        for number, budget in enumerate(sorted({*of_row["budget"], *row.targets})):
            made = of_row[of_row["budget"] == budget]
            took = f"{made['minutes'].mean():.1f}" if len(made) else "not run"
            scores = [summarised(made[column], row.scale) for column in SCORES]
            heading = ["", ""] if number else [row.title, " ".join(f"`{each}`" for each in row.settings)]
            cells = [*heading, f"{budget:g}", took, len(made), *scores, row.targets.get(budget, "")]
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


@picture
def plot(runs):
    """Draw a panel for each row that has runs, with each run, the means over seeds, and the targets."""
    names = [name for name in ROWS if name in set(runs["row"])]
    across, down = min(3, len(names)), -(-len(names) // 3)
    figure = Figure((3.2 * across, 2.4 * down + 0.4), layout="constrained")
    legend = {}
    for number, name in enumerate(names, start=1):
        row, made, axes = ROWS[name], runs[runs["row"] == name], figure.add_subplot(down, across, number)
        for column, label, colour in (("test_score", "test", "C0"), ("test_score_voted", "test with votes", "C1")):
            means = made.groupby("budget")[["minutes", column]].mean()
            (legend[label],) = axes.plot(means["minutes"], row.scale * means[column], "o-", color=colour, markersize=4)
            axes.plot(made["minutes"], row.scale * made[column], ".", color=colour, alpha=0.4)
        (legend["target"],) = axes.plot(list(row.targets), list(row.targets.values()), "kx")
        ticks = sorted({*made["budget"], *row.targets})
        axes.set(
            title=row.title, xscale="log", xlabel="minutes, search included", xlim=(ticks[0] / 1.5, ticks[-1] * 1.5)
        )
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=3, frameon=False)
    return "Score against time", figure


def publish(docs):
    """Draw the plot of the runs recorded in the folder `docs`, put their table into its results.md, and return it."""
    runs, page = read_runs(docs / "accuracy.csv"), docs / "results.md"
    text = table(runs)
    if len(runs):
        title, svg = plot(runs)
        (docs / "accuracy.svg").write_text(svg)
        text += f"\n![{title}](accuracy.svg)\n"
    if page.exists():
        page.write_text(TABLE.sub(lambda _: f"\n{text}\n", page.read_text()))
    return text


def wanted_runs(arguments, folders):
    """Return the minutes, the seed and the row's name of each run to make, the shortest first."""
    recorded = set(read_runs(arguments.docs / "accuracy.csv")[["budget", "seed", "row"]].itertuples(index=False))
    wanted = set()
    for name in (name for name in arguments.only or ROWS if ROWS[name].data in folders):
        for minutes in arguments.minutes or ROWS[name].budgets:
            wanted |= {(minutes, seed, name) for seed in arguments.seeds or ROWS[name].budgets.get(minutes, (0,))}
    return sorted(wanted if arguments.again else wanted - recorded)


def main():
    names = sorted({row.data for row in ROWS.values()})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", action="append", default=[], metavar="NAME=FOLDER", help=", ".join(names))
    parser.add_argument("--only", action="append", choices=ROWS, help="a row to run")
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of each row's own")
    parser.add_argument("--minutes", type=float, nargs="+", help="in place of each row's own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every run")
    parser.add_argument("--again", action="store_true", help="also make the runs that are recorded already")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the folder of the results and the plot")
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"), help="where the runs' folders go")
    arguments = parser.parse_args()
    folders = dict(entry.partition("=")[::2] for entry in arguments.data)
    if wrong := [name for name, folder in folders.items() if name not in names or not folder]:
        parser.error(f"--data {wrong[0]}: give NAME=FOLDER, where NAME is one of {', '.join(names)}")
    arguments.docs.mkdir(parents=True, exist_ok=True)
    file, wanted, failed = arguments.docs / "accuracy.csv", wanted_runs(arguments, folders), []
    print(f"{len(wanted)} runs to make, in {sum(minutes for minutes, *_ in wanted):g} minutes", flush=True)
    for minutes, seed, name in wanted:
        print(description := f"{name} for {minutes:g} minutes with seed {seed}", flush=True)
        try:
            line = measure(name, minutes, seed, folders[ROWS[name].data], arguments.set, arguments.runs)
        except subprocess.CalledProcessError:  # the command has said why, and the other runs may still work
            failed.append(description)
            continue
        pd.DataFrame([line], columns=COLUMNS).to_csv(file, mode="a", header=not file.exists(), index=False)
        publish(arguments.docs)
    print(publish(arguments.docs))
    if failed:
        sys.exit(f"These runs failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()

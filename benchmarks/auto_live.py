"""Compares `pointsea auto` with its rivals on one dataset, each given the same minutes. Run it on a quiet machine.

    python -m benchmarks.auto_live DATASET --data FOLDER --out DIR [--minutes 20] [--seeds 3] [--arms ...] [--set K=V]

The arms are `auto`; `fast`, which trains that preset for the whole time; `random`, which draws from auto's space,
trains each config to the top rung and gives its winner the same final training; and `latency`, which is auto with a
limit of half the latency that `fast` had with that seed. Finished runs are kept, so the same command goes on after an
interruption. A run that was cut off is resumed, and its time is then not reported.
"""

import argparse
import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import fmean

import pointsea
from pointsea.analysis.stats import paired
from pointsea.records.store import Store
from pointsea.records.sweep import read_manifest

ARMS = ("fast", "auto", "random", "latency")  # `random` reads the spec of `auto`, and `latency` the result of `fast`
NEEDS = {"random": "auto", "latency": "fast"}
COMPARISONS = (("auto", "fast"), ("auto", "random"), ("latency", "fast"))


def command_of(arm, seed, arguments, results):
    """Return the command line of one arm, without the options that all share."""
    if arm == "fast":
        return ["train", "--preset=fast"]
    if arm == "random":
        rungs = read_manifest(Store(arguments.out / f"auto-{seed}")).spec["halving"]["seconds"]
        return ["auto", "--set=sampler=random", "--set=try_first=[]", f"--set=halving.seconds=[{rungs[-1]}]"]
    return (
        ["auto", f"--set=limits.latency={results['fast'][seed]['latency'] / 2:.6f}"] if arm == "latency" else ["auto"]
    )


def result_of(command, folder):
    """Run a command into a folder unless its result is known, and return that."""
    store, name = Store(folder.parent), f"{folder.name}.json"
    if content := store.read(name):
        if (result := json.loads(content))["command"] != command:
            sys.exit(f"{folder} was run with other options: use a new --out")
        return result
    is_resumed, started = folder.exists(), time.monotonic()
    subprocess.run([sys.executable, "-m", "pointsea", *command, f"--out={folder}", "--quiet"], stdout=sys.stderr)
    seconds, status = time.monotonic() - started, pointsea.status(folder)
    if status.best_model is None:
        sys.exit(f"{folder} has no model")
    best = status.trials[status.trials["config"] == status.configs.loc[status.configs["best"], "config"].item()]
    result = {name: float(best[name].mean()) for name in ("val_score", "test_score", "latency")}
    result |= {"command": command, "configs": len(status.configs), "seconds": None if is_resumed else seconds}
    store.write(name, json.dumps(result).encode())
    return result


def report(results):
    """Print each arm's mean scores, and the differences on test with their 95% intervals over the seeds."""
    print("| Arm | Validation | Test | Latency, ms | Configs | Seconds of each run |\n|---|---|---|---|---|---|")
    for arm, runs in results.items():
        val, test, latency, configs = (
            fmean(run[name] for run in runs.values()) for name in ("val_score", "test_score", "latency", "configs")
        )
        seconds = ", ".join(f"{run['seconds']:.0f}" if run["seconds"] else "resumed" for run in runs.values())
        print(f"| {arm} | {100 * val:.1f} | {100 * test:.1f} | {1000 * latency:.2f} | {configs:.0f} | {seconds} |")
    for pair in (pair for pair in COMPARISONS if set(pair) <= results.keys()):
        gain, _ = paired(*({seed: 100 * run["test_score"] for seed, run in results[arm].items()} for arm in pair))
        interval = "with no interval" if gain.ci_low is None else f"[{gain.ci_low:+.1f}, {gain.ci_high:+.1f}]"
        print(f"{pair[0]} minus {pair[1]}, on test: {gain.mean:+.1f} {interval}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS[:3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every arm")
    arguments = parser.parse_args()
    wanted = {*arguments.arms, *(NEEDS.get(arm) for arm in arguments.arms)}
    results = {arm: {} for arm in ARMS if arm in wanted}
    shared = [arguments.dataset, f"--minutes={arguments.minutes:g}", *(f"--set={each}" for each in arguments.set)]
    shared += [f"--data={arguments.data}"] if arguments.data else []
    for seed, arm in product(range(arguments.seeds), results):
        command = [*command_of(arm, seed, arguments, results), *shared, f"--seed={seed}"]
        results[arm][seed] = result_of(command, arguments.out / f"{arm}-{seed}")
    report(results)


if __name__ == "__main__":
    main()

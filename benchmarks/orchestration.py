"""Measures the time that Ray Tune and Optuna add to trials of about a minute.

    python -m benchmarks.orchestration [--rounds 2]

Every core runs `rounds` trials through `pointsea sweep`, then the same trials in one bare process a core.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import helpers

BARE = """
import json, sys
from pathlib import Path
from tests.helpers import run_here
run_here(json.loads(sys.argv[1]), Path(sys.argv[2]))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=30, help="of retraining, to make a trial last a minute")
    parser.add_argument("--quick", action="store_true", help="train on few and small clouds, without voting")
    arguments = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    settings = {"genotype": "fixed"}
    settings |= {"retrain.points": 16, "retrain.subset": 0.1, "retrain.votes": 1} if arguments.quick else {}
    # The rate changes no trial's cost, so all are equally long.
    spec = {"settings": settings | {"retrain.epochs": arguments.epochs}, "resources": {"cpus": 1}}
    spec |= {"space": {"retrain.lr": {"low": 1e-3, "high": 4e-3}}, "samples": arguments.rounds}
    with tempfile.TemporaryDirectory() as scratch:
        briefly = [f"--set={key}={value}" for key, value in (settings | {"retrain.epochs": 1}).items()]
        helpers.cli("train", "--out", f"{scratch}/warm", *briefly)
        file = helpers.write_spec(Path(scratch, "spec.yaml"), spec)
        started = time.perf_counter()
        helpers.cli("sweep", file, "--out", f"{scratch}/ray", "--set", f"samples={cores * arguments.rounds}")
        with_ray, started = time.perf_counter() - started, time.perf_counter()
        bare = [
            subprocess.Popen([sys.executable, "-c", BARE, file.read_text(), f"{scratch}/{core}"])
            for core in range(cores)
        ]
        assert not any(process.wait() for process in bare)
        without = time.perf_counter() - started
        # From a lane's first finished trial to its last: the cost of each further trial, without start-up.
        each = [
            (sum(ends[-cores:]) - sum(ends[:cores])) / cores / (arguments.rounds - 1)
            for ends in (
                sorted(model.stat().st_mtime for model in Path(scratch).glob(f"{pattern}/trials/*/*/model.safetensors"))
                for pattern in ("ray", "[0-9]*")
            )
        ]
    print(f"each trial: {each[0]:.1f} s against {each[1]:.1f} s bare ({each[0] / each[1] - 1:+.1%})")
    print(f"whole command: {with_ray:.1f} s against {without:.1f} s bare ({with_ray - without:+.1f} s)")


if __name__ == "__main__":
    main()

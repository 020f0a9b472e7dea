"""Times a training step of PIDS with the fused CPU kernels and in plain PyTorch, in alternating processes.

    python -m benchmarks.pids MODELNET10 [--rounds 3]

Both forms share the fast subsampling and neighbour search. A step's memory is the process's peak, less what it held
before its first full step.
"""

import argparse
import json
import sys
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.yardstick import measure
from pointsea.data.sources.cache import load_dataset
from pointsea.diagnostics.step_timing import make_step
from pointsea.ops.clock import median_seconds
from pointsea.spaces.pids.geometry import Pyramid
from pointsea.spaces.pids.space import PIDS
from pointsea.training.machine import prepare_process
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from tests.helpers import plain_pids

CASES = {
    "pids-second-order, 16 x 1,024": {"genotype": "pids-second-order"},
    "pids-modelnet40 x 1.25, 16 x 1,024": {"genotype": "pids-modelnet40", "retrain.multiplier": 1.25},
    "random, 32 x 256": {"genotype": "random", "retrain.points": 256, "retrain.batch": 32},
    "pids-semantickitti on normals, 8 x 1,024": {
        "genotype": "pids-semantickitti",
        "task": "normals",
        "retrain.batch": 8,
        "retrain.embedding": 64,
    },
}


def memory(field):
    """Return one of this process's memory figures, in MiB."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def one(folder, case, form):
    """Measure one case in one form, `plain` or `fused`, and print the figures as JSON."""
    prepare_process(2)
    flat = PIDS.presets["paper"] | {"method": "pids", "retrain.points": 1024} | CASES[case]
    settings, small = (
        PIDS.settings.from_flat(flat | size) for size in ({}, {"retrain.points": 32, "retrain.batch": 2})
    )
    problem = Problem.of(settings, "", load_dataset("modelnet10", folder), torch.device("cpu"))
    genotype = PIDS.named_genotypes.get(settings.genotype) or PIDS.random_genotype(settings, problem)
    with plain_pids() if form == "plain" else nullcontext():
        make_step("retrain", small, genotype, problem)()  # loads the kernels
        learner = Retraining(settings, genotype, problem, "")
        network, clouds = learner.model.network, learner.batches.micro_batches(0, 0)[0]
        around = Pyramid(clouds, network.cell.item(), network.caps.tolist()).around(0, 0)
        float(np.sum(problem.dataset.points))  # so that the mapped data is resident before, not during
        before, steps = memory("VmRSS"), cycle(range(learner.steps_per_epoch))
        seconds = median_seconds(lambda: learner.step(0, next(steps)), 9, problem.device)
    neighbours, peak = around.pair_count() / len(around.queries), memory("VmHWM")
    print(json.dumps({"seconds": seconds, "step": peak - before, "peak": peak, "neighbours": neighbours}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modelnet10")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="only the smallest cases")
    arguments = parser.parse_args()
    load_dataset("modelnet10", arguments.modelnet10)
    print("| Network, clouds x points | Neighbours | Plain | Fused | Speed-up | Step's MiB | Process's MiB |")
    print("|---" * 7 + "|")
    for case in list(CASES)[: 1 if arguments.quick else None]:
        command = "-m", "benchmarks.pids", "--one", arguments.modelnet10, case
        rounds = [[measure(*command, form) for form in ("plain", "fused")] for _ in range(arguments.rounds)]
        slow, fast = ({key: median(run[key] for run in side) for key in side[0]} for side in zip(*rounds, strict=True))
        times = f"{slow['seconds']:.3f} s | {fast['seconds']:.3f} s | {slow['seconds'] / fast['seconds']:.1f}x"
        sizes = " | ".join(f"{slow[key]:,.0f} to {fast[key]:,.0f}" for key in ("step", "peak"))
        print(f"| {case} | {fast['neighbours']:.0f} | {times} | {sizes} |", flush=True)


if __name__ == "__main__":
    one(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main()

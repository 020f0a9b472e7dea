"""Times what a sweep from Python adds, and measures how much a machine's load moves the recorded latency.

    python -m benchmarks.from_python [--clouds 10000] [--rounds 20] [--quick]

The clouds are synthetic. The load is one process for each core and two more, each of which multiplies matrices.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch

from pointsea.analysis.tensorboard import event_file
from pointsea.api.sweeps import plan
from pointsea.data.clouds import Clouds
from pointsea.data.sources.cache import load_dataset
from pointsea.data.sources.stored_clouds import cached_clouds, fetch_clouds, store_clouds
from pointsea.diagnostics.step_timing import random_problem
from pointsea.ops.clock import median_seconds
from pointsea.records.schema import Epoch
from pointsea.records.store import Store
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training.cost import cost_cloud, measure_latency
from pointsea.training.retrain import Retraining
from pointsea.tune.spec_file import read_spec

CPU = torch.device("cpu")
LOAD = "import numpy as np\nx = np.ones((1500, 1500))\nprint(flush=True)\nwhile True: x @ x"


@contextmanager
def timed(what):
    started, used = time.perf_counter(), time.process_time()
    yield
    print(f"{what}: {time.perf_counter() - started:.3f} s ({time.process_time() - used:.3f} s of CPU)", flush=True)


def time_clouds(count, scratch):
    """Time each step from an array to a node's cache. What it adds to this machine's cache is deleted again."""
    points, sweep = np.random.default_rng().random((count, 1024, 3), np.float32), Store(scratch)
    with timed(f"Clouds, {count:,} of 1,024 points"):
        clouds = Clouds(points, np.arange(count) % 4)
    with timed("  preparing them"):
        dataset = load_dataset("mine", clouds.location)
    data = plan({"datasets": ["mine"], "preset": "tiny"}, clouds, None).data
    with timed("  copying them into a sweep"):
        store_clouds(sweep, data)
    shutil.rmtree(cached_clouds(clouds.location))
    with timed("  fetching them to a node"):
        fetch_clouds(sweep, data)
    shutil.rmtree(cached_clouds(clouds.location))
    shutil.rmtree(dataset.prepared)


def time_curves(count, scratch):
    epochs = [Epoch(epoch=number + 1, loss=1 / (number + 1), seconds=1, val_score=0.5) for number in range(count)]
    with timed("Live curves, the first epoch"):
        Store(scratch).extend("events", event_file("retrain", epochs[:1]))
    with timed(f"  all of {count} epochs, one at a time"):
        for number in range(count):
            Store(scratch).extend("events", event_file("retrain", epochs[: number + 1]))


@contextmanager
def busy(count):
    """Run `count` busy processes during the block."""
    with ExitStack() as stack:
        for _ in range(count):
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", LOAD], env=environment, stdout=-1))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


@torch.no_grad()
def compare_latencies(rounds, loads):
    """Print the range of one network's latency, as trials record it and by the median of nine passes on the clock."""
    settings = read_spec({"preset": "cpu"}).spec.resolve({})
    retraining = Retraining(
        settings, POINTSEANET.named_genotypes["fixed"], random_problem(settings, "retrain", CPU), ""
    )
    model, cloud = retraining.model.eval(), cost_cloud(retraining.framing)
    ways = {
        "recorded": lambda: measure_latency(model, cloud),
        "clock": lambda: median_seconds(lambda: model(cloud), 9, CPU),
    }
    model(cloud)
    for load in loads:
        with busy(load):
            timings = 1e3 * np.array([[measure() for measure in ways.values()] for _ in range(rounds)])
        for way, (least, median, most) in zip(ways, np.quantile(timings, [0, 0.5, 1], axis=0).T, strict=True):
            print(
                f"Latency beside {load} busy processes, {way}: median {median:.2f} ms, from {least:.2f} to {most:.2f}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clouds", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        time_clouds(40 if arguments.quick else arguments.clouds, Path(scratch))
        time_curves(10 if arguments.quick else 250, Path(scratch))
    torch.set_num_threads(1)
    compare_latencies(*((1, [1]) if arguments.quick else (arguments.rounds, [0, os.cpu_count() + 2])))


if __name__ == "__main__":
    main()

"""Times the driver's decisions in a sweep with successive halving, by the number of configs that it has tried.

    python -m benchmarks.halving [--configs 30 300]

The results of the configs are made up, and nothing is trained.
"""

import argparse
import tempfile
import time
from pathlib import Path

from pointsea.records.attempt import Attempt
from pointsea.records.schema import Run, Rung
from pointsea.records.sweep import trial_folder
from tests import helpers

SPACE = {"retrain.lr": {"low": 1e-3, "high": 0.1, "log": True}, "retrain.dropout": {"low": 0, "high": 0.9}}
SPACE |= {"retrain.k": [3, 4, 5], "retrain.width": [16, 32, 64]}


def pause(store, job):
    rung = Rung(steps=1, seconds=1, val_score=job.settings["retrain.dropout"], val_loss=job.settings["retrain.lr"])
    Attempt(store, trial_folder(job.id), Run(state="paused", trial=job.id, rungs=[rung] * len(job.leg.lengths)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", type=int, nargs="+", default=[30, 300])
    sizes = sorted(parser.parse_args().configs)
    with tempfile.TemporaryDirectory() as scratch:
        keys = {"space": SPACE, "halving": {"seconds": [1, 3, 9], "final_share": 0.5}, "total_minutes": 10**6}
        spec = helpers.tiny_spec(helpers.write_hdf5(Path(scratch, "clouds")), {"genotype": "fixed"}, **keys)
        with helpers.scheduled(spec | {"samples": sizes[-1] + 1}, Path(scratch, "sweep")) as schedule:
            for size in sizes:
                seconds = []
                while len(schedule.sweep.configs) < size:
                    started = time.process_time()
                    job = schedule.next_job(slots=1)
                    seconds.append(time.process_time() - started)
                    pause(schedule.sweep.store, job)
                    schedule.on_exit(job.id)
                print(f"{size} configs: {1000 * sum(seconds[-10:]) / len(seconds[-10:]):.0f} ms of CPU time a decision")


if __name__ == "__main__":
    main()

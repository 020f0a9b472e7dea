"""Times the commands that read a large cross-validation, with each class's scores and each cloud's prediction.

    python -m benchmarks.fold_tables [--trials 300 3000] [--clouds 400]

The sweep's records are made up: three folds for each config, and three classes. Each time is given by the clock, with
the CPU time in brackets.
"""

import argparse
from unittest import mock

from benchmarks.large_folders import print_table, timed
from tests import helpers
from tests.analysis.made_up import make_up, write_table


def time_folder(scratch, trials, clouds):
    keys = {"space": {"retrain.epochs": {"low": 1, "high": trials // 3}}, "sampler": "grid"}
    with mock.patch("os.fsync"):
        folder = make_up(write_table(scratch / "data"), scratch / "sweep", clouds, **keys).folder
    yield timed(helpers.cli, "status", folder)
    yield timed(helpers.cli, "export", folder, "--out", scratch / "tables")
    yield timed(helpers.cli, "report", folder, "--out", scratch / "report.html")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="*", default=[300, 3000], help="the sizes of the folders")
    parser.add_argument(
        "--clouds", type=int, default=400, help="in each fold's validation split, and in its test split"
    )
    arguments = parser.parse_args()
    commands = ["Trials", "status", "export", "report"]
    print_table(commands, arguments.trials, lambda scratch, trials: time_folder(scratch, trials, arguments.clouds))


if __name__ == "__main__":
    main()

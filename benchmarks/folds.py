"""Times reading a label table, and making folds by group, on synthetic folders of several sizes.

    python -m benchmarks.folds [--files 2000 20000] [--folds 5]

Each patient has 20 small clouds, and a sixth of the clouds are of the rarer class. Times are CPU seconds.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.large_folders import print_table
from pointsea.data.folds import CrossValidation
from pointsea.data.prepare import spread_order
from pointsea.data.sources.cache import load_dataset


def write_folder(folder: Path, files: int) -> Path:
    random, rows = np.random.default_rng(0), ["file,class,patient"]
    (folder / "clouds").mkdir(parents=True)
    for number in range(files):
        np.save(folder / "clouds" / f"scan{number}", random.normal(size=(64, 3)))
        rows.append(f"clouds/scan{number}.npy,{'rare' if random.random() < 1 / 6 else 'usual'},P{number // 20}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def measure(scratch: Path, files: int, count: int) -> Iterator[str]:
    folder, times = write_folder(scratch / "data", files), [time.process_time()]
    for _ in ("prepared", "from the cache"):
        dataset = load_dataset("mine", folder)
        times.append(time.process_time())
    folds = CrossValidation(dataset, count, "patient")
    for label in folds.held_out:
        folds.fold(label)
    return (f"{seconds:.2f} s" for seconds in np.diff([*times, time.process_time()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[2000, 20_000], help="the sizes of the folders")
    parser.add_argument("--folds", type=int, default=5)
    arguments = parser.parse_args()
    spread_order(np.eye(3, dtype=np.float32))  # loads torch and the sampling kernel, which is not what is timed
    header = ["Files", "Preparing", "Opening again", f"{arguments.folds} folds"]
    print_table(header, arguments.files, lambda scratch, files: measure(scratch, files, arguments.folds))


if __name__ == "__main__":
    main()

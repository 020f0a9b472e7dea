"""Times the ways of going on from a result and of using a loaded model, on the generated dataset `shapes`.

    python -m benchmarks.going_on [--quick]

It prints CPU seconds on one thread, except for `--minutes`, whose promise is about the clock.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pointsea


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def time_training(folder: Path, common: dict[str, Any]) -> None:
    """Train a model, and then go on from it in each way for as many epochs."""

    def train(name: str, **overrides: Any) -> None:
        pointsea.train("shapes", folder / name, overrides={"retrain.epochs": 1} | overrides, **common)

    train("first", genotype="fixed")  # this also prepares the data and the kernels
    init = {"retrain.init": folder / "first"}
    jobs = {
        "train, with a run's genotype": lambda: train("scratch", genotype=folder / "first"),
        "fine-tune": lambda: train("tuned", **init),
        "fine-tune, frozen": lambda: train("frozen", **init, **{"retrain.freeze": True}),
        "retrain": lambda: pointsea.retrain(
            folder / "first", folder / "again", overrides={"retrain.epochs": 1}, quiet=True
        ),
        "train two folds": lambda: train("folds", genotype="fixed", folds=2),
    }
    for name, job in jobs.items():
        print(f"{name:36} {cpu_seconds(job):8.2f} s for one epoch and the scoring")


def time_using(folder: Path, count: int) -> None:
    """Use the models that `time_training` left on `count` clouds of 1,024 points."""
    model, ensemble = pointsea.load_model(folder / "first"), pointsea.load_model(folder / "folds")
    clouds = np.random.default_rng(0).normal(size=(count, 1024, 3))
    labelled = pointsea.Clouds(clouds, np.resize(model.classes, count), up=model.about.up)
    for number, cloud in enumerate(clouds):
        np.save(folder / f"{number}.npy", cloud)
    (folder / "list.txt").write_text("".join(f"{number}.npy\n" for number in range(count)))
    jobs = {
        "predict, one call for each cloud": lambda: list(map(model.predict, clouds)),
        "predict, one call for all": lambda: model.predict(clouds),
        "predict, with an ensemble of two": lambda: ensemble.predict(clouds),
        "predict a list, with probabilities": lambda: pointsea.predict(
            model, file_list=folder / "list.txt", probabilities=True
        ),
        "prepare": lambda: model.prepare(clouds),
        "evaluate": lambda: pointsea.evaluate(model, data=labelled, votes=1),
    }
    for name, job in jobs.items():
        job()
        print(f"{name:36} {1000 * cpu_seconds(job) / count:8.2f} ms a cloud")
    print(f"{'save':36} {1000 * cpu_seconds(lambda: model.save(folder / 'saved.safetensors')):8.2f} ms")


def time_minutes(folder: Path, common: dict[str, Any], minutes: float, genotype: str | None) -> None:
    """Print how long a run takes that is fitted to some minutes."""
    started = time.monotonic()
    pointsea.train("shapes", folder / f"timed-{genotype}", genotype=genotype, minutes=minutes, **common)
    name = f"--minutes {minutes:g}, {'without' if genotype else 'with'} a search"
    print(f"{name:36} {(time.monotonic() - started) / 60:8.2f} minutes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="use small sizes, and leave --minutes out")
    is_quick = parser.parse_args().quick
    torch.set_num_threads(1)
    common = {"preset": "tiny" if is_quick else "cpu", "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        time_training(Path(folder), common)
        time_using(Path(folder), 16 if is_quick else 512)
        for genotype in () if is_quick else ("fixed", None):
            time_minutes(Path(folder), common, 2, genotype)


if __name__ == "__main__":
    main()

"""Compares fine-tuning a ModelNet40 model with training from scratch, on ten shapes of each of eight other classes.

    python -m benchmarks.fine_tuning MODEL SHAPENETPART OUT

SHAPENETPART is that dataset's HDF5 folder. The classes are those of its categories that ModelNet40 lacks, without mugs,
which are too like its cups. Each seed draws its own ten training shapes a class, and they are written out as a user's
folder would be. Every run has the model's architecture and training settings. Each way of training gets the learning
rate that is best on the validation shapes. If the script is stopped, the same command continues it.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import pointsea
from pointsea.data.dataset import Dataset
from pointsea.data.sources.cache import load_dataset

CLASSES = "bag", "cap", "earphone", "knife", "motorbike", "pistol", "rocket", "skateboard"
SHAPES = 10  # of each class, for training
RATES = 1e-3, 3e-3, 1e-2
LONGER = 4  # as a further control, the best training from scratch is repeated with so many times the epochs


def write_folder(source: Dataset, folder: Path, seed: int) -> Path:
    """Write the classes as .npy files, with all their validation and test shapes and a few training shapes."""
    description = folder / "dataset.yaml"
    if description.exists():  # it is written last
        return folder
    random, names = np.random.default_rng(seed), [name.lower() for name in source.about.classes]
    for (split, samples), name in product(source.splits.items(), CLASSES):
        members = samples[source.labels[samples] == names.index(name)]
        chosen = random.choice(members, min(SHAPES, len(members)), replace=False) if split == "train" else members
        (folder / split / name).mkdir(parents=True, exist_ok=True)
        for sample in chosen:
            np.save(folder / split / name / f"{name}_{sample}.npy", source.xyz(sample))
    description.write_text(f"up: {source.about.up}\n")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("shapenetpart")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    source, seeds = load_dataset("shapenetpart", given.shapenetpart), range(given.seeds)
    folders = [write_folder(source, given.out / f"data-{seed}", seed) for seed in seeds]
    trained = pointsea.load_model(given.model).settings.flat()
    common = {key: value for key, value in trained.items() if key.startswith("retrain.") or key == "augmentation"}
    common |= {"genotype": given.model, "metric": "class_accuracy", "retrain.batch": 16, "retrain.votes": 1}
    ways = {
        "scratch": {},
        "fine-tuned": {"retrain.init": given.model},
        "frozen": {"retrain.init": given.model, "retrain.freeze": True},
    }

    def run(way: str, rate: float, epochs: int) -> pd.DataFrame:
        overrides, trials = common | ways[way] | {"retrain.lr": rate, "retrain.epochs": epochs}, []
        for seed in seeds:
            out = given.out / f"{way}-{epochs}-{rate:g}-s{seed}"
            ended = pointsea.train(
                "other", out, data=folders[seed], overrides=overrides, seed=seed, threads=1, quiet=True
            )
            trials.append(ended.trials)
        table = pd.concat(trials).assign(way=way, rate=rate, epochs=epochs)
        print(f"{way}, {epochs} epochs at {rate:g}: validation {100 * table['val_score'].mean():.1f}", flush=True)
        return table

    best = [max((run(way, rate, given.epochs) for rate in RATES), key=lambda t: t["val_score"].mean()) for way in ways]
    best.append(run("scratch", best[0]["rate"].iloc[0], LONGER * given.epochs))
    print("\nOn the test shapes, in %: the mean of the classes' accuracies, with its deviation over the seeds")
    for table in best:
        scores, first = 100 * table["test_score"], table.iloc[0]
        print(
            f"{first['way']:10} {first['epochs']:4} epochs at {first['rate']:<6g}",
            f"{scores.mean():.1f} ± {scores.std():.1f}  (seeds: {', '.join(f'{score:.1f}' for score in scores)})",
        )


if __name__ == "__main__":
    main()

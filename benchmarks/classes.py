"""Times what the settings for real data add to a training step, and what each class's scores add to scoring.

python -m benchmarks.classes [--quick]
"""

import argparse
from functools import partial

import numpy as np
import torch

from pointsea.data.about import About
from pointsea.data.dataset import Dataset
from pointsea.ops.clock import median_seconds
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training.machine import prepare_process
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from pointsea.training.scoring import Scorer
from pointsea.tune.spec_file import read_spec

CPU, CLASSES, POINTS = torch.device("cpu"), 40, 1024
CHANGES = [
    {},
    {"rotation": "any", "mirror": True},
    {"jitter": 0.01},
    {"balance": "weights"},
    {"balance": "sampling"},
    {"channels": ["size", "height"]},
]


def random_dataset(clouds):
    """Return clouds of noise, with a class each and a label for each point."""
    random, samples, names = np.random.default_rng(0), np.arange(clouds), list(map(str, range(CLASSES)))
    return Dataset(
        about=About(classes=names, point_classes=names, parts=[list(range(CLASSES))] * CLASSES, inputs=[]),
        names=list(map(str, samples)),
        points=random.standard_normal((clouds * POINTS, 3), np.float32),
        offsets=np.arange(clouds + 1) * POINTS,
        labels=random.integers(CLASSES, size=clouds),
        splits={"train": samples, "val": samples},
        targets=random.integers(CLASSES, size=clouds * POINTS),
    )


def retraining(dataset, changes):
    settings = read_spec({"preset": "fast"}, changes).spec.resolve({})
    return Retraining(settings, POINTSEANET.named_genotypes["fixed"], Problem.of(settings, "", dataset, CPU), "")


def build_batch(training):
    list(training.batches.micro_batches(0, 0))


def score_without_network(training):
    """Score the validation split and gather its details, with zeros standing for the network's outputs."""

    def zeros(batch):
        return torch.zeros(len(batch.points) if training.framing.per_point else len(batch), CLASSES)

    scorer = Scorer(zeros, training.problem, training.framing)
    scorer.score("val")
    scorer.details.model_dump_json()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    clouds, runs = (64, 3) if parser.parse_args().quick else (2048, 15)
    prepare_process(1)
    dataset = random_dataset(clouds)
    for changes in CHANGES:
        training = retraining(dataset, changes)
        seconds = median_seconds(partial(build_batch, training), runs, CPU)
        print(f"A batch of {training.recipe.batch} clouds of {POINTS} points with {changes}: {1e3 * seconds:.2f} ms")
    for task in ("classification", "parts"):
        seconds = median_seconds(partial(score_without_network, retraining(dataset, {"task": task})), 3, CPU)
        print(f"Scores and details of {task}, without the network: {1e3 * seconds / clouds:.3f} ms a cloud")


if __name__ == "__main__":
    main()

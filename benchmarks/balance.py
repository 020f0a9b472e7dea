"""Trains one network on uneven classes with each `balance`, and prints its validation scores and each class's F1.

    python -m benchmarks.balance FOLDER [--group COLUMN] [--seeds 3] [--set KEY=VALUE]...

With `--group`, it uses the first of five folds by that column. The test split is never scored.
"""

import argparse
import time
from itertools import product
from typing import get_args

import torch
import yaml

from pointsea.data.folds import CrossValidation
from pointsea.data.sources.cache import load_dataset
from pointsea.settings import Balance
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training.machine import prepare_process
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from pointsea.training.scoring import Scorer
from pointsea.tune.spec_file import read_spec


def validated(settings, dataset, seed):
    """Train from scratch, and return the scorer that has scored the validation split."""
    problem = Problem.of(settings, "the data", dataset, torch.device("cpu"), seed)
    training = Retraining(settings, POINTSEANET.named_genotypes[settings.genotype], problem, "")
    for epoch, step in product(range(settings.retrain.epochs), range(training.steps_per_epoch)):
        training.step(epoch, step)
    scorer = Scorer(training.model.eval(), problem, training.framing)
    scorer.score("val")
    return scorer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--group")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--balance", nargs="+", default=get_args(Balance))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    prepare_process(1)
    dataset = load_dataset("own", arguments.folder)
    if arguments.group:
        dataset = CrossValidation(dataset, 5, arguments.group).fold("1")
    changes = {key: yaml.safe_load(value) for key, _, value in (each.partition("=") for each in arguments.set)}
    spec = read_spec({"preset": "fast", "settings": {"genotype": "fixed"}}, changes, {"task": dataset.about.task}).spec
    for seed, balance in product(range(arguments.seeds), arguments.balance):
        started = time.process_time()
        scorer = validated(spec.resolve({"balance": balance}), dataset, seed)
        by_class = {f"f1/{name}": scores["f1"] for name, scores in scorer.details.by_class("val").items()}
        shown = ", ".join(f"{name} {value:.3f}" for name, value in (scorer.scores["val"].metrics | by_class).items())
        print(f"seed {seed}, {balance}: {shown} ({time.process_time() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()

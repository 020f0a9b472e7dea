"""Builds the table of a replay: trains random configs from auto's space to every rung, on one thread, without Ray.

    python -m benchmarks.replay.build DATASET [--data FOLDER] --out TABLE.parquet [--configs 150] [--minutes 20]

The space and the rungs are those that `pointsea auto` has for so many minutes. Lengths are in CPU seconds, so tables
may be built side by side. The file is written after each config, and the same command goes on from there, also to more
`--configs`. With `--synthetic`, nothing is trained: the scores are made up, to try the replay, and are marked as such.
"""

import argparse
import json
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.replay.table import Header, positions, read_table, write_table
from pointsea.api.sweeps import plan
from pointsea.cli.options import overrides
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training.inference import DivergedError
from pointsea.training.machine import prepare_process
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from pointsea.training.scoring import Scorer
from pointsea.trial.runner import load_same_data
from pointsea.tune.auto_spec import auto_spec
from pointsea.tune.searcher import Searcher
from pointsea.tune.spec import Spec

_TIMED_STEPS = 3


def genotype_of(settings, problem, named):
    """Return the genotype that the settings name, or else draw one or search for one."""
    if settings.genotype is not None:
        return named.get(settings.genotype) or POINTSEANET.random_genotype(settings, problem)
    search = POINTSEANET.search(settings, problem, {})
    for epoch, step in product(range(settings.search.epochs), range(search.steps_per_epoch)):
        search.step(epoch, step)
    return search.outcome()["genotype"]


def step_seconds(spare):
    """Return the CPU time of a step of a training that is then thrown away."""
    spare.step(0, 0)
    started = time.process_time()
    for _ in range(_TIMED_STEPS):
        spare.step(0, 0)
    return (time.process_time() - started) / _TIMED_STEPS


def train_leg(training, start, stop):
    """Train from one step up to another as a sweep does, which validates after each epoch."""
    training.begin_leg(start, stop)
    for epoch, step in (divmod(number, training.steps_per_epoch) for number in range(start, stop)):
        training.step(epoch, step)
        if step + 1 == training.steps_per_epoch:
            training.validate()


def score_on_test(training):
    """Return the plain test score that a trial would record if it ended here."""
    with training.for_scoring() as model:
        (scorer := Scorer(model, training.problem, training.framing)).score("test")
    return scorer.scores["test"].metrics[training.problem.task.score_name()]


def trained(settings, problem, named, rungs):
    """Train one config, and yield its results at each rung. From where it diverges, it has only times."""
    mark, done, seconds = time.process_time(), 0, 0.0
    try:
        genotype = genotype_of(settings, problem, named)
        pace = step_seconds(Retraining(settings, genotype, problem, ""))
        training = Retraining(settings, genotype, problem, "")
        for length in rungs:
            start, done, before = done, done + max(1, round((length - seconds) / pace)), time.process_time()
            train_leg(training, start, done)
            seconds += (leg := time.process_time() - before)
            (score, loss), pace = training.rung_scores(), seconds / done
            times = {"seconds": seconds, "overhead": time.process_time() - mark - leg}
            yield times | {"val_score": score, "val_loss": loss, "test_score": score_on_test(training)}
            mark = time.process_time()  # no searcher pays for the test scores
    except DivergedError:
        yield from [{"seconds": seconds, "overhead": time.process_time() - mark}] * len(rungs)


def made_up(header, changes, number):
    """Yield synthetic results: each setting has a best value, a few matter much, and low rungs are noisier."""
    truth, noise, error = np.random.default_rng(0), np.random.default_rng([1, number]), 0.1
    for key, dimension in header.space.items():
        weight, place = 0.01 * truth.lognormal(sigma=1.2), truth.random()
        options = dimension.choices or np.linspace(dimension.low, dimension.high).tolist()
        best, own = positions(dimension, [options[int(place * len(options))], changes.get(key, options[0])])
        error += weight * min(1, abs(own - best))
    for rung, seconds in enumerate(header.rungs):
        score = 1 - error * (1 + 0.5 ** (rung + 1) * noise.lognormal(sigma=0.3))
        val, fine, test = score + noise.normal(0, [0.015, 0.01, 0.01])
        yield {"seconds": seconds, "overhead": 0.5, "val_score": val, "val_loss": 1 - fine, "test_score": test}


def planned(arguments):
    """Return the manifest that `auto` would run, and the header of its table."""
    request = arguments.dataset, arguments.data, arguments.minutes, overrides(arguments.set)
    manifest = plan(auto_spec(*request), arguments.data, None)
    spec, (record, *others) = Spec.model_validate(manifest.spec), manifest.data.values()
    if others or record.held_out != "test":
        sys.exit("A table needs one dataset with test labels, and no folds.")
    metric, direction = next(iter(manifest.metrics.items()))
    return manifest, Header(
        dataset=arguments.dataset,
        fingerprint=record.fingerprint,
        synthetic=record.synthetic or arguments.synthetic,
        metric="made-up score" if arguments.synthetic else metric,
        sign=1 if direction == "max" or arguments.synthetic else -1,
        rungs=spec.halving.seconds,
        factor=spec.halving.factor,
        space=spec.space,
        settings=spec.settings,
        starts=spec.try_first,
        starts_left_out=auto_spec(*request, without=arguments.dataset)["try_first"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="as tune/auto_starts.py names it, so that it can be left out")
    parser.add_argument("--data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--configs", type=int, default=150, help="random ones, beside the starting settings")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--synthetic", action="store_true")
    arguments = parser.parse_args()
    prepare_process(1)
    manifest, header = planned(arguments)
    stored, rows = read_table(arguments.out) if arguments.out.exists() else (header, [])
    if stored != header:
        different = ", ".join(name for name, value in header if getattr(stored, name) != value)
        sys.exit(f"{arguments.out} was begun with other {different}: use a new --out")
    if not (arguments.synthetic or header.starts_left_out != header.starts):
        print(f"No starting setting was learned from a dataset named {header.dataset}, so none is left out.")

    spec, dataset = Spec.model_validate(manifest.spec), load_same_data(header.dataset, manifest.data[header.dataset])
    sampler = Searcher(header.space, header.rungs, base=header.settings, try_first=header.starts, sampler="random")
    for number in range(len(rows) // len(header.rungs), total := len(header.starts) + arguments.configs):
        changes, started = next(sampler.proposals({}, number)), time.process_time()
        if arguments.synthetic:
            results = made_up(header, changes, number)
        else:
            settings = spec.resolve(changes)
            problem = Problem.of(settings, header.dataset, dataset, torch.device("cpu"), spec.seeds[0])
            results = trained(settings, problem, manifest.genotypes, header.rungs)
        about = {"config": number, "is_start": number < len(header.starts), "changes": json.dumps(changes)}
        rows += [
            about | {"rung": rung} | result for rung, result in zip(range(len(header.rungs)), results, strict=False)
        ]
        write_table(arguments.out, header, rows)
        print(f"{number + 1} of {total}: {time.process_time() - started:.0f} CPU seconds", file=sys.stderr)


if __name__ == "__main__":
    main()

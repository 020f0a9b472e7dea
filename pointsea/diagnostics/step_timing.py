"""Times the step that trials run, on random clouds or on a sweep's own."""

import resource
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
import torch

from pointsea import registry
from pointsea.data.about import About
from pointsea.data.dataset import Dataset
from pointsea.data.files.names import NORMALS, channel_names
from pointsea.ops.clock import median_seconds
from pointsea.ops.device import is_gpu
from pointsea.settings import Settings
from pointsea.training.graphed_step import STEPS_BEFORE_RECORDING
from pointsea.training.learner import Learner
from pointsea.training.machine import pick_precision
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining

BenchJob = Literal["search", "retrain", "infer"]


class Timing(TypedDict):
    """What `pointsea.bench` returns: the median seconds of a step, and the process's peak memory on its device."""

    job: str
    batch: int
    seconds: float
    peak_bytes: int


def random_problem(settings: Settings, job: BenchJob, device: torch.device) -> Problem:
    """Return a problem with two batches of ellipsoids: in 10 classes for a search, as in the paper, or else in 40."""
    recipe, classes = (settings.search, 10) if job == "search" else (settings.retrain, 40)
    random, clouds = np.random.default_rng(0), 2 * recipe.batch
    points = random.normal(size=(clouds, recipe.points, 3))
    points *= random.random((clouds, 1, 3)) / np.linalg.norm(points, axis=-1, keepdims=True)
    samples = np.arange(clouds)
    names = list(map(str, range(classes)))
    extra = list(dict.fromkeys([*NORMALS, *channel_names(settings.channels or ())]))
    points = points.reshape(-1, 3)
    dataset = Dataset(
        about=About(classes=names, point_classes=names, parts=[list(range(classes))] * classes, inputs=[]),
        names=list(map(str, samples)),
        points=np.concatenate([points, random.normal(size=(len(points), len(extra)))], 1, dtype=np.float32),
        offsets=np.arange(clouds + 1) * recipe.points,
        labels=random.integers(classes, size=clouds),
        splits={"train": samples, "val": samples, "test": samples},
        channels={name: column for column, name in enumerate(extra, start=3)},
        targets=random.integers(classes, size=len(points)),
    )
    changes = {"voxel": 0.1 / recipe.points**0.5, "metric": None}  # the metric may name a class of the real data
    return largest_problem(settings.model_copy(update=changes), {"": dataset}, device)


def largest_problem(settings: Settings, datasets: Mapping[str, Dataset], device: torch.device) -> Problem:
    """Return the problem on the dataset that has the largest clouds, at the precision that a trial would use."""
    name = max(datasets, key=lambda name: datasets[name].sizes.max())
    problem = Problem.of(settings, name, datasets[name], device)
    return replace(problem, precision=pick_precision(settings.precision, device))


def make_step(
    job: BenchJob, settings: Settings, genotype: dict[str, Any] | None, problem: Problem
) -> Callable[[], object]:
    """Return a function that runs the job's next step. Without a genotype, a random one is used."""
    space = registry.load("space", settings.method)
    learner: Learner
    if job != "search":
        learner = retraining = Retraining(settings, genotype or space.random_genotype(settings, problem), problem, "")
    elif rounds := space.rounds(settings):
        learner = space.piece(settings, problem, rounds[0].name, 0, {})
    else:
        learner = space.search(settings, problem, {})
    if job == "infer":
        samples, model = problem.dataset.splits["train"][: settings.retrain.batch], retraining.model.eval()
        batch = learner.framing.training_batch(samples, np.random.default_rng(0)).to(problem.device)
        return torch.inference_mode()(lambda: problem.outputs(model, batch))
    steps = count(learner.recipe.epochs * learner.steps_per_epoch - 1)  # past any warm-up, which is cheaper
    return lambda: learner.step(*divmod(next(steps), learner.steps_per_epoch))


def _peak_bytes(device: torch.device) -> int:
    """Return the most memory that this process has used on `device`."""
    if is_gpu(device):
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # where getrusage would report the peak of a larger parent process
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def time_step(
    job: BenchJob, settings: Settings, genotype: dict[str, Any] | None, problem: Problem, steps: int
) -> Timing:
    """Time `steps` steps of a job, after those that warm up: one, and any that come before a CUDA graph is recorded."""
    step = make_step(job, settings, genotype, problem)
    for _ in range(STEPS_BEFORE_RECORDING if problem.cuda_graphs else 0):
        step()
    seconds = median_seconds(step, steps, problem.device)
    recipe = settings.search if job == "search" else settings.retrain
    return Timing(job=job, batch=recipe.batch, seconds=seconds, peak_bytes=_peak_bytes(problem.device))

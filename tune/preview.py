"""The dry run of a sweep of any size. A large sweep is estimated from a random sample of its configs."""

import math
import random
from dataclasses import dataclass, replace

from pointsea.records.schema import Manifest
from pointsea.settings import Flat
from pointsea.tune.configs import listed_configs
from pointsea.tune.estimate import DryRun, estimate
from pointsea.tune.space import grid, values
from pointsea.tune.spec import Spec

MOST_CONFIGS = 500
_PACE_CONFIGS = 4  # are timed to see how many configs fit in `total_minutes`


@dataclass(frozen=True)
class Preview(DryRun):
    """What a sweep would run, and roughly how long that would take on this machine.

    If a space gives more than 500 configs, `trials` lists those of 500 examples, which are numbered from 0. `searches`
    and `seconds` are then scaled up from these to the whole sweep.

    Attributes:
        trials: A row for each trial, with the columns `trial`, `config`, `dataset`, `seed`, `changes`, `search_id`,
            `search_seconds` and `retrain_seconds`. A shared search counts for the first trial that needs it.
        trial_count: How many trials the whole sweep has.
        searches: How many distinct searches those trials need.
        seconds: The training time of all trials, if they ran one after another on `device`.
        device: The device on which the steps were timed.
        sampled: Whether Optuna would choose the configs. If so, the listed ones are only examples.
    """

    trial_count: int


def _search_ratio(spec: Spec, count: int, points: list[Flat], examples: list[Flat]) -> float:
    """Return how many times as many searches the sweep has as the examples. `points` is empty if it is sampled."""
    first = spec.resolve(next(spec.probes()))
    keys = [key for key in spec.space if first.shapes_search(key) or not spec.share_search]
    if points:
        whole, part = ({repr([point.get(key) for key in keys]) for point in some} for some in (points, examples))
        return len(whole) / len(part)
    # Random draws from so many choices are expected to find the share 1 - exp(-draws / choices) of them.
    choices = math.prod(len(values(spec.space[key]) or range(10**9)) for key in keys)
    return math.expm1(-count / choices) / math.expm1(-MOST_CONFIGS / choices)


def preview(manifest: Manifest) -> Preview:
    """List a sweep's trials, or a sample of them, and estimate the time of the whole.

    If `total_minutes` limits Optuna's configs, those are listed that fit in that time one after another.
    """
    spec = Spec.model_validate(manifest.spec)
    if not (spec.total_minutes and manifest.sampled):
        return _of_all_samples(spec, manifest)
    final = 60 * spec.total_minutes * (spec.halving.final_share if spec.halving else 0)
    few = min(manifest.samples, _PACE_CONFIGS)
    each = estimate(manifest.model_copy(update={"samples": few})).seconds / few
    fitting = min(manifest.samples, math.ceil((60 * spec.total_minutes - final) / each))
    listed = _of_all_samples(spec, manifest.model_copy(update={"samples": fitting}))
    return replace(listed, seconds=listed.seconds + final)


def _of_all_samples(spec: Spec, manifest: Manifest) -> Preview:
    count = manifest.samples
    if count <= MOST_CONFIGS or spec.ablate:
        return Preview(**vars(estimate(manifest)), trial_count=manifest.trial_count)
    points = [] if manifest.sampled else grid(spec.space, spec.settings) or []
    if points and len(points) != count:  # the sweep leaves some of its grid out
        points = listed_configs(spec, count)
    examples = random.Random(0).sample(points, MOST_CONFIGS) if points else spec.try_first
    # A sampled sweep is estimated on its `try_first`, followed by random draws.
    smaller = {"samples": MOST_CONFIGS, "sampled": True, "spec": manifest.spec | {"try_first": examples}}
    sample, ratio = estimate(manifest.model_copy(update=smaller)), _search_ratio(spec, count, points, examples)
    searching, retraining = (float(sample.trials[f"{stage}_seconds"].sum()) for stage in ("search", "retrain"))
    searches, seconds = round(sample.searches * ratio), searching * ratio + retraining * count / MOST_CONFIGS
    whole = replace(sample, searches=searches, seconds=seconds, sampled=manifest.sampled)
    return Preview(**vars(whole), trial_count=manifest.trial_count)

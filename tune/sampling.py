"""Draws points of a space with Optuna, given the points that have been tried. It reads no files."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from pointsea.records.schema import Dimension
from pointsea.settings import Flat

INFORMED_DRAWS = 8  # TPE tends to repeat itself, so the draws after its first few are random


def _encode(value: Any) -> Any:
    """Return a choice as a scalar, which Optuna requires."""
    return json.dumps(value) if isinstance(value, list) else value


def distribution(dimension: Dimension) -> BaseDistribution:
    """Return a dimension in Optuna's terms."""
    if dimension.low is None or dimension.high is None:
        return CategoricalDistribution([_encode(choice) for choice in dimension.choices or []])
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def suggest(trial: optuna.Trial, key: str, dimension: Dimension) -> Any:
    """Ask Optuna for one setting's value."""
    match distribution(dimension):
        case IntDistribution() as span:
            return trial.suggest_int(key, span.low, span.high, step=span.step, log=span.log)
        case FloatDistribution() as span:
            value = float(f"{trial.suggest_float(key, span.low, span.high, step=span.step, log=span.log):.12g}")
            return min(max(value, span.low), span.high)  # 12 digits, so that three steps of 0.1 are 0.3
    options = {_encode(choice): choice for choice in dimension.choices or []}
    return options[trial.suggest_categorical(key, list(options))]


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Optuna's log and warnings within the block."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _as_param(value: Any, span: BaseDistribution) -> Any:
    """Return a value as Optuna accepts it. One that rounding to 12 digits has moved off its step is put back."""
    if isinstance(span, FloatDistribution) and span.step:
        steps = (value - span.low) / span.step
        if abs(steps - round(steps)) > 1e-9:
            return min(span.low + round(steps) * span.step, span.high)
    return _encode(value)


def as_trial(
    number: int,
    changes: Flat,
    distributions: Mapping[str, BaseDistribution],
    state: TrialState,
    values: Sequence[float] | None = None,
    excess: float = 0.0,
) -> FrozenTrial:
    """Return a config as an Optuna trial.

    Args:
        number: The config's number.
        changes: Its point of the space.
        distributions: The `distribution` of each dimension.
        state: Its state in Optuna's terms.
        values: Its value of each objective, if it has them.
        excess: By how much it is over the sweep's limits. TPE ranks such a trial below all others, by that amount.
    """
    params = {key: _as_param(value, distributions[key]) for key, value in changes.items() if key in distributions}
    return optuna.trial.create_trial(
        state=state,
        values=values,
        params=params,
        distributions={key: distributions[key] for key in params},
        user_attrs={"config": number, "changes": changes},
        constraints={"limits": excess} if excess > 0 else None,
    )


def draws(
    study: optuna.Study,
    space: Mapping[str, Dimension],
    base: Flat,
    fixed: Flat,
    seed: Sequence[int],
    informed: int,
    startup: int,
) -> Iterator[Flat]:
    """Yield points of the space without end.

    Args:
        study: The points that have been tried.
        space: The dimensions.
        base: The settings outside the space, which a dimension's `when` may name.
        fixed: Values that every point keeps.
        seed: What the draws depend on, beside the study.
        informed: How many of the first points TPE chooses. The others are random.
        startup: How many trials of the study must have ended before TPE uses them.
    """
    for drawn in count():
        draw_seed = int(np.random.default_rng([*seed, drawn]).integers(2**31))
        with quietly():
            if drawn < informed:
                study.sampler = optuna.samplers.TPESampler(seed=draw_seed, n_startup_trials=startup, constant_liar=True)
            else:
                study.sampler = optuna.samplers.RandomSampler(draw_seed)
            trial, changes = study.ask(), Flat()
            for key, dimension in space.items():
                if dimension.applies(base | changes):
                    changes[key] = fixed[key] if key in fixed else suggest(trial, key, dimension)
            study.tell(trial, state=TrialState.FAIL)
        yield changes

"""Optuna's view of a sweep. A study is rebuilt from the records for every proposal, so it has no state to lose."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from pointsea.records.schema import Config, Manifest
from pointsea.records.sweep import Sweep
from pointsea.settings import Flat
from pointsea.tune.sampling import as_trial, distribution, draws, quietly

_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}
# TPE learns nothing from a failed trial, so a refused one counts as pruned, with a constraint that it breaks.
_STATES = {"complete": TrialState.COMPLETE, "failed": TrialState.FAIL}
_STATES |= dict.fromkeys(("pruned", "paused", "refused"), TrialState.PRUNED)


def empty_study(
    manifest: Manifest, storage: optuna.storages.BaseStorage | None = None, name: str | None = None
) -> optuna.Study:
    """Return a study with the sweep's objectives and no trials."""
    directions = [_DIRECTIONS[objective.direction] for objective in manifest.objectives]
    with quietly():
        study = optuna.create_study(storage=storage, study_name=name, directions=directions)
        study.set_metric_names([objective.name for objective in manifest.objectives])
    return study


def build_study(
    sweep: Sweep, storage: optuna.storages.BaseStorage | None = None, name: str | None = None
) -> optuna.Study:
    """Return a study with one Optuna trial for each config. Unfinished ones are running, so that TPE avoids them."""
    study = empty_study(sweep.manifest, storage, name)
    with quietly():
        distributions = {key: distribution(dimension) for key, dimension in sweep.manifest.space.items()}
        study.add_trials(_as_trial(sweep, config, distributions) for config in sweep.configs.values())
    return study


def write_studies(sweeps: Mapping[str, Sweep], file: Path) -> None:
    """Write an SQLite file for optuna-dashboard, with one study for each sweep."""
    with quietly():
        storage = optuna.storages.RDBStorage(f"sqlite:///{file}")
    for name, sweep in sweeps.items():
        build_study(sweep, storage, name)
    storage.remove_session()
    storage.engine.dispose()


def _as_trial(sweep: Sweep, config: Config, distributions: dict[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    """Return a config as an Optuna trial. A complete one that has no score counts as failed."""
    state = _STATES.get(sweep.state_of(config), TrialState.RUNNING)
    values: Any = [sweep.value(config, objective) for objective in sweep.manifest.objectives]
    if None in values:
        state, values = TrialState.FAIL if state == TrialState.COMPLETE else state, None
    return as_trial(config.number, config.changes, distributions, state, values, sweep.excess(config))


def proposals(study: optuna.Study, manifest: Manifest, number: int, fixed: Flat, informed: int) -> Iterator[Flat]:
    """Yield candidates for config `number` without end: `informed` by the spec's sampler, and then random ones.

    Each keeps the values in `fixed`. The draws are seeded by the number, so that a restarted or extended sweep does
    not draw its first settings again.
    """
    spec = manifest.spec
    informed = informed if spec["sampler"] == "tpe" else 0
    startup = min(10, max(4, manifest.samples // 3))  # Optuna's ten random trials would be all of a short sweep
    return draws(study, manifest.space, spec["settings"], fixed, (spec["sampler_seed"], number), informed, startup)

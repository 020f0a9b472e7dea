"""Plans the longer retraining of one config of a sweep, with the architectures that the sweep found for it."""

from collections.abc import Mapping
from typing import Any

from pointsea import registry
from pointsea.data.sources.stored_clouds import fetch_clouds
from pointsea.errors import InputError, unknown
from pointsea.models.model_file import best_config, model_trials
from pointsea.records.schema import Config, Manifest
from pointsea.records.sweep import Sweep, Trial, trial_folder
from pointsea.tune.datasets import DataPaths, assign_data
from pointsea.tune.plan import make_manifest
from pointsea.tune.spec import Spec

EPOCHS_FACTOR = 4  # unless the epochs or the minutes are given

# These decide which architecture is meant, and which samples its search has seen.
_KEPT = ("method", "task", "genotype", "datasets", "seeds", "folds", "group", "search", "space", "ablate")


def _chosen_config(sweep: Sweep, number: int | None) -> Config:
    if number is None:
        return best_config(sweep)
    if isinstance(number, bool) or number not in sweep.configs:
        last = max(sweep.configs, default=0)
        raise InputError(f"{sweep.store.location} has the configs 0 to {last}, and no config {number!r}")
    return sweep.configs[number]


def _chosen_trials(sweep: Sweep, config: Config, dataset: str | None, seed: int | None) -> list[Trial]:
    """Return the trials whose architectures are retrained: one, or one for each fold."""
    if dataset not in (None, *sweep.manifest.spec["datasets"]):
        raise unknown("dataset of the sweep", dataset, sweep.manifest.spec["datasets"])
    trials = model_trials(sweep, config, dataset, seed)
    if unfinished := [trial for trial in trials if trial.genotype is None]:
        raise InputError(f"trial {unfinished[0].plan.id} has no genotype to retrain: it is {unfinished[0].state}")
    return trials


def longer_manifest(
    sweep: Sweep,
    number: int | None,
    dataset: str | None,
    seed: int | None,
    data: DataPaths,
    overrides: Mapping[str, Any] | None,
) -> Manifest:
    """Return the manifest of a run that retrains one config. `pointsea.retrain` describes the arguments and errors."""
    config, spec = _chosen_config(sweep, number), Spec.model_validate(sweep.manifest.spec)
    trials = _chosen_trials(sweep, config, dataset, seed)
    for key in overrides if isinstance(overrides, Mapping) else ():
        if str(key).partition(".")[0] in _KEPT:
            raise InputError(f"{key} cannot change when a config is retrained: for that, use `train --genotype`")
    settings = {
        key: value for key, value in spec.resolve(config.changes).flat().items() if not key.startswith("search.")
    }
    if spec.halving:
        settings["retrain.epochs"] = max(1, len(trials[0].stage_epochs))
    settings["retrain.epochs"] *= EPOCHS_FACTOR
    if settings["genotype"] not in registry.load("space", settings["method"]).named_genotypes:
        settings["genotype"] = sweep.store.where(trial_folder(trials[0].plan.id))
    if settings["retrain.init"] is None:
        settings["retrain.freeze"] = False  # it may be set for the sweep's other configs
    else:
        settings["retrain.init"] = sweep.store.where(sweep.manifest.inits[settings["retrain.init"]])
    name, path = sweep.dataset_name(trials[0]), sweep.manifest.data[trials[0].plan.dataset].path
    raw: dict[str, Any] = {"preset": spec.preset, "datasets": [name], "folds": spec.folds, "group": spec.group}
    raw |= {"seeds": [trials[0].plan.seed if seed is None else seed], "settings": settings}
    if not (moved := assign_data(data, [name])):
        fetch_clouds(sweep.store, sweep.manifest.data)
    manifest = make_manifest(raw, moved or (path and {name: path}), overrides, sweep.manifest)
    for key, record in manifest.data.items():
        if key not in sweep.manifest.data or record.fingerprint != sweep.manifest.data[key].fingerprint:
            raise InputError(
                f"{name} in {record.path} is not the data that the sweep ran on. "
                f"To train on other data, use `train --genotype {sweep.store.where(trial_folder(trials[0].plan.id))}`"
            )
    # One fold's search has seen the test samples of the others, so each keeps the genotype that it found itself.
    by_fold = {trial.plan.dataset: trial.genotype for trial in trials} if spec.folds else {}
    return manifest.model_copy(update={"fold_genotypes": by_fold})

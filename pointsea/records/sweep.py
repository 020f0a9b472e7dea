"""A sweep folder read into memory, and what follows from its records: states, objectives, the best config."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pointsea.errors import InputError
from pointsea.records.attempt import RECORD, latest_attempts, latest_run
from pointsea.records.damage import is_intact, load_intact
from pointsea.records.lease import driver_is_live
from pointsea.records.schema import (
    Config,
    Epoch,
    Ledger,
    Manifest,
    Objective,
    Quantity,
    Round,
    Run,
    Rung,
    Stage,
    State,
    TrialPlan,
)
from pointsea.records.store import Location, Store

MANIFEST, MODEL, GENOTYPE = "sweep.json", "model.safetensors", "genotype.json"
LEDGER = "ledger.json"

_DIGITS = 12  # means that agree to so many decimals are a tie


def trial_folder(trial: str) -> str:
    """Return the folder of a trial within the sweep folder."""
    return f"trials/{trial}"


def search_folder(search_id: str) -> str:
    """Return the folder of a search, or of one piece of it, within the sweep folder."""
    return f"searches/{search_id}"


@dataclass(frozen=True)
class Trial:
    """One trial's plan, with all that has been recorded of it so far."""

    plan: TrialPlan
    config: Config
    state: State
    run: Run | None
    """The record of its retraining."""
    search: Run | None
    """The record of its search's last step, which for a search without rounds is the whole search."""
    folder: str | None
    """The folder of its latest attempt."""
    pieces: dict[str, Run]
    """The records of those pieces of its search's rounds that have begun, by id and in order."""
    sign: int
    """1 if a higher score is better, and -1 if a lower one is."""
    model: str | None
    """The name of its model file, if the trial is complete and the file is still there."""

    @property
    def genotype(self) -> dict[str, Any] | None:
        """The architecture that it was given or has found, if there is one yet."""
        return next((run.genotype for run in (self.run, self.search) if run and run.genotype), None)

    @property
    def stage(self) -> Stage:
        """The stage that it has reached."""
        return "retrain" if self.genotype or not self.plan.search_id else "search"

    @property
    def stage_epochs(self) -> list[Epoch]:
        """The finished epochs of the stage that it has reached."""
        run = self.run if self.stage == "retrain" else self.search
        return run.epochs if run else []

    @property
    def position(self) -> str:
        """How far it has come, in words such as `retrain epoch 3/16`."""
        if self.open_round:
            planned, unfinished = self.open_round
            return f"{planned.name} {planned.pieces - len(unfinished)}/{planned.pieces}"
        if self.stage == "search" and self.plan.rounds:
            return "the end of its search"
        done, epochs = len(self.stage_epochs), self.config.settings[f"{self.stage}.epochs"]
        if epochs is None:  # successive halving decides them
            goal = "in its final training" if self.config.final else f"towards rung {self.config.rung + 1}"
            return f"retrain epoch {done}, {goal}"
        return f"{self.stage} epoch {done}/{epochs}"

    @property
    def rungs(self) -> list[Rung]:
        """Its results at the rungs that it has reached. The end of a final training is not among them."""
        return self.run.rungs[: self.config.rung + (not self.config.final)] if self.run else []

    @property
    def reason(self) -> str | None:
        """Why it failed, or was pruned or refused, or where it is paused."""
        if self.state == "paused":
            return f"at rung {len(self.rungs)}, after {self.rungs[-1].steps} steps"
        error = self.run.error if self.run else None
        return {"pruned": self.config.pruned, "refused": error or self.config.refused}.get(self.state, error)

    @property
    def search_seconds(self) -> float:
        """The time that it spent searching. A shared search counts once, for the trial that ran it."""
        return sum((run.seconds for run in self.search_runs if run.trial == self.plan.id), 0.0)

    @property
    def search_runs(self) -> list[Run]:
        """The records of all parts of its search that have begun, in order."""
        return [*self.pieces.values(), *filter(None, [self.search])]

    @property
    def open_round(self) -> tuple[Round, list[int]] | None:
        """The first round of an unfinished search that has unfinished pieces, and their numbers."""
        for planned in () if self.search and self.search.finished else self.plan.rounds:
            runs = map(self.pieces.get, planned.piece_ids)
            if numbers := [number for number, run in enumerate(runs) if not (run and run.finished)]:
                return planned, numbers
        return None


def lost_model(trial: Trial) -> str:
    """Return what to tell a user who wants this trial's model."""
    advice = "`pointsea resume` rebuilds it from its checkpoint"
    return f"the model of trial {trial.plan.id} is missing or damaged: {advice}"


def read_manifest(store: Store) -> Manifest:
    """Read sweep.json. Raises InputError if it is missing or cannot be read."""
    manifest = store.load(MANIFEST, Manifest)
    if manifest is None:
        raise InputError(f"{store.location} is not a sweep folder: it has no {MANIFEST}")
    return manifest


class Sweep:
    """A snapshot of a sweep folder's records. A damaged record is skipped with a warning.

    Args:
        location: The folder's path or URL.
        as_driver: Whether the caller schedules the sweep. If so, trials that the records call running count as
            pending, because the driver itself knows which it has started.

    Raises:
        InputError: The folder holds no sweep, or one of a newer format.
    """

    def __init__(self, location: Location, as_driver: bool = False) -> None:
        self.store = Store(location)
        self.manifest = read_manifest(self.store)
        stored = load_intact(self.store, [LEDGER], Ledger)[0] if self.manifest.keeps_ledger else None
        self.ledger = stored or Ledger()
        self.live = not as_driver and driver_is_live(self.store)
        names = [name for name in self.store.names("configs") if re.fullmatch(r"configs/\d+\.json", name)]
        configs = filter(None, load_intact(self.store, names, Config))
        self.configs = {config.number: config for config in sorted(configs, key=lambda config: config.number)}
        names = self.store.names("searches") + self.store.names("trials")
        attempts = latest_attempts(names)
        runs = load_intact(self.store, [f"{attempt}/{RECORD}" for attempt in attempts.values()], Run)
        self._runs = {folder: (attempts[folder], run) for folder, run in zip(attempts, runs, strict=True) if run}
        # A model is written before its record is completed, so only a later listing proves that it is gone.
        trained = [attempt for attempt, run in self._runs.values() if run.result and attempt.startswith("trials/")]
        unseen = {f"{attempt}/{MODEL}" for attempt in trained} - set(names)
        self._lost_models = unseen and unseen - set(self.store.names("trials"))

    @property
    def trial_count(self) -> int:
        """The number of trials, with those that are still to be proposed. If time limits them, one config's count."""
        configs = self.manifest.samples + self.ledger.extra_configs
        if self.manifest.sampled and self.manifest.spec.get("total_minutes"):
            configs = min(configs, len(self.configs) + (not (self.ledger.ended or self.finalists)))
        return max(configs, len(self.configs)) * self.manifest.trials_a_config

    @property
    def finalists(self) -> list[Config]:
        """The config that was chosen for the final training, after any that were chosen and then failed."""
        return [config for config in self.configs.values() if config.final]

    def save_ledger(self, **changes: object) -> None:
        """Change some fields of the ledger, and write it if the sweep keeps one."""
        self.ledger = self.ledger.model_copy(update=changes)
        if self.manifest.keeps_ledger:
            self.store.save(LEDGER, self.ledger)

    def save_config(self, config: Config) -> None:
        """Write a new or changed config, and keep `configs` in the order of their numbers."""
        self.store.save(f"configs/{config.number:05d}.json", config)
        is_in_order = config.number in self.configs or config.number > next(reversed(self.configs), -1)
        self.configs[config.number] = config
        if not is_in_order:
            self.configs = dict(sorted(self.configs.items()))

    def refresh(self, plan: TrialPlan) -> None:
        """Read the records of one trial and of its search's last step again."""
        self.refresh_run(trial_folder(plan.id))
        if plan.search_id:
            self.refresh_run(search_folder(plan.search_id))

    def refresh_run(self, folder: str) -> None:
        """Read the record of one run again."""
        if latest := latest_run(self.store, folder):
            self._runs[folder] = latest

    def search(self, search_id: str | None) -> Run | None:
        """Return the record of a search's last step, or of one of its pieces, if that has begun."""
        return self._runs.get(search_folder(search_id), (None, None))[1] if search_id else None

    def trial(self, config: Config, plan: TrialPlan) -> Trial:
        """Gather the records of one trial, and work out its state."""
        folder, run = self._runs.get(trial_folder(plan.id), (None, None))
        pieces = {key: piece for planned in plan.rounds for key in planned.piece_ids if (piece := self.search(key))}
        state: State
        if run and run.finished:
            state = run.state
        elif config.pruned:
            state = "pruned"
        elif config.refused:
            state = "refused"
        elif run and run.state == "paused" and len(run.rungs) > config.rung:
            state = "paused"
        else:
            started = [run, *(piece for piece in pieces.values() if piece.trial == plan.id)]
            state = "running" if self.live and any(job and job.state == "running" for job in started) else "pending"
        model = f"{folder}/{MODEL}"
        has_model = state == "complete" and model not in self._lost_models
        search = self.search(plan.search_id)
        return Trial(plan, config, state, run, search, folder, pieces, self.sign, model if has_model else None)

    def intact_model(self, trial: Trial) -> str | None:
        """Return the name of the trial's model, after reading it. None if it has been deleted or damaged."""
        return trial.model if trial.model and is_intact(self.store.read(trial.model)) else None

    def trials_of(self, config: Config) -> list[Trial]:
        """Return a config's trials: one for each dataset, fold and seed."""
        return [self.trial(config, plan) for plan in config.trials]

    def trials(self) -> Iterator[Trial]:
        """Yield the trials of all configs that have been proposed."""
        for config in self.configs.values():
            yield from self.trials_of(config)

    def dataset_name(self, trial: Trial) -> str:
        """Return the name that a trial's dataset has in the spec, which its folds share."""
        return self.manifest.data[trial.plan.dataset].name(trial.plan.dataset)

    def state_of(self, config: Config) -> State:
        """Return a config's state, which is the worst of its trials' states."""
        states = {trial.state for trial in self.trials_of(config)}
        order: tuple[State, ...] = ("refused", "failed", "pruned", "running", "pending", "paused", "complete")
        return next(state for state in order if state in states)

    @property
    def score_name(self) -> str:
        """The name of the metric that is optimised."""
        return next(iter(self.manifest.metrics))

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return 1 if self.manifest.metrics[self.score_name] == "max" else -1

    def quantity(self, trial: Trial, quantity: Quantity, split: str = "val") -> float | None:
        """Return one of a trial's costs, or its score on a split. Only a complete trial has any."""
        result = trial.run.result if trial.run and trial.state == "complete" else None
        if result is None or quantity != "score":
            return getattr(result, quantity, None)
        return result.scores[split].metrics[self.score_name] if split in result.scores else None

    def excess(self, config: Config) -> float:
        """Return the config's largest cost divided by that cost's limit, minus 1, or 0 if it is within the limits."""
        limits = self.manifest.spec.get("limits", {})
        costs = [trial.run.cost for trial in self.trials_of(config) if trial.run and trial.run.cost] if limits else []
        return max([0.0, *(cost[name] / limit - 1 for cost in costs for name, limit in limits.items())])

    def mean(
        self, config: Config, value_of: Callable[[Trial], float | None], weights: dict[str, float] | None = None
    ) -> float | None:
        """Average a value over seeds and folds, and then over datasets. Returns None unless every trial has it.

        The datasets have these `weights`, by default those of the sweep's score.
        """
        if weights is None:
            scored = [objective.weights for objective in self.manifest.objectives if objective.quantity == "score"]
            weights = {name: weight for each in scored for name, weight in each.items()}
        by_dataset: dict[str, list[float]] = {}
        for trial in self.trials_of(config):
            if (value := value_of(trial)) is None:
                return None
            by_dataset.setdefault(self.dataset_name(trial), []).append(value)
        return fmean([fmean(by_dataset[dataset]) for dataset in weights], list(weights.values()))

    def value(self, config: Config, objective: Objective) -> float | None:
        """Return a config's value of an objective, as Optuna sees it. A score is always the validation score."""
        return self.mean(config, lambda trial: self.quantity(trial, objective.quantity), objective.weights)

    def mean_score(self, config: Config, split: str = "val") -> float | None:
        """Return a config's score averaged over all seeds, folds and datasets, or None unless every trial has one."""
        return self.mean(config, lambda trial: self.quantity(trial, "score", split))

    def rungs_reached(self, config: Config) -> int:
        """Return the number of rungs that all of a config's trials have reached."""
        return min(len(trial.rungs) for trial in self.trials_of(config))

    def rung_score(self, config: Config, rung: int, weights: dict[str, float] | None = None) -> float | None:
        """Return a config's `mean` validation score at a rung, counted from 0, or None unless every trial has one."""
        return self.mean(config, lambda trial: trial.rungs[rung].val_score if trial.rungs[rung:] else None, weights)

    def _costs(self, config: Config) -> tuple[float, ...] | None:
        """Return a config's value of every objective, signed so that lower is better, or None if it lacks any."""
        costs = []
        for objective in self.manifest.objectives:
            if (value := self.value(config, objective)) is None:
                return None
            costs.append(round(-value if objective.direction == "max" else value, _DIGITS))
        return tuple(costs)

    def ranked(self) -> list[Config]:
        """Return the complete configs by mean validation score, the best first.

        A tie goes by the objectives in their order, so that no config dominates the first, and then to the earlier.
        """
        scores = [(self.mean_score(config), config) for config in self.configs.values()]
        order = sorted(
            (round(-self.sign * score, _DIGITS), self._costs(config) or (), config.number)
            for score, config in scores
            if score is not None
        )
        return [self.configs[number] for *_, number in order]

    def best(self) -> Config | None:
        """Return the complete config with the best validation score, if there is one.

        A sweep's only config needs no score, since with `retrain.refit` it would have none.
        """
        lone = list(self.configs.values()) if len(self.configs) == 1 else []
        return next((config for config in self.ranked() or lone if self.state_of(config) == "complete"), None)

    def pareto(self) -> set[int]:
        """Return the numbers of the configs on the Pareto front: those that no other config dominates."""
        costs = [(cost, number) for number, config in self.configs.items() if (cost := self._costs(config))]
        front: dict[tuple[float, ...], list[int]] = {}
        for cost, number in sorted(costs):  # only an earlier one can dominate
            if cost in front or not any(all(a <= b for a, b in zip(other, cost, strict=True)) for other in front):
                front.setdefault(cost, []).append(number)
        return {number for numbers in front.values() for number in numbers}

"""A sweep's spec: what to run, on which data, and which settings to vary. docs/sweeps.md describes every key."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, ValidationError, field_validator

from pointsea import registry
from pointsea.data.splits import MAX_FOLDS
from pointsea.errors import InputError, describe, unknown
from pointsea.records.schema import Cost, Quantity, Stage, describe_changes, label
from pointsea.settings import Flat, Settings, Strict, flatten
from pointsea.tune import space as spaces
from pointsea.tune.spec_sections import Halving, Resources
from pointsea.tune.spec_settings import ablation_rows, shared_settings, with_method, written_out

# factor -> the row's label -> the settings that it changes
Ablation = dict[str, dict[str, Flat]]

# These decide how a sweep runs, not what it finds, so they may change from one launch to the next.
OPERATIONAL = {"data", "samples", "resources", "time_budget_minutes", "checkpoint_seconds", "keep_checkpoints"}
OPERATIONAL |= {"total_minutes"}

_log = logging.getLogger(__name__)


class Spec(Strict):
    """A checked spec. A YAML file or a dict with these keys describes a sweep, and every key is optional.

    A *config* is one choice of the settings that the sweep varies. A *trial* runs one config on one dataset with one
    seed: it searches for an architecture, and then trains that from scratch. A setting is known by its dotted name,
    such as `retrain.epochs`.

    Attributes:
        preset: The name of the values that every setting starts from, such as `cpu` or `paper`. `read_spec` makes
            it `fast` if none is named for a user's own data.
        datasets: The datasets that each config runs on: built-in names, or any names that `data` has folders for.
        data: The folder of each dataset, relative to the spec file.
        folds: Cross-validation: a number of folds, or the column of the label table that gives them. Each config then
            has a trial for each fold, which is that trial's test split.
        group: The column of the label table whose samples stay on one side of every split, such as `patient`.
        settings: Values that are fixed for the whole sweep. Once parsed, it holds every setting.
        methods: Settings for one method alone, by its name, if `ablate` compares methods.
        space: The settings to explore. Each has a list of choices, or `low` and `high` with an optional `step` or
            `log`. With `when`, it is explored only if earlier settings have the given values.
        ablate: The factors to vary one at a time from the base, in place of `space`. A factor is a setting with a list
            of values, or any other name with named rows of settings.
        samples: How many configs to run. The default is 10, or all of a grid, or with `total_minutes` up to 1,000.
            No config is repeated.
        seeds: The seeds that each config runs with.
        sampler: How configs are chosen from the space: by Optuna's TPE, at random, or as a grid in order.
        sampler_seed: The seed of the sampler's own random draws.
        try_first: Points of the space, whole or in part, to run before any other.
        objectives: What to optimise. Beside `score`, any of `params`, `macs` and `latency` give a Pareto set.
        weights: A weight for each dataset, which makes their scores one objective. Otherwise each is its own.
        prune: Whether to stop a config whose retraining scores below the median of the complete ones.
        halving: The rungs of successive halving, which then decides how long each config trains.
        limits: The most `params`, `macs` or `latency` (in seconds) that a network may have. One that has more is
            refused before it is trained.
        share_search: Whether trials that differ only in their retraining use one search.
        time_budget_minutes: The time of one launch, after which no new config begins. Begun ones still finish.
        total_minutes: The same for all launches together. With `halving`, the sweep ends by then, with a model.
        checkpoint_seconds: The time between checkpoints within an epoch. Every epoch also ends with one.
        keep_checkpoints: Whether finished trials and searches keep their last checkpoint, to rebuild a lost model.
        resources: What one trial reserves on Ray.
    """

    preset: str = "cpu"
    datasets: list[Annotated[str, Field(min_length=1)]] = Field(["shapes"], min_length=1)
    data: dict[str, str] = {}
    folds: int | str | None = None
    group: str | None = Field(None, min_length=1)
    settings: Flat = {}
    methods: dict[str, Flat] = {}
    space: spaces.SearchSpace = {}
    ablate: Ablation = {}
    samples: int | None = Field(None, ge=1, le=spaces.MAX_GRID)
    seeds: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field([0], min_length=1)
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    sampler_seed: int = Field(0, ge=0)
    try_first: list[Flat] = []
    objectives: list[Quantity] = Field(["score"], min_length=1)
    weights: dict[str, Annotated[float, Field(gt=0)]] = {}
    prune: bool = False
    halving: Halving | None = None
    limits: dict[Cost, Annotated[float, Field(gt=0, strict=True)]] = {}
    share_search: bool = True
    time_budget_minutes: float | None = Field(None, gt=0)
    total_minutes: float | None = Field(None, gt=0, le=1e7)
    checkpoint_seconds: float = Field(300, gt=0)
    keep_checkpoints: bool = True
    resources: Resources = Resources()

    @field_validator("datasets", "seeds", "objectives", mode="before")
    @classmethod
    def _without_repeats(cls, entries: Any, info: Any) -> Any:
        if info.field_name == "seeds" and not isinstance(entries, list | tuple | range):
            raise ValueError(f"list the seeds themselves, such as [0, 1, 2], not {entries!r}")
        entries = [entries] if isinstance(entries, str) else entries
        if isinstance(entries, list | tuple) and len(set(map(str, entries))) < len(entries):
            raise ValueError(f"{entries} names one twice")
        return entries

    @field_validator("folds", mode="before")
    @classmethod
    def _number_or_column(cls, folds: Any) -> Any:
        folds = int(folds) if isinstance(folds, str) and folds.isdecimal() else folds
        if not (
            folds is None or (isinstance(folds, str) and folds) or (type(folds) is int and 2 <= folds <= MAX_FOLDS)
        ):
            raise ValueError(f"give a number from 2 to {MAX_FOLDS:,}, or a column of the label table, not {folds!r}")
        return folds

    @classmethod
    def parse(cls, raw: Mapping[str, Any], defaults: Flat) -> Self:
        """Check every key and value of a spec, and write its preset out into `settings`.

        Args:
            raw: The spec's keys and values, as they were read.
            defaults: The settings that suit its data, `task` among them. They replace the preset's, not the spec's.

        Raises:
            InputError: A key is unknown, a value is invalid, or two keys cannot go together.
        """
        given = defaults | with_method(flatten(raw.get("settings", {})))
        method = given.get("method", Settings.model_fields["method"].default)
        types = registry.load("space", method).settings.types()
        for key in raw:
            if key in types or key in ("search", "retrain"):
                raise InputError(f"{key} belongs under settings:, space: or ablate:")
        for key in ("folds", "group"):
            if any(key in raw.get(section, {}) for section in ("settings", "space", "ablate")):
                raise InputError(f"{key} is the same for a whole sweep: write it at the top of the spec")
        spaces.refuse_unknown_keys("key", raw, cls)
        spaces.refuse_unknown_keys("key in resources", raw.get("resources", {}), Resources)
        spaces.refuse_unknown_keys("key in halving", raw.get("halving", {}), Halving)
        for cost in raw.get("limits", {}):
            if cost not in get_args(Cost):
                raise unknown("limit", cost, get_args(Cost))
        preset = str(raw.get("preset", cls.model_fields["preset"].default))
        ablate = {
            str(factor): ablation_rows(str(factor), rows, types) for factor, rows in raw.get("ablate", {}).items()
        }
        rows = [row for variants in ablate.values() for row in variants.values()]
        for row in rows:
            if row.get("method") == method and len(row) > 1:
                del row["method"]
        by_method = {str(name): settings for name, settings in raw.get("methods", {}).items()}
        compared = dict.fromkeys([*by_method, *(str(row.get("method", method)) for row in rows)])
        sections = {
            "settings": written_out(method, preset, given, by_method.get(method, {})),
            "methods": {
                other: written_out(other, preset, shared_settings(given, other), by_method.get(other, {}))
                for other in compared
                if other != method
            },
            "space": spaces.parse_space(spaces.flatten_space(raw.get("space", {})), types),
            "ablate": ablate,
        }
        try:
            spec = cls.model_validate({**raw, **sections})
        except ValidationError as error:
            raise InputError(describe(error)) from None
        spec = spec._normalised()
        spec._check()
        return spec._without_idle_dimensions()

    @property
    def is_sampled(self) -> bool:
        """Whether Optuna proposes the configs one by one. Otherwise they can all be listed in advance."""
        return bool(self.space) and self.sampler != "grid"

    def stored(self) -> dict[str, Any]:
        """Return the spec as a manifest holds it. The manifest has fields of its own for the data and the samples."""
        return self.model_dump(mode="json", exclude={"data", "samples"})

    def resolve(self, changes: Flat) -> Settings:
        """Return the settings of the config that makes these changes. Raises InputError if they are invalid."""
        merged = self.methods.get(changes.get("method", ""), self.settings) | changes
        settings: Settings = registry.load("space", merged["method"]).settings.from_flat(merged)
        return settings

    def applicable(self, settings: Settings) -> Flat:
        """Return all of a config's settings, with None for each that has no effect in this sweep."""
        return settings.applicable() | ({"retrain.epochs": None} if self.halving else {})

    def identity(self, changes: Flat) -> str:
        """Return a text that is equal for two configs exactly if they would run the same trials."""
        return json.dumps(self.applicable(self.resolve(changes)))

    def distinct(self, points: Iterable[Flat]) -> Iterator[Flat]:
        """Yield each point of the space that would run other trials than all those before it.

        A grid may have 100,000 points, which makes `identity` too slow. This nests the fixed settings only once, and
        compares only the explored ones. It still validates every point, and raises InputError for an invalid one.
        """
        model, seen = registry.load("space", self.settings["method"]).settings, set()
        places = {key: key.rpartition(".")[::2] for key in self.settings | self.space}  # its section, and name there
        fixed: dict[str, Flat] = {section: {} for section, _ in places.values()}
        for key, value in self.settings.items():
            fixed[places[key][0]][places[key][1]] = value
        getters = {key: attrgetter(key) for key in self.space}
        for point in points:
            sections = {section: values.copy() for section, values in fixed.items()}
            for key, value in point.items():
                sections[places[key][0]][places[key][1]] = value
            try:
                settings = model.model_validate(sections.pop("") | sections)
            except ValidationError as error:
                raise InputError(f"{describe(error)}, in the config {describe_changes(point)}") from None
            explored = repr([get(settings) if settings.applies(key) else None for key, get in getters.items()])
            if explored not in seen:
                seen.add(explored)
                yield point

    def probes(self) -> Iterator[Flat]:
        """Yield changes that between them reach every extreme of the sweep, so that checks need not try each config."""
        yield from spaces.corners(self.space, self.settings)
        yield from (changes for rows in self.ablate.values() for changes in rows.values())

    def probed_settings(self) -> list[Settings]:
        """Return the settings of each of `probes`."""
        return [self.resolve(changes) for changes in self.probes()]

    def stages(self, settings: Settings) -> Iterator[tuple[Stage, str]]:
        """Yield each stage that a config with these settings runs, with each dataset that it runs on."""
        for dataset in self.datasets:
            yield "retrain", dataset
            if settings.genotype is None:
                yield "search", settings.search.dataset or dataset

    def largest(self, stage: Stage) -> Settings | None:
        """Return settings with every size of that stage at its highest, or None if the sweep never runs the stage."""
        probes = [changes for changes in self.probes() if stage == "retrain" or self.resolve(changes).genotype is None]
        if not probes:
            return None
        flats = [self.resolve(changes).flat() for changes in probes]
        flats = [flat for flat in flats if flat["method"] == flats[0]["method"]]
        sizes = [key for key in flats[0] if key.startswith(stage) and all(type(flat[key]) is int for flat in flats)]
        highest = {key: max(flat[key] for flat in flats) for key in sizes}
        return self.resolve(probes[0] | highest)

    def _normalised(self) -> Self:
        """Return the spec with each value in its setting's type, so that 1, 1.0 and "1" are one choice."""
        first = {key: spaces.ends(dimension)[0] for key, dimension in self.space.items()}
        example = self.resolve(first)
        settings = example.flat() | {key: self.settings.get(key, example.defaults().get(key)) for key in self.space}

        def typed(changes: Flat, context: Flat) -> Flat:
            flat = self.resolve(context | changes).flat()
            return {key: flat[key] for key in changes}

        space = {}
        for key, dimension in self.space.items():
            choices = [typed({key: choice}, first)[key] for choice in dimension.choices or []]
            distinct = list({json.dumps(choice): choice for choice in choices}.values())
            space[key] = dimension.model_copy(update={"choices": distinct or None})
        ablate: Ablation = {factor: {} for factor in self.ablate}
        for factor, rows in self.ablate.items():
            for name, changes in rows.items():
                row = typed(changes, {})
                ablate[factor][label(row[factor]) if factor in settings else name] = row
        try_first = [typed(flatten(changes), first) for changes in self.try_first]
        methods = {name: self.resolve({"method": name}).flat() for name in self.methods}
        sections = {"settings": settings, "methods": methods, "space": space, "ablate": ablate, "try_first": try_first}
        return self.model_copy(update=sections)

    def _without_idle_dimensions(self) -> Self:
        """Drop each dimension whose values would all run the same trial, such as a search's beside a given genotype."""
        probes = [(changes, self.resolve(changes)) for changes in self.probes()]
        conditions = {key for dimension in self.space.values() for key in dimension.when}
        effective = {key for changes, settings in probes for key in changes if settings.applies(key)}
        idle = self.space.keys() - conditions - effective
        if not idle:
            return self
        _log.warning("Not exploring %s: no effect with the other settings.", ", ".join(sorted(idle)))
        space = {key: dimension for key, dimension in self.space.items() if key not in idle}
        try_first = [{key: value for key, value in point.items() if key in space} for point in self.try_first]
        return self.model_copy(update={"space": space, "try_first": try_first})

    def _check(self) -> None:
        """Raise InputError if keys contradict each other, or if the settings are invalid at an extreme of the sweep."""
        if self.ablate and (self.space or self.prune or self.samples):
            raise InputError("ablate runs every row to its end, so it cannot go with space, samples or prune")
        if self.halving:
            self._check_halving(self.halving)
        if "score" not in self.objectives:
            raise InputError("objectives must include score")
        if self.prune and self.objectives != ["score"]:
            raise InputError("prune compares scores alone, so it cannot go with other objectives")
        if self.weights and self.weights.keys() != set(self.datasets):
            raise InputError(f"weights must name exactly the datasets: {', '.join(self.datasets)}")
        if self.sampler == "grid" and spaces.grid(self.space, self.settings) is None:
            raise InputError(f"a grid needs choices, whole numbers or a step, and at most {spaces.MAX_GRID:,} points")
        for changes in self.try_first:
            for key, value in changes.items():
                if key not in self.space or not spaces.contains(self.space[key], value):
                    raise InputError(f"try_first: {key} = {label(value)} is not in the space")
        for settings in self.probed_settings():
            for key in ("task", "metric"):
                if getattr(settings, key) != self.settings[key] or (key == "metric" and key in self.space):
                    raise InputError(f"{key} is the same for a whole sweep: export several sweeps together")
            registry.load("task", settings.task)
            if settings.retrain.refit and (self.prune or self.halving or self.is_sampled):
                raise InputError(
                    "retrain.refit trains on the validation data, which leaves no score to choose or prune by"
                )

    def _check_halving(self, halving: Halving) -> None:
        """Raise InputError if other keys contradict `halving`."""
        if self.ablate:
            raise InputError("ablate compares rows that train equally long, so it cannot go with halving")
        if self.prune:
            raise InputError("halving and prune both stop poor configs early: give one of the two")
        if "retrain.epochs" in self.space:
            raise InputError("halving decides how long a config trains, so retrain.epochs cannot be explored")
        if halving.final_share and not self.total_minutes:
            raise InputError("halving.final_share is a share of total_minutes, so give that too")
        if halving.final_share and self.objectives != ["score"]:
            raise InputError("halving.final_share trains one winner, so there is no Pareto set: give costs as limits")

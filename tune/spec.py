"""A sweep's spec, checked before anything starts. docs/sweeps.md describes every key."""

import json
import logging
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator

from pointsea import registry
from pointsea.errors import InputError, describe, unknown
from pointsea.records.schema import Quantity, Stage, label
from pointsea.settings import Flat, Settings, Strict, flatten
from pointsea.tune import space as spaces

# factor -> the row's label -> the settings that it changes
Ablation = dict[str, dict[str, Flat]]

# These decide how a sweep runs, not what it finds, so they may change from one launch to the next.
OPERATIONAL = {"data", "samples", "resources", "time_budget_minutes", "checkpoint_seconds"}

_log = logging.getLogger(__name__)


class Resources(Strict):
    """Of one trial. What is left out follows from the cluster."""

    cpus: int | None = Field(None, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)
    max_concurrent: int | None = Field(None, ge=1)


class Spec(Strict):
    preset: str = "cpu"
    datasets: list[Annotated[str, Field(min_length=1)]] = Field(["shapes"], min_length=1)
    data: dict[str, str] = {}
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
    share_search: bool = True
    time_budget_minutes: float | None = Field(None, gt=0)
    checkpoint_seconds: float = Field(300, gt=0)
    resources: Resources = Resources()

    @field_validator("datasets", "seeds", "objectives", mode="before")
    @classmethod
    def _distinct(cls, entries: Any, info: Any) -> Any:
        if info.field_name == "seeds" and not isinstance(entries, list | tuple | range):
            raise ValueError(f"list the seeds themselves, such as [0, 1, 2], not {entries!r}")
        entries = [entries] if isinstance(entries, str) else entries
        if isinstance(entries, list | tuple) and len(set(map(str, entries))) < len(entries):
            raise ValueError(f"{entries} names one twice")
        return entries

    @classmethod
    def parse(cls, raw: Mapping[str, Any], task: str) -> Self:
        """Checks every key and value, and writes the preset out into `settings`. `task` is the default one."""
        given = {"task": task} | _with_method(flatten(raw.get("settings", {})))
        method = registry.load("space", name := given.get("method", Settings.model_fields["method"].default))
        types = method.settings.types()
        for key in raw:
            if key in types or key in ("search", "retrain"):
                raise InputError(f"{key} belongs under settings:, space: or ablate:")
        _refuse_unknown("key", raw, cls)
        _refuse_unknown("key in resources", raw.get("resources", {}), Resources)
        preset = str(raw.get("preset", cls.model_fields["preset"].default))
        ablate = {str(factor): _rows(str(factor), rows, types) for factor, rows in raw.get("ablate", {}).items()}
        for row in (
            row for rows in ablate.values() for row in rows.values() if row.get("method") == name and len(row) > 1
        ):
            del row["method"]
        own = {
            str(key): flatten(value) if isinstance(value, Mapping) else None
            for key, value in raw.get("methods", {}).items()
        }
        others = dict.fromkeys(
            [*own, *(str(row.get("method", name)) for rows in ablate.values() for row in rows.values())]
        )
        sections = {
            "settings": _written_out(name, preset, given, own.get(name, {})),
            "methods": {
                key: _written_out(key, preset, _shared(given, key), own.get(key, {})) for key in others if key != name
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

    def resolve(self, changes: Flat) -> Settings:
        merged = self.methods.get(changes.get("method", ""), self.settings) | changes
        settings: Settings = registry.load("space", merged.get("method", "pointseanet")).settings.from_flat(merged)
        return settings

    def identity(self, changes: Flat) -> str:
        """Equal for two configs exactly if they would run the same trials."""
        return json.dumps(self.resolve(changes).applicable())

    def probes(self) -> Iterator[Flat]:
        """Changes that between them reach every extreme of the sweep."""
        yield from spaces.corners(self.space, self.settings)
        yield from (changes for rows in self.ablate.values() for changes in rows.values())

    def largest(self, stage: Stage) -> Settings | None:
        """The settings with every size of that stage at its highest. None if the sweep never runs the stage."""
        probes = [changes for changes in self.probes() if stage == "retrain" or self.resolve(changes).genotype is None]
        if not probes:
            return None
        flats = [self.resolve(changes).flat() for changes in probes]
        flats = [flat for flat in flats if flat["method"] == flats[0]["method"]]
        sizes = [key for key in flats[0] if key.startswith(stage) and all(type(flat[key]) is int for flat in flats)]
        highest = {key: max(flat[key] for flat in flats) for key in sizes}
        return self.resolve(probes[0] | highest)

    def _normalised(self) -> Self:
        """Each value as its setting's type has it, so that 1, 1.0 and "1" are one choice."""
        first = {key: spaces.ends(dimension)[0] for key, dimension in self.space.items()}
        settings = self.resolve(first).flat()
        defaults = type(self.resolve(first)).defaults()
        settings |= {key: self.settings.get(key, defaults.get(key)) for key in self.space}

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
        return self.model_copy(
            update={"settings": settings, "methods": methods, "space": space, "ablate": ablate, "try_first": try_first}
        )

    def _without_idle_dimensions(self) -> Self:
        """Such as epsilon beside a given genotype: its every value would run the same trial."""
        probes = [(changes, self.resolve(changes)) for changes in self.probes()]
        conditions = {key for dimension in self.space.values() for key in dimension.when}
        idle = self.space.keys() - conditions - {key for changes, own in probes for key in changes if own.applies(key)}
        if not idle:
            return self
        _log.warning("Not exploring %s: no effect with the other settings.", ", ".join(sorted(idle)))
        space = {key: dimension for key, dimension in self.space.items() if key not in idle}
        try_first = [{key: value for key, value in point.items() if key in space} for point in self.try_first]
        return self.model_copy(update={"space": space, "try_first": try_first})

    def _check(self) -> None:
        if self.ablate and (self.space or self.prune or self.samples):
            raise InputError("ablate runs every row to its end, so it cannot go with space, samples or prune")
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
        for changes in self.probes():
            settings = self.resolve(changes)
            if settings.task != self.settings["task"]:
                raise InputError("task is the same for a whole sweep: export several sweeps together")
            registry.load("task", settings.task)
            if settings.retrain.refit and (self.prune or (self.space and self.sampler != "grid")):
                raise InputError(
                    "retrain.refit trains on the validation data, which leaves no score to choose or prune by"
                )


def _with_method(settings: Flat) -> Flat:
    """A genotype's name says which method it is of."""
    name = settings.get("genotype")
    if "method" in settings or not isinstance(name, str):
        return settings
    owners = [own for own in registry.registered("space") if name in registry.load("space", own).named_genotypes]
    return settings | {"method": owners[0]} if owners else settings


def _written_out(method: str, preset: str, given: Flat, own: Flat | None) -> Flat:
    space = registry.load("space", method)
    if own is None:
        raise InputError(f"methods: {method} must hold settings")
    if preset not in space.presets:
        raise unknown("preset", preset, space.presets)
    return (
        space.presets[preset]
        | space.task_presets.get((preset, str(given["task"])), {})
        | given
        | own
        | {"method": method}
    )


def _shared(given: Flat, method: str) -> Flat:
    """The protocol that another method takes over: all that it has too, but for how to search."""
    known = registry.load("space", method).settings.types().keys() - {"genotype"}
    kept = ("search.dataset", "search.seed")
    return {
        key: value for key, value in given.items() if key in known and (key in kept or not key.startswith("search."))
    }


def _refuse_unknown(kind: str, raw: Mapping[Any, Any], model: type[BaseModel]) -> None:
    for key in raw:
        if key not in model.model_fields:
            raise unknown(kind, key, model.model_fields)


def _rows(factor: str, rows: Any, types: Mapping[str, Any]) -> dict[str, Flat]:
    """A setting with a list of values, or any other name with named rows of settings."""
    if factor in types and isinstance(rows, list) and rows:
        return {json.dumps(value, default=str): _with_method({factor: value}) for value in rows}
    if factor not in types and isinstance(rows, list):
        raise unknown("setting in ablate", factor, types)
    if factor in types or not isinstance(rows, Mapping) or not rows:
        raise InputError(
            f"ablate: {factor} needs " + ("a list of values" if factor in types else "named rows of settings")
        )
    for name, changes in rows.items():
        if not isinstance(changes or {}, Mapping):
            raise InputError(
                f"ablate: row {name} of {factor} must hold settings. Write a setting's name with dots: retrain.k"
            )
    return {str(name): _with_method(flatten(changes or {})) for name, changes in rows.items()}

"""The typed settings of a trial. Users, records and tables know each one by its dotted name, such as `retrain.k`.

A trial has two stages: a search, which finds an architecture, and a retraining, which trains that architecture from
scratch. The sections `search` and `retrain` hold the settings of each.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from pointsea.errors import InputError, describe, unknown

Flat = dict[str, Any]
"""Values of settings by their dotted names."""
ValueType = Literal["bool", "int", "float", "string", "strings"]
Rotation = Literal["none", "upright", "any"]
Balance = Literal["none", "weights", "sampling"]
Fraction = Annotated[float, Field(ge=0, le=1)]

MAX_WHOLE_NUMBER = 2**53  # above it, Optuna's floats and readers of JSON lose digits


@dataclass(frozen=True)
class UsedFrom:
    """Declares the first stage that depends on a setting, as in `Annotated[int, UsedFrom("evolution")]`.

    Every later stage depends on the setting too. Earlier stages do not, so trials that differ only in this setting
    share them. A declaration on a section, such as `retrain`, holds for those of its fields that have none. A setting
    with no declaration at all is taken to matter to every stage: that may repeat work, but never shares it wrongly.
    """

    stage: str
    """One of the space's `Settings.search_rounds`, or "search" for the search's last step, or "retrain"."""


class UsedByRandomGenotype:
    """Declares that `genotype: random` reads a `search.` setting, as in `Annotated[int, UsedByRandomGenotype]`.

    Other `search.` settings count as having no effect on such a trial, because it runs no search.
    """


class Added:
    """Declares a setting that an earlier release lacked, as in `Annotated[float, Added]`.

    Its default must be what that release did, because stored sweeps and models get the default. At its default, or
    without effect, it is no part of a search's id, so that a stored sweep that is extended still shares its searches.
    """


def as_list(value: Any) -> Any:
    """Wrap a lone string in a list, so that users may write `red` for `[red]`."""
    return [value] if isinstance(value, str) else value


def as_text(value: Any) -> Any:
    """Return a path as text and a dict as JSON, so that users may give either for a setting that names a genotype."""
    if isinstance(value, Mapping):
        return json.dumps(dict(value), default=repr)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Strict(BaseModel):
    """An immutable pydantic model that refuses unknown keys, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Recipe(Strict, use_attribute_docstrings=True):
    """How one stage trains its weights. The docstring under each field is that setting's description."""

    points: int = Field(ge=1)
    """The number of points taken from each cloud."""
    epochs: int = Field(ge=1)
    """The number of passes over the training data."""
    batch: int = Field(ge=2)
    """The number of clouds in each training step. BatchNorm needs at least two."""
    micro_batch: int | None = Field(None, ge=2)
    """The number of clouds in each forward pass, if gradients are to be accumulated to save memory."""
    optimizer: Literal["sgd", "nesterov", "adam", "adamw", "muon"]
    """The optimiser. `nesterov` is SGD with Nesterov's momentum, and `muon` leaves all but hidden matrices to AdamW."""
    lr: float = Field(gt=0)
    """The highest learning rate. After the warm-up, it falls along a cosine at every step."""
    min_lr: float = Field(0.0, ge=0)
    """The learning rate that the cosine falls to."""
    warmup: float = Field(0.0, ge=0, lt=1)
    """The share of the steps during which the learning rate rises to `lr`."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, or Adam's first beta."""
    weight_decay: float = Field(0.0, ge=0)
    """The optimiser's weight decay."""
    decay_biases: bool = True
    """Whether weight decay also applies to biases and to BatchNorm's parameters."""
    clip: float | None = Field(None, gt=0)
    """The largest norm that the gradient may have. By default it is not clipped."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The label smoothing of the cross-entropy loss."""
    compactness: float = Field(0.0, ge=0)
    """For retrieval, the weight of a loss that pulls each embedding towards the weights of its class."""
    overlap: Annotated[float, Added] = Field(0.0, ge=0)
    """For parts and scenes, the weight of a loss that is one minus a soft IoU of the labels of each cloud."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The dropout rate in the network's head."""
    subset: float = Field(1.0, gt=0, le=1)
    """The share of the training samples that are used."""

    @property
    def fewest_points(self) -> int:
        """The fewest points that this stage's network accepts. The points of a smaller cloud are repeated."""
        return 1

    @model_validator(mode="after")
    def _rate_falls(self) -> Self:
        if self.min_lr > self.lr:
            raise ValueError(f"min_lr ({self.min_lr}) is above lr ({self.lr})")
        return self


class SearchRecipe(Recipe):
    """The `search.` settings that every search space has."""

    dataset: str | None = None
    """The dataset to search on. By default it is the one that the trial retrains on."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """The search's seed, by default the trial's. If it is set, all of a sweep's seeds retrain the same architecture."""


class WholeTraining(Recipe):
    """A recipe that trains one fixed architecture from scratch."""

    weight_average: float | None = Field(None, gt=0, lt=1)
    """The decay of a moving average of the weights. If it is set, the average is what is scored and saved."""


class RetrainRecipe(WholeTraining):
    """The `retrain.` settings that every search space has."""

    refit: Annotated[bool, UsedFrom("retrain")] = False
    """Whether to train on the validation samples too. The trial then has no validation score."""
    votes: Annotated[int, UsedFrom("retrain")] = Field(10, ge=1)
    """The number of passes over the test set whose predictions are combined for `test_score_voted`."""
    init: Annotated[str | None, BeforeValidator(as_text), UsedFrom("retrain"), Added] = None
    """A trained model to fine-tune. Its architecture is kept, and its last layer too if the classes are the same."""
    freeze: Annotated[bool, UsedFrom("retrain"), Added] = False
    """With `init`, whether only the network's head learns, while its body keeps the model's weights."""


class Settings(Strict, use_attribute_docstrings=True):
    """All the settings of one trial.

    A search space adds its own by subclassing `SearchRecipe` and `RetrainRecipe`, and naming those subclasses as the
    types of `search` and `retrain` in a subclass of this one.

    Trials share a search, or a round of it, if they agree on the data, the seed and every setting that it depends on.
    Fields declare that with `UsedFrom`. By default, the search depends on everything outside `retrain`. A search that
    trains with the retraining's recipe, as `Candidate` does, must say so, as in this example.

    Example:
        >>> class MySearch(SearchRecipe):
        ...     keep: Annotated[int, UsedFrom("search")] = 3
        >>> class MySettings(Settings):
        ...     search_rounds = ("sample",)
        ...     search: MySearch
        ...     retrain: Annotated[RetrainRecipe, UsedFrom("sample")]
        >>> recipe = {"points": 64, "epochs": 2, "batch": 8, "optimizer": "adam", "lr": 0.01}
        >>> settings = MySettings.from_flat(flatten({"search": recipe, "retrain": recipe}))
        >>> "search.keep" in settings.of_round("sample"), "search.keep" in settings.of_search()
        (False, True)
        >>> settings.of_round("sample")["retrain.lr"]
        0.01
    """

    search_rounds: ClassVar[tuple[str, ...]] = ()
    """The rounds of the search that `UsedFrom` and `of_round` may name, in the order in which they run."""

    method: str = "pointseanet"
    """The search space: `pointseanet`, `pids`, or one that a plug-in registers."""
    task: str = "classification"
    """What the network learns to predict. A spec that names no task gets the one that its datasets are made for."""
    genotype: Annotated[str | None, BeforeValidator(as_text)] = None
    """An architecture to train without a search: a name, a file, a model, a trial, a sweep, a dict, or `random`."""
    precision: Literal["fp32", "auto"] = "fp32"
    """`fp32` computes in float32. `auto` uses bfloat16 for matrix products on hardware that has it."""
    cuda_graphs: Annotated[bool, Added] = False
    """Whether a GPU replays PointSeaNet's training steps from CUDA graphs, which spares Python's launches."""
    channels: Annotated[tuple[str, ...], BeforeValidator(as_list)] | None = None
    """The inputs of each point beside x, y and z: fields, `normals`, `colour`, `size` or `height`."""
    voxel: float | None = Field(None, gt=0)
    """For scenes, the side of the cubes in each of which one point is kept, in the files' units."""
    local_ground: Annotated[bool, Added] = False
    """For scenes, whether points get their heights above the ground near them, and not above the scene's floor."""
    augmentation: float = Field(1.0, ge=0, le=2)
    """For classification and retrieval, the strength of the random scaling and shifting. 0 turns both off."""
    stretch: Annotated[float, Added] = Field(1.0, ge=0, le=2)
    """For parts, the strength of the random scaling and shifting. 0 turns both off."""
    align: Annotated[bool, Added] = False
    """For objects in the staged skeleton, whether the network first turns each onto its principal axes."""
    rotation: Annotated[Rotation | None, Added] = None
    """How training turns clouds: `none`, `upright` (about the vertical) or `any`. By default, only scenes turn."""
    mirror: Annotated[bool | None, Added] = None
    """Whether training shows half of the clouds as their mirror images. By default, only scenes are mirrored."""
    jitter: Annotated[float, Added] = Field(0.0, ge=0, le=10)
    """The standard deviation of training's noise on coordinates, in an object's radii or in a scene's voxels."""
    balance: Annotated[Balance, Added] = "none"
    """How rare classes are made to count: by `weights` in the loss, or by `sampling` them more often."""
    metric: Annotated[str | None, Added] = None
    """The metric that is the score: any of the task's, or one class's, as `f1/aneurysm`."""
    search: SearchRecipe
    """The settings of the search."""
    retrain: Annotated[RetrainRecipe, UsedFrom("retrain")]
    """The settings of the final training."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Refuse a misspelt stage as soon as the class is defined."""
        stages = (None, *cls.search_rounds, "search", "retrain")
        for key in _fields(cls):
            if (stage := cls.first_stage(key)) not in stages:
                raise TypeError(f"{key} is UsedFrom({stage!r}), but the stages of {cls.__name__} are {stages[1:]}")

    @classmethod
    def first_stage(cls, key: str) -> str | None:
        """Return the stage that a setting's `UsedFrom` names, or None if it has no such declaration."""
        return next((mark.stage for mark in _declarations(cls, key) if isinstance(mark, UsedFrom)), None)

    @classmethod
    @cache
    def types(cls) -> dict[str, ValueType]:
        """Return the type of every setting by its dotted name, as tables store it."""
        return {key: _value_type(field.annotation) for key, field in _fields(cls).items()}

    @classmethod
    @cache
    def added(cls) -> frozenset[str]:
        """Return the names of the settings that are declared `Added`."""
        return frozenset(key for key in _fields(cls) if Added in _declarations(cls, key))

    @classmethod
    def defaults(cls) -> Flat:
        """Return the default of every setting that has one. A preset supplies the others."""
        optional = {key: field for key, field in _fields(cls).items() if not field.is_required()}
        return {key: to_jsonable_python(field.default) for key, field in optional.items()}

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> Self:
        """Check values given by their dotted names, and return them as settings.

        Raises:
            InputError: A name is unknown, a required setting is missing, or a value is not allowed.
        """
        types = cls.types()
        nested: dict[str, Any] = {}
        for key, value in flat.items():
            if key not in types:
                raise unknown("setting", key, types)
            if isinstance(value, bool) and types[key] != "bool":
                raise InputError(f"{key}: expected {types[key]}, not {str(value).lower()}")
            is_count = types[key] == "int" and "seed" not in key
            if is_count and isinstance(value, int | float) and value > MAX_WHOLE_NUMBER:
                raise InputError(f"{key}: {value!r:.40} is above the limit of {MAX_WHOLE_NUMBER:.3g}")
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    def flat(self) -> Flat:
        """Return every setting by its dotted name, as a JSON value."""
        return flatten(self.model_dump(mode="json"))

    def applicable(self) -> Flat:
        """Return `flat()`, with None for each setting that has no effect on this trial."""
        return {key: value if self.applies(key) else None for key, value in self.flat().items()}

    def of_search(self) -> Flat:
        """Return the settings that the search depends on. With the data and the seed, they make up its id."""
        values, defaults = self.applicable(), self.defaults()
        unused = {key for key in self.added() if values[key] == defaults[key] or not self.applies(key)}
        return {key: value for key, value in values.items() if self.shapes_search(key) and key not in unused}

    def of_round(self, name: str) -> Flat:
        """Return the settings that one round depends on, for its `RoundPlan`.

        Raises:
            ValueError: `name` is not one of `search_rounds`.
        """
        if name not in self.search_rounds:
            raise ValueError(f"{name!r} is not in {type(self).__name__}.search_rounds")
        later = (*self.search_rounds[self.search_rounds.index(name) + 1 :], "search")
        return {key: value for key, value in self.of_search().items() if self.first_stage(key) not in later}

    def shapes_search(self, key: str) -> bool:
        """Return whether the search depends on a setting. Override it only for what `UsedFrom` cannot express."""
        return self.first_stage(key) != "retrain"

    def applies(self, key: str) -> bool:
        """Return whether a setting has any effect on this trial, given the others.

        Configs that differ only in settings without effect count as one, and tables show such settings as null.
        Extend this if one of your settings switches another off.
        """
        if key in ("voxel", "local_ground"):
            return self.task == "scenes"
        if key == "stretch":
            return self.task == "parts"
        if key.endswith(".overlap") and self.task not in ("parts", "scenes"):
            return False
        if key == "align":
            return False  # a space whose networks can do it says so
        if key == "augmentation":
            return self.task in ("classification", "retrieval")
        if key == "balance":
            return self.task not in ("retrieval", "normals", "oriented-normals")
        if key == "retrain.freeze":
            return self.retrain.init is not None
        if key.endswith(".compactness") and self.task != "retrieval":
            return False
        if self.genotype is None or not key.startswith("search."):
            return True
        return self.genotype == "random" and UsedByRandomGenotype in _declarations(type(self), key)

    def check_limits(self, genotype: dict[str, Any] | None) -> None:
        """Check, before a sweep starts, that a limit on cost can be kept. By default there is nothing to check.

        Args:
            genotype: The genotype that the settings name, or None if one is yet to be searched for or drawn.

        Raises:
            InputError: That genotype is over the limit, or every genotype of the space would be.
        """


def flatten(nested: Mapping[Any, Any]) -> Flat:
    """Return nested settings by their dotted names. Raises InputError if that gives one name twice.

    >>> flatten({"retrain": {"k": 8}, "task": "parts"})
    {'retrain.k': 8, 'task': 'parts'}
    """
    flat: Flat = {}
    for key, value in nested.items():
        value = as_text(value) if key == "genotype" else value
        inner = {f"{key}.{name}": v for name, v in flatten(value).items()} if isinstance(value, Mapping) else None
        for name, leaf in (inner or {str(key): value}).items():
            if name in flat:
                raise InputError(f"{name} is given twice")
            flat[name] = leaf
    return flat


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return the fields of a model and of its sections, by their dotted names."""
    fields: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            fields |= {f"{name}.{key}": inner for key, inner in _fields(field.annotation).items()}
        else:
            fields[name] = field
    return fields


@cache
def _declarations(model: Any, key: str) -> list[Any]:
    """Return what a setting is annotated with, the nearest first: on its own field, and then on its section.

    Pydantic drops a field's annotations when a subclass narrows its type, so base classes are searched too.
    """
    name, _, inner_key = key.partition(".")
    fields = [base.model_fields[name] for base in model.__mro__ if name in getattr(base, "model_fields", ())]
    inner = _declarations(fields[0].annotation, inner_key) if fields and inner_key else []
    return [*inner, *(mark for field in fields for mark in field.metadata)]


def _value_type(annotation: Any) -> ValueType:
    """Return the table type of a field, looking through `| None` and `Annotated`."""
    names: dict[Any, ValueType] = {bool: "bool", int: "int", float: "float", tuple: "strings"}
    if NoneType in get_args(annotation):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return names.get(get_origin(annotation) or annotation, "string")

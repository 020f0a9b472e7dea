"""PIDS's settings and presets."""

from typing import Literal

from pydantic import Field

from pointsea.settings import Flat, Recipe, RetrainRecipe, SearchRecipe, Settings, WholeTraining, flatten

PredictorName = Literal["dense-sparse", "dense", "sparse"]

BUDGETS = ("search.max_params", "search.max_macs", "search.max_latency")
_OF_PREDICTORS = ("predictor_epochs", "cost_samples")
_OF_EVOLUTION = ("predictor", "evolution_steps", "cost_weight", "max_params", "max_macs", "max_latency", "finalists")


class Shape(Recipe):
    """What a stage's network has beside its genotype."""

    cell: float | None = Field(None, gt=0)
    stem: int = Field(ge=1, le=2048)
    embedding: int = Field(ge=1, le=16384)
    multiplier: float = Field(1.0, ge=0.1, le=16)
    drop_connect: float = Field(0.0, ge=0, lt=1)
    norm_momentum: float = Field(0.1, gt=0, le=1)
    norm_epsilon: float = Field(1e-5, gt=0)


class SearchSettings(SearchRecipe, WholeTraining, Shape):
    """The recipe is each sample's proxy training."""

    samples: int = Field(ge=4, le=9999)
    predictor: Literal[PredictorName, "none"] = "dense-sparse"
    predictor_epochs: int = Field(150, ge=1)
    cost_samples: int = Field(2000, ge=2)
    folds: int | None = Field(None, ge=2)
    evolution_steps: int = Field(ge=1)
    cost_weight: float = Field(0.2, ge=0)
    max_params: int | None = Field(None, ge=1)
    max_macs: int | None = Field(None, ge=1)
    max_latency: float | None = Field(None, gt=0)
    finalists: int = Field(ge=1, le=100)


class RetrainSettings(RetrainRecipe, Shape):
    pass


class PidsSettings(Settings):
    search: SearchSettings
    retrain: RetrainSettings

    @property
    def has_budget(self) -> bool:
        return any((self.search.max_params, self.search.max_macs, self.search.max_latency))

    def applies(self, key: str) -> bool:
        name = key.removeprefix("search.")
        if self.genotype == "random" and key in BUDGETS:
            return True
        if name == "evolution_steps" or (name in _OF_PREDICTORS and not self.search.folds):
            return super().applies(key) and self.search.predictor != "none"
        return super().applies(key) and not (name == "cost_weight" and self.has_budget)

    def shapes_search(self, key: str) -> bool:
        """Costs are those of the retraining's network, and finalists train as it does."""
        return key not in ("retrain.votes", "retrain.refit")

    def of_samples(self) -> Flat:
        later = {f"search.{name}" for name in ("samples", "folds", *_OF_PREDICTORS, *_OF_EVOLUTION)}
        return {key: v for key, v in self.applicable().items() if key not in later and not key.startswith("retrain.")}

    def of_predictors(self) -> Flat:
        return self.of_samples() | {name: getattr(self.search, name) for name in ("samples", "folds", *_OF_PREDICTORS)}

    def for_proxy(self) -> "PidsSettings":
        """With the search's recipe in the retraining's place."""
        shared = self.search.model_dump(include=set(RetrainSettings.model_fields))
        return self.model_copy(update={"retrain": RetrainSettings.model_validate(shared)})


# The authors' penalty, lambda times the squared weights, is a weight decay of 2 lambda.
_PAPER = {"points": 10_000, "optimizer": "nesterov", "decay_biases": False, "clip": 10}
_CPU = {"points": 256, "batch": 32, "optimizer": "adamw", "lr": 1e-2, "warmup": 0.25, "stem": 16, "embedding": 256}
_CPU |= {"weight_decay": 0.05, "label_smoothing": 0.2}

PRESETS: dict[str, Flat] = {
    "paper": flatten(
        {
            "search": _PAPER
            | {"epochs": 7, "batch": 10, "subset": 0.5, "lr": 2e-3, "weight_decay": 2e-5, "dropout": 0.0}
            | {"stem": 16, "embedding": 512, "norm_momentum": 0.01, "weight_average": 0.9}
            | {"samples": 2000, "evolution_steps": 72_000, "finalists": 5},
            "retrain": _PAPER
            | {"epochs": 300, "batch": 16, "lr": 0.016, "min_lr": 1e-5, "warmup": 1 / 60, "weight_decay": 2e-4}
            | {"stem": 32, "embedding": 1024, "norm_momentum": 0.003, "weight_average": 0.997, "drop_connect": 0.2},
        }
    ),
    "cpu": flatten(
        {
            "search": _CPU
            | {"epochs": 2, "dropout": 0.0}
            | {"samples": 100, "cost_samples": 512, "evolution_steps": 6000, "finalists": 3},
            "retrain": _CPU | {"epochs": 16},
        }
    ),
}

_PAPER_SCENES = {"points": 8192, "stem": 16, "norm_epsilon": 1e-3}
_CPU_PER_POINT = {"points": 1024, "batch": 8, "embedding": 64, "dropout": 0.0, "label_smoothing": 0.1}

TASK_PRESETS: dict[tuple[str, str], Flat] = {
    ("paper", "scenes"): flatten(
        {
            "search": _PAPER_SCENES | {"epochs": 6, "optimizer": "adam", "weight_decay": 6e-4, "dropout": 0.25},
            "retrain": _PAPER_SCENES | {"batch": 10, "lr": 0.04, "drop_connect": 0.0, "votes": 1},
        }
    ),
    **{
        ("paper", task): {"search.points": 2048, "retrain.points": 2048}
        for task in ("parts", "normals", "oriented-normals")
    },
    **{
        ("cpu", task): flatten({"search": _CPU_PER_POINT, "retrain": _CPU_PER_POINT | {"votes": 1}})
        for task in ("parts", "scenes", "normals", "oriented-normals")
    },
}

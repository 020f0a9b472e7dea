"""PIDS's settings and presets."""

from typing import Annotated, Literal

from pydantic import Field

from pointsea import settings as base
from pointsea.settings import Added, Flat, UsedByRandomGenotype, UsedFrom, flatten

PredictorName = Literal["dense-sparse", "dense", "sparse"]


class Shape(base.Recipe):
    """The sizes of one stage's network that its genotype does not give."""

    cell: float | None = Field(None, gt=0)
    """The side of the finest grid's cubes. By default it is 2 / sqrt(points) for objects, and `voxel` for scenes."""
    tilted_grids: Annotated[bool, Added] = False
    """Whether evaluation rotates the coarser grids, by fixed angles, as training does by random ones."""
    stem: int = Field(ge=1, le=2048)
    """The number of channels that the first convolution outputs."""
    embedding: int = Field(ge=1, le=16384)
    """The width of the head's hidden layer."""
    multiplier: float = Field(1.0, ge=0.1, le=16)
    """A factor on every width but the head's."""
    drop_connect: float = Field(0.0, ge=0, lt=1)
    """The chance that a point skips an operator. It rises from 0 to this value during training."""
    norm_momentum: float = Field(0.1, gt=0, le=1)
    """The momentum of BatchNorm's running statistics."""
    norm_epsilon: float = Field(1e-5, gt=0)
    """The number that BatchNorm adds to the variance."""


class SearchSettings(base.SearchRecipe, base.WholeTraining, Shape):
    """The settings of the search. Its recipe is the proxy training: the brief training of each sampled architecture."""

    samples: Annotated[int, UsedFrom("predictor")] = Field(ge=4, le=9999)
    """The number of random architectures that are trained briefly. Raising it keeps those trained already."""
    predictor: Annotated[Literal[PredictorName, "none"], UsedFrom("evolution")] = "dense-sparse"
    """The network that predicts an architecture's score. `none` is random search: the best of the samples."""
    predictor_epochs: Annotated[int, UsedFrom("predictor")] = Field(150, ge=1)
    """The epochs of a predictor's pre-training on costs, and again of its training on the samples."""
    cost_samples: Annotated[int, UsedFrom("predictor")] = Field(2000, ge=2)
    """The number of random architectures on whose multiply-adds a predictor is pre-trained."""
    folds: Annotated[int | None, UsedFrom("predictor")] = Field(None, ge=2)
    """If it is set, all three predictors are also cross-validated with this many folds, for the `predictors` table."""
    evolution_steps: Annotated[int, UsedFrom("evolution")] = Field(ge=1)
    """The number of children that evolution breeds."""
    cost_weight: Annotated[float, UsedFrom("evolution")] = Field(0.2, ge=0)
    """Without a budget, the search maximises the scaled score minus this times ln(billions of multiply-adds)."""
    max_params: Annotated[int | None, UsedFrom("evolution"), UsedByRandomGenotype] = Field(None, ge=1)
    """The most parameters that the retrained network may have."""
    max_macs: Annotated[int | None, UsedFrom("evolution"), UsedByRandomGenotype] = Field(None, ge=1)
    """The most multiply-adds that the retrained network may spend on one cloud."""
    max_latency: Annotated[float | None, UsedFrom("evolution"), UsedByRandomGenotype] = Field(None, gt=0)
    """The most seconds that the retrained network may take for one cloud, on the device that searches."""
    finalists: Annotated[int, UsedFrom("evolution")] = Field(ge=1, le=100)
    """How many of the best architectures are trained in full to choose one. With 1, none needs to be."""
    keep_finalist: Annotated[bool, UsedFrom("finalist"), Added] = False
    """Whether a trial keeps the best finalist's weights, where it would train them alike, and does not train again."""


class RetrainSettings(base.RetrainRecipe, Shape):
    """How the finalists and the chosen architecture are trained."""


class PidsSettings(base.Settings):
    """The settings of a trial with `method: pids`."""

    search_rounds = ("sample", "predictor", "evolution", "finalist")

    search: SearchSettings
    """The settings of the search."""
    retrain: Annotated[RetrainSettings, UsedFrom("evolution")]
    """The settings of the final training. Evolution counts the costs of this network, and finalists train this way."""

    @property
    def has_budget(self) -> bool:
        """Whether there is a hard limit on parameters, multiply-adds or latency."""
        return any((self.search.max_params, self.search.max_macs, self.search.max_latency))

    def applies(self, key: str) -> bool:
        evolves = self.search.predictor != "none"
        conditions = {"search.evolution_steps": evolves, "search.cost_weight": not self.has_budget}
        conditions["search.keep_finalist"] = self.search.finalists > 1
        trains_predictor = evolves or self.search.folds is not None
        conditions |= {"search.predictor_epochs": trains_predictor, "search.cost_samples": trains_predictor}
        return super().applies(key) and conditions.get(key, True)

    def for_proxy(self) -> "PidsSettings":
        """Return these settings with the search's recipe in place of the retraining's, for training a sample."""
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
PRESETS["fast"] = PRESETS["cpu"] | {"search.tilted_grids": True, "retrain.tilted_grids": True}
PRESETS["fast"] |= {"search.keep_finalist": True}

_PAPER_SCENES = {"points": 8192, "stem": 16, "norm_epsilon": 1e-3}
_CPU_PER_POINT = {"points": 1024, "batch": 8, "embedding": 64, "dropout": 0.0, "label_smoothing": 0.1}

TASK_PRESETS: dict[tuple[str, str], Flat] = {}
for _task in ("parts", "scenes", "normals", "oriented-normals"):
    TASK_PRESETS["cpu", _task] = flatten({"search": _CPU_PER_POINT, "retrain": _CPU_PER_POINT | {"votes": 1}})
    TASK_PRESETS["fast", _task] = TASK_PRESETS["cpu", _task]
    TASK_PRESETS["paper", _task] = {"search.points": 2048, "retrain.points": 2048}
TASK_PRESETS["paper", "scenes"] = flatten(
    {
        "search": _PAPER_SCENES | {"epochs": 6, "optimizer": "adam", "weight_decay": 6e-4, "dropout": 0.25},
        "retrain": _PAPER_SCENES | {"batch": 10, "lr": 0.04, "drop_connect": 0.0, "votes": 1},
    }
)

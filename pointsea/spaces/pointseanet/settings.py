"""PointSeaNet's settings."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from pointsea import settings as base
from pointsea.errors import InputError
from pointsea.ops import dag
from pointsea.settings import Added, Fraction, UsedByRandomGenotype, UsedFrom, as_list
from pointsea.spaces.pointseanet.genotype import EDGES, MAX_BLOCKS, Convolution, operations, parse_genotype

_MAX_WIDTH = 2048
# The settings that only one skeleton has.
_SKELETON_OF = dict.fromkeys(("graph", "relative"), "stacked")
_SKELETON_OF |= dict.fromkeys(("depth", "bottleneck", "blocks", "moments"), "staged")

_OF_SUPERNET = [f"search.{name}" for name in "epsilon epsilon_greedy arch_lr arch_warmup arch_weight_decay".split()]


class Shape(base.Recipe):
    """The sizes of one stage's network that its genotype does not give."""

    skeleton: Annotated[Literal["stacked", "staged"], UsedByRandomGenotype, Added] = "stacked"
    """The network around the searched parts: `stacked` cells as in the paper, or `staged` residual blocks."""
    depth: Annotated[int, Added] = Field(1, ge=1, le=16)
    """In the staged skeleton, how many times each stage repeats the genotype's blocks."""
    bottleneck: Annotated[int, Added] = Field(1, ge=1, le=16)
    """In the staged skeleton, the factor by which a searched convolution is narrower than its stage."""
    moments: Annotated[bool, Added] = False
    """In the staged skeleton, whether each stage also reads the mean and the covariance of each point's neighbours."""
    cells: int = Field(ge=1, le=64)
    """The number of cells in the network or, in the staged skeleton, of stages."""
    width: int = Field(ge=1, le=_MAX_WIDTH)
    """The number of channels of each state in the first cell. Multiples of 16 are fastest."""
    k: int = Field(ge=1)
    """The number of neighbours of each point, itself included."""
    embedding: int = Field(ge=1, le=16384)
    """The width of the layer that fuses the outputs of all cells."""
    graph: Literal["features", "xyz"]
    """Whether neighbours are found anew in each cell by `features`, or once by the coordinates `xyz`."""
    stem_stride: int = Field(1, ge=1)
    """Above 1, the first layer keeps only points / stem_stride centres, by farthest-point sampling."""
    patch: int = Field(16, ge=1, le=dag.MAX_NEIGHBOURS)
    """With a `stem_stride`, the number of nearest input points that each centre summarises."""
    stride: int = Field(1, ge=1)
    """The factor by which the points are subsampled before each cell after the first."""
    growth: float = Field(1.0, ge=1, le=4)
    """The factor by which the width grows from each cell to the next, in steps of 16 channels."""
    relative: bool = False
    """Whether a linear map of the coordinates is added to each convolution's input."""

    @property
    def fewest_points(self) -> int:
        return max(self.k, self.patch) if self.stem_stride > 1 else self.k

    @property
    def widths(self) -> list[int]:
        """The width of each cell. It grows in steps of 16 channels, at which the kernels are fastest."""
        return [self.width + 16 * round(self.width * (self.growth**cell - 1) / 16) for cell in range(self.cells)]

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.k > self.points:
            raise ValueError(f"k ({self.k}) is above the number of points ({self.points})")
        if self.fewest_points > self.points:
            raise ValueError(f"patch ({self.patch}) is above the number of points ({self.points})")
        if self.widths[-1] > _MAX_WIDTH:
            raise ValueError(f"growth ({self.growth}) over {self.cells} cells gives widths above {_MAX_WIDTH}")
        if self.k > dag.MAX_NEIGHBOURS:
            raise ValueError(f"k ({self.k}) is above the limit of {dag.MAX_NEIGHBOURS} neighbours")
        return self


class SearchSettings(base.SearchRecipe, Shape):
    """The settings of the search. Its recipe trains the supernet, which holds every candidate operation at once."""

    supernet: Annotated[bool, Added] = True
    """Whether a supernet is trained to draw the finalists from. If not, they are drawn uniformly."""
    epsilon: Fraction = 0.5
    """The chance that a pair takes a random association, not its strongest, when the weights are trained."""
    epsilon_greedy: bool = True
    """Whether the weights train on one association for each pair. If not, they train on a mixture of all."""
    associations: Annotated[tuple[dag.Association, ...], UsedByRandomGenotype] = Field(dag.ASSOCIATIONS, min_length=1)
    """The associations, `e1` to `e5`, that a convolution may use to combine a pair of its nodes."""
    first_pair: Annotated[dag.Association | None, UsedByRandomGenotype] = None
    """An association that every convolution starts with, if it is a candidate. `e3` is centre minus neighbour."""
    convs: Annotated[int, UsedByRandomGenotype] = Field(2, ge=1, le=64)
    """The number of different convolutions to search for."""
    blocks: Annotated[int, UsedByRandomGenotype, Added] = Field(3, ge=1, le=MAX_BLOCKS)
    """In the staged skeleton, the number of blocks whose operations are searched for."""
    min_convs: Annotated[int, UsedFrom("search"), UsedByRandomGenotype] = Field(0, ge=0, le=6)
    """The fewest of a cell's six edges, or of the staged skeleton's `blocks`, that must be convolutions."""
    levels: Annotated[int, UsedByRandomGenotype] = Field(2, ge=1, le=dag.MAX_LEVELS)
    """The depth of a convolution's graph. 1, 2 and 3 levels have 1, 3 and 10 pairs of nodes."""
    aggregation: Annotated[dag.Aggregation, UsedByRandomGenotype] = "max"
    """How a convolution combines the results of a point's neighbours."""
    arch_lr: float = Field(3e-4, gt=0)
    """Adam's learning rate for the architecture weights, theta and beta."""
    arch_warmup: float = Field(0.0, ge=0, lt=1)
    """The share of the steps in which only the network's weights learn, before the architecture weights start to."""
    arch_weight_decay: float = Field(1e-3, ge=0)
    """The weight decay of the architecture weights."""
    max_cost: Annotated[int | None, UsedFrom("search"), UsedByRandomGenotype] = Field(None, ge=1)
    """The most multiply-adds that a cell, or a chain of blocks, may spend on each point, in units of width squared."""
    finalists: Annotated[int, UsedFrom("search")] = Field(1, ge=1, le=256)
    """How many genotypes are drawn from the supernet and compared by successive halving. 1 keeps the strongest."""
    heat_steps: Annotated[int, UsedFrom("search")] = Field(64, ge=1)
    """The steps that each finalist trains before the worse half is dropped, in each rung of successive halving."""

    @property
    def theta_shape(self) -> tuple[int, int]:
        """The shape of the operations' weights. A cell's edges may also be `zero`, which for a block is `skip`."""
        count = len(operations(self.convs))
        return (self.blocks, count) if self.skeleton == "staged" else (len(EDGES), count + 1)

    def blank_convs(self) -> list[Convolution]:
        """Return convolutions with the supernet's matrices, whose associations each step then replaces."""
        return [Convolution(pairs=(("e1",),) * len(dag.pairs(self.levels)), aggregation=self.aggregation)] * self.convs

    def candidates(self) -> NDArray[np.bool_]:
        """Return a mask of the associations that each pair may take, of shape [convs, pairs, associations]."""
        allowed = np.ones((self.convs, len(dag.pairs(self.levels)), len(self.associations)), bool)
        if self.first_pair in self.associations:
            allowed[:, 0] = [name == self.first_pair for name in self.associations]
        return allowed

    @field_validator("associations", mode="before")
    @classmethod
    def _as_a_set(cls, names: Any) -> Any:
        """Sort the names and drop repeats, so that the order in which they are written changes nothing."""
        names = as_list(names)
        return sorted(set(map(str, names))) if isinstance(names, list | tuple) else names

    @model_validator(mode="after")
    def _convs_fit(self) -> Self:
        if self.skeleton == "staged" and self.min_convs > self.blocks:
            raise ValueError(f"min_convs ({self.min_convs}) is above the number of blocks ({self.blocks})")
        if not self.supernet and self.finalists == 1:
            raise ValueError("without a supernet, finalists must be above 1. For a single draw, set genotype=random")
        return self


class RetrainSettings(base.RetrainRecipe, Shape):
    """How the chosen architecture is trained."""


class PointSeaNetSettings(base.Settings):
    """The settings of a trial with `method: pointseanet`."""

    search_rounds = ("supernet",)

    search: SearchSettings
    """The settings of the search."""
    retrain: RetrainSettings
    """The settings of the final training."""

    def applies(self, key: str) -> bool:
        stage, _, name = key.rpartition(".")
        if name in _SKELETON_OF and getattr(self, stage).skeleton != _SKELETON_OF[name]:
            return False
        if self.genotype == "random" and key in ("search.k", "search.bottleneck"):
            return self.search.max_cost is not None  # a genotype's cost depends on both
        if name == "patch" and getattr(self, stage).stem_stride == 1:
            return False
        if key == "align":  # normals would have to be turned back, and a scene's tiles are no objects
            return self.retrain.skeleton == "staged" and self.task in ("classification", "retrieval", "parts")
        if key in _OF_SUPERNET and not self.search.supernet:
            return False
        conditions = {"search.epsilon": self.search.epsilon_greedy, "search.heat_steps": self.search.finalists > 1}
        return super().applies(key) and conditions.get(key, True)

    @model_validator(mode="after")
    def _one_skeleton(self) -> Self:
        searched, retrained = self.search.skeleton, self.retrain.skeleton
        if self.genotype in (None, "random") and searched != retrained:
            raise ValueError(f"search.skeleton ({searched}) and retrain.skeleton ({retrained}) must be the same")
        return self

    def check_limits(self, genotype: dict[str, Any] | None) -> None:
        from pointsea.spaces.pointseanet.sampling import genotype_cost, least_cost  # which imports this module

        search = self.search
        if search.max_cost is None:
            return
        if genotype is None:
            cost, what = least_cost(search), f"a cell with {search.min_convs} convolutions (search.min_convs)"
        else:
            cost, what = genotype_cost(parse_genotype(genotype), search), f"the genotype {self.genotype}"
        if cost > search.max_cost:
            raise InputError(f"search.max_cost is {search.max_cost}, but {what} needs {cost}")

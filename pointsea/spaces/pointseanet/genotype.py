"""An architecture as data: which operations a cell has, and what each convolution computes."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from pointsea.ops import dag
from pointsea.records.schema import check_format
from pointsea.settings import Strict

NODES = 3
# (source state, intermediate node) of the supernet's nine edges. States 0 and 1 are the inputs; node n is state n + 2.
EDGES = tuple((source, node) for node in range(NODES) for source in range(node + 2))

Edge = tuple[str, int]  # operation, source state


def operations(convs: int) -> list[str]:
    """The candidates on an edge, but for `zero`, which is the last column of theta."""
    return [*(f"conv{number}" for number in range(convs)), "mlp", "skip"]


class Convolution(Strict):
    pairs: tuple[Annotated[tuple[dag.Association, ...], Field(min_length=1)], ...]
    aggregation: dag.Aggregation = "max"

    @field_validator("pairs", mode="before")
    @classmethod
    def _lists(cls, pairs: Any) -> Any:
        """A pair with one association may be written as that name alone."""
        if not isinstance(pairs, list | tuple):
            return pairs
        dag.levels_of(len(pairs))
        return [[pair] if isinstance(pair, str) else pair for pair in pairs]


class Genotype(Strict):
    format: int = 1
    method: Literal["pointseanet"] = "pointseanet"
    cell: tuple[tuple[Edge, Edge], ...] = Field(min_length=NODES, max_length=NODES)
    convs: tuple[Convolution, ...]

    _known_format = field_validator("format")(check_format)

    @model_validator(mode="after")
    def _wired(self) -> Self:
        known = operations(len(self.convs))
        for node, edges in enumerate(self.cell):
            for operation, source in edges:
                if operation not in known:
                    raise ValueError(f"node {node} uses {operation!r}, but the operations are {', '.join(known)}")
                if not 0 <= source < node + 2:
                    raise ValueError(f"node {node} reads state {source}, but only 0 to {node + 1} come before it")
        return self


def derive(
    theta: NDArray[np.floating],
    beta: NDArray[np.floating],
    associations: tuple[dag.Association, ...],
    aggregation: dag.Aggregation,
    min_convs: int = 0,
) -> Genotype:
    """From softmax weights: the strongest association a pair, non-zero operation an edge, and two edges a node.

    `theta` is [9 edges, operations and zero] and `beta` is [convs, pairs, associations]. Until `min_convs` edges are
    convolutions, the kept edge whose strongest convolution came closest to winning takes it.
    """
    names, strengths = operations(len(beta)), theta[:, :-1]
    kept = []
    for node in range(NODES):
        incoming = [edge for edge, (_, target) in enumerate(EDGES) if target == node]
        kept += sorted(sorted(incoming, key=lambda edge: -strengths[edge].max())[:2])
    chosen, of_convs = strengths.argmax(1), strengths[:, : len(beta)]
    for edge in sorted(kept, key=lambda edge: -of_convs[edge].max() / strengths[edge].max())[:min_convs]:
        chosen[edge] = of_convs[edge].argmax()
    cell = [[(names[chosen[edge]], EDGES[edge][0]) for edge in kept[2 * node : 2 * node + 2]] for node in range(NODES)]
    convs = [{"pairs": [associations[best] for best in conv], "aggregation": aggregation} for conv in beta.argmax(-1)]
    return Genotype.model_validate({"cell": cell, "convs": convs})


def _found(cell: list[list[Edge]], *convs: list[str]) -> Genotype:
    return Genotype.model_validate({"cell": cell, "convs": [{"pairs": pairs} for pairs in convs]})


def _in_fixed_cell(*convs: dict[str, Any]) -> Genotype:
    """Four convolutions and one MLP: with two levels, the 13 matrices a cell of the paper's network."""
    first, second = "conv0", f"conv{len(convs) - 1}"
    cell = [[(first, 0), (second, 1)], [(first, 1), ("mlp", 2)], [(second, 2), ("skip", 3)]]
    return Genotype.model_validate({"cell": cell, "convs": convs})


NAMED = {
    "fixed": _in_fixed_cell({"pairs": ["e3", "e2", "e4"]}, {"pairs": ["e3", "e5", "e3"]}),
    # Table 2's convolutions.
    "pointnet++": _in_fixed_cell({"pairs": ["e2"]}),
    "dgcnn": _in_fixed_cell({"pairs": [["e1", "e3"]]}),
    "rs-cnn": _in_fixed_cell({"pairs": [["e1", "e2", "e3", "e4"]]}),
    "pointweb": _in_fixed_cell({"pairs": [["e1", "e3"]], "aggregation": "sum"}),
    "pointwise-cnn": _in_fixed_cell({"pairs": [["e1", "e5"]], "aggregation": "sum"}),
    # docs/method.md has the commands that found these.
    "found-fast": _found(
        [[("conv1", 0), ("mlp", 1)], [("conv0", 0), ("skip", 1)], [("conv0", 1), ("conv0", 2)]],
        ["e3", "e1", "e4"],
        ["e3", "e3", "e3"],
    ),
    "found-tiny": _found(
        [[("conv1", 0), ("conv1", 1)], [("conv0", 0), ("mlp", 2)], [("conv1", 1), ("mlp", 3)]],
        ["e5", "e3", "e2"],
        ["e3", "e2", "e1"],
    ),
}

"""PointSeaNet's genotypes: which operations a network repeats, and what each convolution computes.

The paper's stacked skeleton repeats a cell, which a `Genotype` describes. The staged skeleton repeats a `Chain`.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from pointsea.ops import dag
from pointsea.records.schema import check_format
from pointsea.settings import Strict

NODES = 3
MAX_BLOCKS = 16
# (source state, intermediate node) of the supernet's nine edges. States 0 and 1 are the inputs; node n is state n + 2.
EDGES = tuple((source, node) for node in range(NODES) for source in range(node + 2))

Edge = tuple[str, int]
"""The name of an operation, and the number of the state that it reads."""


def operations(convs: int) -> list[str]:
    """Return the names of the operations that an edge may have. Theta has one more column, for `zero`: no edge."""
    return [*(f"conv{number}" for number in range(convs)), "mlp", "skip"]


class Convolution(Strict):
    """One searched convolution."""

    pairs: tuple[Annotated[tuple[dag.Association, ...], Field(min_length=1)], ...]
    """For each pair of nodes, in the order of `dag.pairs`, the associations whose results are summed."""
    aggregation: dag.Aggregation = "max"
    """How the results of a point's neighbours are combined."""

    @field_validator("pairs", mode="before")
    @classmethod
    def _as_lists(cls, pairs: Any) -> Any:
        """Check the number of pairs, and let a pair with one association be written as that name alone."""
        if not isinstance(pairs, list | tuple):
            return pairs
        dag.levels_of(len(pairs))
        return [[pair] if isinstance(pair, str) else pair for pair in pairs]


def conv_number(operation: str) -> int | None:
    """Return an operation's number among the genotype's convolutions, or None if it is not one."""
    return int(operation.removeprefix("conv")) if operation.startswith("conv") else None


class Chain(Strict):
    """One architecture of the staged skeleton. Every stage runs these residual blocks, x += block(x), in order."""

    format: int = 1
    method: Literal["pointseanet"] = "pointseanet"
    blocks: tuple[str, ...] = Field(min_length=1, max_length=MAX_BLOCKS)
    """Each block's operation. `skip` leaves the block out, and `max` is the plain gather-max, which is not searched."""
    convs: tuple[Convolution, ...] = ()
    """The convolutions that the operations `conv0`, `conv1` and so on stand for."""

    _known_format = field_validator("format")(check_format)

    @model_validator(mode="after")
    def _blocks_are_valid(self) -> Self:
        known = [*operations(len(self.convs)), "max"]
        for number, operation in enumerate(self.blocks):
            if operation not in known:
                raise ValueError(f"block {number} uses {operation!r}, but the operations are {', '.join(known)}")
        return self

    def as_chain(self) -> "Chain":
        """Return this genotype, which the staged skeleton runs as it is."""
        return self


class Genotype(Strict):
    """One architecture of the stacked skeleton. Every cell of its network has this form."""

    format: int = 1
    method: Literal["pointseanet"] = "pointseanet"
    cell: tuple[tuple[Edge, Edge], ...] = Field(min_length=NODES, max_length=NODES)
    """For each of the cell's three nodes, the two edges that it sums."""
    convs: tuple[Convolution, ...]
    """The convolutions that the operations `conv0`, `conv1` and so on stand for."""

    _known_format = field_validator("format")(check_format)

    @model_validator(mode="after")
    def _edges_are_valid(self) -> Self:
        known = operations(len(self.convs))
        for node, edges in enumerate(self.cell):
            for operation, source in edges:
                if operation not in known:
                    raise ValueError(f"node {node} uses {operation!r}, but the operations are {', '.join(known)}")
                if not 0 <= source < node + 2:
                    raise ValueError(f"node {node} reads state {source}, but only 0 to {node + 1} come before it")
        return self

    def as_chain(self) -> Chain:
        """Return what the staged skeleton makes of a cell: its six operations in order, whatever states they read."""
        return Chain(blocks=tuple(operation for edges in self.cell for operation, _ in edges), convs=self.convs)


def parse_genotype(parsed: Any) -> Genotype | Chain:
    """Return the genotype that some JSON describes, of either skeleton. Raises ValueError if it describes none."""
    return (Chain if isinstance(parsed, dict) and "blocks" in parsed else Genotype).model_validate(parsed)


def _strongest_operations(strengths: NDArray[np.floating], convs: int, min_convs: int) -> list[str]:
    """Return each row's strongest operation, but a convolution in the `min_convs` rows where one came closest."""
    chosen, of_convs = strengths.argmax(1), strengths[:, :convs]
    forced = np.argsort(-of_convs.max(1) / strengths.max(1), kind="stable")[:min_convs]
    chosen[forced] = of_convs[forced].argmax(1)
    return [operations(convs)[number] for number in chosen]


def _strongest_convs(
    beta: NDArray[np.floating], associations: tuple[dag.Association, ...], aggregation: dag.Aggregation
) -> tuple[Convolution, ...]:
    pairs = (tuple((associations[best],) for best in conv) for conv in beta.argmax(-1))
    return tuple(Convolution(pairs=each, aggregation=aggregation) for each in pairs)


def derive_chain(
    theta: NDArray[np.floating],
    beta: NDArray[np.floating],
    associations: tuple[dag.Association, ...],
    aggregation: dag.Aggregation,
    min_convs: int = 0,
) -> Chain:
    """Do what `derive` does for the staged skeleton, whose theta is [blocks, operations]."""
    blocks = _strongest_operations(theta, len(beta), min_convs)
    return Chain(blocks=tuple(blocks), convs=_strongest_convs(beta, associations, aggregation))


def derive(
    theta: NDArray[np.floating],
    beta: NDArray[np.floating],
    associations: tuple[dag.Association, ...],
    aggregation: dag.Aggregation,
    min_convs: int = 0,
) -> Genotype:
    """Turn architecture weights into a genotype.

    Each pair keeps its strongest association, each edge its strongest operation other than `zero`, and each node its
    two strongest edges.

    Args:
        theta: The weights of the operations, [9 edges, operations and `zero`].
        beta: The weights of the associations, [convs, pairs, associations].
        associations: The names of beta's last axis.
        aggregation: The aggregation of every convolution.
        min_convs: This many of the kept edges become convolutions: those where one came closest to winning.
    """
    strengths, kept = theta[:, :-1], []
    for node in range(NODES):
        incoming = [edge for edge, (_, target) in enumerate(EDGES) if target == node]
        kept += sorted(sorted(incoming, key=lambda edge: -strengths[edge].max())[:2])
    chosen = _strongest_operations(strengths[kept], len(beta), min_convs)
    edges = [(operation, EDGES[edge][0]) for operation, edge in zip(chosen, kept, strict=True)]
    cell = tuple(zip(edges[::2], edges[1::2], strict=True))
    return Genotype(cell=cell, convs=_strongest_convs(beta, associations, aggregation))


def _genotype(cell: list[list[Edge]], *convs: list[str]) -> Genotype:
    return Genotype.model_validate({"cell": cell, "convs": [{"pairs": pairs} for pairs in convs]})


def _in_fixed_cell(*convs: dict[str, Any]) -> Genotype:
    """Put convolutions into a cell that has four of them and one MLP. With two levels, that is the paper's size."""
    first, second = "conv0", f"conv{len(convs) - 1}"
    cell = [[(first, 0), (second, 1)], [(first, 1), ("mlp", 2)], [(second, 2), ("skip", 3)]]
    return Genotype.model_validate({"cell": cell, "convs": convs})


NAMED: dict[str, Genotype | Chain] = {
    "fixed": _in_fixed_cell({"pairs": ["e3", "e2", "e4"]}, {"pairs": ["e3", "e5", "e3"]}),
    # The convolutions of earlier networks, as the paper's Table 2 expresses them.
    "pointnet++": _in_fixed_cell({"pairs": ["e2"]}),
    "dgcnn": _in_fixed_cell({"pairs": [["e1", "e3"]]}),
    "rs-cnn": _in_fixed_cell({"pairs": [["e1", "e2", "e3", "e4"]]}),
    "pointweb": _in_fixed_cell({"pairs": [["e1", "e3"]], "aggregation": "sum"}),
    "pointwise-cnn": _in_fixed_cell({"pairs": [["e1", "e5"]], "aggregation": "sum"}),
    # The control of the staged skeleton: DeLA's blocks, with no searched convolution.
    "gather-max": Chain(blocks=("max", "max", "mlp")),
    # docs/method.md has the commands that found these.
    "found-fast": _genotype(
        [[("conv1", 0), ("mlp", 1)], [("conv0", 0), ("skip", 1)], [("conv0", 1), ("conv0", 2)]],
        ["e3", "e1", "e4"],
        ["e3", "e3", "e3"],
    ),
    "found-tiny": _genotype(
        [[("conv1", 0), ("conv1", 1)], [("conv0", 0), ("mlp", 2)], [("conv1", 1), ("mlp", 3)]],
        ["e5", "e3", "e2"],
        ["e3", "e2", "e1"],
    ),
}

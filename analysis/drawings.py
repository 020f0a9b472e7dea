"""A genotype's parts as SVG graphs: a column of nodes, with first operands' arcs on the left."""

from dataclasses import dataclass, field
from typing import Any

from pointsea.analysis.templates import render
from pointsea.ops import dag
from pointsea.spaces.pids.genotype import SKIPS


@dataclass
class Node:
    text: str
    kind: str = "node"  # or input, output, unused
    left: list[int] = field(default_factory=list)  # the nodes that it reads
    right: list[int] = field(default_factory=list)


def _cell(cell: list[Any]) -> list[Node]:
    nodes = [Node("x0: cell before last", "input"), Node("x1: last cell", "input")]
    for (first, a), (second, b) in cell:
        nodes.append(Node(f"x{len(nodes)} = {first}(x{a}) + {second}(x{b})", left=[a], right=[b]))
    return [*nodes, Node("concat(x1, x2, x3, x4)", "output", left=[1, 3], right=[2, 4])]


def _convolution(conv: dict[str, Any]) -> list[Node]:
    levels = dag.levels_of(len(conv["pairs"]))
    nodes = [Node("n0: centre", "input"), Node("n1: neighbour", "input")]
    for names, (a, b) in zip(conv["pairs"], dag.pairs(levels), strict=True):
        uses = [any(dag.COEFFICIENTS[name][operand] for name in names) for operand in range(4)]
        reads_a, reads_b = uses[dag.A] or uses[dag.DISTANCE], any(uses[dag.B :])
        nodes.append(Node(f"n{len(nodes)} = {'+'.join(names)}(n{a}, n{b})", left=[a] * reads_a, right=[b] * reads_b))
    outputs = list(dag.output_nodes(levels))
    total = " + ".join(f"n{node}" for node in outputs) if len(outputs) < 3 else f"n{outputs[0]} + … + n{outputs[-1]}"
    nodes.append(Node(f"{conv['aggregation']}({total})", "output", left=outputs[::2], right=outputs[1::2]))
    read = {len(nodes) - 1}
    for number in reversed(range(len(nodes))):
        if number in read:
            read.update(nodes[number].left + nodes[number].right)
        else:
            nodes[number] = Node(nodes[number].text, "unused")
    return nodes


def _stages(stages: list[dict[str, Any]]) -> list[Node]:
    nodes = [Node("stem", "input")]
    for number, stage in enumerate(stages):
        text = "{depth} x K{kernel} E{expansion:g} C{width}".format(**stage) + " gated" * (stage["order"] == 2)
        nodes.append(Node(text, left=[number], right=[SKIPS[number] + 1] if number in SKIPS else []))
    return [*nodes, Node("head", "output", left=[len(stages)])]


def draw(genotype: dict[str, Any]) -> dict[str, str]:
    """SVG documents by part: the cell, and each convolution that it uses. For PIDS, the stages."""
    if genotype.get("method") == "pids":
        return {"stages": render("graph.svg", title="stages", nodes=_stages(genotype["stages"]))}
    if genotype.get("method") != "pointseanet":
        return {}
    used = {operation for edges in genotype["cell"] for operation, _ in edges}
    convs = {
        f"conv{number}": _convolution(conv) for number, conv in enumerate(genotype["convs"]) if f"conv{number}" in used
    }
    return {
        title: render("graph.svg", title=title, nodes=nodes)
        for title, nodes in ({"cell": _cell(genotype["cell"])} | convs).items()
    }

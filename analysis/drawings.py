"""Draws small directed graphs as SVG, for search spaces to show their architectures with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Node:
    """One box of a drawing."""

    text: str
    """Its label. About 30 characters fit."""
    role: Literal["node", "input", "output", "unused"] = "node"
    """Inputs and outputs are coloured, and unused nodes are faded."""
    left: Sequence[int] = ()
    """The positions of earlier nodes, from each of which an arrow comes in on the left."""
    right: Sequence[int] = ()
    """The same, for arrows that come in on the right."""


def graph(title: str, nodes: Sequence[Node]) -> str:
    """Return an SVG document that shows the nodes in one column, from top to bottom."""
    from pointsea.analysis.templates import render  # workers import this module with their space, and never draw

    return render("graph.svg", title=title, nodes=nodes)

"""How PointSeaNet appears in the tables and the report. This module does not import torch."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pointsea.analysis import figures
from pointsea.analysis.drawings import Node, graph
from pointsea.analysis.presenter import Presenter
from pointsea.ops import dag
from pointsea.spaces.pointseanet.genotype import EDGES, operations

if TYPE_CHECKING:  # these load pyarrow, which a process that only runs a network does not need
    import pandas as pd

    from pointsea.records.schema import Run
    from pointsea.records.sweep import Trial


class PointSeaNetPresenter(Presenter):
    """Draws the cell and its convolutions, plots the architecture weights, and reports the discretisation gap."""

    legend = "In PointSeaNet, e1 to e5 are a, b, a − b, their distance, and a − mean of b. Faded nodes reach no output."

    def drawings(self, genotype: dict[str, Any]) -> dict[str, str]:
        if "blocks" in genotype:
            used, outline = set(genotype["blocks"]), {"blocks": graph("blocks", _block_nodes(genotype["blocks"]))}
        else:
            used = {operation for edges in genotype["cell"] for operation, _ in edges}
            outline = {"cell": graph("cell", _cell_nodes(genotype["cell"]))}
        convs = {f"conv{number}": conv for number, conv in enumerate(genotype["convs"])}
        return outline | {name: graph(name, _conv_nodes(conv)) for name, conv in convs.items() if name in used}

    def search_stages(self, trial: Trial) -> dict[str, Run | None]:
        """The stage `search` is the supernet's training, and `heats` is the successive halving that may follow it."""
        if not trial.plan.rounds:
            has_no_supernet = trial.search is not None and trial.search.settings.get("search.supernet") is False
            return {"search": None, "heats": trial.search} if has_no_supernet else {"search": trial.search}
        return {"search": next(iter(trial.pieces.values()), None), "heats": trial.search}

    def search_metrics(self, trial: Trial) -> dict[str, float | None]:
        """The discretisation gap is how much worse the supernet scores when each pair keeps only one association."""
        supernet, gap = self.search_stages(trial)["search"], None
        if supernet and supernet.state == "complete" and supernet.epochs:
            relaxed, discrete = supernet.epochs[-1].val_score, supernet.epochs[-1].payload.get("discrete_score")
            gap = None if relaxed is None or discrete is None else trial.sign * (relaxed - discrete)
        return {"discretisation_gap": gap} if trial.plan.search_id else {}

    def plot_search(self, trial: Trial) -> list[figures.Picture]:
        """Plot theta with a panel for each edge or block, and beta with one for each pair of each convolution."""
        supernet = self.search_stages(trial)["search"]
        if not (supernet and supernet.epochs):
            return []
        history = [json.loads(epoch.payload["architecture"]) for epoch in supernet.epochs]
        theta, beta = (np.array([weights[name] for weights in history]) for name in ("theta", "beta"))
        epochs, convs, pair_count, _ = beta.shape
        if supernet.settings.get("search.skeleton") == "staged":
            places, choices = [f"block {number}" for number in range(theta.shape[1])], [*operations(convs)]
        else:
            places, choices = [f"x{source} → x{node + 2}" for source, node in EDGES], [*operations(convs), "zero"]
        pairs = [f"conv{conv} (n{a}, n{b})" for conv in range(convs) for a, b in dag.pairs(dag.levels_of(pair_count))]
        associations = supernet.settings["search.associations"]
        return [
            figures.panels("θ (softmax) by epoch", theta, places, choices),
            figures.panels("β (softmax) by epoch", beta.reshape(epochs, len(pairs), -1), pairs, associations),
        ]

    def plot_trials(self, trials: pd.DataFrame) -> list[figures.Picture]:
        searches = trials.dropna(subset="discretisation_gap").drop_duplicates("search_id")
        if searches.empty:
            return []
        greedy, gaps = searches["search.epsilon"].notna(), 100 * searches["discretisation_gap"]
        groups: dict[str, tuple[Any, Any]] = {"ε-greedy": (searches["search.epsilon"][greedy], gaps[greedy])}
        if not greedy.all():
            groups["without ε-greedy (drawn at −0.1)"] = [-0.1] * (~greedy).sum(), gaps[~greedy]
        return [figures.scatter("Discretisation gap against ε", groups, "ε", "loss from discretising, points")]


def _cell_nodes(cell: list[Any]) -> list[Node]:
    nodes = [Node("x0: cell before last", "input"), Node("x1: last cell", "input")]
    for (first, a), (second, b) in cell:
        nodes.append(Node(f"x{len(nodes)} = {first}(x{a}) + {second}(x{b})", left=[a], right=[b]))
    return [*nodes, Node("concat(x1, x2, x3, x4)", "output", left=[1, 3], right=[2, 4])]


def _block_nodes(blocks: list[str]) -> list[Node]:
    """Return the chain of residual blocks that each stage of a staged network runs."""
    nodes = [Node("x0: the stage's input", "input")]
    for number, operation in enumerate(operation for operation in blocks if operation != "skip"):
        nodes.append(Node(f"x{number + 1} = x{number} + {operation}(x{number})", left=[number]))
    return [*nodes[:-1], replace(nodes[-1], role="output")]


def _conv_nodes(conv: dict[str, Any]) -> list[Node]:
    """Return a convolution's graph, with an arrow only from those operands that an association really reads."""
    levels = dag.levels_of(len(conv["pairs"]))
    nodes = [Node("n0: centre", "input"), Node("n1: neighbour", "input")]
    for names, (a, b) in zip(conv["pairs"], dag.pairs(levels), strict=True):
        uses = [any(dag.COEFFICIENTS[name][operand] for name in names) for operand in range(4)]
        reads_a, reads_b = uses[dag.A] or uses[dag.DISTANCE], any(uses[dag.B :])
        nodes.append(Node(f"n{len(nodes)} = {'+'.join(names)}(n{a}, n{b})", left=[a] * reads_a, right=[b] * reads_b))
    outputs = list(dag.output_nodes(levels))
    total = " + ".join(f"n{node}" for node in outputs) if len(outputs) < 3 else f"n{outputs[0]} + … + n{outputs[-1]}"
    nodes.append(Node(f"{conv['aggregation']}({total})", "output", left=outputs[::2], right=outputs[1::2]))
    needed = {len(nodes) - 1}
    for number in reversed(range(len(nodes))):
        if number in needed:
            needed.update(nodes[number].left, nodes[number].right)
        else:
            nodes[number] = Node(nodes[number].text, "unused")
    return nodes


PRESENTER = PointSeaNetPresenter()

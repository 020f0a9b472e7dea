"""Counts the parameters and multiply-adds (MACs) of many architectures at once, and estimates their latency."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pointsea.spaces.pids import genotype
from pointsea.spaces.pids.genotype import LEVELS, SKIPS, Codes, Genotype, scaled_width, to_json
from pointsea.spaces.pids.geometry import Pyramid, measure
from pointsea.spaces.pids.network import Network, stage_count, stem_width
from pointsea.spaces.pids.operator import STEM_KERNEL
from pointsea.spaces.pids.settings import PidsSettings
from pointsea.training.cost import calibration_clouds, cost_cloud, measure_cost
from pointsea.training.problem import Problem

Numbers = NDArray[Any]

_TIMED_NETWORKS = 24


class Costs:
    """The costs of architectures with the retraining's sizes, on the cloud for which a trial reports its costs.

    Parameters and MACs are computed without building a network, and equal what the retraining will report. The methods
    take codes of shape [architectures, stages, fields] and return [architectures], unless they say otherwise.
    """

    def __init__(self, settings: PidsSettings, problem: Problem) -> None:
        self.settings, self.shape, self.problem, task = settings, settings.retrain, problem, problem.task
        framing = task.framing(problem.dataset, self.shape)
        self.clouds, self.cloud = calibration_clouds(framing), cost_cloud(framing)
        pyramid = Pyramid(self.cloud, *measure(self.clouds, self.shape, task), tilted=self.shape.tilted_grids)
        self.points = [len(xyz) for xyz, _ in pyramid.levels]
        routes = {(level, level) for level in LEVELS} | {(level - 1, level) for level in LEVELS if level}
        self.pairs = {route: pyramid.around(*route).pair_count() for route in routes}
        self.outputs = task.output(1).out_features

    def _terms(self, codes: Codes) -> dict[str, Numbers]:
        """Count the parameters, the MACs of linear layers and of gathering neighbours, the operators and gates."""
        task, width = self.problem.task, cast(Any, stem_width(self.shape))  # an array from the first stage on
        rows = len(self.cloud.points) if task.framing.per_point else 1
        stem, level, widths = STEM_KERNEL * (task.channels - 2), 0, list[Numbers]()
        params, linear, gathering = (stem + 2) * width, self.points[0] * stem * width, self.pairs[0, 0] * stem
        for number, (kernel, expansion, depth, outputs, order) in enumerate(codes.transpose(1, 2, 0)):
            if number in SKIPS:
                width, level = width + widths[SKIPS[number]], level - 1
            widths.append(outputs := scaled_width(outputs, self.shape.multiplier))
            queries, gate = self.points[LEVELS[number]], (order == 2) * 2 * kernel
            # The stage's first operator reads the stage before. Its other operators are all alike.
            for inputs, source, count in ((width, level, 1), (outputs, LEVELS[number], depth - 1)):
                hidden, expands = expansion * inputs, expansion != 1
                # Each + 2 is a BatchNorm's weight and bias.
                layers = expands * (inputs + 2) * hidden + (kernel + 2) * hidden + (hidden + 2) * outputs
                params += count * (layers + gate * (kernel + 1))
                expanding = expands * self.points[source] * inputs * hidden
                linear += count * (expanding + queries * (hidden * outputs + gate * kernel))
                gathering += count * (self.pairs[source, LEVELS[number]] + queries) * kernel * hidden
            width, level = outputs, LEVELS[number]
        head = (width + task.categories + self.outputs) * self.shape.embedding
        return {
            "params": params + head + self.shape.embedding + self.outputs,
            "linear": linear + rows * head,
            "gathering": gathering,
            "operators": codes[..., genotype.DEPTH].sum(1),
            "gates": (codes[..., genotype.DEPTH] * (codes[..., genotype.ORDER] - 1)).sum(1),
        }

    def params(self, codes: Codes) -> Numbers:
        """Return the number of trainable parameters."""
        return self._terms(codes)["params"]

    def macs(self, codes: Codes) -> Numbers:
        """Return the multiply-adds for one cloud."""
        terms = self._terms(codes)
        return terms["linear"] + terms["gathering"]

    def measure_latency(self, codes: Codes) -> float:
        """Build one architecture, of shape [stages, fields], and return the seconds that it takes for one cloud."""
        network = Network(Genotype.model_validate(to_json(codes)), self.shape, self.problem.task)
        network.calibrate(self.clouds)
        return measure_cost(network.to(self.problem.device).eval(), self.cloud.to(self.problem.device))[2]

    def _latency_terms(self, codes: Codes) -> Numbers:
        return np.stack([np.ones(len(codes)), *self._terms(codes).values()], 1)

    @cached_property
    def _latency_fit(self) -> Numbers:
        """The seconds that each term costs, fitted by non-negative least squares to timings of random networks."""
        from scipy.optimize import nnls

        codes = genotype.draw(np.random.default_rng(0), _TIMED_NETWORKS, stage_count(self.problem.task))
        terms = self._latency_terms(codes)
        sizes = np.maximum(terms.mean(0), 1)
        return nnls(terms / sizes, list(map(self.measure_latency, codes)))[0] / sizes

    def budget_share(self, codes: Codes) -> Numbers:
        """Return the largest ratio of a cost to its budget. Above 1 is over budget. Latency is only estimated."""
        search, shares = self.settings.search, [np.zeros(len(codes))]
        if search.max_params:
            shares.append(self.params(codes) / search.max_params)
        if search.max_macs:
            shares.append(self.macs(codes) / search.max_macs)
        if search.max_latency:
            shares.append(self._latency_terms(codes) @ self._latency_fit / search.max_latency)
        return np.max(shares, axis=0)

    def fits(self, codes: Codes) -> bool:
        """Return whether one architecture, of shape [stages, fields], is within budget. Its latency is measured."""
        limit = self.settings.search.max_latency
        return bool(self.budget_share(codes[None])[0] <= 1) and (limit is None or self.measure_latency(codes) <= limit)

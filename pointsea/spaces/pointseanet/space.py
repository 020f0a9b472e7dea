"""PointSeaNet as a search space."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pointsea.ops import dag
from pointsea.settings import Flat
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pointseanet.genotype import NAMED, NODES, parse_genotype
from pointsea.spaces.pointseanet.halving import SuccessiveHalving, rung_sizes
from pointsea.spaces.pointseanet.implied import implied_sizes, implied_skeleton
from pointsea.spaces.pointseanet.presenter import PointSeaNetPresenter
from pointsea.spaces.pointseanet.presets import PRESETS, TASK_PRESETS
from pointsea.spaces.pointseanet.sampling import draw_finalists, uniform
from pointsea.spaces.pointseanet.search import BilevelSearch, final_weights
from pointsea.spaces.pointseanet.settings import PointSeaNetSettings
from pointsea.spaces.pointseanet.skeletons import build_network
from pointsea.spaces.space import Finished, GenotypeJson, RoundPlan, Space, Stated, Work
from pointsea.tasks.task import Task
from pointsea.training.problem import Problem

_FINALIST_SHARE = 1 / 7  # a finalist's step takes about this share of the time of a supernet's


class PointSeaNet(PointSeaNetPresenter, Space[PointSeaNetSettings]):
    """With one finalist, training the supernet is the whole search.

    With more, the supernet is a round of one piece, which searches may share, and successive halving is the conclusion.
    Without `search.supernet`, that halving is the whole search, and its finalists are drawn uniformly.
    """

    settings = PointSeaNetSettings
    presets, task_presets = PRESETS, TASK_PRESETS
    search_batches = 2
    search_lengths = ("search.finalists", "search.heat_steps", "search.epochs")
    named_genotypes = {name: genotype.model_dump(mode="json") for name, genotype in NAMED.items()}

    def read_genotype(self, parsed: Any) -> GenotypeJson:
        return parse_genotype(parsed).model_dump(mode="json")

    def random_genotype(self, settings: PointSeaNetSettings, problem: Problem) -> GenotypeJson:
        search, random = settings.search, np.random.default_rng(problem.seed)
        return draw_finalists(uniform(search), search, random, count=1, strongest=False)[0].model_dump(mode="json")

    def heavy_genotype(self, settings: PointSeaNetSettings, problem: Problem) -> GenotypeJson:
        """Make every operation a convolution, with the associations that store the most for the backward pass."""
        search = settings.search
        if search.max_cost:
            return self.random_genotype(settings, problem)
        allowed = [name for name in ("e3", "e5", "e2", "e1", "e4") if name in search.associations]
        later = "e5" if "e5" in allowed else allowed[0]
        pairs = [allowed[0], *[later] * (len(dag.pairs(search.levels)) - 1)]
        cell = [[("conv0", 0), ("conv0", node + 1)] for node in range(NODES)]
        form = {"blocks": ["conv0"] * search.blocks} if search.skeleton == "staged" else {"cell": cell}
        return self.read_genotype(form | {"convs": [{"pairs": pairs, "aggregation": search.aggregation}]})

    def implied_settings(self, preset: Flat, stated: Stated, genotypes: Sequence[GenotypeJson]) -> Flat:
        skeleton = implied_skeleton(stated, genotypes)
        return skeleton | implied_sizes(self.settings.defaults() | preset | skeleton, stated)

    def adapted_genotype(self, genotype: GenotypeJson, settings: PointSeaNetSettings) -> GenotypeJson:
        if settings.retrain.skeleton == "staged":
            return parse_genotype(genotype).as_chain().model_dump(mode="json")
        return genotype

    def rounds(self, settings: PointSeaNetSettings) -> list[RoundPlan]:
        supernet = RoundPlan("supernet", 1, settings.of_round("supernet"), "search")
        return [supernet] if settings.search.supernet and settings.search.finalists > 1 else []

    def piece(
        self, settings: PointSeaNetSettings, problem: Problem, round_name: str, number: int, finished: Finished
    ) -> Work:
        return BilevelSearch(settings.search, problem)

    def search(self, settings: PointSeaNetSettings, problem: Problem, finished: Finished) -> Work:
        search, random = settings.search, np.random.default_rng([problem.seed, 1])  # unrelated to a random genotype's
        if search.finalists == 1:
            return BilevelSearch(search, problem)
        weights = final_weights(finished["supernet"][0]) if search.supernet else uniform(search)
        finalists = draw_finalists(weights, search, random, search.finalists, strongest=search.supernet)
        return SuccessiveHalving(search, finalists, problem)

    def closing_steps(self, settings: PointSeaNetSettings) -> float:
        search, sizes = settings.search, rung_sizes(settings.search.finalists)
        share = _FINALIST_SHARE if search.supernet else 1 / sizes[-1]  # without one, the last rung's step is timed
        return sum(sizes) * search.heat_steps * share if search.finalists > 1 else 0

    def network(self, genotype: GenotypeJson, settings: PointSeaNetSettings, task: Task) -> TaskNetwork:
        return build_network(parse_genotype(genotype), settings.retrain, task)


POINTSEANET = PointSeaNet()

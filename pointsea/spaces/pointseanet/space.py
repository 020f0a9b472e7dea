"""PointSeaNet behind the search-space interface."""

from typing import Any

import numpy as np

from pointsea.spaces.pointseanet.genotype import EDGES, NAMED, Genotype, derive, operations
from pointsea.spaces.pointseanet.network import Network
from pointsea.spaces.pointseanet.search import BilevelSearch
from pointsea.spaces.pointseanet.settings import PRESETS, TASK_PRESETS, PointSeaNetSettings
from pointsea.spaces.space import Finished, GenotypeJson, Space
from pointsea.tasks.task import Task
from pointsea.training.problem import Problem


class PointSeaNet(Space[PointSeaNetSettings]):
    settings = PointSeaNetSettings
    presets, task_presets = PRESETS, TASK_PRESETS
    named_genotypes = {name: genotype.model_dump(mode="json") for name, genotype in NAMED.items()}

    def read_genotype(self, parsed: Any) -> GenotypeJson:
        return Genotype.model_validate(parsed).model_dump(mode="json")

    def random_genotype(self, settings: PointSeaNetSettings, problem: Problem) -> GenotypeJson:
        search, random = settings.search, np.random.default_rng(problem.seed)
        theta = random.random((len(EDGES), len(operations(search.convs)) + 1))
        beta = random.random(search.candidates().shape) * search.candidates()
        return derive(theta, beta, search.associations, search.aggregation, search.min_convs).model_dump(mode="json")

    def search(self, settings: PointSeaNetSettings, problem: Problem, finished: Finished) -> BilevelSearch:
        return BilevelSearch(settings.search, problem)

    def network(self, genotype: GenotypeJson, settings: PointSeaNetSettings, task: Task) -> Network:
        return Network.of(Genotype.model_validate(genotype), settings.retrain, task)


POINTSEANET = PointSeaNet()

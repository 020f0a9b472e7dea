"""PIDS behind the search-space interface."""

from typing import Any

from pointsea.spaces.candidate import Candidate, scores_of
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pids import search
from pointsea.spaces.pids.genotype import NAMED, Genotype
from pointsea.spaces.pids.network import Network
from pointsea.spaces.pids.predictors import KINDS
from pointsea.spaces.pids.settings import PRESETS, TASK_PRESETS, PidsSettings
from pointsea.spaces.space import Done, Finished, GenotypeJson, RoundPlan, Space, Work
from pointsea.tasks.task import Task
from pointsea.training.problem import Problem


class Pids(Space[PidsSettings]):
    settings = PidsSettings
    presets, task_presets = PRESETS, TASK_PRESETS
    named_genotypes = NAMED
    not_exportable = "the number of points on each of its levels depends on the cloud"

    def read_genotype(self, parsed: Any) -> GenotypeJson:
        return Genotype.model_validate(parsed).model_dump(mode="json")

    def random_genotype(self, settings: PidsSettings, problem: Problem) -> GenotypeJson:
        return search.random_genotype(settings, problem)

    def rounds(self, settings: PidsSettings) -> list[RoundPlan]:
        own, whole = settings.search, settings.of_search()
        rounds = [
            RoundPlan("sample", own.samples, settings.of_samples(), "search"),
            RoundPlan("predictor", len(KINDS) if own.folds else 0, settings.of_predictors()),
            RoundPlan("evolution", 1, whole),
            RoundPlan("finalist", own.finalists if own.finalists > 1 else 0, whole, "retrain"),
        ]
        return [planned for planned in rounds if planned.pieces]

    def piece(self, settings: PidsSettings, problem: Problem, round_name: str, number: int, finished: Finished) -> Work:
        if round_name == "sample":
            return search.sample(settings, problem, number)
        if round_name == "predictor":
            return search.cross_validate(settings, problem, number, finished["sample"])
        if round_name == "evolution":
            return search.shortlist(settings, problem, finished["sample"])
        best = finished["evolution"][0].shortlist
        return Candidate(settings, best[number], problem) if number < len(best) else Done({})

    def search(self, settings: PidsSettings, problem: Problem, finished: Finished) -> Work:
        finalists = [run for run in finished.get("finalist", ()) if run.result]
        if not finalists:
            return Done({"genotype": finished["evolution"][0].shortlist[0]})
        return Done({"genotype": finalists[scores_of(finalists, problem).argmax()].genotype})

    def network(self, genotype: GenotypeJson, settings: PidsSettings, task: Task) -> TaskNetwork:
        return Network(Genotype.model_validate(genotype), settings.retrain, task)


PIDS = Pids()

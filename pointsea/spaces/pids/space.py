"""PIDS as a search space."""

from typing import Any

from pointsea.spaces.candidate import Candidate, scores_of
from pointsea.spaces.finalist import Finalist
from pointsea.spaces.pids import search
from pointsea.spaces.pids.genotype import NAMED, Genotype
from pointsea.spaces.pids.network import Network
from pointsea.spaces.pids.predictors import PREDICTORS
from pointsea.spaces.pids.presenter import PidsPresenter
from pointsea.spaces.pids.settings import PRESETS, TASK_PRESETS, PidsSettings
from pointsea.spaces.space import Done, Finished, GenotypeJson, RoundPlan, Space, Work
from pointsea.tasks.task import Task
from pointsea.training.problem import Problem


class Pids(PidsPresenter, Space[PidsSettings]):
    """Its rounds are `sample`, `predictor`, `evolution` and `finalist`. The conclusion picks the best finalist."""

    settings = PidsSettings
    presets, task_presets = PRESETS, TASK_PRESETS
    named_genotypes = NAMED
    search_lengths = ("search.samples", "search.evolution_steps", "search.finalists", "search.epochs")
    not_exportable = "the number of points on each of its levels depends on the cloud"

    def read_genotype(self, parsed: Any) -> GenotypeJson:
        return Genotype.model_validate(parsed).model_dump(mode="json")

    def random_genotype(self, settings: PidsSettings, problem: Problem) -> GenotypeJson:
        return search.random_genotype(settings, problem)

    def rounds(self, settings: PidsSettings) -> list[RoundPlan]:
        finalists, of_samples = settings.search.finalists, settings.of_round("sample")
        # In the ids that sweep folders hold, the settings that the predictor round adds have no `search.` prefix.
        used = settings.of_round("predictor").items()
        of_predictors = {key if key in of_samples else key.removeprefix("search."): value for key, value in used}
        rounds = [
            RoundPlan("sample", settings.search.samples, of_samples, "search"),
            RoundPlan("predictor", len(PREDICTORS) if settings.search.folds else 0, of_predictors),
            RoundPlan("evolution", 1, settings.of_round("evolution")),
            RoundPlan("finalist", finalists if finalists > 1 else 0, settings.of_round("finalist"), "retrain"),
        ]
        return [planned for planned in rounds if planned.pieces]

    def piece(self, settings: PidsSettings, problem: Problem, round_name: str, number: int, finished: Finished) -> Work:
        if round_name == "sample":
            return search.sample(settings, problem, number)
        if round_name == "predictor":
            return search.cross_validate(settings, problem, number, finished["sample"])
        if round_name == "evolution":
            return search.choose_finalists(settings, problem, finished["sample"])
        best = finished["evolution"][0].payload["shortlist"]
        kind = Finalist if settings.search.keep_finalist else Candidate
        return kind(settings, best[number], problem) if number < len(best) else Done({})

    def search(self, settings: PidsSettings, problem: Problem, finished: Finished) -> Work:
        finalists = [run for run in finished.get("finalist", ()) if run.result]
        if not finalists:
            return Done({"genotype": finished["evolution"][0].payload["shortlist"][0]})
        return Done({"genotype": finalists[scores_of(finalists, problem).argmax()].genotype})

    def network(self, genotype: GenotypeJson, settings: PidsSettings, task: Task) -> Network:
        return Network(Genotype.model_validate(genotype), settings.retrain, task)


PIDS = Pids()

"""The pieces of a PIDS search: proxy-trained samples, the predictors' trial, evolution, and the finalists."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from pointsea.errors import InputError, PointseaError
from pointsea.records.schema import Forecast, Run
from pointsea.spaces.candidate import Candidate, scores_of
from pointsea.spaces.pids import predictors
from pointsea.spaces.pids.cost import Costs
from pointsea.spaces.pids.evolution import evolve
from pointsea.spaces.pids.genotype import Codes, draw, to_codes, to_json
from pointsea.spaces.pids.network import stage_count
from pointsea.spaces.pids.predictors import Numbers, unit_range
from pointsea.spaces.pids.settings import PidsSettings, PredictorName
from pointsea.spaces.space import Done, GenotypeJson
from pointsea.training.learner import seed_torch
from pointsea.training.problem import Problem

FEWEST_SAMPLES = 4
_MOST_TIMED = 200  # candidates whose latency is measured before giving up
_OVER_BUDGET = 1e3
_RANDOM_SHARE, _RANDOM_DRAWS = 0.9, (20, 50_000)


def _random(problem: Problem, purpose: int, number: int = 0) -> np.random.Generator:
    return np.random.default_rng([problem.seed, purpose, number])


def sample(settings: PidsSettings, problem: Problem, number: int) -> Candidate:
    """All samples meet the same batches, so their scores differ by less luck."""
    codes = draw(_random(problem, 0, number), 1, stage_count(problem.task))[0]
    return Candidate(settings.for_proxy(), to_json(codes), problem)


def _known(samples: Sequence[Run], problem: Problem) -> tuple[Codes, Numbers]:
    if len(samples) < FEWEST_SAMPLES:
        raise PointseaError(f"only {len(samples)} samples were trained, and a search needs {FEWEST_SAMPLES}")
    return np.array([to_codes(run.genotype) for run in samples]), scores_of(samples, problem)


def _pretrained(name: PredictorName, settings: PidsSettings, problem: Problem) -> torch.nn.Module:
    """On the MACs of random architectures, which are free to count."""
    seed_torch(random := _random(problem, 1), torch.device("cpu"))
    codes = draw(random, settings.search.cost_samples, stage_count(problem.task))
    macs = unit_range(Costs(settings.for_proxy(), problem).macs(codes))
    return predictors.trained(
        predictors.new_predictor(name, codes.shape[1]), codes, macs, settings.search.predictor_epochs
    )


def cross_validate(settings: PidsSettings, problem: Problem, number: int, samples: Sequence[Run]) -> Done:
    (codes, scores), name, search = _known(samples, problem), list(predictors.KINDS)[number], settings.search
    start = _pretrained(name, settings, problem)
    predicted = predictors.out_of_fold(start, codes, scores, search.folds or 2, search.predictor_epochs)
    scaled = [unit_range(own, scores).round(6).tolist() for own in (scores, predicted)]
    return Done({"forecast": Forecast(predictor=name, actual=scaled[0], predicted=scaled[1])})


def shortlist(settings: PidsSettings, problem: Problem, samples: Sequence[Run]) -> Done:
    """The best by evolution on the predictor. Without one it is random search: the best of the samples."""
    (codes, scores), search, costs = _known(samples, problem), settings.search, Costs(settings, problem)

    def objective(own: Codes, scaled: Numbers) -> Numbers:
        if not settings.has_budget:
            return scaled - search.cost_weight * np.log(costs.macs(own) / 1e9)
        share = costs.budget_share(own)
        return np.where(share <= 1, scaled, -_OVER_BUDGET * share)

    if search.predictor == "none":
        ranked = codes[np.argsort(-objective(codes, unit_range(scores)), kind="stable")]
    else:
        start = _pretrained(search.predictor, settings, problem)
        fitted = predictors.trained(start, codes, unit_range(scores), search.predictor_epochs)
        ranked = evolve(
            lambda own: objective(own, predictors.predict(fitted, own)),
            codes.shape[1],
            search.evolution_steps,
            _random(problem, 2),
        )
    if best := list(islice(filter(costs.fits, ranked[:_MOST_TIMED]), search.finalists)):
        return Done({"shortlist": [to_json(own) for own in best]})
    raise _over_budget(costs, ranked[:1])


def _over_budget(costs: Costs, nearest: Codes) -> InputError:
    return InputError(
        f"no architecture was found within the budget. The nearest has {costs.params(nearest)[0]:,} parameters and "
        f"{costs.macs(nearest)[0]:,} MACs, and takes {costs.measure_latency(nearest[0]):.4f} s"
    )


def random_genotype(settings: PidsSettings, problem: Problem) -> GenotypeJson:
    """Under a budget, one that uses at least nine tenths of it if there is any: the fair rival of a found one."""
    random, stages = _random(problem, 3), stage_count(problem.task)
    if not settings.has_budget:
        return to_json(draw(random, 1, stages)[0])
    costs, (rounds, count) = Costs(settings, problem), _RANDOM_DRAWS
    spare = []
    for _ in range(rounds):
        shares = costs.budget_share(codes := draw(random, count, stages))
        for own in filter(costs.fits, codes[(shares >= _RANDOM_SHARE) & (shares <= 1)][:_MOST_TIMED]):
            return to_json(own)
        spare.append(codes[np.where(shares <= 1, 1 - shares, shares).argmin()])
    for own in filter(costs.fits, spare):
        return to_json(own)
    raise _over_budget(costs, np.array(spare)[[costs.budget_share(np.array(spare)).argmin()]])

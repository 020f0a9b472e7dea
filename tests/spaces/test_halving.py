"""Drawing PointSeaNet's finalists within a limit on cost, and the successive halving among them."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pointsea
from pointsea import InputError
from pointsea.data.sources.cache import load_dataset
from pointsea.records.sweep import Sweep
from pointsea.spaces.pointseanet.genotype import NAMED, Genotype, derive
from pointsea.spaces.pointseanet.halving import SuccessiveHalving, rung_sizes
from pointsea.spaces.pointseanet.sampling import draw_finalists, draws, genotype_cost, uniform
from pointsea.training.machine import borrowed_process
from pointsea.training.problem import Problem
from pointsea.trial.runner import TrialRunner
from tests.helpers import findings, run_here, scheduled, tiny_spec, write_hdf5
from tests.spaces.test_pointseanet import settings
from tests.spaces.test_resolution import THINNED

HEATS = THINNED | {"search.finalists": 5, "search.heat_steps": 3, "retrain.weight_average": 0.9}
HEATS |= {"search.points": 24, "retrain.points": 24}


def everywhere(*pairs):
    return Genotype(cell=[[("conv0", 0), ("conv0", 1)]] * 3, convs=[{"pairs": pairs}])


def heats(finalists, changes, dataset="shapes"):
    own = settings(changes)
    return SuccessiveHalving(
        own.search, finalists, Problem.of(own, dataset, load_dataset(dataset, None), torch.device("cpu"))
    )


def run(learner):
    for epoch in range(learner.recipe.epochs):
        for step in range(learner.steps_per_epoch):
            learner.step(epoch, step)
    return learner


def test_the_cost_of_a_cell():
    search = settings({"search.k": 9}).search
    assert genotype_cost(NAMED["dgcnn"], search) == 4 * 2 + 1
    # Only the second pair multiplies a neighbour's row.
    assert genotype_cost(everywhere("e3", "e2", "e4"), search) == 6 * (1 + 9)


def test_draws_follow_beta():
    search = settings({"search.levels": 1}).search
    theta, beta = uniform(search)[0], np.array([[[0.1, 0.0, 0.6, 0.2, 0.1]]])
    drawn = Counter(own.convs[0].pairs[0][0] for own in draws((theta, beta), search, np.random.default_rng(0)))
    assert [drawn[f"e{n}"] / drawn.total() for n in range(1, 6)] == pytest.approx(beta.ravel(), abs=0.03)


@given(st.integers(0, 99), st.integers(16, 40), st.integers(0, 4))
def test_a_shortlist_has_different_genotypes_that_use_most_of_the_limit(seed, limit, min_convs):
    search = settings({"search.max_cost": limit, "search.min_convs": min_convs, "search.convs": 2}).search
    found = draw_finalists(uniform(search), search, np.random.default_rng(seed), 4, strongest=False)
    assert len(set(found)) == 4
    assert all(0.75 * limit <= genotype_cost(own, search) <= limit for own in found)
    assert all(sum("conv" in name for edges in own.cell for name, _ in edges) >= min_convs for own in found)


def test_the_papers_choice_comes_first_unless_it_is_too_dear():
    search, random = settings().search, np.random.default_rng(0)
    weights = np.tile([0.6, 0.1, 0.1, 0.2], (9, 1)), np.tile([0.1, 0.1, 0.6, 0.1, 0.1], (1, 3, 1))
    strongest = derive(*weights, search.associations, "max")
    assert draw_finalists(weights, search, random, 3)[0] == strongest
    assert strongest not in draw_finalists(weights, settings({"search.max_cost": 20}).search, random, 3)


def test_limits_that_no_draw_comes_near():
    generous, mean = (
        settings({"search.max_cost": limit, "search.min_convs": 6, "search.associations": ["e2", "e3"]}).search
        for limit in (10**6, 5)
    )
    assert (
        genotype_cost(draw_finalists(uniform(generous), generous, np.random.default_rng(0), 1, False)[0], generous) > 50
    )
    with pytest.raises(InputError, match=r"within search\.max_cost \(5\)"):
        draw_finalists(uniform(mean), mean, np.random.default_rng(0), 1)


def test_each_heat_halves_the_field():
    assert [rung_sizes(count) for count in (1, 2, 5, 8)] == [[1], [2], [5, 3, 2], [8, 4, 2]]


@pytest.mark.slow
def test_the_one_finalist_that_can_solve_the_task_wins():
    """A normal cannot be told from a point alone, and e1 never sees a neighbour."""
    finalists = [everywhere("e1"), Genotype(cell=[[("mlp", 0), ("skip", 1)]] * 3, convs=[])]
    finalists.append(everywhere("e3", "e2", "e2"))
    changes = {"task": "normals", "search.points": 128, "search.heat_steps": 40, "search.k": 8}
    learner = run(heats(finalists, changes, "furniture"))
    assert learner.outcome()["genotype"] == finalists[2].model_dump(mode="json")
    assert (learner.losses > 0).sum(1).tolist() == [3, 2]  # who dropped out trained no further


def test_a_finalist_that_diverges_only_loses():
    learner = heats([NAMED["fixed"], NAMED["dgcnn"]], {"search.heat_steps": 2})
    learner.networks[0].head.classifier.bias.data.fill_(torch.nan)
    assert learner.step(0, 1).isfinite()
    assert learner.ranking(1) == [1, 0]


@pytest.fixture(scope="module")
def undisturbed(clouds, tmp_path_factory):
    return run_here(tiny_spec(clouds, HEATS), tmp_path_factory.mktemp("heats")).store.location


@pytest.mark.slow
def test_stopped_after_every_step_it_ends_the_same(undisturbed, clouds, tmp_path):
    while True:
        with scheduled(tiny_spec(clouds, HEATS, checkpoint_seconds=1e-9), tmp_path) as schedule, borrowed_process(1):
            if (job := schedule.next_job(slots=1)) is None:
                break
            list(islice(TrialRunner(job, torch.device("cpu"), 1).run(), 2))
    assert findings(tmp_path) == findings(undisturbed)


@pytest.mark.slow
def test_test_labels_decide_nothing(undisturbed, tmp_path):
    run_here(tiny_spec(write_hdf5(tmp_path / "data", shift_test_labels=1), HEATS), tmp_path / "out")
    (honest,), (shifted,) = (findings(folder).values() for folder in (undisturbed, tmp_path / "out"))
    assert [key for key in honest if honest[key] != shifted[key]] == ["scores"]


@pytest.mark.slow
def test_tables_and_the_report_show_both_parts_of_the_search(undisturbed, tmp_path):
    tables, trial = pointsea.tables(undisturbed), next(Sweep(undisturbed).trials())
    assert tables["epochs"]["stage"].tolist() == ["search"] * 2 + ["heats"] * 3 + ["retrain"] * 2
    assert tables["trials"]["discretisation_gap"].notna().all()
    assert tables["trials"]["search_seconds"].item() == pytest.approx(tables["epochs"]["seconds"][:5].sum())
    assert trial.genotype in trial.search.payload["shortlist"]
    assert len(trial.search.payload["shortlist"]) == 5
    pointsea.report(undisturbed, tmp_path / "report.html")
    assert "β (softmax) by epoch" in (tmp_path / "report.html").read_text()


def test_searches_that_differ_only_in_their_heats_share_a_supernet(clouds, tmp_path):
    spec = tiny_spec(clouds, HEATS, ablate={"search.finalists": [3], "search.max_cost": [30], "search.epsilon": [0.1]})
    with scheduled(spec, tmp_path) as schedule:
        plans = [trial.plan for trial in schedule.sweep.trials()]
    assert len({plan.search_id for plan in plans}) == 4
    assert [plan.rounds == plans[0].rounds for plan in plans] == [True, True, True, False]

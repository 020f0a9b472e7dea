"""The decisions of successive halving, on made-up results."""

import math
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointsea.records.schema import Dimension
from pointsea.tune.searcher import Entry, RungScore, Searcher
from tests.helpers import python

SPACE = {"x": Dimension(low=0.0, high=1.0)}
SEARCHER = Searcher(SPACE, rungs=[1, 3, 9])


def paused(*scores, loss=None, x=0.5, **costs):
    return Entry({"x": x}, [RungScore((score,), loss, 3**rung) for rung, score in enumerate(scores)], "paused", costs)


def numbered(*entries):
    return dict(enumerate(entries))


def test_only_the_best_third_of_a_rung_goes_on():
    assert SEARCHER.promotion(numbered(paused(0.5), paused(0.9))) is None
    history = numbered(paused(0.5), paused(0.9), paused(0.7))
    assert SEARCHER.promotion(history) == 1
    history[1] = replace(history[1], state="running")
    assert SEARCHER.promotion(history) is None
    assert SEARCHER.promotion(history | {3: paused(0.95)}) == 3  # at once, without waiting for the rung to fill


def test_a_failed_config_gives_its_place_to_the_next():
    history = numbered(paused(0.5), replace(paused(0.9), state="failed"), paused(0.7), paused(0.6))
    assert SEARCHER.promotion(history) == 2
    assert SEARCHER.winner(history) == 2


def test_the_last_rungs_are_not_left_empty_when_no_more_configs_come():
    history = numbered(paused(0.5), paused(0.9, 0.91), paused(0.7))
    assert SEARCHER.promotion(history) is None
    assert SEARCHER.promotion(history, more_to_come=False) == 1
    assert SEARCHER.promotion(history | {3: Entry({"x": 0.1})}, more_to_come=False) is None  # it may yet be better


def test_no_config_is_promoted_that_would_not_end_in_time():
    history = numbered(paused(0.5), paused(0.9), paused(0.7))
    assert SEARCHER.promotion(history, seconds_left=2) == 1
    assert SEARCHER.promotion(history, seconds_left=1.9) is None


def test_a_short_trainings_score_is_never_compared_with_a_longer_ones():
    assert SEARCHER.ranking(numbered(paused(0.99), paused(0.5, 0.6), paused(0.6, 0.55), paused(0.1))) == [1, 2, 0, 3]


def test_the_loss_breaks_ties_and_outweighs_one_lucky_sample():
    assert SEARCHER.winner(numbered(paused(0.9, loss=0.3), paused(0.9, loss=0.2))) == 1
    rest = [paused(0.8, loss=0.2 + number / 100) for number in range(3)]
    assert SEARCHER.winner(numbered(paused(0.92, loss=0.5), paused(0.9, loss=0.1), *rest)) == 1
    assert SEARCHER.winner(numbered(paused(0.92, loss=0.2), paused(0.9, loss=0.1), *rest)) == 0


def test_with_costs_the_pareto_front_comes_first_and_its_two_ends_before_its_middle():
    results = [(0.9, 900), (0.89, 1000), (0.85, 500), (0.8, 300), (0.6, 100), (0.5, 200)]
    standings = SEARCHER.standings(numbered(*(paused(score, params=params) for score, params in results)), 0)
    assert standings[:2] == [0, 4]
    assert set(standings[4:]) == {1, 5}


@given(st.lists(st.floats(1, 1.19), min_size=6, max_size=6))
def test_noise_in_the_latency_changes_no_standing(noise):
    def standings(noise):
        results = zip([0.9, 0.8, 0.8, 0.7, 0.6, 0.5], [8, 8, 8, 4, 4, 1], noise, strict=True)
        return SEARCHER.standings(numbered(*(paused(score, latency=ms * factor) for score, ms, factor in results)), 0)

    assert standings(noise) == standings([1] * 6)


def test_each_datasets_best_is_promoted_if_their_scores_are_separate_objectives():
    scores = [(0.9, 0.5), (0.89, 0.49), (0.88, 0.48), (0.1, 0.6)]
    history = numbered(*(Entry({}, [RungScore(pair, None, 1)], "paused") for pair in scores))
    assert set(SEARCHER.standings(history, 0)[:2]) == {0, 3}


@given(
    st.lists(st.tuples(st.sampled_from([0.5, 0.6, -math.inf]), st.sampled_from([0.1, 0.2])), min_size=1), st.randoms()
)
def test_the_order_in_which_results_arrive_decides_nothing(results, random):
    entries = list(numbered(*(paused(score, loss=loss) for score, loss in results)).items())
    shuffled = random.sample(entries, len(entries))
    assert SEARCHER.ranking(dict(shuffled)) == SEARCHER.ranking(dict(entries))
    assert sorted(SEARCHER.ranking(dict(entries))) == list(range(len(results)))


def mean_proposal(history):
    return fmean(next(SEARCHER.proposals(history, number))["x"] for number in range(100, 112))


@pytest.mark.parametrize("best", [0.1, 0.9])
def test_the_model_learns_from_the_first_rung(best):
    history = numbered(*(paused(-abs(step / 20 - best), x=step / 20) for step in range(21)))
    assert mean_proposal(history) == pytest.approx(best, abs=0.2)


def test_a_higher_rung_overrules_the_first():
    early = [paused(0.9, 0.5, x=0.1 + step / 100) for step in range(4)]
    late = [paused(0.8, 0.9, x=0.9 + step / 100) for step in range(4)]
    assert mean_proposal(numbered(*early, *late, *(paused(0.1, x=0.3 + step / 50) for step in range(16)))) > 0.7


def test_refusals_alone_lead_towards_the_limit():
    history = numbered(*(Entry({"x": step / 20}, state="refused", excess=step) for step in range(20, 3, -1)))
    assert mean_proposal(history) < 0.35


def test_the_starting_points_come_first():
    searcher = replace(SEARCHER, space=SPACE | {"y": Dimension(choices=[1, 2])}, try_first=[{"x": 0.25}, {"y": 2}])
    assert next(searcher.proposals({}, 0))["x"] == 0.25
    assert next(searcher.proposals(numbered(paused(0.5)), 1))["y"] == 2


def test_it_needs_neither_torch_nor_ray():
    loaded = python("import sys, pointsea.tune.searcher; print(*sys.modules)").split()
    assert {"torch", "ray"} & set(loaded) == set()

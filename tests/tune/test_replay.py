"""The benchmarks of `auto`: the replay, on a small table of synthetic scores, and the live comparison."""

import json
import sys

import numpy as np
import pytest

from benchmarks import auto_live
from benchmarks.replay import __main__ as replay
from benchmarks.replay import build
from benchmarks.replay.searchers import SEARCHERS, Replay, curve, random_search
from benchmarks.replay.table import Table, read_table

TIMES = np.arange(1.0, 101)


def run(module, *words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", *map(str, words)])
        patch.setattr(build, "prepare_process", lambda threads: None)  # it would change the tests' own process
        module.main()


def build_table(file, configs, *options):
    run(build, "shapes", "--out", file, "--minutes=2", "--configs", configs, *options)
    return file


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return build_table(tmp_path_factory.mktemp("replay") / "table.parquet", 20, "--synthetic")


@pytest.mark.slow
def test_a_table_is_extended_but_never_mixed_with_another(file, tmp_path):
    other = build_table(build_table(tmp_path / "table.parquet", 5, "--synthetic"), 20, "--synthetic")
    assert read_table(other) == read_table(file)
    with pytest.raises(SystemExit, match="begun with other metric"):
        build_table(other, 21)


def test_each_config_is_nearest_to_itself_unless_a_kept_setting_differs(file):
    table = Table(file)
    free = np.ones(len(table.changes), bool)
    assert [table.nearest(changes, free) for changes in table.changes] == list(range(len(free)))
    free[1] = False  # the preset with other rotations
    point = table.changes[0] | {"rotation": "any"}
    assert table.changes[table.nearest(point, free, kept=["rotation"])]["rotation"] == "any"


@pytest.mark.parametrize("name", SEARCHERS)
def test_no_searcher_goes_by_test_scores(name, file):
    table, negated = Table(file), Table(file)
    negated.test = -negated.test
    scores, others = (curve(SEARCHERS[name], each, TIMES, seed=0)[20:] for each in (table, negated))
    assert scores.tolist() == (-others).tolist()


@pytest.mark.parametrize("name", SEARCHERS)
def test_a_config_that_diverged_is_never_chosen(name, file):
    table = Table(file)
    table.val[2::2] = table.test[2::2] = np.nan
    assert np.isfinite(curve(SEARCHERS[name], table, TIMES, seed=0)).all()


def test_random_search_pays_for_every_config_and_ends_with_the_best_on_validation(file):
    table = Table(file)
    random_search(done := Replay(table, np.inf, seed=0))
    drawn = ~table.is_start
    assert done.now == pytest.approx(table.cost[drawn].sum())
    assert done.held[-1][1] == table.test[drawn][table.val[drawn, -1].argmax(), -1]


def test_a_score_is_reached_only_when_the_curve_stays_there():
    means = np.array([[1, 3, 2, 3], [1, 2, 3, 4], [3, 3, 3, 2]])
    assert replay.shares_to_reach(means, np.array([3, 2, 3])).tolist() == [1, 0.5, np.inf]


@pytest.mark.slow
def test_the_report_says_that_a_table_is_synthetic(file, tmp_path, capsys):
    run(replay, file, "--replays=2", "--plot", tmp_path / "plot.svg")
    printed = capsys.readouterr().out
    assert "SYNTHETIC" in printed
    assert all(f". {name} |" in printed for name in SEARCHERS)
    assert "SYNTHETIC" in (tmp_path / "plot.svg").read_text()


@pytest.mark.slow
def test_a_real_table_has_every_result_at_every_rung(clouds, tmp_path):
    options = "--configs=1", "--set=halving.seconds=[0.05, 0.15]", "--set=genotype=gather-max"
    run(build, "mine", "--data", clouds, "--out", tmp_path / "table.parquet", *options)
    table = Table(tmp_path / "table.parquet")
    assert not table.header.synthetic
    assert table.is_start.tolist() == [True] * len(table.header.starts) + [False]
    assert np.isfinite([table.val, table.loss, table.test]).all()
    assert (table.cost > 0).all()


def test_the_live_comparison_goes_on_from_its_results(tmp_path, capsys):
    for seed, gain in enumerate([0.01, 0.02, 0.03]):
        for arm, words in {
            "fast": ["train", "--preset=fast"],
            "latency": ["auto", "--set=limits.latency=0.002000"],
        }.items():
            result = {"command": [*words, "shapes", "--minutes=20", f"--seed={seed}"], "seconds": 1200, "configs": 1}
            result |= {"val_score": 0.5, "test_score": 0.5 + gain * (arm == "latency"), "latency": 0.004}
            (tmp_path / f"{arm}-{seed}.json").write_text(json.dumps(result))
    run(auto_live, "shapes", "--out", tmp_path, "--arms", "latency")
    assert "latency minus fast, on test: +2.0 [-0.5, +4.5]" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="other options"):
        run(auto_live, "shapes", "--out", tmp_path, "--minutes=2")

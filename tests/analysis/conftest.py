import pytest

from tests.analysis.made_up import make_up, write_table


@pytest.fixture(scope="session")
def label_table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "data")


@pytest.fixture(scope="session")
def folded(label_table, tmp_path_factory):
    """A made-up sweep of two configs, two seeds and three folds, with latency as an objective."""
    keys = {"space": {"retrain.k": [2, 3]}, "sampler": "grid", "seeds": [0, 1], "objectives": ["score", "latency"]}
    return make_up(label_table, tmp_path_factory.mktemp("it's folded"), **keys)

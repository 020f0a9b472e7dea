"""`search` and `train` run one trial without Ray, and refuse what only a sweep can do."""

import numpy as np
import pytest

import pointsea
from pointsea import InputError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"search.max_cost": 1}}, r"max_cost is 1, but a cell with 4 convolutions .* needs 4"),
        ({"overrides": {"search.max_cost": 11, "search.associations": "e2"}}, "max_cost is 11, but a cell"),
        ({"overrides": {"search.max_cost": 5}, "genotype": "fixed"}, "max_cost is 5, but the genotype fixed needs"),
        ({"overrides": {"time_budget_minutes": 0.05}}, "cannot shorten one trial"),
        ({"overrides": {"resources.cpus": 2}}, "give --threads"),
        ({"overrides": {"retrain.epochs": 10**30}}, "above the limit"),
        ({"overrides": {"methods": 3}}, "methods must hold keys"),
        ({"overrides": ["retrain.k=3"]}, "overrides must be a dict"),
        ({"genotype": "x" * 300 + ".json"}, "does not exist"),
        ({"data": np.zeros((4, 9, 3))}, "data is a folder of files, not ndarray"),
        ({"data": [np.zeros((9, 3))]}, "not ndarray"),
    ],
)
def test_what_train_cannot_do_is_refused_before_it_starts(options, message, clouds, tmp_path):
    with pytest.raises(InputError, match=message):
        pointsea.train("clouds", tmp_path, **{"data": clouds, "preset": "cpu"} | options)
    assert not list(tmp_path.iterdir())

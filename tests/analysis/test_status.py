"""What `status` prints."""

import pytest

import pointsea
from pointsea.cli import show
from tests.analysis.test_scores import edit_records
from tests.helpers import invent_sweep, tiny_spec


@pytest.mark.parametrize("refit", [False, True])
def test_only_a_sweep_with_validation_scores_says_that_it_is_ranked_by_them(refit, clouds, tmp_path, capsys):
    invent_sweep(tiny_spec(clouds, {"retrain.refit": refit}), tmp_path, lambda job: {"score": 0.75, "test": 0.5})
    if refit:
        edit_records(tmp_path, "trials/*", lambda run: run["result"]["scores"].pop("val"))
    show.status(pointsea.status(tmp_path))
    printed = " ".join(capsys.readouterr().out.split())
    assert ("best on validation first" in printed) != refit
    assert ("test voted params" if refit else "val test params") in printed
    assert ("50.00 75.00" if refit else "75.00 50.00") in printed


def test_a_refitted_sweep_that_has_not_begun_is_not_said_to_be_ranked(clouds, tmp_path, capsys):
    invent_sweep(tiny_spec(clouds, {"retrain.refit": True}), tmp_path, lambda job: None)
    show.status(pointsea.status(tmp_path))
    assert "validation" not in capsys.readouterr().out

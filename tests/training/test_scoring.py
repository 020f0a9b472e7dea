"""The validation loss by which successive halving tells configs apart."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pointsea.data.sources.cache import load_dataset
from pointsea.training.problem import Problem
from pointsea.training.scoring import quick_score_and_loss
from pointsea.tune.spec_file import read_spec


@pytest.mark.parametrize(("metric", "expected"), [("accuracy", 0.2), ("class_accuracy", 1.0)])
def test_the_loss_rewards_the_commonest_class_only_if_the_score_does(metric, expected, clouds):
    dataset, settings = load_dataset("clouds", clouds), read_spec("quickstart", {"metric": metric}).spec.resolve({})
    problem = Problem.of(settings, "clouds", dataset, torch.device("cpu"))
    nine, one = np.flatnonzero(dataset.labels == 0)[:9], np.flatnonzero(dataset.labels == 1)[:1]
    problem = replace(problem, dataset=replace(problem.dataset, splits={"val": np.concatenate([nine, one])}))
    framing = problem.task.framing(problem.dataset, settings.retrain)
    _, loss = quick_score_and_loss(lambda batch: torch.tensor([[99.0, 0, 0]] * len(batch)), problem, framing)
    assert loss == pytest.approx(expected)

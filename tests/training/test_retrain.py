"""What a retraining learns from."""

import numpy as np
import torch

import pointsea
from pointsea import registry
from pointsea.diagnostics.step_timing import random_problem
from pointsea.tasks.classification import Classification
from pointsea.training.retrain import Retraining
from tests.helpers import TINY
from tests.spaces.test_pointseanet import settings

CPU = torch.device("cpu")


def test_micro_batches_add_up_to_the_batch(monkeypatch):
    gradients = []
    monkeypatch.setattr(Classification, "augment", lambda self, batch, random: batch)
    for micro_batch in (None, 3):
        own = settings({"retrain.micro_batch": micro_batch, "retrain.batch": 7})
        learner = Retraining(
            own, registry.load("space", "pointseanet").named_genotypes["fixed"], random_problem(own, "retrain", CPU), ""
        )
        sizes = []
        learner.model.register_forward_pre_hook(lambda _, args, sizes=sizes: sizes.append(len(args[0])))
        learner.batches.backward(learner.model.eval(), 0, 0)  # eval: BatchNorm sees only its micro-batch
        gradients.append([parameter.grad for parameter in learner.model.parameters()])
    assert sizes == [3, 2, 2]
    torch.testing.assert_close(*gradients)


def test_refit_trains_on_validation_and_reports_no_validation_score(clouds, tmp_path):
    own = settings({"retrain.refit": True})
    problem = random_problem(own, "retrain", CPU)
    problem.dataset.splits.update(train=np.arange(9), val=np.arange(9, 12), test=np.arange(12, 16))
    assert set(
        Retraining(own, registry.load("space", "pointseanet").named_genotypes["fixed"], problem, "").batches.samples
    ) == set(range(12))
    status = pointsea.train(
        "clouds", tmp_path, data=clouds, genotype="dgcnn", overrides=TINY | {"retrain.refit": True}, quiet=True
    )
    assert status.trials["val_score"].isna().all()
    assert status.trials["test_score"].notna().all()
    assert pointsea.load_model(status.best_model).settings.retrain.refit


def test_a_training_of_a_few_steps_gives_a_network_that_tells_easy_classes_apart(tmp_path):
    """With BatchNorm's initial statistics still in it, it would give every cloud the same class."""
    random, labels = np.random.default_rng(0), np.arange(120) % 3
    stretches = np.array([[1, 1, 1], [1, 1, 0.2], [0.2, 0.2, 1]])
    data = pointsea.Clouds(random.normal(size=(120, 64, 3)) * stretches[labels, None], labels)
    brief = {"retrain.epochs": 6}  # of two steps each
    status = pointsea.train("blobs", tmp_path, data=data, preset="tiny", genotype="dgcnn", overrides=brief, quiet=True)
    assert status.trials["test_score"].item() > 0.9

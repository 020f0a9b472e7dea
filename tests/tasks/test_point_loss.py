"""The loss of points' labels, and the strength of the augmentation of parts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.tasks.parts import Parts
from pointsea.tasks.segmentation import IMPOSSIBLE
from tests.tasks.test_augmentation import augmented, settings_of

TARGETS = torch.tensor([0, 0, 0, 1, -1, 2, 2])  # two clouds, of five and two points


def loss_of(logits, targets=TARGETS, weights=None, **changes):
    batch = Batch(torch.zeros(7, 3), (0, 5, 7), torch.zeros(2), targets, weights=weights)
    recipe = settings_of("parts").retrain.model_copy(update={"label_smoothing": 0} | changes)
    return Parts(About()).loss(logits, batch, recipe)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_it_is_the_weighted_cross_entropy_over_the_possible_labels(smoothing):
    logits, weights = torch.randn(7, 3, requires_grad=True), torch.rand(7)
    found = loss_of(F.pad(logits, (0, 2), value=IMPOSSIBLE), weights=weights, label_smoothing=smoothing)
    each = F.cross_entropy(logits, TARGETS, ignore_index=-1, label_smoothing=smoothing, reduction="none")
    expected = (each * weights).sum() / 6
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_the_overlap_of_certain_predictions_is_the_mean_of_the_clouds_mean_ious():
    logits = 20.0 * F.one_hot(torch.tensor([0, 0, 1, 1, 0, 2, 2]))
    iou = ((2 / 3 + 1 / 2) / 2 + 1) / 2
    assert loss_of(logits, overlap=2) - loss_of(logits) == pytest.approx(2 * (1 - iou), abs=1e-5)


def test_points_without_labels_have_no_gradient():
    logits = torch.randn(7, 3, requires_grad=True)
    loss_of(logits, torch.full((7,), -1), overlap=1, label_smoothing=0.1).backward()
    assert not logits.grad.any()


@pytest.mark.parametrize("stretch", [0, 0.5, 1])
def test_stretch_sets_the_range_of_the_scales(stretch):
    scales = np.diagonal(augmented("parts", stretch=stretch)[0], 0, 1, 2)
    assert (scales.min(), scales.max()) == pytest.approx((0.8**stretch, 1.25**stretch), abs=0.01)

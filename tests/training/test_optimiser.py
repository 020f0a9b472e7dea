"""The optimisers, the schedule and the weight average."""

from copy import deepcopy

import pytest
import torch

from pointsea.settings import Recipe
from pointsea.tasks.task import Output
from pointsea.training import tensor_file
from pointsea.training.muon import ITERATIONS, MOMENTUM, Muon, hidden_matrices
from pointsea.training.optimiser import Optimiser, WeightAverage, _eager, learning_rate
from tests.helpers import python

ALGORITHMS = [("sgd", 0), ("sgd", 0.9), ("nesterov", 0.9), ("adam", 0.5), ("adamw", 0.9)]


@pytest.mark.parametrize(("algorithm", "momentum"), ALGORITHMS)
@pytest.mark.parametrize("decay_biases", [True, False])
def test_optimisers_equal_torchs(algorithm, momentum, decay_biases):
    ours = torch.nn.Linear(5, 3)
    theirs, optimiser = deepcopy(ours), Optimiser(ours, algorithm, momentum, 0.1, decay_biases)
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0.1 * decay_biases}]
    if algorithm.startswith("adam"):
        adam = torch.optim.AdamW if algorithm == "adamw" else torch.optim.Adam
        expected = adam(groups, 0.01, (momentum, 0.999), weight_decay=0.1)
    else:
        expected = torch.optim.SGD(groups, 0.01, momentum, weight_decay=0.1, nesterov=algorithm == "nesterov")
    for step, x in enumerate(torch.randn(5, 4, 5)):
        for layer in (ours, theirs):
            layer(x).square().sum().backward(inputs=[layer.weight] if step == 2 else None)
        optimiser.step(0.01)
        expected.step()
        expected.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_muon_equals_torchs_on_each_matrix_of_a_stack():
    """Torch's computes in bfloat16, and so agrees to about two digits."""
    generator = torch.Generator().manual_seed(0)
    start = [torch.randn(shape, generator=generator) for shape in ((2, 32, 16), (32, 16), (16, 48))]
    ours = [torch.nn.Parameter(weight.clone()) for weight in start]
    theirs = [torch.nn.Parameter(matrix.clone()) for matrix in (*start[0], *start[1:])]
    optimiser = Muon(ours, weight_decay=0.1)
    expected = _eager(torch.optim.Muon)(theirs, 0.1, 0.1, MOMENTUM, ns_steps=ITERATIONS, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for weight in ours:
            weight.grad = torch.randn(weight.shape, generator=generator)
        for matrix, gradient in zip(theirs, (*ours[0].grad, ours[1].grad, ours[2].grad), strict=True):
            matrix.grad = gradient
        optimiser.step(0.1)
        with torch.no_grad():
            expected.step()
    for found, matrix, first in zip((*ours[0], *ours[1:]), theirs, (*start[0], *start[1:]), strict=True):
        assert (found - matrix).norm() < 0.03 * (matrix - first).norm()


def test_muon_takes_only_the_hidden_matrices_and_continues_exactly():
    def train(network, optimiser, inputs):
        for x in inputs:
            network[2](network[:2](x), None).square().sum().backward()
            optimiser.step(0.01)

    network, inputs = (
        torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Linear(16, 16), Output(16, 16)),
        torch.randn(6, 4, 3),
    )
    assert list(hidden_matrices(network)) == ["1.weight"]
    optimiser = Optimiser(network, "muon", 0.9, 0.1)
    train(network, optimiser, inputs[:3])
    resumed = deepcopy(network)
    restored = Optimiser(resumed, "muon", 0.9, 0.1)
    restored.load_state_dict(tensor_file.parse(tensor_file.dump(optimiser.state_dict())))
    train(network, optimiser, inputs[3:])
    train(resumed, restored, inputs[3:])
    torch.testing.assert_close(resumed.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_the_learning_rate_warms_up_then_follows_a_cosine():
    recipe = Recipe(points=1, epochs=1, batch=2, optimizer="sgd", lr=1, min_lr=0.2, warmup=0.2)
    rates = [learning_rate(recipe, step, 20) for step in (0, 3, 4, 12, 20)]
    assert rates == pytest.approx([0.2, 0.8, 1, 0.6, 0.2])


def test_the_average_has_statistics_that_fit_its_weights():
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    average, before = WeightAverage(network, 0.5), deepcopy(network.state_dict())
    for value in network.state_dict().values():
        value += 4
    average.update(step=100)
    average.swap()
    torch.testing.assert_close(
        network.state_dict(), {name: own + (2 if own.is_floating_point() else 4) for name, own in before.items()}
    )


@pytest.mark.parametrize(("algorithm", "momentum"), ALGORITHMS)
def test_a_stored_state_has_the_first_releases_names_and_continues_exactly(algorithm, momentum):
    def train(layer, optimiser, inputs):
        for x in inputs:
            layer(x).square().sum().backward()
            optimiser.step(0.01)

    layer, inputs = torch.nn.Linear(5, 3), torch.randn(6, 4, 5)
    optimiser = Optimiser(layer, algorithm, momentum, 0.1, decay_biases=False)
    train(layer, optimiser, inputs[:3])
    stored = tensor_file.parse(tensor_file.dump(optimiser.state_dict()))
    names = ["mean", "square", "steps"] if algorithm.startswith("adam") else ["mean"] if momentum else []
    assert list(stored) == [f"{name}_{number}" for name in names for number in (0, 1)]

    resumed = deepcopy(layer)
    restored = Optimiser(resumed, algorithm, momentum, 0.1, decay_biases=False)
    restored.load_state_dict(stored)
    train(layer, optimiser, inputs[3:])
    train(resumed, restored, inputs[3:])
    torch.testing.assert_close(resumed.state_dict(), layer.state_dict(), rtol=0, atol=0)


STEP_EACH = """
import sys, torch
from pointsea.training.optimiser import Optimiser
for algorithm in ("sgd", "adam", "adamw", "muon"):
    layer = torch.nn.Linear(16, 16)
    layer(torch.ones(16)).sum().backward()
    Optimiser(layer, algorithm, 0.9, 0.1).step(0.1)
print(*sys.modules)
"""


@pytest.mark.slow
def test_optimisers_do_not_import_the_compiler():
    assert "torch._dynamo" not in python(STEP_EACH).split()

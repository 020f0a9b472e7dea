"""Convolutions that run as a group, and the supernet's nodes that are made of such groups."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from pointsea import knn
from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.diagnostics.step_timing import random_problem
from pointsea.ops import conv_nodes, dag, mixed
from pointsea.ops.conv import conv_group
from pointsea.ops.conv_reference import conv_reference
from pointsea.ops.graph import Graph
from pointsea.spaces.pointseanet.network import Cell, Mixture, Network
from pointsea.spaces.pointseanet.search import BilevelSearch
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tasks.classification import Classification

SMALL = {"cells": 2, "width": 16, "k": 3, "embedding": 16, "points": 8, "batch": 4, "dropout": 0, "arch_warmup": 0}


def settings(**changes):
    search = {f"search.{name}": value for name, value in (SMALL | changes).items()}
    return POINTSEANET.settings.from_flat(POINTSEANET.presets["cpu"] | search)


def assert_group_equals_reference(choice, aggregation, backend, device="cpu", shape=(2, 3), sizes=(0, 5, 24), width=5):
    """`choice` is a number of relaxed pairs, or the associations of all the group's convolutions."""
    draw, is_relaxed = partial(torch.randn, generator=torch.Generator().manual_seed(0)), isinstance(choice, int)
    pairs, terms = (choice, choice) if is_relaxed else (len(choice), sum(map(len, choice)))
    given = [draw(shape[0], sizes[-1], width), draw(*shape, terms, width, width) / width, draw(*shape, pairs, width)]
    given += [draw(shape[1], pairs, 5).softmax(-1)] * is_relaxed
    graph, upstream = knn(given[0][0], 3, sizes), draw(*shape, sizes[-1], width)

    def one_by_one(x, graph, weight, bias, choices, aggregation):
        choices = choices if is_relaxed else [choices] * shape[1]
        inputs = [(x[s], graph, weight[s, m], bias[s, m], choices[m]) for s in range(len(x)) for m in range(shape[1])]
        return torch.stack([conv_reference(*each, aggregation) for each in inputs]).unflatten(0, shape)

    def run(function, device, dtype):
        x, weight, bias, *relaxed = inputs = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in given]
        output = function(x, Graph(graph.index.to(device), sizes), weight, bias, *(relaxed or [choice]), aggregation)
        # The gradient arrives with the strides that it has in a supernet.
        strided = upstream.to(output).permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3)
        return [tensor.cpu().double() for tensor in (output, *torch.autograd.grad(output, inputs, strided))]

    dtype, tolerance = (torch.float64, 1e-10) if backend == "pytorch" else (torch.float32, 1e-4)
    found = run(partial(conv_group, backend=backend), device, dtype)
    torch.testing.assert_close(found, run(one_by_one, "cpu", torch.float64), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("memory", ["kept", "recomputed", "in chunks"])
@pytest.mark.parametrize("aggregation", ["max", "sum", "mean"])
@pytest.mark.parametrize("choice", [1, 3, 10, (("e2",), ("e3", "e5"), ("e4",)), (("e1",), ("e4",), ("e5",))], ids=str)
def test_a_group_equals_its_convolutions_one_by_one(choice, aggregation, memory, monkeypatch):
    monkeypatch.setattr(conv_nodes, "is_gpu", lambda _: memory == "kept")
    if memory == "in chunks":
        monkeypatch.setattr(conv_nodes, "CHUNK_VALUES", 1)
    assert_group_equals_reference(choice, aggregation, "pytorch")


def edge_by_edge(cell, states, position, graph, mixture):
    """Equation 6 as it reads, through `conv_reference` and torch's own BatchNorm."""
    for edge, operation, strength in zip(cell.edges, cell.operations, mixture.strengths, strict=True):
        out = states[edge.source]
        if edge.conv is not None:
            inputs = out if position is None else out + position, graph, operation.weight, operation.bias
            out = operation.norm(conv_reference(*inputs, mixture.convs[edge.conv], operation.aggregation))
        elif edge.operation == "mlp":
            out = F.relu(operation.norm(operation.linear(out)))
        if len(states) == edge.node + 2:
            states.append(0)
        states[-1] = states[-1] + strength * out


def outputs_gradients_and_statistics(network, shape, is_drawn, dtype, device="cpu"):
    network, random = deepcopy(network).to(device, dtype), torch.Generator().manual_seed(0)

    def draw(*size):
        return torch.randn(size, generator=random).to(device, dtype)

    theta = draw(9, shape.convs + 3).requires_grad_()
    beta = draw(shape.convs, len(dag.pairs(shape.levels)), 5).requires_grad_()
    drawn = [tuple((dag.ASSOCIATIONS[best],) for best in conv) for conv in beta.argmax(-1).tolist()]
    mixture = Mixture(theta.softmax(-1)[:, :-1].flatten(), drawn if is_drawn else beta.softmax(-1))
    batch = Batch(draw(45, 3), (0, 5, 12, 20, 29, 39, 45), torch.zeros(6))
    output, inputs = network(batch, mixture), [theta, beta, *network.parameters()]
    gradients = torch.autograd.grad(output, inputs, draw(*output.shape), allow_unused=True, materialize_grads=True)
    evaluated = network.eval()(batch, mixture)
    return [tensor.detach().cpu().double() for tensor in (output, evaluated, *gradients, *network.buffers())]


def assert_supernet_equals_reference(changes, is_drawn, dtype, device="cpu"):
    torch.manual_seed(0)
    shape = settings(**changes).search
    network = Network.supernet(shape, Classification(About(classes=list("abc"))))
    for name, parameter in network.named_parameters():
        if ".norm." in name:  # as they start, all BatchNorms are alike, and swapping two would not show
            parameter.data += torch.rand_like(parameter)
    with mock.patch.object(Cell, "_add_mixed_nodes", edge_by_edge):
        expected = outputs_gradients_and_statistics(network, shape, is_drawn, torch.float64)
    tolerance = 1e-9 if dtype == torch.float64 else 1e-3
    results = outputs_gradients_and_statistics(network, shape, is_drawn, dtype, device)
    for got, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance * max(1, wanted.abs().max().item()))


@pytest.mark.parametrize(("dtype", "unused"), [(torch.float32, "_all_at_once"), (torch.float64, "_fused")])
@pytest.mark.parametrize("is_drawn", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"cells": 1, "convs": 3, "levels": 1, "width": 5, "relative": True},
        {"cells": 1, "convs": 1, "aggregation": "sum"},
    ],
    ids=str,
)
def test_a_supernet_equals_itself_run_edge_by_edge(changes, is_drawn, dtype, unused):
    """Numba takes only float32, so in float64 a CPU runs the form that a GPU does."""
    with mock.patch.object(mixed, unused, None):
        assert_supernet_equals_reference(changes, is_drawn, dtype)


def test_the_architecture_step_asks_for_no_gradient_of_a_weight():
    learner = BilevelSearch(settings().search, random_problem(settings(), "search", torch.device("cpu")))
    trainable = []
    learner.supernet.register_forward_pre_hook(
        lambda network, _: trainable.append({weight.requires_grad for weight in network.parameters()})
    )
    learner.step(0, 0)
    learner.step(0, 0)
    assert trainable == [{True}, {False}] * 2


@pytest.mark.parametrize("is_fusable", [True, False])
def test_a_step_in_bfloat16_is_close_to_one_in_float32(is_fusable, monkeypatch):
    monkeypatch.setattr(mixed, "is_fusable", lambda _: is_fusable)
    small = settings(cells=1)
    problem = random_problem(small, "search", torch.device("cpu"))
    wide, narrow = (BilevelSearch(small.search, replace(problem, precision=name)) for name in ("fp32", "bf16"))
    before = narrow.logits["beta"].detach().clone()
    assert narrow.step(0, 0).item() == pytest.approx(wide.step(0, 0).item(), rel=0.1)
    assert (narrow.logits["beta"] - before).abs().min() > 0


def test_the_weights_thaw_after_an_architecture_step_that_fails():
    learner = BilevelSearch(settings().search, random_problem(settings(), "search", torch.device("cpu")))
    failing = mock.patch.object(learner.architecture_batches, "backward_on", side_effect=torch.OutOfMemoryError)
    with failing, pytest.raises(torch.OutOfMemoryError):
        learner.step(0, 0)
    assert all(weight.requires_grad for weight in learner.supernet.parameters())

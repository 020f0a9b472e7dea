"""PointSeaNet's genotypes, networks and supernet search."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.data.sources.cache import load_dataset
from pointsea.diagnostics.step_timing import make_step, random_problem
from pointsea.ops import dag
from pointsea.spaces.pointseanet.genotype import NAMED, Genotype, derive
from pointsea.spaces.pointseanet.network import Mixture, Network
from pointsea.spaces.pointseanet.search import epsilon_greedy, explorations
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tasks.classification import Classification
from pointsea.training.model import Model
from pointsea.training.problem import Problem
from tests.helpers import TINY


def settings(changes=None, preset="cpu"):
    return POINTSEANET.settings.from_flat(
        POINTSEANET.presets[preset] | (TINY if preset == "cpu" else {}) | (changes or {})
    )


def model(changes=None, preset="cpu", classes=40):
    torch.manual_seed(0)
    return Model(
        settings(changes, preset),
        POINTSEANET.named_genotypes["fixed"],
        "",
        About(classes=list(map(str, range(classes)))),
    )


def search(clouds, changes=None):
    dataset = load_dataset("clouds", clouds)
    return POINTSEANET.search(
        settings(changes), Problem(Classification(dataset.about), dataset, torch.device("cpu"), 0), {}
    )


@pytest.mark.parametrize(("cells", "count"), [(3, 4_154_536), (6, 6_769_576), (9, 9_384_616)])
def test_parameter_counts_of_the_specification(cells, count):
    assert sum(parameter.numel() for parameter in model({"retrain.cells": cells}, "paper").parameters()) == count


def test_the_dag_of_each_level():
    assert dag.pairs(2) == [(0, 1), (0, 2), (2, 1)]
    assert [(len(dag.pairs(levels)), len(dag.output_nodes(levels))) for levels in (1, 2, 3)] == [
        (1, 1),
        (3, 2),
        (10, 7),
    ]


def copy_from_yardstick(theirs, ours):
    """Both list their layers in the same order; the yardstick keeps a convolution's matrices apart."""
    values, stacked = [], set()
    for module in theirs.modules():
        if hasattr(module, "maps"):
            values += [torch.stack([getattr(linear, name) for linear in module.maps]) for name in ("weight", "bias")]
            stacked = set(module.maps)
        elif module not in stacked:
            values += module.parameters(recurse=False)
    for target, value in zip(ours.parameters(), values, strict=True):
        target.data.copy_(value)


@pytest.mark.parametrize("graph", ["features", "xyz"])
@pytest.mark.parametrize("is_supernet", [False, True])
def test_whole_networks_equal_the_yardstick(real_data, graph, is_supernet):
    yardstick = runpy.run_path(str(real_data.parent / "yardstick" / "plain_pointseanet.py"))
    torch.manual_seed(0)
    shape = settings({"search.cells": 2, "search.convs": 2, "search.graph": graph, "search.dropout": 0}).search
    theirs = yardstick["Network"](
        10, 2, 16, 4, cell=None if is_supernet else yardstick["CELL"], embedding=16, graph=graph
    )
    theirs.head[1].p = theirs.head[3].p = 0
    task, xyz = Classification(About(classes=list("abcdefghij"))), torch.randn(6, 16, 3)
    ours = Network.supernet(shape, task) if is_supernet else Network.of(NAMED["fixed"], shape, task)
    copy_from_yardstick(theirs, ours)
    theta, beta = torch.randn(9, 5).softmax(-1), torch.randn(2, 3, 5).softmax(-1)
    mixture = Mixture(theta[:, :-1].flatten(), beta) if is_supernet else None
    expected = theirs(xyz, beta, theta) if is_supernet else theirs(xyz, yardstick["CONVS"])
    got = ours(Batch(xyz.flatten(0, 1), tuple(range(0, 97, 16)), torch.zeros(6)), mixture)
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("graph", ["features", "xyz"])
def test_outputs_ignore_the_order_of_points_and_other_clouds(graph):
    network, sizes = model({"retrain.graph": graph}).eval(), [30, 11, 19]
    clouds = [torch.randn(size, 3) for size in sizes]
    alone = torch.cat([network(cloud[torch.randperm(len(cloud))][None]) for cloud in clouds])
    torch.testing.assert_close(
        network(Batch(torch.cat(clouds), (0, 30, 41, 60), torch.zeros(3))), alone, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("graph", ["features", "xyz"])
@pytest.mark.parametrize("job", ["search", "retrain"])
def test_a_step_off_the_cpu_never_reads_from_its_device(graph, job, monkeypatch):
    """Meta tensors refuse to mix with the CPU's or to be read on the host. They take the GPU's PyTorch path."""
    monkeypatch.setattr("pointsea.training.scoring.Problem.outputs", lambda _, forward, batch: forward(batch))
    monkeypatch.setattr("pointsea.training.optimiser.Optimiser.step", lambda *_: None)  # it has no meta kernel
    own = settings({f"{job}.graph": graph, "search.arch_warmup": 0})
    assert make_step(
        job, own, POINTSEANET.named_genotypes["fixed"], random_problem(own, job, torch.device("meta"))
    )().is_meta


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
@pytest.mark.parametrize("candidates", [2, 5])
def test_epsilon_greedy_frequencies(epsilon, candidates):
    beta = torch.eye(candidates)[1].expand(20_000, 2, -1)
    drawn = epsilon_greedy(beta, torch.from_numpy(explorations(beta.shape, epsilon, np.random.default_rng(0)))).numpy()
    expected = epsilon / candidates + (1 - epsilon) * np.eye(candidates)[1]
    np.testing.assert_allclose(np.bincount(drawn.ravel(), minlength=candidates) / drawn.size, expected, atol=0.01)
    assert np.mean(drawn[:, 0] == drawn[:, 1]) == pytest.approx(np.sum(expected**2), abs=0.015)  # pairs draw alone


def mixtures_seen(learner, steps):
    seen = []
    learner.supernet.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs.get("mixture") or args[1]), with_kwargs=True
    )
    for step in range(steps):
        learner.step(step, 0)
    return [mixture.convs[0] for mixture in seen]


@pytest.mark.parametrize("greedy", [True, False])
def test_weight_steps_are_discrete_only_with_epsilon_greedy(clouds, greedy):
    changes = {"search.epsilon_greedy": greedy, "search.epsilon": 1, "search.arch_warmup": 0, "search.epochs": 6}
    seen = mixtures_seen(search(clouds, changes | {"search.associations": ["e4", "e1"]}), steps=6)
    for weights in seen[1::2] if greedy else seen:
        assert (weights[:, [1, 2, 4]] == 0).all()
        torch.testing.assert_close(weights.sum(-1), torch.ones(3))
    if greedy:
        assert {name for choice in seen[::2] for (name,) in choice} == {"e1", "e4"}
        assert len(set(seen[::2])) > 1


def test_each_step_moves_only_its_own_parameters_on_its_own_half(clouds):
    learner = search(clouds, {"search.arch_warmup": 0})
    halves = [set(feed.samples) for feed in (learner.weight_batches, learner.architecture_batches)]
    assert not halves[0] & halves[1]
    assert halves[0] | halves[1] == set(learner.problem.dataset.splits["train"])
    before = {name: logits.clone() for name, logits in learner.logits.items()}
    learner.step(0, 0)
    assert all(not logits.equal(before[name]) for name, logits in learner.logits.items())
    assert all(parameter.grad is None for parameter in (*learner.supernet.parameters(), *learner.logits.parameters()))


def test_the_architecture_waits_out_its_warm_up(clouds):
    learner = search(clouds, {"search.arch_warmup": 0.5})
    before = learner.logits["theta"].clone()
    learner.step(0, learner.steps_per_epoch - 1)
    assert learner.logits["theta"].equal(before)
    learner.step(1, 0)
    assert not learner.logits["theta"].equal(before)


def test_the_gap_ignores_the_statistics_that_training_left(clouds):
    learner = search(clouds, {"search.associations": ["e3"]})
    learner.step(0, 0)
    before, statistics = learner.validate(), [buffer.clone() for buffer in learner.supernet.buffers() if buffer.ndim]
    for buffer in learner.supernet.buffers():
        buffer += 5
    assert learner.validate() == before
    torch.testing.assert_close([buffer for buffer in learner.supernet.buffers() if buffer.ndim], statistics)
    assert before.val_score == before.payload["discrete_score"]  # one candidate: nothing to discretise


def worked_example():
    theta = np.full((9, 5), 0.01)  # conv0 conv1 mlp skip zero
    for edge, operation, weight in [
        (0, 3, 0.3),
        (1, 1, 0.2),
        (2, 2, 0.5),
        (3, 0, 0.1),
        (4, 3, 0.4),
        (6, 2, 0.2),
        (8, 0, 0.3),
    ]:
        theta[edge, operation] = weight
    theta[[0, 5], 4] = 0.9  # zero never wins
    return theta, np.array([[[0.2, 0.8]], [[0.6, 0.4]]]), ("e2", "e5"), "sum"


def test_deriving_a_genotype():
    genotype = derive(*worked_example())
    assert genotype.cell == ((("skip", 0), ("conv1", 1)), (("mlp", 0), ("skip", 2)), (("mlp", 1), ("conv0", 3)))
    assert [(conv.pairs, conv.aggregation) for conv in genotype.convs] == [((("e5",),), "sum"), ((("e2",),), "sum")]


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 12))
def test_random_genotypes_survive_json_and_train(seed, levels, convs):
    own = settings({"search.levels": levels, "search.convs": convs, "search.associations": ["e2", "e4"]})
    genotype = POINTSEANET.random_genotype(own, replace(random_problem(own, "retrain", torch.device("cpu")), seed=seed))
    assert Genotype.model_validate_json(Genotype(**genotype).model_dump_json()).model_dump(mode="json") == genotype
    assert {name for conv in genotype["convs"] for (name,) in conv["pairs"]} <= {"e2", "e4"}
    network = Model(own, genotype, "", About(classes=["a", "b"]))
    network(torch.randn(2, 8, 3)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"convs": [{"pairs": ["e1", "e2"]}] * 2}, "1, 3 or 10 pairs"),
        ({"convs": [{"pairs": ["e6"]}] * 2}, "e5"),
        ({"convs": []}, "uses 'conv0'"),
        ({"cell": [[["mlp", 0], ["mlp", 2]]] * 3}, "reads state 2"),
        ({"format": 2}, "upgrade pointsea"),
    ],
)
def test_wrong_genotypes_are_refused(change, message):
    with pytest.raises(ValidationError, match=message):
        POINTSEANET.read_genotype(POINTSEANET.named_genotypes["fixed"] | change)


def test_sorting_a_large_cloud_changes_nothing(monkeypatch):
    settings = POINTSEANET.settings.from_flat(POINTSEANET.presets["cpu"])
    model = Model(settings, POINTSEANET.named_genotypes["fixed"], "", About(classes=["a", "b"])).eval()
    seen, clouds = [], torch.randn(2, 90, 3, generator=torch.Generator().manual_seed(0))
    model.network.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(clouds)
    monkeypatch.setattr("pointsea.spaces.pointseanet.network._SORTED_POINTS", 50)
    model(clouds)
    torch.testing.assert_close(*seen)

"""PIDS's genotypes, networks and costs."""

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.data.sources.cache import load_dataset
from pointsea.spaces.pids import genotype
from pointsea.spaces.pids.cost import Costs
from pointsea.spaces.pids.geometry import Pyramid, polyhedron
from pointsea.spaces.pids.space import PIDS
from pointsea.training.cost import measure_cost
from pointsea.training.model import Model
from pointsea.training.norm_warm_up import NormWarmUp
from pointsea.training.problem import Problem
from pointsea.training.retrain import Retraining
from tests.helpers import plain_pids

CPU = torch.device("cpu")


def settings(changes=None, preset="cpu"):
    return PIDS.settings.from_flat(PIDS.presets[preset] | {"method": "pids"} | (changes or {}))


def names(count):
    return list(map(str, range(count)))


DATA = {
    "modelnet40": ({}, About(classes=names(40))),
    "semantickitti": ({"task": "scenes", "retrain.stem": 16}, About(point_classes=names(19))),
    "s3dis": ({"task": "scenes", "retrain.stem": 16}, About(point_classes=names(13), inputs=["red", "green", "blue"])),
}


@pytest.mark.parametrize(
    ("data", "name", "multiplier", "trainable"),
    [
        ("modelnet40", "first-order", 1, 1_270_152),
        ("modelnet40", "second-order", 1, 1_271_944),
        ("modelnet40", "modelnet40", 1, 466_444),
        ("modelnet40", "modelnet40", 1.25, 639_892),
        ("modelnet40", "modelnet40", 2, 1_356_020),
        ("semantickitti", "first-order", 1, 1_003_739),
        ("semantickitti", "second-order", 1, 1_005_979),
        ("semantickitti", "wide-decoder", 1, 1_958_507),
        ("semantickitti", "semantickitti", 1, 407_491),
        ("semantickitti", "semantickitti", 1.25, 595_271),
        ("semantickitti", "semantickitti", 2, 1_432_083),
        ("s3dis", "semantickitti", 1.25, 589_541),
    ],
)
def test_parameters_equal_those_of_the_authors_networks(data, name, multiplier, trainable):
    changes, about = DATA[data]
    model = Model(
        settings(changes | {"retrain.multiplier": multiplier}, "paper"), PIDS.named_genotypes[f"pids-{name}"], "", about
    )
    assert sum(parameter.numel() for parameter in model.parameters()) == trainable


def test_the_space_has_the_stated_size_and_is_drawn_uniformly():
    counts = [math.prod(map(len, stage)) for stage in genotype.CHOICES]
    assert math.prod(counts[:7]) == 892_616_806_656
    assert math.prod(counts) == 499_751_156_776_108_032
    codes = genotype.draw(np.random.default_rng(0), 6000, 11)
    for stage, fields in enumerate(genotype.CHOICES):
        for field, choices in enumerate(fields):
            values, counts = np.unique(codes[:, stage, field], return_counts=True)
            assert tuple(values) == choices
            assert counts / 6000 == pytest.approx(1 / len(choices), abs=0.03)


@pytest.mark.parametrize(("count", "edge"), [(5, (8 / 3) ** 0.5), (7, 2**0.5), (13, 1.05146)])
def test_kernels_are_regular(count, edge):
    centre, *corners = polyhedron(count)
    gaps = torch.cdist(torch.stack(corners), torch.stack(corners)).sort().values
    assert centre.norm() == 0
    assert torch.stack(corners).norm(dim=1).tolist() == pytest.approx([1] * (count - 1))
    assert gaps[:, 1 : {5: 4, 7: 5, 13: 6}[count]].flatten().tolist() == pytest.approx(
        [edge] * (count - 1) * {5: 3, 7: 4, 13: 5}[count], rel=1e-4
    )


def trained_a_little(dataset, name, **changes):
    own = settings({"task": load_dataset(dataset).about.task, "retrain.batch": 4, "retrain.points": 200} | changes)
    learner = Retraining(own, PIDS.named_genotypes[name], Problem.of(own, dataset, load_dataset(dataset), CPU), dataset)
    learner.step(0, 0)
    return learner.model, learner.framing.training_batch(np.arange(4), np.random.default_rng(0))


NETWORKS = [("shapes", "pids-modelnet40"), ("furniture", "pids-second-order"), ("rooms", "pids-semantickitti")]


@pytest.mark.parametrize(("dataset", "name"), NETWORKS)
def test_whole_networks_equal_their_plain_form(dataset, name):
    (model, batch), found = trained_a_little(dataset, name, **{"retrain.multiplier": 1.25}), []
    for form in (nullcontext, plain_pids):
        with form():
            out = model.eval()(batch)
            loss = model.task.loss(out, batch, model.settings.retrain)
            found.append(
                [out, torch.cat([own.flatten() for own in torch.autograd.grad(loss, list(model.parameters()))])]
            )
    for fused, plain in zip(*found, strict=True):
        assert (fused - plain).norm() < 1e-3 * plain.clamp(min=-100).norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("dataset", "name"), NETWORKS)
def test_a_clouds_output_depends_on_nothing_else(dataset, name, dtype, monkeypatch):
    if dtype == torch.float32:  # the statistics of one small batch would magnify the fused kernels' rounding
        monkeypatch.setattr(NormWarmUp, "set_step", lambda *_: None)
    model, batch = trained_a_little(dataset, name, **{"retrain.drop_connect": 0.5})
    model, batch = model.to(dtype), replace(batch, points=batch.points.to(dtype))
    rtol, atol = (1e-4, 1e-6) if dtype == torch.float32 else (1e-9, 1e-10)
    model.network.progress, first = 1.0, np.arange(200)
    crowded = replace(batch, points=batch.points * torch.where(torch.arange(len(batch.points)) < 200, 1, 0.2)[:, None])
    alone = model.eval()(batch.pick([0], [first]))
    for others in (batch, crowded):
        torch.testing.assert_close(model(others)[: len(alone)], alone, rtol=rtol, atol=atol)
    assert not model.train()(batch).equal(model(batch))


@pytest.mark.parametrize("dataset", ["shapes", "furniture", "rooms"])
def test_costs_are_counted_exactly(dataset):
    own = settings({"task": load_dataset(dataset).about.task, "retrain.multiplier": 0.75, "retrain.points": 128})
    problem = Problem.of(own, dataset, load_dataset(dataset), CPU)
    codes, costs = genotype.draw(np.random.default_rng(0), 3, 7 if dataset == "shapes" else 11), Costs(own, problem)
    for one, params, macs in zip(codes, costs.params(codes), costs.macs(codes), strict=True):
        network = Retraining(own, genotype.to_json(one), problem, "").model.eval()
        assert measure_cost(network, costs.cloud)[:2] == (params, macs)


def test_a_random_genotype_fills_its_budget():
    own = settings({"genotype": "random", "search.max_macs": 9_000_000})
    problem = Problem.of(own, "shapes", load_dataset("shapes"), CPU)
    codes = np.array([genotype.to_codes(PIDS.random_genotype(own, replace(problem, seed=seed))) for seed in range(3)])
    assert all(8_100_000 <= macs <= 9_000_000 for macs in Costs(own, problem).macs(codes))
    assert len(np.unique(codes, axis=0)) == 3


def test_tilted_grids_give_a_flat_surface_the_density_that_training_sees():
    torch.manual_seed(0)
    floor = Batch(torch.rand(8000, 3) * torch.tensor([1, 1, 0]) + 0.01, (0, 8000), torch.zeros(1))

    def points(**options):
        return len(Pyramid(floor, 0.02, [16] * 5, **options).levels[1][0])

    trained_on = sum(points(training=True) for _ in range(12)) / 12
    assert points() < 0.85 * trained_on
    assert points(tilted=True) == pytest.approx(trained_on, rel=0.07)

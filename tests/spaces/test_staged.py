"""PointSeaNet's staged skeleton: its blocks, its genotypes, and the search inside it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pointsea
from pointsea import InputError
from pointsea.data.about import About
from pointsea.diagnostics.step_timing import make_step, random_problem
from pointsea.models.onnx_file import onnx_bytes
from pointsea.models.prediction import TrainedModel
from pointsea.spaces.pointseanet.blocks import GatherMax, Moments
from pointsea.spaces.pointseanet.genotype import NAMED, Chain, derive_chain, parse_genotype
from pointsea.spaces.pointseanet.network import Mixture
from pointsea.spaces.pointseanet.sampling import draw_finalists, genotype_cost, uniform
from pointsea.spaces.pointseanet.skeletons import build_network, build_supernet
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tasks.augmentation import random_rotations
from pointsea.training.cost import measure_cost
from pointsea.tune.spec_file import read_spec
from tests.helpers import write_classes
from tests.spaces.test_pointseanet import settings
from tests.spaces.test_resolution import assert_plain_and_independent, clouds_of, packed

_SHAPE = {"points": 48, "cells": 2, "width": 16, "growth": 2, "k": 4, "stride": 3, "stem_stride": 1, "patch": 6}
_SHAPE |= {"bottleneck": 2, "depth": 1, "embedding": 32, "batch": 4, "dropout": 0, "epochs": 1, "moments": True}
SMALL = {f"{stage}.{key}": value for stage in ("search", "retrain") for key, value in _SHAPE.items()}
SMALL |= {"search.levels": 2, "search.convs": 2, "search.blocks": 3, "search.min_convs": 1, "search.max_cost": None}
EVERY_BLOCK = {"blocks": ["conv0", "max", "skip", "mlp"], "convs": [{"pairs": ["e3", "e2", "e4"]}]}
ABOUT = About(classes=["a", "b", "c"], point_classes=["a", "b"], point_ids=[0, 1])


def staged(changes=None):
    return settings(SMALL | (changes or {}), "fast")


def awaken(network):
    """Give every BatchNorm a weight, because a new network's blocks add nothing."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            torch.nn.init.uniform_(module.weight, 0.5, 1)
    return network


def build(task, changes=None, genotype=EVERY_BLOCK):
    torch.manual_seed(0)
    return awaken(TrainedModel(staged({"task": task} | (changes or {})), genotype, "", ABOUT))


def test_gather_max_is_the_maximum_over_the_neighbours_of_a_map_of_their_differences():
    block, x = awaken(GatherMax(5, 16)), clouds_of([30], width=5).points
    index = pointsea.knn(x, 4).index
    expected = block.norm(block.linear(x[index] - x[:, None]).amax(1)) + 1
    torch.testing.assert_close(block(x, index, added=torch.ones(30, 16)), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("columns", [3, 6])
def test_moments_are_the_radius_the_mean_and_the_covariance_of_the_neighbours_offsets(columns):
    points, rows = clouds_of([30], width=7).points, torch.tensor([4, 9])
    members = pointsea.knn(points[:, :3].contiguous(), 5).index[rows]
    found = Moments(columns, 16, 1.0).measure(points, members, rows)
    for measured, row, neighbours in zip(found, rows, members, strict=True):
        offsets = (points[neighbours] - points[row])[:, :columns]
        radius = offsets[:, :3].square().sum(1).mean().sqrt()
        offsets[:, :3] /= radius
        expected = torch.cat([radius[None], offsets.mean(0), offsets.T.cov(correction=0).flatten()])
        torch.testing.assert_close(measured, expected)


def test_neighbours_that_coincide_have_no_moments():
    found = Moments(3, 16, 1.0).measure(torch.ones(4, 3), torch.arange(4).expand(4, 4))
    assert found.abs().max() < 1e-5


@pytest.mark.parametrize(("task", "is_aligned"), [("classification", True), ("parts", True), ("normals", False)])
def test_an_aligning_network_ignores_how_an_object_lies(task, is_aligned):
    about = ABOUT.model_copy(update={"parts": [[0, 1]], "inputs": [] if task == "normals" else ["nx", "ny", "nz"]})
    torch.manual_seed(0)
    model = awaken(TrainedModel(staged({"task": task, "align": True}), EVERY_BLOCK, "", about)).eval()
    vectors = torch.rand(2, 40, model.task.channels // 3, 3) ** 2 * torch.tensor([3, 2, 1])
    rotations = torch.from_numpy(random_rotations("any", 2, 1, np.random.default_rng(0))).float()
    turned = vectors @ rotations[:, None]
    assert model(vectors.flatten(2)).allclose(model(turned.flatten(2)), atol=1e-4) == is_aligned
    assert model.settings.applies("align") == is_aligned


@pytest.mark.parametrize("task", ["classification", "normals"])
@pytest.mark.parametrize(
    "changes", [{"align": True}, {"retrain.stem_stride": 2}, {"retrain.stride": 1, "retrain.depth": 2}]
)
def test_a_network_equals_its_plain_form_and_ignores_other_clouds(task, changes):
    model, clouds = build(task, changes), clouds_of([40, 6, 25, 40])
    assert_plain_and_independent(model, clouds)


def test_each_stage_is_wider_has_fewer_points_and_searches_its_neighbours_once():
    model, shapes, searches = build("classification", {"retrain.cells": 3, "retrain.depth": 2}), [], []
    for stage in model.network.stages:
        stage[-1].register_forward_hook(lambda _, __, out: shapes.append(tuple(out.shape)))
    model.network.neighbours.register_forward_hook(lambda *_: searches.append(1))
    model(torch.randn(2, 27, 3))
    assert shapes == [(2 * 27, 16), (2 * 9, 32), (2 * 4, 64)]  # never fewer than k
    assert len(searches) == 3


def test_multiply_adds_are_counted_as_the_limit_on_cost_counts_them():
    def macs(genotype):
        wide = {"retrain.cells": 1, "retrain.width": 64}
        return measure_cost(build("classification", wide, genotype).eval(), packed(clouds_of([20])))[1]

    genotype = EVERY_BLOCK | {"convs": [{"pairs": ["e3", "e2", "e2"]}]}
    cost = genotype_cost(parse_genotype(genotype), staged().search)
    assert cost == 8  # 2.5 for the convolution in its bottleneck, 1 for the gather-max and 4 for the MLP, rounded up
    assert macs(genotype) - macs({"blocks": ["skip"]}) == 7.5 * 20 * 64**2


def test_a_supernet_that_has_decided_equals_the_network_of_its_genotype():
    own, task, batch = staged(), build("normals").task, packed(clouds_of([30, 20]))
    theta, beta = np.eye(4)[[1, 3, 2]] + 1e-9, np.eye(5)[[[0, 0, 0], [2, 1, 3]]]
    chain = derive_chain(theta, beta, own.search.associations, "max")
    assert chain.blocks == ("conv1", "skip", "mlp")
    supernet, network = awaken(build_supernet(own.search, task)), build_network(chain, own.retrain, task)
    network.load_state_dict({k: v for k, v in supernet.state_dict().items() if ".operations." not in k}, strict=False)
    for (mixed,), (chosen,) in zip(supernet.stages, network.stages, strict=True):
        for block, operation in enumerate(theta.argmax(1)):
            chosen.operations[block].load_state_dict(mixed.operations[4 * block + operation].state_dict())
    for convs in (torch.tensor(beta).float(), [conv.pairs for conv in chain.convs]):
        mixture = Mixture(torch.tensor(theta).float().flatten(), convs)
        torch.testing.assert_close(supernet(batch, mixture), network(batch), rtol=0, atol=1e-3)


@given(st.integers(0, 99), st.integers(8, 12), st.integers(0, 3))
def test_finalists_are_different_chains_within_the_limits(seed, limit, min_convs):
    search = staged({"search.max_cost": limit, "search.min_convs": min_convs}).search
    found = draw_finalists(uniform(search), search, np.random.default_rng(seed), 4, strongest=False)
    assert len(set(found)) == 4
    for chain in found:
        assert len(chain.blocks) == 3
        assert genotype_cost(chain, search) <= limit
        assert sum("conv" in name for name in chain.blocks) >= min_convs


def test_a_cell_runs_as_the_chain_of_its_operations():
    adapted = POINTSEANET.adapted_genotype(POINTSEANET.named_genotypes["dgcnn"], staged())
    assert parse_genotype(adapted) == Chain(blocks=[*["conv0"] * 3, "mlp", "conv0", "skip"], convs=NAMED["dgcnn"].convs)
    assert POINTSEANET.adapted_genotype(adapted, staged()) == adapted


def test_what_does_not_fit_a_skeleton_is_refused():
    with pytest.raises(InputError, match="needs retrain.skeleton=staged"):
        POINTSEANET.network(EVERY_BLOCK, settings(), build("normals").task)
    with pytest.raises(InputError, match=r"search.skeleton \(stacked\) and retrain.skeleton \(staged\)"):
        settings({"retrain.skeleton": "staged"})
    with pytest.raises(InputError, match=r"min_convs \(4\) is above the number of blocks \(3\)"):
        staged({"search.min_convs": 4})
    with pytest.raises(ValueError, match="block 0 uses 'conv0', but the operations are mlp, skip, max"):
        POINTSEANET.read_genotype({"blocks": ["conv0"]})


def test_each_skeleton_ignores_the_others_settings():
    assert staged({"search.graph": "features", "search.relative": True}).of_search() == staged().of_search()
    assert (
        settings({"search.depth": 3, "search.blocks": 5, "search.moments": True, "align": True}).of_search()
        == settings().of_search()
    )
    assert staged({"search.depth": 3}).of_search() != staged().of_search()


def test_a_fine_tuning_aligns_if_its_model_did(tmp_path):
    data = write_classes(tmp_path / "data")
    given = {"preset": "fast", "genotype": "gather-max", "overrides": SMALL | {"align": True, "retrain.votes": 1}}
    model = pointsea.train("own", tmp_path / "first", data=data, quiet=True, **given).best_model
    assert read_spec({"preset": "fast"}, {"retrain.init": str(model)}).spec.resolve({}).align


@pytest.mark.parametrize("job", ["search", "retrain"])
def test_a_step_in_bfloat16_learns_in_float32(job):
    own = staged({"task": "normals", "search.epsilon_greedy": False})
    problem = replace(random_problem(own, job, torch.device("cpu")), precision="bf16")
    assert make_step(job, own, EVERY_BLOCK, problem)().isfinite()


@pytest.mark.slow
def test_a_search_finds_a_chain_that_learns_parts(tmp_path):
    brief = {"search.finalists": 2, "search.heat_steps": 2, "search.subset": 0.2, "search.levels": 1}
    brief |= {"retrain.points": 128, "retrain.epochs": 6, "retrain.batch": 16, "retrain.votes": 1}
    done = pointsea.train("furniture", tmp_path, preset="fast", overrides=SMALL | brief, quiet=True)
    assert done.trials["val_score"].item() > 0.7
    assert len(json.loads(next(tmp_path.glob("trials/*/*/genotype.json")).read_text())["blocks"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "scenes"])
def test_onnx_gives_the_networks_outputs_for_any_number_of_points(task):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = build(task, {"retrain.stem_stride": 2 if task == "classification" else 1, "align": True}).eval()
    session = onnxruntime.InferenceSession(onnx_bytes(model))
    for points in (9, 70):
        clouds = torch.randn(2, points, model.task.channels)
        (found,) = session.run(None, {"clouds": clouds.numpy()})
        torch.testing.assert_close(torch.from_numpy(found), model(clouds), rtol=0, atol=1e-4)

"""Compares steps that are replayed from a graph with the same steps run in Python, on a real or a simulated GPU."""

from unittest import mock

import numpy as np
import torch

from pointsea.diagnostics.step_timing import random_problem
from pointsea.spaces.pointseanet.halving import SuccessiveHalving
from pointsea.spaces.pointseanet.sampling import draw_finalists, uniform
from pointsea.spaces.pointseanet.search import BilevelSearch
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training import graphed_step, norm_warm_up
from pointsea.training.retrain import Retraining

STEPS, _VALIDATED = 12, 10  # a validation comes after the tenth step
_SMALL = {"points": 32, "batch": 8, "width": 16, "embedding": 32, "epochs": STEPS, "dropout": 0.2, "lr": 2e-3}
_STAGED = {"skeleton": "staged", "optimizer": "muon", "cells": 2, "stride": 2, "growth": 2}
# Each has a learner, the settings of its stage, and other settings.
CASES = {
    "stacked": (Retraining, {"optimizer": "sgd", "clip": 1.0, "weight_average": 0.5, "graph": "features"}, {}),
    "staged": (Retraining, _STAGED | {"stem_stride": 2, "micro_batch": 4}, {"balance": "weights"}),
    "parts": (Retraining, _STAGED | {"moments": True, "overlap": 1.0}, {"task": "parts", "align": True}),
    "scenes": (Retraining, _STAGED, {"task": "scenes", "balance": "weights"}),
    "normals": (Retraining, _STAGED, {"task": "normals"}),
    "retrieval": (Retraining, {"compactness": 1.0}, {"task": "retrieval"}),
    "stacked search": (BilevelSearch, {"arch_warmup": 0.1}, {}),
    "staged search": (BilevelSearch, _STAGED | {"arch_warmup": 0.1, "min_convs": 2}, {}),
    "heats": (SuccessiveHalving, {"finalists": 3, "heat_steps": _VALIDATED}, {}),
}


def _learner(case, device):
    kind, changes, others = CASES[case]
    stage = "retrain" if kind is Retraining else "search"
    flat = {f"{stage}.{key}": value for key, value in (_SMALL | changes).items()}
    flat |= dict.fromkeys(("search.skeleton", "retrain.skeleton"), changes.get("skeleton", "stacked"))
    flat |= {"search.min_convs": 2, "cuda_graphs": True}
    settings = POINTSEANET.settings.from_flat(POINTSEANET.presets["tiny"] | flat | others)
    larger = POINTSEANET.settings.from_flat(settings.flat() | {f"{stage}.points": 48})  # so that every tile is full
    problem = random_problem(larger, stage, device)
    if kind is Retraining:
        return Retraining(settings, POINTSEANET.random_genotype(settings, problem), problem, "")
    if kind is BilevelSearch:
        return BilevelSearch(settings.search, problem)
    finalists = draw_finalists(uniform(settings.search), settings.search, np.random.default_rng(0), 3)
    return SuccessiveHalving(settings.search, finalists, problem)


def _trained(case, device):
    """Return the losses, how far each part of the state has moved, and the number of graphs."""
    learner = _learner(case, device)

    def state():
        parts = (module.state_dict().values() for module in learner.state.values())
        return [torch.cat([value.flatten().float().cpu() for value in part]) for part in parts]

    before, losses = state(), []
    with mock.patch.object(
        graphed_step.GraphedStep, "_record", autospec=True, side_effect=graphed_step.GraphedStep._record
    ) as record:
        for done in range(STEPS):
            losses.append(learner.step(*divmod(done, learner.steps_per_epoch)))
            if done + 1 == _VALIDATED:
                learner.validate()
    moved = [after - start for after, start in zip(state(), before, strict=True)]
    return torch.stack(losses).cpu(), moved, record.call_count


def assert_replays_equal_steps(case, device, tolerance):
    with mock.patch.object(norm_warm_up, "_WINDOW_RATIO", 0.4):  # so that BatchNorm's momentum settles in four steps
        losses, moved, graphs = _trained(case, device)
        with mock.patch.object(graphed_step, "_has_room", return_value=False):
            expected_losses, expected_moves, no_graphs = _trained(case, device)
    assert (graphs, no_graphs) == ({Retraining: 1, BilevelSearch: 2, SuccessiveHalving: 3}[CASES[case][0]], 0)
    torch.testing.assert_close(losses, expected_losses, rtol=tolerance, atol=0)
    for found, expected in zip(moved, expected_moves, strict=True):
        assert (found - expected).norm() <= 5 * tolerance * expected.norm()

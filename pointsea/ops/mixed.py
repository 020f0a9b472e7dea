"""One node of a supernet's cell: the weighted sum of every candidate operation on every earlier state (equation 6).

Axes: S earlier states, M candidate convolutions on each, N points, C channels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.ops import dag
from pointsea.ops.conv import conv_group, conv_on_cpu
from pointsea.ops.cpu.launch import is_fusable, pad_to_lanes, uncompiled, unpadded
from pointsea.ops.cpu.norm import normalised_sum
from pointsea.ops.device import constant, full_precision
from pointsea.ops.graph import Graph
from pointsea.ops.linear import linear
from pointsea.ops.norm import LINEAR, RELU, normalise_together


class Candidates(NamedTuple):
    """The parameters of the operations on one state: M convolutions, then a dense layer. The skip has none."""

    weights: Sequence[Tensor]  # M of [pairs, C, C]
    biases: Sequence[Tensor]  # M of [pairs, C]
    dense: Tensor  # [C, C]
    norms: Sequence[nn.BatchNorm1d]  # M + 1


class MixedNode(NamedTuple):
    """All that a node is computed from."""

    states: Sequence[Tensor]  # S of [N, C]
    position: Tensor | None  # [N, C], which is added to the convolutions' inputs
    graph: Graph
    candidates: Sequence[Candidates]  # one for each state
    choices: Sequence[dag.Choice] | Tensor  # of each convolution: named associations, or relaxed ones [M, pairs, 5]
    aggregation: dag.Aggregation
    strengths: Tensor  # [S, M + 2], positive: the weights of the convolutions, the dense layer and the skip


@uncompiled
def mix(node: MixedNode) -> Tensor:
    """Return the node's value, [N, C], and update the running statistics of its BatchNorms."""
    return (_fused if is_fusable(node.states[0]) else _all_at_once)(node)


def _fused(node: MixedNode) -> Tensor:
    """On a CPU, each operation runs on all states in one launch, and one call normalises and adds all the results."""
    x, convs = pad_to_lanes(torch.stack(list(node.states))), len(node.choices)
    inputs, results = x if node.position is None else x + pad_to_lanes(node.position), []
    for number, choice in enumerate(node.choices):
        weight = torch.stack([edge.weights[number] for edge in node.candidates])
        bias = torch.stack([edge.biases[number] for edge in node.candidates])
        results.append(conv_on_cpu(inputs, node.graph, weight, bias, choice, node.aggregation))
    results.append(linear(x, pad_to_lanes(torch.stack([edge.dense for edge in node.candidates]), axes=2)).to(x.dtype))
    scales, of_skips = node.strengths.T.split([convs + 1, 1])
    with full_precision(x):
        skipped = (of_skips @ x.flatten(1)).view(x.shape[1:])
    norms = list(zip(*(edge.norms for edge in node.candidates), strict=True))
    total = normalised_sum(results, norms, [*[LINEAR] * convs, RELU], scales, skipped)
    return unpadded(total, node.states[0].shape[1])


def _all_at_once(node: MixedNode) -> Tensor:
    """On a GPU, where launches take the time, there is one group of convolutions, one BatchNorm and one sum."""
    x, convs = torch.stack(list(node.states)), len(node.choices)
    weight = torch.stack([weight for edge in node.candidates for weight in edge.weights]).unflatten(0, (-1, convs))
    bias = torch.stack([bias for edge in node.candidates for bias in edge.biases]).unflatten(0, (-1, convs))
    inputs = x if node.position is None else x + node.position
    if isinstance(node.choices, Tensor):
        results = [conv_group(inputs, node.graph, weight, bias, node.choices, node.aggregation)]
    else:  # different DAGs cannot share their launches
        each = zip(weight.split(1, 1), bias.split(1, 1), node.choices, strict=True)
        results = [conv_group(inputs, node.graph, *arguments, node.aggregation) for arguments in each]
    # In this order of the factors, each matrix's gradient has that matrix's layout, and autograd need not copy it.
    results.append((torch.stack([edge.dense for edge in node.candidates]) @ x.mT).mT.unsqueeze(1))
    joined = torch.cat([result.permute(2, 0, 1, 3) for result in results], 2).flatten(1, 2)  # [N, S (M + 1), C]
    del results  # their memory is needed for the BatchNorm
    scales, of_skips = node.strengths.split([convs + 1, 1], 1)
    normalised = normalise_together(joined, [norm for edge in node.candidates for norm in edge.norms], scales)
    slopes = constant((*[LINEAR] * convs, RELU) * len(x), x.device, x.dtype)  # only the dense layers have a ReLU
    with full_precision(x):
        total = F.prelu(normalised, slopes).sum(1)
        return torch.addmm(total.view(1, -1), of_skips.T, x.flatten(1)).view_as(total)

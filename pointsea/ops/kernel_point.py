"""Kernel-point convolution: a point's neighbours are weighted by how near they lie to a few fixed points around it.

Its depthwise form is y_ic = sum_k w_kc g_ik sum_j h_ijk u_jc. Here u holds the features of the neighbours j of point i,
h is the influence of kernel point k on each, w holds the weights, and g is an optional gate.

Axes: Q queries (the points that get an output), S supports (the points that are read), M places in a list of
neighbours, K kernel points, and C, H or D channels. The CPU kernels need a multiple of 16 channels, so the layers here
pad with zeros on the way in and cut the padding off on the way out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointsea.ops.cpu import kernel_point as fused
from pointsea.ops.cpu.launch import is_fusable, pad_to_lanes, unpadded
from pointsea.ops.graph import Offsets
from pointsea.ops.linear import linear
from pointsea.ops.norm import LINEAR, RELU, normalise

Layer = tuple[Tensor, nn.BatchNorm1d]
"""A weight matrix, and the BatchNorm that follows it."""


@dataclass(frozen=True)
class Neighbourhood:
    """The neighbours that each query has among the supports."""

    queries: Tensor
    """Their coordinates, [Q, 3]."""
    supports: Tensor
    """Their coordinates, [S, 3]."""
    index: Tensor
    """The rows of each query's neighbours, [Q, M], as `within_radius` returns them. Empty places hold -1."""
    offsets: Offsets
    """Where each cloud's queries start."""
    cell: float
    """The side of the cubes of the grid that the supports were subsampled on."""

    def pair_count(self) -> int:
        """Return the number of (query, neighbour) pairs. On a GPU, this waits for the device."""
        return int((self.index >= 0).sum())


class Influences(ABC):
    """The influences h_ijk = max(0, 1 - |x_j - x_i - p_k| / extent) of the kernel points p on every neighbour."""

    density: Tensor
    """The sum of h over each query's neighbours, [Q, K]."""

    @abstractmethod
    def interact(self, features: Tensor, weight: Tensor, gate: Tensor | None = None) -> Tensor:
        """Return the depthwise convolution y [Q, H] of the features u [S, H], with w [K, H] and g [Q, K]."""


class DenseInfluences(Influences):
    """The plain PyTorch form, which stores every h and runs on any device."""

    def __init__(self, around: Neighbourhood, kernel: Tensor, extent: float) -> None:
        self.index = around.index.clamp(min=0).long()
        relative = around.supports[self.index] - around.queries[:, None]
        gaps = torch.linalg.vector_norm(relative[:, None] - kernel[None, :, None], dim=-1)
        self.values = F.relu(1 - gaps / extent) * (around.index >= 0)[:, None]  # [Q, K, M]
        self.density = self.values.sum(-1)

    def interact(self, features: Tensor, weight: Tensor, gate: Tensor | None = None) -> Tensor:
        sums = self.values @ features.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)
        return ((sums if gate is None else sums * gate[:, :, None]) * weight).sum(1)


class SparseInfluences(Influences):
    """The fused CPU form. A neighbour is near about one kernel point, so it stores only the h that are not zero."""

    def __init__(self, around: Neighbourhood, kernel: Tensor, extent: float) -> None:
        self.lists, self.density = fused.list_influences(
            around.queries, around.supports, around.index, around.offsets, kernel, extent
        )

    def interact(self, features: Tensor, weight: Tensor, gate: Tensor | None = None) -> Tensor:
        return fused.interact(self.lists, features, weight, gate)


def influences(around: Neighbourhood, kernel: Tensor, extent: float) -> Influences:
    """Compute the influences of the kernel points [K, 3], in the fastest form that the device and type allow."""
    return (SparseInfluences if is_fusable(around.queries) else DenseInfluences)(around, kernel, extent)


def full_convolution(x: Tensor, influence: Influences, layer: Layer) -> Tensor:
    """Convolve x [S, C] with a weight [D, K * C] that mixes all channels, normalise, and apply ReLU. Returns [Q, D]."""
    count = influence.density.shape[1]
    # In a depthwise convolution of K copies of x, kernel point k picks out copy k.
    picks = torch.eye(count, device=x.device, dtype=x.dtype).repeat_interleave(x.shape[1], 1)
    sums = influence.interact(_padded(x.repeat(1, count)), _padded(picks))
    return unpadded(_linear(sums, layer, RELU), len(layer[0]))


def inverted_bottleneck(
    x: Tensor, influence: Influences, expand: Layer | None, depthwise: Layer, project: Layer, gate: Tensor | None
) -> Tensor:
    """Widen the features, convolve them depthwise, and narrow them. ReLU follows the first two steps.

    Args:
        x: The supports' features, [S, C].
        influence: The kernel points' influences.
        expand: The first layer, with a weight [H, C]. If it is None, H is C.
        depthwise: The convolution, with a weight [K, H].
        project: The last layer, with a weight [D, H].
        gate: A factor for each query and kernel point, [Q, K], or None.

    Returns:
        The queries' features, [Q, D].
    """
    hidden = _padded(x) if expand is None else _linear(_padded(x), expand, RELU)
    weight, norm = depthwise
    hidden = normalise(influence.interact(hidden, _padded(weight), gate).to(x.dtype), norm, RELU)
    return unpadded(_linear(hidden, project, LINEAR), len(project[0]))


def _linear(x: Tensor, layer: Layer, slope: float) -> Tensor:
    """Apply a layer and its activation. Both the input and the output are padded."""
    weight, norm = layer
    return normalise(linear(x, _padded(weight, axes=2)).to(weight.dtype), norm, slope)


def _padded(values: Tensor, axes: int = 1) -> Tensor:
    return pad_to_lanes(values, axes) if is_fusable(values) else values

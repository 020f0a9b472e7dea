"""Launches of Triton's kernels on the simulated device.

The interpreter is far too slow for whole trials, so by default a few lines of PyTorch stand in for each kernel. They
take the same pointers and flags, and each is raced and checked against the reference as the real one would be.
"""

from functools import partial

import torch

from pointsea.ops import dag
from pointsea.ops.cuda import edge_kernels, knn, sampling
from pointsea.ops.cuda.edge_kernels import Pointers, Strided
from pointsea.ops.graph import Clouds
from pointsea.ops.knn import nearest_reference
from pointsea.ops.sampling import farthest_rows_by_size
from tests.simulated_gpu.tensor import DeviceTensor, state

CENTRE, MEAN, GATHERED, STORED, BIAS, DISTANCE, RELU = (
    getattr(edge_kernels, name).value for name in ("CENTRE", "MEAN", "GATHERED", "STORED", "BIAS", "DISTANCE", "RELU")
)


def _value(index, node, parts, group, width):
    value = torch.zeros(*group, *index.shape, width)
    value += node.centre.array.unsqueeze(3) if parts & CENTRE else 0
    value += node.mean.array.unsqueeze(3) if parts & MEAN else 0
    value += node.gathered.array[:, :, index] if parts & GATHERED else 0
    value += node.stored.array if parts & STORED else 0
    value += node.bias.array.unsqueeze(3) if parts & BIAS else 0
    value += node.distance * node.direction.array.unsqueeze(3) if parts & DISTANCE else 0
    return value.relu() if parts & RELU else value


def _distances(index, a, a_parts, b, b_parts, out, scale, convs, centres, k, width, **_):
    gap = _value(index, a, a_parts, out.shape[:2], width) - _value(index, b, b_parts, out.shape[:2], width)
    out.copy_((gap.square().sum(-1, keepdim=True) * scale + dag.DISTANCE_EPSILON).sqrt())


def _forward(index, a, a_parts, b, b_parts, out, winners, scale, convs, centres, k, width, KIND, **_):
    first, second = _value(index, a, a_parts, out.shape[:2], width), _value(index, b, b_parts, out.shape[:2], width)
    if KIND == "max":
        best, winner = (first + second).max(3, keepdim=True)
        out.copy_(best.squeeze(3))
        winners.copy_((4 * winner + ((first > 0) + 2 * (second > 0)).gather(3, winner)).squeeze(3))
    else:
        out.copy_(first + second if KIND == "store" else (first + second).sum(3) * scale)


def _backward(index, a, a_parts, b, b_parts, to_a, a_wanted, to_b, b_wanted, upstream, saved, scale, *sizes, KIND, **_):
    upstream, group, (k, width) = upstream.array, saved.shape[:2], sizes[2:]
    if KIND == "max":
        gradient = upstream.unsqueeze(3) * (saved.unsqueeze(3) // 4 == torch.arange(k)[:, None])
        positive = saved.unsqueeze(3) & 1 > 0, saved.unsqueeze(3) & 2 > 0
    else:
        read = [parts if KIND == "distance" or parts & RELU else 0 for parts in (a_parts, b_parts)]
        first, second = _value(index, a, read[0], group, width), _value(index, b, read[1], group, width)
        gradient = upstream.unsqueeze(3) * scale if KIND == "sum" else upstream.float()
        gradient = gradient * scale / saved * (first - second) if KIND == "distance" else gradient.expand_as(first)
        positive = first > 0, second > 0
    _pass_back(index, a, to_a, a_wanted, gradient * (positive[0] if a_parts & RELU else 1))
    gradient = -gradient if KIND == "distance" else gradient
    _pass_back(index, b, to_b, b_wanted, gradient * (positive[1] if b_parts & RELU else 1))


def _pass_back(index, node, to, wanted, gradient):
    if wanted & CENTRE:
        to.centre.array.copy_(gradient.sum(3))
    if wanted & MEAN:
        to.mean.array.copy_(gradient.sum(3))
    if wanted & GATHERED:
        summed = gradient.sum_to_size(*to.gathered.array.shape[:2], *gradient.shape[2:])
        to.gathered.array.index_add_(2, index.flatten(), summed.flatten(2, 3))
    if wanted & STORED:
        to.stored.array.copy_(gradient)
    if wanted & BIAS:
        to.bias.array.add_(gradient.sum((2, 3)).unsqueeze(2))
    if wanted & DISTANCE:
        to.distance.add_((gradient * node.direction.array.unsqueeze(3)).sum_to_size(to.distance.shape))
        to.direction.array.add_((gradient * node.distance).sum((2, 3)).unsqueeze(2))


def _nearest(among, offsets, asking, spans, index, points, asked, width, k, itself_first, **_):
    queries = None if itself_first else Clouds(asking.T, tuple(spans.tolist()))
    index.copy_(nearest_reference(Clouds(among.T, tuple(offsets.tolist())), queries, k))


def _farthest(xyz, offsets, spans, index, *_, **__):
    index.copy_(farthest_rows_by_size(Clouds(xyz, tuple(offsets.tolist())), tuple(spans.tolist())))


def _pointer(value, name=""):
    if isinstance(value, Pointers | Strided):
        return type(value)(*map(_pointer, value, value._fields))
    if not isinstance(value, torch.Tensor):
        return value
    assert isinstance(value, DeviceTensor), "a kernel got the host's memory"
    assert value.stride(-1) == 1 or value.shape[-1] == 1 if name == "array" else value.is_contiguous(), (
        "a kernel got strides"
    )
    return value.host


class _Kernel:
    def __init__(self, real, stand_in):
        self.real, self.stand_in = real, stand_in

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            state.launch(f"triton{self.stand_in.__name__}", arguments)
            pointers = list(map(_pointer, arguments))
            if state.values_on != "meta":
                call = partial(self.real[grid] if state.interpreted else self.stand_in, *pointers, **options)
                call()
                if state.recorded is not None:
                    state.recorded.append(call)

        return launch


def install():
    for module, stand_ins in (
        (edge_kernels, (_distances, _forward, _backward)),
        (knn, [_nearest]),
        (sampling, [_farthest]),
    ):
        for stand_in in stand_ins:
            name = stand_in.__name__.removeprefix("_")
            setattr(module, name, _Kernel(getattr(module, name), stand_in))

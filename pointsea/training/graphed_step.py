"""Records a training step as a CUDA graph, and replays it.

A step of a small network launches hundreds of kernels, and Python needs longer to launch each than the GPU needs to
run it. A graph launches them all in one call.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pointsea.data.batch import Batch
from pointsea.ops.device import Scalar, is_gpu, keeping_constants
from pointsea.training.network import TaskNetwork
from pointsea.training.problem import Problem

STEPS_BEFORE_RECORDING = 2  # they compile the kernels and run their races, which a graph cannot hold
_MEMORY_SHARE = 1 / 3  # a graph keeps its memory during validation. A step that needs more is not limited by Python


@dataclass
class _Recording:
    """A graph, with the tensors that it reads and writes at fixed addresses."""

    graph: torch.cuda.CUDAGraph
    shape: Hashable
    inputs: list[Tensor]
    loss: Tensor
    constants: list[Tensor]  # which their cache may drop while the graph still reads them


_recordings: WeakValueDictionary[int, _Recording] = WeakValueDictionary()


class GraphedStep:
    """Calls a function that trains for one step. With `cuda_graphs`, a GPU replays steps whose shape keeps coming up.

    A graph repeats the kernels without running the function's Python again. So all that differs between steps must
    reach the function as an argument, or be part of `mode`.

    Args:
        network: The network that is trained. Unless it `is_replayable`, every step runs as Python.
        problem: Its problem. A task from another package is not replayed either, as its loss may do anything.
    """

    def __init__(self, network: TaskNetwork, problem: Problem) -> None:
        self._device = problem.device
        is_our_task = type(problem.task).__module__.startswith("pointsea.")
        self._may_record = problem.cuda_graphs and is_gpu(problem.device) and network.is_replayable and is_our_task
        self._recording: _Recording | None = None
        self._latest: Hashable = None
        self._repeats = 0

    def __call__(
        self, learn: Callable[..., Tensor], batches: Sequence[Batch], *values: Scalar, mode: Hashable = None
    ) -> Tensor:
        """Return `learn(batches, *values)`, which is the step's loss.

        Args:
            learn: The same function at every call. It must leave no gradients behind.
            batches: The step's micro-batches, on the device.
            values: Tensors on the device, or numbers, which `learn` must also accept as tensors.
            mode: Whatever else changes what `learn` does, such as BatchNorm's momentum.
        """
        if not self._may_record:
            return learn(batches, *values)
        tensors = [v if isinstance(v, Tensor) else torch.full((), v, device=self._device) for v in values]
        shape = mode, *((batch.offsets, *_tensors(batch)) for batch in batches)
        self._repeats, self._latest = (self._repeats + 1 if shape == self._latest else 0), shape
        if self._recording is None and self._repeats == STEPS_BEFORE_RECORDING and _has_room(self._device):
            self._recording = self._record(learn, batches, tensors, shape)
        if self._recording is None or self._recording.shape != shape:
            return learn(batches, *tensors)
        for fixed, given in zip(self._recording.inputs, _inputs(batches, tensors), strict=True):
            fixed.copy_(given)
        self._recording.graph.replay()
        return self._recording.loss.clone()

    def _record(
        self, learn: Callable[..., Tensor], batches: Sequence[Batch], values: Sequence[Tensor], shape: Hashable
    ) -> _Recording:
        """Record `learn` on inputs of its own. No kernel runs yet."""
        own_batches = [replace(batch, **{name: t.clone() for name, t in _tensors(batch).items()}) for batch in batches]
        own_values = [value.clone() for value in values]
        # Graphs run one at a time and keep nothing between steps, so all those of a device can share their memory.
        others = (other for other in _recordings.values() if other.loss.device == self._device)
        graph, pool = torch.cuda.CUDAGraph(), next((other.graph.pool() for other in others), None)
        capture = torch.cuda.graph(graph, pool, _stream(self._device), capture_error_mode="thread_local")
        with torch.cuda.device_of(batches[0].points), keeping_constants() as constants, capture:
            loss = learn(own_batches, *own_values)
        recording = _Recording(graph, shape, _inputs(own_batches, own_values), loss, constants)
        _recordings[id(recording)] = recording
        return recording


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream that records on a device. Graphs share memory only if they were recorded on the same."""
    return torch.cuda.Stream(device)


def _tensors(batch: Batch) -> dict[str, Any]:
    return {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}


def _inputs(batches: Sequence[Batch], values: Sequence[Tensor]) -> list[Tensor]:
    return [*(tensor for batch in batches for tensor in _tensors(batch).values()), *values]


def _has_room(device: torch.device) -> bool:
    """Return whether the steps so far have needed only a small part of the memory that this process may use."""
    total = torch.cuda.get_device_properties(device).total_memory
    allowed = total * torch.cuda.get_per_process_memory_fraction(device)
    return torch.cuda.memory_reserved(device) <= _MEMORY_SHARE * allowed

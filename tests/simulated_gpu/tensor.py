"""The simulated device's tensors, and the rules that they enforce."""

import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import torch

NAME = "simulated"

# On CUDA these read a value, or the size of their result, back to the host.
_WAITING = {"_local_scalar_dense", "nonzero", "bincount", "masked_select", "equal", "is_nonzero", "allclose"}
_WAITING |= {"unique_dim", "_unique", "_unique2", "unique_consecutive", "_linalg_check_errors"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FILLING = {"zero_", "zeros_like", "new_zeros", "ones_like"}  # they read nothing
_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


@dataclass
class State:
    waits: Counter = field(default_factory=Counter)  # by their cause and line
    launches: Counter = field(default_factory=Counter)  # by operator
    traffic: Counter = field(default_factory=Counter)  # by operator: the bytes of its inputs and outputs
    generator: torch.Generator = field(default_factory=torch.Generator)
    storages: dict = field(default_factory=dict)
    used: int = 0
    peak: int = 0
    memory: float = float("inf")
    share: float = 1.0  # of `memory`, that this process may use
    values_on: str = "cpu"  # on "meta" nothing is computed, so that any size can be counted
    winner: str = "triton"  # of every race
    interpreted: bool = False  # whether Triton's interpreter runs the real kernels
    recorded: list | None = None  # the calls of the graph that is being recorded

    def wait(self, cause):
        frame = sys._getframe()
        while frame.f_back and not frame.f_globals["__name__"].startswith("pointsea."):
            frame = frame.f_back
        self.waits[f"{cause} in {frame.f_globals['__name__']}, line {frame.f_lineno}"] += 1

    def launch(self, name, *operands):
        self.launches[name] += 1
        if self.values_on == "meta":
            hosts = map(on_host, _tensors(operands))
            self.traffic[name] += sum(min(host.nbytes, host.untyped_storage().nbytes()) for host in hosts)

    def allocate(self, storage):
        if storage._cdata not in self.storages:
            if self.used + storage.nbytes() > self.memory * self.share:
                raise torch.OutOfMemoryError(f"the simulated device cannot allocate {storage.nbytes()} bytes")
            self.storages[storage._cdata] = storage.nbytes()
            self.used += storage.nbytes()
            self.peak = max(self.peak, self.used)
            weakref.finalize(storage, self.release, storage._cdata)

    def release(self, key):
        self.used -= self.storages.pop(key)


state = State()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        state.allocate(host.untyped_storage())
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=torch.device(NAME, 0), **layout)
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __deepcopy__(self, memo):
        return memo.setdefault(id(self), self.detach().clone().requires_grad_(self.requires_grad))

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("a device's tensor cannot become a NumPy array: copy it to the host first")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, *args, **(kwargs or {}))


def on_host(value):
    if isinstance(value, list | tuple):
        return type(value)(map(on_host, value))
    return value.host if isinstance(value, DeviceTensor) else value


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _check(operator, name, args, kwargs, hosts):
    if name == "copy_" and hosts:
        is_asynchronous = args[2:] == (True,) and getattr(args[1], "is_page_locked", False)
        if not is_asynchronous:
            state.wait("a copy between host and device")
    elif name in _INDEXING and isinstance(args[0], DeviceTensor):
        indices = [index for index in args[1] if index is not None]
        if any(not isinstance(index, DeviceTensor) or index.dtype == torch.bool for index in indices):
            state.wait("indexing by a mask or by the host's rows")
    elif any(host.ndim or (operator._schema.is_mutable and host is args[0]) for host in hosts):
        raise RuntimeError(f"{operator} expected all tensors to be on the same device")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operator} got the host's generator")
    if name in _WAITING or (name == "repeat_interleave" and kwargs.get("output_size") is None):
        state.wait(name)


def _compute(operator, args, kwargs):
    args, kwargs = on_host(args), {key: on_host(value) for key, value in kwargs.items()}
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return operator(*args, **kwargs)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state.generator.get_state())
        result = operator(*args, **kwargs)
        state.generator.set_state(torch.get_rng_state())
    return result


def _repeat(operator, args, kwargs, result):
    """Run a recorded operator again, and write its results where they were."""
    with torch.no_grad():
        for old, new in zip(_tensors([result]), _tensors([_compute(operator, args, kwargs)]), strict=True):
            old.copy_(new)


def _wrap(value, changed):
    if isinstance(value, list | tuple):
        return type(value)(_wrap(inner, changed) for inner in value)
    if not isinstance(value, torch.Tensor):
        return value
    if id(value) not in changed:
        return DeviceTensor(value)
    assert changed[id(value)].shape == value.shape, "the simulation cannot follow an operator that resizes its output"
    return changed[id(value)]


def dispatch(operator, *args, **kwargs):
    """Run any operator that reads or makes a tensor on the device."""
    name, tensors, target = (
        operator.overloadpacket.__name__,
        list(_tensors((*args, *kwargs.values()))),
        kwargs.get("device"),
    )
    _check(operator, name, args, kwargs, [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)])
    if target is not None and target.type != NAME:
        if name == "_to_copy":
            state.wait("a copy to the host")
        return _compute(operator, args, kwargs)
    if target is not None:
        kwargs["device"] = torch.device(state.values_on)
    is_skipped = state.values_on == "meta" and name.startswith("_fused_")  # the optimisers, which work in place
    result = None if is_skipped else _compute(operator, args, kwargs)
    if not operator.is_view and name not in _FREE:
        state.launch(name, () if name in _FILLING else args, result)
        if state.recorded is not None:
            assert name != "copy_" or isinstance(args[1], DeviceTensor), "a graph would keep reading the host's memory"
            state.recorded.append(partial(_repeat, operator, args, kwargs, result))
    if operator.is_view and args[0].is_inference() != torch.is_inference_mode_enabled():
        with torch.inference_mode(args[0].is_inference()):  # a view is an inference tensor exactly if its base is
            return _wrap(result, {})
    return _wrap(result, {id(on_host(tensor)): tensor for tensor in tensors} if operator._schema.is_mutable else {})

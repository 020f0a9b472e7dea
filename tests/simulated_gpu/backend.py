"""Registers the simulated device with torch, and makes pointsea take it for its GPU."""

import os
from contextlib import nullcontext
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import torch
from torch.utils import _foreach_utils
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.simulated_gpu.tensor import NAME, DeviceTensor, dispatch, state

DEVICE = f"{NAME}:0"

_libraries = []  # a library's kernels last only as long as it does


def _pin(tensor):
    pinned = tensor.clone()
    pinned.is_page_locked = True
    return pinned


def _narrowed(operator, *args, **kwargs):
    with torch.autocast(NAME, enabled=False):
        narrow = partial(tree_map_only, torch.Tensor, lambda x: x.bfloat16() if x.is_floating_point() else x)
        return operator(*narrow(args), **kwargs)


def _register():
    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=...) then copies as any other call does
    torch.autograd.set_multithreading_enabled(False)
    _foreach_utils._foreach_supported_types.append(DeviceTensor)
    _libraries.extend((everything := torch.library.Library("_", "IMPL"), aten := torch.library.Library("aten", "IMPL")))
    everything.fallback(dispatch, "PrivateUse1")
    arange = torch.ops.aten.arange
    for factory in (arange.default, arange.start, arange.start_step, torch.ops.aten.eye.default):
        # By itself, torch would make an empty tensor and resize it.
        aten.impl(factory, partial(dispatch, factory), "PrivateUse1")
    # As on CUDA, autocast narrows the matrix products.
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in ("linear", "matmul", "mm", "bmm", "baddbmm", "addmm"):
        aten.impl(name, partial(_narrowed, getattr(torch.ops.aten, name).default), "AutocastPrivateUse1")


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    _register()
    from pointsea.ops import device
    from pointsea.ops.cuda import race
    from tests.simulated_gpu import graphs, kernels

    device.GPU, torch.Tensor.pin_memory = NAME, _pin
    kernels.install()
    cuda = {
        "default_generators": (state.generator,),
        "synchronize": lambda *_: state.wait("synchronize"),
        "get_device_name": lambda *_: "Simulated GPU",
        "is_bf16_supported": lambda **_: True,
        "set_per_process_memory_fraction": lambda share, _: setattr(state, "share", share),
        "max_memory_allocated": lambda *_: state.peak,
        "device_of": lambda _: nullcontext(),
        "CUDAGraph": graphs.Graph,
        "graph": graphs.capture,
        "Stream": lambda _: None,
        "get_device_properties": lambda _: SimpleNamespace(total_memory=state.memory),
        "get_per_process_memory_fraction": lambda _: state.share,
        "memory_reserved": lambda _: state.peak,
    }
    vars(torch.cuda).update(cuda)

    forms = cycle(("triton", "pytorch"))  # in the order in which a race times them

    def made_up_seconds(work, *_):
        work()
        return 0.001 if next(forms) == state.winner else 0.002

    def unwatched(*arguments, run=race._race):
        """A race has to wait for the device, once for each operator and size."""
        nonlocal forms
        forms, before = cycle(("triton", "pytorch")), state.waits.copy()
        try:
            return run(*arguments)
        finally:
            state.waits = before

    race.median_seconds, race._race = made_up_seconds, unwatched

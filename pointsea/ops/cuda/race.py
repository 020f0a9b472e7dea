"""Decides on the user's own device, and at the size of the real call, whether a Triton kernel replaces PyTorch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from pointsea.ops.clock import median_seconds
from pointsea.ops.device import is_gpu, to_device
from pointsea.ops.graph import Offsets, common_size, largest_size

TRITON_POINTS = 4096  # the largest cloud whose distances fit in a block's registers
_TIMED_RUNS = 3
_SWAPPED_ROWS = 0.01  # rounding may swap two points that are almost equally far

_log = logging.getLogger(__name__)


class Entries(NamedTuple):
    """The two forms of an operator on the same inputs, and a `check` of the first that raises if it is wrong."""

    triton: Callable[[], object]
    pytorch: Callable[[], object]
    check: Callable[[], object]


class Verdict(NamedTuple):
    """The result of a race."""

    triton_wins: bool
    summary: str  # the winner's name, and why


_verdicts: dict[tuple[torch.device, str], Verdict] = {}
_records: list[dict[str, str]] = []


def triton_wins(name: str, device: torch.device, entries: Callable[[], Entries]) -> bool:
    """Return whether the Triton form of an operator is right and the faster one. Only the first call runs the race.

    Args:
        name: The operator and its sizes, for people. Calls with the same name share their verdict.
        entries: Makes the two forms, if they have not raced yet.

    Raises:
        torch.OutOfMemoryError: If the Triton form does not fit. It never needs more memory than PyTorch's.
    """
    if (device, name) not in _verdicts:
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            _verdicts[device, name] = _race(name, device, entries())
    verdict = _verdicts[device, name]
    for record in _records:
        record[name] = verdict.summary
    return verdict.triton_wins


def _race(name: str, device: torch.device, entries: Entries) -> Verdict:
    """Check the Triton form, and then time both forms."""
    try:
        entries.check()
        triton = median_seconds(entries.triton, _TIMED_RUNS, device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # no Triton, no C compiler, or a wrong result
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        _log.warning("The %s runs in PyTorch, because Triton failed (%s)", name, reason)
        return Verdict(False, f"PyTorch, because Triton failed ({reason})")
    try:
        pytorch = median_seconds(entries.pytorch, _TIMED_RUNS, device)
    except torch.OutOfMemoryError:
        return Verdict(True, f"Triton, {1e3 * triton:.3g} ms; PyTorch ran out of memory")
    if triton < pytorch:
        return Verdict(True, f"Triton, {1e3 * triton:.3g} ms against {1e3 * pytorch:.3g} ms")
    return Verdict(False, f"PyTorch, {1e3 * pytorch:.3g} ms against {1e3 * triton:.3g} ms")


@contextmanager
def recording(record: dict[str, str]) -> Iterator[dict[str, str]]:
    """Within the block, write the verdict on every operator that is called into `record`, under its name."""
    _records.append(record)
    try:
        yield record
    finally:
        _records[:] = [other for other in _records if other is not record]


def size_class(count: int) -> int:
    """Round up to a power of two, so that batches of about the same size race only once."""
    return 1 << (count - 1).bit_length()


def sizes_of(offsets: Offsets) -> str:
    """Describe a batch for the name of a race. PyTorch takes unequal clouds one at a time, so they race apart."""
    clouds, points = size_class(len(offsets) - 1), size_class(largest_size(offsets))
    return f"up to {clouds:,} {'' if common_size(offsets) else 'unequal '}clouds of up to {points:,} points"


def random_like(x: Tensor, seed: int = 0) -> Tensor:
    """Return normal random numbers to race on. Real values often tie, and the two forms may then choose differently."""
    return to_device(torch.randn(x.shape, generator=torch.Generator().manual_seed(seed), dtype=x.dtype), x.device)


def fits_a_block(x: Tensor, largest_cloud: int) -> bool:
    """Return whether the kernels that hold a whole cloud in one block can take `x`."""
    return is_gpu(x.device) and x.dtype == torch.float32 and largest_cloud <= TRITON_POINTS


def picking_rows(triton: Callable[[], Tensor], pytorch: Callable[[], Tensor]) -> Entries:
    """Return the entries of an operator whose result is row numbers, on which both forms must agree."""

    def check() -> None:
        if (triton() != pytorch()).float().mean() > _SWAPPED_ROWS:
            raise ArithmeticError("its rows differ from PyTorch's")

    return Entries(triton, pytorch, check)

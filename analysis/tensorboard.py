"""Encodes learning curves as TensorBoard event files. They come from the records, so a resume repeats no point."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from pointsea.records.schema import Epoch

if TYPE_CHECKING:
    from pointsea.analysis.merge import Merged

EVENTS = "events.out.tfevents.0.pointsea"


def _record(**fields: object) -> bytes:
    """Return an event as a file holds it: its length and then its bytes, each followed by a checksum.

    tensorboardX imports torch if that is installed, so it is not loaded until this is called.
    """
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(**fields).SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(event)), event))


@lru_cache(maxsize=2**16)  # a live curve is encoded again whenever it grows
def _point(tag: str, value: float, epoch: int, seconds: float) -> bytes:
    from tensorboardX.summary import scalar

    return _record(wall_time=seconds, step=epoch, summary=scalar(tag, value))


def event_file(stage: str, epochs: Iterable[Epoch]) -> bytes:
    """Return the curves of one stage of a trial. With more epochs, the content only grows at its end."""
    records, elapsed = [_record(file_version="brain.Event:2")], 0.0
    for epoch in epochs:
        elapsed += epoch.seconds
        records += (_point(f"{stage}/{name}", value, epoch.epoch, elapsed) for name, value in curves(epoch).items())
    return b"".join(records)


def curves(epoch: Epoch) -> dict[str, float]:
    """Return an epoch's value on each curve: its loss, its validation score and any number of the search space's."""
    values = {"loss": epoch.loss, "val_score": epoch.val_score} | epoch.payload
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def log_files(merged: Merged) -> dict[str, bytes]:
    """Return an event file for each search and retraining, by its name within an export."""
    from pointsea.analysis.frames import runs  # live curves need no pandas

    files = {}
    for seen, stage, run in runs(merged):
        sweep = merged.sweeps[seen.sweep].manifest.id[:8]
        files[f"tensorboard/{sweep}/{seen.trial.plan.id}/{stage}/{EVENTS}"] = event_file(stage, run.epochs)
    return files

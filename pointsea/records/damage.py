"""Tells intact files from damaged ones, so that a damaged file costs no more than its own trial."""

import json
import logging
import zlib
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from pointsea.errors import InputError
from pointsea.records.store import Store

_log = logging.getLogger(__name__)


class DamagedFileError(ValueError):
    """A model or checkpoint is not as it was written."""


def load_intact[Document: BaseModel](
    store: Store, names: Sequence[str], model: type[Document]
) -> list[Document | None]:
    """Load JSON documents, with None for each that is missing or damaged. A damaged one is named in a warning."""
    try:
        return store.load_all(names, model)
    except InputError as error:
        if len(names) == 1:
            _log.warning("Passing over a damaged file: %s", error)
            return [None]
    half = len(names) // 2  # halves, so that the many intact files of an object store are still read in parallel
    return load_intact(store, names[:half], model) + load_intact(store, names[half:], model)


def checksum(tree: str, tensors: Iterable[bytes | memoryview]) -> str:
    """Return the CRC-32 of a tensor file's JSON tree, followed by its tensors' bytes in the order of their names."""
    crc = zlib.crc32(tree.encode())
    for tensor in tensors:
        crc = zlib.crc32(tensor, crc)
    return str(crc)


def checked_tree(content: bytes) -> str:
    """Return the JSON tree of a model or checkpoint. Raises DamagedFileError unless its checksum matches."""
    end = 8 + int.from_bytes(content[:8], "little")
    try:
        header, data = json.loads(content[8:end]), memoryview(content)[end:]
        metadata = json.loads(header.pop("__metadata__")["pointsea"])
        tensors = [data[slice(*header[name]["data_offsets"])] for name in sorted(header)]
        matches = checksum(metadata["tree"], tensors) == metadata["crc32"]
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        raise DamagedFileError("it is truncated, or was not written by pointsea") from None
    if not matches:
        raise DamagedFileError("it is truncated or damaged: its checksum does not match")
    return str(metadata["tree"])


def is_intact(content: bytes | None) -> bool:
    """Return whether a model or checkpoint exists and its checksum matches."""
    try:
        checked_tree(content or b"")
    except DamagedFileError:
        return False
    return True

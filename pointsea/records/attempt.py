"""Attempts: each start of a search or trial writes into a folder of its own, and the one with the highest name counts.

Object stores have no locks and cannot rename, so this is what stops a cut-off worker from overwriting its successor.
"""

import re
import secrets
from collections.abc import Iterable

from pointsea.records.damage import load_intact
from pointsea.records.schema import Run
from pointsea.records.store import PARTIAL, Store

RECORD = "record.json"
_ATTEMPT = re.compile(rf"(.+)/(attempt-\d+-[0-9a-f]+)/{re.escape(RECORD)}")
_CHECKPOINT = re.compile(r".*/checkpoint-\d+\.safetensors")


class SupersededError(Exception):
    """A later attempt has started, so this one must stop."""


def latest_attempts(names: Iterable[str]) -> dict[str, str]:
    """Map the folder of each run to the folder of its latest attempt, given the sorted names of all files."""
    return {match[1]: f"{match[1]}/{match[2]}" for match in map(_ATTEMPT.fullmatch, names) if match}


def is_checkpoint(name: str) -> bool:
    """Return whether a file's name is that of a checkpoint."""
    return _CHECKPOINT.fullmatch(name) is not None


def latest_run(store: Store, folder: str) -> tuple[str, Run] | None:
    """Return the attempt that counts and its record. A run whose record is damaged counts as not begun."""
    attempt = latest_attempts(store.names(folder)).get(folder)
    run = load_intact(store, [f"{attempt}/{RECORD}"], Run)[0] if attempt else None
    return (attempt, run) if attempt and run else None


class Attempt:
    """Starts a new attempt at a run, and writes its record, checkpoints and other files.

    The methods that list or delete checkpoints raise SupersededError once a later attempt has started.

    Args:
        store: The sweep folder.
        folder: The run's folder within it, such as `trials/0003-shapes-s0`.
        run: The first record, which is written at once.
    """

    def __init__(self, store: Store, folder: str, run: Run) -> None:
        latest = latest_attempts(store.names(folder)).get(folder)
        number = int(latest.split("-")[-2]) + 1 if latest else 1
        self.store, self.run, self._run_folder = store, run, folder
        # The random part orders two attempts that start at once.
        self.folder = f"{folder}/attempt-{number:05d}-{secrets.token_hex(4)}"
        self.loaded_checkpoint: str | None = None
        self.update()

    def update(self, **changes: object) -> None:
        """Change some fields of the record, or entries of its payload, and write it."""
        run = self.run.model_copy(update=changes)
        self.store.save(f"{self.folder}/{RECORD}", run)
        self.run = run  # only now, so that a payload that is not JSON cannot stop its failure from being recorded

    def write(self, name: str, content: bytes) -> None:
        """Write a file into this attempt's folder."""
        self.store.write(f"{self.folder}/{name}", content)

    def checkpoints(self) -> list[str]:
        """Return the names of this and earlier attempts' checkpoints, newest first."""
        return [name for name in reversed(self._files_so_far()) if is_checkpoint(name)]

    def save_checkpoint(self, steps: int, content: bytes) -> None:
        """Write a checkpoint, and delete all older ones except the last that is known to be good."""
        name = f"{self.folder}/checkpoint-{steps:010d}.safetensors"
        self.store.write(name, content)
        self.delete_checkpoints(keep=(name, self.loaded_checkpoint))
        self.loaded_checkpoint = name

    def complete(self, **changes: object) -> None:
        """Record that the run is complete, and keep only its last checkpoint."""
        self.update(state="complete", **changes)
        self.delete_checkpoints(keep=(self.loaded_checkpoint,))

    def pause(self) -> None:
        """Record that the run waits at a rung, and keep only its last checkpoint."""
        self.update(state="paused")
        self.delete_checkpoints(keep=(self.loaded_checkpoint,))

    def _files_so_far(self) -> list[str]:
        """Return the names of the files of this and earlier attempts."""
        names = self.store.names(self._run_folder)
        if latest_attempts(names).get(self._run_folder, "") > self.folder:
            raise SupersededError(self.folder)
        return [name for name in names if name.rpartition("/")[0] <= self.folder]

    def delete_checkpoints(self, keep: tuple[str | None, ...] = ()) -> None:
        """Delete the run's checkpoints and half-written files, except those named in `keep`."""
        for name in self._files_so_far():
            if name not in keep and (is_checkpoint(name) or name.endswith(PARTIAL)):
                self.store.delete(name)

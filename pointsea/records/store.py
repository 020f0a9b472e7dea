"""Whole-file reads and atomic writes in a local folder, on NFS, or under s3:// or gs://."""

import errno
import os
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import ArrowException, fs
from pydantic import BaseModel, ValidationError

from pointsea.errors import InputError, StorageError, describe
from pointsea.process import collector_paused

Location = str | os.PathLike[str]

PARTIAL = ".partial"
_PARALLEL_READS = 32
_READ_ATTEMPTS = 3


def _checked(location: Location) -> str:
    """Return a location as text. Raises InputError if it cannot be a path."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"expected a path, not {type(location).__name__}")
    text = os.fspath(location)
    try:
        os.stat(text.encode())
    except ValueError:
        raise InputError(f"{text!a} cannot be used as a path: it is not valid UTF-8, or holds a null") from None
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP) and "://" not in text:
            raise InputError(f"cannot use {text:.200}: {error.strerror}") from None
    return text


class Store:
    """A folder of files that are read and written whole. File names are relative to it, and use `/`.

    A method that the file system refuses raises StorageError.

    Args:
        location: A path, or a URL such as `s3://bucket/prefix`. The folder need not exist yet.

    Raises:
        InputError: The location is not a usable path or URL.
    """

    def __init__(self, location: Location) -> None:
        self.location = _checked(location)
        if "://" in self.location:
            try:
                self._files, root = fs.FileSystem.from_uri(self.location)
            except (ArrowException, OSError) as error:
                raise InputError(f"cannot open {self.location}: {error}") from None
            self._root = root.rstrip("/")
        else:
            self._files, self._root = fs.LocalFileSystem(), Path(location).expanduser().resolve().as_posix()
            self.location = _checked(self._root)
        self.is_local = isinstance(self._files, fs.LocalFileSystem)
        self.name = self._root.rpartition("/")[2]

    @classmethod
    def for_output(cls, location: Location) -> "Store":
        """Open a folder to write into. Raises InputError if a file has its name."""
        store = cls(location)
        if store.is_local and os.path.isfile(store._root):
            raise InputError(f"{location} is a file, not a folder")
        return store

    @classmethod
    def beside(cls, file: Location) -> tuple["Store", str]:
        """Return the folder that holds a file, and the file's name within it."""
        text = _checked(file)
        path, mark, options = text.partition("?") if "://" in text else (text, "", "")
        folder, name = os.path.split(path)
        return cls((folder or ".") + mark + options), name

    def where(self, name: str) -> str:
        """Return the full path or URL of a file, which `beside` can open again."""
        folder, mark, options = (self._root, "", "") if self.is_local else self.location.partition("?")
        return f"{folder.rstrip('/')}/{name}{mark}{options}"

    @contextmanager
    def _accessing(self, verb: str, name: str) -> Iterator[str]:
        """Yield a file's path, and turn an OSError into a StorageError that says what could not be done."""
        try:
            yield f"{self._root}/{name}".rstrip("/")
        except OSError as error:
            raise StorageError(f"cannot {verb} {self.where(name)}: {error.strerror or error}") from error

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        with (
            self._accessing("read", name) as path,
            suppress(FileNotFoundError, NotADirectoryError),
            self._files.open_input_stream(path, compression=None) as file,
        ):
            return bytes(file.read())
        return None

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically: a reader sees its old content or its new content, and never a part."""
        with self._accessing("write", name) as path:
            if not self.is_local:
                self._upload_whole(path, content)
                return
            partial = Path(f"{path}.{secrets.token_hex(4)}{PARTIAL}")
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                with suppress(OSError):  # the write's own error says more
                    partial.unlink()

    def _upload_whole(self, path: str, content: bytes) -> None:
        """Upload in another thread, because only the main thread gets the exceptions that signals raise.

        Arrow commits a stream however it is closed. If such an exception came between opening and writing, an empty
        object would replace the old one.
        """
        try:
            with ThreadPoolExecutor(1) as uploader:
                uploader.submit(self._upload, path, content).result()
        except RuntimeError as error:
            # If a signal lands just as `threading` begins to wait, it hides that behind an error about its lock.
            if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
                raise error.__context__ from None
            raise

    def extend(self, name: str, content: bytes) -> None:
        """Write a file that only grows. A local one is appended to, for the sake of readers that hold it open.

        That is not atomic, but the next call completes it. A file that `content` does not begin with is replaced.
        """
        present = self.read(name) if self.is_local else None
        if present is None or not content.startswith(present):
            self.write(name, content)
            return
        with self._accessing("write", name) as path, open(path, "ab") as file:
            file.write(content[len(present) :])

    def _upload(self, path: str, content: bytes) -> None:
        with self._files.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    def delete(self, name: str) -> None:
        """Delete a file, if it exists."""
        with self._accessing("delete", name) as path, suppress(FileNotFoundError):
            self._files.delete_file(path)

    def is_folder(self) -> bool:
        """Return whether the folder exists."""
        with self._accessing("open", "") as path:
            return bool(self._files.get_file_info(path).type == fs.FileType.Directory)

    def names(self, folder: str = "") -> list[str]:
        """Return the sorted names of all files in `folder` and its subfolders."""
        with self._accessing("list", folder) as path:
            entries = self._files.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return sorted(info.path[len(self._root) + 1 :] for info in entries if info.is_file)

    def load[Document: BaseModel](self, name: str, model: type[Document]) -> Document | None:
        """Read a JSON file as a pydantic model. Returns None if it is missing, and raises InputError if invalid."""
        # An object store is asked for the size first, so a file that is replaced just then comes back cut short.
        for _ in range(_READ_ATTEMPTS):
            content = self.read(name)
            try:
                return None if content is None else model.model_validate_json(content)
            except ValidationError as error:
                fault = describe(error)
        raise InputError(f"cannot read {self.where(name)}: {fault}")

    def load_all[Document: BaseModel](self, names: Sequence[str], model: type[Document]) -> list[Document | None]:
        """Call `load` for each name. An object store is read in parallel."""
        with collector_paused(), ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list((map if self.is_local else pool.map)(lambda name: self.load(name, model), names))

    def save(self, name: str, document: BaseModel) -> None:
        """Write a pydantic model as a JSON file."""
        self.write(name, document.model_dump_json().encode() + b"\n")

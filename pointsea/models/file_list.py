"""Reads a list of the files to predict for."""

import os
from pathlib import Path, PureWindowsPath

from pointsea.data.files.read import read_lines, reading


def listed_files(listing: Path) -> list[Path]:
    """Return the files that a text file names, one on each line.

    A relative path is looked for in the list's folder first, and then in the working directory.

    Raises:
        InputError: The list cannot be read, is empty, or names a file that does not exist.
    """
    files = []
    with reading(listing):
        for entry in read_lines(listing):
            # Windows' "Copy as path" adds quotes, and its lists have backslashes.
            spellings = [Path(entry).expanduser(), Path(PureWindowsPath(entry.strip('"')).as_posix())]
            places = [folder / path for folder in (listing.parent, Path()) for path in spellings]
            if (file := next(filter(os.path.isfile, places), None)) is None:
                raise ValueError(f"it lists {entry!r:.200}, which is no file in its folder or in the working directory")
            files.append(file)
        if not files:
            raise ValueError("it lists no files")
    return files

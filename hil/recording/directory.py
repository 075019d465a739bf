"""Creation of output directories and files. Existing content is never overwritten."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from hil.errors import InputError


def claim_directory(directory: Path) -> Path:
    """Create `directory`, or accept it if it is empty, and return it. Raises InputError otherwise."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise InputError(f"`out=`: {directory} is not empty, and is never overwritten. Name a new directory")
    except OSError as error:
        raise InputError(f"`out=`: {directory} cannot be made: {error.strerror}. Name another directory") from error
    return directory


def make_slug(name: str) -> str:
    """Convert `name` to at most 60 characters that are safe in a file name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or "run"


def create_output_directory(out: str | Path | None, name: str, parent: Path = Path("runs")) -> Path:
    """Create and return `out`, or if it is None, a new directory `parent`/`name`-<timestamp>."""
    if out is not None:
        return claim_directory(Path(out))
    stem = f"{make_slug(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
    while True:
        directory = parent / (stem + next(suffixes))
        try:
            directory.mkdir(parents=True)
        except OSError as error:
            if not directory.exists():
                raise InputError(
                    f"{directory} cannot be made: {error.strerror}. Name a directory with `out=`"
                ) from error
        else:
            return directory


@contextlib.contextmanager
def create_new_file(path: Path) -> Iterator[TextIO]:
    """Open `path` for exclusive creation before any long work, and delete it if the `with` block raises."""
    try:
        file = path.open("x", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"`out=`: {path} cannot be made: {error.strerror}. Name a new file") from error
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise

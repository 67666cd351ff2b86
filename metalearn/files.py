"""Writes files so that a kill or a full disk never leaves one half written."""

import os
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError

from metalearn.errors import InputError

READ_ERRORS = (
    *(ValueError, OSError, EOFError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, TokenError),
)
"""What NumPy raises for a damaged `.npz`."""

_PARTIAL = ".partial"


def local_path(path: str | os.PathLike[str]) -> Path:
    """A user's path. `Path` alone would take gs://bucket for a local folder called gs:."""
    if re.match(r"[a-z][a-z0-9+]+:/", os.fspath(path), re.IGNORECASE):
        raise InputError(
            f"{path} is an address, and only paths work. Mount the storage as a folder, or use a "
            "local folder and copy it."
        )
    return Path(path)


@contextmanager
def appearing_whole(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a folder to. It then replaces `target` in one move."""
    scratch = target.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        scratch.mkdir(parents=True)
        yield scratch / target.name
        (scratch / target.name).replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_writable(target: Path) -> None:
    """Refuses an `--out` that can't be made, before the work that it would hold."""
    nearest = next(parent for parent in target.resolve().parents if os.path.exists(parent))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Can't write to {nearest}. Give another --out.")


def check_renames(folder: Path) -> None:
    """Refuses a place where a checkpoint, which is a folder, could not be given its final name."""
    with TemporaryDirectory(_PARTIAL, ".", folder) as scratch:
        Path(scratch, "trial").mkdir()
        Path(scratch, "trial", "file").touch()
        try:
            Path(scratch, "trial").rename(Path(scratch, "renamed"))
        except OSError as error:
            raise InputError(
                f"Saving needs to rename folders, which fails in {folder}: {error.strerror}. Give "
                "an --out on a disk, or in a bucket with a hierarchical namespace."
            ) from error


def is_leftover(name: str) -> bool:
    """Whether a killed `appearing_whole` left this behind."""
    return name.startswith(".") and name.endswith(_PARTIAL)


def write_whole(path: Path, content: bytes) -> None:
    """Replaces a file."""
    with _named(path), appearing_whole(path) as partial:
        append(partial, content)


def append(path: Path, content: bytes) -> None:
    """Adds to a file, and returns once that is on the disk."""
    with _named(path), path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """A failed write doesn't name its file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error

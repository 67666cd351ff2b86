"""Writes files so that a kill or a full disk never leaves one half written."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from metalearn.errors import InputError

_PARTIAL = ".partial"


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

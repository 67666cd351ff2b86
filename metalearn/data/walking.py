"""Lists the images and tables in and below a folder."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from metalearn.data.images import ENDINGS
from metalearn.data.table_files import is_table
from metalearn.errors import InputError

_MADE_BY_ARCHIVERS = {"__MACOSX", "@eaDir"}


class Found(NamedTuple):
    """Files in a fixed order, and how many other entries there are of each kind."""

    images: list[Path]
    tables: list[Path]
    others: Counter[str]


def walk(root: Path) -> Found:
    """Follows links, but never round in a circle."""
    found = Found([], [], Counter())

    def visit(folder: Path, above: frozenset[Path]) -> None:
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if is_hidden(path.name):
                found.others["hidden"] += 1
            elif path.is_dir() and path.resolve() not in above:
                visit(path, above | {path.resolve()})
            elif path.suffix.lower() in ENDINGS and (path.is_file() or not path.exists()):
                found.images.append(path)  # A broken link is kept, so that decoding names it.
            elif is_table(path) and path.is_file():
                found.tables.append(path)
            else:
                found.others[stray(path)] += 1

    try:
        visit(root, frozenset({root.resolve()}))
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error
    return found


def stray(path: Path) -> str:
    """What a file that isn't read is counted as."""
    return f"stray ({path.suffix.lower() or 'no ending'})"


def is_hidden(name: str) -> bool:
    """Whether a system or an archiver made it."""
    return name.startswith(".") or name in _MADE_BY_ARCHIVERS

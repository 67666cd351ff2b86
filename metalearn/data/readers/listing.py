"""Finds files: all the images and tables below a folder, or the images that a table names."""

import glob
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from metalearn.data.dataset import class_name
from metalearn.data.readers.names import is_hidden, is_image, is_table, part_in, part_named
from metalearn.errors import InputError
from metalearn.text import listed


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
            elif is_image(path) and (path.is_file() or not path.exists()):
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


def is_beside(table: Path, name: str) -> bool:
    """Whether such an image lies in the table's folder, or one or two below it."""
    if (path := _spelled(name)).is_absolute() or not path.name:
        return is_image(name) and os.path.isfile(path)
    pattern = glob.escape(str(path)) + ("" if is_image(name) else ".*")
    found = (table.parent.glob("*/" * depth + pattern) for depth in range(3))
    try:
        return any(is_image(file.name) for file in itertools.chain(*found))
    except OSError:  # It is too long to be a name.
        return False


def find_listed(table: Path, names: Sequence[str | None]) -> np.ndarray:
    """Each name's path. It may be the whole path from the table's folder, or only its end."""
    spelled = [_spelled(name or "") for name in names]
    paths = [table.parent / name for name in spelled]
    if lost := [row for row, path in enumerate(paths) if not os.path.isfile(path)]:
        index = _by_every_name(table.parent)
        found = {row: _likeliest(table, index.get(str(spelled[row]), [])) for row in lost}
        if missing := [names[row] or "" for row, files in found.items() if not files]:
            raise InputError(
                f"{len(missing):,} of the {len(names):,} images that {table} names aren't in or "
                f"below its folder: {listed(missing, 3)}. Put them there, or remove their rows. If "
                "that column names no files, leave it out with --ignore-columns."
            )
        for row, (first, *others) in found.items():
            if others:
                raise InputError(
                    f"{names[row]!r} in {table} could be {first} or {others[0]}. "
                    "Give its path from the table's folder, with its ending."
                )
            paths[row] = first
    return np.array(paths, object)


def _spelled(name: str) -> PurePosixPath:
    return PurePosixPath(class_name(name).replace("\\", "/"))


def _by_every_name(folder: Path) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for file in walk(folder).images:
        steps = [class_name(step) for step in file.relative_to(folder).parts]
        for start in range(len(steps)):
            name = "/".join(steps[start:])
            index[name].append(file)
            index[name.removesuffix(file.suffix)].append(file)
    return index


def _likeliest(table: Path, files: list[Path]) -> list[Path]:
    """`train.csv` means `train/7.png`, where there is a `test/7.png` too."""
    if len(files) < 2 or not (part := part_in(table.name)):
        return files
    folders = {file: file.relative_to(table.parent).parts[:-1] for file in files}
    own = [x for x in files if any(part in {part_named(y), part_in(y)} for y in folders[x])]
    return own or files

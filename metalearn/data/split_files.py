"""Reads a split as other projects ship it: as JSON, or as a folder with a list for each part."""

import json
from pathlib import Path
from typing import Any

from metalearn.data.dataset import Split
from metalearn.data.names import class_name
from metalearn.data.parts import part_in, part_named
from metalearn.data.reading import LABEL_HEADERS, plain
from metalearn.data.table_files import is_table, opened_table, quoted
from metalearn.data.walking import is_hidden
from metalearn.data.words import listed
from metalearn.errors import InputError

_HEADERS = (*LABEL_HEADERS, "task")


def read_split(path: Path) -> Split:
    """A part that isn't there is empty, but for the training and the test part."""
    try:
        lists = _from_folder(path) if path.is_dir() else _from_json(path)
    except OSError as error:
        raise InputError(f"Can't read the split {path}: {error.strerror}.") from error
    parts = dict(lists)
    is_whole = len(parts) == len(lists) and {"train", "test"} <= parts.keys() <= {*Split._fields}
    if not (is_whole and all(isinstance(names, list) for names in parts.values())):
        raise InputError(f"{path} must hold three lists of names, once each: train, val and test.")
    # Sorted, so that the order in which a file lists its classes changes no episode.
    return Split(*(tuple(sorted(map(class_name, parts.get(x, ())))) for x in Split._fields))


def _from_json(path: Path) -> list[tuple[str | None, Any]]:
    try:
        parts = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}.") from error
    return [(part_named(x), parts[x]) for x in parts] if isinstance(parts, dict) else []


def _from_folder(folder: Path) -> list[tuple[str | None, Any]]:
    files = (x for x in sorted(folder.iterdir()) if part_in(x.name) and not is_hidden(x.name))
    lists = [
        (part_in(file.name), *(_column(file) if is_table(file) else ([], _lines(file))))
        for file in files
        if is_table(file) or file.suffix.lower() == ".txt"
    ]
    # A first line that all the tables have is their header.
    has_header = len({tuple(first) for _, first, _ in lists}) == 1
    return [(part, names if has_header else first + names) for part, first, names in lists]


def _lines(file: Path) -> list[str]:
    try:
        return list(filter(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))
    except ValueError as error:
        raise InputError(f"{file} is not text in UTF-8. Save it as that.") from error


def _column(file: Path) -> tuple[list[str], list[str]]:
    """The first line, unless it is plainly a header, and each name below it once."""
    with opened_table(file) as table:
        usual = [header for header in table.headers if plain(header) in _HEADERS]
        if len(table.headers) > 1 and len(usual) != 1:
            raise InputError(
                f"{file} needs one column called label or class, but has {listed(table.headers)}."
            )
        header = (usual or table.headers)[0]
        batches = table.batches([f"{quoted(header)}::VARCHAR"])
        names = {class_name(x) for batch in batches for x in batch.columns[0].to_pylist() if x}
    return [] if usual else [header], list(names)

"""Reads a folder: of classes, of parts, or of tables and the images that they name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from metalearn.data.dataset import Dataset, InputKind, Split, class_names_from
from metalearn.data.readers.labelling import joined
from metalearn.data.readers.listing import Found, stray, walk
from metalearn.data.readers.names import (
    IMAGE_ENDINGS,
    PLAIN_TABLES,
    ending_of,
    is_hidden,
    is_image,
    is_table,
    part_in,
    part_named,
)
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.text import counted, listed

_LISTS = ("metadata", "labels", "annotations")
_NO_CLASS = {"images", "image", "imgs", "img", "data", "unknown", "unlabeled", "unlabelled"}
"""The only folder in a part, with such a name or a part's, holds images with no labels."""


def folder_rows(root: Path, reading: Reading) -> Dataset:
    """The rows of a folder, or of the one folder that it wraps."""
    found = walk(root)
    if "parts" in reading.legacy:
        found = Found(found.images, [], found.others + Counter(map(stray, found.tables)))
    read: list[Path] = []
    rows = _Layout(root, reading, read).rows(root, found.images + found.tables, within_part=False)
    has_files = InputKind.of(rows.inputs) is InputKind.IMAGE_FILES
    used = {*read, *(rows.inputs.tolist() if has_files else ())}
    outside = "in no list" if read else "outside any class folder"
    skipped = found.others + Counter(stray(x) for x in found.tables if x not in used)
    skipped[outside] = sum(image not in used for image in found.images)
    return replace(rows, name=_name_of(root), left_out=(*rows.left_out, *_in_words(skipped)))


def unlabelled_rows(path: Path, reading: Reading) -> Dataset:
    """One image, or all those in and below a folder. With no images, the folder's tables."""
    found = walk(path) if path.is_dir() else Found([path], [], Counter())
    if not found.images and found.tables:
        return folder_rows(path, reading)
    if not found.images:
        raise InputError(
            f"{path} holds no table, and no file that ends in {', '.join(sorted(IMAGE_ENDINGS))}."
        )
    skipped = found.others + Counter(map(stray, found.tables))
    return replace(_images(_name_of(path), found.images), left_out=_in_words(skipped))


class _Layout:
    """Works down from the root. The tables that it opens are added to `read`."""

    def __init__(self, root: Path, reading: Reading, read: list[Path]) -> None:
        self._root, self._reading, self._read = root, reading, read

    def rows(self, folder: Path, files: list[Path], *, within_part: bool) -> Dataset:
        below: dict[str, list[Path]] = defaultdict(list)
        for file in (file for file in files if file.parent != folder):
            below[file.relative_to(folder).parts[0]].append(file)
        tables = [x for x in files if x.parent == folder and not is_image(x)]
        listed_rows = None
        if lists := self._lists(tables, are_named=True):
            try:
                listed_rows = self._from_tables(folder, lists)
            except InputError:  # A table with no labels may be about something else.
                if len(below) < 2 or self._reading.names_columns or _any_has_labels(lists):
                    raise
            if listed_rows and (_has_labels(listed_rows) or self._reading.names_columns):
                return listed_rows
        rows = self._from_folders(folder, below, files, within_part=within_part)
        if rows.targets is not None or len(rows.class_names) > 1:
            self._read[:] = [table for table in self._read if table not in lists]
            return rows
        if listed_rows is None and (lists := self._lists(tables, are_named=False)):
            return self._from_tables(folder, lists)
        return listed_rows or rows

    def _lists(self, tables: list[Path], *, are_named: bool) -> list[Path]:
        """The tables to read. Only those that are plainly meant for it win over class folders."""
        tables = [table for table in tables if "submission" not in table.name.lower()]
        if usual_kinds := [table for table in tables if ending_of(table) in PLAIN_TABLES]:
            tables = usual_kinds
        elif are_named and not self._reading.names_columns:
            return [table for table in tables if table.name.lower().startswith("metadata.")][:1]
        by_part = [table for table in tables if part_in(table.name)]
        usual = [table for table in tables if table.name.lower().partition(".")[0] in _LISTS]
        metadata = [table for table in usual if table.name.lower().startswith("metadata.")]
        if len({part_in(table.name) for table in by_part}) > 1:
            for part in Split._fields:
                _check_one([table for table in by_part if part_in(table.name) == part])
            return by_part
        if are_named and not self._reading.names_columns:
            return metadata[:1]
        _check_one(others := usual or by_part or tables)
        return others

    def _from_tables(self, folder: Path, tables: list[Path]) -> Dataset:
        from metalearn.data.readers.tables import table_rows  # It loads Arrow.

        pieces = []
        for table in sorted(tables, key=lambda table: _place(part_in(table.name))):
            rows = table_rows(table, self._reading)
            pieces.append(_in_part(rows, table.name) if rows.parts is None else rows)
            if _has_labels(rows):
                self._reading = self._reading.after(rows)
        self._read += tables
        return joined(pieces, folder.name)

    def _from_folders(
        self, folder: Path, below: dict[str, list[Path]], files: list[Path], *, within_part: bool
    ) -> Dataset:
        parts = sorted(filter(part_in, below), key=lambda name: _place(part_in(name)))
        may_have_parts = not within_part and "parts" not in self._reading.legacy
        inner = {
            x: {y.relative_to(folder / x).parts[0] for y in below[x] if y.parent != folder / x}
            for x in below
        }
        has_content = any(inner[x] or any(map(is_table, below[x])) for x in parts)
        # Folders of loose images are classes, such as train_station, unless only parts are named.
        has_others = len(parts) < len(below) and not any(map(is_table, files))
        are_named = all(map(_names_only_a_part, parts)) and not self._reading.class_depth
        are_parts = has_content or (are_named and not has_others)
        if (
            may_have_parts
            and are_parts
            and len(set(map(part_in, parts))) > 1
            and 2 * len(parts) >= len(below)
        ):
            pieces = (self.rows(folder / name, below[name], within_part=True) for name in parts)
            named = [_in_part(x, name) for x, name in zip(pieces, parts, strict=True)]
            lacking = (
                f"{folder} holds the parts {', '.join(parts)}, which are not classes, and their "
                "images have no labels. Give each part one folder for each class, or a "
                "metadata.csv. If these are classes, give --class-depth 1."
            )
            return replace(joined(named, folder.name), lacking=lacking)
        if len(below) == 1:
            ((name, inside),) = below.items()
            if any(x.parent != folder / name or not is_image(x) for x in inside):
                return self.rows(folder / name, inside, within_part=within_part)
            if within_part and (name.lower() in _NO_CLASS or part_in(name)):
                return _images(folder.name, inside)
        nested = [
            x
            for x in filter(part_named, parts)
            if any(inner[x] & inner[y] for y in below if y != x)
        ]
        if may_have_parts and nested and len(below) <= 3 and not self._reading.class_depth:
            raise InputError(
                f"{folder / nested[0]} looks like a part with class folders, but the others beside "
                "it aren't called train, val or test. Rename them, or give a folder that holds "
                "one folder for each class. If these are classes, give --class-depth 1."
            )
        return self._from_classes(folder, [x for x in files if is_image(x)])

    def _from_classes(self, folder: Path, images: list[Path]) -> Dataset:
        depth = self._reading.class_depth or 1
        steps = {image: image.relative_to(folder).parts[:-1] for image in images}
        classed = {image: own for image, own in steps.items() if len(own) >= depth}
        if not classed:
            found = f", but they lie like {images[-1].relative_to(self._root)}" if images else ""
            lacking = (
                f"{self._root} has no class folders of images{found}. Give a folder that holds one "
                "folder for each class, with that class's images in it; or give a table, or the "
                "folder that holds its parts."
            )
            return replace(_images(folder.name, images), lacking=lacking)
        paths, codes = np.unique(
            ["/".join(x[:depth]) for x in classed.values()], return_inverse=True
        )
        names = class_names_from(map(os.fsencode, paths), str(self._root))
        notes = []
        deeper = {own[: depth + 1] for own in classed.values() if len(own) > depth}
        if len(deeper) > len(names):
            notes.append(
                f"The classes are the folders at depth {depth}, such as {names[0]!r}. For the "
                f"{len(deeper):,} inside those, give --class-depth {depth + 1}."
            )
        held = {own[0] for own in steps.values() if own}
        empty = [x.name for x in folder.iterdir() if x.is_dir() and x.name not in held]
        empty = sorted(name for name in empty if not is_hidden(name))
        return replace(
            _images(folder.name, list(classed)),
            labels=codes.astype(np.int32),
            class_names=names,
            left_out=(f"the folders with no image, {listed(empty)}",) if empty else (),
            notes=tuple(notes),
        )


def _images(name: str, paths: Sequence[Path]) -> Dataset:
    return Dataset.unlabelled(name, np.array(paths, object), files=tuple(map(str, paths)))


def _in_part(rows: Dataset, name: str) -> Dataset:
    """The rows, as any part that their file or folder is named after."""
    return replace(rows, parts=np.full(len(rows.inputs), part)) if (part := part_in(name)) else rows


def _names_only_a_part(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", name.lower())
    return all(part_named(word) or word in {*_NO_CLASS, "set", "meta"} for word in words)


def _any_has_labels(tables: list[Path]) -> bool:
    from metalearn.data.readers.tables import has_labels

    return any(map(has_labels, tables))


def _place(part: str | None) -> int:
    return Split._fields.index(part or "train")


def _has_labels(rows: Dataset) -> bool:
    return bool(rows.class_names) or rows.targets is not None or "label" in rows.schema.values()


def _check_one(tables: list[Path]) -> None:
    """Numbered shards count as one."""
    if len(tables) > 1 and not all(map(_is_shard, tables)):
        raise InputError(
            f"{tables[0].parent} holds the tables {listed(x.name for x in tables)}. Give the one "
            "to read, or keep one for each of train, val and test, with its labels in it."
        )


def _is_shard(table: Path) -> bool:
    return table.suffix.lower() == ".parquet" and any(map(str.isdecimal, table.name))


def _name_of(path: Path) -> str:
    return os.fsencode(path.resolve().name).decode(errors="replace")


def _in_words(skipped: Counter[str]) -> tuple[str, ...]:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted((+skipped).items()))
    return (f"{counted(skipped.total(), 'file')} ({kinds})",) if kinds else ()

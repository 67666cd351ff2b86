"""Reads the rows of a table: of features, vectors, texts, images' content or images' names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.data.dataset import Coded, as_texts
from metalearn.data.readers.arrays import times
from metalearn.data.readers.columns import Columns, find_columns, known_headers
from metalearn.data.readers.doubts import repeated_ids, suspect_columns, without_row_numbers
from metalearn.data.readers.features import decimal_marks, features_of, numbers_of, vectors_of
from metalearn.data.readers.listing import find_listed
from metalearn.data.readers.options import LABEL_HEADERS, Reading, part_named, plain
from metalearn.data.readers.rows import Rows
from metalearn.data.readers.table_formats import Table, open_table
from metalearn.errors import InputError, NoClassesError
from metalearn.text import listed


def table_rows(source: Any, reading: Reading) -> Rows:
    """The rows of one file, or of a data frame."""
    table = open_table(source, known_headers(reading))
    path, columns = table.path, find_columns(table, reading)
    if header := next(filter(table.cut_off.get, columns.inputs), None):
        raise InputError(
            f"In {path}, row {table.cut_off[header]:,} below the header ends before {header!r}, so "
            "it may lack any of its cells. Mend it: a gap is an empty cell."
        )
    if reading.needs_labels and not table.has_header and not columns.outcome:
        raise NoClassesError(
            f"{path} has no header, so none of its columns is the label. Add a header."
        )
    rows = replace(
        _inputs(table, columns, reading),
        lacking=f"{path} needs one column of labels, called label, class or category, that isn't "
        f"empty. It has {listed(table.headers)}. Name it with --label-column, or name a number to "
        "predict with --target-column.",
        left_out=(*columns.left_out, *table.left_out),
    )
    notes = [*table.notes, *columns.notes, *rows.notes]
    uses = {"tasks": columns.task, "groups": columns.group}
    found: dict[str, Any] = {x: Coded.of(table.columns[y].texts()) for x, y in uses.items() if y}
    if columns.part:
        found["parts"] = Coded.of(_part(path, x) for x in table.columns[columns.part].texts())
    numbers = [x for x in (*columns.inputs, columns.outcome, columns.order) if x]
    numbers = [x for x in numbers if columns.types[x].startswith(("number", "decimal"))]
    if reading.needs_labels and (reading.target_column or columns.order):
        marks, doubts = decimal_marks(table, columns, numbers)
        notes += doubts
    if columns.outcome and not reading.target_column:
        found["labels"] = _labels(table, columns.outcome, reading)
    elif columns.outcome and reading.needs_labels:
        found["targets"] = numbers_of(table, columns.outcome, marks.get(columns.outcome, "."))
    if order := columns.order:
        column = table.columns[order]
        cells = column.numbers(marks[order]) if order in marks else np.array(column.texts())
        found["order"] = times(cells, len(rows.inputs), path.name)
    rows = replace(rows, notes=tuple(dict.fromkeys(notes)), **found)
    if not reading.needs_labels:
        return rows
    rows = (
        rows
        if reading.features
        else without_row_numbers(rows, kept=reading.types(table.headers, path))
    )
    unused = {header: Coded.of(table.columns[header].texts()) for header in columns.unused}
    notes = [*rows.notes, *suspect_columns(rows)]
    return replace(rows, notes=tuple(notes), doubts=repeated_ids(rows, unused))


def has_labels(path: Path) -> bool:
    """Whether a file is a table with a usual header for its labels."""
    with suppress(InputError):
        return any(plain(x) in LABEL_HEADERS for x in open_table(path, LABEL_HEADERS).headers)
    return False


def _inputs(table: Table, columns: Columns, reading: Reading) -> Rows:
    name, first = table.path.name, table.columns[columns.inputs[0]]
    files = tuple(table.columns[columns.name].texts()) if columns.name else ()
    if columns.kind == "file":
        paths = find_listed(table.path, files)
        return Rows(name=name, inputs=paths, files=tuple(map(str, paths)))
    if columns.kind == "content":
        numbered = tuple(f"{name}[{row}]" for row in range(len(first.cells)))
        return Rows(name=name, inputs=_contents(table, columns.inputs[0]), files=files or numbered)
    if columns.kind == "text":
        return Rows(name=name, inputs=as_texts(first.texts()), files=files)
    if columns.kind == "vector":
        return Rows(name=name, inputs=vectors_of(table, columns.inputs[0]), files=files)
    values, features, notes = features_of(table, columns, reading.features)
    return Rows(name=name, inputs=values, files=files, features=features, notes=notes)


def _labels(table: Table, header: str, reading: Reading) -> Coded:
    cells = table.columns[header].texts()
    if header not in table.class_names or reading.column_types == "legacy":
        return Coded.of(cells)
    names = {str(number): name for number, name in enumerate(table.class_names[header])}
    return Coded.of(names.get(cell, cell) for cell in cells)


def _part(path: Path, text: str) -> str | None:
    if text.strip() and not part_named(text):
        raise InputError(
            f"{path} has a part called {text[:60]!r}. Call it train, val or test, or leave that "
            "column out with --ignore-columns."
        )
    return part_named(text)


def _contents(table: Table, header: str) -> np.ndarray:
    cells = table.columns[header].cells.to_pylist()
    contents = [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
    if None in contents:
        raise InputError(
            f"In {table.path}, row {contents.index(None) + 1:,} has no image under {header!r}. "
            "Mend or remove it."
        )
    return np.array(contents, object)

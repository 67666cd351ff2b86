"""Reads the rows of a table: of features, vectors, texts, images' content or images' names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metalearn.data.dataset import Coded, as_texts
from metalearn.data.readers.arrays import times
from metalearn.data.readers.cells import Column
from metalearn.data.readers.columns import Columns, find_columns
from metalearn.data.readers.doubts import repeated_ids, suspect_columns, without_row_numbers
from metalearn.data.readers.features import check_numbers, decimal_marks, features_of, vectors_of
from metalearn.data.readers.listing import find_listed
from metalearn.data.readers.options import LABEL_HEADERS, Reading, part_named, plain
from metalearn.data.readers.rows import Rows
from metalearn.data.readers.table_formats import Table, open_table
from metalearn.errors import InputError, NoClassesError
from metalearn.text import listed


def table_rows(source: Any, reading: Reading) -> Rows:
    """The rows of one file, or of a data frame."""
    table = open_table(source, reading)
    path, columns = table.path, find_columns(table, reading)
    if reading.needs_labels and not table.has_header and not columns.outcome:
        raise NoClassesError(
            f"{path} has no header, so none of its columns is the label. Add a header, or name "
            "one by its place, as in --label-column column0."
        )
    rows = _inputs(table, columns, reading)
    for header in columns.inputs:
        for row in table.cut_off[header]:
            if reading.needs_labels or rows.known is None or rows.known[row]:
                raise InputError(
                    f"In {path}, row {row + 1:,} below the header ends before {header!r}, so it "
                    "may lack any of its cells. Mend it: a gap is an empty cell."
                )
    rows = replace(
        rows,
        files=rows.files or tuple(table.columns[columns.name].texts() if columns.name else ()),
        left_out=(*columns.left_out, *table.left_out),
        notes=(*table.notes, *columns.notes, *rows.notes),
    )
    return _with_labels(rows, table, columns, reading) if reading.needs_labels else rows


def _with_labels(rows: Rows, table: Table, columns: Columns, reading: Reading) -> Rows:
    """The same rows, with all that the table says of them besides their inputs."""
    path, outcome, notes = table.path, columns.outcome, list(rows.notes)
    uses = {"tasks": columns.task, "groups": columns.group}
    found: dict[str, Any] = {x: Coded.of(table.columns[y].texts()) for x, y in uses.items() if y}
    if columns.part:
        found["parts"] = Coded.of(_part(path, x) for x in table.columns[columns.part].texts())
    numbers = [x for x in (*columns.inputs, outcome, columns.order) if x]
    numbers = [x for x in numbers if columns.types[x].startswith(("number", "decimal"))]
    if reading.target_column or columns.order:
        marks, doubts = decimal_marks(table, columns, numbers, reading)
        notes += doubts
    if outcome and reading.target_column:
        targets = _outcomes(table, outcome).numbers(marks.get(outcome, ""))
        found["targets"] = check_numbers(table, outcome, targets)
    elif outcome:
        found |= {"labels": _labels(table, outcome, reading)}
        found |= {"schema": {**rows.schema, outcome: "label"}}
    if order := columns.order:
        column = table.columns[order]
        cells = column.numbers(marks[order]) if order in marks else np.array(column.texts())
        found["order"] = times(cells, len(rows.inputs), path.name)
    rows = replace(
        rows,
        row_numbers=np.arange(len(rows.inputs)),
        lacking=f"{path} needs one column of labels, called label, class or category, that isn't "
        f"empty. It has {listed(table.headers)}. Name it with --label-column, or name a number to "
        "predict with --target-column.",
        **found,
    )
    if not reading.features:
        rows = without_row_numbers(rows, kept=reading.types(table.headers, path))
    words = [*columns.unused, *(x for x in columns.inputs if columns.types[x] == "category")]
    others = {header: Coded.of(table.columns[header].texts()) for header in words}
    notes = [*dict.fromkeys(notes), *suspect_columns(rows)]
    return replace(rows, notes=tuple(notes), doubts=repeated_ids(rows, others))


def has_labels(path: Path) -> bool:
    """Whether a file is a table with a usual header for its labels."""
    with suppress(InputError):
        return any(plain(x) in LABEL_HEADERS for x in open_table(path, Reading()).headers)
    return False


def _inputs(table: Table, columns: Columns, reading: Reading) -> Rows:
    name, header = table.path.name, columns.inputs[0]
    first = table.columns[header]
    if columns.kind == "features":
        return features_of(table, columns, reading)
    if columns.kind == "text":
        cells = zip(*(table.columns[x].texts() for x in columns.inputs), strict=True)
        texts = as_texts(" ".join(filter(None, row)) for row in cells)
        schema = dict.fromkeys(columns.inputs if table.has_header else (), "text")
        return Rows(name=name, inputs=texts, schema=schema, known=np.strings.strip(texts) != "")
    if columns.kind == "vector":
        is_read = first.cells.is_valid().to_numpy() | reading.needs_labels | reading.only_inputs
        vectors = vectors_of(table, header, is_read)
        return Rows(name=name, inputs=vectors, schema={header: "vector"}, known=is_read)
    if columns.kind == "file":
        paths = find_listed(table.path, first.texts())
        return Rows(name=name, inputs=paths, schema={header: "file"}, files=tuple(map(str, paths)))
    numbered = () if columns.name else tuple(f"{name}[{x}]" for x in range(len(first.cells)))
    inputs = _contents(table, header)
    return Rows(name=name, inputs=inputs, schema={header: "image"}, files=numbered)


def _outcomes(table: Table, header: str) -> Column:
    """Labelling tools write a list, even of one label."""
    cells = (column := table.columns[header]).cells
    if hasattr(cells.type, "value_type") and (pc.max(pc.list_value_length(cells)).as_py() or 0) < 2:
        firsts = [x[0] if x else None for x in cells.to_pylist()]
        column = Column(pa.chunked_array([firsts], cells.type.value_type), is_typed=True)
    if pa.types.is_nested(column.cells.type) or column.type == "image":
        raise InputError(f"{table.path} needs one label or number in each cell under {header!r}.")
    return column


def _labels(table: Table, header: str, reading: Reading) -> Coded:
    cells = _outcomes(table, header).texts()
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

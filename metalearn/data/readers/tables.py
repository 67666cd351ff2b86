"""Reads the rows of a table: of features, vectors, texts, images' content or images' names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metalearn.data.dataset import Coded, Dataset, as_texts, class_name, fingerprints, times
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.cells import Column
from metalearn.data.readers.columns import Columns, counts_rows, find_columns
from metalearn.data.readers.doubts import (
    period_of,
    suspect_columns,
    with_shared_ids,
    without_row_numbers,
)
from metalearn.data.readers.drawn import as_in_the_pile, is_suggested, with_draws
from metalearn.data.readers.features import check_numbers, decimal_marks, features_of, vectors_of
from metalearn.data.readers.listing import find_listed
from metalearn.data.readers.names import DRAWN, LABEL_HEADERS, part_named, plain
from metalearn.data.readers.options import OPTIONAL, Reading
from metalearn.data.readers.table_formats import Table, open_table
from metalearn.errors import InputError, NoClassesError
from metalearn.text import listed


def table_rows(source: Any, reading: Reading) -> Dataset:
    """The rows of one file, or of a data frame."""
    if not is_suggested(table := open_table(source, reading)):
        return _rows_of(table, reading)
    # The user's options may be for a table of their own, which has other columns.
    outcome: dict[str, Any] = {
        "target_column" if reading.target_column else "label_column": "label"
    }
    reading = replace(reading, **outcome, inherited=reading.inherited | OPTIONAL)
    rows = _rows_of(as_in_the_pile(table), reading)
    return with_draws(rows, table[DRAWN].texts()) if reading.needs_labels else rows


def _rows_of(table: Table, reading: Reading) -> Dataset:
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
        files=rows.files or tuple(table[columns.name].texts() if columns.name else ()),
        row_numbers=np.arange(len(rows.inputs)),
        cells={} if reading.needs_labels or reading.only_inputs else table.columns,
        left_out=(*columns.left_out, *table.left_out),
        notes=(*table.notes, *columns.notes, *rows.notes),
    )
    return _with_labels(rows, table, columns, reading) if reading.needs_labels else rows


def _with_labels(rows: Dataset, table: Table, columns: Columns, reading: Reading) -> Dataset:
    """The same rows, with all that the table says of them besides their inputs."""
    path, outcome, notes = table.path, columns.outcome, list(rows.notes)
    found: dict[str, Any] = {}
    if columns.task:
        found["tasks"], found["task_names"] = Coded.of(table[columns.task].texts())
    if columns.group:
        found["groups"] = Coded.of(table[columns.group].texts()).texts()
    if columns.part:
        found["parts"] = Coded.of(_part(path, x) for x in table[columns.part].texts()).texts()
    numbers = [x for x in (*columns.inputs, outcome, columns.order) if x]
    numbers = [x for x in numbers if columns.types[x].startswith(("number", "decimal"))]
    if reading.target_column or columns.order:
        marks, doubts = decimal_marks(table, columns.types, numbers, reading)
        notes += doubts
    if outcome and reading.target_column:
        targets = _outcomes(table, outcome).numbers(marks.get(outcome, ""))
        found["targets"] = check_numbers(table, outcome, targets)
    elif outcome:
        found["labels"], found["class_names"] = _labels(table, outcome, reading)
        found["schema"] = {**rows.schema, outcome: "label"}
    if order := columns.order:
        column = table[order]
        cells = column.numbers(marks[order]) if order in marks else np.array(column.texts())
        found["order"] = times(cells, len(rows.inputs), path.name)
    rows = replace(
        rows,
        lacking=f"{path} needs one column of labels, called label, class or category, that isn't "
        f"empty. It has {listed(table.headers)}. Name it with --label-column, or name a number to "
        "predict with --target-column.",
        **found,
    )
    if not reading.features:
        rows = without_row_numbers(rows, kept=reading.types(table.headers, path))
    words = [*columns.unused, *(x for x in columns.inputs if columns.types[x] == "category")]
    others = {header: Coded.of(table[header].texts()) for header in words}
    notes = [*dict.fromkeys(notes), *suspect_columns(rows)]
    periods = (period_of(table[x].texts()) for x in table.headers if columns.types[x] == "date")
    rows = replace(rows, notes=tuple(notes), period=next(filter(None, periods), ""))
    if columns.kind not in {"file", "image"}:  # A copy of an image has another name.
        used = {*rows.schema, outcome, columns.task, columns.part}
        rows = _with_other_cells(rows, table, used)
    return with_shared_ids(rows, others)


def _with_other_cells(rows: Dataset, table: Table, used: set[str | None]) -> Dataset:
    """Rows that differ in any column but a row counter are no copies of each other."""
    spare = (x for x in table.headers if x not in used)
    if not (headers := sorted(x for x in spare if table[x].is_plain and not counts_rows(table, x))):
        return rows
    cells = as_texts(map(repr, zip(*(table[x].texts() for x in headers), strict=True)))
    return replace(rows, other_cells=fingerprints(cells), other_headers=tuple(headers))


def frame_inputs(frame: Any) -> Dataset:
    """A data frame of inputs. If it holds only numbers, every column that has any is a feature."""
    import narwhals

    columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    types = {class_name(x.name): x.dtype for x in columns if x.null_count() < len(x)}
    are_numbers = all(x.is_numeric() or x == narwhals.Boolean for x in types.values())
    is_coded = any(x in (narwhals.Categorical, narwhals.Enum) for x in types.values())
    reading = Reading(
        features=tuple(types) if are_numbers else (),
        needs_labels=False,
        needs_texts=frame.shape[1] == 1 and not (are_numbers or is_coded),
        only_inputs=True,
    )
    if (rows := table_rows(frame, reading)).left_out or rows.notes:
        announce(rows)
    return rows


def has_labels(path: Path) -> bool:
    """Whether a file is a table with a usual header for its labels."""
    with suppress(InputError):
        return any(plain(x) in LABEL_HEADERS for x in open_table(path, Reading()).headers)
    return False


def _inputs(table: Table, columns: Columns, reading: Reading) -> Dataset:
    name, header = table.path.name, columns.inputs[0]
    first = table[header]
    if columns.kind == "features":
        return features_of(table, columns.inputs, columns.types, reading)
    if columns.kind == "text":
        cells = zip(*(table[x].texts() for x in columns.inputs), strict=True)
        texts = as_texts(" ".join(filter(None, row)) for row in cells)
        schema = dict.fromkeys(columns.inputs if table.has_header else (), "text")
        return Dataset.unlabelled(name, texts, schema=schema, known=np.strings.strip(texts) != "")
    if columns.kind == "vector":
        is_read = first.cells.is_valid().to_numpy() | reading.needs_labels | reading.only_inputs
        vectors = vectors_of(table, header, is_read)
        return Dataset.unlabelled(name, vectors, schema={header: "vector"}, known=is_read)
    if columns.kind == "file":
        paths = find_listed(table.path, first.texts())
        return Dataset.unlabelled(
            name, paths, schema={header: "file"}, files=tuple(map(str, paths))
        )
    numbered = () if columns.name else tuple(f"{name}[{x}]" for x in range(len(first.cells)))
    inputs = _contents(table, header)
    return Dataset.unlabelled(name, inputs, schema={header: "image"}, files=numbered)


def _outcomes(table: Table, header: str) -> Column:
    """Labelling tools write a list, even of one label."""
    cells = (column := table[header]).cells
    if hasattr(cells.type, "value_type") and (pc.max(pc.list_value_length(cells)).as_py() or 0) < 2:
        firsts = [x[0] if x else None for x in cells.to_pylist()]
        column = Column(pa.chunked_array([firsts], cells.type.value_type), is_typed=True)
    if pa.types.is_nested(column.cells.type) or column.type == "image":
        raise InputError(f"{table.path} needs one label or number in each cell under {header!r}.")
    return column


def _labels(table: Table, header: str, reading: Reading) -> Coded:
    cells = _outcomes(table, header).texts()
    if header not in table.class_names or "numbers" in reading.legacy:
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
    cells = table[header].cells.to_pylist()
    contents = [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
    if None in contents:
        raise InputError(
            f"In {table.path}, row {contents.index(None) + 1:,} has no image under {header!r}. "
            "Mend or remove it."
        )
    return np.array(contents, object)

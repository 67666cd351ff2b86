"""Reads the rows of a table: of features, vectors, texts, images' content or images' names."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metalearn.data.dataset import Coded, as_texts
from metalearn.data.memory import check_memory
from metalearn.data.readers.arrays import FEWER, times
from metalearn.data.readers.columns import Columns, find_columns
from metalearn.data.readers.doubts import repeated_ids, suspect_columns, without_row_numbers
from metalearn.data.readers.listing import find_listed
from metalearn.data.readers.options import Reading, part_named
from metalearn.data.readers.rows import Rows
from metalearn.data.readers.table_files import TableFile, opened_table, quoted
from metalearn.errors import InputError
from metalearn.text import counted, listed

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)


def table_rows(source: Any, reading: Reading) -> Rows:
    """The rows of one file, or of a data frame."""
    with opened_table(source) as table:
        path, columns = table.path, find_columns(table, reading)
        _check_size(table, columns)
        is_regression = bool(reading.target_column)
        words = {"task": columns.task, "part": columns.part, "name": columns.name}
        words |= {"group": columns.group, "order": columns.order}
        words["label"] = None if is_regression else columns.outcome
        texts = _texts(table, {use: header for use, header in words.items() if header})
        _check_no_total(path, texts)
        if columns.kind == "file":
            inputs = find_listed(path, texts["name"])
            texts["name"] = list(map(str, inputs))
        elif columns.kind == "content":
            inputs, names = _contents(table, columns.inputs[0])
            texts.setdefault("name", names)
        elif columns.kind == "text":
            inputs = as_texts(x or "" for x in _texts(table, {"": columns.inputs[0]})[""])
        elif columns.kind == "vector":
            inputs = _vectors(table, columns.inputs[0])
        else:
            inputs = _numbers(table, columns.inputs, np.float32)
        targets = None
        if is_regression and reading.needs_labels and columns.outcome:
            targets = _numbers(table, [columns.outcome], np.float64, may_have_gaps=True)[:, 0]
        order = None
        if "order" in texts:
            cells = np.array([text or "" for text in texts["order"]])
            order = times(cells, len(inputs), path.name)
        unused = _texts(table, {header: header for header in columns.unused})
        blank = [counted(table.blank_rows, "blank row")] if table.blank_rows else []
        rows = Rows(
            name=path.name,
            inputs=inputs,
            files=tuple(name or "" for name in texts.get("name", ())),
            features=tuple(columns.inputs) if columns.kind == "features" else (),
            targets=targets,
            order=order,
            lacking=f"{path} needs one column of labels, called label, class or category, that "
            "isn't empty. Its "
            f"first line gives {listed(table.headers)}. Name it with --label-column, or name a "
            "number to predict with --target-column.",
            left_out=(*columns.left_out, *blank),
            notes=columns.notes,
        )
    if "part" in texts:
        texts["part"] = [_part(path, text) for text in texts["part"]]
    uses = texts.keys() & {"label", "task", "part", "group"}
    coded: Any = {f"{use}s": Coded.of(texts[use]) for use in uses}
    rows = replace(rows, **coded)
    if not reading.needs_labels:
        return rows
    rows = rows if reading.features else without_row_numbers(rows)
    doubts = repeated_ids(rows, {header: Coded.of(cells) for header, cells in unused.items()})
    return replace(rows, notes=(*rows.notes, *suspect_columns(rows)), doubts=doubts)


def _part(path: Path, text: str | None) -> str | None:
    if text and text.strip() and not part_named(text):
        raise InputError(
            f"{path} has a part called {text[:60]!r}. Call it train, val or test, or leave that "
            "column out with --ignore-columns."
        )
    return text and part_named(text)


def _check_size(table: TableFile, columns: Columns) -> None:
    """From the first rows, so that a table that is far too large isn't read at all."""
    first = table.sample[columns.inputs[0]]
    row_size = 4 * len(columns.inputs)
    if columns.kind == "vector":
        row_size *= len(first[0].as_py() or ())
    elif columns.kind in {"content", "text"}:
        row_size = first.nbytes // len(first)
    check_memory(table.likely_count() * row_size, f"The rows of {table.path}", FEWER)


def _texts(table: TableFile, headers: dict[str, str]) -> dict[str, list[Any]]:
    texts: dict[str, list[Any]] = {use: [] for use in headers}
    cells = [table.as_text(header) for header in headers.values()]
    for batch in table.batches(cells) if cells else ():
        for column, found in zip(texts.values(), batch.columns, strict=True):
            column += found.to_pylist()
    return texts


def _check_no_total(path: Path, texts: dict[str, list[Any]]) -> None:
    for cells in texts.values():
        if _TOTAL.fullmatch((cells[-1] or "").strip()) and cells.count(cells[-1]) == 1:
            raise InputError(
                f"The last row of {path}, {cells[-1]!r}, looks like a summary of the others. "
                "Remove it, or move it up if it is an example."
            )


def _numbers(
    table: TableFile, headers: list[str], dtype: type, *, may_have_gaps: bool = False
) -> np.ndarray:
    def number(cell: str) -> str:
        if not table.is_text:
            return f"{cell}::DOUBLE"
        truth = f"CASE lower(trim({cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        wrong = f"CASE WHEN trim({cell}) <> '' THEN 'inf'::DOUBLE END"
        return f"coalesce(TRY_CAST(trim({cell}) AS DOUBLE), {truth}, {wrong})"

    values, start = _empty(table, len(headers), dtype), 0
    for batch in (batches := table.batches([number(quoted(header)) for header in headers])):
        block = values[start : start + len(batch)]
        with np.errstate(over="ignore"):
            block[:] = np.array([x.to_numpy(zero_copy_only=False) for x in batch.columns]).T
        if (is_wrong := np.isinf(block) if may_have_gaps else ~np.isfinite(block)).any():
            row, place = np.argwhere(is_wrong)[0].tolist()
            batches.close()
            raise InputError(_no_number(table, start + row, headers[place]))
        start += len(batch)
    return values


def _no_number(table: TableFile, row: int, header: str) -> str:
    cell = table.cell(row, header)
    return (
        f"In {table.path}, row {row + 1:,} below the header has "
        f"{'nothing' if cell is None else repr(cell)[:40]} under {header!r}. That needs a finite "
        "number with a decimal point and no other marks, such as -1234.5. Mend the row or, if "
        "no model needs that column, leave it out with --ignore-columns."
    )


def _vectors(table: TableFile, header: str) -> np.ndarray:
    width = max(len(table.sample[header][0].as_py() or ()), 1)
    values, start = _empty(table, width, np.float32), 0
    for batch in table.batches([quoted(header)]):
        column, block = batch.columns[0], values[start : start + len(batch)]
        is_whole = pc.list_value_length(column).fill_null(0).to_numpy() == width
        if is_whole.all():
            with np.errstate(over="ignore"):
                block[:] = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
            is_whole = np.isfinite(block).all(1)
        if not is_whole.all():
            raise InputError(
                f"In {table.path}, row {start + is_whole.argmin() + 1:,} needs {width} finite "
                f"numbers under {header!r}, as the first has. Mend or remove it."
            )
        start += len(batch)
    return values


def _empty(table: TableFile, width: int, dtype: type) -> np.ndarray:
    check_memory(4 * (count := table.count()) * width, f"The rows of {table.path}", FEWER)
    return np.empty((count, width), dtype)


def _contents(table: TableFile, header: str) -> tuple[np.ndarray, list[str]]:
    is_struct = pa.types.is_struct(table.sample.schema.field(header).type)
    batches = table.batches([quoted(header) + (".bytes" if is_struct else "")])
    contents = [content for batch in batches for content in batch.columns[0].to_pylist()]
    if None in contents:
        raise InputError(
            f"In {table.path}, row {contents.index(None) + 1:,} has no image under {header!r}. "
            "Mend or remove it."
        )
    return np.array(contents, object), [f"{table.path.name}[{x}]" for x in range(len(contents))]

"""Turns a table's columns of numbers and categories, or its column of vectors, into one array."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from metalearn.data.dataset import Coded, Dataset, folded
from metalearn.data.memory import check_memory
from metalearn.data.readers.cells import vector_in
from metalearn.data.readers.names import header_named, plain
from metalearn.data.readers.options import MARKS, Reading
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import counted, listed

_TYPE_OF_MARK = {mark: name for name, mark in MARKS.items()}


def features_of(
    table: Table, inputs: list[str], types: dict[str, str], reading: Reading
) -> Dataset:
    """The features that a model was fitted to, or else all that the input columns give.

    A gap is NaN. Each category is a feature, such as `colour=red`.
    """
    places = feature_columns(table, reading.features) or [
        (x, name)
        for x in inputs
        for name in (_categories(table, x, []).names if types[x] == "category" else [None])
    ]
    numbers, categories = {}, defaultdict[str, dict[str, int]](dict)
    for place, (header, category) in enumerate(places):
        if category is None:
            numbers[place] = header
        else:
            categories[header][category] = place
    count = len(table[inputs[0]].cells)
    check_memory(4 * count * len(places), f"The rows of {table.path}")
    marks, notes = decimal_marks(table, types, list(numbers.values()), reading)
    values, filled, gaps = np.zeros((count, len(places)), np.float32), np.zeros(count), {}
    for place, header in numbers.items():
        with np.errstate(over="ignore"):
            values[:, place] = cells = table[header].numbers(marks[header]).astype("f4")
        filled += np.isfinite(cells)
        gaps[header] = count - int(np.isfinite(cells).sum())
    for header, known in categories.items():
        column = _categories(table, header, list(known))
        rows = np.flatnonzero((codes := column.renamed(list(known)).codes) >= 0)
        values[rows, np.array([*known.values()])[codes[rows]]] = 1
        filled[rows] += 1
        gaps[header] = int((column.codes < 0).sum())
        if new := [name for name in column.names if name not in known]:
            notes.append(
                f"{header!r} has categories that the other examples lack: {listed(new, 3)}."
            )
    # A note among inputs to answer keeps its place. A word among numbers is a mistake.
    is_read = (filled > 0) | reading.needs_labels | reading.only_inputs
    for place, header in numbers.items():
        if gaps[header]:
            values[~is_read, place] = np.nan
            check_numbers(table, header, values[:, place])
    if categories and not reading.features:
        notes.append(f"It takes {listed(categories)} for categories. --column-types changes that.")
    if total := sum(gaps.values()):
        notes.append(f"It has {counted(total, 'gap')}, under {listed(filter(gaps.get, gaps), 3)}.")
    if not table.has_header:
        notes.append("It has no header, so its columns are taken in their order.")
    schema = {x: _TYPE_OF_MARK.get(marks.get(x, ""), "number") for x, _ in places}
    return Dataset.unlabelled(
        table.path.name,
        values,
        features=reading.features or tuple(x if y is None else f"{x}={y}" for x, y in places),
        schema=schema | dict.fromkeys(categories, "category"),
        known=filled / max(len(numbers) + len(categories), 1),
        notes=tuple(notes),
    )


def feature_columns(
    table: Table, features: tuple[str, ...], *, may_lack: bool = False
) -> list[tuple[str, str | None]]:
    """Each feature's header and, if it is one category such as `colour=red`, that category."""
    if not table.has_header and len(table.columns) == len(features):
        return [(header, None) for header in table.headers]
    own = {*features}
    similar = {plain(x): x for x in reversed(table.headers) if x not in own}

    def header_of(name: str) -> str | None:
        return name if name in table.columns else similar.get(plain(name))

    def place(feature: str) -> tuple[str, str | None] | None:
        # Earlier releases called the second of `T` and `t` by the name `t_1`.
        twin = feature.removesuffix("_1")
        if header := header_of(feature):
            return header, None
        if twin in table.columns and header_named(twin, list(features)) not in {None, twin}:
            return twin, None
        cuts = (x.start() for x in re.finditer("=", feature))
        return next(((x, feature[n + 1 :]) for n in cuts if (x := header_of(feature[:n]))), None)

    found = {feature: place(feature) for feature in features}
    if (lacking := [x.partition("=")[0] for x in features if not found[x]]) and not may_lack:
        has = f"It has {listed(table.headers)}." if table.has_header else "Add a header."
        raise InputError(
            f"{table.path} lacks the columns {listed(dict.fromkeys(lacking))}, which the other "
            f"examples have. {has}"
        )
    return [] if lacking else [x for x in found.values() if x]


def _categories(table: Table, header: str, known: list[str]) -> Coded:
    """Spellings of one name are one category, under its `known` spelling if it has one."""
    cells = Coded.of(table[header].texts())
    spelling = {folded(name): name for name in (*reversed(cells.names), *known)}
    names = [spelling[folded(name)] for name in cells.names]
    return Coded(cells.codes, tuple(names)).renamed(sorted({*names}))


def decimal_marks(
    table: Table, types: dict[str, str], headers: list[str], reading: Reading
) -> tuple[dict[str, str], list[str]]:
    """Each column's decimal mark, or none if nothing tells; and notes on numbers such as 1.010.

    A table that shows its mark has that one. Otherwise it has the one that was fitted.
    """
    own = {x: MARKS.get(types[x]) or table[x].marks for x in headers}
    fitted = {plain(x): MARKS.get(kind, "") for x, kind in reading.schema.items()}
    sure = {*own.values()} & {".", ","}
    marks, notes = {}, []
    for header, possible in own.items():
        likely = min(sure) if len(sure) == 1 else fitted.get(plain(header), "")
        marks[header] = possible if len(possible) == 1 else likely
        if len(possible) == 2:
            cell = next((x for x in table[header].sample if {*x} & {*".,"}), "1.000")
            is_continental = table.separator == ";" and not sure
            marks[header] = mark = likely or ("," if is_continental and "," in cell else ".")
            if mark not in cell or (is_continental and not likely):
                notes.append(
                    f"{cell!r} under {header!r} can be read in two ways, and is taken to have a "
                    f"decimal {'comma' if mark == ',' else 'point'}. If not, give --column-types "
                    f"{header}=decimal-{'point' if mark == ',' else 'comma'}."
                )
    return marks, notes[:3]


def check_numbers(table: Table, header: str, values: np.ndarray) -> np.ndarray:
    """A column's values, unless one of its cells was neither a number nor a gap."""
    if (is_wrong := np.abs(values) > np.finfo(np.float32).max).any():
        cell = table[header].texts()[row := int(is_wrong.argmax())]
        raise InputError(
            f"In {table.path}, row {row + 1:,} below the header has {cell!r:.40} under {header!r}, "
            f"which is no finite number. Mend it, or give --column-types {header}=category, or "
            "leave that column out with --ignore-columns."
        )
    return values


def vectors_of(table: Table, header: str, is_read: np.ndarray) -> np.ndarray:
    """One column of lists, or of lists that are written as text. Rows that aren't read are 0."""
    cells = table[header].cells
    width = max(len(vector_in(cells[int(is_read.argmax())].as_py())), 1)
    check_memory(4 * len(cells) * width, f"The rows of {table.path}")
    values = np.full((len(cells), width), np.nan, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, vector in enumerate(map(_vector, cells)):
            with suppress(ValueError):
                values[row] = vector if len(vector) == width else np.nan
        values[~is_read] = 0
        is_finite = np.isfinite(values.sum(1, np.float64))  # It needs no second array of this size.
    if not is_finite.all():
        raise InputError(
            f"In {table.path}, row {is_finite.argmin() + 1:,} needs {width} finite numbers under "
            f"{header!r}, as many as the first has. Mend or remove it. NumPy writes a long one "
            "with ... in its middle, so save lists."
        )
    return values


def _vector(cell: Any) -> Any:
    found = getattr(cell, "values", None)
    return vector_in(cell.as_py()) if found is None else found.to_numpy(zero_copy_only=False)

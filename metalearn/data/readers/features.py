"""Turns a table's columns of numbers and categories, or its column of vectors, into one array."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from metalearn.data.dataset import Coded, folded
from metalearn.data.memory import check_memory
from metalearn.data.readers.arrays import FEWER
from metalearn.data.readers.cells import vector_in
from metalearn.data.readers.columns import Columns, feature_columns
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import counted, listed

_STATED = {"decimal-point": ".", "decimal-comma": ","}


class Features(NamedTuple):
    """`[rows, features]`, in which a gap is NaN. A category is a feature, such as `colour=red`."""

    values: np.ndarray
    names: tuple[str, ...]
    notes: tuple[str, ...]


def features_of(table: Table, columns: Columns, wanted: tuple[str, ...]) -> Features:
    """The features that a model was fitted to, or else all that the input columns give."""
    places = feature_columns(table, wanted) if wanted else []
    headers = [x for x in columns.inputs if columns.types[x] == "category"]
    if wanted:
        headers = list(dict.fromkeys(x for x, category in places if category is not None))
    coded = {x: _categories(table, x, [y for z, y in places if z == x and y]) for x in headers}
    if not wanted:
        for header in columns.inputs:
            places += (
                [(header, x) for x in coded[header].names] if header in coded else [(header, None)]
            )
    count = len(table.columns[places[0][0]].cells)
    check_memory(4 * count * len(places), f"The rows of {table.path}", FEWER)
    marks, notes = decimal_marks(table, columns, [x for x, category in places if category is None])
    values = np.empty((count, len(places)), np.float32)
    for place, (header, category) in enumerate(places):
        if category is None:
            values[:, place] = numbers_of(table, header, marks[header])
        else:
            values[:, place] = coded[header].renamed([category]).codes == 0
    for header, column in coded.items():
        known = [category for x, category in places if x == header]
        if new := [name for name in column.names if name not in known]:
            notes.append(
                f"{header!r} has categories that the other examples lack: {listed(new, 3)}."
            )
    if coded and not wanted:
        notes.append(f"It takes {listed(coded)} for categories. --column-types changes that.")
    gaps = dict(zip((x for x, _ in places), np.isnan(values).sum(0).tolist(), strict=True))
    gaps |= {header: int((column.codes < 0).sum()) for header, column in coded.items()}
    if total := sum(gaps.values()):
        notes.append(f"It has {counted(total, 'gap')}, under {listed(filter(gaps.get, gaps), 3)}.")
    if not table.has_header:
        notes.append("It has no header, so its columns are taken in their order.")
    names = wanted or tuple(x if category is None else f"{x}={category}" for x, category in places)
    return Features(values, names, tuple(notes))


def _categories(table: Table, header: str, known: list[str]) -> Coded:
    """Spellings of one name are one category, under its `known` spelling if it has one."""
    cells = Coded.of(table.columns[header].texts())
    spelling = {folded(name): name for name in (*reversed(cells.names), *known)}
    names = [spelling[folded(name)] for name in cells.names]
    return Coded(cells.codes, tuple(names)).renamed(sorted({*names}))


def decimal_marks(
    table: Table, columns: Columns, headers: list[str]
) -> tuple[dict[str, str], list[str]]:
    """Each column's decimal mark, and a note on any that only has numbers such as 1.010."""
    own = {x: _STATED.get(columns.types[x]) or table.columns[x].marks for x in headers}
    sure = {*own.values()} & {".", ","}
    marks, notes = {}, []
    for header, possible in own.items():
        marks[header] = possible if len(possible) == 1 else "."
        if len(possible) == 2:
            cell = next((x for x in table.columns[header].sample if {*x} & {*".,"}), "1.000")
            is_comma = sure == {","} or (not sure and "," in cell and table.separator == ";")
            marks[header] = mark = "," if is_comma else "."
            if mark not in cell or not (sure or table.separator != ";"):
                notes.append(
                    f"{cell!r} under {header!r} can be read in two ways, and is taken to have a "
                    f"decimal {'comma' if is_comma else 'point'}. If not, give --column-types "
                    f"{header}=decimal-{'point' if is_comma else 'comma'}."
                )
    return marks, notes[:3]


def numbers_of(table: Table, header: str, mark: str) -> np.ndarray:
    """One column, in which a gap is NaN."""
    values = table.columns[header].numbers(mark)
    if (is_wrong := np.abs(values) > np.finfo(np.float32).max).any():
        cell = table.columns[header].texts()[row := int(is_wrong.argmax())]
        raise InputError(
            f"In {table.path}, row {row + 1:,} below the header has {cell!r:.40} under {header!r}, "
            f"which is no finite number. Mend it, or give --column-types {header}=category, or "
            "leave that column out with --ignore-columns."
        )
    return values


def vectors_of(table: Table, header: str) -> np.ndarray:
    """One column of lists, or of lists that are written as text."""
    cells = table.columns[header].cells
    width = max(len(vector_in(cells[0].as_py())), 1)
    check_memory(4 * len(cells) * width, f"The rows of {table.path}", FEWER)
    values = np.full((len(cells), width), np.nan, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, vector in enumerate(map(_vector, cells)):
            with suppress(ValueError):
                values[row] = vector if len(vector) == width else np.nan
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

"""Looks for signs that a table, read as it stands, isn't what its user means."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from metalearn.data.dataset import Coded, Dataset, folded, numbers_the_rows
from metalearn.data.readers.names import NAME_HEADERS, PART_NAMES, plain
from metalearn.errors import InputError
from metalearn.text import listed

if TYPE_CHECKING:
    from metalearn.data.readers.cells import Column

_ID = re.compile(r"(?i:(.*[ _.-])?u?u?id)|.*[a-z]I[dD]")
_BOOKKEEPING = re.compile(r"(?i:task|fold|target|label\.\d+)")
_SOURCE = re.compile(
    r"(patient|subject|participant|person|user|customer|speaker|author|writer|animal|site|session"
    r"|video|recording|slide|batch|group)s?(_?(no|nr|num|number|name|code|id))?"
)
_SERIAL = re.compile(r"(.*_)?(no|nr|number|key|serial|ticket|record|case|timestamp)")
CODE = re.compile(r"[^\W\d]+[_ .-]?\d+|\d{4,}|[\da-f-]{8,}", re.IGNORECASE)
_NO_CLASS = {*PART_NAMES, "unlabeled", "unlabelled", "nan", "n/a", "#n/a", "null", "?", "-1"}
_NO_LABEL = {*_NO_CLASS, "na", "none", "-", "-1.0", "-100", "-999"}
"""Among classes that are numbers, these often mark the rows that nobody labelled."""
_ROWS_COMPARED, _DATES_COMPARED = 2000, 200
_MOSTLY = 0.9
"""An id with more distinct values than this share of the rows is not shared."""
FEWEST_CODES = 6
"""A column with fewer values is more likely a category, such as stage1 to stage4."""


def without_row_numbers(rows: Dataset, kept: Container[str] = ()) -> Dataset:
    """The rows, less any feature that only counts them. In a sorted table it tells the class."""
    if not rows.features:
        return rows
    columns = zip(rows.features, rows.inputs.T, strict=True)
    is_kept = np.array([x in kept or not numbers_the_rows(y) for x, y in columns])
    if is_kept.all():
        return rows
    headers = np.array(rows.features, object)
    if not is_kept.any():
        raise InputError(
            f"{rows.name} has no numbers but {listed(headers)}, which only counts its rows. Give a "
            "table with columns of features."
        )
    return replace(
        rows,
        inputs=rows.inputs[:, is_kept],
        features=tuple(headers[is_kept]),
        schema={x: use for x, use in rows.schema.items() if x not in headers[~is_kept]},
        left_out=(*rows.left_out, f"the rows' numbers, {listed(headers[~is_kept])}"),
    )


def suspect_columns(rows: Dataset) -> list[str]:
    """Sentences on features that may be no such thing."""
    by_header = (x for x in rows.features if _ID.fullmatch(x) or _BOOKKEEPING.fullmatch(x))
    if not (suspects := {*_giveaways(rows), *_ascending(rows), *by_header}):
        return []
    return [
        f"The features include {listed(sorted(suspects))}, which may number the rows or give "
        "the answer away. If so, leave them out with --ignore-columns."
    ]


def suspect_names(rows: Dataset) -> list[str]:
    """Sentences on names that may be one name, and on classes that may be no class."""
    notes = []
    for names in (rows.class_names, rows.task_names):
        spellings = defaultdict(list)
        for name in names:
            spellings[folded(name)].append(name)
        if twins := next((x for x in spellings.values() if len(x) > 1), None):
            notes.append(f"{twins[0]!r} and {twins[1]!r} are taken as different names.")
    names = rows.class_names
    are_numbers = all(x.removesuffix(".0").isdecimal() for x in names if x.lower() not in _NO_LABEL)
    if {PART_NAMES.get(plain(x)) for x in names} <= {"train", None}:  # It is also a vehicle.
        names = tuple(x for x in names if plain(x) not in PART_NAMES)
    for name in names if len(names) > 2 else ():
        if name.lower() in _NO_LABEL if are_numbers else plain(name) in _NO_CLASS:
            notes.append(f"{name!r} is taken as a class. If those have no label, remove them.")
    return notes


def with_shared_ids(rows: Dataset, others: Mapping[str, Coded]) -> Dataset:
    """The rows, with the first of these columns that looks like an id that several share."""
    if rows.groups is not None or rows.tasks is not None:
        return rows
    for header, ids in others.items():
        repeats = _fewest_ids(header) <= len(ids.names) <= _MOSTLY * np.sum(ids.codes >= 0)
        is_id = names_a_source(header) or all(map(is_code, ids.names))
        if repeats and is_id and not _is_the_label(rows, ids.codes):
            note = (
                f"{header!r} looks like an id that rows share. Unless it is given "
                "--independent-rows, adapt holds out whole groups of them."
            )
            return replace(rows, shared_ids=ids.texts(), notes=(*rows.notes, note))
    # Each patient may have one row here, and another in a second file.
    alone = (x for name, x in others.items() if _SOURCE.fullmatch(plain(name)))
    unique = next((x for x in alone if len(x.names) > _MOSTLY * np.sum(x.codes >= 0)), None)
    return rows if unique is None else replace(rows, shared_ids=unique.texts())


def with_frame_ids(rows: Dataset, frame: Any) -> Dataset:
    """The same, for the ids in a data frame that came apart from its labels."""
    import narwhals

    columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    ids = {str(x.name): x for x in columns if names_a_source(str(x.name))}
    cells = {name: zip(x, x.is_null(), strict=True) for name, x in ids.items()}
    coded = {name: Coded.of("" if gap else str(x) for x, gap in y) for name, y in cells.items()}
    return with_shared_ids(rows, coded)


def period_of(dates: Sequence[str]) -> str:
    """Such as `2024-01-05 to 2024-03-31`, if some rows' dates are in order."""
    from dateutil.parser import parse

    from metalearn.data.readers.cells import is_gap  # It loads Arrow.

    some = [x for x in dates if not is_gap(x)]
    some = some[:: 1 + len(some) // _DATES_COMPARED] + some[-1:]
    for day_first in (False, True):
        with suppress(ValueError, OverflowError):
            days = [parse(x, dayfirst=day_first, ignoretz=True).date() for x in some]
            if len({*days}) > 1 and sorted(days) in (days, days[::-1]):
                return f"{min(days)} to {max(days)}"
    return ""


def is_numeric_id(header: str, column: "Column") -> bool:
    """Whether its numbers name rows or patients. In a sorted table they tell the class."""
    if names_a_source(header) and not plain(header).endswith("s"):  # `sessions` is a count.
        return column.is_whole and column.distinct_count >= _fewest_ids(header)
    if _SERIAL.fullmatch(plain(header)):
        return column.is_whole and column.distinct_count > _MOSTLY * len(column.cells)
    return False


def id_columns(rows: Dataset, *, shared: bool = False) -> dict[str, list[str]]:
    """A table's columns such as `ticket_id`. With `shared`, also such as `id` and `patient`."""

    def is_id(header: str) -> bool:
        if plain(header) in NAME_HEADERS or (_SOURCE.fullmatch(plain(header)) and shared):
            return shared
        return bool(_ID.fullmatch(header) or _SERIAL.fullmatch(plain(header)))

    others = (x for x in rows.cells if x not in rows.schema and is_id(x))
    return {x: rows.column(x) for x in others if rows.cells[x].type in {"id", "number", "category"}}


def is_code(cell: str) -> bool:
    """Whether it looks like `T-900` or an address, and not like words."""
    return " " not in cell and ("@" in cell or bool(CODE.fullmatch(cell)))


def names_a_source(header: str) -> bool:
    """Whether a header is one such as `patient` or `user_id`."""
    return bool(_ID.fullmatch(header) or _SOURCE.fullmatch(plain(header)))


def _fewest_ids(header: str) -> int:
    return 3 if _SOURCE.fullmatch(plain(header)) else FEWEST_CODES


def _is_the_label(rows: Dataset, codes: np.ndarray) -> bool:
    """Whether a column is the class under another name, or a coarser class."""
    return len(set(zip(rows.labels, codes, strict=True))) == len(rows.class_names)


def _ascending(rows: Dataset) -> list[str]:
    """The features that are whole numbers, and rise from each row to the next."""
    if not rows.features or len(some := rows.inputs[:_ROWS_COMPARED]) < 2 * FEWEST_CODES:
        return []
    is_suspect = (np.diff(some, axis=0) > 0).all(0) & ~(some % 1).any(0)
    return [rows.features[place] for place in np.flatnonzero(is_suspect)]


def _giveaways(rows: Dataset) -> list[str]:
    """The features that are the label itself, under other numbers."""
    if not (rows.features and rows.class_names):
        return []
    some = np.flatnonzero(rows.labels >= 0)[:: 1 + len(rows.inputs) // _ROWS_COMPARED]
    inputs = rows.inputs[some]
    _, firsts, classes = np.unique(rows.labels[some], return_index=True, return_inverse=True)
    if not 1 < len(firsts) < len(some):
        return []
    places = np.flatnonzero((inputs == inputs[firsts][classes]).all(0))
    return [rows.features[x] for x in places if len(np.unique(inputs[firsts, x])) == len(firsts)]

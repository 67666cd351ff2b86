"""Reads the tables that `metalearn suggest` wrote, which record how each row was drawn."""

import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from metalearn.data.dataset import Dataset
from metalearn.data.readers.labelling import lacks_label, without
from metalearn.data.readers.names import AT_RANDOM, CHOSEN, DRAWN, SUGGESTED
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import counted

_HOW = re.compile(rf"{CHOSEN}|{AT_RANDOM} ([1-9]\d{{0,6}})", re.IGNORECASE)
_GUARDED_FORMULA = r"^'([\t\r\n]|\s*[=+\-@])"


def is_suggested(table: Table) -> bool:
    """Whether `suggest` wrote it. Another table may have a column of that name too."""
    return DRAWN in table.columns and any(map(_HOW.fullmatch, table[DRAWN].sample))


def as_in_the_pile(table: Table) -> Table:
    """The table less our own columns, and less the apostrophes that kept its cells as text."""
    columns = {x: table[x] for x in table.headers if x not in {SUGGESTED, DRAWN}}
    for header, column in columns.items():
        if not column.is_typed:
            cells = pc.replace_substring_regex(column.cells, _GUARDED_FORMULA, r"\1")
            columns[header] = replace(column, cells=cells)
    return replace(table, columns=columns)


def with_draws(rows: Dataset, cells: list[str]) -> Dataset:
    """The rows that got a label. Those of a random sample are its test part, if it is whole."""
    found = [_HOW.fullmatch(cell.strip() or CHOSEN) for cell in cells]  # A user added the blanks.
    if None in found:
        raise InputError(
            f"In {rows.name}, row {found.index(None) + 1:,} has {cells[found.index(None)]!r:.40} "
            f"under {DRAWN!r}. Leave that column as suggest wrote it."
        )
    places = np.array([int(match[1] or 0) for match in found if match])
    is_sampled, is_blank = places > 0, lacks_label(rows)
    # Stopping early leaves a random sample. Skipping or deleting rows may leave the easy ones.
    is_skipped = np.diff(np.bincount(places[~is_blank])[1:]) > 0
    if is_skipped.any():
        note = (
            f"{rows.name} has no label for '{AT_RANDOM} {is_skipped.argmax() + 1}', but has later "
            "ones, so it is no random sample and certifies nothing. Label its rows in order, with "
            "a class such as 'other' where none fits."
        )
        rows = replace(rows, notes=(*rows.notes, note))
    parts = np.where(is_sampled & ~is_skipped.any(), "test", "chosen")
    lacking = f"{rows.name} has no labels yet. Fill in its column 'label'."
    rows = replace(rows, parts=parts, is_sampled=is_sampled, lacking=lacking)
    return without(rows, is_blank, f"{counted(is_blank.sum(), 'row')} of {rows.name} with no label")

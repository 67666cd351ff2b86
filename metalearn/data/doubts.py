"""Signs that a table, though it was read as it stands, isn't what its user means."""

import re

import numpy as np

from metalearn.data.rows import Rows
from metalearn.data.words import listed

_BOOKKEEPING = re.compile(r"(?i:.*[ _.]id|task|fold|target|label\.\d+)|.*[a-z]I[dD]")
_ROWS_COMPARED = 2000


def doubts(rows: Rows) -> list[str]:
    """A sentence for each."""
    notes = []
    suspects = {*_giveaways(rows), *filter(_BOOKKEEPING.fullmatch, rows.features)}
    if suspects:
        notes.append(
            f"The features include {listed(sorted(suspects))}, which may number the rows or give "
            "the answer away. If so, leave them out with --ignore-columns."
        )
    for column in (rows.labels, rows.tasks):
        names = set(column.names if column else ())
        if twins := sorted(name for name in names if f"{name}.0" in names):
            notes.append(f"{twins[0]!r} and '{twins[0]}.0' are taken as different names.")
    return notes


def _giveaways(rows: Rows) -> list[str]:
    """The features that are the label itself, under other numbers."""
    if not (rows.features and rows.labels):
        return []
    some = np.flatnonzero(rows.labels.codes >= 0)[:: 1 + len(rows.inputs) // _ROWS_COMPARED]
    inputs = rows.inputs[some]
    _, firsts, classes = np.unique(rows.labels.codes[some], return_index=True, return_inverse=True)
    if not 1 < len(firsts) < len(some):
        return []
    places = np.flatnonzero((inputs == inputs[firsts][classes]).all(0))
    return [rows.features[x] for x in places if len(np.unique(inputs[firsts, x])) == len(firsts)]

"""Writes users' names into messages, terminals and CSV files, where they stay text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?|-inf")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text, with escapes such as `\\x1b` for what would steer a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def write_csv(file: TextIO, rows: Iterable[Sequence[str]]) -> None:
    """Writes rows. A cell that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(cell: str) -> str:
        is_formula = _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
        return printable(f"'{cell}" if is_formula else cell)

    csv.writer(file, lineterminator="\n").writerows(map(as_text, row) for row in rows)


def listed(names: Iterable[str], most: int = 8) -> str:
    """Some names for a message, and a count of the others."""
    names = list(names)
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    """Such as `1 class` or `1,200 classes`."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"

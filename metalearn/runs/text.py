"""Writes users' names so that a terminal or a spreadsheet takes them as text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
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

"""Writes names and numbers into messages and CSV files. Users' names stay text there."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, Context
from typing import TextIO

_LEAST_DELTA_IN_PERCENT = 1e-9
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?|-inf")
_LINE = re.compile(r"(?:[^\t\r\n]|\r(?!\n))+")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text, with escapes such as `\\x1b` for what would steer a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def write_csv(file: TextIO, rows: Iterable[Sequence[str]], *, keeps_lines: bool = False) -> None:
    """Writes rows. A cell that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(cell: str) -> str:
        is_formula = _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
        cell = f"'{cell}" if is_formula else cell
        return _LINE.sub(lambda line: printable(line[0]), cell) if keeps_lines else printable(cell)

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


def confidence(delta: float) -> str:
    """1 − δ as a percentage, with δ rounded up to three figures."""
    if delta < _LEAST_DELTA_IN_PERCENT:
        return f"1 − {delta}"
    rounded = Context(prec=3, rounding=ROUND_CEILING).create_decimal(str(delta))
    return f"{(100 * (1 - rounded)).normalize():f}%"


def round_up(bound: float) -> str:
    """Three decimals that are never below the bound."""
    return f"{math.ceil(bound * 1000) / 1000:.3f}" if math.isfinite(bound) else str(bound)


def terms_in_words(terms: Mapping[str, float]) -> str:
    """Such as `0.120 empirical + 0.051 complexity`."""
    return " + ".join(f"{value:.3f} {name.replace('_', ' ')}" for name, value in terms.items())

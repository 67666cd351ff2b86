"""Reads result files, and writes their numbers as the cells of a table."""

import json
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Decimal
from typing import Any

from experiments.figures import RESULTS, Row

Table = Iterator[Sequence[str]]


def load(name: str) -> Any:
    """The content of `experiments/results/NAME.json`."""
    return json.loads((RESULTS / f"{name}.json").read_bytes())


def bound(value: float, digits: int = 3, *, vacuous: bool = False) -> str:
    """Rounded up, so that it is still a bound."""
    rounded = Decimal(str(value)).quantize(Decimal(10) ** -digits, ROUND_CEILING)
    return f"{rounded}, vacuous" if vacuous else str(rounded)


def signed(value: float, digits: int = 1) -> str:
    """With a plus or a true minus sign."""
    return f"{value:+z.{digits}f}".replace("-", "−")


def percent(measure: Row) -> str:
    """A share, from its `mean` and `ci95`: 84.0% ± 1.0."""
    return f"{measure['mean']:.1%} ± {100 * measure['ci95']:.1f}"


def interval(measure: Row, digits: int = 1) -> str:
    """Any other mean: 145.1 ± 5.7."""
    return f"{measure['mean']:.{digits}f} ± {measure['ci95']:.{digits}f}"


def difference(measure: Row, digits: int = 1, scale: float = 1) -> str:
    """A paired difference: −4.1 ± 2.0. That of a row from itself is left blank."""
    if measure["mean"] == measure["ci95"] == 0:
        return ""
    return f"{signed(scale * measure['mean'], digits)} ± {scale * measure['ci95']:.{digits}f}"


def points(measure: Row, digits: int = 1) -> str:
    """A paired difference of shares, in percentage points."""
    return difference(measure, digits, scale=100)

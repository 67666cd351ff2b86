"""From the lines of a text file or a sheet to a header and its columns."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from metalearn.data.readers.cells import is_gap, is_number, is_sentence
from metalearn.data.readers.names import plain
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.text import counted

LINES_SAMPLED = 200
_CELLS_AT_A_TIME = 500_000
_FENCE = re.compile(r"```\w*")
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)
_SKIPPED = {
    "blank": ("blank row", ""),
    "title": ("line", " above the header"),
    "header": ("repeated header", ""),
    "units": ("line", " of units"),
    "comment": ("comment", ""),
    "footer": ("line", " of totals or notes at the end"),
}

Line = list[str]


class Grid(NamedTuple):
    """A table's cells. It has no `headers` if its first line is an example.

    Attributes:
        short_rows: For each number of cells that is too few, the rows that have so many.
        declared: The columns that a data frame or a Parquet file calls an `index` or a `category`.
    """

    headers: Line
    columns: list[pa.ChunkedArray]
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    short_rows: Mapping[int, list[int]] = {}
    declared: Mapping[str, str] = {}


def grid_of(path: Path, lines: Iterable[Line], reading: Reading) -> Grid:
    """Finds the header below any titles.

    Labelled examples may have units, comments and totals among them. Among inputs to answer,
    nothing tells those from real rows, so only a line with no cell at all is skipped.
    """
    skipped: Counter[str] = Counter()
    is_row = _is_filled if reading.needs_labels else bool
    rest = (line for line in lines if is_row(line) or skipped.update(["blank"]))
    first = list(itertools.islice(rest, LINES_SAMPLED))
    if not any(map(_width, first)):
        raise InputError(f"{path} is empty.")
    start = _header_place(first, reading)
    top, body = [cell.strip().lstrip("\ufeff") for cell in first[start]], first[start + 1 :]
    top[0] = top[0].removeprefix("# ") if len(top) > 1 else top[0]
    if _are_counted(body, len(top) + 1):
        top = ["Unnamed: 0", *top]  # R gives its rows' numbers no header.
    has_header = _is_header(top, body, reading)
    rows: Iterable[Line] = itertools.chain(body, rest)
    if reading.needs_labels:
        if has_header and len(body) > 2 and _are_units(body[0], body[1:]):
            skipped["units"], rows = 1, itertools.islice(rows, 1, None)
        rows = itertools.chain([] if has_header else [top], _examples(top, rows, skipped, reading))
    elif not has_header:  # The first rows may be sparse, and so look like titles.
        start = next(place for place, line in enumerate(first) if len(line) >= len(first[start]))
        rows = itertools.chain(first[start:], rest)
    if len(top) > 1:  # A line of spaces has no cells either.
        rows = (x for x in rows if len(x) > 1 or x[0].strip() or skipped.update(["blank"]))
    skipped["title"] = start
    short_rows: dict[int, list[int]] = {}
    columns = _columns(_at_width(path, rows, len(top), short_rows), len(top))
    left_out = tuple(
        counted(count, _SKIPPED[x][0]) + _SKIPPED[x][1] for x, count in (+skipped).items()
    )
    return Grid(top if has_header else [], columns, left_out, short_rows=short_rows)


def _is_filled(line: Line) -> bool:
    """The fence of a block of Markdown counts as blank."""
    return any(map(str.strip, line)) and not (len(line) == 1 and _FENCE.fullmatch(line[0]))


def _are_units(line: Line, below: list[Line]) -> bool:
    """Whether a line has words or nothing wherever the next lines have numbers."""
    numbers = [[is_number(x) for x in cells] for cells in zip(*below[:5], strict=False)]
    cells = [x for x, are in zip(line, numbers, strict=False) if all(are)]
    has_none = len(line) > 1 and not any(map(is_number, line))
    return has_none and bool(cells) and (all(map(is_gap, line)) or not all(map(is_gap, cells)))


def _width(line: Line) -> int:
    """Up to its last cell that isn't empty."""
    return next((len(line) - n for n, cell in enumerate(reversed(line)) if cell.strip()), 0)


def _are_counted(lines: list[Line], width: int) -> bool:
    """Whether some lines of this width begin with 1, 2, 3 and so on."""
    return len(lines) > 1 and all(
        x[0] == str(n) and _width(x) == width for n, x in enumerate(lines, 1)
    )


def is_known_header(line: Line, known: Collection[str]) -> bool:
    """Whether it has a known name. Numbers are names only if all are, as in pandas's 0, 1, 2."""
    found = {plain(cell) for cell in line if plain(cell) in known}
    return not all(map(is_number, found)) or len(found) == len(line) > 1


def _header_place(lines: list[Line], reading: Reading) -> int:
    """The first line that has a known header, or else the first one as wide as most are."""
    widths, known = [_width(line) for line in lines], reading.known_headers
    usual = max(Counter(filter(None, widths)).items(), key=lambda item: item[::-1])[0]
    wide = [place for place, width in enumerate(widths[:20]) if width >= min(usual - 1, 2)]
    for place in wide:
        if widths[place] >= min(usual, 2) and is_known_header(lines[place], known):
            return place
        if widths[place] == usual - 1 and _are_counted(lines[place + 1 :], usual):
            return place
        if widths[place] >= usual and any(map(is_number, lines[place])) and not reading.schema:
            break
    full = [place for place in wide if widths[place] >= usual] or [0]
    for place, following in itertools.pairwise(full):
        if not lines[place][0].startswith("#") or any(map(is_number, lines[following])):
            return place
    return full[-1]


def _is_header(top: Line, body: list[Line], reading: Reading) -> bool:
    """It is an example if it has a number wherever the others do, or is like them in its words."""
    if is_known_header(top, reading.known_headers):
        return True
    below = [[x for x in cells[:20] if not is_gap(x)] for cells in zip(*body, strict=False)]
    numbered = [n for n, x in enumerate(below[: len(top)]) if x and all(map(is_number, x))]
    if not numbered:
        recurs = any(
            x and x == y for line in body if line != top for x, y in zip(top, line, strict=False)
        )
        is_text = len(top) == 1 and top[0].count(" ") > 2
        if reading.schema:  # A header would most likely be the one that was fitted.
            is_text = any(map(is_sentence, top))
        return not (recurs or is_text or all(map(is_number, top)))
    if not all(is_gap(top[n]) or is_number(top[n]) for n in numbered):
        return True
    # Whole numbers may be the names of other numbers, as pandas's 0, 1, 2 and wavelengths are.
    names = [top[n] for n in numbered if top[n]]
    has_fractions = any(_FRACTION.search(cell) for n in numbered for cell in below[n])
    counts = len(names) > 3 and names == list(map(str, range(len(names))))
    are_names = all(map(str.isdecimal, names)) and len({*names}) == len(names)
    return are_names and (counts or (has_fractions and len(names) > 1))


def _examples(
    top: Line, lines: Iterable[Line], skipped: Counter[str], reading: Reading
) -> Iterator[Line]:
    """The lines, less comments, repeated headers, and any totals or notes at the end."""
    width, may_repeat = len(top), len(top) > 1 and not any(map(is_number, top))
    uses, held = Counter[str](), list[tuple[Line, str]]()
    for line in lines:
        first, is_alone = next(filter(None, map(str.strip, line))), _width(line) == 1
        # A review may say only "Average", but then its label is one more word.
        is_total = _TOTAL.fullmatch(first) and (
            reading.has_old_guesses or sum(not (is_gap(x) or is_number(x)) for x in line) == 1
        )
        if may_repeat and line[1:] == top[1:] and line[0].lstrip("\ufeff") == top[0]:
            skipped["header"] += 1
        elif width > 1 and is_alone and first.startswith("#") and (len(line) == 1 or width > 2):
            skipped["comment"] += 1
        elif (width > 1 and is_total) or (width > 2 and is_alone and " " in first):
            uses[first] += 1
            held.append((line, first))
        else:
            yield from (*(x for x, _ in held), line)
            held.clear()
    yield from (line for line, first in held if uses[first] > 1)
    skipped["footer"] = sum(uses[first] == 1 for _, first in held)


def _at_width(
    path: Path, lines: Iterable[Line], width: int, short: dict[int, list[int]]
) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if _width(line) > width:
            raise InputError(
                f"In {path}, row {number:,} below the header has more cells than the header's "
                f"{width}. Give every column a name, and quote the cells that hold the separator."
            )
        if len(line) < width:
            short.setdefault(len(line), []).append(number - 1)
        yield line[:width] + [""] * (width - len(line))


def _columns(rows: Iterator[Line], width: int) -> list[pa.ChunkedArray]:
    """An empty cell is null."""
    blocks = []
    while block := list(itertools.islice(rows, max(_CELLS_AT_A_TIME // width, 1))):
        cells = pa.array([cell or None for row in block for cell in row], pa.string())
        by_column = cells.take(np.arange(len(cells)).reshape(-1, width).T.ravel())
        blocks.append([by_column.slice(n * len(block), len(block)) for n in range(width)])
    return [pa.chunked_array([x[n] for x in blocks], pa.string()) for n in range(width)]

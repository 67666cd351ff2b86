"""Opens a table of any format as named columns."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from metalearn.data.dataset import class_name
from metalearn.data.memory import check_memory
from metalearn.data.readers.cells import Column, in_usual_type, is_number
from metalearn.data.readers.grids import LINES_SAMPLED, Grid, Line, grid_of, is_known_header
from metalearn.data.readers.names import JSON_LINES, SPREADSHEETS, ending_of
from metalearn.data.readers.options import MARKS, Reading
from metalearn.errors import InputError
from metalearn.text import listed

_ROWS_AT_ONCE = 8192
_SEPARATORS = "\t;|, "
"""Where two fit equally well, the first is taken. A comma may be a decimal mark."""
_BETWEEN_HEADERS = re.compile(r"[\t;|]|,(?! )")
_UNNAMED = re.compile(r"|Unnamed: \d+")
_BYTES_AT_ONCE = 2**22


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table's columns, by their headers.

    Attributes:
        has_header: Whether those are its own. If not, they are `column0`, `column1` and so on.
        separator: What stood between its cells, if it was text.
        copies: The header that each renamed column shares with an earlier one.
        class_names: For a column of numbers that stand for names, those names.
        cut_off: For each column, the rows that end before it.
        declared: The columns that are an `index`, a `category` or `spilled`, whatever they hold.
    """

    path: Path
    columns: dict[str, Column]
    has_header: bool = True
    separator: str = ""
    copies: dict[str, str]
    class_names: dict[str, list[str]]
    cut_off: dict[str, list[int]]
    declared: Mapping[str, str]
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def headers(self) -> list[str]:
        return list(self.columns)

    def __getitem__(self, header: str) -> Column:
        return self.columns[header]

    def plain_columns(self, headers: list[str]) -> list[str]:
        """The same headers, if each of their cells holds one value."""
        if nested := [x for x in headers if not self[x].is_plain]:
            raise InputError(f"{self.path} needs one value in each cell under {nested[0]!r}.")
        return headers


def open_table(source: Any, reading: Reading) -> Table:
    """A file or a data frame."""
    path = source if isinstance(source, Path) else Path("the data frame")
    separator, names = "", dict[str, list[str]]()
    try:
        if not isinstance(source, Path):
            grid = _of_frame(source)
        elif (ending := ending_of(path)) == ".parquet":
            grid, names = _of_parquet(path)
        elif ending in SPREADSHEETS:
            grid = _of_spreadsheet(path, reading)
        elif ending in {*JSON_LINES, ".json"}:
            grid = _of_json_lines(path)
        else:
            grid, separator = _of_text(path, reading)
        contents = list(map(in_usual_type, grid.columns))
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"Can't read {path} ({str(error)[:300]}). Save it again.") from error
    if not (contents and len(contents[0])):
        raise InputError(f"{path} has no rows below its header.")
    headers, fitted = grid.headers, reading.fitted("number", "category", *MARKS)
    if not (headers or reading.needs_labels) and len(fitted) == len(contents):
        headers = fitted
    columns, copies, cut_off, declared = dict[str, Column](), {}, {}, {**grid.declared}
    for place, (own, cells) in enumerate(itertools.zip_longest(headers, contents)):
        header = class_name(own or "") or f"column{place}"
        while header in columns:
            copies[header := f"{header}_1"] = own
        cut_off[header] = sorted(
            x for n, rows in grid.short_rows.items() if n <= place for x in rows
        )
        if headers and _UNNAMED.fullmatch(own) and 2 * cells.null_count > len(cells):
            declared[header] = "spilled"
        if own or place == 0 or cells.null_count < len(cells) or not headers:
            columns[header] = Column(
                cells, is_typed=not separator and ending_of(path) not in SPREADSHEETS
            )
    return Table(
        path=path,
        columns=columns,
        has_header=bool(grid.headers),
        separator=separator,
        copies=copies,
        class_names=names,
        cut_off=cut_off,
        declared={} if reading.has_old_guesses else declared,
        left_out=grid.left_out,
        notes=grid.notes,
    )


def _of_frame(frame: Any) -> Grid:
    import narwhals

    table = narwhals.from_native(frame, eager_only=True).to_arrow()
    coded = {class_name(x.name): "category" for x in table.schema if pa.types.is_dictionary(x.type)}
    return Grid(table.column_names, table.columns, declared=coded | _index_of(table))


def _index_of(table: pa.Table) -> dict[str, str]:
    """pandas hands its index over as more columns."""
    names = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return {class_name(name): "index" for name in names if isinstance(name, str)}


def _of_parquet(path: Path) -> tuple[Grid, dict[str, list[str]]]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        values = sum(x.column(n).num_values for x in groups for n in range(x.num_columns))
        size = max(4 * values, sum(group.total_byte_size for group in groups))
        check_memory(size, f"The rows of {path}")
        # A whole column of lists takes several times its size to decode, so it is read in batches.
        # Those keep a decoder open for each column, which would double a wide table's memory.
        if values > file.metadata.num_rows * file.metadata.num_columns:
            table = pa.Table.from_batches(file.iter_batches(_ROWS_AT_ONCE), file.schema_arrow)
        else:
            table = file.read()
    table.validate(full=True)  # Reading doesn't check that strings are UTF-8.
    about = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    names = {header: x["names"] for header, x in features.items() if "names" in x}
    return Grid(table.column_names, table.columns, declared=_index_of(table)), names


def _of_spreadsheet(path: Path, reading: Reading) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    def as_text(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    try:
        with CalamineWorkbook.from_path(str(path)) as book:
            shown = [x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible]
            names = book.sheet_names if reading.has_old_guesses else shown
            every = (book.get_sheet_by_name(x, load_merged_cells=False) for x in names)
            sheets = [sheet for sheet in every if sheet.height]
    except CalamineError as error:
        raise ValueError(error) from error
    # A cover or a page of notes may come first.
    sheets.sort(key=lambda sheet: -sheet.height * sheet.width)
    rows = sheets[0].iter_rows() if sheets else ()
    grid = grid_of(path, (list(map(as_text, row)) for row in rows), reading)
    others = f"the smaller sheets {listed(x.name for x in sheets[1:])}"
    return grid._replace(left_out=(*grid.left_out, others)) if len(sheets) > 1 else grid


def _of_json_lines(path: Path) -> Grid:
    lines, notes = _decoded(path)
    records = []
    for number, line in enumerate(lines(), 1):
        try:
            if line.strip():
                records.append({**json.loads(line)})
        except (TypeError, ValueError) as error:
            raise InputError(f"Line {number:,} of {path} is no JSON object. Mend it.") from error

    def column(values: list[Any]) -> pa.ChunkedArray:
        try:
            return pa.chunked_array([pa.array(values)])
        except (pa.ArrowException, OverflowError, UnicodeError):  # It mixes numbers and strings.
            return pa.chunked_array([[None if x is None else class_name(x) for x in values]])

    headers = list(dict.fromkeys(key for record in records for key in record))
    return Grid(headers, [column([x.get(key) for x in records]) for key in headers], notes=notes)


def _decoded(path: Path) -> tuple[Callable[[], Iterator[str]], tuple[str, ...]]:
    """What gives the file's lines from the start, and a note if their encoding is a guess."""
    from bs4 import UnicodeDammit

    # Its bytes are held beside its cells, and a small file may unpack to a huge one.
    check_memory(2 * path.stat().st_size, f"The rows of {path}")
    unpacked = io.BytesIO()
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        while unpacked.write(file.read(_BYTES_AT_ONCE)):
            check_memory(2 * unpacked.tell(), f"The first rows of {path} alone")
    content = unpacked.getvalue()
    found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    encoding = found.original_encoding or "utf-8"
    if (found.unicode_markup or "")[:40].count("\0") > 4:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV in UTF-8.")
    note = f"It is not UTF-8, and is taken as {encoding}: check any letters with accents."

    def lines() -> Iterator[str]:
        text = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
        return itertools.chain([text.readline().removeprefix("\ufeff")], text)

    return lines, () if encoding.startswith("utf") else (note,)


def _of_text(path: Path, reading: Reading) -> tuple[Grid, str]:
    csv.field_size_limit(2**31 - 1)
    lines, notes = _decoded(path)
    sample = list(itertools.islice(lines(), LINES_SAMPLED))
    first = next(filter(str.strip, sample), "")
    if first.startswith("__label__") and reading.needs_labels:
        raise InputError(
            f"{path} is in fastText's form, with __label__ in front of each text. Save it as a "
            "table, with the columns label and text."
        )
    is_list = ending_of(path) == ".txt" and reading.needs_texts and not reading.needs_labels
    names = [cell.strip().strip('"') for cell in _BETWEEN_HEADERS.split(first)]
    if is_list and not is_known_header(names, reading.known_headers):
        texts = filter(None, (line.rstrip("\r\n") for line in lines()))
        return Grid([], [pa.chunked_array([list(texts)], pa.string())], notes=notes), "\n"
    hint = sample[0].strip('"\r\n')
    has_hint = hint.lower().startswith("sep=") and len(hint) > 4
    separator = hint[4] if has_hint else _separator(sample, reading)

    def read(**options: Any) -> Any:
        rest = itertools.islice(lines(), has_hint, None)
        return csv.reader(rest, delimiter=separator or "\uffff", skipinitialspace=True, **options)

    def is_whole_without_quotes() -> bool:
        widths = [len(line) for line in read(quoting=csv.QUOTE_NONE) if line]
        return len(set(itertools.dropwhile(lambda width: width < widths[-1], widths))) == 1

    reader = read(strict=True)
    try:
        spans_lines = separator == "\t" and sum(1 for _ in reader) < reader.line_num
        # Most programs write tabs with no quoting, so there a quote may be an inch mark.
        is_unquoted = spans_lines and is_whole_without_quotes()
        reader = read(quoting=csv.QUOTE_NONE) if is_unquoted else read(strict=True)
        grid = grid_of(path, reader, reading)
    except csv.Error as error:
        if not is_whole_without_quotes():
            raise InputError(
                f"{path} has a stray quote on or before line {reader.line_num + has_hint:,}. Put "
                "such a cell in quotes, and double those inside it."
            ) from error
        grid = grid_of(path, read(quoting=csv.QUOTE_NONE), reading)
    return grid._replace(notes=notes), separator or ","


def _separator(sample: list[str], reading: Reading) -> str:
    """The one that gives the most lines one number of cells. With one column, there is none."""
    known = reading.known_headers

    def fit(separator: str) -> float:
        reader = csv.reader(filter(str.strip, sample), delimiter=separator, skipinitialspace=True)
        lines: list[Line] = [line for line in reader if line]
        widths = Counter(len(line) for line in lines if len(line) > 1)
        share = max(widths.values(), default=0) / len(lines)
        last = [line for line in lines[1:] if not line[0].startswith("#")][-5:]
        has_numbers = all(any(map(is_number, line)) for line in last)
        is_one_column = len(lines[0]) == 1 and is_known_header(lines[0], known)
        if is_one_column and not reading.needs_labels:
            return 0
        if separator == " ":
            return share if share == 1 and has_numbers else 0
        if any(len(line) > 1 and is_known_header(line, known) for line in lines[:20]):
            return 1 + share
        # Sentences have commas too, so with no known header and no numbers, every line must agree.
        return share if share >= (0.5 if has_numbers else 1) and not is_one_column else 0

    if not any(map(str.strip, sample)):
        return ""
    fits = {separator: fit(separator) for separator in _SEPARATORS}
    return max(fits, key=fits.__getitem__) if any(fits.values()) else ""

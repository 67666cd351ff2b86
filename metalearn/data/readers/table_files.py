"""Opens a CSV, TSV, JSON Lines or Parquet file, or a data frame, with DuckDB."""

import glob
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from metalearn.errors import InputError

_ENDINGS = (".csv", ".tsv", ".parquet", ".csv.gz", ".tsv.gz")
_SAMPLED_ROWS = 200
_ROWS_AT_A_TIME = 8192
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_progress_bar": False,
    # These would each hold a whole row group, which is often the whole file.
    "disable_parquet_prefetching": True,
    "enable_external_file_cache": False,
    "threads": 1,
}
# Every cell is text, so that a label such as 007 or NA stays as it is.
_AS_TYPED = (
    "header = true, all_varchar = true, quote = '\"', escape = '\"', comment = '', skip = 0, "
    "null_padding = true, parallel = false"
)


def is_table(path: Path) -> bool:
    """By its name."""
    return path.name.lower().endswith(_ENDINGS)


def is_json_lines(path: Path) -> bool:
    """Whether a file's name says that it has a JSON object on each line."""
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def is_data_frame(source: object) -> bool:
    """Whether it is a table in memory, of pandas, Polars, Arrow or the like."""
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(source)


def quoted(header: str) -> str:
    """A column, in SQL."""
    return '"' + header.replace('"', '""') + '"'


class TableFile:
    """An open table, less its blank rows.

    Attributes:
        sample: Its first rows, as an Arrow table.
    """

    def __init__(self, connection: Any, source: Any) -> None:
        self.path = _path_of(source)
        self.is_text = is_table(self.path) and self.path.suffix.lower() != ".parquet"
        self._rows = (_of_file if isinstance(source, Path) else _of_frame)(connection, source)
        self._is_filled = "true"
        if self.is_text:
            cells = ", ".join(map(quoted, self._rows.columns))
            self._is_filled = f"trim(concat({cells})) <> ''"
        self._all_rows, self._rows = self._rows, self._rows.filter(self._is_filled)
        self.sample = self._rows.limit(_SAMPLED_ROWS).to_arrow_table()

    @property
    def headers(self) -> list[str]:
        """The columns' names."""
        return self.sample.column_names

    def texts(self, header: str) -> list[str]:
        """A column's first cells, less the empty ones."""
        cells = (cell for cell in self.sample[header].to_pylist() if cell is not None)
        return [text for cell in cells if (text := str(cell).strip())]

    def likely_count(self) -> int:
        """About how many rows it has, without reading them."""
        if not self.is_text:
            return self.count()
        per_row = sum(len(text) + 1 for x in self.headers for text in self.texts(x))
        return self.path.stat().st_size * len(self.sample) // (2 * per_row)

    def count(self) -> int:
        """How many rows it has."""
        return self._counts[0]

    @property
    def blank_rows(self) -> int:
        """How many lines hold nothing but separators."""
        return self._counts[1] - self._counts[0]

    @cached_property
    def _counts(self) -> tuple[int, int]:
        counts = f"count(*) FILTER ({self._is_filled}), count(*)"
        return self._all_rows.aggregate(counts).fetchall()[0]

    def as_text(self, header: str) -> str:
        """A column as text, in SQL. A float's NaN is a gap, where the typed word is a name."""
        import pyarrow as pa

        text = f"{quoted(header)}::VARCHAR"
        is_float = pa.types.is_floating(self.sample.schema.field(header).type)
        return f"CASE WHEN NOT isnan({quoted(header)}) THEN {text} END" if is_float else text

    def batches(self, expressions: Sequence[str]) -> Generator[Any, None, None]:
        """Arrow batches of these SQL expressions, in the order of the rows."""
        with self._rows.project(", ".join(expressions)).to_arrow_reader(_ROWS_AT_A_TIME) as reader:
            yield from reader

    def cell(self, row: int, header: str) -> Any:
        """One cell, for a message."""
        return self._rows.project(quoted(header)).limit(1, row).fetchall()[0][0]


@contextmanager
def opened_table(source: Any) -> Iterator[TableFile]:
    """Opens a file or a data frame, and turns the library's errors into one line."""
    import duckdb

    try:
        with duckdb.connect() as connection:
            for name, value in _SETTINGS.items():
                connection.execute(f"SET {name} = {value}")
            yield TableFile(connection, source)
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except (duckdb.Error, OSError) as error:
        lines = re.split(r"\n\s*(?:Possible|The search space|LINE|file =)", str(error))[
            0
        ].splitlines()
        cause = " ".join(x.strip() for x in lines if not x.startswith("Original Line"))
        raise InputError(
            f"Can't read {_path_of(source)} ({cause.strip()[:300]}). Save it again as "
            "Parquet, or as CSV in UTF-8 with one kind of line end and the same number of cells in "
            "every row. Its first line must be the header."
        ) from error


def _path_of(source: Any) -> Path:
    return source if isinstance(source, Path) else Path("the data frame")


def _of_file(connection: Any, path: Path) -> Any:
    reader, options = "read_csv", f", {_AS_TYPED}"
    if is_json_lines(path):
        reader, options = "read_ndjson", ", sample_size = -1"
    elif path.suffix.lower() == ".parquet":
        reader, options = "read_parquet", ""
    pattern = glob.escape(str(path.absolute())).replace("'", "''")
    return connection.sql(f"FROM {reader}('{pattern}', hive_partitioning = false{options})")


def _of_frame(connection: Any, frame: Any) -> Any:
    import narwhals

    try:
        return connection.from_arrow(narwhals.from_native(frame, eager_only=True).to_arrow())
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Can't read the data frame ({error}). Give each column its own name, and one type."
        ) from error

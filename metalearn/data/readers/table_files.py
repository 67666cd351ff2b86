"""Opens a CSV, TSV or Parquet file with DuckDB, which finds the separator itself."""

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


def quoted(header: str) -> str:
    """A column, in SQL."""
    return '"' + header.replace('"', '""') + '"'


class TableFile:
    """An open table, less its blank rows.

    Attributes:
        sample: Its first rows, as an Arrow table.
    """

    def __init__(self, connection: Any, path: Path) -> None:
        self.path, self.is_text = path, path.suffix.lower() != ".parquet"
        reader, options = ("read_csv", f", {_AS_TYPED}") if self.is_text else ("read_parquet", "")
        pattern = glob.escape(str(path.absolute())).replace("'", "''")
        self._rows = connection.sql(
            f"FROM {reader}('{pattern}', hive_partitioning = false{options})"
        )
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
def opened_table(path: Path) -> Iterator[TableFile]:
    """Turns the library's errors into one line."""
    import duckdb

    try:
        with duckdb.connect() as connection:
            for name, value in _SETTINGS.items():
                connection.execute(f"SET {name} = {value}")
            yield TableFile(connection, path)
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except (duckdb.Error, OSError) as error:
        lines = re.split(r"\n\s*(?:Possible|The search space|LINE|file =)", str(error))[
            0
        ].splitlines()
        cause = " ".join(x.strip() for x in lines if not x.startswith("Original Line"))
        raise InputError(
            f"Can't read {path} ({cause.strip()[:300]}). Save it again as Parquet, or as CSV in "
            "UTF-8 with one kind of line end and the same number of cells in every row. "
            "Its first line must be the header."
        ) from error

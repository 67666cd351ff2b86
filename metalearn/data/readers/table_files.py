"""Which sources are tables. This loads no table library, so any module may ask."""

import codecs
from pathlib import Path

import numpy as np

PLAIN_TABLES = (".csv", ".tsv", ".parquet")
JSON_LINES = (".jsonl", ".ndjson")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def ending_of(path: Path) -> str:
    """In lower case, and less any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    """Whether a file's name says so. A `.txt` file may be anything, so it counts only if named."""
    return ending_of(path) in PLAIN_TABLES + JSON_LINES + SPREADSHEETS


def may_be_table(path: Path) -> bool:
    """Whether a file that the user names is one. Under any other ending, text is one too."""
    if is_table(path) or ending_of(path) == ".txt" or path.suffix.lower() == ".gz":
        return True
    with path.open("rb") as file:
        start = file.read(512)
    return b"\0" not in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def is_data_frame(source: object) -> bool:
    """Whether it is a table in memory, of pandas, Polars, Arrow or the like."""
    if isinstance(source, np.ndarray | list | tuple) or hasattr(type(source), "sharding"):
        return False  # So arrays need only NumPy and JAX.
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(source)

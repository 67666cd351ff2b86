"""What a header, a key or a file's name says that it holds. This loads no library for files."""

import codecs
import re
from pathlib import Path

import numpy as np

from metalearn.data.dataset import class_name

LABEL_HEADERS = ("label", "labels", "class", "category")
NAME_HEADERS = ("file_name", "filename", "file", "path", "image_path", "image", "image_id", "id")
TEXT_HEADERS = (
    *("text", "texts", "sentence", "utterance", "message", "query", "question", "review"),
    *("tweet", "body", "content", "ticket"),
)
SUGGESTED, DRAWN = "suggested_label", "drawn"
CHOSEN, AT_RANDOM = "chosen", "at random"
"""What `suggest` writes under `DRAWN`. A row of a sample has its place too, as in `at random 7`."""
_SPELLINGS = {
    "train": ("train", "training", "base", "meta_train", "metatrain"),
    "val": ("val", "valid", "validation", "dev", "meta_val", "meta_valid", "meta_validation"),
    "test": ("test", "testing", "novel", "eval", "evaluation", "meta_test", "metatest"),
}
PART_NAMES = {name: part for part, names in _SPELLINGS.items() for name in names}
IMAGE_ENDINGS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"),
}
PLAIN_TABLES = (".csv", ".tsv", ".parquet")
JSON_LINES = (".jsonl", ".ndjson")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def plain(header: str) -> str:
    """A header or a key, as it is compared with the usual ones."""
    return class_name(header).lower().replace("-", "_").replace(" ", "_")


def header_named(name: str, headers: list[str]) -> str | None:
    """That very header, or else one that differs only in case or spacing."""
    if name in headers:
        return name
    return next((header for header in headers if plain(header) == plain(name)), None)


def part_named(name: str) -> str | None:
    """The part that a folder or a key is called after."""
    return PART_NAMES.get(plain(name))


def part_in(file_name: str) -> str | None:
    """The one part that is a word of a name, as in `train-00000-of-00002.parquet`."""
    parts = {PART_NAMES.get(word) for word in re.split(r"[\W\d_]+", file_name.lower())} - {None}
    return parts.pop() if len(parts) == 1 else None


def is_image(name: str | Path) -> bool:
    """Whether a name ends as an image file's does."""
    return Path(name).suffix.lower() in IMAGE_ENDINGS


def is_hidden(name: str) -> bool:
    """Whether a system or an archiver made it."""
    return name.startswith(".") or name in {"__MACOSX", "@eaDir"}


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

"""Decides what each column of a table is for."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from metalearn.data.dataset import numbers_the_rows
from metalearn.data.readers.listing import is_beside, names_an_image
from metalearn.data.readers.options import LABEL_HEADERS, Reading, header_named, part_named, plain
from metalearn.data.readers.table_files import TableFile
from metalearn.errors import InputError
from metalearn.text import listed

_NAMES = ("file_name", "filename", "file", "path", "image_path", "image", "image_id", "id")
_PARTS = ("split", "part", "set", "subset")
_UNNAMED = re.compile(r"column\d+")
_ROW_NUMBER = re.compile(r"column0+|Unnamed: 0(\.\d+)?|__index_level_\d+__|level_\d+|index")
_NAMES_FILES = re.compile(r"file|path|image|img")
_LIKE_A_NUMBER = re.compile(r"[^\w]*\d[\d\s.,'’_]*([eE][-+]?\d+)?[^\w]*|(?i:true|false|nan|-?inf)")
_TEXTS = (
    *("text", "texts", "sentence", "utterance", "message", "query", "question", "review"),
    *("tweet", "body", "content", "ticket"),
)
_MOST_STRAY_NUMBERS = 2
"""Beside more columns of numbers than this, a column of texts is taken for remarks."""

Kind = Literal["features", "vector", "text", "content", "file"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Headers, by their use.

    Attributes:
        kind: What `inputs` are: a feature in each, or one column of vectors, of texts, of image
            files' content, or of their names.
        outcome: The labels or the targets.
        name: What each row is called.
        unused: The plain columns that are no input, and that the user hasn't named.
    """

    kind: Kind
    inputs: list[str]
    outcome: str | None
    task: str | None
    group: str | None
    order: str | None
    part: str | None
    name: str | None
    unused: list[str]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def find_columns(table: TableFile, reading: Reading) -> Columns:
    """The columns that the user named, and else those with the usual headers."""
    path, headers = table.path, _checked_headers(table)
    ignored = reading.ignored(headers, path)
    field = "target_column" if reading.target_column else "label_column"
    outcome, task = (reading.column(x, headers, path) for x in (field, "task_column"))
    group, order = (reading.column(x, headers, path) for x in ("group_column", "order_column"))
    if outcome and outcome in (task, group):
        use = "tasks" if outcome == task else "groups"
        raise InputError(f"The column {outcome!r} can't be both the {use} and what is predicted.")
    text = reading.column("text_column", headers, path)
    if text and text in (outcome, task, group):
        raise InputError(f"The column {text!r} can't be both the texts and anything else.")
    # A time in numbers is a feature too, as it would be if the rows were in no order.
    free = [x for x in headers if x not in (*ignored, outcome, task, group, text)]
    free = [x for x in free if x != order or _holds_numbers(table, x)]
    labels = [x for x in free if plain(x) in LABEL_HEADERS or _is_copy(x, LABEL_HEADERS)]
    outcome = outcome or (labels[0] if len(labels) == 1 else None)
    if outcome and not _is_plain(table, outcome):
        raise InputError(f"{path} needs one label or number in each cell under {outcome!r}.")
    part = next((x for x in free if plain(x) in _PARTS and _holds_parts(table, x)), None)
    names = [x for usual in _NAMES for x in free if plain(x) == usual and _is_plain(table, x)]
    numbering = [x for x in free if _ROW_NUMBER.fullmatch(x) and x not in reading.features]
    free = [x for x in free if x not in (*labels, part, *names, *numbering)]

    name = _name_column(table, names, free)
    kind, inputs = _inputs(table, reading, free, name)
    unused = [x for x in headers if x not in (*inputs, outcome, task, group, order, part, name)]
    left_out = ["the rows' numbers"] if numbering else []
    if others := [x for x in unused if x not in numbering]:
        left_out.append(f"the columns {listed(others)}")
    notes = []
    if kind == "file" and any(_holds_numbers(table, x) for x in free):
        notes.append(f"To read its numbers and not its images, give --ignore-columns {name}.")
    elif kind == "features" and name and any(map(names_an_image, table.texts(name)[:1])):
        notes.append("The images that it names aren't beside it, so its numbers are the inputs.")
    if kind == "text" and not reading.needs_texts and any(_holds_numbers(table, x) for x in free):
        notes.append(f"Its inputs are the texts under {inputs[0]!r}, and not its numbers.")
    elif kind == "features" and reading.needs_labels and not reading.features:
        texts = _text_columns(table, free, is_sure=False)[:1]
        notes += [f"To read its texts and not its numbers, give --text-column {x}." for x in texts]
    spare = [*unused, name] if reading.needs_labels else []
    return Columns(
        kind=kind,
        inputs=inputs,
        outcome=outcome,
        task=task,
        group=group,
        order=order if reading.needs_labels else None,
        part=part,
        name=name,
        unused=[x for x in spare if x and x not in ignored and _is_plain(table, x)],
        left_out=tuple(left_out),
        notes=tuple(notes),
    )


def _name_column(table: TableFile, usual: list[str], free: list[str]) -> str | None:
    """One that names images beside the table, whatever its header; or else the first usual one."""
    texts = [x for x in free if _is_plain(table, x) and not _holds_numbers(table, x)]
    likely = [
        x
        for x in texts
        if _NAMES_FILES.search(plain(x)) or any(map(names_an_image, table.texts(x)[:1]))
    ]
    return next((x for x in usual + likely if _names_images(table, x)), usual[0] if usual else None)


def _names_images(table: TableFile, header: str) -> bool:
    return any(is_beside(table.path, name) for name in table.texts(header)[:1])


def _inputs(
    table: TableFile, reading: Reading, free: list[str], name: str | None
) -> tuple[Kind, list[str]]:
    if named := reading.column("text_column", table.headers, table.path):
        if not _is_plain(table, named):
            raise InputError(f"{table.path} needs one text in each cell under {named!r}.")
        return "text", [named]
    if reading.needs_texts:
        return "text", _one_text(table, _text_columns(table, free, is_sure=True))
    if reading.features and all(header_named(x, table.headers) for x in reading.features):
        return "features", _matching(table, reading.features)
    types = {x: table.sample.schema.field(x).type for x in free}
    vectors = [x for x in free if _is_vector(types[x])]
    contents = [x for x in free if _is_content(types[x])]
    if len(whole := vectors + contents) > 1:
        raise InputError(
            f"{table.path} has several columns of inputs: {listed(whole)}. "
            "Leave out all but one with --ignore-columns."
        )
    if whole:
        return "vector" if vectors else "content", whole
    if reading.features:
        return "features", _matching(table, reading.features)
    numbers = [x for x in free if _holds_numbers(table, x)]
    if name and _names_images(table, name):
        return "file", [name]
    measured = [x for x in numbers if not _counts_rows(table, x)]
    texts = _text_columns(table, free, is_sure=False)
    if texts and len(measured) <= _MOST_STRAY_NUMBERS * (plain(texts[0]) in _TEXTS):
        return "text", _one_text(table, texts)
    if name and not numbers:
        return "file", [name]
    if not numbers:
        raise InputError(
            f"{table.path} has no column of numbers, vectors, texts or images, and none called "
            f"file_name. Its first line must be the header, and gives {listed(table.headers)}. "
            "Name any texts with --text-column."
        )
    return "features", numbers


def _text_columns(table: TableFile, free: list[str], *, is_sure: bool) -> list[str]:
    """Those with a usual header, or else sentences; or else, if one `is_sure` to be, any words."""
    words = [x for x in free if _is_plain(table, x) and not _holds_numbers(table, x)]
    usual = [x for x in (free if is_sure else words) if plain(x) in _TEXTS and _is_plain(table, x)]
    return usual or [x for x in words if _are_sentences(table.texts(x))] or words * is_sure


def _are_sentences(cells: list[str]) -> bool:
    """Categories repeat, and ids are one word. Some scripts put no spaces between words."""
    long = sum(cell.count(" ") > 1 or (len(cell) > 5 and not cell.isascii()) for cell in cells)
    return 2 * min(long, len(set(cells))) > len(cells)


def _one_text(table: TableFile, candidates: list[str]) -> list[str]:
    if len(candidates) != 1:
        count = "several columns" if candidates else "no column"
        raise InputError(
            f"{table.path} has {count} of texts, among {listed(candidates or table.headers)}. "
            "Name the one to read with --text-column."
        )
    return candidates


def _counts_rows(table: TableFile, header: str) -> bool:
    cells = table.texts(header)
    return all(map(str.isdecimal, cells)) and numbers_the_rows(np.array(list(map(float, cells))))


def _matching(table: TableFile, features: tuple[str, ...]) -> list[str]:
    found = {x: header_named(x, table.headers) for x in features}
    if lacking := [x for x, header in found.items() if header is None]:
        raise InputError(
            f"{table.path} lacks the columns {listed(lacking)}, which the other examples have. "
            f"Its first line gives {listed(table.headers)}."
        )
    return [header for header in found.values() if header]


def _checked_headers(table: TableFile) -> list[str]:
    """Less those that only stand for a separator at the end of a line."""
    if len(table.sample) == 0:
        raise InputError(f"{table.path} has no rows below its header.")
    if not table.is_text:
        return table.headers
    unnamed = [x for place, x in enumerate(table.headers) if place and _is_unnamed(x, place)]
    if any(map(table.texts, unnamed)):
        raise InputError(
            f"{table.path} has rows with more cells than its first line, which must be the header. "
            "Remove any title above that, give every column a name, and quote cells that hold "
            "the separator."
        )
    headers = [x for x in table.headers if x not in unnamed]
    if (
        any(re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", x) for x in headers)
        and not any(plain(x) in LABEL_HEADERS + _NAMES for x in headers)
        and all(_LIKE_A_NUMBER.fullmatch(x) for x in headers if _holds_numbers(table, x))
    ):
        raise InputError(f"The first line of {table.path} holds numbers. Add a header above it.")
    return headers


def _is_unnamed(header: str, place: int) -> bool:
    return bool(_UNNAMED.fullmatch(header)) and int(header.removeprefix("column")) == place


def _is_copy(header: str, usual: tuple[str, ...]) -> bool:
    """DuckDB calls the second of two equal headers `label_1`."""
    return plain(header).removesuffix("_1") in usual


def _holds_parts(table: TableFile, header: str) -> bool:
    return all(map(part_named, texts := table.texts(header))) and bool(texts)


def _holds_numbers(table: TableFile, header: str) -> bool:
    """A few other cells don't make it text: they are mistakes, and reading names them."""
    if not table.is_text:
        return _is_number(table.sample.schema.field(header).type)
    texts = [x for x in table.texts(header) if x.lower() not in {"na", "n/a", "null", "?", "-"}]
    return 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(text)) for text in texts) >= len(texts) > 0


def _is_plain(table: TableFile, header: str) -> bool:
    kind = table.sample.schema.field(header).type
    return not (pa.types.is_nested(kind) or _is_content(kind))


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def _is_vector(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_type") and _is_number(kind.value_type)


def _is_content(kind: pa.DataType) -> bool:
    """Hugging Face keeps an image as a struct of its `bytes` and its `path`."""
    return pa.types.is_binary(kind) or (pa.types.is_struct(kind) and "bytes" in kind.names)

"""One column of a table: what type of thing it holds, and its cells as texts or as numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Type = Literal["number", "category", "text", "vector", "image", "date", "id", "empty", "nested"]

_SAMPLED = 200
MANY_CATEGORIES, _MOST_CATEGORIES = 100, 1000
"""A category has two rows on average or, if there are many, five."""
_GAPS = {"", "-", "--", "?", ".", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "missing"}
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]?")
_TRUTHS = {"true": 1.0, "false": 0.0}
_DECORATION = re.compile(r"""^=?["']|"$|[$€£¥]""")
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)([1-9]\d{{0,2}}([{other}'’ ]\d\d)*([{other}'’ ]\d{{3}})+|\d*)"
        rf"(\{mark}\d*)?(e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|{_MONTH})[-/. ]\d\d(\d\d)?"
    rf"|{_MONTH} \d\d?,? \d{{4}})([T ,].*)?|\d+:\d\d.*"
)


def is_gap(cell: str) -> bool:
    """Whether a cell says that a number is missing."""
    return (text := cell.strip().lower()) in _GAPS or bool(_SPREADSHEET_ERROR.fullmatch(text))


def number_in(cell: str, mark: str) -> float | None:
    """A cell's number if its decimal mark is this one, as in `1,234.5`, `5%` or `($7)`."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    text, factor = _DECORATION.sub("", text).strip(), 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1].strip(), -1.0
    elif text.endswith("-"):
        text, factor = text[:-1].strip(), -1.0
    if text.endswith("%"):
        text, factor = text[:-1].strip(), factor / 100
    if not _WITH_MARK[mark].fullmatch(text):
        return _TRUTHS.get(text)
    return factor * float(re.sub(rf"[^\d+e\{mark}-]", "", text).replace(",", "."))


def is_number(cell: str) -> bool:
    """Whether it is one with either decimal mark."""
    return number_in(cell, ".") is not None or number_in(cell, ",") is not None


def is_sentence(cell: str) -> bool:
    """Whether it has several words. Some scripts put no spaces between them."""
    return cell.count(" ") > 1 or (len(cell) > 5 and not cell.isascii())


@dataclass(frozen=True, eq=False)
class Column:
    """Some cells. If their file `is_typed`, its writer chose between strings and numbers."""

    cells: pa.ChunkedArray
    is_typed: bool

    @cached_property
    def type(self) -> Type:
        """What it looks like. A few words among numbers are mistakes, which reading names."""
        kind, types = self.cells.type, pa.types
        if self.cells.null_count == len(self.cells):
            return "empty"
        if types.is_binary(kind) or types.is_large_binary(kind) or _is_image(kind):
            return "image"
        if types.is_nested(kind):
            return "vector" if _is_numeric(getattr(kind, "value_type", kind)) else "nested"
        if _is_numeric(kind) or (self._plain_numbers is not None and not self.is_typed):
            return "number"
        if not (filled := [cell for cell in self.sample if not is_gap(cell)]):
            return "empty"
        if types.is_temporal(kind) or all(map(_DATE.fullmatch, filled)):
            return "date"
        if all(map(_is_vector, filled[:5])):
            return "vector"
        numbers = list(filter(is_number, filled))
        are_codes = self.is_typed and all(map(str.isdecimal, numbers))
        if 2 * len(numbers) >= len(filled) and not are_codes:
            return "number"
        # Categories repeat, and ids are one word.
        if 2 * min(sum(map(is_sentence, filled)), len(set(filled))) > len(filled):
            return "text"
        count = len(self.cells) - self.cells.null_count
        most = max(min(MANY_CATEGORIES, count / 2), min(_MOST_CATEGORIES, count / 5))
        return "category" if self.distinct_count <= most else "id"

    @property
    def is_plain(self) -> bool:
        """Whether each cell holds one value."""
        return self.type not in {"nested", "image"} and not hasattr(self.cells.type, "value_type")

    @property
    def varies(self) -> bool:
        """Whether two cells that aren't empty differ."""
        return len({*self.texts()} - {""}) > 1

    @property
    def distinct_count(self) -> int:
        return len({cell.strip() for cell in self._distinct} - {""})

    @cached_property
    def sample(self) -> list[str]:
        """Its first cells, less the empty ones."""
        cells = map(_as_text, self.cells.drop_null()[:_SAMPLED].to_pylist())
        return [text for cell in cells if (text := cell.strip())]

    def texts(self) -> list[str]:
        """Every cell as it is written. A missing one is empty."""
        return list(map(_as_text, self.cells.to_pylist()))

    @cached_property
    def marks(self) -> str:
        """The decimal marks that its numbers can be read with: none if that makes no difference."""
        if _is_numeric(self.cells.type):
            return ""
        marked = self.cells.filter(pc.match_substring_regex(self._strings, "[.,]"))
        found = ""
        for cell in marked:
            point, comma = (number_in(cell.as_py(), mark) for mark in ".,")
            if (point is None) != (comma is None):
                return "," if point is None else "."
            if point != comma:
                found = ".,"
        return found

    def numbers(self, mark: str = "") -> np.ndarray:
        """In float64. A gap is NaN, and a cell that is no number is infinite."""
        if self._plain_numbers is not None and (mark != "," or not self.marks):
            return self._plain_numbers
        marks = ",." if mark == "," else ".,"

        def number(cell: str) -> float:
            found = (number_in(cell, x) for x in marks)
            return next((x for x in found if x is not None), math.nan if is_gap(cell) else math.inf)

        values = np.array([*map(number, self._distinct), math.nan])
        places = pc.index_in(self._strings, pa.array(self._distinct, self._strings.type))
        return values[places.fill_null(-1).to_numpy()]

    @property
    def is_whole(self) -> bool:
        return not (np.nan_to_num(self.numbers(), posinf=0) % 1).any()

    @property
    def _plain_numbers(self) -> np.ndarray | None:
        """The quick way, for a column that holds nothing else."""
        with suppress(pa.ArrowException):
            return self.cells.cast(pa.float64(), safe=False).to_numpy()
        return None

    @property
    def _strings(self) -> pa.ChunkedArray:
        return self.cells.cast(pa.large_string())

    @cached_property
    def _distinct(self) -> list[str]:
        return self._strings.unique().drop_null().to_pylist()


def in_usual_type(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow can't compute with all its types. The others, such as UUIDs, become words."""
    if pa.types.is_dictionary(cells.type):
        chunks = [x.dictionary.take(x.indices) for x in cells.chunks]
        cells = pa.chunked_array(chunks, cells.type.value_type)
    if isinstance(kind := cells.type, pa.FixedShapeTensorType):
        return cells.cast(kind.storage_type)
    if pa.types.is_string_view(kind):
        return cells.cast(pa.large_string())
    is_opaque = pa.types.is_interval(kind) or pa.types.is_fixed_size_binary(kind)
    if is_opaque or isinstance(kind, pa.BaseExtensionType):
        words = [_as_text(x).replace(" ", "") or None for x in cells.to_pylist()]
        return pa.chunked_array([words], pa.string())
    return cells


def vector_in(cell: Any) -> Sequence[Any]:
    """A list, or one that Python or NumPy wrote as text."""
    return cell.strip()[1:-1].replace(",", " ").split() if isinstance(cell, str) else cell or ()


def _is_vector(cell: str) -> bool:
    return cell[0] + cell[-1] in {"[]", "{}"} and any(map(is_number, vector_in(cell)[:1]))


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def _is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def _is_image(kind: pa.DataType) -> bool:
    """Hugging Face keeps an image as a struct of its `bytes` and its `path`."""
    return pa.types.is_struct(kind) and "bytes" in kind.names

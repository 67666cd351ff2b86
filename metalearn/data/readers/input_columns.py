"""Decides which of a table's columns are its inputs, and of what kind they are."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metalearn.data.dataset import are_numbered, numbers_the_rows
from metalearn.data.readers.doubts import is_code
from metalearn.data.readers.features import feature_columns
from metalearn.data.readers.listing import is_beside
from metalearn.data.readers.names import TEXT_HEADERS, header_named, is_image, plain
from metalearn.data.readers.options import Reading
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import listed

_TITLES, _BODIES = ("subject", "title", "headline"), (*TEXT_HEADERS, "description", "abstract")
_REMARKS = re.compile(r"(note|remark|comment|description|name|address)s?")
_MOST_STRAY_NUMBERS = 2

Kind = Literal["features", "text", "vector", "content", "file"]
"""Numbers and categories; texts; or one column of vectors, of image files or of their names."""


@dataclass(frozen=True)
class Candidates:
    """The columns that have no other use.

    Attributes:
        types: Each one's type, by its header.
        given: Those whose type the user gave.
        name: The column that names the rows, which may name images.
    """

    table: Table
    reading: Reading
    types: dict[str, str]
    given: set[str]
    name: str | None

    def choose(self) -> tuple[Kind, list[str]]:
        """What the user or a model asks for, or else the likeliest inputs."""
        table, reading, name = self.table, self.reading, self.name
        if stated := [x for x in self._of_type("text") if x in self.given]:
            return "text", table.plain_columns(stated)
        if reading.needs_texts:
            return "text", self._one_text()
        whole = [x for x, y in self.types.items() if y == "vector" or table[x].type == "image"]
        whole = [x for x in whole if x in reading.schema] or whole
        if reading.features:
            if found := feature_columns(table, reading.features, may_lack=bool(whole)):
                return "features", table.plain_columns([*dict.fromkeys(x for x, _ in found)])
        elif "numbers" in reading.legacy:
            whole = [x for x in whole if not table[x].is_plain]
        if len(whole) > 1:
            raise InputError(
                f"{table.path} has several columns of inputs: {listed(whole)}. "
                "Leave out all but one with --ignore-columns."
            )
        if whole:
            return "vector" if self.types[whole[0]] == "vector" else "content", whole
        if name and (finds_images(table, name) or self.types.get(name) == "image"):
            return "file", [name]
        numbers = self._of_type("number")
        if "numbers" in reading.legacy and numbers:
            return "features", numbers
        if other := self._other_than(numbers):
            return other
        if chosen := {*numbers, *self._categories(is_embedding=are_numbered(numbers))}:
            return "features", [x for x in self.types if x in chosen]
        if name:
            return "file", [name]
        raise InputError(
            f"{table.path} has no column of numbers, categories, vectors, texts or images. It has "
            f"{listed(table.headers)}. Name any texts with --text-column, or give --column-types."
        )

    def alternative(self, kind: Kind, inputs: list[str]) -> str:
        """A sentence on how to read something else that the table holds, if there is any."""
        reading, has_numbers = self.reading, bool(self._of_type("number"))
        if kind == "text" and (fitted := reading.fitted("text")):
            is_other = self.table.has_header and not header_named(fitted[0], inputs)
            return f"It reads {listed(inputs)} in place of {listed(fitted)}." if is_other else ""
        if reading.features or reading.needs_texts:
            return ""
        if kind == "file" and has_numbers:
            return f"To read its numbers and not its images, give --ignore-columns {self.name}."
        if kind == "text" and has_numbers:
            return f"Its inputs are the texts under {listed(inputs)}, and not its numbers."
        if kind == "features" and self.name and names_images(self.table, self.name):
            return "The images that it names aren't beside it, so its numbers are the inputs."
        if kind == "features" and reading.needs_labels and (texts := self._texts()):
            return f"To read its texts and not its numbers, give --text-column {texts[0]}."
        return ""

    def _of_type(self, *types: str) -> list[str]:
        return [header for header, found in self.types.items() if found in types]

    def _holds_codes(self, header: str) -> bool:
        return all(map(is_code, self.table[header].sample))

    def _categories(self, *, is_embedding: bool) -> list[str]:
        """Those that vary. Beside an embedding, categories are only about it."""
        found = [x for x in self._of_type("category") if x != self.name]
        varied = [] if is_embedding else [x for x in found if self.table[x].varies]
        return [x for x in found if x in self.given or x in varied]

    def _other_than(self, numbers: list[str]) -> tuple[Kind, list[str]] | None:
        """A few numbers, or only whole ones, may be just the inputs' lengths or ratings."""
        table, texts = self.table, self._texts()
        has_files = self.name and names_images(table, self.name)
        if not (texts or has_files) or are_numbered(numbers):
            return None
        measured = [x for x in numbers if not numbers_the_rows(np.nan_to_num(table[x].numbers()))]
        are_few = len(measured) <= _MOST_STRAY_NUMBERS
        are_whole = all(table[x].is_whole for x in measured)
        if self.name and has_files:
            return ("file", [self.name]) if are_few and are_whole else None
        if not measured or (are_few and plain(texts[0]) in TEXT_HEADERS):
            return "text", self._one_text()
        if (are_few or are_whole) and not all(_REMARKS.fullmatch(plain(x)) for x in texts):
            raise InputError(
                f"{table.path} has texts under {texts[0]!r}, and numbers under "
                f"{listed(measured, 3)}. For the texts, give --text-column {texts[0]}. For the "
                f"numbers, give --ignore-columns {texts[0]}."
            )
        return None

    def _texts(self) -> list[str]:
        """Those with a usual header, or else sentences. Codes under `Ticket` are no texts."""
        reading, sentences = self.reading, self._of_type("text")
        words = [x for x in self._of_type("text", "category", "id") if self.table[x].is_plain]
        if not reading.has_old_guesses:
            words = [x for x in words if not (x in self.table.declared or self._holds_codes(x))]
        by_name = sentences if reading.only_inputs and not reading.needs_texts else words
        usual = [x for x in by_name if plain(x) in TEXT_HEADERS]
        if reading.fitted("text"):  # Another takes its place only if there is no doubt which.
            usual = [x for x in self.types if x in usual or x in sentences]
        ids = [x for x in words if self.types[x] == "id" and reading.needs_texts]
        return usual or sentences or ids

    def _one_text(self) -> list[str]:
        """The one column of texts, after any subject that it has."""
        table, reading = self.table, self.reading
        is_alone = len(table.headers) <= (2 if reading.needs_labels else 1)
        last_resort = [x for x in self.types if is_alone or plain(x) == "text"]
        found = self._texts() or table.plain_columns(last_resort)
        titles = [x for x in self._of_type("text", "id") if plain(x) in _TITLES]
        bodies = [x for x in found if x not in titles]
        is_mail = len(bodies) == 1 and plain(bodies[0]) in _BODIES
        if is_mail and not (reading.has_old_guesses or reading.schema):
            return [x for x in titles if not self._holds_codes(x)] + bodies
        if len(found) != 1:
            raise InputError(
                f"{table.path} has {'several columns' if found else 'no column'} of texts, among "
                f"{listed(found or table.headers)}. Name one with --text-column, or several, as in "
                "a,b."
            )
        return found


def named_texts(table: Table, reading: Reading, headers: list[str]) -> list[str]:
    """The columns of texts that the user named or that were fitted, if the table has them."""
    is_asked = bool(reading.text_column) and "text_column" not in reading.inherited
    names = [x for x in reading.text_column.split(",") if x.strip()] or reading.fitted("text")
    if reading.text_column and header_named(reading.text_column, headers):
        names = [reading.text_column]  # A header may have a comma in it.
    found = [header_named(name, table.headers if is_asked else headers) for name in names]
    if None in found and (is_asked or any(found)):
        raise InputError(
            f"{table.path} has no column {names[found.index(None)]!r}, but only "
            f"{listed(headers)}. Name the texts to read with --text-column."
        )
    return table.plain_columns([x for x in found if x])


def names_images(table: Table, header: str) -> bool:
    """Whether a column begins with the name of an image file."""
    return any(map(is_image, table[header].sample[:1]))


def finds_images(table: Table, header: str) -> bool:
    """Whether a column begins with the name of an image that lies beside the table."""
    return any(is_beside(table.path, name) for name in table[header].sample[:1])

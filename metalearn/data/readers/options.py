"""All that decides how a source is read: the user's options, and what a model expects of it."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from metalearn.data.dataset import Dataset
from metalearn.data.readers.names import (
    LABEL_HEADERS,
    NAME_HEADERS,
    TEXT_HEADERS,
    header_named,
    plain,
)
from metalearn.errors import InputError
from metalearn.reading import ReadingOptions
from metalearn.text import listed

OPTIONAL = {"label_column", "target_column", "ignore_columns", "column_types"}
"""The options whose columns only the first of several tables must have."""
MARKS = {"decimal-point": ".", "decimal-comma": ","}
_TYPES = ("number", *MARKS, "category", "text", "vector", "image", "date", "id")


@dataclass(frozen=True, kw_only=True)
class Reading(ReadingOptions):
    """A user's options, and what a command or a trained model adds to them.

    Attributes:
        features: The columns to read, in order. By default all that hold numbers.
        schema: What fitting took each column for. A new table is read in the same way.
        inherited: The options that are a run's, and so may name a column that isn't there.
        keeps_layout: Whether arrays keep their axes, as a model was trained on such a shape.
        needs_labels: False reads only the inputs.
        needs_texts: Whether a model reads texts, so that a table's numbers are no inputs.
        only_inputs: Whether the labels come apart from the table, as scikit-learn's `y` does.
        may_cache: Whether decoded images may be kept on disk.
        legacy: How an older run read its data, as it can resume only on the same. It has any of
            the words `parts` (no folder is a part, and no table in a folder is read), `guesses`
            (fewer columns are categories or texts) and `numbers` (those, and only numbers are
            features). Only a migration sets it.
    """

    features: tuple[str, ...] = ()
    schema: Mapping[str, str] = dataclasses.field(default_factory=dict)
    inherited: frozenset[str] = frozenset()
    keeps_layout: bool = False
    needs_labels: bool = True
    needs_texts: bool = False
    only_inputs: bool = False
    may_cache: bool = True
    legacy: str = ""

    def __post_init__(self) -> None:
        if self.label_column and self.target_column:
            raise InputError("Give --label-column for classes or --target-column, and not both.")

    @classmethod
    def of(cls, settings: Mapping[str, Any], trained_on: Mapping[str, str] = {}) -> Self:
        """A column that the settings don't name is the one that a model was `trained_on`."""
        given = {
            field.name: settings[field.name] for field in fields(cls) if field.name in settings
        }
        wanted, other = "label_column", "target_column"
        if trained_on.get(other):
            wanted, other = other, wanted
        if trained_on and given.get(other):
            raise InputError(
                "The run was trained for another kind of column: a classifier reads labels, and a "
                f"regression targets. Give --{wanted.replace('_', '-')}."
            )
        inherited: dict[str, Any] = {
            name: header for name, header in trained_on.items() if name not in given
        }
        if "parts" in given.get("legacy", ""):
            given["parts"] = "joined"
        return cls(**given | inherited, inherited=frozenset(inherited))

    def after(self, first: Dataset) -> Self:
        """For a second table, which may order its columns otherwise, or lack its labels."""
        schema = {} if self.has_old_guesses else first.schema
        return dataclasses.replace(
            self, features=first.features, schema=schema, inherited=self.inherited | OPTIONAL
        )

    @property
    def columns(self) -> dict[str, str]:
        """The fields that name columns, which a model keeps so as to read new tables alike."""
        names = "label_column", "target_column", "task_column", "order_column", "text_column"
        columns = {name: getattr(self, name) for name in (*names, "ignore_columns", "column_types")}
        # A run that read only numbers matches a new table's columns by their headers.
        return columns | ({"legacy": "guesses"} if self.legacy == "guesses" else {})

    @property
    def has_old_guesses(self) -> bool:
        """Whether it guesses at a table as runs before format 8 did."""
        return "guesses" in self.legacy or "numbers" in self.legacy

    @property
    def known_headers(self) -> set[str]:
        """Those that tell a table's header from its other lines, made `plain`."""
        if re.fullmatch(r"column\d+", self.label_column):
            return {self.label_column}  # There is no header, and a class may be called `question`.
        named = (getattr(self, f"{x}_column") for x in ("label", "target", "task", "group", "text"))
        fitted = [*self.schema, *self.features, *self.text_column.split(",")]
        usual = ("text",) if self.schema else (*LABEL_HEADERS, *NAME_HEADERS, *TEXT_HEADERS)
        return {*map(plain, [*named, *fitted, *usual])} - {""}

    def fitted(self, *uses: str) -> list[str]:
        """The headers that fitting took for any of these."""
        return [header for header, use in self.schema.items() if use in uses]

    @property
    def names_columns(self) -> bool:
        """Whether the user has spoken of a table."""
        own = {x.name for x in fields(self) if x.name.endswith("_column")} - self.inherited
        return any(getattr(self, field) for field in own)

    def column(self, field: str, headers: Collection[str], source: object) -> str | None:
        """The header that a field names, if it names one."""
        wanted = getattr(self, field)
        return self._header(field, wanted, headers, source) if wanted else None

    def ignored(self, headers: Collection[str], source: object) -> list[str]:
        """The headers that `ignore_columns` names."""
        names = filter(str.strip, self.ignore_columns.split(","))
        return [x for name in names if (x := self._header("ignore_columns", name, headers, source))]

    def types(self, headers: Collection[str], source: object) -> dict[str, str]:
        """The type that `column_types` gives each header that it names."""
        found = {}
        for entry in filter(str.strip, self.column_types.split(",")):
            name, _, kind = map(str.strip, entry.rpartition("="))
            if not name or kind not in _TYPES:
                raise InputError(
                    f"--column-types takes entries such as zip=category, and not {entry!r}. The "
                    f"types are {', '.join(_TYPES)}."
                )
            if header := self._header("column_types", name, headers, source):
                found[header] = kind
        return found

    def _header(self, field: str, name: str, headers: Collection[str], where: object) -> str | None:
        if (found := header_named(name, list(headers))) is None and field not in self.inherited:
            raise InputError(
                f"--{field.replace('_', '-')} names {name.strip()!r}, but {where} has only "
                f"{listed(headers)}."
            )
        return found

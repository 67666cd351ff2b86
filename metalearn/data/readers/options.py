"""What a user can say about how their files are read, and the names that need no saying."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from metalearn.data.dataset import class_name
from metalearn.errors import InputError
from metalearn.text import listed

LABEL_HEADERS = ("label", "labels", "class", "category")
NAME_HEADERS = ("file_name", "filename", "file", "path", "image_path", "image", "image_id", "id")
TEXT_HEADERS = (
    *("text", "texts", "sentence", "utterance", "message", "query", "question", "review"),
    *("tweet", "body", "content", "ticket"),
)
FORMAT_7 = "legacy-7"
"""An entry of `column_types`, for guessing as run folders of formats 6 and 7 did."""
_SPELLINGS = {
    "train": ("train", "training", "base", "meta_train", "metatrain"),
    "val": ("val", "valid", "validation", "dev", "meta_val", "meta_valid", "meta_validation"),
    "test": ("test", "testing", "novel", "eval", "evaluation", "meta_test", "metatest"),
}
PART_NAMES = {name: part for part, names in _SPELLINGS.items() for name in names}

MARKS = {"decimal-point": ".", "decimal-comma": ","}
_TYPES = ("number", *MARKS, "category", "text", "vector", "image", "date", "id")

Parts = Literal["auto", "separate", "joined", "legacy"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The arguments of `load_dataset`, and what a command or a trained model adds to them.

    Attributes:
        features: The columns to read, in order. By default all that hold numbers.
        schema: What fitting took each column for. A new table is read in the same way.
        inherited: The fields above that are a run's, and so may name a column that isn't there.
        keeps_layout: Whether arrays keep their axes, as a model was trained on such a shape.
        needs_labels: False reads only the inputs.
        needs_texts: Whether a model reads texts, so that a table's numbers are no inputs.
        only_inputs: Whether the labels come apart from the table, as scikit-learn's `y` does.
        may_cache: Whether decoded images may be kept on disk.
    """

    label_column: str = ""
    target_column: str = ""
    task_column: str = ""
    group_column: str = ""
    order_column: str = ""
    text_column: str = ""
    ignore_columns: str = ""
    column_types: str = ""
    skip_damaged: bool = False
    class_depth: int = 0
    min_class_size: int = 0
    min_task_size: int = 0
    parts: Parts = "auto"
    features: tuple[str, ...] = ()
    schema: Mapping[str, str] = dataclasses.field(default_factory=dict)
    inherited: frozenset[str] = frozenset()
    keeps_layout: bool = False
    needs_labels: bool = True
    needs_texts: bool = False
    only_inputs: bool = False
    may_cache: bool = True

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
        return cls(**given | inherited, inherited=frozenset(inherited))

    @property
    def columns(self) -> dict[str, str]:
        """The fields that name columns, which a model keeps so as to read new tables alike."""
        names = "label_column", "target_column", "task_column", "order_column", "text_column"
        types = {} if self.column_types in {"", "legacy"} else {"column_types": self.column_types}
        return {name: getattr(self, name) for name in (*names, "ignore_columns")} | types

    @property
    def is_legacy(self) -> bool:
        """Whether it guesses as an older run did, which can resume only on the same data."""
        return self.column_types == "legacy" or FORMAT_7 in self.column_types.split(",")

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

    def column(self, field: str, headers: Iterable[str], source: object) -> str | None:
        """The header that a field names, if it names one."""
        if not (wanted := getattr(self, field)):
            return None
        found = header_named(wanted, headers := list(headers))
        if found is None and field not in self.inherited:
            raise InputError(
                f"--{field.replace('_', '-')} is {wanted!r}, but {source} has only "
                f"{listed(headers)}."
            )
        return found

    def ignored(self, headers: Iterable[str], source: object) -> list[str]:
        """The headers that `ignore_columns` names."""
        names, headers = filter(str.strip, self.ignore_columns.split(",")), list(headers)
        found = {name.strip(): header_named(name, headers) for name in names}
        lacking = [name for name, header in found.items() if header is None]
        if lacking and "ignore_columns" not in self.inherited:
            raise InputError(f"--ignore-columns names {lacking[0]!r}, which {source} lacks.")
        return [header for header in found.values() if header is not None]

    def types(self, headers: Iterable[str], source: object) -> dict[str, str]:
        """The type that `column_types` gives each header that it names."""
        found, headers = {}, list(headers)
        entries = [x for x in self.column_types.split(",") if x not in {"legacy", FORMAT_7}]
        for entry in filter(str.strip, entries):
            name, _, kind = map(str.strip, entry.rpartition("="))
            if not name or kind not in _TYPES:
                raise InputError(
                    f"--column-types takes entries such as zip=category, and not {entry!r}. The "
                    f"types are {', '.join(_TYPES)}."
                )
            if header := header_named(name, headers):
                found[header] = kind
            elif "column_types" not in self.inherited:
                raise InputError(f"--column-types names {name!r}, which {source} lacks.")
        return found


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

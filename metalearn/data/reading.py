"""What a user can say about how their files are to be read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from metalearn.data.names import class_name
from metalearn.data.words import listed
from metalearn.errors import InputError

LABEL_HEADERS = ("label", "labels", "class", "category")

Parts = Literal["auto", "separate", "joined", "legacy"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The arguments of `load_dataset`, and what a command or a trained model adds to them.

    Attributes:
        features: The columns to read, in order. By default all that hold numbers.
        inherited: The fields above that are a run's, and so may name a column that isn't there.
        keeps_layout: Whether arrays keep their axes, as a model was trained on such a shape.
        needs_labels: False reads only the inputs.
    """

    label_column: str = ""
    target_column: str = ""
    task_column: str = ""
    ignore_columns: str = ""
    class_depth: int = 0
    min_class_size: int = 0
    min_task_size: int = 0
    parts: Parts = "auto"
    features: tuple[str, ...] = ()
    inherited: frozenset[str] = frozenset()
    keeps_layout: bool = False
    needs_labels: bool = True

    def __post_init__(self) -> None:
        if self.label_column and self.target_column:
            raise InputError("Give --label-column for classes or --target-column, and not both.")

    @property
    def names_columns(self) -> bool:
        """Whether the user has spoken of a table."""
        fields = {"label_column", "target_column", "task_column"} - self.inherited
        return any(getattr(self, field) for field in fields)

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


def plain(header: str) -> str:
    """A header or a key, as it is compared with the usual ones."""
    return class_name(header).lower().replace("-", "_").replace(" ", "_")


def header_named(name: str, headers: list[str]) -> str | None:
    """That very header, or else one that differs only in case or spacing."""
    if name in headers:
        return name
    return next((header for header in headers if plain(header) == plain(name)), None)

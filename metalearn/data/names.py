"""The names of classes, tasks and parts, and columns that hold them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from metalearn.errors import InputError


def class_name(value: object) -> str:
    """A label as text, without outer spaces. Accents are composed, as macOS stores them apart."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip()


def class_names_from(values: Iterable[object], source: str) -> tuple[str, ...]:
    """The names of distinct labels, which must be distinct too."""
    names = tuple(map(class_name, values))
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise InputError(f"Two classes in {source} are called {repeated[0]!r}. Rename one of them.")
    return names


class Coded(NamedTuple):
    """A column of names: each row's position in `names`, or -1 where it has none."""

    codes: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def of(cls, values: Iterable[object]) -> "Coded":
        """Values that differ only in outer spaces or in the form of an accent are one name."""
        first_seen: dict[object, int] = {}
        codes = np.fromiter((first_seen.setdefault(x, len(first_seen)) for x in values), np.int32)
        texts = ["" if value is None else class_name(value) for value in first_seen]
        return cls(codes, tuple(texts)).renamed(sorted(set(texts) - {""}))

    @classmethod
    def constant(cls, name: str | None, count: int) -> "Coded":
        """One name, or none, for all rows."""
        return cls(np.full(count, 0 if name else -1, np.int32), (name,) if name else ())

    def renamed(self, names: Sequence[str]) -> "Coded":
        """The same column, counted in other names. A row whose name they lack gets -1."""
        places = {name: place for place, name in enumerate(names)}
        new_codes = np.array([*(places.get(name, -1) for name in self.names), -1], np.int32)
        return Coded(new_codes[self.codes], tuple(names))

    def take(self, kept: np.ndarray) -> "Coded":
        """Some rows, with only the names that they use."""
        some = Coded(self.codes[kept], self.names)
        return some.renamed(some.used())

    def used(self, where: np.ndarray | slice = slice(None)) -> list[str]:
        """The names of some rows, in order."""
        return [self.names[code] for code in np.unique(self.codes[where]) if code >= 0]

"""A data set in host memory, and the names of its classes and tasks."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from metalearn.data.memory import kept_rows
from metalearn.errors import InputError

_FEWEST_OF_A_VECTOR = 16
_FEWEST_NUMBERED = 8
"""Fewer measurements may be consecutive by chance."""


def class_name(value: object) -> str:
    """A label as text, without outer spaces. Accents are composed, as macOS stores them apart."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip()


def folded(name: str) -> str:
    """What names have in common that differ only in case, width, spacing or a final stop."""
    text = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(text.removesuffix(".0").removesuffix(".").split())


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

    def texts(self) -> np.ndarray:
        """Each row's name, which is empty if it has none."""
        return np.array([*self.names, ""])[self.codes]

    def used(self, where: np.ndarray | slice = slice(None)) -> list[str]:
        """The names of some rows, in order."""
        return [self.names[code] for code in np.unique(self.codes[where]) if code >= 0]


class InputKind(Enum):
    """What the `inputs` of a `Dataset` hold. `metalearn.encoders` says how to add a kind."""

    VECTORS = "vectors"
    IMAGES = "images"
    TEXTS = "texts"
    IMAGE_FILES = "images that are not decoded yet, each as a path or as a file's content"

    @classmethod
    def of(cls, inputs: np.ndarray) -> "InputKind":
        if inputs.dtype.kind == "T":
            return cls.TEXTS
        if inputs.dtype == object:
            return cls.IMAGE_FILES
        return cls.VECTORS if inputs.ndim == 2 else cls.IMAGES


def as_texts(texts: Iterable[str]) -> np.ndarray:
    """Inputs that are texts. Half a surrogate pair, which no file can hold, becomes `?`."""
    return np.array([x.encode(errors="replace").decode() for x in texts], np.dtypes.StringDType())


def times(values: np.ndarray, count: int, name: str) -> np.ndarray:
    """[examples] numbers in the order of some numbers, dates, or texts of either."""
    if values.shape != (count,):
        raise InputError(f"The order of {name} needs one value for each of the {count} examples.")
    if values.dtype.kind not in "biufmM":
        found = np.array([_time(class_name(value), name) for value in values.tolist()])
    elif values.dtype.kind in "mM":
        found = np.where(np.isnat(values), np.nan, values.astype(np.float64))
    else:
        found = values.astype(np.float64)
    if not (is_finite := np.isfinite(found)).all():
        raise InputError(
            f"Row {is_finite.argmin() + 1:,} of {name} has no time. Mend or remove it."
        )
    return found


def _time(text: str, name: str) -> float:
    with suppress(ValueError):
        return float(text or "nan")
    try:
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        raise InputError(
            f"The order of {name} has {text[:60]!r}, which is no number, and no date that reads in "
            "only one way. Put the year first, as in 2024-03-31 or 2024-03-31 14:05."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Split(NamedTuple):
    """Three disjoint sets of class names, or of the names of natural tasks.

    Attributes:
        train: Those that meta-training learns from.
        val: Those that settings are tuned on.
        test: Those that are scored at the end.
    """

    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]

    def without(self, names: Container[str]) -> "Split":
        """The same split, less some names."""
        return Split(*(tuple(name for name in part if name not in names) for part in self))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs and their classes, in host memory. `dataset_from_arrays` makes a checked one.

    Attributes:
        name: What reports call it.
        inputs: `[examples, height, width, channels]` images, `[examples, features]` vectors, or
            `[examples]` texts.
        labels: `[examples]`, each one's position in `class_names`, or -1 if it has no label.
        class_names: One distinct name for each class.
        synthetic: Whether a program drew the inputs.
        files: Each input's path or name, if it has one.
        origins: If a backbone made the inputs: a hash of the image or text that each came from.
            They then stand for the content, as features differ between machines by rounding.
        wordings: If those were texts: a hash of each that ignores its case and its spacing.
        targets: For regression, `[examples]` numbers to predict. There is then one class, named
            after them.
        tasks: `[examples]`, each one's position in `task_names`, if they come in natural tasks such
            as users or sites.
        task_names: One distinct name for each task.
        groups: `[examples]`, the name of each one's group, if some belong together, as the rows of
            one patient do.
        order: `[examples]` numbers that put them in time order, if they have one.
        parts: `[examples]`, the part that each came in, such as `train` or `test`.
        split: The data's own split, if it came in parts that share no class, or no task.
        features: The header of each feature, if they are a table's columns. A category is one such
            as `colour=red`, and a gap among them is NaN.
        backbone: The model that made the vectors, if their file says so.
        shared_ids: `[examples]`, each one's value in a column that looks like a patient's or a
            user's id.
        other_cells: `[examples]`, a hash of each row's cells that are no input and no row number.
        other_headers: The headers of those cells.
        period: The first and the last date, in words, if the rows' dates are in order.
        left_out: What its files held that wasn't read, in words.
        notes: Sentences on what was decided in reading it.
        schema: What each column that was read is, by its header, such as `text`, `label`,
            `category` or `decimal-comma`. A classifier keeps it, and reads new tables by it.
        known: `[examples]`, the share of each row's input cells that are no gap and no unknown
            category, if they are a table's.
        row_numbers: `[examples]`, each one's row in its table, from 0.
        sources: `[examples]`, the name of each one's file, if several were joined.
        cells: The columns of the table that unlabelled inputs came in, for `column`.
        is_sampled: `[examples]`, whether `suggest` drew each at random.
        lacking: What to say if labels are needed, and there are none.
    """

    name: str
    inputs: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    synthetic: bool = False
    files: tuple[str, ...] = ()
    origins: np.ndarray | None = None
    _: KW_ONLY
    wordings: np.ndarray | None = None
    targets: np.ndarray | None = None
    tasks: np.ndarray | None = None
    task_names: tuple[str, ...] = ()
    parts: np.ndarray | None = None
    split: Split | None = None
    features: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    order: np.ndarray | None = None
    backbone: str = ""
    shared_ids: np.ndarray | None = None
    other_cells: np.ndarray | None = None
    other_headers: tuple[str, ...] = ()
    period: str = ""
    schema: Mapping[str, str] = field(default_factory=dict)
    known: np.ndarray | None = None
    row_numbers: np.ndarray | None = None
    sources: np.ndarray | None = None
    cells: Mapping[str, Any] = field(default_factory=dict, repr=False)
    is_sampled: np.ndarray | None = None
    lacking: str = ""

    @classmethod
    def unlabelled(cls, name: str, inputs: np.ndarray, **more: Any) -> Self:
        """Inputs with no classes."""
        return cls(name, inputs, *Coded.constant(None, len(inputs)), **more)

    @property
    def row_names(self) -> list[str]:
        """The rows' own names, or else their texts, or else their numbers from 0."""
        are_texts = InputKind.of(self.inputs) is InputKind.TEXTS
        return list(self.files or map(str, self.inputs if are_texts else range(len(self.inputs))))

    def column(self, header: str) -> list[str]:
        """These rows' cells, as their table has them."""
        whole = self.cells[header]
        return replace(whole, cells=whole.cells.take(self.row_numbers)).texts()

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content. It ignores the name, and how the file was compressed."""
        header = [self.inputs.shape, self.inputs.dtype.name, self.class_names]
        digest = hashlib.sha256(json.dumps(header).encode())
        content = self.inputs if self.origins is None else self.origins
        is_text = InputKind.of(content) is InputKind.TEXTS
        digest.update(np.ascontiguousarray(fingerprints(content) if is_text else content).data)
        digest.update(self.labels.astype("<i4").data)
        if self.targets is not None:
            digest.update(self.targets.astype("<f8").data)
        if self.tasks is not None:
            digest.update(json.dumps(self.task_names).encode() + self.tasks.astype("<i4").tobytes())
        if self.order is not None:
            digest.update(self.order.astype("<f8").data)
        return digest.hexdigest()

    def select(self, class_names: Sequence[str]) -> Self:
        """The examples of some classes only, which are numbered anew in this order."""
        labels = _renumbered(self.labels, self.class_names, class_names)
        return replace(self, labels=labels, class_names=tuple(class_names)).take(labels >= 0)

    def select_tasks(self, task_names: Sequence[str]) -> Self:
        """The examples of some natural tasks only, which are numbered anew in this order."""
        if self.tasks is None:
            raise InputError(f"{self.name} has no natural tasks.")
        tasks = _renumbered(self.tasks, self.task_names, task_names)
        return replace(self, tasks=tasks, task_names=tuple(task_names)).take(tasks >= 0)

    def take(self, kept: np.ndarray) -> Self:
        """The rows of a mask, or of some row numbers."""
        kept = np.flatnonzero(kept) if kept.dtype == bool else kept
        columns: dict[str, Any] = {
            x: kept_rows(y, kept) for x, y in vars(self).items() if hasattr(y, "shape")
        }
        files = tuple(self.files[row] for row in kept) if self.files else ()
        return replace(self, **columns, files=files, split=None)


def class_sizes(dataset: Dataset) -> dict[str, int]:
    """Each class's number of examples."""
    sizes = np.bincount(dataset.labels + 1, minlength=len(dataset.class_names) + 1)[1:]
    return dict(zip(dataset.class_names, sizes.tolist(), strict=True))


def _renumbered(codes: np.ndarray, names: Sequence[str], chosen: Sequence[str]) -> np.ndarray:
    known = set(names)
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"The data has nothing called {unknown[0]!r}.")
    return Coded(codes, tuple(names)).renamed(chosen).codes


def fingerprints(inputs: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each input, to tell whether it has been seen before."""
    contents = (row.strip().encode() if isinstance(row, str) else row.tobytes() for row in inputs)
    digests = (hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(b"".join(digests), "<u8")


def example_fingerprints(dataset: Dataset) -> np.ndarray:
    """The `fingerprints` of a data set's inputs, or of the images or texts that they came from."""
    sources = dataset.origins if dataset.wordings is None else dataset.wordings
    return fingerprints(dataset.inputs) if sources is None else sources


def were_seen(dataset: Dataset, seen: np.ndarray) -> np.ndarray:
    """Which examples have those fingerprints. Older folders hold those of the exact texts."""
    found = np.isin(example_fingerprints(dataset), seen)
    return found if dataset.origins is None else found | np.isin(dataset.origins, seen)


def are_numbered(headers: Sequence[str]) -> bool:
    """Whether many headers differ only by a number, as those of an embedding or of pixels do."""
    return (
        len(headers) >= _FEWEST_OF_A_VECTOR and len({re.sub(r"\d+", "", x) for x in headers}) == 1
    )


def numbers_the_rows(values: np.ndarray) -> bool:
    """Whether a column counts the rows, though they may since have been shuffled or thinned out."""
    # The first few values rule out most columns of a wide table, without a pass over its rows.
    for some in (values[:_FEWEST_NUMBERED], values):
        if len(some) < _FEWEST_NUMBERED or not np.isfinite(some).all() or (some % 1).any():
            return False
    steps = np.diff(values.astype(np.float64))
    is_in_order = (steps > 0).all() or (steps < 0).all()
    gaps = np.diff(np.sort(values.astype(np.float64)))
    return bool(gaps.all() and (gaps == 1).mean() >= (0.5 if is_in_order else 0.9))

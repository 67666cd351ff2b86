"""Which classes are for training, validation and testing: by a rule, or from a user's lists."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metalearn.data.dataset import Coded, Dataset, Split, class_name
from metalearn.data.readers.names import (
    LABEL_HEADERS,
    is_hidden,
    is_table,
    part_in,
    part_named,
    plain,
)
from metalearn.errors import InputError
from metalearn.text import listed

if TYPE_CHECKING:
    from metalearn.reading import ReadingOptions

# CIFAR-FS is from Bertinetto et al. (2019), and FC100 from Oreshkin et al. (2018).
_STANDARD = {path.stem: path for path in Path(__file__).with_name("standard_splits").glob("*.json")}
_HEADERS = (*LABEL_HEADERS, "task")


def load_split(source: str, class_names: Sequence[str]) -> Split:
    """Parts some classes into those for training, validation and testing.

    Args:
        source: `cifar-fs`, `fc100` or `caltech-256`; a JSON file of `train`, `val` and `test`
            names; a folder with a list for each; or `default`. That is `caltech-256` for
            Caltech-256's classes. For others it is 64%, 16% and 20% of them, chosen by a hash of
            their names and by no seed.
        class_names: The data set's classes, or the names of its natural tasks.
    """
    return _named_split(source, class_names, may_lack=False)


def split_of(dataset: Dataset, source: str, reading: "ReadingOptions") -> Split:
    """The split of a data set's natural tasks or else its classes. `default` is first its own."""
    if source == "default" and dataset.split and reading.parts in {"auto", "separate"}:
        return dataset.split
    is_filtered = bool(reading.min_class_size or reading.min_task_size)
    return _named_split(source, dataset.task_names or dataset.class_names, may_lack=is_filtered)


def fold_split(dataset: Dataset, folds: int, fold: int) -> Split:
    """One round of a cross-validation over a data set's natural tasks, or else its classes."""
    names = sorted(dataset.task_names or dataset.class_names, key=name_hash)
    if not 2 <= folds <= len(names):
        kind = "tasks" if dataset.task_names else "classes"
        raise InputError(f"--folds must be from 2 to the data's {len(names)} {kind}, not {folds}.")
    start, end = (len(names) * x // folds for x in (fold, fold + 1))
    others = names[end:] + names[:start]
    return _cut(others + names[start:end], round(0.8 * len(others)), len(others))


def _named_split(source: str, class_names: Sequence[str], *, may_lack: bool) -> Split:
    numbered = _caltech_classes(class_names)
    if source == "caltech-256" or (source == "default" and _is_caltech(numbered)):
        return _caltech_split(numbered)
    if source == "default":
        sizes = round(0.64 * len(class_names)), round(0.8 * len(class_names))
        return _cut(sorted(class_names, key=name_hash), *sizes)
    if not (source and (path := _STANDARD.get(source, Path(source).expanduser())).exists()):
        raise InputError(
            f"There is no split {source!r}. Give a JSON file, a folder of lists, or one of: "
            f"default, caltech-256, {', '.join(sorted(_STANDARD))}."
        )
    split = _read_split(path)
    names_listed = [name for names in split for name in names]
    if repeated := [name for name, uses in Counter(names_listed).items() if uses > 1]:
        parts = [part for part, names in split._asdict().items() if repeated[0] in names]
        raise InputError(
            f"The split {source} lists {repeated[0]!r} twice, in {' and '.join(parts)}. "
            "Its parts may not overlap: list each class once."
        )
    if (missing := sorted(set(names_listed) - set(class_names))) and not may_lack:
        raise InputError(
            f"The split {source} has {len(missing)} names that the data lacks, such as "
            f"{missing[0]!r}. The data's are like {class_names[0]!r}: "
            "give it matching 'class_names', or use another split."
        )
    return split.without(set(missing))


def _caltech_classes(class_names: Sequence[str]) -> dict[int, str]:
    """Names like `003.backpack` by their number. `257.clutter` is not a class."""
    numbered = {int(name[:3]): name for name in class_names if re.match(r"[0-9]{3}\.", name)}
    return {number: name for number, name in numbered.items() if 1 <= number <= 256}


def _is_caltech(numbered: dict[int, str]) -> bool:
    return len(numbered) == 256 and numbered[1] == "001.ak47"


def _caltech_split(numbered: dict[int, str]) -> Split:
    """The sizes are those of *Localized Meta-Learning*, which doesn't list its classes."""
    if len(numbered) < 256:
        raise InputError(
            "The split caltech-256 needs 256 classes named like '003.backpack', and the data has "
            f"{len(numbered)}. For a part of the set, use the default split or a JSON file."
        )
    order = sorted(numbered, key=lambda number: name_hash(f"{number:03}"))
    return _cut([numbered[number] for number in order], 150, 150 + 56)


def name_hash(name: str) -> bytes:
    """To sort by, for an order that is as good as random and needs no seed."""
    return hashlib.sha256(name.encode()).digest()


def _cut(shuffled: Sequence[str], val_start: int, test_start: int) -> Split:
    parts = shuffled[:val_start], shuffled[val_start:test_start], shuffled[test_start:]
    return Split(*(tuple(sorted(part)) for part in parts))


def _read_split(path: Path) -> Split:
    """A part that isn't there is empty, but for the training and the test part."""
    try:
        lists = _from_folder(path) if path.is_dir() else _from_json(path)
    except OSError as error:
        raise InputError(f"Can't read the split {path}: {error.strerror}.") from error
    parts = dict(lists)
    is_whole = len(parts) == len(lists) and {"train", "test"} <= parts.keys() <= {*Split._fields}
    if not (is_whole and all(isinstance(names, list) for names in parts.values())):
        raise InputError(f"{path} must hold three lists of names, once each: train, val and test.")
    # Sorted, so that the order in which a file lists its classes changes no episode.
    return Split(*(tuple(sorted(map(class_name, parts.get(x, ())))) for x in Split._fields))


def _from_json(path: Path) -> list[tuple[str | None, Any]]:
    try:
        parts = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}.") from error
    return [(part_named(x), parts[x]) for x in parts] if isinstance(parts, dict) else []


def _from_folder(folder: Path) -> list[tuple[str | None, Any]]:
    files = (x for x in sorted(folder.iterdir()) if part_in(x.name) and not is_hidden(x.name))
    lists = [
        (part_in(file.name), *(_column(file) if is_table(file) else ([], _lines(file))))
        for file in files
        if is_table(file) or file.suffix.lower() == ".txt"
    ]
    # A first line that all the tables have is their header.
    has_header = len({tuple(first) for _, first, _ in lists}) == 1
    return [(part, names if has_header else first + names) for part, first, names in lists]


def _lines(file: Path) -> list[str]:
    try:
        return list(filter(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))
    except ValueError as error:
        raise InputError(f"{file} is not text in UTF-8. Save it as that.") from error


def _column(file: Path) -> tuple[list[str], list[str]]:
    """The first line, unless it is plainly a header, and each name below it once."""
    from metalearn.data.readers.options import Reading
    from metalearn.data.readers.table_formats import open_table  # It loads Arrow.

    table = open_table(file, Reading(task_column="task"))
    usual = [header for header in table.headers if plain(header) in _HEADERS]
    if len(table.headers) > 1 and len(usual) != 1:
        raise InputError(
            f"{file} needs one column called label or class, but has {listed(table.headers)}."
        )
    header = (usual or table.headers)[0]
    names = Coded.of(table.columns[header].texts()).names
    return [header] if table.has_header and not usual else [], list(names)

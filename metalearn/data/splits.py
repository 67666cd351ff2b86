"""Which classes are for meta-training, validation and testing."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from metalearn.data.dataset import class_name
from metalearn.errors import InputError

# CIFAR-FS is from Bertinetto et al. (2019), and FC100 from Oreshkin et al. (2018).
_STANDARD = {path.stem: path for path in Path(__file__).with_name("standard_splits").glob("*.json")}


class Split(NamedTuple):
    """Three disjoint sets of class names."""

    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]


def load_split(source: str, class_names: Sequence[str]) -> Split:
    """The split of `class_names` that `source` names.

    `source` is `cifar-fs`, `fc100`, `caltech-256`, a JSON file of `train`, `val` and `test` class
    names, or `default`. That is `caltech-256` for Caltech-256's classes. For others it is 64%, 16%
    and 20% of them, chosen by a hash of their names and by no seed.
    """
    numbered = _caltech_classes(class_names)
    if source == "caltech-256" or (source == "default" and _is_caltech(numbered)):
        return _caltech_split(numbered)
    if source == "default":
        sizes = round(0.64 * len(class_names)), round(0.8 * len(class_names))
        return _cut(sorted(class_names, key=_hash), *sizes)
    split = _read_split(_STANDARD.get(source, Path(source).expanduser()))
    listed = [name for names in split for name in names]
    if repeated := [name for name, uses in Counter(listed).items() if uses > 1]:
        parts = [part for part, names in split._asdict().items() if repeated[0] in names]
        raise InputError(
            f"The split {source} lists {repeated[0]!r} twice, in {' and '.join(parts)}. "
            "Its parts may not overlap: list each class once."
        )
    if missing := sorted(set(listed) - set(class_names)):
        raise InputError(
            f"The split {source} names {len(missing)} classes that the data lacks, such as "
            f"{missing[0]!r}. The data's classes have names like {class_names[0]!r}: "
            "give it matching 'class_names', or use another split."
        )
    return split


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
    order = sorted(numbered, key=lambda number: _hash(f"{number:03}"))
    return _cut([numbered[number] for number in order], 150, 150 + 56)


def _hash(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def _cut(shuffled: Sequence[str], val_start: int, test_start: int) -> Split:
    parts = shuffled[:val_start], shuffled[val_start:test_start], shuffled[test_start:]
    return Split(*(tuple(sorted(part)) for part in parts))


def _read_split(path: Path) -> Split:
    if not path.is_file():
        raise InputError(
            f"There is no split {str(path)!r}. "
            f"Give a JSON file, or one of: default, caltech-256, {', '.join(sorted(_STANDARD))}."
        )
    try:
        parts = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Can't read the split {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}.") from error
    if isinstance(parts, dict):
        parts = {part.strip(): names for part, names in parts.items()}
    if not (
        isinstance(parts, dict)
        and set(parts) == set(Split._fields)
        and all(isinstance(names, list) for names in parts.values())
    ):
        raise InputError(f"{path} must hold three lists of class names: train, val and test.")
    # Sorted, so that the order in which a file lists its classes changes no episode.
    return Split(*(tuple(sorted(map(class_name, parts[part]))) for part in Split._fields))

"""Which classes are for meta-training, validation and testing."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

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

    `source` is `cifar-fs`, `fc100`, a JSON file of `train`, `val` and `test` class names, or
    `default`: 64%, 16% and 20% of the classes, chosen by a hash of their names and by no seed.
    """
    if source == "default":
        return _default_split(class_names)
    split = _read_split(_STANDARD.get(source, Path(source).expanduser()))
    listed = [name for names in split for name in names]
    if repeated := [name for name, uses in Counter(listed).items() if uses > 1]:
        raise InputError(f"The split {source} lists {repeated[0]!r} twice. List each class once.")
    if missing := sorted(set(listed) - set(class_names)):
        raise InputError(
            f"The split {source} names {len(missing)} classes that the data lacks, such as "
            f"{missing[0]!r}. The data's classes have names like {class_names[0]!r}: "
            "give it matching 'class_names', or use another split."
        )
    return split


def _default_split(class_names: Sequence[str]) -> Split:
    shuffled = sorted(class_names, key=lambda name: hashlib.sha256(name.encode()).digest())
    val_start, test_start = round(0.64 * len(shuffled)), round(0.8 * len(shuffled))
    parts = shuffled[:val_start], shuffled[val_start:test_start], shuffled[test_start:]
    return Split(*(tuple(sorted(part)) for part in parts))


def _read_split(path: Path) -> Split:
    if not path.is_file():
        raise InputError(
            f"There is no split {str(path)!r}. "
            f"Give a JSON file, or one of: default, {', '.join(sorted(_STANDARD))}."
        )
    try:
        parts = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not (
        isinstance(parts, dict)
        and set(parts) == set(Split._fields)
        and all(isinstance(names, list) for names in parts.values())
    ):
        raise InputError(f"{path} must hold three lists of class names: train, val and test.")
    # Sorted, so that the order in which a file lists its classes changes no episode.
    return Split(
        *(tuple(sorted(str(name).strip() for name in parts[part])) for part in Split._fields)
    )

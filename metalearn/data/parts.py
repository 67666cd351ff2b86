"""The parts that data comes in: their usual names, and whether they are a split or are joined."""

import itertools
import re
from dataclasses import replace

from metalearn.data.dataset import Split
from metalearn.data.names import Coded
from metalearn.data.reading import Parts, plain
from metalearn.data.rows import Rows
from metalearn.errors import InputError

_SPELLINGS = {
    "train": ("train", "training", "base", "meta_train", "metatrain"),
    "val": ("val", "valid", "validation", "dev", "meta_val", "meta_valid", "meta_validation"),
    "test": ("test", "testing", "novel", "eval", "evaluation", "meta_test", "metatest"),
}
PART_NAMES = {name: part for part, names in _SPELLINGS.items() for name in names}


def part_named(name: str) -> str | None:
    """The part that a folder or a key is called after."""
    return PART_NAMES.get(plain(name))


def part_in(file_name: str) -> str | None:
    """The one part that is a word of a name, as in `train-00000-of-00002.parquet`."""
    parts = {PART_NAMES.get(word) for word in re.split(r"[\W\d_]+", file_name.lower())} - {None}
    return parts.pop() if len(parts) == 1 else None


def settle_parts(rows: Rows, choice: Parts) -> Rows:
    """Rows whose parts share no natural task or, with none, no class; or rows with no parts."""
    field, noun = ("tasks", "tasks") if rows.tasks else ("labels", "classes")
    groups, parts = getattr(rows, field), rows.parts
    if not (groups and parts and len(parts.used()) > 1):
        return replace(rows, parts=None)
    held = {part: set(groups.used(parts.codes == parts.names.index(part))) for part in parts.used()}
    are_apart = not any(a & b for a, b in itertools.combinations(held.values(), 2))
    called = _and([part for part in Split._fields if part in held])
    if choice == "separate" and not are_apart:
        names = (
            f"{parts.names[p]}/{groups.names[g]}"
            for p, g in zip(parts.codes, groups.codes, strict=True)
        )
        return replace(rows, **{field: Coded.of(names)})  # type: ignore[arg-type]
    if choice in {"auto", "separate"} and are_apart:
        return rows
    if choice == "auto" and (doubt := _doubt(list(held.values()), noun)):
        raise InputError(
            f"The parts {called} of {rows.name} {doubt}. If they hold different {noun}, give "
            f"--parts separate. If a name means the same in each, give --parts joined."
        )
    reason = f", as they have the same {noun}" if choice == "auto" else ""
    return replace(rows, parts=None, notes=(*rows.notes, f"Joined the parts {called}{reason}."))


def own_split(rows: Rows) -> Split | None:
    """The classes or the tasks of each part, once the parts are settled."""
    groups = rows.tasks or rows.labels
    if not (groups and rows.parts):
        return None
    codes = rows.parts.renamed(Split._fields).codes
    return Split(*(tuple(sorted(groups.used(codes == place))) for place in range(3)))


def _doubt(held: list[set[str]], noun: str) -> str:
    largest = max(held, key=len)
    if not all(names <= largest for names in held):
        return f"share some of their {noun}, but not all"
    are_numbered = any(all(_counts_from(start, names) for names in held) for start in (0, 1))
    if are_numbered and any(names != largest for names in held):
        return f"each number their {noun} from the start, and have {_sizes(held)} of them"
    return ""


def _counts_from(start: int, names: set[str]) -> bool:
    are_numbers = len(names) > 1 and all(name.isdecimal() for name in names)
    return are_numbers and sorted(map(int, names)) == list(range(start, start + len(names)))


def _sizes(held: list[set[str]]) -> str:
    return _and([str(size) for size in sorted(set(map(len, held)), reverse=True)])


def _and(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}"

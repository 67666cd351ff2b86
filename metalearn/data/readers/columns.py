"""Decides what each column of a table is for: the labels, the groups, the rows' names and so on."""

import re
from collections import defaultdict
from dataclasses import dataclass

from metalearn.data.dataset import are_numbered, numbers_the_rows
from metalearn.data.readers.cells import MANY_CATEGORIES
from metalearn.data.readers.doubts import CODE, FEWEST_CODES, is_code, is_numeric_id, names_a_source
from metalearn.data.readers.input_columns import (
    Candidates,
    Kind,
    finds_images,
    named_texts,
    names_images,
)
from metalearn.data.readers.names import (
    LABEL_HEADERS,
    NAME_HEADERS,
    header_named,
    part_named,
    plain,
)
from metalearn.data.readers.options import Reading
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import listed

_PARTS = ("split", "part", "set", "subset")
_OUTCOMES = ("target", "outcome", "y")
_WRITERS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_MAYBE_AN_INDEX = re.compile(r"column0+|level_\d+|index")
_NAMES_FILES = re.compile(r"file|path|image|img")
_LABEL_AGAIN = re.compile(r"(label|class|category|target)_?(name|text|str)s?")
_LEFT_OUT = {
    "date": "the dates",
    "id": "the ids",
    "text": "the texts",
    "empty": "the empty columns",
    "spilled": "the stray cells under",
}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Headers, by their use.

    Attributes:
        types: What each column was taken for.
        outcome: The labels or the targets.
        name: What each row is called.
        unused: The plain columns that are no input and no dates, and that the user hasn't named.
    """

    kind: Kind
    inputs: list[str]
    types: dict[str, str]
    outcome: str | None
    task: str | None
    group: str | None
    order: str | None
    part: str | None
    name: str | None
    unused: list[str]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def find_columns(table: Table, reading: Reading) -> Columns:
    """The columns that the user named, or else those that were fitted, or else the usual ones."""
    path, headers = table.path, table.headers
    ignored, given = reading.ignored(headers, path), reading.types(headers, path)
    types = {x: _type_of(table, x, reading) for x in headers}
    types |= {x: "number" if kind.startswith("decimal") else kind for x, kind in given.items()}
    field = "target_column" if reading.target_column else "label_column"
    outcome, task = (reading.column(x, headers, path) for x in (field, "task_column"))
    group, order = (reading.column(x, headers, path) for x in ("group_column", "order_column"))
    if outcome and outcome in (task, group):
        use = "tasks" if outcome == task else "groups"
        raise InputError(f"The column {outcome!r} can't be both the {use} and what is predicted.")
    texts = named_texts(table, reading, [x for x in headers if x not in ignored])
    if both := {*texts} & {outcome, task, group}:
        raise InputError(f"The column {both.pop()!r} can't be both the texts and anything else.")
    # A time in numbers is a feature too, as it would be if the rows were in no order.
    taken = {*ignored, outcome, task, group, *texts}
    free = [x for x in headers if x not in taken and (x != order or types[x] == "number")]
    guessed = [x for x in free if x not in given]
    labels = _label_columns(table, guessed, outcome, reading)
    part = next((x for x in guessed if plain(x) in _PARTS and _holds_parts(table, x)), None)
    plains = [x for x in guessed if table[x].is_plain]
    usual_names = [*map(plain, reading.fitted("file")), *NAME_HEADERS]
    names = [x for usual in usual_names for x in plains if plain(x) == usual]
    numbering = [x for x in guessed if types[x] == "index" or _is_index(table, x, reading)]
    spilled = [x for x in guessed if types[x] == "spilled"]
    free = [x for x in free if x not in {*labels, part, *names, *numbering, *spilled}]

    name, free_types = _name_column(table, types, names, free), {x: types[x] for x in free}
    candidates = Candidates(table, reading, free_types, {*given}, name)
    kind: Kind
    kind, inputs = ("text", texts) if texts else candidates.choose()
    if not outcome and len(labels) == 1 and reading.needs_labels:
        outcome = labels[0]
        if kind in {"features", "text"} and not (reading.has_old_guesses or reading.schema):
            _check_one_label(table, outcome, free_types)
    used = {*inputs, outcome, task, group, order, part, name}
    unused, left_out = [x for x in headers if x not in used], defaultdict(list)
    for header in unused:
        words = "the columns" if header in ignored else _LEFT_OUT.get(types[header], "the columns")
        left_out["the rows' numbers" if header in numbering else words].append(header)
    spare = [x for x in (*unused, name) if x and x not in ignored and types[x] != "date"]
    return Columns(
        kind=kind,
        inputs=inputs,
        types=types | given,
        outcome=outcome,
        task=task,
        group=group,
        order=order,
        part=part,
        name=name,
        unused=[x for x in spare if table[x].is_plain],
        left_out=tuple(f"{words} {listed(found)}" for words, found in left_out.items()),
        notes=tuple(filter(None, [candidates.alternative(kind, inputs)])),
    )


def _type_of(table: Table, header: str, reading: Reading) -> str:
    """Words that repeat are no category if they name patients or the like, or the label again."""
    column = table[header]
    is_guessed = not (header in table.declared or reading.features or reading.has_old_guesses)
    is_guessed = is_guessed and header not in {reading.order_column, reading.target_column}
    if is_guessed and column.type == "number" and is_numeric_id(header, column):
        return "id"
    if header in table.declared or column.type != "category":
        return table.declared.get(header) or column.type
    looks_coded = CODE.fullmatch if reading.has_old_guesses else is_code
    are_codes = len({*column.sample}) >= FEWEST_CODES and all(map(looks_coded, column.sample))
    are_many = reading.has_old_guesses and column.distinct_count > MANY_CATEGORIES
    is_id = are_codes or are_many or names_a_source(header)
    is_label = _LABEL_AGAIN.fullmatch(plain(header)) and not reading.only_inputs
    return "id" if is_id or is_label else "category"


def _label_columns(
    table: Table, headers: list[str], named: str | None, reading: Reading
) -> list[str]:
    """Those that may be the label, or may be the `named` one again. They are no features."""
    if reading.only_inputs:
        return []
    if fitted := [x for name in reading.fitted("label") if (x := header_named(name, headers))]:
        return fitted
    usual = [x for x in headers if plain(table.copies.get(x, x)) in LABEL_HEADERS]
    if reading.has_old_guesses or not usual:
        return usual
    if named:
        labels = table[named].texts()
        pairs = {x: {*zip(labels, table[x].texts(), strict=True)} for x in usual}
        return [x for x in usual if "label" in plain(x) or len(pairs[x]) == len({*labels})]
    measured = [x for x in usual if table[x].type == "number" and len(usual) > 1]
    return [x for x in usual if x not in measured or table[x].is_whole]


def _check_one_label(table: Table, label: str, others: dict[str, str]) -> None:
    """A feature may be called `class` or `category`, and labels often come last."""
    if plain(label).startswith("label") or are_numbered(list(others)):
        return
    for header, kind in others.items():
        is_last = header == table.headers[-1] and kind in {"category", "number"}
        count = table[header].distinct_count if is_last else 0
        if plain(header) in _OUTCOMES or count == 2 or (count > 2 and kind == "category"):
            raise InputError(
                f"The labels of {table.path} may be under {label!r} or under {header!r}. Give "
                f"--label-column {label} or --label-column {header}."
            )


def counts_rows(table: Table, header: str) -> bool:
    """Whether a column only numbers the rows, by its header or by its cells."""
    if _WRITERS_INDEX.fullmatch(header) or _MAYBE_AN_INDEX.fullmatch(header):
        return table.has_header
    return table[header].type == "number" and numbers_the_rows(table[header].numbers())


def _is_index(table: Table, header: str, reading: Reading) -> bool:
    """Whether a program wrote it to number the rows. A feature may have such a header too."""
    if header in reading.features or not table.has_header:
        return False
    if not _MAYBE_AN_INDEX.fullmatch(header):
        return bool(_WRITERS_INDEX.fullmatch(header))
    sample = table[header].sample
    is_index = all(map(str.isdecimal, sample)) and 2 * len({*sample}) >= len(sample)
    return is_index or "numbers" in reading.legacy


def _name_column(
    table: Table, types: dict[str, str], usual: list[str], free: list[str]
) -> str | None:
    """One that names images beside the table, whatever its header; or else the first usual one."""
    words = [x for x in free if table[x].is_plain and types[x] not in {"number", "vector"}]
    if stated := [x for x in words if types[x] == "image"]:
        return stated[0]
    named = [x for x in words if names_images(table, x)]
    likely = [x for x in words if x in named or _NAMES_FILES.search(plain(x))]
    beside = (x for x in usual + likely if finds_images(table, x))
    return next(beside, next(iter(usual + named), None))


def _holds_parts(table: Table, header: str) -> bool:
    return all(map(part_named, texts := table[header].sample)) and bool(texts)

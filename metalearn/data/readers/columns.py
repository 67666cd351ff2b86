"""Decides what each column of a table is for."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metalearn.data.dataset import are_numbered, numbers_the_rows
from metalearn.data.readers.cells import MANY_CATEGORIES
from metalearn.data.readers.doubts import FEWEST_CODES, is_code, is_shared_id, names_a_source
from metalearn.data.readers.listing import is_beside, names_an_image
from metalearn.data.readers.options import (
    LABEL_HEADERS,
    NAME_HEADERS,
    TEXT_HEADERS,
    Reading,
    header_named,
    part_named,
    plain,
)
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import listed

_PARTS = ("split", "part", "set", "subset")
_TITLES, _BODIES = ("subject", "title", "headline"), (*TEXT_HEADERS, "description", "abstract")
_OUTCOMES = ("target", "outcome", "y")
_WRITERS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_MAYBE_AN_INDEX = re.compile(r"column0+|level_\d+|index")
_NAMES_FILES = re.compile(r"file|path|image|img")
_REMARKS = re.compile(r"(note|remark|comment|description|name|address)s?")
_LABEL_AGAIN = re.compile(r"(label|class|category|target)_?(name|text|str)s?")
_MOST_STRAY_NUMBERS = 2
_LEFT_OUT = {
    "date": "the dates",
    "id": "the ids",
    "text": "the texts",
    "empty": "the empty columns",
    "spilled": "the stray cells under",
}

Kind = Literal["features", "vector", "text", "content", "file"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Headers, by their use.

    Attributes:
        kind: What `inputs` are: numbers and categories, texts, or one column of vectors, of
            image files' content, or of their names.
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
    texts = _named_texts(table, reading, [x for x in headers if x not in ignored])
    if both := {*texts} & {outcome, task, group}:
        raise InputError(f"The column {both.pop()!r} can't be both the texts and anything else.")
    # A time in numbers is a feature too, as it would be if the rows were in no order.
    taken = {*ignored, outcome, task, group, *texts}
    free = [x for x in headers if x not in taken and (x != order or types[x] == "number")]
    guessed = [x for x in free if x not in given]
    labels = _label_columns(table, guessed, outcome, reading)
    part = next((x for x in guessed if plain(x) in _PARTS and _holds_parts(table, x)), None)
    plains = [x for x in guessed if _is_plain(table, x)]
    usual_names = [*map(plain, reading.fitted("file")), *NAME_HEADERS]
    names = [x for usual in usual_names for x in plains if plain(x) == usual]
    numbering = [x for x in guessed if types[x] == "index" or _is_index(table, x, reading)]
    spilled = [x for x in guessed if types[x] == "spilled"]
    free = [x for x in free if x not in {*labels, part, *names, *numbering, *spilled}]

    name, free_types = _name_column(table, types, names, free), {x: types[x] for x in free}
    kind: Kind
    kind, inputs = ("text", texts) if texts else _inputs(table, reading, free_types, {*given}, name)
    if not outcome and len(labels) == 1 and reading.needs_labels:
        outcome = labels[0]
        if kind in {"features", "text"} and not (reading.is_legacy or reading.schema):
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
        unused=[x for x in spare if _is_plain(table, x)],
        left_out=tuple(f"{words} {listed(found)}" for words, found in left_out.items()),
        notes=_notes(table, reading, kind, inputs, name, free_types),
    )


def _type_of(table: Table, header: str, reading: Reading) -> str:
    """Words that repeat are no category if they name patients or the like, or the label again."""
    column = table.columns[header]
    if header in table.declared or column.type != "category":
        return table.declared.get(header) or column.type
    if reading.is_legacy:
        is_id = column.distinct_count > MANY_CATEGORIES or is_shared_id(header, column.sample)
    else:
        are_codes = len({*column.sample}) >= FEWEST_CODES and all(map(is_code, column.sample))
        is_id = are_codes or names_a_source(header)
    is_label = _LABEL_AGAIN.fullmatch(plain(header)) and not reading.only_inputs
    return "id" if is_id or is_label else "category"


def _named_texts(table: Table, reading: Reading, headers: list[str]) -> list[str]:
    """The columns of texts that the user named or that were fitted, if the table has them."""
    is_asked = bool(reading.text_column) and "text_column" not in reading.inherited
    names = [x for x in reading.text_column.split(",") if x.strip()] or reading.fitted("text")
    if reading.text_column and header_named(reading.text_column, headers):
        names = [reading.text_column]  # A header may have a comma in it.
    found = [header_named(name, table.headers if is_asked else headers) for name in names]
    if None in found and (is_asked or any(found)):
        raise InputError(
            f"{table.path} has no column {names[found.index(None)]!r}, but only "
            f"{listed(headers)}. Name the texts to read with --text-column."
        )
    return _all_plain(table, [x for x in found if x])


def _all_plain(table: Table, headers: list[str]) -> list[str]:
    if nested := [x for x in headers if not _is_plain(table, x)]:
        raise InputError(f"{table.path} needs one value in each cell under {nested[0]!r}.")
    return headers


def _label_columns(
    table: Table, headers: list[str], named: str | None, reading: Reading
) -> list[str]:
    """Those that may be the label, or may be the `named` one again. They are no features."""
    if reading.only_inputs:
        return []
    if fitted := [x for name in reading.fitted("label") if (x := header_named(name, headers))]:
        return fitted
    usual = [x for x in headers if plain(table.copies.get(x, x)) in LABEL_HEADERS]
    if reading.is_legacy or not usual:
        return usual
    if named:
        labels = table.columns[named].texts()
        pairs = {x: {*zip(labels, table.columns[x].texts(), strict=True)} for x in usual}
        return [x for x in usual if "label" in plain(x) or len(pairs[x]) == len({*labels})]
    measured = [x for x in usual if table.columns[x].type == "number" and len(usual) > 1]
    return [x for x in usual if x not in measured or table.columns[x].is_whole]


def _check_one_label(table: Table, label: str, others: dict[str, str]) -> None:
    """A feature may be called `class` or `category`, and labels often come last."""
    if plain(label).startswith("label") or are_numbered(list(others)):
        return
    for header, kind in others.items():
        is_last = header == table.headers[-1] and kind in {"category", "number"}
        count = table.columns[header].distinct_count if is_last else 0
        if plain(header) in _OUTCOMES or count == 2 or (count > 2 and kind == "category"):
            raise InputError(
                f"The labels of {table.path} may be under {label!r} or under {header!r}. Give "
                f"--label-column {label} or --label-column {header}."
            )


def _notes(
    table: Table,
    reading: Reading,
    kind: Kind,
    inputs: list[str],
    name: str | None,
    free: dict[str, str],
) -> tuple[str, ...]:
    """How to have the inputs be something else that the table holds."""
    if kind == "text" and (fitted := reading.fitted("text")):
        is_other = table.has_header and not header_named(fitted[0], inputs)
        return (f"It reads {listed(inputs)} in place of {listed(fitted)}.",) * is_other
    if reading.features or reading.needs_texts:
        return ()
    if kind != "features":
        other = {
            "file": f"To read its numbers and not its images, give --ignore-columns {name}.",
            "text": f"Its inputs are the texts under {listed(inputs)}, and not its numbers.",
        }
        return (other[kind],) if kind in other and "number" in free.values() else ()
    if name and any(map(names_an_image, table.columns[name].sample[:1])):
        return ("The images that it names aren't beside it, so its numbers are the inputs.",)
    texts = _text_columns(table, free, reading)[: reading.needs_labels]
    return tuple(f"To read its texts and not its numbers, give --text-column {x}." for x in texts)


def _is_index(table: Table, header: str, reading: Reading) -> bool:
    """Whether a program wrote it to number the rows. A feature may have such a header too."""
    if header in reading.features or not table.has_header:
        return False
    if not _MAYBE_AN_INDEX.fullmatch(header):
        return bool(_WRITERS_INDEX.fullmatch(header))
    sample = table.columns[header].sample
    is_index = all(map(str.isdecimal, sample)) and 2 * len({*sample}) >= len(sample)
    return is_index or reading.column_types == "legacy"


def _name_column(
    table: Table, types: dict[str, str], usual: list[str], free: list[str]
) -> str | None:
    """One that names images beside the table, whatever its header; or else the first usual one."""
    words = [x for x in free if _is_plain(table, x) and types[x] not in {"number", "vector"}]
    if stated := [x for x in words if types[x] == "image"]:
        return stated[0]
    named = [x for x in words if any(map(names_an_image, table.columns[x].sample[:1]))]
    likely = [x for x in words if x in named or _NAMES_FILES.search(plain(x))]
    beside = (x for x in usual + likely if _names_images(table, x))
    return next(beside, next(iter(usual + named), None))


def _names_images(table: Table, header: str) -> bool:
    return any(is_beside(table.path, name) for name in table.columns[header].sample[:1])


def _inputs(
    table: Table, reading: Reading, free: dict[str, str], given: set[str], name: str | None
) -> tuple[Kind, list[str]]:
    """`free` has the types of the columns with no other use. The user has `given` some of those."""
    stated = [x for x in free if x in given and free[x] == "text"]
    if stated:
        return "text", _all_plain(table, stated)
    if reading.needs_texts:
        return "text", _texts(table, free, reading)
    whole = [x for x in free if free[x] == "vector" or table.columns[x].type == "image"]
    whole = [x for x in whole if x in reading.schema] or whole
    if reading.features:
        found = feature_columns(table, reading.features, may_lack=bool(whole))
        if found:
            return "features", _all_plain(table, [*dict.fromkeys(header for header, _ in found)])
    elif reading.column_types == "legacy":
        whole = [x for x in whole if not _is_plain(table, x)]
    if len(whole) > 1:
        raise InputError(
            f"{table.path} has several columns of inputs: {listed(whole)}. "
            "Leave out all but one with --ignore-columns."
        )
    if whole:
        return "vector" if free[whole[0]] == "vector" else "content", whole
    if name and (_names_images(table, name) or free.get(name) == "image"):
        return "file", [name]
    numbers = [x for x in free if free[x] == "number"]
    if reading.column_types == "legacy" and numbers:
        return "features", numbers
    if found_kind := _other_than_numbers(table, reading, free, numbers, name):
        return found_kind
    # Beside an embedding, categories are only about it.
    categories = [
        x for x in free if free[x] == "category" and (x in given or not are_numbered(numbers))
    ]
    categories = [
        x
        for x in categories
        if x != name and (x in given or len({*table.columns[x].texts()} - {""}) > 1)
    ]
    if chosen := {*numbers, *categories}:
        return "features", [x for x in free if x in chosen]
    if name:
        return "file", [name]
    raise InputError(
        f"{table.path} has no column of numbers, categories, vectors, texts or images. It has "
        f"{listed(table.headers)}. Name any texts with --text-column, or give --column-types."
    )


def _other_than_numbers(
    table: Table, reading: Reading, free: dict[str, str], numbers: list[str], name: str | None
) -> tuple[Kind, list[str]] | None:
    """A few numbers, or only whole ones, may be just the lengths or the ratings of the inputs."""
    texts = _text_columns(table, free, reading)
    has_files = name and any(map(names_an_image, table.columns[name].sample[:1]))
    if not (texts or has_files) or are_numbered(numbers):
        return None
    measured = [
        x for x in numbers if not numbers_the_rows(np.nan_to_num(table.columns[x].numbers()))
    ]
    are_few, are_whole = (
        len(measured) <= _MOST_STRAY_NUMBERS,
        all(table.columns[x].is_whole for x in measured),
    )
    if name and has_files:
        return ("file", [name]) if are_few and are_whole else None
    if not measured or (are_few and plain(texts[0]) in TEXT_HEADERS):
        return "text", _texts(table, free, reading)
    if (are_few or are_whole) and not all(_REMARKS.fullmatch(plain(x)) for x in texts):
        raise InputError(
            f"{table.path} has texts under {texts[0]!r}, and numbers under {listed(measured, 3)}. "
            f"For the texts, give --text-column {texts[0]}. For the numbers, give --ignore-columns "
            f"{texts[0]}."
        )
    return None


def _text_columns(table: Table, free: dict[str, str], reading: Reading) -> list[str]:
    """Those with a usual header, or else sentences. Codes under `Ticket` are no texts."""
    sentences = [x for x in free if free[x] == "text"]
    words = [x for x in free if free[x] in {"text", "category", "id"} and _is_plain(table, x)]
    if not reading.is_legacy:
        words = [x for x in words if x not in table.declared]
        words = [x for x in words if not all(map(is_code, table.columns[x].sample))]
    by_name = sentences if reading.only_inputs and not reading.needs_texts else words
    usual = [x for x in by_name if plain(x) in TEXT_HEADERS]
    if reading.fitted("text"):  # Another takes its place only if there is no doubt which.
        usual = [x for x in free if x in usual or x in sentences]
    return usual or sentences or [x for x in words if free[x] == "id" and reading.needs_texts]


def _texts(table: Table, free: dict[str, str], reading: Reading) -> list[str]:
    """The one column of texts, after any subject that it has."""
    found = _text_columns(table, free, reading)
    is_alone = len(table.headers) <= 1 + reading.needs_labels
    found = found or _all_plain(table, [x for x in free if is_alone or plain(x) == "text"])
    titles = [x for x in free if plain(x) in _TITLES and free[x] in {"text", "id"}]
    bodies = [x for x in found if x not in titles]
    is_mail = len(bodies) == 1 and plain(bodies[0]) in _BODIES
    if is_mail and not (reading.is_legacy or reading.schema):
        return [x for x in titles if not all(map(is_code, table.columns[x].sample))] + bodies
    if len(found) != 1:
        raise InputError(
            f"{table.path} has {'several columns' if found else 'no column'} of texts, among "
            f"{listed(found or table.headers)}. Name one with --text-column, or several, as in a,b."
        )
    return found


def feature_columns(
    table: Table, features: tuple[str, ...], *, may_lack: bool = False
) -> list[tuple[str, str | None]]:
    """Each feature's header and, if it is one category such as `colour=red`, that category."""
    if not table.has_header and len(table.columns) == len(features):
        return [(header, None) for header in table.headers]
    own = {*features}
    similar = {plain(x): x for x in reversed(table.headers) if x not in own}

    def header_of(name: str) -> str | None:
        return name if name in table.columns else similar.get(plain(name))

    def place(feature: str) -> tuple[str, str | None] | None:
        # Earlier releases called the second of `T` and `t` by the name `t_1`.
        twin = feature.removesuffix("_1")
        if header := header_of(feature):
            return header, None
        if twin in table.columns and header_named(twin, list(features)) not in {None, twin}:
            return twin, None
        cuts = (x.start() for x in re.finditer("=", feature))
        return next(((x, feature[n + 1 :]) for n in cuts if (x := header_of(feature[:n]))), None)

    found = {feature: place(feature) for feature in features}
    if (lacking := [x.partition("=")[0] for x in features if not found[x]]) and not may_lack:
        has = f"It has {listed(table.headers)}." if table.has_header else "Add a header."
        raise InputError(
            f"{table.path} lacks the columns {listed(dict.fromkeys(lacking))}, which the other "
            f"examples have. {has}"
        )
    return [] if lacking else [x for x in found.values() if x]


def _holds_parts(table: Table, header: str) -> bool:
    return all(map(part_named, texts := table.columns[header].sample)) and bool(texts)


def _is_plain(table: Table, header: str) -> bool:
    column = table.columns[header]
    return column.type not in {"nested", "image"} and not hasattr(column.cells.type, "value_type")

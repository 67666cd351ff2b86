"""Reads a classifier's examples, and tells how they were drawn: as a sample, or class by class."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import Coded, InputKind, class_name, class_names_from, class_sizes
from metalearn.data.memory import check_memory
from metalearn.data.readers.labelling import joined
from metalearn.errors import InputError
from metalearn.evaluation.balancing import EVEN_ENOUGH
from metalearn.evaluation.problems import (
    AnyProblem,
    BalancedClasses,
    ClassesAsTheyOccur,
    Regression,
)
from metalearn.text import listed

MOST_CLASSES = 5000
_BYTES_FOR_A_LOGIT, _BYTES_IF_UNEVEN = 4, 24
"""About a third of what a fit holds for each example and class. Offsets need all the logits."""


def read_examples(
    read: Callable[..., Dataset],
    support: Any,
    held_out: Any,
    min_class_size: int,
    *,
    equal_classes: bool,
) -> Dataset:
    """The support and then, as its test part, any rows to hold out.

    `read` takes a source and changes to how it is read. A row of a class that the support lacks, or
    that was left out of a sample, has the label −1: it is never fitted, and counts as a mistake.
    """
    examples = read(support)
    if held_out is not None:
        are_texts = InputKind.of(examples.inputs) is InputKind.TEXTS
        alike = {"schema": examples.schema, "features": examples.features, "needs_texts": are_texts}
        given = read(held_out, min_class_size=0, **alike)
        if given.parts is not None and "chosen" in given.parts:
            raise InputError(f"{given.name} is no whole random sample. Give it with --support.")
        if examples.targets is not None:  # Its one class is only named after the column.
            given = replace(given, class_names=examples.class_names)
        if not {*given.class_names} & {*examples.class_names}:
            raise InputError(
                f"--held-out has the classes {listed(given.class_names, 3)}, and --support has "
                f"{listed(examples.class_names, 3)}. Give labels with the same names."
            )
        parts = {"train": examples, "test": given}
        pieces = [replace(x, parts=np.full(len(x.labels), part)) for part, x in parts.items()]
        everything = joined(pieces, f"{examples.name} and {given.name}")
    elif min_class_size > 1 and not problem_of(examples, equal_classes=equal_classes).is_balanced:
        everything = replace(read(support, min_class_size=0), left_out=examples.left_out)
    else:
        return examples
    labels, names = Coded(everything.labels, everything.class_names).renamed(examples.class_names)
    return replace(everything, labels=labels, class_names=names)


def read_class_names(classes: str | os.PathLike[str] | Sequence[str]) -> tuple[str, ...]:
    """From a list, or from a file with one on each line."""
    if isinstance(classes, str | os.PathLike):
        try:
            classes = Path(classes).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, ValueError) as error:
            raise InputError(f"Can't read --classes as text in UTF-8: {error}.") from error
    if len(found := class_names_from(filter(class_name, classes), "--classes")) < 2:
        raise InputError(f"--classes needs two names or more, one on each line, and has {found}.")
    return found


def given_rows(examples: Dataset) -> np.ndarray | None:
    """The only rows that may be held out, if the others may have been chosen in any way."""
    if examples.parts is None or (is_test := examples.parts == "test").all():
        return None
    return is_test if is_test.any() or (examples.parts == "chosen").any() else None


def problem_of(examples: Dataset, *, equal_classes: bool, loss_cap: float = 0) -> AnyProblem:
    """Classes count equally if they are equal in size among the rows that may be held out."""
    if (targets := examples.targets) is not None:
        centre, scale = float(targets.mean()), float(targets.std()) or 1.0
        return Regression(centre=centre, scale=scale, cap=loss_cap)
    given, ways = given_rows(examples), len(examples.class_names)
    labels = examples.labels[given] if given is not None and given.any() else examples.labels
    are_equal = labels.min() >= 0 and np.ptp(np.bincount(labels, minlength=ways)) == 0
    return (BalancedClasses if equal_classes or are_equal else ClassesAsTheyOccur)(ways=ways)


def places(examples: Dataset) -> tuple[str, ...]:
    """Names by which a user can find each example, and that tell nobody else what it is."""
    if examples.row_numbers is not None:
        rows = [f"row {row}" for row in examples.row_numbers]
        if examples.sources is None:
            return tuple(rows)
        return tuple(map(", ".join, zip(examples.sources, rows, strict=True)))
    if not examples.files:
        return tuple(f"row {row}" for row in range(len(examples.labels)))
    counts = defaultdict[int, Any](lambda: itertools.count(1))
    names = examples.class_names
    return tuple(f"number {next(counts[x])} of {names[x]!r}" for x in examples.labels.tolist())


def pooled(examples: Dataset, declared: Sequence[str] = ()) -> Dataset:
    """The examples, if a classifier can be learned from them. A `declared` class needs none."""
    if examples.targets is not None:
        return examples
    sizes = class_sizes(examples)
    if len(sizes) < 2 or not all(size or name in declared for name, size in sizes.items()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    ways, count = len(examples.class_names), len(examples.labels)
    remedy = "Give fewer classes, or leave out the small ones with --min-class-size."
    if 2 * ways > count and all(re.fullmatch(r"[-+\d.,e]+", x) for x in examples.class_names):
        remedy = "Its label looks like a number to predict. For that, give --target-column."
    if ways > MOST_CLASSES:
        raise InputError(
            f"{examples.name} has {ways:,} classes, and the limit is {MOST_CLASSES:,}. {remedy}"
        )
    what = f"The scores of {count:,} examples in {ways:,} classes"
    is_uneven = max(sizes.values()) > EVEN_ENOUGH * min(sizes.values())
    each = _BYTES_IF_UNEVEN if is_uneven else _BYTES_FOR_A_LOGIT
    check_memory(each * ways * count, what, remedy)
    return examples

"""Looks for signs that a user's examples are not new, independent draws."""

import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import example_fingerprints
from metalearn.evaluation import NoCertificateError

_MOST_REPEATS = 0.02
"""Real collections hold a few duplicates. Above this share of a class, there is no certificate."""
_KNOWN_SHARE = 0.5
"""A table's rows repeat by chance. A task is one that the run saw, if it saw more of its rows."""
_NAMED = 10


def check_new(
    examples: Dataset, seen: np.ndarray, *, by_chance: bool, where: str = "the run's training data"
) -> str:
    """Raises for examples that aren't new. It returns a caveat about repeats, if there are a few.

    Repeats are never left out: independent draws can repeat, and that would bias them.

    Args:
        examples: The examples that would be certified.
        seen: The fingerprints of the inputs that a run has used.
        by_chance: Whether independent inputs of this kind are often equal.
        where: What `seen` is of, in words.
    """
    return (_check_rows if by_chance else _check_examples)(examples, seen, where)


def count_seen(examples: Dataset, seen: np.ndarray, *, by_chance: bool) -> int:
    """How many were seen. Where rows repeat by chance, only a task that is mostly seen counts."""
    is_seen = np.isin(example_fingerprints(examples), seen)
    if by_chance and examples.tasks is not None:
        shares = np.bincount(examples.tasks, is_seen) / np.bincount(examples.tasks)
        is_seen &= shares[examples.tasks] > _KNOWN_SHARE
    return int(is_seen.sum())


def _check_examples(support: Dataset, seen: np.ndarray, where: str) -> str:
    hashes = example_fingerprints(support)
    if (rows := np.isin(hashes, seen)).any():
        raise NoCertificateError(
            f"Some examples were in {where}: {_describe(rows, support)}. "
            "Remove them, and adapt again."
        )
    _, firsts, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    originals = firsts[copy_of]
    repeats = originals != np.arange(len(hashes))
    # An input that is in two classes counts against both.
    repeats[originals[support.labels[originals] != support.labels]] = True
    if not repeats.any():
        return ""
    found = f"Some examples repeat others: {_describe(repeats, support)}."
    sizes, repeated = np.bincount(support.labels), np.bincount(support.labels, repeats)
    if (is_over := repeated > np.round(_MOST_REPEATS * sizes)).any():
        worst = is_over.argmax()
        raise NoCertificateError(
            f"{found} That is {repeated[worst]:.0f} of the {sizes[worst]} in class "
            f"{support.class_names[worst]!r}. Remove them if they are copies. If they repeat by "
            "chance, use `metalearn.certify_holdout`."
        )
    return f"{found} If they are copies, they aren't independent: remove them, and adapt again."


def _check_rows(support: Dataset, seen: np.ndarray, where: str) -> str:
    """A natural task's table, whose rows may repeat by chance."""
    if (rows := np.isin(example_fingerprints(support), seen)).mean() > _KNOWN_SHARE:
        raise NoCertificateError(
            f"Most of these rows were in {where}: {_describe(rows, support)}. "
            "Give a task that is new to it."
        )
    if not rows.any():
        return ""
    return (
        f"Some rows equal ones in {where}: {_describe(rows, support)}. "
        "Unless that is by chance, the bound is void."
    )


def _describe(rows: np.ndarray, support: Dataset) -> str:
    names = [support.files[row] if support.files else f"row {row}" for row in np.flatnonzero(rows)]
    shown = ", ".join(names[:_NAMED])
    return f"{shown} and {len(names) - _NAMED} more" if len(names) > _NAMED else shown

"""Looks for signs that examples are not new, independent draws. Every command asks here."""

import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import example_fingerprints, fingerprints, numbers_the_rows
from metalearn.evaluation import NoCertificateError
from metalearn.text import counted

IN_TIME_ORDER = (
    "Rows in time order aren't independent, so holding some out says nothing of later ones. After "
    "a run on other tasks with --order-column, --forecast gives a bound."
)

_NEGLIGIBLE = 0.002
"""Large collections hold a few duplicates. Below this share they only get a caveat."""
_MOST_REPEATS = 0.02
"""Otherwise, there is no certificate if the repeats are more than this share of a class."""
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
    if by_chance:
        caveats = [_check_seen_rows(examples, seen, where), _check_repeated_rows(examples)]
    else:
        caveats = [_check_seen(examples, seen, where), _check_repeats(examples)]
    return " ".join(filter(None, [*caveats, _row_numbers(examples)]))


def count_seen(examples: Dataset, seen: np.ndarray, *, by_chance: bool) -> int:
    """How many were seen. Where rows repeat by chance, only a task that is mostly seen counts."""
    if by_chance:
        return int(_in_known_tasks(examples, _seen_rows(examples, seen)).sum())
    return int(np.isin(example_fingerprints(examples), seen).sum())


def row_fingerprints(examples: Dataset) -> np.ndarray:
    """A hash of each of a table's rows. With its outcome, it is less often another's by chance."""
    outcomes = examples.labels if examples.targets is None else examples.targets
    return example_fingerprints(examples) ^ fingerprints(outcomes.astype("<f8"))


def _check_seen(examples: Dataset, seen: np.ndarray, where: str) -> str:
    if not (rows := np.isin(example_fingerprints(examples), seen)).any():
        return ""
    found = f"Some examples were in {where}: {_describe(rows, examples)}."
    if _balanced_share(rows, examples) < _NEGLIGIBLE:
        return found
    raise NoCertificateError(f"{found} That is {rows.sum():,} of {len(rows):,}. Remove them.")


def _check_repeats(examples: Dataset) -> str:
    originals, labels = _originals(example_fingerprints(examples)), examples.labels
    repeats = _outside_own_group(examples, originals)
    # An input that is in two classes counts against both.
    repeats[originals[repeats & (labels[originals] != labels)]] = True
    if not repeats.any():
        return ""
    found = f"Some examples repeat others: {_describe(repeats, examples)}."
    sizes, repeated = np.bincount(labels), np.bincount(labels, repeats)
    is_over = repeated > np.round(_MOST_REPEATS * sizes)
    if is_over.any() and _balanced_share(repeats, examples) >= _NEGLIGIBLE:
        worst = is_over.argmax()
        raise NoCertificateError(
            f"{found} That is {repeated[worst]:.0f} of the {sizes[worst]} in class "
            f"{examples.class_names[worst]!r}. Remove them if they are copies. If they repeat by "
            "chance, use `metalearn.certify_holdout`."
        )
    return f"{found} If they are copies, they aren't independent: remove them."


def _check_seen_rows(examples: Dataset, seen: np.ndarray, where: str) -> str:
    if (known := _in_known_tasks(examples, rows := _seen_rows(examples, seen))).any():
        raise NoCertificateError(
            f"Most of a task's rows were in {where}: {_describe(known, examples)}. That is "
            f"{known.sum():,} of {len(rows):,}. Give tasks that are new to it."
        )
    if not rows.any():
        return ""
    return (
        f"Some rows equal ones in {where}: {_describe(rows, examples)}. "
        "Unless that is by chance, the bound is void."
    )


def _check_repeated_rows(examples: Dataset) -> str:
    """Refuses a task in which many more rows are repeated than its columns would make likely."""
    outcomes = examples.labels if examples.targets is None else examples.targets
    tasks, table = _tasks(examples), np.column_stack([examples.inputs, outcomes])
    originals = _originals(fingerprints(table + 0.0) ^ fingerprints(tasks))  # −0 + 0 is 0.
    repeats = _outside_own_group(examples, originals)
    for task in np.unique(tasks[repeats]):
        distinct = np.unique(originals[tasks == task])
        repeated = len(np.unique(originals[own := repeats & (tasks == task)]))
        if repeated > max(
            2 + 3 * _repeats_expected(table[distinct]), _MOST_REPEATS * len(distinct)
        ):
            name = f"the task {examples.task_names[task]!r}" if tasks.any() else "the task"
            raise NoCertificateError(
                f"Some rows repeat others: {_describe(own, examples)}. Only {len(distinct):,} of "
                f"the {counted(np.sum(tasks == task), 'row')} of {name} differ, which is too few "
                "for chance. Remove the copies, such as those that a join has made."
            )
    if repeats.mean() <= _KNOWN_SHARE:
        return ""
    return "Most rows repeat others. Unless that is by chance, the bound is void."


def _repeats_expected(distinct: np.ndarray) -> float:
    """About how many pairs of so many rows would be equal by chance.

    Columns may depend on one another, as one-hot ones do, so only the three finest count.
    """
    counts = (np.unique(column, return_counts=True)[1] for column in distinct.T)
    ties = sorted(np.square(count / len(distinct)).sum() for count in counts)
    return len(distinct) ** 2 / 2 * float(np.prod(ties[:3]))


def _row_numbers(examples: Dataset) -> str:
    """A table's reader leaves such a column out, but an array must keep its width."""
    if examples.inputs.ndim != 2 or examples.features or examples.origins is not None:
        return ""
    whole = np.flatnonzero(examples.inputs[0] % 1 == 0)
    if not (found := [x for x in whole if numbers_the_rows(examples.inputs[:, x])]):
        return ""
    return f"Column {found[0]} counts the rows. Unless it is a measurement, the bound is void."


def _seen_rows(examples: Dataset, seen: np.ndarray) -> np.ndarray:
    """A run may have kept the hashes of whole rows, or of their inputs alone."""
    return np.isin(row_fingerprints(examples), seen) | np.isin(example_fingerprints(examples), seen)


def _in_known_tasks(examples: Dataset, is_seen: np.ndarray) -> np.ndarray:
    tasks = _tasks(examples)
    return is_seen & (np.bincount(tasks, is_seen) > _KNOWN_SHARE * np.bincount(tasks))[tasks]


def _tasks(examples: Dataset) -> np.ndarray:
    return np.zeros(len(examples.labels), int) if examples.tasks is None else examples.tasks


def _originals(hashes: np.ndarray) -> np.ndarray:
    """For each row, the first one that is equal to it."""
    _, firsts, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[copy_of]


def _outside_own_group(examples: Dataset, originals: np.ndarray) -> np.ndarray:
    """The repeats, less those within one group, which is held out whole."""
    groups = np.arange(len(originals)) if examples.groups is None else examples.groups
    return groups[originals] != groups


def _balanced_share(rows: np.ndarray, examples: Dataset) -> float:
    sizes = np.bincount(examples.labels)
    return float((np.bincount(examples.labels, rows)[sizes > 0] / sizes[sizes > 0]).mean())


def _describe(rows: np.ndarray, support: Dataset) -> str:
    names = [support.files[row] if support.files else f"row {row}" for row in np.flatnonzero(rows)]
    shown = ", ".join(names[:_NAMED])
    return f"{shown} and {len(names) - _NAMED} more" if len(names) > _NAMED else shown

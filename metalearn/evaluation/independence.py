"""Looks for signs that examples are not new, independent draws. Every command asks here."""

from dataclasses import replace

import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import example_fingerprints, fingerprints, numbers_the_rows, were_seen
from metalearn.evaluation import NoCertificateError

IN_TIME_ORDER = (
    "Rows in time order aren't independent, so holding some out says nothing of later ones. After "
    "a run on other tasks with --order-column, --forecast gives a bound."
)

_NEGLIGIBLE = 0.002
"""Large collections hold a few duplicates. Below this share, a run's own get only a caveat."""
_MOST_REPEATS = 0.05
"""Real samples have a few repeats. There is no certificate if more than this share are copies."""
_FEW_SHARED = 0.1
"""Rows are grouped once this share of them have an id that another has too."""
_SHUFFLES, _ROWS_COMPARED = 10, 500
_KNOWN_SHARE = 0.5
"""A table's rows repeat by chance. A task is one that the run saw, if it saw more of its rows."""
_NAMED = 10


def grouped(examples: Dataset) -> Dataset:
    """Examples in no groups are put in those of an id that they share, or else of their tasks."""
    ids = examples.shared_ids
    if ids is None and len(examples.task_names) > 1:
        ids = np.array(examples.task_names)[examples.tasks]
    if ids is None or examples.groups is not None:
        return examples
    _, own, counts = np.unique(ids, return_inverse=True, return_counts=True)
    is_shared, is_test = (ids != "") & (counts[own] > 1), examples.parts == "test"
    # Only the rows that certify matter. The others may be anything.
    if (is_shared[is_test] if np.any(is_test) else is_shared).mean() < _FEW_SHARED:
        return examples
    alone = np.strings.add("row ", np.arange(len(ids)).astype(str))
    return replace(examples, groups=np.where(ids == "", alone, ids))


def check_new(
    examples: Dataset,
    seen: np.ndarray,
    *,
    by_chance: bool,
    where: str = "the run's training data",
    equal_classes: int = 0,
    independent_rows: bool = False,
    tested: np.ndarray | None = None,
) -> str:
    """Raises for examples that aren't new. It returns a caveat about repeats, if there are a few.

    Repeats are never left out: independent draws can repeat, and that would bias them.

    Args:
        examples: The examples that would be certified.
        seen: The fingerprints of the inputs that a run has used.
        by_chance: Whether independent inputs of this kind are often equal.
        where: What `seen` is of, in words.
        equal_classes: How many classes count equally in one promise. With 0, each row does.
        independent_rows: Whether the user vouches that no example is a copy of another.
        tested: Which rows certify, if the user chose them. The others may then be anything.
    """
    certified = examples if tested is None else examples.take(tested)
    if by_chance:
        caveats = [_check_seen_rows(certified, seen, where)]
    else:
        caveats = [_check_seen(certified, seen, where, by_class=equal_classes > 0)]
    if not independent_rows:
        tested = np.ones(len(examples.labels), bool) if tested is None else tested
        caveats.append(_check_repeats(examples, tested, equal_classes, by_chance=by_chance))
    return " ".join(filter(None, [*caveats, _row_numbers(examples)]))


def count_seen(examples: Dataset, seen: np.ndarray, *, by_chance: bool) -> int:
    """How many were seen. Where rows repeat by chance, only a task that is mostly seen counts."""
    if by_chance:
        return int(_in_known_tasks(examples, _seen_rows(examples, seen)).sum())
    return int(were_seen(examples, seen).sum())


def row_fingerprints(examples: Dataset) -> np.ndarray:
    """A hash of each of a table's rows. With its outcome, it is less often another's by chance."""
    outcomes = examples.labels if examples.targets is None else examples.targets
    return example_fingerprints(examples) ^ fingerprints(outcomes.astype("<f8"))


def _check_seen(examples: Dataset, seen: np.ndarray, where: str, *, by_class: bool) -> str:
    if not (rows := were_seen(examples, seen)).any():
        return ""
    found = f"Some examples were in {where}: {_describe(rows, examples)}."
    if (_balanced_share(rows, examples) if by_class else rows.mean()) < _NEGLIGIBLE:
        return found
    raise NoCertificateError(f"{found} That is {rows.sum():,} of {len(rows):,}. Remove them.")


def _check_repeats(examples: Dataset, tested: np.ndarray, ways: int, *, by_chance: bool) -> str:
    """Refuses a task in which too many tested rows repeat others, beyond what chance explains."""
    if by_chance:
        examples = replace(examples, inputs=examples.inputs + 0.0)  # −0 + 0 is 0.
    tasks, hashes = _tasks(examples), row_fingerprints(examples)
    if examples.other_cells is not None:
        hashes ^= examples.other_cells
    repeats = _repeats(hashes ^ fingerprints(tasks.astype("<i8")), examples.groups, tested)
    for task in np.unique(tasks[repeats]):
        own = tasks == task
        labels, weights = examples.labels[own], tested[own].astype(float)
        if ways:  # A run's promise is for each task, so the worst classes count.
            weights /= np.bincount(labels, weights).clip(min=1)[labels]
            worst = np.argsort(-np.bincount(labels, weights * repeats[own]))[:ways]
            weights[~np.isin(labels, worst)] = 0
        share = np.average(repeats[own], weights=weights)
        if share <= _MOST_REPEATS or (by_chance and _are_few(hashes[own], repeats[own], labels)):
            continue
        chance = _chance_repeats(examples.take(own), tested[own], weights) if by_chance else 0
        # Columns that depend on each other repeat somewhat more than shuffled ones do.
        if 1 - share < (1 - chance) * (1 - _MOST_REPEATS - chance / 2):
            of = f" of the task {examples.task_names[task]!r}" if tasks.any() else ""
            raise NoCertificateError(
                f"Some examples repeat others: {_describe(repeats & own, examples)}. That is "
                f"{repeats[own].sum():,} of the {tested[own].sum():,}{of}, which is too many "
                "for chance. Remove any copies, such as those from oversampling or a join. If they "
                "are separate cases that agree, give adapt --independent-rows."
            )
    if by_chance or not repeats.any():
        return ""
    return (
        f"Some examples repeat others: {_describe(repeats, examples)}. If they are copies, they "
        "aren't independent: remove them."
    )


def _are_few(hashes: np.ndarray, repeats: np.ndarray, labels: np.ndarray) -> bool:
    """Two repeats, or two usual rows among many others of their class, such as one of zeros."""
    others = ~repeats & np.isin(labels, labels[repeats])
    return bool(repeats.sum() <= 2 or (len({*hashes[repeats]}) <= 2 and others.sum() > 10))


def _chance_repeats(examples: Dataset, tested: np.ndarray, weights: np.ndarray) -> float:
    """The most rows that repeat, as a share, when each column is shuffled within the classes."""
    extras = [x for x in (examples.targets, examples.other_cells) if x is not None]
    columns = _free_columns(_coded_columns([*examples.inputs.T, *extras]))
    random, by_class, shares = np.random.default_rng(0), np.argsort(examples.labels), []
    for _ in range(_SHUFFLES):
        rows = examples.labels.astype(np.int64)  # Equal rows have equal numbers.
        for column in columns:
            shuffled = np.lexsort((random.random(len(rows)), examples.labels))
            rows[by_class] = rows[by_class] * len(rows) + column[shuffled]
            if (rows := np.unique_inverse(rows)[1]).max() == len(rows) - 1:
                break
        shares.append(np.average(_repeats(rows, examples.groups, tested), weights=weights))
    return float(max(shares))


def _free_columns(columns: np.ndarray) -> np.ndarray:
    """The columns less those that a category settles, as a town does its county."""
    rows, is_free = np.unique(columns.T[:_ROWS_COMPARED], axis=0), np.ones(len(columns), bool)
    for place, codes in enumerate(rows.T):
        _, firsts, own = np.unique(codes, return_index=True, return_inverse=True)
        if is_free[place] and 4 * len(firsts) <= len(rows):
            is_free &= (rows != rows[firsts[own]]).any(0)
            is_free[place] = True
    return columns[is_free]


def _coded_columns(table: list[np.ndarray]) -> np.ndarray:
    """Each column's values as numbers from 0. A run of one-hot columns is one column."""
    columns: list[np.ndarray] = []
    follows_binary = False
    for values in table:
        codes = np.unique(values, return_inverse=True)[1]
        is_binary = codes.max() <= 1
        if is_binary and follows_binary and not columns[-1][codes == 1].any():
            columns[-1][codes == 1] = columns[-1].max() + 1
        else:
            columns.append(codes)
        follows_binary = is_binary
    return np.array(columns)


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
    return np.isin(row_fingerprints(examples), seen) | were_seen(examples, seen)


def _in_known_tasks(examples: Dataset, is_seen: np.ndarray) -> np.ndarray:
    tasks = _tasks(examples)
    return is_seen & (np.bincount(tasks, is_seen) > _KNOWN_SHARE * np.bincount(tasks))[tasks]


def _tasks(examples: Dataset) -> np.ndarray:
    return np.zeros(len(examples.labels), int) if examples.tasks is None else examples.tasks


def _repeats(hashes: np.ndarray, groups: np.ndarray | None, tested: np.ndarray) -> np.ndarray:
    """The tested rows that equal an untested or an earlier one, unless it is of their own group."""
    order = np.argsort(tested, stable=True)
    distinct, firsts = np.unique(hashes[order], return_index=True)
    groups = np.arange(len(hashes)) if groups is None else groups
    return tested & (groups[order[firsts][np.searchsorted(distinct, hashes)]] != groups)


def _balanced_share(rows: np.ndarray, examples: Dataset) -> float:
    sizes = np.bincount(examples.labels)
    return float((np.bincount(examples.labels, rows)[sizes > 0] / sizes[sizes > 0]).mean())


def _describe(rows: np.ndarray, support: Dataset) -> str:
    names = [support.files[row] if support.files else f"row {row}" for row in np.flatnonzero(rows)]
    shown = ", ".join(names[:_NAMED])
    return f"{shown} and {len(names) - _NAMED} more" if len(names) > _NAMED else shown

"""Keeps a sample of a run's examples, and calibrates a forecast on it for one shape of task."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import bounds
from metalearn.data import Dataset, Encoder, NaturalTasks, Split
from metalearn.data.tasks.episodes import padded_rows
from metalearn.data.tasks.sized_episodes import SizedEpisodes, has_episodes
from metalearn.errors import InputError
from metalearn.evaluation import Calibration, NoForecastError
from metalearn.evaluation.forecast import calibrated
from metalearn.evaluation.likeness import LEAST_QUERIES
from metalearn.evaluation.problems import Problem
from metalearn.files import READ_ERRORS
from metalearn.learners import Learner
from metalearn.runs.components import with_names
from metalearn.runs.encode import encoded
from metalearn.runs.folder import POOLS, RunFolder
from metalearn.runs.plan import Plan, stream_key
from metalearn.runs.sources import Source
from metalearn.tasks import Examples, PyTree
from metalearn.training.progress import progress

BACKBONE_CAVEAT = (
    "If the backbone was pre-trained on the run's inputs, as it may be on a public benchmark's, "
    "the forecast is too low for inputs that it never saw."
)

_MOST_QUERIES, _WANTED_QUERIES = 60, 10
_MOST_ROWS, _MOST_BYTES = 256, 10**8
"""Of one class or natural task, and of all the examples before they are encoded."""
_MOST_GROUPS = {"train": 50, "val": 50, "test": 2000}


class Pools(NamedTuple):
    """Rows of the three parts.

    Attributes:
        inputs: What the learner reads.
        codes: Their codes, or None.
        targets: In natural tasks, what the learner is given. Episodes make their own.
        groups: Each row's class or natural task, numbered within its part.
        parts: Each row's part, as its place in a `Split`.
        seen: The fingerprints of all the run's examples, kept or not.
        related: Each row's group of related classes, as a number, if the run had such groups.
    """

    inputs: np.ndarray
    codes: np.ndarray | None
    targets: np.ndarray
    groups: np.ndarray
    parts: np.ndarray
    seen: np.ndarray
    related: np.ndarray | None = None

    def save(self, folder: RunFolder) -> None:
        """Replaces those in a run's folder."""
        arrays = {name: array for name, array in self._asdict().items() if array is not None}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        folder.write(POOLS, buffer.getvalue())

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        if not (path := folder.path / POOLS).is_file():
            if reason := folder.result().get("no_forecast"):
                raise InputError(f"{folder.path} has no forecast. {reason}")
            raise InputError(
                f"{folder.path} has kept nothing to forecast from. A forecast needs a run on a "
                "data set, scored on its test part. Give the run's command again, with "
                "--forecast."
            )
        try:
            arrays = folder.arrays(POOLS)
            return cls(codes=arrays.pop("codes", None), **arrays)
        except (TypeError, *READ_ERRORS) as error:
            raise InputError(f"{path} is damaged. Give the run's command again.") from error


def keep_pools(plan: Plan, source: Source, encoder: Encoder, devices: Sequence[Any]) -> Pools:
    """A seeded sample of each part's classes or natural tasks, and of the rows of each."""
    members, problem = source.record.members, source.record.problem(vars(plan.config))
    all_parts = [part for part in Split._fields if members[part]]
    # A backbone does far better on the examples that it was trained on than on any new ones.
    kept = [part for part in all_parts if part != "train" or not plan.config.train_backbone]
    datasets = {part: source.examples(part) for part in kept}
    groups = sum(min(len(members[part]), _MOST_GROUPS[part]) for part in datasets)
    affordable = _MOST_BYTES // (groups * datasets["test"].inputs[0].nbytes)
    most_rows = max(min(_MOST_ROWS, affordable), plan.shape("test").shots + _MOST_QUERIES)
    columns, related, sampled = [], [], []
    for part, dataset in datasets.items():
        key = jax.random.fold_in(_keys(plan)[0], place := Split._fields.index(part))
        # A class's rotations come after all the classes, and aren't independent of it.
        rows, own = _sample(key, dataset, len(members[part]), _MOST_GROUPS[part], most_rows)
        targets = problem.targets(dataset)[rows]
        sampled.append((dataset, rows))
        columns.append((dataset.inputs[rows], targets, own, np.full(len(rows), place, np.int8)))
        if dataset.groups is not None:
            related.append(np.unique(dataset.groups, return_inverse=True)[1][rows])
    inputs, targets, groups_of_rows, parts = map(np.concatenate, zip(*columns, strict=True))
    inputs, codes = jax.device_get(encoded(encoder, inputs, devices))
    if codes is not None:
        by_part = zip(sampled, np.split(codes, np.flatnonzero(np.diff(parts)) + 1), strict=True)
        codes = np.concatenate([with_names(plan, encoder, x, y, rows) for (x, rows), y in by_part])
    seen = np.unique(np.concatenate([source.fingerprints(part) for part in all_parts]))
    families = np.concatenate(related) if related else None
    return Pools(inputs, codes, targets, groups_of_rows, parts, seen, families)


def calibrate_for(
    plan: Plan,
    problem: Problem,
    learner: Learner,
    state: PyTree,
    pools: Pools,
    sizes: tuple[int, ...],
) -> Calibration:
    """Calibrates for a task whose classes have these sizes, or for a natural task of their sum.

    The sizes must have passed `check_sizes`.
    """
    config, (_, draw_key, key) = plan.config, _keys(plan)
    keys = dict(zip(Split._fields, jax.random.split(draw_key, 3), strict=True))
    make: Any = _episodes
    if not problem.is_balanced:
        least = _least_rows(plan)
        make = partial(_natural_tasks, least=least, in_order=bool(config.order_column))
    tasks = make(keys["test"], pools, "test", sizes, None)
    assert tasks is not None
    share = config.forecast_tasks // 2
    others = (make(keys[x], pools, x, sizes, share) for x in ("train", "val") if share)
    tuning = [(each, share) for each in others if each is not None]
    with progress("forecast", 0, tasks.count + share * len(tuning)) as show:
        listed = tasks, tasks.count
        return calibrated(key, learner, problem.loss, state, listed, tuning, show)


def classes_needed(problem: Problem, delta: float) -> dict[str, int]:
    """The entry for the test classes that a forecast at this δ takes, if tasks are episodes."""
    needed = bounds.tasks_needed(delta) * int(problem.ways)
    return {"classes_needed": needed} if problem.is_balanced else {}


def check_sizes(plan: Plan, pools: Pools, sizes: tuple[int, ...]) -> None:
    """Raises `NoForecastError` unless the test part has a task with classes of these sizes."""
    classes = _rows_by_group(pools, "test")
    held, related = np.array(list(map(len, classes))), _related(pools, classes)
    if not plan.problem_type.is_balanced:
        wanted, largest, spare, unit = sum(sizes), held.max(), _least_rows(plan), "rows"
    elif not has_episodes(related, len(sizes)):
        where = "" if pools.related is None else " in its largest group"
        raise NoForecastError(
            f"The run has {np.bincount(related).max()} test classes{where}, and a forecast for "
            f"this task needs at least {len(sizes)}. Give the run a --split with more, or leave "
            "out --forecast."
        )
    else:
        wanted, spare, unit = max(sizes), LEAST_QUERIES, "examples of a class"
        largest = max(x for x in set(held) if has_episodes(related[held >= x], len(sizes)))
    if wanted > (most := max(largest - spare, 0)):
        raise NoForecastError(
            f"The run's test part can calibrate for at most {most} {unit}, since it needs {spare} "
            "more to measure an error on. Give fewer, give the run more data, or leave out "
            "--forecast."
        )


def _least_rows(plan: Plan) -> int:
    """The fewest queries of a natural task. One row's squared error isn't 0 by luck."""
    return LEAST_QUERIES if plan.problem_type.has_classes else 1


def _related(pools: Pools, classes: list[np.ndarray]) -> np.ndarray:
    """Each class's group. With no groups, all are in one."""
    if pools.related is None:
        return np.zeros(len(classes), int)
    return pools.related[[rows[0] for rows in classes]]


def _keys(plan: Plan) -> Array:
    """The keys of the sample, of the tasks and of the fits."""
    return jax.random.split(stream_key(plan.config, "forecast"), 3)


def _sample(
    key: Array, dataset: Dataset, count: int, most_groups: int, most_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of some of the first `count` groups, in any time order, and the group of each."""
    random = np.random.RandomState(np.asarray(jax.random.bits(key, (2,), "uint32")))
    groups = dataset.labels if dataset.tasks is None else dataset.tasks
    chosen = random.permutation(count)[:most_groups]
    rows = [np.flatnonzero(groups == group) for group in chosen]
    if (times := dataset.order) is None:
        rows = [random.permutation(own)[:most_rows] for own in rows]
    else:
        rows = [own[np.argsort(times[own], kind="stable")][:most_rows] for own in rows]
    owners = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
    return np.concatenate(rows), owners


def _rows_by_group(pools: Pools, part: str) -> list[np.ndarray]:
    rows = np.flatnonzero(pools.parts == Split._fields.index(part))
    return np.split(rows, np.flatnonzero(np.diff(pools.groups[rows])) + 1)


def _episodes(
    key: Array, pools: Pools, part: str, sizes: tuple[int, ...], count: int | None
) -> SizedEpisodes | None:
    """A few small classes are left out, if they would leave all the others few queries."""

    def having(queries: int) -> list[np.ndarray]:
        return [rows for rows in _rows_by_group(pools, part) if len(rows) >= max(sizes) + queries]

    def are_enough(queries: int) -> bool:
        return has_episodes(_related(pools, having(queries)), len(sizes))

    if not are_enough(LEAST_QUERIES):
        return None
    spare = np.sort([len(rows) - max(sizes) for rows in having(LEAST_QUERIES)])
    wanted = int(np.clip(spare[0], min(_WANTED_QUERIES, spare[len(spare) // 2]), _MOST_QUERIES))
    classes = having(queries := next(filter(are_enough, range(wanted, 0, -1))))
    arrays: Any = padded_rows(classes), pools.inputs, pools.codes
    groups = None if pools.related is None else _related(pools, classes)
    return SizedEpisodes.of(key, *arrays, sizes=sizes, queries=queries, count=count, groups=groups)


def _natural_tasks(
    key: Array,
    pools: Pools,
    part: str,
    sizes: tuple[int, ...],
    count: int | None,
    *,
    least: int,
    in_order: bool,
) -> NaturalTasks | None:
    """A few small tasks are left out, if they would be scored on very few rows."""
    tasks = [rows for rows in _rows_by_group(pools, part) if len(rows) >= sum(sizes) + least]
    if not tasks:
        return None
    spare = np.array([len(rows) - sum(sizes) for rows in tasks])
    least = min(LEAST_QUERIES, int(np.median(spare)))
    tasks = [rows for rows, count in zip(tasks, spare, strict=True) if count >= least]
    everything: Any = pools.inputs, pools.targets, np.ones(len(pools.inputs), bool), pools.codes
    examples = Examples(*everything, num_classes=len(sizes)).take(
        jnp.asarray(np.concatenate(tasks))
    )
    owners = np.repeat(np.arange(len(tasks)), list(map(len, tasks)))
    order = np.arange(len(owners)) if in_order else None
    return NaturalTasks.of(key, examples, owners, shots=sum(sizes), order=order)

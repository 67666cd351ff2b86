"""Tries a user's learner on shapes alone, so that a slip in it costs no training."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from metalearn.errors import InputError
from metalearn.learners import Learner
from metalearn.runs.components import Components, build_learner
from metalearn.runs.methods import METHODS
from metalearn.runs.methods.method import tasks_per_step
from metalearn.runs.own_code import in_one_line
from metalearn.runs.settings import most_of
from metalearn.tasks import Examples, PyTree

_LOGGED_BY_THE_RUN = {"stage", "step", "crc32"}


def check_learner(shapes: Components) -> None:
    """Raises `InputError` unless all four functions work under `jit`, on the run's tasks."""
    learner = _tried("build", build_learner, plan := shapes.plan)
    state = _traced("init", partial(Components.first_state, learner=learner), shapes)
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(state)):
        raise InputError("The learner's state holds a key. Use the one that `step` is given.")
    train, test = (
        jax.eval_shape(partial(Components.zero_tasks, part=part, count=count), shapes)
        for part, count in (("train", tasks_per_step(plan.config)), ("test", 1))
    )
    if plan.method.meta_trains:
        _check_step(_traced("step", learner.step, jax.random.key(0), state, train), state)
    _check_predictions(learner, state, jax.eval_shape(_first, test.support))


def check_ways(trained: Components, state: PyTree, ways: int, count: int, but: str) -> None:
    """Raises `InputError` unless a trained learner takes this many classes. `but` says how many."""
    plan, config = trained.plan, trained.plan.config
    most = most_of(config.train_ways)
    if plan.method.fixes_ways and plan.problem_type.is_balanced and ways != most:
        free = ", ".join(name for name, method in METHODS.items() if not method.fixes_ways)
        raise InputError(
            f"This {config.method} run learned a head for {most} classes, but {but}. "
            f"Train with --ways {ways}, or with a method that takes any number: "
            f"{free}."
        )
    if "method" in plan.own:
        support = trained.example_shapes(ways=ways, count=count)
        try:
            _check_predictions(build_learner(plan), state, support)
        except InputError as error:
            raise InputError(
                f"{error} It was trained on {config.train_ways} classes, and {but}."
            ) from error


def _check_predictions(learner: Learner, state: PyTree, support: Examples) -> None:
    adapted = _traced("adapt", learner.adapt, jax.random.key(0), state, support)
    logits = _traced("predict", learner.predict, adapted, support.inputs)
    wanted = len(support.mask), support.num_classes
    if (found := getattr(logits, "shape", type(logits).__name__)) != wanted:
        raise InputError(
            f"For {wanted[0]} inputs of a task with {wanted[1]} classes, the learner's `predict` "
            f"must give logits of shape {wanted}, not {found}."
        )


def _check_step(stepped: Any, state: PyTree) -> None:
    info = stepped[1] if isinstance(stepped, tuple) and len(stepped) == 2 else None
    if not isinstance(info, dict) or any(getattr(x, "shape", None) != () for x in info.values()):
        raise InputError("The learner's `step` must give the new state and a dict of scalars.")
    if taken := _LOGGED_BY_THE_RUN & info.keys():
        raise InputError(f"The learner's `step` reports {min(taken)!r}. Give that another name.")
    before, after = (
        jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", each) for each in (state, stepped[0])
    )
    if jax.tree.flatten(before) != jax.tree.flatten(after):
        raise InputError(
            f"The learner's `step` must keep its state's form, but turns {before} into {after}."
        )


def _first(examples: Examples) -> Examples:
    return jax.tree.map(lambda leaf: leaf[0], examples)


def _traced(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    # The lambda lets a learner be unhashable, as a plain dataclass is.
    return _tried(name, jax.eval_shape, lambda *given: function(*given), *arguments)


def _tried(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise InputError(f"The learner's `{name}` failed: {in_one_line(error)}.") from error

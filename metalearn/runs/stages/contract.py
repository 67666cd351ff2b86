"""Tries a user's learner on shapes alone, so that a slip in it costs no training."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from metalearn.data.forms import Form
from metalearn.errors import InputError
from metalearn.learners import Learner
from metalearn.runs.importing import in_one_line
from metalearn.runs.methods import METHODS
from metalearn.runs.methods.common import tasks_per_step
from metalearn.runs.stages.parts import Stages, build_learner, first_state, zero_tasks
from metalearn.runs.stages.plan import Plan
from metalearn.tasks import Examples, PyTree

_LOGGED_BY_THE_RUN = {"stage", "step", "crc32"}


def check_learner(plan: Plan, stages: Stages, form: Form) -> None:
    """Raises `InputError` unless all four functions work under `jit`, on the run's tasks."""
    learner = _tried("build", build_learner, plan)
    state = _traced("init", partial(first_state, plan, learner, form=form), stages)
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(state)):
        raise InputError("The learner's state holds a key. Use the one that `step` is given.")
    train, test = (
        jax.eval_shape(partial(zero_tasks, plan, form=form, part=part, count=count), stages)
        for part, count in (("train", tasks_per_step(plan.config)), ("test", 1))
    )
    if plan.method.meta_trains:
        _check_step(_traced("step", learner.step, jax.random.key(0), state, train), state)
    _check_predictions(learner, state, jax.eval_shape(_first, test.support))


def check_ways(plan: Plan, state: PyTree, support: Examples, but: str) -> None:
    """Raises `InputError` unless a trained learner takes this many classes. `but` says how many."""
    config = plan.config
    if (
        plan.method.fixes_ways
        and not config.task_column
        and support.num_classes != config.train_ways
    ):
        free = ", ".join(name for name, method in METHODS.items() if not method.fixes_ways)
        raise InputError(
            f"This {config.method} run learned a head for {config.train_ways} classes, but {but}. "
            f"Train with --ways {support.num_classes}, or with a method that takes any number: "
            f"{free}."
        )
    if "method" in plan.own:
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

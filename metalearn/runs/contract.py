"""Traces a user's learner and trunk on shapes alone: to name a slip, and to notice a change."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
from jax import Array

from metalearn.encoders import ArrayEncoder
from metalearn.errors import InputError
from metalearn.learners import Learner
from metalearn.models.network import pretraining_features
from metalearn.runs.components import Components, build_learner
from metalearn.runs.methods import METHODS
from metalearn.runs.methods.method import tasks_per_step
from metalearn.runs.own_code import Description, differing, in_one_line, program
from metalearn.runs.plan import Plan
from metalearn.runs.settings import most_of, schema
from metalearn.tasks import Examples, PyTree, Task

_LOGGED_BY_THE_RUN = {"stage", "step", "crc32"}

logger = logging.getLogger(__name__)


def with_own_code_checked(plan: Plan, inputs: ArrayEncoder) -> Plan:
    """The plan, with the programs of any method or trunk of the user's among their descriptions."""
    if not plan.own:
        return plan
    try:
        shapes = Components.shapes(plan, inputs)
    except Exception as error:
        raise InputError(
            f"The trunk must map a batch of inputs of shape {inputs.shape} to one array of "
            f"features, but: {in_one_line(error)}."
        ) from error
    if "method" in plan.own:
        _check_learner(shapes)
    own = {role: plan.own[role] | _programs(role, shapes, to_train=True) for role in plan.own}
    return replace(plan, own=own)


def code_as_it_is(shapes: Components) -> dict[str, Description]:
    """The saved descriptions of a user's objects, with the programs that now predict."""
    own = shapes.plan.own
    return {role: own[role] | _programs(role, shapes, to_train=False) for role in own}


def warn_of_other_code(shapes: Components, where: object) -> bool:
    """Whether a user's code no longer predicts as it did when a folder was made."""
    now = code_as_it_is(shapes)
    changed = [role for role, saved in shapes.plan.own.items() if differing(now[role], saved)]
    for role in changed:
        logger.warning(
            "The %s's code, or a value that it reads, has changed since %s was made. What that "
            "says of its error is about the old code.",
            role,
            where,
        )
    return bool(changed)


def _programs(role: str, shapes: Components, *, to_train: bool) -> Description:
    key = jax.random.key(0)
    if role == "trunk":
        trunk, inputs = shapes.stages["trunk"], shapes.inputs.shapes(2)
        features = partial(pretraining_features, trunk.module)
        return program("predict", features, trunk.params, trunk.statistics, inputs, None, key)
    shapes = shapes.replace(plan=_as_trained(shapes.plan))
    learner, state = build_learner(shapes.plan), shapes.state_shapes()
    tasks = _task_shapes(shapes, "train")

    def predict(key: Array, state: PyTree, tasks: Task) -> Array:
        support = _first(tasks.support)
        return learner.predict(learner.adapt(key, state, support), support.inputs)

    def train(key: Array, shapes: Components, tasks: Task) -> PyTree:
        state = shapes.first_state(learner)
        return learner.step(key, state, tasks) if shapes.plan.method.meta_trains else state

    found = _tried("predict", program, "predict", predict, key, state, tasks)
    if to_train:
        found |= _tried("step", program, "train", train, key, shapes, tasks)
    return found


def _as_trained(plan: Plan) -> Plan:
    """With fixed values for the settings that may change without changing what a run learns."""
    config = plan.config
    fixed = asdict(schema.Guarantees()) | asdict(schema.Machine())
    fixed |= {"ways": config.train_ways, "shots": config.train_shots, "queries": 1, "test_tasks": 1}
    return plan.changed_to(**fixed, seed=0, steps=config.schedule_steps, validation_tasks=1)


def _task_shapes(shapes: Components, part: str) -> Task:
    count = tasks_per_step(shapes.plan.config) if part == "train" else 1
    return jax.eval_shape(partial(Components.zero_tasks, part=part, count=count), shapes)


def _check_learner(shapes: Components) -> None:
    """Raises `InputError` unless all four functions work under `jit`, on the run's tasks."""
    learner = _tried("build", build_learner, plan := shapes.plan)
    state = _traced("init", partial(Components.first_state, learner=learner), shapes)
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(state)):
        raise InputError("The learner's state holds a key. Use the one that `step` is given.")
    train, test = _task_shapes(shapes, "train"), _task_shapes(shapes, "test")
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

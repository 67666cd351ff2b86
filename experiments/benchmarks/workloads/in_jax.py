"""The workloads, through metalearn's public functions."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

import metalearn
from experiments.benchmarks.workloads import common
from experiments.benchmarks.workloads.common import Arrays, Job
from experiments.figure_7 import squared_probability_error
from metalearn import Examples, Task
from metalearn.learners import Adaptation, InnerLoop, Learner
from metalearn.models import Conv4
from metalearn.training import TaskMap, chunked, placed, sharded


def build(workload: str, version: str, *, exact: bool) -> Job:
    """`all_cores` makes a device of each core, as `--devices` does."""
    jax.config.update("jax_enable_x64", exact)
    jax.config.update("jax_num_cpu_devices", os.cpu_count() if version == "all_cores" else 1)
    make, chunk = _WORKLOADS[workload]
    map_tasks = sharded(jax.devices(), chunked(chunk)) if version == "all_cores" else chunked(chunk)
    return Job(make(common.inputs(workload, exact=exact), map_tasks, exact))


def _lml_step(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Callable[[], np.ndarray]:
    learner = metalearn.lml(
        Conv4(common.FILTERS),
        optax.adam(common.RATE),
        num_tasks=common.NUM_TASKS,
        task_penalty=common.TASK_PENALTY,
        hyper_penalty=common.HYPER_PENALTY,
        weight_std=0 if exact else common.WEIGHT_STD,
        hyper_std=0 if exact else common.WEIGHT_STD,
        map_tasks=map_tasks,
    )
    return _stepper(learner, arrays, map_tasks, steps=4 if exact else 1)


def _maml_step(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Callable[[], np.ndarray]:
    learner = metalearn.maml(
        Conv4(common.FILTERS),
        optax.adam(common.RATE),
        inner=InnerLoop(step_size=common.INNER_RATE, steps=common.INNER_STEPS),
        transductive=True,
        map_tasks=map_tasks,
    )
    return _stepper(learner, arrays, map_tasks, steps=2 if exact else 1)


def _frozen_tasks(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Callable[[], np.ndarray]:
    learner = metalearn.lml(
        None,
        optax.adam(common.RATE),
        num_tasks=1,
        task_penalty=common.TASK_PENALTY,
        weight_std=0 if exact else common.WEIGHT_STD,
        adaptation=Adaptation(steps=common.ADAPT_STEPS, optimizer=optax.adam(common.ADAPT_RATE)),
    )
    tasks, key = _tasks(arrays), jax.random.key(0)
    state = learner.init(key, tasks)._replace(posteriors=None, posterior_moments=None)
    mean = {"trunk": {}, "head": jnp.asarray(arrays["predictor"])}
    state = state._replace(shared=state.shared._replace(mean=mean))

    def query_loss(state: Any, task: Any) -> Array:
        adapted = learner.adapt(jax.random.fold_in(key, task.id), state, task.support)
        logits = learner.predict(adapted, task.query.inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, task.query.targets).mean()

    score = jax.jit(lambda state, tasks: map_tasks(Partial(query_loss, state))(tasks))
    state, tasks = placed(map_tasks, (state, tasks))
    return lambda: np.asarray(score(state, tasks))


def _noisy_runs(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Callable[[], np.ndarray]:
    learner = metalearn.noisy_fomaml(
        None,
        optax.sgd(1.0),
        inner=InnerLoop(
            step_size=common.RUN_INNER_RATE, steps=1, project=optax.projections.projection_l2_ball
        ),
        loss=squared_probability_error,
        head_bias=False,
        step_size=common.RUN_RATE,
        noise_std=1e-30 if exact else common.RUN_RATE,
        clip_norm=common.RUN_CLIP,
    )

    def run(one: Task) -> Array:
        tasks, key = one.replace(id=jnp.arange(4)), jax.random.fold_in(jax.random.key(0), one.id)
        state, _ = jax.lax.scan(
            lambda state, key: (learner.step(key, state, tasks)[0], None),
            learner.init(key, tasks),
            jax.random.split(key, common.RUN_STEPS),
        )
        sums = [state.information[name] for name in ("second_moment", "task_variance")]
        return jnp.append(state.weights["head"], 1e-5 * jnp.array(sums))

    run_all, runs = jax.jit(map_tasks(run)), placed(map_tasks, _tasks(arrays, num_classes=1))
    return lambda: np.asarray(run_all(runs))


_WORKLOADS = {
    "lml_step": (_lml_step, 1),
    "maml_step": (_maml_step, 1),
    "frozen_tasks": (_frozen_tasks, 25),
    "noisy_runs": (_noisy_runs, 500),
}


def _tasks(arrays: Arrays, num_classes: int = common.WAYS) -> Task:
    def examples(part: str, codes: np.ndarray | None = None) -> Examples:
        inputs, targets = arrays[f"{part}_x"], arrays[f"{part}_y"]
        mask = np.ones(targets.shape if num_classes > 1 else targets.shape[:-1], bool)
        leaves = jax.device_put((inputs, targets, mask, codes))
        return Examples(*leaves, num_classes=num_classes)

    query = examples("query") if "query_x" in arrays else None
    return Task(
        jnp.arange(len(arrays["support_x"])), examples("support", arrays.get("codes")), query
    )


def _stepper(
    learner: Learner, arrays: Arrays, map_tasks: TaskMap, *, steps: int
) -> Callable[[], np.ndarray]:
    """Gives the objective of each of its steps, which depends on all the updates before it."""
    key, tasks = jax.random.key(0), _tasks(arrays)
    ones = np.ones_like(arrays["kernel_0"][0, 0, 0])
    params: dict[str, Any] = {name: arrays[name] for name in arrays if name.startswith("kernel")}
    params |= {f"norm_{block}": {"scale": ones, "bias": 0 * ones} for block in range(4)}
    state, step = jax.jit(learner.init)(key, tasks, params), jax.jit(learner.step, donate_argnums=1)
    key, tasks = placed(map_tasks, (key, tasks))

    def advance() -> float:
        nonlocal state
        state, info = jax.block_until_ready(step(key, state, tasks))
        return float(info["objective"])

    return lambda: np.array([advance() for _ in range(steps)])

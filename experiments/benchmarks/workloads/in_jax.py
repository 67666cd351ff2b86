"""The workloads, through metalearn's public functions."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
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
from metalearn.backbones import load_backbone
from metalearn.learners import Adaptation, InnerLoop, Learner
from metalearn.models import Conv4, UnitLength, measure_features
from metalearn.training import TaskMap, chunked, default_devices, placed, sharded


def build(workload: str, version: str, *, exact: bool) -> Job:
    """`all_cores` has the devices and the chunks that the command line takes by default."""
    jax.config.update("jax_enable_x64", exact and workload != "backbone")
    devices = default_devices() if version == "all_cores" else jax.devices()[:1]
    make, chunk = _WORKLOADS[workload]
    map_tasks = sharded(devices, chunked(chunk)) if len(devices) > 1 else chunked(chunk)
    return Job(make(common.inputs(workload, exact=exact), map_tasks, exact))


def _jit(function: Callable[..., Any], map_tasks: TaskMap, **options: Any) -> Callable[..., Any]:
    """As `train` and a run's scoring compile it."""
    return jax.jit(function, compiler_options=getattr(map_tasks, "compiler_options", {}), **options)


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

    score = _jit(lambda state, tasks: map_tasks(Partial(query_loss, state))(tasks), map_tasks)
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

    run_all, runs = (
        _jit(map_tasks(run), map_tasks),
        placed(map_tasks, _tasks(arrays, num_classes=1)),
    )
    return lambda: np.asarray(run_all(runs))


def _pretraining_step(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Callable[[], np.ndarray]:
    trunk = UnitLength(Conv4(common.FILTERS))
    optimizer = optax.adamw(common.RATE, weight_decay=common.DECAY)

    def loss(params: Any, images: Array, labels: Array) -> Array:
        features = common.FEATURE_SCALE * measure_features(trunk, params["trunk"], images)[0]
        logits = features @ params["head"][:, :-1].T + params["head"][:, -1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @partial(_jit, map_tasks=map_tasks)
    def step(params: Any, moments: Any, groups: tuple[Array, Array]) -> tuple[Any, Any, Array]:
        results = map_tasks(Partial(jax.value_and_grad(loss), params))(*groups)
        value, gradient = jax.tree.map(lambda leaf: leaf.mean(0), results)
        updates, moments = optimizer.update(gradient, moments, params)
        return optax.apply_updates(params, updates), moments, value

    head = jnp.zeros((common.CLASSES, common.FEATURES + 1))
    params = {"trunk": {"trunk": _conv4_params(arrays)}, "head": head}
    groups = arrays["support_x"], arrays["support_y"]
    *state, groups = placed(map_tasks, jax.device_put((params, optimizer.init(params), groups)))

    def advance() -> float:
        state[0], state[1], value = jax.block_until_ready(step(*state, groups))
        return float(value)

    return lambda: np.array([advance() for _ in range(3 if exact else 1)])


def _backbone(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Callable[[], np.ndarray]:
    backbone = load_backbone(common.BACKBONE, image_size=common.BACKBONE_SIDE)

    def embed() -> np.ndarray:
        with tempfile.TemporaryDirectory() as empty:  # Cached features would cost nothing.
            os.environ["METALEARN_CACHE"] = empty
            return backbone.embed(arrays["photos"])

    return embed


_WORKLOADS = {
    "lml_step": (_lml_step, 1),
    "maml_step": (_maml_step, 1),
    "frozen_tasks": (_frozen_tasks, 1),
    "noisy_runs": (_noisy_runs, 500),
    "backbone": (_backbone, 1),
    "pretraining_step": (_pretraining_step, 1),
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


def _conv4_params(arrays: Arrays) -> dict[str, Any]:
    ones = np.ones_like(arrays["kernel_0"][0, 0, 0])
    kernels = {name: arrays[name] for name in arrays if name.startswith("kernel")}
    return kernels | {f"norm_{block}": {"scale": ones, "bias": 0 * ones} for block in range(4)}


def _stepper(
    learner: Learner, arrays: Arrays, map_tasks: TaskMap, *, steps: int
) -> Callable[[], np.ndarray]:
    """Gives the objective of each of its steps, which depends on all the updates before it."""
    key, tasks, params = jax.random.key(0), _tasks(arrays), _conv4_params(arrays)
    state = jax.jit(learner.init)(key, tasks, params)
    step = _jit(learner.step, map_tasks, donate_argnums=1)
    key, tasks = placed(map_tasks, (key, tasks))

    def advance() -> float:
        nonlocal state
        state, info = jax.block_until_ready(step(key, state, tasks))
        return float(info["objective"])

    return lambda: np.array([advance() for _ in range(steps)])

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
from metalearn import Examples, Task
from metalearn.learners import Adaptation, InnerLoop, Learner
from metalearn.models import Conv4, UnitLength, measure_features
from metalearn.training import TaskMap, chunked, default_devices, placed, sharded

Run = Callable[[], np.ndarray]


def build(workload: str, version: str, *, exact: bool) -> Job:
    """With the devices and the chunks that the command line takes by default."""
    jax.config.update("jax_enable_x64", exact and workload not in common.PRETRAINED)
    if exact:
        jax.config.update("jax_default_matmul_precision", "highest")
    devices, (make, chunk) = default_devices(), _WORKLOADS[workload]
    on_each = chunked(chunk) if devices[0].platform == "cpu" else jax.vmap
    map_tasks = sharded(devices, on_each) if len(devices) > 1 else on_each
    options = {} if version == "default" else {version: True}
    return Job(make(common.inputs(workload, exact=exact), map_tasks, exact, **options))


def _jit(function: Callable[..., Any], map_tasks: TaskMap, **options: Any) -> Callable[..., Any]:
    """As `train` and a run's scoring compile it."""
    return jax.jit(function, compiler_options=getattr(map_tasks, "compiler_options", {}), **options)


def _lml_step(arrays: Arrays, map_tasks: TaskMap, exact: bool, bfloat16: bool = False) -> Run:
    learner = metalearn.lml(
        Conv4(common.FILTERS, jnp.bfloat16 if bfloat16 else None),
        optax.adam(common.RATE),
        num_tasks=common.NUM_TASKS,
        task_penalty=common.TASK_PENALTY,
        hyper_penalty=common.HYPER_PENALTY,
        weight_std=0 if exact else common.WEIGHT_STD,
        hyper_std=0 if exact else common.WEIGHT_STD,
        map_tasks=map_tasks,
    )
    return _stepper(learner, arrays, map_tasks, steps=4 if exact else 1)


def _maml_step(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Run:
    learner = metalearn.maml(
        Conv4(common.FILTERS),
        optax.adam(common.RATE),
        inner=InnerLoop(step_size=common.INNER_RATE, steps=common.INNER_STEPS),
        transductive=True,
        map_tasks=map_tasks,
    )
    return _stepper(learner, arrays, map_tasks, steps=2 if exact else 1)


def _noisy_conv4(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Run:
    plain = metalearn.proto(Conv4(common.NOISY_FILTERS), optax.sgd(1.0), map_tasks=map_tasks)
    noise = 1e-30 if exact else common.NOISY_STD
    learner = metalearn.noisy(plain, noise_std=noise, clip_norm=common.NOISY_CLIP)
    return _stepper(learner, arrays, map_tasks, steps=3 if exact else 1)


def _frozen_tasks(arrays: Arrays, map_tasks: TaskMap, exact: bool, adam: bool = False) -> Run:
    """Gives each task's loss on its queries."""
    by_adam = Adaptation(steps=common.ADAPT_STEPS, optimizer=optax.adam(common.ADAPT_RATE))
    learner = metalearn.lml(
        None,
        optax.adam(common.RATE),
        num_tasks=1,
        task_penalty=common.TASK_PENALTY,
        weight_std=0 if exact else common.WEIGHT_STD,
        adaptation=by_adam if adam else Adaptation(),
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


def _noisy_runs(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Run:
    learner = metalearn.noisy_fomaml(
        None,
        optax.sgd(1.0),
        inner=InnerLoop(
            step_size=common.RUN_INNER_RATE, steps=1, project=optax.projections.projection_l2_ball
        ),
        loss=lambda logits, targets: jnp.square(jax.nn.sigmoid(logits) - targets),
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


def _pretraining_step(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Run:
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


def _backbone(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Run:
    from metalearn.backbones import load_backbone  # It needs more than the stack.

    backbone = load_backbone(common.BACKBONE, image_size=common.BACKBONE_SIDE)

    def embed() -> np.ndarray:
        with tempfile.TemporaryDirectory() as empty:  # Cached features would cost nothing.
            os.environ["METALEARN_CACHE"] = empty
            return backbone.embed(arrays["photos"])

    return embed


def _texts(arrays: Arrays, map_tasks: TaskMap, exact: bool, bfloat16: bool = False) -> Run:
    """Through a classifier, which caches nothing. The features are what is compared."""
    from metalearn import runs
    from metalearn.backbones import load_backbone

    texts = arrays["texts"].tolist()
    if exact:
        return lambda: load_backbone(common.MINILM, bfloat16=bfloat16).embed(texts)
    support = common.texts(40), ["a", "b"] * 20
    classifier = runs.adapt(support=support, certify=False, bfloat16=bfloat16)
    return lambda: classifier.predict(texts).probabilities


def _text_training(arrays: Arrays, map_tasks: TaskMap, exact: bool) -> Run:
    """A step of `--train-backbone`. What is compared is a loss and its slope, with no dropout."""
    from metalearn.backbones import load_backbone

    backbone, ways = load_backbone(common.MINILM), common.TEXT_WAYS
    tokens = backbone.trunk_inputs(arrays["texts"].tolist(), tokens=common.TEXT_TOKENS)[None]
    labels = np.arange(3 * ways)[None] % ways
    parts = {"support": slice(ways), "query": slice(ways, None)}
    arrays = {f"{part}_x": tokens[:, rows] for part, rows in parts.items()}
    tasks = _tasks(arrays | {f"{part}_y": labels[:, rows] for part, rows in parts.items()}, ways)
    trunk, key = backbone.last_blocks(length=common.TEXT_LENGTH), jax.random.key(0)
    learner = metalearn.proto(trunk, optax.adam(common.TEXT_RATE), map_tasks=chunked(1))
    state = learner.init(key, tasks)
    if not exact:
        return _advancing(
            _jit(learner.step, jax.vmap, donate_argnums=1), key, state, tasks, steps=1
        )
    update = jax.jit(partial(learner.task_update, key))
    task = jax.tree.map(lambda leaf: leaf[0], tasks)
    slope, loss = update(state.weights, task, statistics=state.statistics)
    return lambda: np.array([loss, optax.tree.norm(slope)])


_WORKLOADS: dict[str, tuple[Callable[..., Run], int]] = {
    "one_text": (_texts, 1),
    "many_texts": (_texts, 1),
    "text_training": (_text_training, 1),
    "noisy_conv4": (_noisy_conv4, 1),
    "solved_tasks": (_frozen_tasks, 1),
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


def _stepper(learner: Learner, arrays: Arrays, map_tasks: TaskMap, *, steps: int) -> Run:
    """Gives the objective of each of its steps, which depends on all the updates before it."""
    key, tasks, params = jax.random.key(0), _tasks(arrays), _conv4_params(arrays)
    state = jax.jit(learner.init)(key, tasks, params)
    step = _jit(learner.step, map_tasks, donate_argnums=1)
    key, tasks = placed(map_tasks, (key, tasks))
    return _advancing(step, key, state, tasks, steps=steps)


def _advancing(step: Callable[..., Any], key: Array, state: Any, tasks: Task, *, steps: int) -> Run:
    def advance() -> float:
        nonlocal state
        state, info = jax.block_until_ready(step(key, state, tasks))
        return float(info["objective"])

    return lambda: np.array([advance() for _ in range(steps)])

"""`--train-backbone`: meta-trains a backbone, below which the run is one on frozen features."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import TaskSource, class_pool
from metalearn.learners.interface import with_own_buffers
from metalearn.models.last_blocks import first_blocks
from metalearn.models.network import unbound
from metalearn.runs.components import Components, build_learner
from metalearn.runs.context import RunContext
from metalearn.runs.encode import encoded_tasks
from metalearn.runs.methods.on_backbones import OfLength
from metalearn.runs.plan import Plan, meta_keys, tasks_key
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.source import Source, Tasks
from metalearn.runs.train import Trained, first_episodes, take_steps
from metalearn.tasks import PyTree, TaskMap, named_leaves, placed
from metalearn.training.hosts import to_host
from metalearn.training.progress import progress

_TEXTS_KEPT_WHOLE = 0.95
"""In training every text costs as much as the longest, so the longest few are cut."""
_LEAST_ROWS = 32


def train_backbone(run: RunContext, components: Components, source: Source) -> Trained:
    """The state of the run's learner, on features. The source then gives the trained backbone's."""
    assert isinstance(source, Episodes)
    plan, config = run.plan, run.config
    map_tasks = run.in_chunks(config.chunk_size or 1, items=config.task_batch)
    state = placed(map_tasks, first_state(components, map_tasks))

    def on_features(state: PyTree, *, cache: bool) -> PyTree:
        source.embed_with(_pretrained(plan).with_params(backbone_params(state)), cache=cache)
        return placed(run.map_tasks, without_backbone(components, state))

    def to_validate(state: PyTree) -> tuple[PyTree, Tasks]:
        heads = on_features(state, cache=False)
        return heads, encoded_tasks(plan, source, components.encoder, {}, "val")

    done = (run.folder.checkpoints("meta").restore(state) or [0])[0]
    trainer = build_learner(plan, map_tasks, model=unbound(backbone_trunk(plan))[0])
    tasks = _training_tasks(plan, source, done)
    state, choice, _ = take_steps(run, "meta", trainer, tasks, state, to_validate)
    return Trained(on_features(state, cache=True), choice)


def backbone_trunk(plan: Plan) -> nn.Module:
    """The blocks that are trained, with their pre-trained weights."""
    blocks, length = plan.config.backbone_blocks or None, OfLength.for_run(plan.config).length
    return _pretrained(plan).last_blocks(blocks, length=length)


def first_state(components: Components, map_tasks: TaskMap = jax.vmap) -> PyTree:
    """The state of the learner that holds the backbone, before any step."""
    plan, backbone = components.plan, _pretrained(components.plan)
    module, variables = unbound(backbone_trunk(plan))
    side = backbone.image_size
    row: Any = np.zeros((1, side, side, 3), np.uint8) if side else np.zeros((1, 4), np.int32)
    if module.start:
        earlier = partial(first_blocks, backbone.module, stop=module.start)
        row = jax.eval_shape(earlier, backbone.variables, row)

    def init(key: Array, variables: PyTree) -> PyTree:
        tasks = components.zero_tasks("train", 1)
        inputs = jnp.zeros((*tasks.support.mask.shape, *row.shape[1:]), row.dtype)
        tasks = tasks.replace(support=tasks.support.replace(inputs=inputs), query=None)
        learner = build_learner(plan, map_tasks, model=module)
        return with_own_buffers(learner.init(key, tasks, variables))

    return jax.jit(init)(meta_keys(plan.config)[0], variables)


def backbone_params(state: PyTree) -> dict[str, np.ndarray]:
    """Those that such a state has learned, by their paths."""
    weights = state.weights if hasattr(state, "weights") else state.shared.mean
    return traverse_util.flatten_dict(to_host(weights["trunk"]), sep="/")


def without_backbone(components: Components, state: PyTree) -> PyTree:
    """The rest of such a state, for the same learner on features."""
    first, trained = components.first_state(build_learner(components.plan)), named_leaves(state)
    leaves = [trained.get(path, leaf) for path, leaf in named_leaves(first).items()]
    return jax.tree.unflatten(jax.tree.structure(first), to_host(leaves))


def _pretrained(plan: Plan) -> Backbone:
    assert plan.backbone is not None
    return plan.backbone


def _training_tasks(plan: Plan, source: Episodes, done: int) -> TaskSource:
    """Only the examples that the steps after `done` read go through the blocks that stay fixed."""
    config, backbone, examples = plan.config, _pretrained(plan), source.unembedded("train")
    pool, count = class_pool(examples), len(examples.labels)
    key, shape = tasks_key(config, "train"), plan.ranges("train")._asdict()
    tasks = TaskSource(key, pool, jnp.arange(count), **shape)
    drawn = first_episodes(tasks, max(config.steps, 1) * config.task_batch)
    rows = [np.ravel(x[done * config.task_batch :]) for x in (drawn.support, drawn.query)]

    # These rows keep every array's shape, and so its rounding, the same when a run resumes.
    rows.append(np.arange(min(count, _LEAST_ROWS)))
    tokens = None
    if not backbone.image_size:
        lengths = (backbone.trunk_inputs(examples.inputs) >= 0).sum(1)
        tokens = int(np.quantile(lengths, _TEXTS_KEPT_WHOLE, method="higher"))
        rows.append(lengths.argmax(keepdims=True))

    read = np.setdiff1d(np.concatenate(rows), -1)
    with progress("first blocks", 0, 1):
        blocks = config.backbone_blocks or None
        inputs = backbone.trunk_inputs(examples.inputs[read], blocks, tokens=tokens)
    places = np.minimum(np.searchsorted(read, pool.members), len(read) - 1)
    pool = pool.replace(members=np.where(pool.members < 0, -1, places))
    return tasks.replace(pool=pool, inputs=inputs)

"""The parts that a run trains, as its plan describes them. No data is needed to shape them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn import coding
from metalearn.data import Encoder, FrozenTrunk
from metalearn.data.encoder import MappedTrunk
from metalearn.data.forms import Form
from metalearn.evaluation import ChosenMetric
from metalearn.learners import GradientLearner, Learner, PacBayesLearner
from metalearn.learners.interface import owned
from metalearn.models import AutoEncoder, Metric, UnitLength, init_trunk
from metalearn.models.network import as_float, as_variables
from metalearn.models.tracing import reads_bytes
from metalearn.runs.settings import Config
from metalearn.runs.stages.plan import Plan, meta_keys
from metalearn.tasks import Examples, PyTree, Task, TaskMap

Stages = Mapping[str, Any]
"""What each of the encoder's stages ended with, or else only the shapes of that."""


class _AsFloats(struct.PyTreeNode):
    """Stands in for a frozen trunk, so that a user's own learner never meets raw bytes."""

    def __call__(self, images: Array) -> Array:
        return as_float(images)


def trunk_module(plan: Plan, *, training: bool = False) -> nn.Module:
    """The trunk. Outside training, a built-in one always computes in float32."""
    config = plan.config
    module = plan.trunk.build(config, jnp.bfloat16 if training and config.bfloat16 else None)
    return UnitLength(module) if config.unit_length else module


def starting_variables(plan: Plan) -> PyTree:
    """Any pre-trained variables, as `trunk_module` holds them."""
    variables = plan.trunk.variables
    if variables is None or not plan.config.unit_length:
        return variables
    return {collection: {"trunk": tree} for collection, tree in variables.items()}


def blank_stages(plan: Plan, form: Form) -> dict[str, Any]:
    """The shapes of each stage's result, in order, for inputs of this form."""
    config, inputs = plan.config, _blank_inputs(form, 2)

    def untrained(module: nn.Module, inputs: Array, variables: PyTree = None) -> FrozenTrunk:
        params, statistics = init_trunk(jax.random.key(0), module, inputs, variables)
        return FrozenTrunk.measured_on(module, params, inputs, statistics)

    trunk = partial(untrained, trunk_module(plan))
    stages = {"trunk": jax.eval_shape(trunk, inputs, starting_variables(plan))}
    if "metric" in plan.stages:
        features = jax.eval_shape(FrozenTrunk.__call__, stages["trunk"], inputs)
        matrix = jax.ShapeDtypeStruct(features.shape[1:] * 2, features.dtype)
        kinds = jnp.float32, jnp.int32, jnp.float32, jnp.float32
        numbers: Any = (jax.ShapeDtypeStruct((), kind) for kind in kinds)
        stages["metric"] = ChosenMetric(Metric(matrix), *numbers)  # type: ignore[arg-type]
    if "autoencoder" in plan.stages:
        module = AutoEncoder(side=inputs.shape[1], channels=inputs.shape[3])
        stages["autoencoder"] = jax.eval_shape(partial(untrained, module), inputs)
    if "anchors" in plan.stages:
        points = jax.eval_shape(FrozenTrunk.__call__, stages[config.embedding], inputs)
        stages["anchors"] = jax.ShapeDtypeStruct((config.anchors, points.shape[1]), points.dtype)
    return stages


def frozen_trunk(stages: Stages) -> FrozenTrunk | MappedTrunk:
    """The trunk, with the metric if there is one."""
    if "metric" in stages:
        return MappedTrunk(stages["trunk"], stages["metric"].metric)
    return stages["trunk"]


def assemble_encoder(plan: Plan, stages: Stages, form: Form) -> Encoder:
    """The encoder that the stages make up."""
    config = plan.config
    encoder = Encoder(
        trunk=_for_adapted_trunk(plan, form) if config.adapt_trunk else frozen_trunk(stages)
    )
    if "anchors" not in stages:
        return encoder
    codes_its_inputs = config.embedding == "trunk" and not config.adapt_trunk
    return encoder.replace(
        embedder=None if codes_its_inputs else stages[config.embedding],
        anchors=stages["anchors"],
        coder=_coder(config),
    )


def build_learner(plan: Plan, map_tasks: TaskMap = jax.vmap, *, training: bool = False) -> Learner:
    """The run's learner. The one for `training` has the same state, and may compute in bfloat16."""
    defaults = asdict(Config()) | dict(plan.method.defaults)
    unread = {name: defaults[name] for name in defaults.keys() - plan.settings_read}
    model = trunk_module(plan, training=training) if _adapts_trunk(plan) else None
    return plan.method.build(replace(plan.config, **unread), model, map_tasks)


def blank_examples(plan: Plan, stages: Stages, form: Form, *, ways: int, count: int) -> Examples:
    """The shapes of `count` encoded examples."""
    encoder = assemble_encoder(plan, stages, form)
    inputs, codes = jax.eval_shape(Encoder.__call__, encoder, _blank_inputs(form, count))
    targets, mask = (jax.ShapeDtypeStruct((count,), kind) for kind in (jnp.int32, bool))
    if plan.config.target_column:
        targets = jax.ShapeDtypeStruct((count, 1), jnp.float32)
    return jax.eval_shape(partial(Examples, num_classes=ways), inputs, targets, mask, codes)


def zero_tasks(plan: Plan, stages: Stages, form: Form, part: str, count: int) -> Task:
    """A batch of a part's tasks, whose inputs are all zero."""
    ways, shots, queries = plan.shape(part)

    def zeros(per_class: int) -> Examples:
        rows = per_class if plan.config.task_column else ways * per_class
        blank = blank_examples(plan, stages, form, ways=ways, count=rows)
        examples = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), blank)
        labels = (jnp.arange(rows, dtype=jnp.int32) * ways // rows).reshape(blank.targets.shape)
        return examples.replace(targets=examples.targets + labels, mask=~examples.mask)

    return Task(jnp.arange(count), zeros(shots), zeros(queries) if queries else None)


def first_state(plan: Plan, learner: Any, stages: Stages, form: Form) -> PyTree:
    """The learner's state before any step."""

    def init(key: Array, stages: Stages) -> PyTree:
        tasks, trunk = zero_tasks(plan, stages, form, "train", 1), stages["trunk"]
        if _adapts_trunk(plan):
            return owned(learner.init(key, tasks, as_variables(trunk.params, trunk.statistics)))
        can_leave_out = _takes(learner.init, key, tasks)
        return owned(learner.init(key, tasks) if can_leave_out else learner.init(key, tasks, None))

    return jax.jit(init)(meta_keys(plan.config)[0], stages)


def blank_state(plan: Plan, stages: Stages, form: Form) -> PyTree:
    """The shapes of the meta-learned state."""
    return jax.eval_shape(partial(first_state, plan, build_learner(plan), form=form), stages)


def _takes(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _adapts_trunk(plan: Plan) -> bool:
    return plan.config.adapt_trunk and not plan.trunk.is_empty


def _for_adapted_trunk(plan: Plan, form: Form) -> Any:
    """Our learners scale bytes themselves, which saves memory. So does some trunk of a user's."""
    if "method" not in plan.own or form["dtype"] != "uint8":
        return None
    if isinstance(build_learner(plan), PacBayesLearner | GradientLearner):
        return None
    init = partial(init_trunk, jax.random.key(0), trunk_module(plan))
    return (
        None if "trunk" in plan.own and reads_bytes(init, _blank_inputs(form, 2)) else _AsFloats()
    )


def _blank_inputs(form: Form, count: int) -> Any:
    return jax.ShapeDtypeStruct((count, *form["shape"]), form["dtype"])


def _coder(config: Config) -> Callable[[Array, Array], Array]:
    if config.coder == "closed-form":
        return partial(coding.closed_form_codes, locality=config.locality)
    non_negative = config.coder == "non-negative"
    return partial(coding.sparse_codes, locality=config.locality, non_negative=non_negative)

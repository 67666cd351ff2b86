"""The components that a run trains, as its plan describes them. Shaping them takes no data."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn import coding
from metalearn.data import Dataset, Encoder, FrozenTrunk
from metalearn.data.encoder import MappedTrunk
from metalearn.encoders import ArrayEncoder
from metalearn.evaluation.metric_choice import ChosenMetric
from metalearn.learners import GradientLearner, Learner, PacBayesLearner
from metalearn.learners.interface import with_own_buffers
from metalearn.models import Metric, UnitLength, init_trunk
from metalearn.models.autoencoders import AutoEncoder
from metalearn.models.network import Model, as_float, as_variables
from metalearn.models.tracing import reads_bytes
from metalearn.runs.methods.on_backbones import OfLength
from metalearn.runs.plan import Plan, meta_keys
from metalearn.runs.settings import Config
from metalearn.tasks import Examples, PyTree, Task, TaskMap


class Components(struct.PyTreeNode):
    """A plan with its frozen stages. Its encoder, its tasks' shapes and its state follow.

    Attributes:
        plan: What is run.
        inputs: The form of the inputs that the trunk reads.
        stages: What each of the encoder's stages ended with, or else only the shapes of that.
    """

    plan: Plan = struct.field(pytree_node=False)
    inputs: ArrayEncoder = struct.field(pytree_node=False)
    stages: dict[str, Any]

    @classmethod
    def shapes(cls, plan: Plan, inputs: ArrayEncoder) -> Self:
        """The components before any training. Their stages hold only shapes."""
        return cls(plan, inputs, _stage_shapes(plan, inputs.shapes(2)))

    @cached_property
    def encoder(self) -> Encoder:
        """The frozen maps in front of the learner."""
        config, stages = self.plan.config, self.stages
        trunk = self._before_adapted_trunk() if config.adapt_trunk else frozen_trunk(stages)
        if "anchors" not in stages:
            return Encoder(trunk)
        codes_its_inputs = config.embedding == "trunk" and not config.adapt_trunk
        embedder = None if codes_its_inputs else stages[config.embedding]
        return Encoder(trunk, embedder, stages["anchors"], _coder(config.coder, config.locality))

    def example_shapes(self, *, ways: int, count: int) -> Examples:
        """The shapes of `count` encoded examples."""
        inputs, codes = jax.eval_shape(Encoder.__call__, self.encoder, self.inputs.shapes(count))
        if self.plan.config.class_names and codes is not None:
            codes = jax.ShapeDtypeStruct((count, codes.shape[1] + inputs.shape[1]), codes.dtype)
        targets, mask = (jax.ShapeDtypeStruct((count,), kind) for kind in (jnp.int32, bool))
        if not self.plan.problem_type.has_classes:
            targets = jax.ShapeDtypeStruct((count, 1), jnp.float32)
        return jax.eval_shape(partial(Examples, num_classes=ways), inputs, targets, mask, codes)

    def zero_tasks(self, part: str, count: int) -> Task:
        """A batch of a part's tasks, whose inputs are all zero."""
        ways, shots, queries = self.plan.shape(part)

        def zeros(size: int) -> Examples:
            rows = ways * size if self.plan.problem_type.is_balanced else size
            shapes = self.example_shapes(ways=ways, count=rows)
            examples = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), shapes)
            labels = (jnp.arange(rows, dtype=jnp.int32) * ways // rows).reshape(
                shapes.targets.shape
            )
            examples = examples.replace(targets=examples.targets + labels, mask=~examples.mask)
            if self.plan.ranges(part).ways == ways:
                return examples
            return examples.replace(class_mask=jnp.ones((count, ways), bool))

        return Task(jnp.arange(count), zeros(shots), zeros(queries) if queries else None)

    def first_state(self, learner: Any) -> PyTree:
        """The learner's state before any step."""

        def init(key: Array, components: Components) -> PyTree:
            tasks, trunk = components.zero_tasks("train", 1), components.stages["trunk"]
            if _adapts_trunk(self.plan):
                return learner.init(key, tasks, as_variables(trunk.params, trunk.statistics))
            return learner.init(key, tasks)

        key = meta_keys(self.plan.config)[0]
        return jax.jit(lambda *given: with_own_buffers(init(*given)))(key, self)

    def state_shapes(self) -> PyTree:
        return jax.eval_shape(
            partial(Components.first_state, learner=build_learner(self.plan)), self
        )

    def _before_adapted_trunk(self) -> Any:
        """Our learners scale bytes themselves, which saves memory, and so do some users' trunks."""
        plan = self.plan
        if "method" not in plan.own or self.inputs.dtype != "uint8":
            return None
        if isinstance(build_learner(plan), PacBayesLearner | GradientLearner):
            return None
        init = partial(init_trunk, jax.random.key(0), trunk_module(plan))
        is_scaled = "trunk" in plan.own and reads_bytes(init, self.inputs.shapes(2))
        return None if is_scaled else _AsFloats()


class _AsFloats(struct.PyTreeNode):
    """Stands in for a frozen trunk, so that a user's own learner never meets raw bytes."""

    def __call__(self, images: Array) -> Array:
        return as_float(images)


def with_names(plan: Plan, encoder: Encoder, dataset: Dataset, codes: Any, rows: Any = ...) -> Any:
    """Some rows' codes, and then their classes' names' features if the prior reads those."""
    if codes is None or not plan.config.class_names:
        return codes
    assert plan.backbone is not None
    names, _ = jax.jit(Encoder.__call__)(encoder, plan.backbone.embed_names(dataset.class_names))
    return jnp.concatenate([codes, names[dataset.labels[rows]]], axis=1)


def trunk_module(plan: Plan, *, training: bool = False) -> nn.Module:
    """The trunk. Outside training, a built-in one always computes in float32."""
    config = plan.config
    if config.train_backbone:
        return OfLength.for_run(config)
    module = plan.trunk.build(config, jnp.bfloat16 if training and config.bfloat16 else None)
    return UnitLength(module) if config.unit_length else module


def starting_variables(plan: Plan) -> PyTree:
    """Any pre-trained variables, as `trunk_module` holds them."""
    variables = plan.trunk.variables
    if variables is None or not plan.config.unit_length:
        return variables
    return {collection: {"trunk": tree} for collection, tree in variables.items()}


def frozen_trunk(stages: Mapping[str, Any]) -> FrozenTrunk | MappedTrunk:
    """The trunk, with the metric if there is one."""
    if "metric" in stages:
        return MappedTrunk(stages["trunk"], stages["metric"].metric)
    return stages["trunk"]


def build_learner(
    plan: Plan, map_tasks: TaskMap = jax.vmap, *, training: bool = False, model: Model = None
) -> Learner:
    """The run's learner. The one for `training` has the same state, and may compute in bfloat16."""
    defaults = asdict(Config()) | dict(plan.method.defaults)
    unread = {name: defaults[name] for name in defaults.keys() - plan.settings_read}
    if _adapts_trunk(plan):
        model = trunk_module(plan, training=training)
    return plan.method.build(replace(plan.config, **unread), model, map_tasks)


def _stage_shapes(plan: Plan, inputs: Any) -> dict[str, Any]:
    """The shapes of each stage's result, in order, for a batch of inputs of this shape."""
    config = plan.config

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


def _adapts_trunk(plan: Plan) -> bool:
    return plan.config.adapt_trunk and not plan.trunk.is_empty


@cache
def _coder(name: str, locality: float) -> Callable[[Array, Array], Array]:
    """Equal settings give the very same function, or else `jit` would compile again."""
    if name == "closed-form":
        return partial(coding.closed_form_codes, locality=locality)
    return partial(coding.sparse_codes, locality=locality, non_negative=name == "non-negative")

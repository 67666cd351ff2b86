"""The parts that a run trains, as its settings describe them. No data is needed to shape them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from metalearn import coding
from metalearn.data import Encoder, FrozenTrunk
from metalearn.learners import Learner
from metalearn.models import MLP, AutoEncoder, Conv4, UnitLength
from metalearn.models.network import init_trunk
from metalearn.runs.config import Config
from metalearn.runs.methods import method_of
from metalearn.runs.stages import meta_keys, training_stages
from metalearn.tasks import Examples, PyTree, Task, TaskMap

Stages = Mapping[str, Any]
"""What each of the encoder's stages ended with, or else only the shapes of that."""


def blank_stages(config: Config, form: Mapping[str, Any]) -> dict[str, Any]:
    """The shapes of each stage's result, in order, for inputs of this form."""
    inputs, needed = _blank_inputs(form, 2), training_stages(config)

    def untrained(module: nn.Module, inputs: Array) -> FrozenTrunk:
        params, _ = init_trunk(jax.random.key(0), module, inputs)
        return FrozenTrunk.measured_on(module, params, inputs)

    stages = {"trunk": jax.eval_shape(partial(untrained, trunk_module(config)), inputs)}
    if "autoencoder" in needed:
        module = AutoEncoder(side=inputs.shape[1], channels=inputs.shape[3])
        stages["autoencoder"] = jax.eval_shape(partial(untrained, module), inputs)
    if "anchors" in needed:
        points = jax.eval_shape(FrozenTrunk.__call__, stages[config.embedding], inputs)
        stages["anchors"] = jax.ShapeDtypeStruct((config.anchors, points.shape[1]), points.dtype)
    return stages


def assemble_encoder(config: Config, stages: Stages) -> Encoder:
    """The encoder that the stages make up."""
    encoder = Encoder(trunk=None if config.adapt_trunk else stages["trunk"])
    if "anchors" not in stages:
        return encoder
    codes_its_inputs = config.embedding == "trunk" and not config.adapt_trunk
    return encoder.replace(
        embedder=None if codes_its_inputs else stages[config.embedding],
        anchors=stages["anchors"],
        coder=_coder(config),
    )


def build_learner(
    config: Config, map_tasks: TaskMap = jax.vmap, *, training: bool = False
) -> Learner:
    """The run's learner. The one for `training` has the same state, and may compute in bfloat16."""
    model = trunk_module(config, training=training) if config.adapt_trunk else None
    return method_of(config).build(config, model, map_tasks)


def blank_support(
    config: Config, stages: Stages, form: Mapping[str, Any], *, ways: int, count: int
) -> Examples:
    """The shapes of `count` encoded examples."""
    encoder = assemble_encoder(config, stages)
    inputs, codes = jax.eval_shape(Encoder.__call__, encoder, _blank_inputs(form, count))
    targets, mask = (jax.ShapeDtypeStruct((count,), kind) for kind in (jnp.int32, bool))
    return jax.eval_shape(partial(Examples, num_classes=ways), inputs, targets, mask, codes)


def first_state(
    config: Config, learner: Learner, stages: Stages, form: Mapping[str, Any]
) -> PyTree:
    """The learner's state before any step."""
    ways, shots = config.train_ways, config.train_shots
    support = blank_support(config, stages, form, ways=ways, count=ways * shots)
    tasks = jax.vmap(partial(Task, jnp.int32(0)))
    batch = jax.eval_shape(lambda one: tasks(jax.tree.map(lambda leaf: leaf[None], one)), support)
    key, _, _ = meta_keys(config)
    trunk_params = stages["trunk"].params if config.adapt_trunk else None
    return jax.jit(lambda key, params: learner.init(key, batch, params))(key, trunk_params)


def blank_state(config: Config, stages: Stages, form: Mapping[str, Any]) -> PyTree:
    """The shapes of the meta-learned state."""
    return jax.eval_shape(partial(first_state, config, build_learner(config), form=form), stages)


def _blank_inputs(form: Mapping[str, Any], count: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((count, *form["shape"]), form["dtype"])


def trunk_module(config: Config, *, training: bool = False) -> nn.Module:
    """The trunk. Outside training it always computes in float32."""
    dtype = jnp.bfloat16 if training and config.bfloat16 else None
    widths = (8 * config.filters, 4 * config.filters) if config.trunk == "mlp" else ()
    module = Conv4(config.filters, dtype) if config.trunk == "conv4" else MLP(widths, dtype=dtype)
    return UnitLength(module) if config.unit_length else module


def _coder(config: Config) -> Callable[[Array, Array], Array]:
    if config.coder == "closed-form":
        return partial(coding.closed_form_codes, locality=config.locality)
    non_negative = config.coder == "non-negative"
    return partial(coding.sparse_codes, locality=config.locality, non_negative=non_negative)

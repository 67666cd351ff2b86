"""ANIL, as a researcher would bring it: MAML whose inner loop moves only the head."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from metalearn import models, runs


@dataclass(frozen=True)
class Anil:
    model: Any
    optimizer: Any
    inner_lr: float
    map_tasks: Any = jax.vmap

    def init(self, key, example_tasks, trunk_params=None):
        inputs = example_tasks.support.inputs[0]
        params, statistics = models.init_trunk(key, self.model, inputs, trunk_params)
        return params, statistics, self.optimizer.init(params)

    def step(self, key, state, tasks):
        def loss(params, statistics, task):
            adapted = self.adapt(key, (params, statistics, None), task.support)
            return _loss(self.predict(adapted, task.query.inputs), task.query)

        params, statistics, moments = state
        per_task = self.map_tasks(Partial(jax.value_and_grad(loss), params, statistics))(tasks)
        value, slope = jax.tree.map(lambda leaf: leaf.mean(0), per_task)
        change, moments = self.optimizer.update(slope, moments)
        return (optax.apply_updates(params, change), statistics, moments), {"objective": value}

    def adapt(self, key, state, support):
        params, stored, _ = state
        features, statistics = models.measure_features(
            self.model, params, support.inputs, support.mask, statistics=stored
        )
        head = jnp.zeros((features.shape[1], support.num_classes))
        for _ in range(2):
            head -= self.inner_lr * jax.grad(lambda head: _loss(features @ head, support))(head)
        return params, statistics, head

    def predict(self, adapted, inputs):
        params, statistics, head = adapted
        return models.fixed_features(self.model, params, statistics, inputs) @ head


def _loss(logits, examples):
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, examples.targets)
    return examples.average(losses)


def build(config, model, map_tasks):
    return Anil(model, optax.adam(config.trunk_lr), config.inner_lr, map_tasks)


method = runs.Method(
    name="anil",
    build=build,
    reads=("trunk_lr", "inner_lr"),
    defaults={"adapt_trunk": True, "inner_lr": 1.0, "trunk_lr": 1e-3},
)

"""What a gradient-based meta-learner does within one task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.interface import Loss, mean_loss
from metalearn.models.network import fixed_features, init_trunk, linear_head, measure_features
from metalearn.tasks import Examples, PyTree


class Adapted(NamedTuple):
    """One task's weights, its support's statistics, and a metric method's support features."""

    weights: PyTree
    statistics: PyTree
    memory: PyTree = None


class BaseLearner(Protocol):
    """Learns one task from shared weights."""

    def init(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        """The first shared weights, from one task's shapes."""

    def fit(self, key: Array, weights: PyTree, support: Examples, *, training: bool) -> PyTree:
        """The task's own weights. `training` is False at meta-test."""

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        """All that `predict` needs."""

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        """The outputs. Only transductive normalisation reads the inputs' `mask`."""

    def score(self, adapted: Adapted, examples: Examples) -> Array:
        """The mean loss."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _OnTrunk(ABC):
    model: nn.Module | None
    loss: Loss
    transductive: bool

    @abstractmethod
    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array: ...

    def score(self, adapted: Adapted, examples: Examples) -> Array:
        return mean_loss(self.loss, self.predict(adapted, examples.inputs, examples.mask), examples)

    def _trunk(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        return (
            init_trunk(key, self.model, examples.inputs) if trunk_params is None else trunk_params
        )

    def _measure(self, weights: PyTree, examples: Examples) -> tuple[Array, PyTree]:
        return measure_features(self.model, weights["trunk"], examples.inputs, examples.mask)

    def _features(self, adapted: Adapted, inputs: Array, mask: Array | None) -> Array:
        if self.transductive:
            return measure_features(self.model, adapted.weights["trunk"], inputs, mask)[0]
        return fixed_features(self.model, adapted.weights["trunk"], adapted.statistics, inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class FineTuning(_OnTrunk):
    """Gradient descent on the trunk and on a linear head that starts at zero."""

    inner: InnerLoop
    head_bias: bool

    def init(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        weights = {"trunk": self._trunk(key, examples, trunk_params)}
        features, _ = jax.eval_shape(self._measure, weights, examples)
        return weights | {
            "head": jnp.zeros((examples.num_classes, features.shape[1] + self.head_bias))
        }

    def fit(self, key: Array, weights: PyTree, support: Examples, *, training: bool) -> PyTree:
        def loss(weights: PyTree) -> Array:
            return mean_loss(
                self.loss, self._outputs(weights, self._measure(weights, support)[0]), support
            )

        return self.inner.run(key, loss, weights, training=training)

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        return Adapted(weights, self._measure(weights, support)[1])

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        return self._outputs(adapted.weights, self._features(adapted, inputs, mask))

    def _outputs(self, weights: PyTree, features: Array) -> Array:
        head = weights["head"]
        return linear_head(head, features) if self.head_bias else features @ head.T


class Comparison(Protocol):
    """Logits for queries' features, from the support with features as its inputs."""

    def __call__(self, support: Examples, features: Array) -> Array: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricLearner(_OnTrunk):
    """Changes no weight: it keeps the support's features, and compares queries with them."""

    compare: Comparison

    def init(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        return {"trunk": self._trunk(key, examples, trunk_params)}

    def fit(self, key: Array, weights: PyTree, support: Examples, *, training: bool) -> PyTree:
        return weights

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        features, statistics = self._measure(weights, support)
        return Adapted(
            weights, statistics, support.replace(inputs=features, codes=None).zero_padding()
        )

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        return self.compare(adapted.memory, self._features(adapted, inputs, mask))

"""What a gradient-based meta-learner does within one task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.interface import Loss, mean_loss
from metalearn.models.network import Model, fixed_features, linear_head, measure_features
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
class OnTrunk(ABC):
    """A base learner with a Flax trunk. Its last two fields are set for one call at a time."""

    model: Model
    loss: Loss
    transductive: bool
    statistics: PyTree = None
    dropout_key: Array | None = None

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        return Adapted(weights, self._measure(weights, support, self._key("support"))[1])

    @abstractmethod
    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array: ...

    def score(self, adapted: Adapted, examples: Examples) -> Array:
        return mean_loss(self.loss, self.predict(adapted, examples.inputs, examples.mask), examples)

    def _measure(self, weights: PyTree, examples: Examples, dropout_key: Array | None) -> PyTree:
        return measure_features(
            self.model,
            weights["trunk"],
            examples.inputs,
            examples.mask,
            statistics=self.statistics,
            dropout_key=dropout_key,
        )

    def _features(self, adapted: Adapted, inputs: Array, mask: Array | None) -> Array:
        params, statistics, key = adapted.weights["trunk"], adapted.statistics, self._key("query")
        if self.transductive:
            return measure_features(
                self.model, params, inputs, mask, statistics=statistics, dropout_key=key
            )[0]
        return fixed_features(self.model, params, statistics, inputs, dropout_key=key)

    def _key(self, use: str) -> Array | None:
        if self.dropout_key is None:
            return None
        return jax.random.fold_in(self.dropout_key, ("fit", "support", "query").index(use))


@dataclass(frozen=True, eq=False, kw_only=True)
class FineTuning(OnTrunk):
    """Gradient descent on the trunk and on a linear head that starts at zero."""

    inner: InnerLoop
    head_bias: bool

    def init(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        weights = {"trunk": trunk_params}
        features, _ = jax.eval_shape(self._measure, weights, examples, None)
        weights["head"] = jnp.zeros((examples.num_classes, features.shape[1] + self.head_bias))
        if self.inner.learn_step_sizes:
            weights["step_factors"] = jax.tree.map(jnp.ones_like, weights)
        return weights

    def fit(self, key: Array, weights: PyTree, support: Examples, *, training: bool) -> PyTree:
        def loss(weights: PyTree, dropout_key: Array | None = None) -> Array:
            features, _ = self._measure(weights, support, dropout_key)
            return mean_loss(self.loss, self._outputs(weights, features), support)

        start = dict(weights)
        # A subclass of the inner loop needs this argument only if it learns its step sizes.
        more = {"factors": start.pop("step_factors")} if "step_factors" in start else {}
        return self.inner.run(
            key, loss, start, training=training, loss_key=self._key("fit"), **more
        )

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        return self._outputs(adapted.weights, self._features(adapted, inputs, mask))

    def _outputs(self, weights: PyTree, features: Array) -> Array:
        head = weights["head"]
        return linear_head(head, features) if self.head_bias else features @ head.T


class Comparison(Protocol):
    """Logits for queries' features, from the support with features as its inputs."""

    def __call__(self, support: Examples, features: Array) -> Array: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricLearner(OnTrunk):
    """Changes no weight: it keeps the support's features, and compares queries with them."""

    compare: Comparison

    def init(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        return {"trunk": trunk_params}

    def fit(self, key: Array, weights: PyTree, support: Examples, *, training: bool) -> PyTree:
        return weights

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        features, statistics = self._measure(weights, support, self._key("support"))
        return Adapted(
            weights, statistics, support.replace(inputs=features, codes=None).zero_padding()
        )

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        return self.compare(adapted.memory, self._features(adapted, inputs, mask))

"""What a gradient-based meta-learner does within one task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.learners.interface import Loss, mean_loss
from metalearn.models.network import Model, fixed_features, linear_head, measure_features
from metalearn.tasks import Examples, PyTree, mask_logits

Fit: TypeAlias = Callable[[PyTree, "InnerProblem"], PyTree]
"""From the shared weights to one task's own."""

Comparison: TypeAlias = Callable[[Examples, Array], Array]
"""From the support, with features as its inputs, and the queries' features to their logits."""


class Adapted(NamedTuple):
    """One task's weights, its support's statistics, and a metric method's support features."""

    weights: PyTree
    statistics: PyTree
    memory: PyTree = None
    class_mask: Array | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class OnTrunk(ABC):
    """Learns one task, on a Flax trunk. Its last two fields are set for one call at a time."""

    model: Model
    loss: Loss
    transductive: bool
    fit: Fit = lambda weights, problem: weights
    statistics: PyTree = None
    dropout_key: Array | None = None

    def init(self, examples: Examples, trunk_params: PyTree) -> PyTree:
        """The first shared weights, from one task's shapes."""
        return {"trunk": trunk_params}

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        """All that `predict` needs, from the task's own weights."""
        _, statistics = self.measure(weights["trunk"], support, self.key("support"))
        return Adapted(weights, statistics, class_mask=support.class_mask)

    @abstractmethod
    def outputs(self, adapted: Adapted, features: Array) -> Array: ...

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        """The outputs. Only transductive normalisation reads the inputs' `mask`."""
        params, statistics, key = adapted.weights["trunk"], adapted.statistics, self.key("query")
        if self.transductive:
            features, _ = measure_features(
                self.model, params, inputs, mask, statistics=statistics, dropout_key=key
            )
        else:
            features = fixed_features(self.model, params, statistics, inputs, dropout_key=key)
        return mask_logits(self.outputs(adapted, features), adapted.class_mask)

    def score(self, adapted: Adapted, examples: Examples) -> Array:
        return mean_loss(self.loss, self.predict(adapted, examples.inputs, examples.mask), examples)

    def measure(self, trunk: PyTree, examples: Examples, dropout_key: Array | None) -> PyTree:
        return measure_features(
            self.model,
            trunk,
            examples.inputs,
            examples.mask,
            statistics=self.statistics,
            dropout_key=dropout_key,
        )

    def key(self, use: str) -> Array | None:
        if self.dropout_key is None:
            return None
        return jax.random.fold_in(self.dropout_key, ("fit", "support", "query").index(use))


@dataclass(frozen=True, eq=False)
class InnerProblem:
    """One task, as a method's `fit` sees it.

    Weights are `{"trunk": Flax parameters, "head": [classes, features + 1]}`.

    Attributes:
        key: Seeds any noise within the task.
        support: The examples to learn from. Their padding is zeros.
        training: True for a training task, and False for a new one.
    """

    base: OnTrunk
    key: Array
    support: Examples
    training: bool

    def features(self, trunk: PyTree) -> Array:
        """The support's `[examples, features]`, under the trunk's parameters."""
        return self.base.measure(trunk, self.support, self.base.key("fit"))[0]

    def loss(
        self, weights: PyTree, dropout_key: Array | None = None, part: Examples | None = None
    ) -> Array:
        """The mean loss of the support, or of a `part` of it that is normalised as the whole is."""
        base, trunk = self.base, weights["trunk"]
        features, statistics = base.measure(trunk, self.support, dropout_key)
        if part is not None:
            features = fixed_features(
                base.model, trunk, statistics, part.inputs, dropout_key=dropout_key
            )
        outputs = base.outputs(Adapted(weights, statistics), features)
        return mean_loss(base.loss, outputs, part or self.support)

    def on_features(self, trunk: PyTree) -> Self:
        """The head's problem alone, on fixed features. Its weights have an empty `"trunk"`."""
        support = self.support.replace(inputs=self.features(trunk))
        return replace(self, base=replace(self.base, model=None), support=support)


@dataclass(frozen=True, eq=False, kw_only=True)
class FineTuning(OnTrunk):
    """Ends with a linear head on the trunk."""

    head_bias: bool
    first_head: Callable[[tuple[int, int]], PyTree]

    def init(self, examples: Examples, trunk_params: PyTree) -> PyTree:
        features, _ = jax.eval_shape(self.measure, trunk_params, examples, None)
        columns = features.shape[1] + (1 if self.head_bias else 0)
        weights = {"trunk": trunk_params, "head": self.first_head((examples.num_classes, columns))}
        if getattr(self.fit, "learn_step_sizes", False):
            weights["step_factors"] = jax.tree.map(jnp.ones_like, weights)
        return weights

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        if (ways := len(weights["head"])) != support.num_classes:
            raise ValueError(
                f"The learned head has {ways} classes, and this task has {support.num_classes}. "
                "Train with the most classes, and give smaller tasks a class_mask. Or use a method "
                "that serves any number, such as metalearn.proto_maml."
            )
        return super().freeze(weights, support)

    def outputs(self, adapted: Adapted, features: Array) -> Array:
        head = adapted.weights["head"]
        return linear_head(head, features) if self.head_bias else features @ head.T


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricLearner(OnTrunk):
    """Changes no weight: it keeps the support's features, and compares queries with them."""

    compare: Comparison

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        features, statistics = self.measure(weights["trunk"], support, self.key("support"))
        memory = support.replace(inputs=features, codes=None).zero_padding()
        return Adapted(weights, statistics, memory, support.class_mask)

    def outputs(self, adapted: Adapted, features: Array) -> Array:
        return self.compare(adapted.memory, features)

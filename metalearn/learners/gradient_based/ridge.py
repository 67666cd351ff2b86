"""Ridge regression toward learned weights: biased regularisation, solved exactly."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import Adapted, OnTrunk
from metalearn.learners.gradient_based.learner import GradientLearner, through_adaptation
from metalearn.learners.gradient_based.outer_rules import PlainRule
from metalearn.models.network import Model, linear_head
from metalearn.tasks import Examples, PyTree, TaskMap


def biased_ridge(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    strength: float = 1.0,
    learn_strength: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Ridge regression toward learned weights u: `biased_regularisation` in closed form.

    Each task's linear head minimises, on its support,

        mean (w·x − y)² + (λ/2)·‖w − u‖²

    Each x ends in a constant 1, and targets are `[examples, outputs]`. This is equation 1 of Jose
    and Simeone, *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*,
    for squared error. The learner's `adapt` solves it, and its `step` differentiates through the
    solution.

    Args:
        model: A Flax trunk, which is meta-learned and which no task changes. None reads the inputs.
        optimizer: The Optax optimiser that moves u, by the gradient of the squared error on each
            task's queries.
        strength: λ, how hard a task is pulled toward u.
        learn_strength: Whether λ is meta-learned too, from that start. The command line always
            learns it.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner with `init`, `step`, `adapt` and `predict`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> ones = np.ones((1, 1), "float32")  # One example: x = 1 and y = 1.
        >>> examples = metalearn.Examples(ones, ones, np.ones(1, bool), num_classes=1)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.biased_ridge(None, optax.adam(0.01), strength=4.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[2], state, examples)
        >>> round(learner.predict(adapted, ones).item(), 3)  # Halfway from u = 0 to the target.
        0.5
    """
    if not strength > 0:
        raise ValueError(f"strength must be positive, not {strength}.")
    base = _Ridge(
        model=model,
        loss=optax.squared_error,
        transductive=False,
        strength=strength,
        learn_strength=learn_strength,
    )
    return GradientLearner(
        base=base, update=through_adaptation, outer=PlainRule(optimizer), map_tasks=map_tasks
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Ridge(OnTrunk):
    strength: float
    learn_strength: bool

    def init(self, key: Array, examples: Examples, trunk_params: PyTree) -> PyTree:
        features, _ = jax.eval_shape(self._measure, {"trunk": trunk_params}, examples, None)
        head = {"bias": jnp.zeros((examples.num_classes, features.shape[1] + 1))}
        if self.learn_strength:
            head["log_strength"] = jnp.log(self.strength)
        return {"trunk": trunk_params, "head": head}

    def fit(self, key: Array, weights: PyTree, support: Examples, *, training: bool) -> PyTree:
        head, (features, _) = weights["head"], self._measure(weights, support, self._key("fit"))
        strength = jnp.exp(head["log_strength"]) if self.learn_strength else self.strength
        residuals = support.targets.reshape(len(features), -1) - linear_head(head["bias"], features)
        roots = jnp.sqrt(support.weights() / support.mask.sum().clip(min=1))[:, None]
        design = roots * jnp.column_stack([features, jnp.ones(len(features))])
        change = _ridge_solution(design, roots * residuals, strength / 2)
        return weights | {"head": head["bias"] + change.T}

    def freeze(self, weights: PyTree, support: Examples) -> Adapted:
        return Adapted(weights, self._measure(weights, support, self._key("support"))[1])

    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        return linear_head(adapted.weights["head"], self._features(adapted, inputs, mask))


@jax.default_matmul_precision("highest")
def _ridge_solution(design: Array, targets: Array, penalty: Array | float) -> Array:
    """Minimises ‖design·w − targets‖² + penalty·‖w‖², by the smaller of its two linear systems."""
    rows, columns = design.shape
    if rows < columns:
        return design.T @ jnp.linalg.solve(design @ design.T + penalty * jnp.eye(rows), targets)
    return jnp.linalg.solve(design.T @ design + penalty * jnp.eye(columns), design.T @ targets)

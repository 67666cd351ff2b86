"""Ridge regression toward learned weights: biased regularisation, solved exactly."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.learners.validity import require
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
    require(strength > 0, f"strength must be positive, not {strength}.")

    def first_head(shape: tuple[int, int]) -> PyTree:
        learned = {"log_strength": jnp.log(strength)} if learn_strength else {}
        return {"bias": jnp.zeros(shape), **learned}

    def fit(weights: PyTree, problem: InnerProblem) -> PyTree:
        head, features = weights["head"], problem.features(weights["trunk"])
        pull = jnp.exp(head["log_strength"]) if learn_strength else strength
        targets = problem.support.targets.reshape(len(features), -1)
        residuals = targets - linear_head(head["bias"], features)
        change = ridge_head(features, residuals, problem.support, pull / 2)
        return weights | {"head": head["bias"] + change}

    return gradient_learner(
        model, optimizer, fit, first_head=first_head, loss=optax.squared_error, map_tasks=map_tasks
    )


@jax.default_matmul_precision("highest")
def ridge_head(features: Array, targets: Array, support: Examples, penalty: Array | float) -> Array:
    """The `[outputs, features + 1]` head w that minimises mean ‖w·x − y‖² + penalty·‖w‖².

    Args:
        features: `[examples, features]`. Each x is one of these and then a constant 1.
        targets: `[examples, outputs]`.
        support: The examples, for their weights and their padding.
        penalty: Above zero.
    """
    roots = jnp.sqrt(support.weights() / support.mask.sum().clip(min=1))[:, None]
    design, targets = roots * jnp.column_stack([features, jnp.ones(len(features))]), roots * targets
    rows, columns = design.shape
    if rows < columns:  # Either linear system gives it, so solve the smaller.
        return jnp.linalg.solve(design @ design.T + penalty * jnp.eye(rows), targets).T @ design
    return jnp.linalg.solve(design.T @ design + penalty * jnp.eye(columns), design.T @ targets).T

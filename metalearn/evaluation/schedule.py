"""Learns a noisy learner's schedule, by descending on its training loss plus its bound."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import bounds
from metalearn.data import Environment
from metalearn.evaluation.gap import meta_train, task_loss, training_tasks
from metalearn.learners import GradientLearner
from metalearn.learners.gradient_based.noisy import noisy
from metalearn.learners.interface import Loss
from metalearn.learners.optimizers import descend
from metalearn.tasks import PyTree


class NoiseSchedule(NamedTuple):
    """`metalearn.noisy`'s γ, β and L: each one number, or an array with one for each step."""

    noise_std: Array
    step_size: Array
    clip_norm: Array

    def wrap(self, learner: GradientLearner) -> GradientLearner:
        """The noisy learner that follows this schedule. Any further steps repeat its last."""
        noise, size, limit = (partial(jnp.take, jnp.ravel(x), mode="clip") for x in self)
        return noisy(learner, noise_std=noise, step_size=size, clip_norm=limit)


def learn_schedule(
    key: Array,
    learner: GradientLearner,
    environment: Environment,
    start: NoiseSchedule,
    *,
    loss: Loss,
    num_tasks: int,
    steps: int,
    task_batch: int | None = None,
    loss_range: float = 1.0,
    iterations: int = 200,
    runs: int = 8,
) -> tuple[NoiseSchedule, Array]:
    """The schedule that minimises the training loss plus the bound on the gap.

    In expectation that sum is above the test loss. Each iteration meta-trains on new draws of the
    tasks, and differentiates through all the steps. A bound holds only for a schedule that has not
    seen its tasks, so train with the result on others: by another key, or from another set.

    `num_tasks`, `steps` and `task_batch` are those of each meta-training, as in `measure_gap`.

    Args:
        learner: A learner with no noise.
        environment: Draws the tasks that the schedule is learned on.
        start: The first schedule, above zero. A setting that is one number stays constant in time.
        loss: What is scored. It must be bounded and differentiable.
        loss_range: The width of the interval that `loss` lies in.
        iterations: The steps of Adam on the schedule's logarithms.
        runs: The meta-trainings that each of those averages over.

    Returns:
        The schedule, and each iteration's objective. With joint sets that leaves out the
            within-task term, which no schedule changes.
    """
    batch = task_batch or num_tasks
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, iterations))

    def objective(logs: NoiseSchedule, environment: Environment, key: Array) -> Array:
        task_key, *training_keys, score_key = jax.random.split(key, 5)
        trained = jax.tree.map(jnp.exp, logs).wrap(learner)
        draw = partial(training_tasks, task_key, environment, learner.joint)
        state, _, order = meta_train(training_keys, trained, draw, num_tasks, batch, steps)
        visited = order[: num_tasks // batch].ravel()
        score = partial(task_loss, learner=trained, state=state, loss=loss)
        losses = jax.vmap(score)(jax.random.split(score_key, len(visited)), task=draw(visited))
        bound = bounds.mi_bound(
            information=jnp.minimum(state.information["theorem_2"], state.information["lemma_4"]),
            num_tasks=len(visited),
            variance=loss_range**2 / 4,
        )
        return losses.mean() + bound.total

    @jax.jit
    def learn(logs: NoiseSchedule, environment: Environment) -> tuple[NoiseSchedule, Array]:
        def iteration(carry: PyTree, keys: Array) -> tuple[PyTree, Array]:
            each = jax.vmap(jax.value_and_grad(objective), (None, None, 0))
            value, slope = jax.tree.map(lambda x: x.mean(0), each(carry[0], environment, keys))
            return descend(optimizer, slope, *carry), value

        keys = jax.random.split(key, (iterations, runs))
        (logs, _), values = jax.lax.scan(iteration, (logs, optimizer.init(logs)), keys)
        return jax.tree.map(jnp.exp, logs), values

    return learn(NoiseSchedule(*(jnp.log(jnp.asarray(x, float)) for x in start)), environment)

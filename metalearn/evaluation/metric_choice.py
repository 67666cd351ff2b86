"""Learns a metric on the training classes, and keeps as much of it as helps validation classes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import extremes
from metalearn.evaluation.intervals import mean_interval
from metalearn.evaluation.predicting import accuracy
from metalearn.learners import learned_metric, metric_learner
from metalearn.learners.gradient_based.comparing import cosines_to_means
from metalearn.models import Metric

SHRINKAGES = (0.9, 0.8, 0.65, 0.5, 0.3)

_STEPS_BETWEEN_SCORES = 25
_EPISODES, _MOST_WAYS, _MOST_SHOTS = 4, 20, 5


class ChosenMetric(NamedTuple):
    """What `choose_metric` found."""

    metric: Metric
    shrinkage: Array
    steps: Array
    accuracy: Array
    plain_accuracy: Array


class _Candidate(NamedTuple):
    accuracies: np.ndarray
    metric: Metric
    shrinkage: float
    steps: int


@jax.default_matmul_precision("highest")
def choose_metric(
    key: Array,
    train: TaskSource,
    validation: TaskSource,
    *,
    shrinkages: Sequence[float] = SHRINKAGES,
    steps: int = 400,
    learning_rate: float = 3e-4,
    validation_tasks: int = 400,
    progress: Callable[[int], None] = lambda done: None,
) -> ChosenMetric:
    """Learns a map of frozen features, and keeps as much of it as helps validation classes.

    It picks a `Metric.whitening`, trains `learners.metric_learner` after that, and picks the step
    to stop at. It does nothing unless the best of these leads by more than the 95% interval of that
    lead.

    Args:
        train: The training classes, as centred features of unit length. Episodes of up to 20 ways
            and 5 shots are drawn from them, with this source's queries.
        validation: Tasks of other classes, in the shape that the metric is for.
        shrinkages: Those of `Metric.whitening` to try, besides 1.
        steps: The most steps to train for. 0 only whitens.
        validation_tasks: The number of tasks that each choice is scored on.

    Returns:
        The `metric`, with its `shrinkage` and `steps`, which are 1 and 0 if it does nothing. Its
            `accuracy` on the validation tasks is optimistic, as they made the choice.
            `plain_accuracy` is that with no metric.
    """
    train, validation = (x.replace(inputs=jnp.asarray(x.inputs[:])) for x in (train, validation))

    def scored(metric: Metric, shrinkage: float, steps: int) -> _Candidate:
        accuracies = _accuracies(metric, validation, jnp.arange(validation_tasks))
        return _Candidate(np.asarray(accuracies, np.float64), metric, shrinkage, steps)

    def merit(candidate: _Candidate) -> float:
        return np.nan_to_num(candidate.accuracies.mean())

    labels, places = np.nonzero((members := np.asarray(train.pool.members)) >= 0)
    features, classes = train.inputs[members[labels, places]], len(members)
    best = plain = scored(Metric(jnp.eye(features.shape[1], dtype=features.dtype)), 1.0, 0)
    for shrinkage in shrinkages:
        metric = _whitening(features, labels, classes=classes, shrinkage=shrinkage)
        best = max(best, scored(metric, shrinkage, 0), key=merit)

    whitened, learner = best, metric_learner(optax.adam(learning_rate))
    ways, shots = min(classes, _MOST_WAYS), min(extremes(train.shots)[1], _MOST_SHOTS)
    episodes = train.replace(inputs=best.metric(train.inputs), codes=None, ways=ways, shots=shots)
    init_key, step_key = jax.random.split(key)
    state = learner.init(init_key, jax.eval_shape(episodes.tasks, jnp.arange(1)))

    @jax.jit
    def step(state: optax.Params, episodes: TaskSource, number: int) -> optax.Params:
        tasks = episodes.tasks(number * _EPISODES + jnp.arange(_EPISODES))
        return learner.step(jax.random.fold_in(step_key, number), state, tasks)[0]

    for done in range(1, steps + 1):
        state = step(state, episodes, done)
        if done % _STEPS_BETWEEN_SCORES == 0 or done == steps:
            metric = whitened.metric.then(learned_metric(state))
            best = max(best, scored(metric, whitened.shrinkage, done), key=merit)
            progress(done)

    lead, margin = mean_interval(best.accuracies - plain.accuracies)
    best = best if lead > (margin or 0) else plain
    numbers = jnp.float32(best.shrinkage), jnp.int32(best.steps)
    return ChosenMetric(best.metric, *numbers, jnp.float32(merit(best)), jnp.float32(merit(plain)))


_whitening = jax.jit(Metric.whitening, static_argnames="classes")


@jax.jit
def _accuracies(metric: Metric, source: TaskSource, ids: Array) -> Array:
    mapped = source.replace(inputs=metric(source.inputs), codes=None)

    def score(task_id: Array) -> Array:
        task = mapped.task(task_id)
        assert task.query is not None
        return accuracy(cosines_to_means(task.support, task.query.inputs), task.query)

    return jax.lax.map(score, ids)

"""Changes to LML's prior predictor, each trained on queries and scored on validation classes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import Examples, Task, coding, data, runs, training
from metalearn.evaluation import accuracy
from metalearn.learners import PriorPredictor, query_trained_lml


class Attempt(NamedTuple):
    """What is added to G·V.

    Attributes:
        adaptation: Five gradient steps on the support, which training differentiates through.
        nearest_start: V starts where G·V is the class means' reconstruction from the anchors.
        class_means: The head that picks the nearest class mean, at a learned scale.
        covariance: A learned covariance, for those steps and for that distance.
        anchors: The anchors are learned too.
    """

    adaptation: bool = False
    nearest_start: bool = False
    class_means: bool = False
    covariance: bool = False
    anchors: bool = False


ATTEMPTS = {
    "G·V": Attempt(),
    "Through the adaptation": Attempt(adaptation=True),
    "Through the adaptation, V from the nearest mean": Attempt(adaptation=True, nearest_start=True),
    "The same, with a learned covariance": Attempt(True, True, covariance=True),
    "Class means": Attempt(class_means=True),
    "Class means, through the adaptation": Attempt(adaptation=True, class_means=True),
    "Class means, with a learned covariance": Attempt(class_means=True, covariance=True),
    "Class means, with learned anchors": Attempt(class_means=True, anchors=True),
}


def predictor(attempt: Attempt, anchors: Array, locality: float) -> PriorPredictor:
    """The attempt as a map from a support to a head. Its constants set relative learning rates."""
    width = anchors.shape[1]

    def init(key: Array, examples: Examples, shape: tuple[int, int]) -> Any:
        return {
            "V": jnp.pad(8.0 * attempt.nearest_start * anchors, [(0, 0), (0, 1)]),
            "anchors": jnp.zeros_like(anchors),
            "covariance": jnp.zeros((width, width)),
            "log_scale": jnp.log(12.0),
            "log_rate": jnp.log(0.6),
        }

    def predict(params: Any, examples: Examples, shape: tuple[int, int]) -> Array:
        features, codes = examples.inputs, examples.codes
        assert codes is not None
        if attempt.anchors:
            moved = anchors + 0.03 * params["anchors"]
            codes = coding.closed_form_codes(features, moved, locality=locality)
        root = jnp.eye(width) + 0.1 * attempt.covariance * params["covariance"]
        stretched = features @ root @ root.T if attempt.covariance else features
        head = examples.class_means(codes) @ params["V"]
        if attempt.class_means:
            means, rows = examples.class_means(features), examples.class_means(stretched)
            nearest = jnp.column_stack([rows, -0.5 * (rows * means).sum(-1)])
            head += jnp.exp(params["log_scale"]) * nearest
        for _ in range(5 * attempt.adaptation):
            logits = features @ head[:, :-1].T + head[:, -1]
            residuals = examples.memberships() - jax.nn.softmax(logits)
            head = head.at[:, :-1].add(jnp.exp(params["log_rate"]) * residuals.T @ stretched)
        return head

    return PriorPredictor(init, predict)


def validation_curves(
    run: Path, *, shots: int, queries: int, tasks: int, steps: tuple[int, ...]
) -> Iterator[tuple[str, dict[int, float]]]:
    """Each attempt's accuracy after each number of steps, on the encoder of a finished LML run."""
    trained = runs.load(run)
    config, anchors = trained.config, trained.encoder.anchors
    assert anchors is not None, f"{run} is not a run of LML."
    old = trained.tasks("train").replace(shots=shots, queries=config.queries)
    validation = trained.tasks("val").replace(shots=shots, queries=queries)
    new = jax.jit(data.TaskSource.tasks)(validation, jnp.arange(tasks))
    for name, attempt in ATTEMPTS.items():
        yield name, _curve(predictor(attempt, anchors, config.locality), old, new, steps)


def _curve(
    prior: PriorPredictor, old: data.TaskSource, new: Task, steps: tuple[int, ...]
) -> dict[int, float]:
    learner, key = query_trained_lml(optax.adam(0.01), prior_predictor=prior), jax.random.key(0)

    def sample(key: Array, number: Array, source: data.TaskSource) -> Task:
        return source.tasks(8 * number + jnp.arange(8))

    def score(state: Any, task: Any) -> Array:
        logits = learner.predict(learner.prior(state, task.support), task.query.inputs)
        return accuracy(logits, task.query)

    scores, state, curve = jax.jit(jax.vmap(score, (None, 0))), learner.init(key, new), {}
    for start, stop in zip((0, *steps), steps, strict=False):
        state = training.train(
            key, learner.step, state, sample=sample, data=old, start=start, steps=stop
        )
        curve[stop] = float(scores(state, new).mean())
    return curve

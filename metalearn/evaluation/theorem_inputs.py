"""Measures what the theorems of *Localized Meta-Learning* read of a trained state."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance
from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import support_of
from metalearn.errors import InputError
from metalearn.evaluation.gibbs import RIVALS, drawn_features, head_errors
from metalearn.evaluation.meta_test import clipped_loss
from metalearn.learners import PacBayesLearner, PacBayesState, task_keys
from metalearn.learners.pac_bayes.priors import required_codes
from metalearn.models.network import measure_features
from metalearn.tasks import Examples, PyTree, Task

_ROWS_FOR_A_DIAMETER = 500


class NoTheoremError(InputError):
    """Neither theorem is about this learner or these tasks. The message says why."""


class TheoremInputs(NamedTuple):
    """One task's part in a theorem. Its last fields are for LML, and have a row for each class."""

    zero_one_error: Any
    clipped_loss: Any
    sq_distance: Any
    class_counts: Any
    is_the_papers_prior: Any
    point_diameter: Any = None
    code_diameter: Any = None
    mean_code_sq_norms: Any = None
    reconstruction: Any = None
    locality: Any = None


@jax.default_matmul_precision("highest")
def measure_training_tasks(
    key: Array,
    learner: PacBayesLearner,
    state: PacBayesState,
    tasks: Task | TaskSource,
    anchors: Array | None,
    points: Task | TaskSource | None,
) -> TheoremInputs:
    """Each training task's inputs, from its stored posterior, along a leading axis."""
    predictor = state.shared.mean["head"]

    def measure(key: Array, index: Array, stored: PyTree) -> TheoremInputs:
        support = support_of(tasks, index).zero_padding()
        if not jnp.issubdtype(support.targets.dtype, jnp.integer):
            raise NoTheoremError("The theorems need a loss from 0 to 1, such as the 0-1 error.")
        if support.class_mask is not None:
            raise NoTheoremError("The theorems have one number of classes, and these tasks vary.")
        prior = learner.prior(state, support)
        _, statistics = measure_features(
            learner.model,
            stored.mean["trunk"],
            support.inputs,
            support.mask,
            statistics=prior.statistics,
        )
        posterior = prior.replace(mean=stored.mean, statistics=statistics)
        features = drawn_features(key, learner.model, posterior, support.inputs)
        errors = head_errors(posterior, features, support.targets, nodes=32, rivals=RIVALS)
        drawn = posterior.replace(mean=posterior.sample(key))
        mean_codes = None if anchors is None else support.class_means(required_codes(support))
        expected = predictor if mean_codes is None else mean_codes @ predictor
        head = prior.mean["head"]
        measured = TheoremInputs(
            zero_one_error=support.average(errors),
            clipped_loss=clipped_loss(learner.predict(drawn, support.inputs), support),
            sq_distance=sq_distance(posterior.mean, prior.mean),
            class_counts=support.memberships().sum(0),
            is_the_papers_prior=expected.shape == head.shape
            and jnp.allclose(expected, head, atol=1e-4),
        )
        if anchors is None or mean_codes is None:
            return measured
        coded = support if points is None else support_of(points, index).zero_padding()
        return measured._replace(
            mean_code_sq_norms=jnp.square(mean_codes).sum(-1),
            **_measure_coding(support.replace(inputs=coded.inputs), anchors),
        )

    ids = jnp.arange(len(state.posteriors.mean["head"]))
    return jax.lax.map(lambda task: measure(*task), (task_keys(key, ids)[1], ids, state.posteriors))


def steepest_slope(values: np.ndarray, anchors: np.ndarray) -> float:
    """Of the values between any two anchors."""
    rises, runs = _sq_distances(values), _sq_distances(anchors)
    apart = runs > 1e-12 * runs.max()
    return math.sqrt((rises[apart] / runs[apart]).max(initial=0))


def _measure_coding(points: Examples, anchors: Array) -> dict[str, Array]:
    codes = required_codes(points)
    if points.inputs.shape[1:] != anchors.shape[1:]:
        raise InputError(
            f"The anchors have width {anchors.shape[1]}, and the tasks' inputs have shape "
            f"{points.inputs.shape[1:]}. Give the points that were coded as `points`."
        )

    def terms(point: Array, code: Array) -> Array:
        found = bounds.coding_error(
            points=point[None], codes=code[None], anchors=anchors, lipschitz=1, smoothness=1
        ).terms
        return jnp.stack([found["reconstruction"], found["locality"]])

    reconstruction, locality = points.class_means(jax.vmap(terms)(points.inputs, codes)).T
    # The simplex has a known diameter. For other codes, the widest pair of a task has to do.
    in_simplex = (codes >= 0).all()
    few = points.compact(_ROWS_FOR_A_DIAMETER)
    of_codes = _diameter(required_codes(few), few.mask)
    return {
        "reconstruction": reconstruction,
        "locality": locality,
        "point_diameter": _diameter(few.inputs, few.mask),
        "code_diameter": jnp.where(in_simplex, math.sqrt(2), of_codes),
    }


def _diameter(rows: Array, mask: Array) -> Array:
    return jnp.sqrt(jnp.where(mask[:, None] & mask, _sq_distances(rows), 0).max())


def _sq_distances(rows: Any) -> Any:
    rows = rows - rows.mean(0)
    sq_norms = (rows * rows).sum(-1)
    return (sq_norms[:, None] + sq_norms - 2 * rows @ rows.T).clip(min=0)

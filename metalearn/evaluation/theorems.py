"""The values of the theorems of *Localized Meta-Learning* for a trained state.

None of them is a certificate: they read posteriors that were trained jointly.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance
from metalearn.compiling import QUICKLY, UNOPTIMISED
from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import support_of
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.gibbs import RIVALS, drawn_features, head_errors
from metalearn.evaluation.predicting import clipped_loss, predict_examples
from metalearn.learners import Learner, PacBayesLearner, PacBayesState
from metalearn.learners.interface import task_keys
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.learners.pac_bayes.priors import required_codes
from metalearn.models.network import measure_features
from metalearn.tasks import Breakdown, Examples, PyTree, Task
from metalearn.training import gathered

_STATUS = (
    "These are not certificates. The printed theorem has errors, and even the repaired one needs a "
    "fixed base learner, which joint training is not."
)
_OTHER_PRIOR = "The theorems are about one global prior, or about G·V alone, with its anchors."
_TERMS = ("empirical", "task_complexity", "environment_complexity")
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


def evaluate_theorems(
    key: Array,
    learner: Learner,
    state: PacBayesState,
    tasks: Task | TaskSource,
    *,
    anchors: Array | None = None,
    points: Task | TaskSource | None = None,
    delta: float = 0.05,
    tradeoff: float = 1.0,
    lipschitz: float | None = None,
    smoothness: float = 0.0,
) -> dict[str, Any]:
    """The value of the paper's theorem for a trained `ml_a` or `lml`. It is not a certificate.

    The paper is *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global
    Prior*. For `ml_a` this gives Theorem 1, by `bounds.ml_a_printed` and `bounds.ml_a_sound`. For
    `lml` it gives Theorem 2, by `bounds.lml_printed` and `bounds.lml_sound`, with Lemmas 1 and 2.

    The lemmas assume a smooth function φ, of which LML learns only the values V at the anchors. By
    default each constant is a lower limit on φ's, so the lemmas' values are too. That favours LML.

    Args:
        key: Seeds the draws of the weights, for the clipped loss and for an adapted trunk.
        state: The trained state, with the stored posteriors.
        tasks: The training tasks: a batch of all of them in order, or their source.
        anchors: LML's anchors, as `[anchors, width]`. ML-A needs none.
        points: The same tasks with the points that were coded as inputs, if their own aren't.
        tradeoff: Its c₁ and c₂, Catoni's constants: see `bounds.catoni_two_level`.
        lipschitz: α, the steepest slope of φ. By default that of V between two anchors.
        smoothness: β: φ strays from its tangent by at most β times the squared distance.

    Returns:
        The `theorems` entry of a run's result. `printed`, `as_in_proof` and `repaired` each have a
            `total` and its `terms` for the 0-1 error, and a `total_with_clipped_loss`.

    Raises:
        NoTheoremError: For another prior, for learned variances, or for regression.
    """
    if not ((offered := pac_bayes_of(learner)) and offered.stores_posteriors):
        raise NoTheoremError("The theorems read the posteriors that lml and ml-a store.")
    learner = offered
    if learner.learn_variances or not min(learner.weight_std, learner.hyper_std) > 0:
        raise NoTheoremError("The theorems need one fixed variance above zero for all weights.")
    if isinstance(tasks, Task) and len(tasks.id) != learner.num_tasks:
        raise InputError(f"Give all {learner.num_tasks} training tasks, not {len(tasks.id)}.")
    state = gathered(state)
    if getattr(predictor := state.shared.mean["head"], "ndim", None) != 2:
        raise NoTheoremError(_OTHER_PRIOR)
    if anchors is not None and len(anchors) != len(predictor):
        anchors = None
    effort = QUICKLY if learner.model is None else None
    measure = jax.jit(measure_training_tasks, static_argnums=1, compiler_options=effort)
    each = measure(key, learner, state, tasks, anchors, points)
    if not np.asarray(each.is_the_papers_prior).all():
        raise NoTheoremError(_OTHER_PRIOR)
    each, shared, centre, anchors = jax.tree.map(
        lambda leaf: np.asarray(leaf, np.float64), (each, state.shared, state.centre, anchors)
    )
    constants = {"delta": delta, "task_tradeoff": tradeoff, "environment_tradeoff": tradeoff}
    constants["weight_std"] = learner.weight_std
    with reporting_precision():
        hyper_sq_norm = float(jax.jit(sq_distance)(shared, centre))
        common = {"sq_distances": each.sq_distance, "hyper_sq_norm": hyper_sq_norm, **constants}
        if anchors is None:
            parts = _theorem_1(each, common, dim=optax.tree.size(shared))
        else:
            rows = shared.mean["head"]
            slope = steepest_slope(rows, anchors) if lipschitz is None else lipschitz
            common["hyper_std"] = learner.hyper_std
            parts = _theorem_2(each, common, shared.mean, lipschitz=slope, smoothness=smoothness)
    return {
        "status": _STATUS,
        "num_tasks": len(each.sq_distance),
        "zero_one_error": float(each.zero_one_error.mean()),
        "clipped_loss": float(each.clipped_loss.mean()),
        "mean_sq_distance": float(each.sq_distance.mean()),
        "hyper_sq_norm": hyper_sq_norm,
        **parts,
        "constants": constants | parts["constants"],
    }


def _theorem_1(each: TheoremInputs, common: dict[str, Any], *, dim: int) -> dict[str, Any]:
    common = common | {"num_samples": each.class_counts.sum(-1)}
    printed = partial(bounds.ml_a_printed, **common)
    repaired = partial(bounds.ml_a_sound, **common, dim=dim)
    return {"theorem": 1, **_three_forms(each, printed, repaired), "constants": {"dim": dim}}


def _theorem_2(
    each: TheoremInputs,
    common: dict[str, Any],
    shared: PyTree,
    *,
    lipschitz: float,
    smoothness: float,
) -> dict[str, Any]:
    predictor = shared["head"]
    counts, row_dim = each.class_counts.clip(min=1), predictor.shape[1]
    coding_errors = lipschitz * each.reconstruction + smoothness * each.locality
    lemma: dict[str, Any] = {"lipschitz": lipschitz, "diameter": float(each.point_diameter.max())}
    of_one_task = partial(bounds.prior_predictor_error, **lemma, delta=common["delta"])
    lemma_2 = jax.jit(jax.vmap(of_one_task), compiler_options=UNOPTIMISED)(
        class_counts=counts, coding_errors=coding_errors
    )
    common = common | {"class_counts": counts, "row_dim": row_dim}
    printed = partial(bounds.lml_printed, **common, **lemma, coding_errors=coding_errors)
    repair: dict[str, Any] = {
        "code_diameter": float(each.code_diameter.max()),
        "spectral_sq_norm": float(np.linalg.norm(predictor, 2) ** 2),
    }
    # The paper gives a trunk no prior. Ours is drawn, which adds to its expected distance.
    trunk_noise = optax.tree.size(shared["trunk"]) * common["hyper_std"] ** 2
    common = common | {"sq_distances": each.sq_distance + trunk_noise}
    repaired = partial(
        bounds.lml_sound, **common, **repair, mean_code_sq_norms=each.mean_code_sq_norms
    )
    assumed = {"smoothness": smoothness, "hyper_std": common["hyper_std"], "row_dim": row_dim}
    return {
        "theorem": 2,
        **_three_forms(each, printed, repaired),
        "lemma_1": {
            "coding_error": float(coding_errors.mean()),
            "reconstruction": float(each.reconstruction.mean()),
            "locality": float(each.locality.mean()),
        },
        "lemma_2": {"sq_prior_error": float(np.asarray(lemma_2.total).mean())},
        "constants": lemma | repair | assumed,
    }


def _three_forms(
    each: TheoremInputs, printed: Callable[..., Breakdown], repaired: Callable[..., Breakdown]
) -> dict[str, Any]:
    def values(form: Callable[..., Breakdown]) -> dict[str, Any]:
        both = jax.jit(jax.vmap(lambda errors: form(errors=errors)), compiler_options=UNOPTIMISED)
        found = jax.device_get(both(np.stack([each.zero_one_error, each.clipped_loss])))
        return {
            "total": float(found.total[0]),
            "terms": {name: float(found.terms[name][0]) for name in _TERMS},
            "total_with_clipped_loss": float(found.total[1]),
        }

    return {
        "printed": values(printed),
        "as_in_proof": values(partial(printed, as_in_proof=True)),
        "repaired": values(repaired),
    }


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
            clipped_loss=clipped_loss(predict_examples(learner, drawn, support), support),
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

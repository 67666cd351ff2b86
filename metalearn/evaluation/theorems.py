"""The values of the theorems of *Localized Meta-Learning* for a trained state.

None of them is a certificate: they read posteriors that were trained jointly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance
from metalearn.compiling import QUICKLY, UNOPTIMISED
from metalearn.data import TaskSource
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.theorem_inputs import (
    NoTheoremError,
    TheoremInputs,
    measure_training_tasks,
    steepest_slope,
)
from metalearn.learners import Learner, PacBayesState
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.tasks import Breakdown, PyTree, Task
from metalearn.training import gathered

_STATUS = (
    "These are not certificates. The printed theorem has errors, and even the repaired one needs a "
    "fixed base learner, which joint training is not."
)
_OTHER_PRIOR = "The theorems are about one global prior, or about G·V alone, with its anchors."
_TERMS = ("empirical", "task_complexity", "environment_complexity")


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
        learner: The learner that was trained.
        state: Its state, with the stored posteriors.
        tasks: The training tasks: a batch of all of them in order, or their source.
        anchors: LML's anchors, as `[anchors, width]`. ML-A needs none.
        points: The same tasks with the points that were coded as inputs, if their own aren't.
        delta: The δ in the theorem's formula.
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

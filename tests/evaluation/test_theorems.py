"""The theorems' values for a state, against the paper's equations written out in NumPy."""

import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import log_softmax

import metalearn
from metalearn.evaluation import NoTheoremError, evaluate_theorems
from metalearn.learners import lcc_prior
from metalearn.models import MLP
from tests.helpers import ANCHORS, cluster_tasks, randomised

KEY, TASKS, STD = jax.random.key(0), cluster_tasks(), 1e-3
N, M, K, DELTA = 4, 12, 3, 0.1
FACTOR = 1 / (1 - np.exp(-1))


def evaluated(factory, anchors=None, **options):
    learner = factory(None, optax.adam(0.1), num_tasks=N, weight_std=STD, hyper_std=2 * STD)
    state = learner.init(KEY, TASKS)
    state = state._replace(
        shared=randomised(state.shared), posteriors=randomised(state.posteriors, 2.0, seed=1)
    )
    found = evaluate_theorems(KEY, learner, state, TASKS, anchors=anchors, delta=DELTA, **options)
    return found, np.float64(state.shared.mean["head"]), np.float64(state.posteriors.mean["head"])


def test_theorem_1_is_equation_3_with_both_losses():
    found, prior, heads = evaluated(metalearn.ml_a, ANCHORS)
    inputs, targets = np.float64(TASKS.support.inputs), np.asarray(TASKS.support.targets)
    logits = inputs @ heads[..., :-1].swapaxes(1, 2) + heads[:, None, :, -1]
    error = (logits.argmax(-1) != targets).mean()
    clipped = np.minimum(-np.take_along_axis(log_softmax(logits, -1), targets[..., None], -1), 1)
    assert found["zero_one_error"] == pytest.approx(error, abs=1e-3)
    assert found["clipped_loss"] == pytest.approx(clipped.mean(), abs=1e-3)

    sq_norm, sq_distance = np.square(prior).sum(), np.square(heads - prior).sum((1, 2)).mean()
    in_task = (sq_norm + sq_distance) / 2 + 1 / 2 + np.log(2 * N / DELTA)
    assert found["printed"]["terms"] == pytest.approx(
        {
            "empirical": FACTOR**2 * found["zero_one_error"],
            "task_complexity": FACTOR**2 * in_task / (M * STD**2),
            "environment_complexity": FACTOR * (sq_norm / 2 + np.log(2 / DELTA)) / (N * STD**2),
        },
        rel=1e-5,
    )
    for form in (found["printed"], found["as_in_proof"], found["repaired"]):
        assert form["total"] == pytest.approx(sum(form["terms"].values()))
        more = FACTOR**2 * (found["clipped_loss"] - found["zero_one_error"])
        assert form["total_with_clipped_loss"] - form["total"] == pytest.approx(more, abs=1e-6)
    assert (found["theorem"], "not certificates" in found["status"]) == (1, True)


def test_theorem_2_is_equation_9_with_the_lemmas_and_their_constants():
    found, rows, heads = evaluated(metalearn.lml, ANCHORS, smoothness=0.5)
    points, codes = np.float64(TASKS.support.inputs), np.float64(TASKS.support.codes)
    means = np.eye(K)[TASKS.support.targets].swapaxes(1, 2) / (M / K)
    slope, diameter = (pdist(rows) / pdist(ANCHORS)).max(), max(pdist(x).max() for x in points)
    assumed = {"lipschitz": slope, "diameter": diameter, "smoothness": 0.5}
    assert {name: found["constants"][name] for name in assumed} == pytest.approx(assumed, rel=1e-4)

    coded = codes @ ANCHORS
    spread = np.stack([cdist(x, ANCHORS, "sqeuclidean") for x in coded]) * np.abs(codes)
    per_point = slope * np.linalg.norm(points - coded, axis=-1) + 0.5 * spread.sum(-1)
    lemma_1 = (means @ per_point[..., None])[..., 0]
    assert found["lemma_1"]["coding_error"] == pytest.approx(lemma_1.mean(), rel=1e-4)

    def lemma_2(log):
        return np.square(slope * diameter / 2 * (1 + np.sqrt(log / 2)) + lemma_1).sum(-1).mean()

    assert found["lemma_2"]["sq_prior_error"] == pytest.approx(lemma_2(np.log(K / DELTA)), rel=1e-4)
    sq_distance = np.square(heads - means @ codes @ rows).sum((1, 2)).mean()
    log = np.log(4 * N / DELTA)
    constants = lemma_2(log) / STD**2 + rows.shape[1] * K * 2**2 + log
    in_task = np.square(rows).sum() / (2 * (2 * STD) ** 2) + (sq_distance + constants) / STD**2
    assert found["mean_sq_distance"] == pytest.approx(sq_distance, rel=1e-4)
    assert found["printed"]["terms"]["task_complexity"] == pytest.approx(
        FACTOR**2 * in_task / M, rel=1e-4
    )


@pytest.mark.parametrize(
    ("learner", "anchors", "reason"),
    [
        (metalearn.scratch(None), None, "posteriors that lml and ml-a store"),
        (metalearn.ml_am(None, optax.adam(0.1), num_tasks=N), None, "one fixed variance"),
        (metalearn.lml(None, optax.adam(0.1), num_tasks=N), None, "with its anchors"),
        (
            metalearn.lml(
                None, optax.adam(0.1), num_tasks=N, prior_predictor=lcc_prior(class_means=True)
            ),
            ANCHORS,
            "G·V",
        ),
    ],
)
def test_other_learners_have_no_theorem(learner, anchors, reason):
    with pytest.raises(NoTheoremError, match=reason):
        evaluate_theorems(KEY, learner, jax.jit(learner.init)(KEY, TASKS), TASKS, anchors=anchors)


@pytest.mark.slow
def test_a_drawn_trunk_costs_the_repaired_theorem_2_its_noise():
    def repaired(model):
        learner = metalearn.lml(model, optax.adam(0.1), num_tasks=N)
        state = jax.jit(learner.init)(KEY, TASKS)
        found = evaluate_theorems(KEY, learner, state, TASKS, anchors=ANCHORS)
        return found["repaired"]["terms"]["task_complexity"]

    # The layer keeps the width, and its 20 weights each add σ_v²/σ_w² = 1 to a task's KL.
    assert repaired(MLP((4,))) - repaired(None) == pytest.approx(FACTOR**2 * 20 / M, rel=1e-4)


def test_equation_11_reads_the_mean_of_v_and_no_draw_of_it():
    def objective(hyper_std):
        learner = metalearn.lml(None, optax.adam(0.1), num_tasks=N, hyper_std=hyper_std)
        return jax.jit(learner.step)(KEY, learner.init(KEY, TASKS), TASKS)[1]["task_complexity"]

    assert objective(10.0) == 0

"""Batches of tasks that vary in ways and shots get what each task gets alone, with no padding."""

import jax
import numpy as np
import optax
import pytest
from sklearn.linear_model import RidgeCV

import metalearn
from metalearn import Examples, InputError, Task, data, evaluation, runs
from metalearn.evaluation.error_predictor import ErrorPredictor, support_statistics
from metalearn.learners import Adaptation, LogisticRegression
from metalearn.runs.plan import stream_key
from tests.helpers import TINY_RUN, pick, write_clusters

KEY = jax.random.key(0)
SIZES = [(0, 14, 0, 40, 14), (8, 8, 8, 8, 8), (9, 0, 9, 0, 0)]
# Adam would blow up the rounding in a gradient that is zero, as a balanced bias has.
SCRATCH = metalearn.scratch(
    None, weight_std=0, adaptation=Adaptation(steps=20, optimizer=optax.sgd(0.5))
)


def alone_and_padded(sizes, seed=0):
    random, has_class = np.random.RandomState(seed), np.array(sizes) > 0
    labels = np.repeat(np.arange(5), sizes)
    inputs = (random.normal(size=(5, 3))[labels] + random.normal(0, 0.7, (len(labels), 3))).astype(
        "f"
    )
    own = np.cumsum(has_class)[labels] - 1
    alone = Examples(inputs, own, own >= 0, num_classes=int(has_class.sum()))
    rows = np.arange(70).clip(max=len(labels) - 1)
    mask = np.arange(70) < len(labels)
    return alone, Examples(inputs[rows], labels[rows], mask, num_classes=5, class_mask=has_class)


ALONE, PADDED = zip(*map(alone_and_padded, SIZES), strict=True)
BATCH = jax.tree.map(lambda *each: np.stack(each), *PADDED)


def first_state(learner, support):
    return learner.init(KEY, Task(np.arange(1), pick(support, None)))


@pytest.mark.slow
def test_hold_out_certificates():
    found = evaluation.certify_holdout(KEY, LogisticRegression(), {}, BATCH)
    for key, alone, sizes, each in zip(jax.random.split(KEY, 3), ALONE, SIZES, found, strict=True):
        expected = evaluation.certify_holdout(key, LogisticRegression(), {}, alone)
        assert (each.bound, each.vacuous) == (expected.bound, expected.vacuous)
        np.testing.assert_array_equal(
            np.flatnonzero(each.held_out), np.flatnonzero(expected.held_out)
        )
        chances = [jax.nn.softmax(x.predict(alone.inputs)) for x in (each, expected)]
        np.testing.assert_allclose(chances[0][:, np.flatnonzero(sizes)], chances[1], atol=5e-3)


@pytest.mark.slow
def test_pac_bayes_certificates():
    options = evaluation.CertificateOptions(noise=(0.1,), steps=10)
    found = evaluation.certify(KEY, SCRATCH, first_state(SCRATCH, PADDED[0]), BATCH, options)
    for task in (0, 2):
        key, state = jax.random.split(KEY, 3)[task], first_state(SCRATCH, ALONE[task])
        each, expected = found[task], evaluation.certify(key, SCRATCH, state, ALONE[task], options)
        assert each.vacuous == expected.vacuous
        np.testing.assert_allclose([each.bound, each.kl], [expected.bound, expected.kl], 1e-3)
    assert 0.5 < found[2].bound < 0.8  # So it is vacuous for its two classes, and not for five.


def test_a_label_of_an_absent_class_is_refused():
    support = PADDED[1].replace(class_mask=np.arange(5) < 4)
    with pytest.raises(InputError, match="class_mask"):
        evaluation.certify_holdout(KEY, LogisticRegression(), {}, support)


def test_the_meta_test_and_the_forecasts_statistics():
    alone, padded = ALONE[0], PADDED[0]
    score = jax.jit(evaluation.score_task, static_argnums=1)
    expected, found = (
        score(KEY, SCRATCH, first_state(SCRATCH, x), Task(0, x, x)) for x in (alone, padded)
    )
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 1e-4)
    expected = support_statistics(pick(alone, None))
    np.testing.assert_allclose(support_statistics(pick(padded, None)), expected, atol=1e-5)


@pytest.mark.slow
def test_a_forecast_counts_a_tasks_own_classes():
    supports = jax.tree.map(lambda leaf: np.stack([leaf] * 3), PADDED[2])
    tasks = Task(np.arange(3), supports, supports)
    calibration = evaluation.calibrate_forecast(KEY, LogisticRegression(), {}, tasks)
    assert calibration.forecast(ALONE[2]).bound == calibration.forecast(PADDED[2]).bound
    with pytest.raises(InputError, match=r"classes of \(9, 9\)"):
        calibration.forecast(PADDED[1])
    dataset = data.dataset_from_arrays(np.arange(800.0).reshape(400, 2), np.arange(400) // 20)
    source = data.TaskSource(KEY, data.class_pool(dataset), dataset.inputs, ways=(2, 4), shots=3)
    with pytest.raises(InputError, match="class_sizes"):
        evaluation.calibrate_forecast(KEY, LogisticRegression(), {}, source)


def test_the_error_predictor_is_ridge_with_its_penalty_chosen_by_leaving_one_out():
    random = np.random.RandomState(0)
    statistics = random.normal(2, 3, (30, 6)) * [1, 1, 1, 1, 1, 0]
    errors = np.square(3 + statistics[:, 0] / 5 + random.normal(0, 0.5, 30))
    spread = np.append(statistics.std(0)[:5], np.inf)
    model = RidgeCV(30 * np.logspace(-3, 2, 11)).fit(statistics / spread, np.sqrt(errors))
    found = ErrorPredictor.fitted(statistics, errors)
    np.testing.assert_allclose(found.weights, model.coef_ / spread, atol=1e-10)
    assert found.offset == pytest.approx(model.intercept_)


@pytest.mark.slow
def test_a_run_on_fresh_varied_tasks_certifies_each_and_withholds_the_rest(tmp_path):
    settings = TINY_RUN | {"trunk": "none", "ways": "2-5", "shots": "4-12", "test_tasks": 5}
    settings |= {"train_tasks": 0, "certify": True, "theorems": True, "forecast": False}
    result = runs.run(out=tmp_path / "run", data=write_clusters(tmp_path / "data.npz"), **settings)
    assert "theorems" not in result
    assert "environment_kl_kl" not in result["environment_certificates"]
    run, held_out = runs.load(tmp_path / "run"), result["holdout_certificate"]
    assert run.state.posteriors is None
    supports = jax.device_get(run.tasks().tasks(np.arange(5)).support)
    guessing = 1 - 1 / supports.class_mask.sum(1)
    for entry in (held_out, result["certificate"]):
        assert entry["vacuous_tasks"] == (entry["per_task"] >= guessing).sum()
    risks = result["certificate"]["gibbs_risk_per_task"]
    assert (np.array(result["certificate"]["per_task"]) > risks).all()
    key = stream_key(run.config, "holdout")
    for task in (0, 1):
        own_key, support = jax.random.fold_in(key, task), pick(supports, task)
        expected = evaluation.certify_holdout(own_key, run.learner, run.state, support)
        assert held_out["per_task"][task] == expected.bound

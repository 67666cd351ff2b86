"""The head chooses its penalty and its temperature, from the fitted examples alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from metalearn import FewShotClassifier, runs
from metalearn.classifiers.fitter import OutOfFold
from metalearn.evaluation.problem_base import held_out_count
from tests.backbones.tiny_texts import tickets, write_text_checkpoint
from tests.helpers import write_clusters


def clusters(ways, each, seed, *, apart=0.6, stretch=1):
    centres = apart * np.random.default_rng(0).normal(size=(ways, 16))
    labels = np.repeat(np.arange(ways), each)
    inputs = centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), 16))
    return inputs * np.where(np.arange(16) < 14, 1, stretch), labels


def calibration_error(classifier, inputs, labels):
    found = classifier.predict(inputs)
    confidences, is_right = found.probabilities.max(1), np.array(found.labels, int) == labels
    return np.abs(np.bincount((10 * confidences).astype(int), confidences - is_right)).sum() / len(
        labels
    )


@pytest.mark.parametrize("temperature", [0.05, 1, 7])
def test_the_true_temperature_is_found(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 5))
    targets = (logits + random.gumbel(size=logits.shape)).argmax(1)
    found, _ = OutOfFold.of(temperature * logits, targets, balanced=False).calibrated()
    assert found == pytest.approx(temperature, rel=0.03)


def test_no_mistakes_in_a_few_examples_are_not_certainty():
    logits = np.array([[1.0, 0], [0, 1]] * 4)
    temperature, _ = OutOfFold.of(logits, np.array([0, 1] * 4), balanced=True).calibrated()
    assert softmax(logits[0] / temperature)[0] == pytest.approx(9 / 10, abs=0.005)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stretch", [1, 30])
def test_it_is_calibrated_and_keeps_up_with_scikit_learn(stretch):
    support, (inputs, labels) = (clusters(20, *x, stretch=stretch) for x in [(15, 1), (200, 2)])
    ours, theirs = runs.adapt(support=support, certify=False), LogisticRegressionCV().fit(*support)
    accuracy = np.mean(np.array(ours.predict(inputs).labels, int) == labels)
    assert accuracy > theirs.score(inputs, labels) - 0.01
    assert calibration_error(ours, inputs, labels) < 0.06


def test_a_fixed_penalty_is_scikit_learns_fit():
    inputs, labels = clusters(3, 10, 1)
    ours = runs.adapt(support=(inputs, labels), certify=False, penalty=0.5)
    scale = np.sqrt(inputs.var(0).sum())
    theirs = LogisticRegression(C=2, tol=1e-8).fit(inputs / scale, labels)
    logits = next(ours._outputs(inputs)).outputs * ours._record.temperature
    np.testing.assert_allclose(softmax(logits, 1), theirs.predict_proba(inputs / scale), atol=2e-3)
    assert "Penalty 0.5" in ours.details()


def test_the_held_out_examples_change_nothing_in_the_fit():
    inputs, labels = clusters(4, 10, 1)
    first = runs.adapt(support=(inputs, labels))
    outputs = next(first._outputs(inputs)).outputs
    is_held_out = (outputs[:, None] == first._evidence.held_out.outputs).all(2).any(1)
    assert is_held_out.sum() == 24
    second = runs.adapt(support=(np.where(is_held_out[:, None], -inputs, inputs), labels))
    np.testing.assert_array_equal(next(second._outputs(inputs)).outputs, outputs)
    assert second.error_bound > first.error_bound


def test_a_run_gives_a_calibrated_classifier_too(tmp_path):
    settings = {"method": "scratch", "shots": 5, "test_tasks": 2, "certify": False}
    runs.run(out=tmp_path / "r", data=write_clusters(tmp_path / "c.npz"), **settings)
    width = np.load(tmp_path / "c.npz")["x"].shape[1]
    support, new = (clusters(20, *x) for x in [(15, 1), (200, 2)])
    support, new = ((np.resize(x.T, (width, len(x))).T, y) for x, y in (support, new))
    found = runs.adapt(tmp_path / "r", support=support, certify=False)
    assert calibration_error(found, *new) < 0.08


@pytest.mark.parametrize(
    ("smallest", "ways", "count"),
    [(10, 77, 2), (10, 150, 2), (5, 64, 2), (2, 500, 1), (10, 5, 6), (50, 5, 25), (1000, 2, 200)],
)
def test_only_what_the_bound_needs_is_held_out(smallest, ways, count):
    assert held_out_count(smallest, ways) == count


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks(
    [FewShotClassifier()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Copies of a row fall in several folds."
    },
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_estimator_keeps_its_labels_and_takes_texts_and_frames(tmp_path):
    (texts, labels), trunk = tickets(10), f"hf:{write_text_checkpoint(tmp_path)}"
    new, truth = tickets(5, seed=1)
    for given in (list, pd.Series, lambda x: pd.DataFrame({"id": range(len(x)), "text": x})):
        fitted = FewShotClassifier(trunk=trunk, certify=True).fit(given(texts), pd.Series(labels))
        assert pickle.loads(pickle.dumps(fitted)).predict(given(new)).tolist() == truth.tolist()
    assert fitted.error_bound_ == pytest.approx(1 - 0.05 ** (1 / 18))
    frame = pd.DataFrame({"a": [0, 0.1, 1, 1.1], "b": [1, 2, 3, 4]})
    for labels in ([True, True, False, False], [10, 10, 9, 9], [2.0, 2.0, -1.0, -1.0]):
        found = FewShotClassifier(certify=False).fit(frame, labels)
        assert found.predict(frame).dtype == np.array(labels).dtype
        assert (found.predict(frame).tolist(), found.error_bound_) == (labels, None)
    assert found.predict(frame[["b", "a"]]).tolist() == labels

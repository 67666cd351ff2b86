"""A classifier is fitted, saved, opened and pickled with no run."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats
from scipy.special import softmax

import metalearn
from metalearn.claims import shown
from metalearn.classifiers import Classifier
from metalearn.classifiers.fit import fit_classifier
from metalearn.classifiers.fitter import MetaLearned
from metalearn.classifiers.network import BuiltIn, FromRun
from metalearn.classifiers.page import advice
from metalearn.data import dataset_from_arrays
from metalearn.encoders import VectorEncoder
from metalearn.evaluation import Certificate, CertificateOptions
from metalearn.evaluation.problems import BalancedClasses
from metalearn.learners import Adaptation
from metalearn.records import sealed
from metalearn.runs import adapt
from tests.helpers import cluster_tasks, refusal

LABELS = np.repeat([0, 1, 2], [30, 12, 20])
INPUTS = np.float32(2 * np.eye(3)[LABELS] + np.random.default_rng(0).normal(size=(62, 3)))
EXAMPLES = dataset_from_arrays(INPUTS, LABELS)


@dataclass(frozen=True)
class Wrapper:
    inner: object

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    adapt(
        support=EXAMPLES, equal_classes=True, out=(folder := tmp_path_factory.mktemp("classifier"))
    )
    return folder


@pytest.fixture(scope="module")
def pac_bayes():
    return metalearn.scratch(None, adaptation=Adaptation(steps=20))


def fitted_by(learner, description):
    tasks = cluster_tasks(1)
    tasks = tasks.replace(support=tasks.support.replace(inputs=tasks.support.inputs[..., :3]))
    fitter = MetaLearned(
        problem=BalancedClasses(ways=3),
        options=CertificateOptions(steps=10),
        learner=learner,
        state=learner.init(jax.random.key(0), tasks),
        description=description,
    )
    return fit_classifier(VectorEncoder.like(INPUTS), fitter, EXAMPLES, EXAMPLES)


def test_the_saved_scores_are_the_held_out_predictions_and_give_the_bound(saved):
    classifier, arrays = Classifier.load(saved), load_file(saved / "arrays.safetensors")
    outputs, targets = arrays["held_out/outputs"], arrays["held_out/targets"]
    assert np.bincount(targets).tolist() == [7, 7, 7]
    probabilities = classifier.predict(INPUTS).probabilities
    distances = np.abs(softmax(outputs, axis=1)[:, None] - probabilities).max(-1)
    assert distances.min(1).max() < 1e-6
    assert (LABELS[distances.argmin(1)] == targets).all()
    errors = (outputs.argmax(1) != targets).sum()
    assert classifier.error_bound == pytest.approx(stats.beta.ppf(0.95, errors + 1, 21 - errors))


def test_a_folder_holds_no_setting_and_is_written_again_as_it_was(saved, tmp_path):
    assert not {"settings", "steps"} & {*(saved / "classifier.json").read_text().split('"')}
    Classifier.load(saved).save(tmp_path / "again")
    for path in saved.iterdir():
        assert (tmp_path / "again" / path.name).read_bytes() == path.read_bytes()


def test_opening_and_predicting_import_no_run_and_no_orbax(saved):
    program = """
import sys
from metalearn.classifiers import Classifier
print(Classifier.load(sys.argv[1]).predict([[5, 0, 0], [0, 0, 5]]).labels)
print([name for name in sys.modules if name.startswith(("metalearn.runs", "orbax"))])
"""
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    command = [sys.executable, "-c", program, saved]
    assert subprocess.check_output(command, text=True, env=environment) == "['0', '2']\n[]\n"


def test_double_precision_changes_nothing(saved, tmp_path):
    expected = Classifier.load(saved).predict(INPUTS).probabilities
    with jax.enable_x64(True):
        adapt(support=EXAMPLES, equal_classes=True, out=tmp_path / "c")
        np.testing.assert_array_equal(
            Classifier.load(saved).predict(INPUTS).probabilities, expected
        )
    for name in ("classifier.json", "arrays.safetensors"):
        assert (tmp_path / "c" / name).read_bytes() == (saved / name).read_bytes()


def test_a_pickled_classifier_answers_and_promises_the_same(pac_bayes):
    classifier = fitted_by(pac_bayes, BuiltIn(head="posterior", balanced=True))
    copy = pickle.loads(pickle.dumps(classifier))
    assert (str(copy), copy.details()) == (str(classifier), classifier.details())
    for gibbs in (False, True):
        found, expected = (x.predict(INPUTS, gibbs=gibbs) for x in (copy, classifier))
        np.testing.assert_array_equal(found.probabilities, expected.probabilities)


def test_a_wrapped_learner_keeps_its_pac_bayes_certificate(pac_bayes):
    own = FromRun(settings={}, own={"method": {"": "Wrapper"}}, balanced=True)
    plain = fitted_by(pac_bayes, BuiltIn(head="posterior", balanced=True))
    wrapped = fitted_by(Wrapper(pac_bayes), own)
    assert wrapped.certificate.bound == plain.certificate.bound < 1
    assert wrapped.predict(INPUTS, gibbs=True).labels == plain.predict(INPUTS, gibbs=True).labels


def test_a_damaged_or_newer_classifier_is_refused(saved, tmp_path, capsys):
    def message():
        return refusal(capsys, "predict", copy, inputs="absent")

    copy = shutil.copytree(saved, tmp_path / "c")
    assert "no data file or folder 'absent'" in message()
    arrays = bytearray((copy / "arrays.safetensors").read_bytes())
    arrays[-1] ^= 1
    (copy / "arrays.safetensors").write_bytes(arrays)
    assert "are damaged" in message()
    (copy / "arrays.safetensors").unlink()
    assert "has lost its weights" in message()
    record = json.loads((copy / "classifier.json").read_text())
    for change, words in (({"seed": 1}, "was edited"), ({"format": 99}, "Upgrade")):
        (copy / "classifier.json").write_text(json.dumps(record | change))
        assert words in message()


def test_a_folder_cannot_name_code_to_run(saved, tmp_path):
    copy = shutil.copytree(saved, tmp_path / "c")
    record = json.loads((copy / "classifier.json").read_text())
    del record["digest"]
    record["network"]["frozen"] = {"name": "init_trunk", "sizes": {}}
    (copy / "classifier.json").write_text(json.dumps(sealed(record)))
    with pytest.raises(metalearn.InputError, match="is damaged"):
        Classifier.load(copy)


@pytest.mark.parametrize(("errors", "count"), [(0, 27), (3, 90), (26, 148), (7, 33)])
def test_the_printed_margin_is_the_printed_bound_less_the_printed_error(errors, count):
    bound, error = stats.beta.ppf(0.95, errors + 1, count - errors), errors / count
    terms = {"empirical": error, "margin": bound - error}
    certificate = Certificate(
        bound=bound, delta=0.05, terms=terms, predictor="", population="", vacuous=False
    )
    claim = BalancedClasses(ways=2).claim(certificate, "hold-out")
    points = float(shown(bound)[:-1]) - float(f"{error:.1%}"[:-1])
    assert f"is {points:.1f} points" in advice(claim, {"a": count, "b": count})

"""Classifiers from unequal classes, copies and extreme scales, judged by what `predict` returns."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from metalearn.data import dataset_from_arrays
from metalearn.records import sealed
from metalearn.runs import Classifier, adapt, run

WIDTH = 96
FORMATS = Path(__file__).parents[1] / "formats"


def sampler(classes, seed, *, spread=0.22, scale=1.0):
    """Draws inputs and labels from fixed Gaussian classes, given their sizes."""
    random = np.random.RandomState(seed)
    centres = spread * random.normal(size=(classes, WIDTH))

    def draw(sizes):
        labels = np.repeat(np.arange(classes), sizes)
        return scale * (centres[labels] + random.normal(size=(len(labels), WIDTH))), labels

    return draw


def balanced_error(classifier, draw, **options):
    inputs, labels = draw(1500)
    return np.mean(np.array(classifier.predict(inputs, **options).labels, int) != labels)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Makes a run on such classes, once for each choice of settings."""
    folders = {}

    def train(scale=1.0, **settings):
        if (name := repr((scale, settings))) not in folders:
            root = tmp_path_factory.mktemp("uneven")
            inputs, labels = sampler(12, seed=0, scale=scale)(30)
            np.savez(root / "data.npz", x=inputs, y=labels)
            tiny = {"ways": 2, "shots": 10, "test_tasks": 4, "steps": 20, "anchors": 8}
            run(out=root / "run", data=root / "data.npz", certify=False, **tiny | settings)
            folders[name] = root / "run"
        return folders[name]

    return train


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "certify"),
    [
        ("lml", True),
        ("lml", False),
        ("proto", False),
        pytest.param("matching", False, marks=pytest.mark.slow),
        pytest.param("maml", False, marks=pytest.mark.slow),
    ],
)
def test_more_examples_of_one_class_do_no_harm(trained, tmp_path, method, certify):
    draw, errors = sampler(2, seed=1), []
    inputs, labels = draw([30, 1500])
    for count in (60, 1530):
        support = dataset_from_arrays(inputs[:count], labels[:count])
        adapt(
            trained(method=method),
            support=support,
            certify=certify,
            equal_classes=True,
            out=tmp_path / str(count),
        )
        errors.append(balanced_error(Classifier.load(tmp_path / str(count)), draw))
    assert errors[1] <= errors[0] + 0.02
    assert errors[1] < 0.3


@pytest.mark.slow
def test_a_small_class_among_large_ones_is_predicted(trained):
    draw = sampler(5, seed=2, spread=0.45)
    support = dataset_from_arrays(*draw([50, 50, 50, 50, 5]))
    classifier = adapt(trained(method="lml"), support=support, certify=False, equal_classes=True)
    assert classifier.predict(draw([0, 0, 0, 0, 500])[0]).labels.count("4") > 350


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))]
)
def test_certificates_cover_what_predict_returns(trained, seed):
    """At this δ, twenty draws all hold with a chance of at least 98%."""
    random = np.random.RandomState(seed)
    classes, scale = random.choice([2, 3, 5, 14]), 10.0 ** random.choice([-20, -8, 0, 19, 30])
    sizes = np.rint(40 * 30 ** random.uniform(size=classes) ** 3).astype(int)
    sizes[random.permutation(classes)[:2]] = 40, 1200
    draw = sampler(classes, seed, spread=random.uniform(0.3, 0.5), scale=scale)
    support = dataset_from_arrays(*draw(sizes))
    classifier = adapt(
        trained(scale, method="scratch"),
        support=support,
        delta=0.001,
        seed=seed,
        equal_classes=True,
    )
    assert not classifier.certificate.vacuous
    assert balanced_error(classifier, draw, gibbs=True) <= classifier.certificate.bound
    assert balanced_error(classifier, draw) <= classifier.error_bound < 1 - 1 / classes


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-8, 1e19])
def test_the_scale_of_the_features_changes_no_result(trained, scale):
    plain, scaled = (
        json.loads((trained(each, method="lml") / "result.json").read_text())
        for each in (1.0, scale)
    )
    for name in ("accuracy", "prior_accuracy"):
        assert scaled[name]["per_task"] == pytest.approx(plain[name]["per_task"])
    assert plain["accuracy"]["mean"] > 0.7


def test_a_network_on_extreme_inputs_gets_a_warning(trained, caplog):
    trained(1e-8, method="scratch", unit_length=False)
    assert "Rescale the data" in caplog.text


@pytest.mark.slow
def test_logits_too_small_for_a_softmax_are_still_told_apart(trained):
    draw = sampler(2, seed=1, spread=0.5)
    support = dataset_from_arrays(*draw(100))
    classifier = adapt(trained(method="scratch", adapt_head_lr=1e-11), support=support)
    assert np.allclose(classifier.predict(support.inputs).probabilities, 0.5)
    assert balanced_error(classifier, draw) < classifier.error_bound < 0.2
    assert balanced_error(classifier, draw, gibbs=True) < classifier.certificate.bound < 0.2

    # Rows that differ in their last bits alone give equal logits in float32.
    posterior = classifier._network.weights["posterior"]
    head = np.asarray(posterior.mean["head"]).copy()
    head[:, -1] = 1
    shifted = posterior.replace(mean=posterior.mean | {"head": jax.numpy.asarray(head)})
    network = replace(
        classifier._network, weights=classifier._network.weights | {"posterior": shifted}
    )
    classifier = replace(classifier, _network=network)
    assert balanced_error(classifier, draw, gibbs=True) < 0.1


def test_copies_are_judged_in_each_class(trained):
    inputs, labels = sampler(2, seed=1)([3000, 3])
    rows = np.r_[:3000, np.tile([3000, 3001, 3002], 20)]
    support = dataset_from_arrays(inputs[rows], labels[rows])
    classifier = adapt(
        trained(method="scratch", adapt_steps=1), support=support, equal_classes=True
    )
    assert classifier.certificate is None
    assert "That is 57 of the" in classifier.guarantee()


@pytest.mark.slow
def test_a_tiny_delta_is_not_rounded_to_certainty_and_progress_is_shown(trained, capsys):
    folder, support = trained(method="lml"), dataset_from_arrays(*sampler(2, seed=1)(30))
    capsys.readouterr()
    assert "With 99.99999% confidence, " in adapt(folder, support=support, delta=1e-7).guarantee()
    printed = capsys.readouterr().err
    assert "encode: at 0 of 60" in printed
    assert "certificate: at 0 of 1" in printed


def test_an_old_certificate_on_wrongly_scaled_features_is_withdrawn(tmp_path):
    folder = shutil.copytree(FORMATS / "classifiers/1/lml", tmp_path / "c")
    record = json.loads((folder / "classifier.json").read_text())
    del record["digest"]
    record["inputs"]["range"] = [-1e-8, 1e-8]
    (folder / "classifier.json").write_text(json.dumps(sealed(record)))
    assert "Train and adapt again" in Classifier.load(folder).guarantee()

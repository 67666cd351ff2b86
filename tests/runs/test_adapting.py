import csv
import io
import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import metalearn
from metalearn import InputError
from metalearn.cli import main
from metalearn.data import dataset_from_arrays, load_dataset
from metalearn.runs import Classifier, adapt, run
from metalearn.runs.reports.plot import draw_plots
from metalearn.text import write_csv
from tests.helpers import contents, flags, refusal, stripes, write_folders, write_vectors

IMAGES = stripes(3, 30)
SIZES = {"$x$ [b]": 14, "=1+1": 12, "a,b": 16}


@pytest.fixture(scope="module")
def support(tmp_path_factory):
    chosen = {name: IMAGES[i, :size] for i, (name, size) in enumerate(SIZES.items())}
    return write_folders(tmp_path_factory.mktemp("support"), chosen)


@pytest.fixture(scope="module")
def saved(original, support, tmp_path_factory):
    adapt(
        original,
        support=support,
        equal_classes=True,
        out=(folder := tmp_path_factory.mktemp("classifier")),
    )
    return folder


@pytest.fixture(scope="module")
def classifier(saved):
    return Classifier.load(saved)


@pytest.fixture(scope="module")
def vectors(settings, tmp_path_factory):
    """The settings of a run on feature vectors, and 200 examples of each of two new classes."""
    folder = tmp_path_factory.mktemp("vectors")
    new = load_dataset(write_vectors(folder / "new.npz", classes=2, count=200, seed=1))
    settings = {name: value for name, value in settings.items() if name != "trunk"}
    return settings | {"data": write_vectors(folder / "old.npz")}, new


def every(step, dataset):
    return dataset_from_arrays(dataset.inputs[::step], dataset.labels[::step])


def test_adapt_then_predict_under_the_users_names(finished, support, saved, tmp_path, capsys):
    before = contents(finished)
    assert (
        main(
            flags(
                "adapt",
                finished,
                support=support,
                out=tmp_path / "new" / "c",
                details=True,
                equal_classes=True,
            )
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert contents(finished) == before
    for words in (
        *SIZES,
        "Gibbs classifier",
        "95% confidence",
        "class-balanced",
        "no part in the run",
    ):
        assert words in printed
    record = (tmp_path / "new/c/classifier.json").read_text()
    assert record == (saved / "classifier.json").read_text()
    record = json.loads(record)
    assert (record["classes"], record["version"]) == (SIZES, metalearn.__version__)
    assert "on 18 certified examples" in printed

    shutil.rmtree(finished)
    inputs = write_folders(tmp_path / "inputs", dict(zip("012", IMAGES[:, 20:], strict=True)))
    for gibbs, predictor in ((False, ""), (True, "of the Gibbs classifier ")):
        assert main(flags("predict", tmp_path / "new/c", inputs=inputs, gibbs=gibbs)) == 0
        printed = capsys.readouterr()
        assert f"the error {predictor}is at most" in printed.err
        rows = list(csv.DictReader(io.StringIO(printed.out)))
        assert [row["input"] for row in rows] == sorted(map(str, inputs.glob("*/*")))
        truth = np.repeat(["$x$ [b]", "'=1+1", "a,b"], 10)
        assert np.mean([row["label"] for row in rows] == truth) > 0.6
        assert all(1 / 3 <= float(row["probability"]) <= 1 for row in rows)


@pytest.mark.parametrize("gibbs", [False, True])
def test_a_prediction_is_the_same_alone_and_among_others(classifier, support, gibbs):
    together = classifier.predict(support, gibbs=gibbs)
    alone = classifier.predict(together.inputs[35], gibbs=gibbs)
    as_floats = classifier.predict(IMAGES[2, 9:10] / 255, gibbs=gibbs)
    with pytest.raises(InputError, match="one colour image"):
        classifier.predict(np.zeros((40, 50, 3), np.uint8))
    for found in (alone, as_floats):
        np.testing.assert_allclose(found.probabilities[0], together.probabilities[35], rtol=1e-5)


@pytest.mark.slow
def test_gibbs_predictions_follow_the_posterior_and_meet_the_certificate(vectors, tmp_path):
    settings, new = vectors
    assert run(out=tmp_path, **settings, prior_noise=0.5)["accuracy"]["mean"] > 0.9
    classifier = adapt(tmp_path, support=every(5, new))
    weights = classifier._network.weights
    features = np.column_stack([weights["frozen"](new.inputs), np.ones(400)])
    mean, std = weights["posterior"].mean["head"], weights["posterior"].std["head"]
    margins = features @ (mean[1] - mean[0]) / np.sqrt(features**2 @ (std**2).sum(0))
    risk = stats.norm.cdf(np.where(new.labels, -margins, margins)).mean()

    draws = [classifier.predict(new.inputs, gibbs=True, seed=seed).labels for seed in range(20)]
    errors = (np.array(draws).astype(int) != new.labels).sum()
    assert stats.binomtest(errors, 8000, risk).pvalue > 0.001
    assert 0.01 < risk < classifier.certificate.bound < 0.5


@pytest.mark.slow
def test_a_blank_example_leaves_only_the_hold_out_certificate(vectors, tmp_path):
    settings, new = vectors
    old, rows = (
        pd.DataFrame(x.inputs).add_prefix("x").assign(label=x.labels)
        for x in (load_dataset(settings["data"]), new)
    )
    old.iloc[0, 0] = rows.iloc[7, :-1] = np.nan
    old.to_csv(table := tmp_path / "old.csv", index=False)
    run(out=tmp_path / "run", **settings | {"data": table})
    found = adapt(tmp_path / "run", support=rows)
    assert found.certificate is None
    assert "Some examples are blank" in found.guarantee(gibbs=True)
    assert found.error_bound < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "scratch",
        "proto",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("ml-pl", "noisy-maml")),
    ],
)
def test_each_family_of_methods_makes_a_classifier_that_reloads(vectors, tmp_path, method):
    settings, new = vectors
    if method == "noisy-maml":
        settings = settings | {"train_tasks": 10**5}
    run(
        out=tmp_path / "run",
        **settings | {"method": method, "gap_tasks": 2, "adapt_steps": 200},
    )
    classifier = adapt(tmp_path / "run", support=every(5, new), out=tmp_path / "c")
    loaded = Classifier.load(tmp_path / "c")
    assert jax.tree.all(
        jax.tree.map(np.array_equal, loaded._network.weights, classifier._network.weights)
    )
    assert (np.array(loaded.predict(new.inputs).labels, int) == new.labels).mean() > 0.9
    assert loaded.error_bound < 0.3
    assert (loaded.certificate is None) == (method in {"proto", "noisy-maml"})
    with pytest.raises(InputError, match="vectors of 6 features"):
        loaded.predict(new.inputs[:, :5])
    if loaded.certificate is None:
        with pytest.raises(InputError, match="no posterior to sample"):
            loaded.predict(new.inputs, gibbs=True)
    if method in {"ml-pl", "noisy-maml"}:
        with pytest.raises(InputError, match="a head for 2 classes, but arrays has 3"):
            adapt(tmp_path / "run", support=dataset_from_arrays(new.inputs[:3], [0, 1, 2]))


@pytest.mark.slow
def test_a_random_trunk_has_both_certificates(vectors, tmp_path):
    settings, new = vectors
    trunk = {"trunk": "mlp", "adapt_trunk": True, "certificate_draws": 50, "method": "scratch"}
    run(out=tmp_path, **settings | trunk)
    classifier = adapt(tmp_path, support=every(5, new))
    assert classifier.error_bound < 0.3
    assert classifier.certificate.terms["monte_carlo"] > 0
    assert len(classifier.predict(new.inputs, gibbs=True).labels) == 400


def test_examples_that_void_a_certificate_give_a_classifier_without_one(original, settings):
    trained = json.loads((original / "run.json").read_text())["data"]["classes"]["train"]
    seen = load_dataset(settings["data"]).select(trained).inputs[0, ..., 0]
    a, b, c = IMAGES[0, :3]
    for images, labels, reason in (
        ([a, b, c, seen], "xxyy", "training data: row 3."),
        ([a, b, c, seen], "xxxy", "smallest class has 1"),
    ):
        classifier = adapt(
            original, support=dataset_from_arrays(images, list(labels)), equal_classes=True
        )
        assert classifier.certificate is None
        assert reason in str(classifier)


@pytest.mark.slow
def test_a_few_repeats_are_certified_as_given_and_named_and_many_are_refused(original):
    images, labels = IMAGES.reshape(90, 16, 16).copy(), np.repeat([0, 1, 2], 30)
    images[7] = images[6]
    few = adapt(original, support=dataset_from_arrays(images, labels))
    assert few.class_sizes == (30, 30, 30)
    assert few.certificate is not None
    assert "repeat others: row 7." in few.guarantee(gibbs=True)
    images[8:12] = images[6]
    many = adapt(original, support=dataset_from_arrays(images, labels))
    assert many.guarantee().startswith("No certificate. Some examples repeat others: row 7, row 8,")


def test_adapts_mistakes_are_explained_and_write_nothing(
    finished, support, saved, vectors, tmp_path, capsys
):
    def message(run=finished, **changes):
        return refusal(
            capsys, "adapt", run, **{"support": support, "out": tmp_path / "c"} | changes
        )

    before = contents(saved)
    assert "already exists" in message(out=saved)
    assert contents(saved) == before
    assert "not a run folder" in message(run=support)
    assert "--delta must be above 0 and below 1" in message(delta=2)
    assert "reads images" in message(support=vectors[0]["data"])
    np.savez(tmp_path / "one.npz", x=IMAGES[0], y=[0] * 30)
    assert "two classes or more" in message(support=tmp_path / "one.npz")
    shutil.rmtree(finished / "checkpoints/meta/20")
    assert "has not finished training" in message()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["finished", "one.npz"]


def test_names_stay_text_in_a_csv():
    names = ["=1+1", "+x", "-x", "@x", " =x", "-3", 'a,"b"', "$x$", "\x1b[2J", "two\nlines"]
    write_csv(file := io.StringIO(), [names])
    assert list(csv.reader(io.StringIO(file.getvalue()))) == [
        ["'=1+1", "'+x", "'-x", "'@x", "' =x", "-3", 'a,"b"', "$x$", r"\x1b[2J", r"two\nlines"]
    ]


def test_names_stay_text_in_plots(original):
    result = json.loads((original / "result.json").read_text())
    result["data"]["name"] = r"$\nonsense{$"  # As mathematics, this would raise.
    assert draw_plots(result, [])["accuracy.png"][1:4] == b"PNG"

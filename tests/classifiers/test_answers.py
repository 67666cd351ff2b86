"""Sets, confident answers and "none of these", through `adapt`, `predict` and `score`."""

import csv
import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from metalearn import InputError, data, runs
from metalearn.classifiers import fit, scoring, splitting
from metalearn.classifiers.answers.rule import Outcome
from metalearn.cli import main
from metalearn.plot_labels import plot_labels
from tests.helpers import flags, refusal

NAMES = np.array(["=a|b", "easy", "hard", "猫"])
SPREADS = np.array([0.1, 0.3, 0.9, 0.5])
WORLDS = {
    "unequal classes": lambda centres, noise: 2 * centres + noise,
    "ties": lambda centres, noise: np.rint(2 * centres + noise) * (np.arange(noise.shape[1]) < 4),
    "useless": lambda centres, noise: (
        0 * noise + np.random.default_rng(0).normal(size=noise.shape[1])
    ),
}


def draw(each, seed, world="unequal classes", features=6):
    labels, random = np.arange(4).repeat(each), np.random.default_rng(seed)
    noise = SPREADS[labels, None] * random.normal(size=(len(labels), features))
    return WORLDS[world](np.eye(4, features)[labels], noise).astype(np.float32), labels


def failures(world, supports, features=6):
    """For each guarantee, whether the supports' true rates contradict it."""
    (inputs, labels), rates = draw(500, 10**6, world, features), []
    for seed in range(supports):
        found = runs.adapt(support=draw(30, seed, world, features), seed=seed, penalty=0.01)
        (outputs,), truth = found._outputs(inputs), (np.arange(len(labels)), labels)
        found._outputs = lambda *_, outputs=outputs, **__: [outputs]
        is_wrong = outputs.outputs.argmax(1) != labels
        answered = found.confident(inputs, 0.2, delta=0.1)
        rates.append(
            [
                *(1 - found.predict_sets(inputs, 0.8, delta=x)[truth].mean() for x in (None, 0.1)),
                *(1 - found.familiar(inputs, 0.2, delta=x).mean() for x in (None, 0.1)),
                is_wrong[answered].sum() / max(answered.sum(), 1),
            ]
        )
    rates = np.array(rates)
    on_average = rates.mean(0) > 0.2 + 3 * rates.std(0) / np.sqrt(supports) + 0.01
    too_often = stats.binom.sf((rates > 0.21).sum(0) - 1, supports, 0.1) < 0.001
    return np.where([True, False, True, False, False], on_average, too_often)


@pytest.fixture
def _unchecked(monkeypatch):
    """Independent inputs that tie look like copies. And no test here needs the outputs twice."""
    monkeypatch.setattr(splitting, "check_new", lambda *_, **__: "")
    monkeypatch.setattr(runs.Classifier, "__setattr__", object.__setattr__)


@pytest.mark.usefixtures("_unchecked")
@pytest.mark.parametrize("supports", [30, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("world", WORLDS)
def test_each_guarantee_holds(world, supports):
    assert not failures(world, supports).any()


@pytest.mark.usefixtures("_unchecked")
def test_that_test_catches_thresholds_from_the_fitted_examples(monkeypatch):
    assert not failures("unequal classes", 30, features=400).any()
    honest = fit._evidence

    def from_the_fitted(problem, fitted, examples, targets, is_held_out):
        found = honest(problem, fitted, examples, targets, is_held_out)
        distances = found.class_means.distances(fitted.embedded.inputs[~is_held_out])
        means = found.class_means._replace(held_out_distances=distances)
        rows = np.resize(np.flatnonzero(~is_held_out), is_held_out.sum())
        own = fit._scores(problem, fitted, targets, rows)
        return replace(found, held_out=own, class_means=means, held_out_known=None)

    monkeypatch.setattr(fit, "_evidence", from_the_fitted)
    assert failures("unequal classes", 30, features=400).all()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    for name, (inputs, labels) in {"support": draw(60, 0), "new": draw(100, 1)}.items():
        np.savez(folder / f"{name}.npz", x=inputs, y=NAMES[labels])
    runs.adapt(support=folder / "support.npz", out=folder / "c")
    return folder


def predicted(folder, capsys, **options):
    assert main(flags("predict", folder / "c", inputs=folder / "new.npz", **options)) == 0
    out, err = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(out))), err


def test_predict_adds_a_column_for_each_flag_and_python_agrees(folder, capsys):
    assert list(predicted(folder, capsys)[0][0]) == ["input", "label", "probability"]
    rows, err = predicted(folder, capsys, coverage=0.97, max_error=0.1, turn_away=0.1)
    assert list(rows[0])[3:] == ["set", "confident", "familiar"]
    assert "On average over draws of the examples, at least 97% of the sets" in err
    assert "With 95% confidence, at most 10% of the confident answers" in err
    found, inputs = pickle.loads(pickle.dumps(runs.Classifier.load(folder / "c"))), draw(100, 1)[0]
    cells = csv.reader((row["set"].removeprefix("'") for row in rows), delimiter="|")
    assert [{*x} for x in cells] == [{*NAMES[x]} for x in found.predict_sets(inputs, 0.97)]
    for name in ("confident", "familiar"):
        answers = getattr(found, name)(inputs, 0.1)
        assert answers.mean() > 0.8
        assert [row[name] == "true" for row in rows] == answers.tolist()
    assert found.guarantee(coverage=0.9, delta=0.1).startswith("With 90% confidence, at least 90%")
    assert found.familiar(inputs + 5).mean() == 0


def test_the_top_k_start_with_the_label(folder, capsys):
    rows, err = predicted(folder, capsys, top_k=2)
    cells = csv.reader((row["set"].removeprefix("'") for row in rows), delimiter="|")
    assert [(x[0], len(x)) for x in cells] == [(x["label"].removeprefix("'"), 2) for x in rows]
    assert "no guarantee" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 90}, "such as 0.9, and not 90"),
        ({"max_error": "nan"}, "--max-error must be between"),
        ({"top_k": 0}, "whole number"),
        ({"top_k": 2, "coverage": 0.9}, "not both"),
        ({"delta": 0.1}, "--delta needs"),
        ({"coverage": 0.9, "gibbs": True}, "--gibbs"),
    ],
)
def test_a_wrong_request_is_refused(options, message, folder, capsys):
    assert message in refusal(capsys, "predict", folder / "c", inputs=folder / "new.npz", **options)


@pytest.mark.parametrize(
    ("method", "level", "delta", "size"),
    [
        ("predict_sets", 0.95, None, 8),
        ("predict_sets", 0.9, 0.05, 13),
        ("familiar", 0.02, None, 21),
    ],
)
def test_too_few_examples_get_the_number_that_it_takes(method, level, delta, size, caplog):
    for each in (size - 1, size):
        caplog.clear()
        found, inputs = runs.adapt(support=draw(each, 0)), draw(200, 1)[0]
        answers = getattr(found, method)(inputs, level, delta=delta)
        assert answers.all() == (f"takes {size} examples of each" in caplog.text) == (each < size)


def test_too_few_examples_leave_nothing_confident(caplog):
    inputs, labels = draw(16, 0)
    inputs += 9 * np.eye(4, 6, dtype=np.float32)[labels]
    few, enough = (
        runs.adapt(support=(inputs[x], labels[x]), equal_classes=True)
        for x in (slice(0, None, 3), ...)
    )
    assert not few.confident(inputs).any()
    assert "about 16 examples of each class" in caplog.text
    assert enough.confident(inputs).all()
    with pytest.raises(InputError, match=r"--no-certify.*take 16 examples of each class"):
        runs.adapt(support=(inputs[::3], labels[::3]), certify=False, equal_classes=True).confident(
            inputs
        )


def test_groups_count_as_one_example_each(caplog):
    inputs, labels = draw(60, 0)
    found = runs.adapt(support=data.dataset_from_arrays(inputs, labels, groups=np.arange(240) % 12))
    assert found.predict_sets(inputs, 0.9).all()
    assert "7 held-out groups, and needs 9. That takes 18 groups" in caplog.text
    assert not found.predict_sets(inputs, 0.8).all()
    assert not found.confident(inputs).any()
    assert "each group counting equally" in found.guarantee(coverage=0.8)


def test_score_agrees_with_scikit_learn(folder, capsys, tmp_path):
    assert main(flags("score", folder / "c", data=folder / "new.npz", out=tmp_path / "s")) == 0
    found, (inputs, labels) = runs.Classifier.load(folder / "c"), draw(100, 1)
    saved, guesses = json.loads((tmp_path / "s/scores.json").read_text()), found.predict(inputs)
    expected = metrics.precision_recall_fscore_support(NAMES[labels], guesses.labels)
    np.testing.assert_allclose(
        [[*x.values()] for x in saved["classes"].values()], np.transpose(expected)
    )
    is_wrong = NAMES[labels] != guesses.labels
    measured = [
        is_wrong.mean(),
        1 - found.predict_sets(inputs)[np.arange(400), labels].mean(),
        is_wrong[found.confident(inputs)].mean(),
        1 - found.familiar(inputs).mean(),
    ]
    np.testing.assert_allclose([x["measured"] for x in saved["checks"]], measured)
    assert sum(count for *_, count in saved["confused"]) == is_wrong.sum()
    assert f"Accuracy: {1 - is_wrong.mean():.1%}" in capsys.readouterr().out
    assert (tmp_path / "s/classes.csv").read_text().split("\n")[1].startswith("'=a|b,")
    assert (tmp_path / "s/confidence.png").is_file()
    assert "is for a run" in refusal(capsys, "score", folder / "c", data=folder / "new.npz", ways=2)


def test_score_says_what_failed_and_what_qualifies_it(folder):
    found, (inputs, labels) = runs.Classifier.load(folder / "c"), draw(100, 1)
    assert found.score((inputs, NAMES[labels])).checks[0].verdict == "held"
    assert {x.verdict for x in found.score((inputs, NAMES[3 - labels])).checks[:3]} == {"exceeded"}
    inputs[labels == 1] += 5
    other = found.score((inputs, np.where(labels == 1, "other", NAMES[labels])))
    assert other.examples == 300
    assert "100 inputs of classes that it doesn't know ('other'). It turned away 100.0%" in str(
        other
    )
    assert "these lack 'easy'" in str(other)
    assert "include 240 of these" in str(found.score(folder / "support.npz"))
    with pytest.raises(InputError, match="same names"):
        found.score((inputs, labels))


def test_with_many_classes_the_worst_are_listed():
    random, labels = np.random.default_rng(0), np.arange(20).repeat(10)
    centres = np.eye(20)[np.where(labels == 17, 3, labels)]
    support, new = (centres + 0.01 * random.normal(size=centres.shape) for _ in range(2))
    found = runs.adapt(support=(support, [f"c{x}" for x in labels]))
    card = found.score((new, [f"c{x}" for x in labels]))
    for words in (str(found), str(card)):
        listed = words.split("The worst of 20 classes:\n")[1].split("\n\n")[0].split("\n")
        assert {line.split()[0] for line in listed} == {"c3", "c17"}
        assert "c17 taken for c3" in words or "c3 taken for c17" in words
    assert card.details().count("precision") == 20


@pytest.mark.parametrize(
    "names",
    [
        ["猫", "犬"],
        ["a" * 60 + "_in", "a" * 60 + "_out", "b" * 60],
        [f"{'x' * 30}{i}{'y' * 30}{j}{'z' * 30}" for i in "ab" for j in "ab"],
        ["\\u732b", "猫"],
    ],
)
def test_no_two_names_look_alike_in_a_plot(names):
    from matplotlib.font_manager import FontProperties, findfont, get_font

    labels, families = plot_labels(names, 24)
    fonts = [get_font(findfont(FontProperties(family=[x]))) for x in families]
    assert len({*labels}) == len(names)
    assert max(map(len, labels)) <= 27
    assert all(any(x.get_char_index(ord(y)) for x in fonts) for y in "".join(labels))


def test_the_number_that_it_takes_is_never_fewer_than_there_are():
    assert "takes 33 examples" in runs.adapt(support=draw(32, 0)).guarantee(coverage=0.985)


def test_score_counts_groups_as_the_classifier_did(tmp_path):
    inputs, labels = draw(60, 0)
    np.savez(tmp_path / "s.npz", x=inputs, y=labels, ward=np.arange(240) % 12)
    found, (new, truth) = runs.adapt(support=tmp_path / "s.npz", group_column="ward"), draw(50, 1)
    np.savez(tmp_path / "n.npz", x=new, y=truth, ward=(wards := (np.arange(200) < 190) * 1))
    is_wrong = np.array(found.predict(new).labels, int) != truth
    expected = np.mean([is_wrong[wards == x].mean() for x in (0, 1)])
    assert found.score(tmp_path / "n.npz").checks[0].measured == pytest.approx(expected)
    assert "these rows are in none" in str(found.score((new, truth)))


@pytest.mark.parametrize(
    ("wrong", "count", "promised", "verdict"),
    [(1, 1, 0.3, "too few to tell"), (2, 10, 0.01, "exceeded"), (1, 60, 0.1, "held")],
)
def test_a_verdict_is_an_exact_test(wrong, count, promised, verdict):
    outcome = Outcome("Error", promised, np.arange(count) < wrong)
    found = scoring._check(outcome, np.ones(count), None)
    assert found.verdict == verdict
    assert found.interval == pytest.approx(stats.binomtest(wrong, count).proportion_ci())

"""Examples that are a random sample: the fit, the promises, given held-out rows and regression."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge

from experiments import samples
from metalearn import FewShotClassifier, InputError, data, runs
from metalearn.classifiers import scoring
from metalearn.classifiers.answers.confident import _tested_exactly
from metalearn.classifiers.answers.rule import Outcome
from metalearn.classifiers.evidence import Confidences
from metalearn.classifiers.examples import problem_of
from metalearn.classifiers.fitter import Keys
from metalearn.classifiers.splitting import held_out_rows
from metalearn.cli import main
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import TOPICS, tickets, write_text_checkpoint
from tests.helpers import flags, stripes, write_clusters, write_folders

SHARES = np.array([0.8, 0.15, 0.05])


def sample(count, seed, shares=SHARES, apart=2.0):
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), count, p=shares)
    inputs = apart * np.eye(len(shares), 6)[labels] + random.normal(size=(count, 6))
    return np.float32(inputs), labels


def frame(inputs, labels):
    return pd.DataFrame(inputs, columns=[*"abcdef"]).assign(label=np.array([*"wxyz"])[labels])


def error(classifier, inputs, labels):
    return np.mean(np.array(classifier.predict(inputs).labels, int) != labels)


def test_a_sample_is_fitted_as_scikit_learn_fits_it_and_is_calibrated_for_its_shares():
    (inputs, labels), (new, truth) = sample(300, 0), sample(4000, 1)
    ours = runs.adapt(support=(inputs, labels), certify=False, penalty=0.5)
    scale = np.sqrt(inputs.var(0).sum())
    theirs = LogisticRegression(C=2, tol=1e-8).fit(inputs / scale, labels)
    assert error(ours, new, theirs.predict(new / scale)) < 0.002
    shares = np.bincount(labels) / 300
    np.testing.assert_allclose(ours.predict(new).probabilities.mean(0), shares, atol=0.03)
    equal = runs.adapt(support=(inputs, labels), certify=False, equal_classes=True)
    assert error(ours, new, truth) < error(equal, new, truth) - 0.02


def test_the_bound_is_clopper_and_pearsons_and_a_lone_class_costs_nothing():
    inputs, labels = sample(400, 0)
    labels[0] = 3
    found = runs.adapt(support=(inputs, labels))
    scores = found._evidence.held_out
    wrong = (scores.outputs.argmax(1) != scores.targets).sum()
    assert found.error_bound == pytest.approx(stats.beta.ppf(0.95, wrong + 1, 150 - wrong))
    for words in found.guarantee(coverage=0.9, max_error=0.1, turn_away=0.1).split("\n"):
        assert "on new inputs drawn as your examples were" in words
    assert "must be drawn at random" in str(found)


@pytest.mark.parametrize("seed", range(8))
def test_tiny_samples_give_a_classifier_and_a_certificate(seed):
    labels = np.array([0, 0, 1, 0, 2, 0, 1][: 3 + seed % 5])
    found = runs.adapt(support=(sample(len(labels), seed)[0], labels), seed=seed)
    assert 0 < found.error_bound <= 1
    assert np.isfinite(found.predict(sample(5, 9)[0]).probabilities).all()
    assert found.predict_sets(sample(5, 9)[0]).all()


@pytest.mark.parametrize("form", [pd.DataFrame, np.array])
def test_rows_that_agree_by_chance_are_certified_though_one_cell_is_a_fraction(form):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(1, 60, 300), "deck": random.integers(3, size=300)})
    table.age, labels = [0.5, *table.age[1:]], random.random(300) < 0.3
    assert runs.adapt(support=(form(table), labels)).error_bound is not None


def test_a_bound_that_the_commonest_answer_meets_is_vacuous():
    useless, useful = (runs.adapt(support=sample(400, 0, apart=x)) for x in (0, 4))
    assert useless.error_bound < 0.5
    assert ("vacuous" in useless.guarantee(), "vacuous" in useful.guarantee()) == (True, False)


@pytest.mark.parametrize("least", [0, 5])
def test_rare_and_left_out_classes_count_as_mistakes(least):
    """Each of a hundred classes is told perfectly, but the sample misses many of them."""
    random = np.random.default_rng(0)
    labels, truth = (random.integers(100, size=count) for count in (300, 3000))
    inputs, new = (np.eye(100)[x] + random.normal(0, 0.01, (len(x), 100)) for x in (labels, truth))
    found = runs.adapt(support=(inputs, labels), min_class_size=least, penalty=0.01)
    assert 0.1 < error(found, new, truth) < found.error_bound
    assert found.predict_sets(new, 0.95).all()
    assert "too little to go on" in found.guarantee(coverage=0.95)
    check = found.score((new, truth)).checks[0]
    assert check.measured == pytest.approx(error(found, new, truth))


@pytest.mark.parametrize("form", ["two files", "a column", "a folder"])
def test_given_rows_certify_and_the_others_are_only_fitted(form, tmp_path):
    chosen, given = frame(*sample(90, 0, [0.2, 0.3, 0.5], apart=3)), frame(*sample(200, 1))
    chosen["kind"], given["kind"] = ["u", "v", "u"] * 30, ["v", "new"] + ["u"] * 198
    chosen.to_csv(tmp_path / "train.csv", index=False)
    given.to_csv(tmp_path / "test.csv", index=False)
    options = {"support": tmp_path / "train.csv", "held_out": tmp_path / "test.csv"}
    if form == "a column":
        options = {"support": pd.concat([chosen.assign(split="train"), given.assign(split="test")])}
    elif form == "a folder":
        options = {"support": tmp_path}
    found = runs.adapt(**options)
    wrong = (found.predict(given).labels != given.label).sum()
    assert found.error_bound == pytest.approx(stats.beta.ppf(0.95, wrong + 1, 200 - wrong))
    assert "drawn as your held-out examples were" in found.guarantee()
    alone = runs.adapt(support=chosen, certify=False).predict(given[2:]).probabilities
    np.testing.assert_allclose(found.predict(given[2:]).probabilities, alone, atol=5e-3)


def test_given_rows_may_be_of_unknown_classes_or_count_equally(tmp_path):
    support, (inputs, labels) = sample(100, 0, apart=9), sample(200, 1, apart=9)
    np.savez(tmp_path / "s.npz", x=support[0], y=support[1])
    np.savez(tmp_path / "h.npz", x=inputs, y=np.where(np.arange(200) < 20, 7, labels))
    paths = {"support": tmp_path / "s.npz", "held_out": tmp_path / "h.npz"}
    assert main(flags("adapt", out=tmp_path / "c", **paths)) == 0
    found = runs.Classifier.load(tmp_path / "c")
    assert found.class_names == ("0", "1", "2")
    assert found.error_bound == pytest.approx(stats.beta.ppf(0.95, 21, 180))
    equal = runs.adapt(equal_classes=True, **paths)
    assert equal.error_bound == pytest.approx(1 - 0.05 ** (1 / 3 / np.bincount(labels[20:]).min()))
    with pytest.raises(InputError, match="same names"):
        runs.adapt(support=support, held_out=(inputs, labels + 5))
    with pytest.raises(InputError, match="--held-out certifies"):
        runs.adapt(certify=False, **paths)


def test_a_group_on_both_sides_gives_no_certificate():
    first, second = (
        data.dataset_from_arrays(*sample(60, seed), groups=np.arange(60) // 3 + start)
        for seed, start in enumerate((0, 19))
    )
    assert "1 group of held-out rows" in runs.adapt(support=first, held_out=second).guarantee()


@pytest.mark.parametrize(("count", "wrong", "alpha"), [(59, 0, 0.05), (29, 0, 0.1), (124, 2, 0.05)])
def test_the_exact_test_takes_so_many_answers(count, wrong, alpha):
    for size in (count - 1, count):
        held_out = Confidences(np.zeros(size), np.arange(size) < wrong)
        assert (_tested_exactly(held_out, None, alpha, 0.05)[0] < np.inf) == (size == count)


def test_the_exact_test_keeps_its_promise():
    """Above a threshold t, the error is (1 − t)/4."""
    random = np.random.default_rng(0)

    def drawn():
        odds = random.random(200)
        return Confidences(odds, random.random(200) < (1 - odds) / 2)

    thresholds = np.array([_tested_exactly(drawn(), drawn(), 0.15, 0.1)[0] for _ in range(400)])
    assert np.mean(thresholds < 0.4) <= 0.1 < np.mean(thresholds < 1)


def test_each_class_has_a_threshold_of_its_own(tmp_path, capsys):
    (inputs, labels), (new, truth) = sample(400, 0), sample(3000, 1)
    found = runs.adapt(support=(inputs, labels), held_out=sample(2000, 2), out=tmp_path / "c")
    overall, each = (found.score((new, truth), coverage=0.9, each_class=x) for x in (False, True))
    assert min(overall.coverage.values()) < 0.6 < 0.85 < min(each.coverage.values())
    sets = found.predict_sets(new, 0.9, each_class=True)
    assert each.coverage["2"] == sets[truth == 2, 2].mean()
    assert "fares worst" in each.checks[1].name
    assert found.predict_sets(new, 0.995, each_class=True)[:, 2].all()
    np.savez(tmp_path / "n.npz", x=new[:5])
    options = {"inputs": tmp_path / "n.npz", "coverage": 0.995, "each_class": True}
    assert main(flags("predict", tmp_path / "c", **options)) == 0
    assert "Every set holds '2': a class needs 199" in capsys.readouterr().err


def test_a_class_that_no_held_out_group_has_is_in_every_set():
    first, second = (
        data.dataset_from_arrays(*sample(90, seed, shares), groups=np.arange(90) // 3 + 30 * seed)
        for seed, shares in enumerate(([0.4, 0.4, 0.2], [0.6, 0.4]))
    )
    sets = runs.adapt(support=first, held_out=second).predict_sets(
        first.inputs, 0.8, each_class=True
    )
    assert sets.all(0).tolist() == [False, False, True]


def test_a_class_of_one_row_does_not_excuse_the_others_mistakes():
    labels = np.r_[np.arange(9).repeat(100), 9]
    is_wrong, weights = np.arange(901) % 5 == 1, 1 / np.bincount(labels)[labels]
    assert scoring._check(Outcome("Error", 0.078, is_wrong), weights, None).verdict == "exceeded"
    none_wrong = Outcome("Error", 0.078, np.zeros(901, bool))
    assert scoring._check(none_wrong, weights, None).verdict == "too few to tell"


@pytest.mark.parametrize("sizes", [(200, 30, 3), (5,) * 40, (1, 1, 500)])
def test_the_interval_covers_the_mean_of_the_classes_errors(sizes):
    random, labels = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    errors, shares = random.random(len(sizes)) / 2, 1 / np.array(sizes)[labels] / len(sizes)
    losses = random.random((200, len(labels))) < errors[labels]
    low, high = np.transpose([scoring._interval(x * 1.0, shares, None, 0.025) for x in losses])
    assert np.mean((low <= errors.mean()) & (errors.mean() <= high)) >= 0.95


def prices(count, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(count, 3)), columns=[*"abc"])
    return table.assign(price=500 + 30 * table.a - 10 * table.b + random.normal(0, 5, count))


def test_one_table_gives_ridge_regression_and_intervals_with_no_cap(tmp_path):
    table, new = prices(300, 0), prices(3000, 1)
    options = {"support": table, "target_column": "price"}
    inputs = table[[*"abc"]].to_numpy()
    theirs = Ridge(20 * inputs.var(0).sum()).fit(inputs, table.price).predict(inputs)
    ours = runs.adapt(penalty=20, certify=False, **options)
    np.testing.assert_allclose(ours.predict(table).values, theirs, rtol=1e-5)
    pair = runs.adapt(support=(inputs, table.price), target_column="y", penalty=20, certify=False)
    np.testing.assert_allclose(pair.predict(inputs).values, theirs, rtol=1e-5)

    runs.adapt(out=tmp_path / "c", **options)
    found = runs.Classifier.load(tmp_path / "c")
    assert (found.error_bound, "--loss-cap" in found.guarantee()) == (None, True)
    lower, upper = found.predict_intervals(new, 0.9).T
    assert np.mean((lower <= new.price) & (new.price <= upper)) == pytest.approx(0.9, abs=0.05)
    capped = runs.adapt(loss_cap=200, **options)
    (card := capped.score(new)).save(tmp_path / "s")
    assert 23 < card.mean_squared_error < 28 < capped.error_bound < 60
    assert json.loads((tmp_path / "s/scores.json").read_text())["checks"][0]["verdict"] == "held"


def test_the_estimator_certifies_when_asked_and_fits_its_preprocessor_after_the_split():
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(101, 3000)), np.arange(101) % 2
    assert FewShotClassifier().fit(inputs[:, :5], labels).error_bound_ is None
    leaked = SelectKBest(k=40).fit_transform(inputs, labels)
    assert FewShotClassifier(certify=True).fit(leaked, labels).error_bound_ < 0.4
    found = FewShotClassifier(certify=True, preprocessor=SelectKBest(k=40)).fit(inputs, labels)
    assert found.error_bound_ > 0.5
    assert found.predict_proba(inputs).shape == (101, 2)


def test_the_estimators_weights_are_scikit_learns():
    (inputs, labels), weights = sample(200, 0), np.random.default_rng(1).integers(0, 9, 200)
    ours = FewShotClassifier(penalty=1e-4).fit(inputs, labels, sample_weight=weights)
    theirs = LogisticRegression(C=1e4).fit(inputs, labels, sample_weight=weights)
    new = sample(2000, 2)[0]
    assert np.mean(ours.predict(new) == theirs.predict(new)) > 0.995


@pytest.mark.slow
def test_a_run_on_natural_tasks_judges_its_bounds_by_the_commonest_class(tmp_path):
    table = frame(*sample(1800, 0, [0.9, 0.1], apart=0)).assign(site=np.arange(1800) // 60)
    table.to_csv(tmp_path / "t.csv", index=False)
    settings = {"task_column": "site", "method": "logistic", "shots": 40, "queries": 10}
    found = runs.run(out=tmp_path / "r", data=tmp_path / "t.csv", **settings)["holdout_certificate"]
    assert found["mean"] < 0.5
    assert found["vacuous_tasks"] == len(found["per_task"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["proto", "lml"])
def test_after_a_run_a_sample_keeps_its_shares(method, tmp_path):
    settings = {"method": method, "steps": 5, "shots": 5, "test_tasks": 2, "certify": False}
    runs.run(out=tmp_path / "r", data=write_clusters(tmp_path / "c.npz"), **settings)
    width = np.load(tmp_path / "c.npz")["x"].shape[1]
    (inputs, labels), (new, truth) = (
        (500 * np.resize(x.T, (width, len(x))).T, y) for x, y in (sample(400, 0), sample(3000, 1))
    )
    found = runs.adapt(tmp_path / "r", support=(inputs, labels))
    np.testing.assert_allclose(found.predict(new).probabilities.mean(0), SHARES, atol=0.05)
    equal = runs.adapt(tmp_path / "r", support=(inputs, labels), equal_classes=True)
    assert error(found, new, truth) < min(found.error_bound, error(equal, new, truth) - 0.02)
    assert "drawn as your examples were" in found.guarantee()
    assert method == "proto" or "each class counting equally" in found.guarantee(gibbs=True)
    given = runs.adapt(tmp_path / "r", support=(inputs, labels), held_out=(new, truth))
    assert (given.error_bound < found.error_bound, given.certificate) == (True, None)


@pytest.mark.slow
def test_texts_and_photos_may_be_given_to_hold_out(tmp_path):
    trunk = f"hf:{write_text_checkpoint(tmp_path / 'texts')}"
    (texts, labels), (new, truth) = tickets(4), tickets(10, seed=3, topics=TOPICS[:4])
    given = pd.DataFrame({"text": new, "label": truth})[3:]
    for fine_tune in (False, True):
        found = runs.adapt(
            support=(texts[1:], labels[1:]), held_out=given, trunk=trunk, fine_tune=fine_tune
        )
        assert found.error_bound == pytest.approx(stats.beta.ppf(0.95, 11, 27))

    first, second = stripes(2, 12)
    write_folders(tmp_path / "photos/train", {"a": first[:3], "b": second[:3]})
    write_folders(tmp_path / "photos/test", {"a": first[3:], "b": second[3:8]})
    options = {"trunk": f"hf:{write_checkpoint(tmp_path / 'model', 'vit')}", "show_examples": True}
    apart = {"support": tmp_path / "photos/train", "held_out": tmp_path / "photos/test"}
    for number, paths in enumerate([apart, {"support": tmp_path / "photos"}]):
        found = runs.adapt(out=tmp_path / str(number), **paths, **options)
        assert found.error_bound == pytest.approx(1 - 0.05 ** (1 / 14))


@pytest.mark.slow
def test_the_experiment_keeps_up_with_scikit_learn(tmp_path):
    numbers = prices(900, 0).rename(columns={"price": "target"})
    for kind, table in {"classes": frame(*sample(900, 0)), "numbers": numbers}.items():
        (tmp_path / kind).mkdir()
        table.to_csv(tmp_path / kind / "t.csv", index=False)
    samples.main(tmp_path, draws=1, out=tmp_path)
    for row in json.loads((tmp_path / "samples.json").read_text()).values():
        assert row["all"] == pytest.approx(row["scikit-learn"], rel=0.05)


def test_correcting_a_label_of_equal_classes_moves_few_rows_across_the_split():
    labels, keys = np.arange(200) % 2, Keys.of(0)
    sides = []
    for own in (labels, np.where(np.arange(200) == 0, 1, labels)):
        rows = data.dataset_from_arrays(np.zeros((200, 1)), own)
        sides.append(held_out_rows(keys, problem_of(rows, equal_classes=False), rows))
    assert np.mean(sides[0] != sides[1]) < 0.1


def test_a_blank_held_out_row_is_a_mistake(tmp_path):
    texts, labels = tickets(30)
    rows = pd.DataFrame({"text": texts, "label": labels, "ticket_id": np.arange(90) ** 2 + 1000})
    blank = pd.DataFrame({"text": "", "label": "other", "ticket_id": np.arange(90) ** 2 + 10**5})
    trunk = f"hf:{write_text_checkpoint(tmp_path / 'model')}"
    found = runs.adapt(support=pd.concat([rows, blank]), trunk=trunk, independent_rows=True)
    assert found.predict([""]).labels == [""]
    assert found.error_bound > 0.5

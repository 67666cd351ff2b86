"""A classifier's guarantee on data that is in groups, is numbered, or was prepared otherwise."""

import csv
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import metalearn
from metalearn import Examples, data, runs
from metalearn.classifiers import Classifier
from metalearn.classifiers.evidence import Extent
from metalearn.cli import main
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import BalancedClasses
from metalearn.learners import LogisticRegression
from tests.helpers import flags, refusal


def patients(seed, count=12, each=15):
    """Each patient's rows are alike, and the label has nothing to do with them."""
    random, who = np.random.default_rng(seed), np.repeat(np.arange(count), each)
    x = random.normal(size=(count, 24))[who] + 0.3 * random.normal(size=(len(who), 24))
    return x.astype(np.float32), random.permutation(np.arange(count) % 2)[who], who


def write_table(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def features(x):
    return {f"f{place}": column for place, column in enumerate(x.T)}


@dataclass(frozen=True)
class Nearest:
    """It compiles far quicker than a fit does."""

    def adapt(self, key, state, support):
        return support

    def predict(self, adapted, inputs):
        distances = jnp.square(inputs[:, None] - adapted.inputs).sum(-1)
        return jax.nn.one_hot(adapted.targets[distances.argmin(1)], 2)


@pytest.mark.parametrize("names_groups", [True, False])
def test_the_bound_covers_new_groups_only_if_they_are_named(names_groups):
    failures = 0
    for seed in range(12):
        x, y, who = patients(seed)
        groups = who if names_groups else None
        support = Examples(x, y, np.ones(len(y), bool), num_classes=2, groups=groups)
        found = metalearn.certify_holdout(jax.random.key(0), Nearest(), {}, support)
        failures += found.bound < 0.5
        if names_groups:
            assert not set(who[found.held_out]) & set(who[~found.held_out])
            assert set(y[~found.held_out]) == {0, 1}
    assert failures <= 1 if names_groups else failures == 12


def test_groups_count_equally():
    groups = np.repeat(np.arange(8), [1, 2, 3, 4, 5, 6, 7, 50])
    is_wrong = (groups == 7) | (np.arange(len(groups)) == 1)
    scores = HeldOutScores(np.eye(2)[is_wrong * 1], groups * 0, BalancedClasses(ways=2), groups)
    wanted = metalearn.bounds.bounded_mean(losses=[0, 0.5, 0, 0, 0, 0, 0, 1], delta=0.05).total
    assert scores.certificate(0.05).bound == pytest.approx(float(wanted), abs=1e-6)


def test_folds_keep_groups_whole_and_spread_the_classes():
    x, y, who = patients(0)
    mask = np.arange(len(y)) % 15 < 12
    examples = Examples(x, y, mask, num_classes=2, groups=7 * who[::-1] + 100)
    folds = np.asarray(jax.jit(lambda e: e.folds(jax.random.key(0), 3))(examples))[mask]
    assert len(set(zip(who[mask], folds, strict=True))) == 12
    assert np.bincount(2 * folds + y[mask]).tolist() == [24] * 6


@pytest.mark.parametrize("form", ["text ids", "number ids", "arrays"])
def test_adapt_holds_out_whole_groups_by_an_id_that_rows_share(form, tmp_path, caplog):
    x, y, who = patients(0)
    if form == "arrays":
        np.savez(path := tmp_path / "p.npz", x=x, y=y, patient_id=who)
    else:
        ids = [f"p{number:03}" for number in who] if form == "text ids" else who
        path = write_table(tmp_path / "p.csv", {"patient_id": ids, "label": y, **features(x)})
    careless = runs.adapt(support=path, independent_rows=True)
    assert "'patient_id' looks like an id that rows share" in caplog.text

    runs.adapt(support=path, out=tmp_path / "c")
    careful = Classifier.load(tmp_path / "c")
    assert careless.error_bound < 0.5 < careful.error_bound
    assert careful.error_bound == runs.adapt(support=path, group_column="patient_id").error_bound
    assert careful.score(path).checks[0].promised == careful.error_bound
    assert "on the rows of a new group" in careful.guarantee()
    assert "each group counting equally" in careful.reminder()
    assert careful._evidence.held_out.certificate(0.05).bound == careful.error_bound


def test_dates_in_order_limit_every_promise_to_their_period(tmp_path, caplog):
    x, y, _ = patients(0, count=60, each=1)
    days = (np.datetime64("2024-01-05") + np.arange(60)).astype(str)
    path = write_table(tmp_path / "t.csv", {"day": days, "label": y, **features(x)})
    found, period = runs.adapt(support=path), "only those dated 2024-01-05 to 2024-03-04"
    assert period in found.guarantee()
    assert period in found.guarantee(coverage=0.8)


def test_groups_excuse_their_own_copies_and_need_some_to_spare():
    x, y, who = patients(0, each=1)
    copies = data.dataset_from_arrays(*(a.repeat(15, 0) for a in (x, y)), groups=who.repeat(15))
    assert runs.adapt(support=copies).error_bound > 0.5
    x, y, who = patients(0, count=2)
    found = runs.adapt(support=data.dataset_from_arrays(x, y, groups=who))
    assert "The fit needs all 2 groups" in found.guarantee()


@pytest.mark.parametrize("header", ["colour", "stage", "class_id"])
def test_a_category_is_not_taken_for_an_id(header, tmp_path):
    x, _, who = patients(0)
    cells = {"colour": np.array(list("rgb"))[who % 3], "class_id": 100 + who % 4}
    column = cells.get(header, [f"stage{number % 4}" for number in who])
    path = write_table(tmp_path / "t.csv", {header: column, "label": who % 4, **features(x)})
    assert data.load_dataset(path).shared_ids is None


NUMBERINGS = {
    "No": np.arange(1, 61),
    "sample": np.arange(1000, 1060),
    "idx": np.random.default_rng(0).permutation(60),
    "X": np.flatnonzero(np.arange(75) % 5),
    "countdown": np.arange(60)[::-1],
}


@pytest.mark.parametrize("header", NUMBERINGS)
def test_a_row_number_is_known_by_its_values(header, tmp_path):
    random = np.random.default_rng(0)
    real = {"age": random.integers(20, 80, 60), "price": random.permutation(9000)[:60]}
    columns = {header: NUMBERINGS[header], **real, "label": np.arange(60) // 20}
    found = data.load_dataset(write_table(tmp_path / "t.csv", columns))
    assert found.features == ("age", "price")
    assert header in found.left_out[0]


def test_a_row_number_is_never_the_only_feature_and_is_named_in_an_array(tmp_path, capsys):
    path = write_table(tmp_path / "t.csv", {"idx": range(60), "label": np.arange(60) // 30})
    assert "only counts its rows" in refusal(capsys, "adapt", support=path, out=tmp_path / "c")
    x, y, _ = patients(0)
    x[:, 3] = np.arange(len(x))
    assert "Column 3 counts the rows" in str(runs.adapt(support=data.dataset_from_arrays(x, y)))


def pooled_features(seed, count=30):
    centres = 1.1 + 0.6 * np.random.default_rng(0).normal(size=(3, 24))
    y = np.repeat(np.arange(3), count)
    return (centres[y] + 0.3 * np.random.default_rng(seed).normal(size=(len(y), 24))).clip(0), y


def test_vectors_of_another_backbone_are_refused(tmp_path, capsys):
    x, y = pooled_features(1)
    for name, digest in (("a", "aaaa"), ("b", "bbbb"), ("moved", "aaaa")):
        made_by = f"hf:model-{name} at 224 pixels, with digest {digest}"
        np.savez(tmp_path / f"{name}.npz", x=x, y=y, backbone=made_by)
    classifier = runs.adapt(support=tmp_path / "a.npz", out=tmp_path / "c")
    message = refusal(capsys, "predict", tmp_path / "c", inputs=tmp_path / "b.npz")
    assert "model-a" in message
    assert "model-b" in message
    assert classifier.predict(tmp_path / "moved.npz").labels == list(map(str, y))


CHANGES = {
    "none": lambda x: x,
    "one row": lambda x: x[:1],
    "unit length": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    "other units": lambda x: 5 * x,
    "other signs": lambda x: -x,
    "a third of them": lambda x: x / np.where(np.arange(len(x)) % 3, 1, 8)[:, None],
}


@pytest.mark.parametrize("change", CHANGES)
def test_inputs_of_another_kind_get_a_warning_in_place_of_the_bound(change, tmp_path, capsys):
    runs.adapt(support=data.dataset_from_arrays(*pooled_features(1)), out=tmp_path / "c")
    np.savez(tmp_path / "new.npz", x=CHANGES[change](pooled_features(2, 200)[0]))
    capsys.readouterr()
    assert main(flags("predict", tmp_path / "c", inputs=tmp_path / "new.npz")) == 0
    said, is_changed = capsys.readouterr().err, change not in {"none", "one row"}
    assert ("unlike the examples" in said) == is_changed
    assert ("the error is at most" in said) != is_changed


@pytest.mark.parametrize(("width", "count"), [(1, 4), (2, 10), (3, 100), (64, 2), (384, 10)])
def test_inputs_of_the_same_kind_seldom_get_that_warning(width, count):
    random = np.random.default_rng(0)
    draws = (1 + random.standard_t(5, size=(count + 50, width)) for _ in range(200))
    alarms = [Extent.of(x[:count]).excludes(x[count:]).mean() > 0.1 for x in draws]
    assert np.mean(alarms) <= (0.1 if count < 10 else 0.01)


def test_a_subclass_of_our_learner_gets_one_input_at_a_time():
    class ByPosition(LogisticRegression):
        def predict(self, adapted, inputs):  # Held-out rows come in class order.
            return jax.nn.one_hot(2 * jnp.arange(len(inputs)) // len(inputs), 2)

    x = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    support = Examples(x, np.arange(100) // 50, np.ones(100, bool), num_classes=2)
    assert metalearn.certify_holdout(jax.random.key(0), ByPosition(), {}, support).bound > 0.5


def test_the_advice_says_when_more_examples_void_the_bound():
    found = runs.adapt(support=data.dataset_from_arrays(*pooled_features(1)))
    assert "until the bound looks good" in str(found)

"""A run's guarantees on data as people have it: with copies, in time order, or in groups."""

import datetime
import importlib
import sys

import jax
import numpy as np
import pytest

from metalearn import InputError, data, runs
from metalearn.cli import main
from metalearn.encoders import VectorEncoder
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.independence import check_new
from metalearn.runs.contract import with_own_code_checked
from tests.helpers import flags, plan_for, write_clusters

QUICK = {"method": "logistic", "ways": 2, "shots": 4, "queries": 5, "test_tasks": 4}
GUARANTEES = {"holdout_certificate", "forecast", "certificate", "environment_certificates"}
IN_TIME = {"method": "scratch", "task_column": "site", "target_column": "level", "shots": 4}


def noise(count):
    return np.random.default_rng(0).normal(size=(count, 8)).astype(np.float32)


def test_a_run_certifies_no_copies(tmp_path, caplog):
    copies = data.dataset_from_arrays(noise(40).repeat(10, 0), np.arange(400) // 20)
    result = runs.run(out=tmp_path, data=copies, **QUICK)
    assert not GUARANTEES & result.keys()
    assert "repeat others" in result["no_holdout_certificate"]
    assert "nothing is certified" in caplog.text
    with pytest.raises(InputError, match="repeat others"):
        runs.adapt(tmp_path, support=data.dataset_from_arrays(-noise(8), [0, 1] * 4), forecast=True)


def test_a_run_certifies_no_rows_that_it_trained_on(tmp_path):
    x, y = noise(120), np.arange(120) // 12
    parts = {"x_train": x, "y_train": y, "x_test": x[:48], "y_test": y[:48] + 100}
    np.savez(tmp_path / "d.npz", **parts, x_val=-x[:24], y_val=y[:24] + 200)
    result = runs.run(out=tmp_path / "r", data=tmp_path / "d.npz", **QUICK)
    assert not GUARANTEES & result.keys()
    assert "48 of 48" in result["no_forecast"]


def test_a_rare_duplicate_in_a_large_collection_is_only_mentioned():
    x = noise(2000)
    x[1] = x[0]
    dataset, seen = data.dataset_from_arrays(x, np.arange(2000) // 20), np.zeros(0, "<u8")
    assert "row 1" in check_new(dataset, seen, by_chance=False)
    x[2:8] = x[0]
    dataset = data.dataset_from_arrays(x, np.arange(2000) // 20)
    assert "row 7" in check_new(dataset, seen, by_chance=False)
    with pytest.raises(NoCertificateError):  # They are 7% of a task that has that class.
        check_new(dataset, seen, by_chance=False, equal_classes=5)


def test_only_copies_among_the_tested_rows_count():
    x, seen = noise(100), np.zeros(0, "<u8")
    rows, tested = np.r_[:50, np.repeat(np.arange(50, 100), 3)], np.arange(200) < 50
    dataset = data.dataset_from_arrays(x[rows], rows % 2)
    assert not check_new(dataset, seen, by_chance=False, tested=tested)
    rows[50:55] = range(5)
    dataset = data.dataset_from_arrays(x[rows], rows % 2)
    with pytest.raises(NoCertificateError, match=r"row 4\. That is 5 of the 50"):
        check_new(dataset, seen, by_chance=False, tested=tested)


def tables():
    random = np.random.default_rng(0)
    measured, ages = random.normal(size=(4, 3)), random.integers(20, 80, (100, 4))
    yield "four rows, joined", measured.repeat(40, 0), True
    yield "two rows, joined", np.sin(np.arange(24)).reshape(2, 12).repeat(40, 0), True
    yield "joined unevenly", measured.repeat([2, 30, 7, 11], 0), True
    yield "whole numbers, twice", ages.repeat(2, 0), True
    yield "whole numbers", ages, False
    yield "yes or no", random.random((160, 3)) < [0.5, 0.1, 0.3], False
    one_hot = np.eye(10)[random.integers(0, 10, 200)]
    yield "one-hot", np.column_stack([one_hot, random.integers(0, 5, 200)]), False
    yield "answers from 1 to 5", random.integers(1, 6, (40, 20)).repeat(3, 0), True
    town = random.integers(0, 12, (300, 1))
    yield "settled by a town", np.c_[town, town // 2, town**2, random.integers(0, 40, 300)], False
    yield "mostly zero", random.normal(size=(160, 3)) * (random.random((160, 1)) < 0.3), False


@pytest.mark.parametrize(("name", "table", "are_copies"), list(tables()), ids=lambda x: str(x)[:20])
def test_a_natural_task_may_repeat_rows_only_by_chance(name, table, are_copies):
    task = data.dataset_from_arrays(table[:, :-1], targets=table[:, -1])
    if are_copies:
        with pytest.raises(NoCertificateError, match="too many for chance"):
            check_new(task, np.zeros(0, "<u8"), by_chance=True)
    else:
        assert not check_new(task, np.zeros(0, "<u8"), by_chance=True)


def write_readings(path, *, sites=30, seed=0, copies=1, as_time=str):
    """Each site's level rises by 10 a day. The rows are shuffled."""
    random = np.random.default_rng(seed)
    rows = [
        f"{seed}.{site}x,{as_time(day)},{random.normal():.4f},{10 * day + random.normal():.4f}"
        for site in range(sites)
        for day in range(12)
    ]
    path.write_text("\n".join(["site,day,dose,level", *random.permutation(rows * copies)]))
    return path


def as_date(day):
    return datetime.date(2023, 12, 25) + datetime.timedelta(day)


@pytest.fixture(scope="module")
def in_time(tmp_path_factory):
    folder = tmp_path_factory.mktemp("time")
    table = write_readings(folder / "readings.csv", as_time=as_date)
    runs.run(out=folder / "run", data=table, order_column="day", loss_cap=1e4, **IN_TIME)
    return folder


def test_a_run_in_time_order_learns_from_first_rows(in_time):
    run = runs.load(in_time / "run")
    target = run.result["data"]["inputs"]["target"]
    for part in ("train", "test"):
        levels = run.tasks(part).tasks(np.arange(50)).support.targets[..., 0]
        days = np.rint((target["centre"] + target["scale"] * levels) / 10)
        np.testing.assert_array_equal(days, np.tile(np.arange(4), (50, 1)))
    assert "aren't independent" in run.result["no_holdout_certificate"]
    forecast = run.result["forecast"]
    assert forecast["scored_on"] == "8 later rows"
    assert forecast["calibration_error"] == pytest.approx(run.result["mse"]["mean"], rel=1e-3)


def test_a_new_task_in_time_order_gets_a_forecast_and_no_certificate(in_time, tmp_path):
    lines = write_readings(tmp_path / "n.csv", sites=1, seed=5, as_time=as_date).read_text().split()
    (tmp_path / "n.csv").write_text("\n".join([lines[0], *sorted(lines[1:])[:4]]))
    assert runs.adapt(in_time / "run", support=tmp_path / "n.csv").error_bound is None
    found = runs.adapt(in_time / "run", support=tmp_path / "n.csv", forecast=True, delta=0.2)
    assert "must be its first rows" in found.guarantee()
    assert "8 later rows" in found.guarantee()


def test_the_order_is_part_of_a_run(in_time, tmp_path):
    with pytest.raises(InputError, match="order-column"):
        runs.run(out=in_time / "run", data=in_time / "readings.csv", **IN_TIME)
    other = write_readings(tmp_path / "o.csv", seed=3, sites=6, as_time=as_date)
    result = runs.score(in_time / "run", data=other, out=tmp_path / "s", certify=False)
    assert result["mse"]["mean"] == pytest.approx(
        runs.load(in_time / "run").result["mse"]["mean"], rel=0.3
    )


def test_a_run_in_no_order_asks_for_a_random_sample_and_refuses_joined_rows(tmp_path):
    result = runs.run(
        out=tmp_path / "r", data=write_readings(tmp_path / "r.csv"), loss_cap=9, **IN_TIME
    )
    assert "random sample" in result["forecast"]["assumes"]
    assert "random sample" in result["environment_certificates"]["heldout_tasks"]["population"]
    new = write_readings(tmp_path / "n.csv", sites=1, seed=5)
    (short := tmp_path / "s.csv").write_text("\n".join(new.read_text().split()[:5]))
    with pytest.raises(InputError, match="at random"):
        runs.adapt(tmp_path / "r", support=short, forecast=True, order_column="day")
    joined = write_readings(tmp_path / "j.csv", sites=1, seed=6, copies=5)
    assert "too many for chance" in runs.adapt(tmp_path / "r", support=joined).guarantee()
    joined = write_readings(tmp_path / "j.csv", copies=5)
    assert not GUARANTEES & runs.run(out=tmp_path / "j", data=joined, loss_cap=9, **IN_TIME).keys()


@pytest.mark.parametrize(
    "as_time",
    [
        str,
        as_date,
        lambda day: f"2024/01/{day + 1:02}",
        lambda day: f"2024-01-01T{day:02}:00+02:00",
    ],
)
def test_times_are_numbers_or_dates(as_time, tmp_path):
    path = write_readings(tmp_path / "t.csv", sites=1, as_time=as_time)
    found = data.load_dataset(path, target_column="level", order_column="day")
    assert (np.diff(found.targets[np.argsort(found.order)]) > 0).all()


@pytest.mark.parametrize(("cell", "cause"), [("03/04/2024", "year first"), ("", "has no time")])
def test_an_ambiguous_or_missing_time_is_refused(cell, cause, tmp_path):
    path = write_readings(tmp_path / "t.csv", as_time=lambda day: as_date(day) if day else cell)
    with pytest.raises(InputError, match=cause):
        data.load_dataset(path, target_column="level", order_column="day")


def test_a_run_calibrates_within_groups_of_classes(tmp_path):
    arrays = dict(np.load(write_clusters(tmp_path / "c.npz")))
    np.savez(path := tmp_path / "c.npz", **arrays, family=arrays["y"] % 3, row=np.arange(1800) % 7)
    result = runs.run(out=tmp_path / "r", data=path, group_column="family", **QUICK)
    families = np.bincount([int(name) % 3 for name in result["data"]["classes"]["test"]])
    assert result["forecast"]["num_tasks"] == (families // 2).sum()
    mine = data.dataset_from_arrays(noise(8), list("ab") * 4)
    assert "from one group" in runs.adapt(tmp_path / "r", support=mine, forecast=True).guarantee()
    with pytest.raises(InputError, match="each class must lie in one"):
        runs.run(out=tmp_path / "x", data=path, group_column="row", **QUICK)


OWN_METHOD = '''
import dataclasses, optax, own_helpers
from metalearn.learners import LogisticRegression

SIGN, OPTIMISER = 1, optax.sgd(0.1)

def turned(logits, power=1):
    """A docstring."""
    return SIGN * OPTIMISER.update(logits**power, OPTIMISER.init(logits))[0] * -1  # A comment.

@dataclasses.dataclass(frozen=True)
class Mine(LogisticRegression):
    def predict(self, adapted, inputs):
        return own_helpers.scaled(turned(super().predict(adapted, inputs)))
'''


@pytest.fixture
def own_method(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def written(old="", new=""):
        sources = {"own_helpers": "def scaled(x): return 2 * x", "own_method": OWN_METHOD}
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new) if old else source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("own_method").Mine()

    return written


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("return own_", "return -own_", True),
        ("SIGN *", "SIGN +", True),
        ("= 1, optax", "= -1, optax", True),
        ("sgd(0.1)", "sgd(0.2)", True),
        ("power=1", "power=3", True),
        ("2 * x", "3 * x", True),
        ("A comment.", "Another.\n\n", False),
        ("A docstring.", "Another.", False),
    ],
)
def test_a_change_of_code_is_noticed_and_one_of_words_is_not(own_method, old, new, matters):
    def described(method):
        plan = plan_for({"method": method, "trunk": "none"})
        return with_own_code_checked(plan, VectorEncoder.like(np.ones((2, 3), "float32"))).own

    assert (described(own_method()) != described(own_method(old, new))) == matters


def test_a_run_does_not_reprint_the_result_of_other_code(own_method, tmp_path, caplog):
    settings = QUICK | {"data": write_clusters(tmp_path / "c.npz"), "certify": False, "steps": 0}
    runs.run(out=tmp_path / "r", **settings | {"method": own_method()})
    changed = own_method("return own_", "return -own_")
    with pytest.raises(InputError, match="differs from this one"):
        runs.run(out=tmp_path / "r", **settings | {"method": changed})
    assert runs.load(tmp_path / "r", method=changed).result["accuracy"]["mean"] > 0.5
    assert "about the old code" in caplog.text


@pytest.mark.slow
def test_a_classifier_gives_no_guarantee_for_other_code(own_method, tmp_path):
    settings = QUICK | {"data": write_clusters(tmp_path / "c.npz"), "certify": False, "steps": 0}
    runs.run(out=tmp_path / "r", **settings | {"method": (first := own_method())})
    new = {"support": write_clusters(tmp_path / "new.npz", classes=2, seed=1), "certify": True}
    bound = runs.adapt(tmp_path / "r", method=first, out=tmp_path / "a", **new).error_bound
    assert runs.Classifier.load(tmp_path / "a", method=first).error_bound == bound < 0.5
    changed = own_method("return own_", "return -own_")
    assert runs.Classifier.load(tmp_path / "a", method=changed).error_bound is None
    bound = runs.adapt(tmp_path / "r", method=changed, out=tmp_path / "b", **new).error_bound
    assert runs.Classifier.load(tmp_path / "b", method=changed).error_bound == bound > 0.5


def test_intervals_come_from_other_tasks_first_rows(in_time, tmp_path, capsys):
    lines = write_readings(tmp_path / "n.csv", sites=1, seed=5, as_time=as_date).read_text().split()
    for name, rows in {"first": sorted(lines[1:])[:4], "later": sorted(lines[1:])[4:]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([lines[0], *rows]))
    support, later = tmp_path / "first.csv", tmp_path / "later.csv"
    found = runs.adapt(in_time / "run", support=support, forecast=True, out=tmp_path / "c")
    run = runs.load(in_time / "run")
    tasks, scale = run.tasks("test"), run.result["data"]["inputs"]["target"]["scale"]
    residuals = []
    for task in map(tasks.task, range(tasks.count)):
        adapted = run.learner.adapt(jax.random.key(0), run.state, task.support)
        outputs = run.learner.predict(adapted, task.query.inputs)
        residuals += np.abs(outputs - task.query.targets)[task.query.mask, 0].tolist()
    half = scale * np.quantile(residuals + [1e9] * 8, 0.7, method="inverted_cdf")
    expected = found.predict(later).values[:, None] + [-half, half]
    np.testing.assert_allclose(found.predict_intervals(later, 0.7), expected, atol=0.003 * half)

    assert main(flags("predict", tmp_path / "c", inputs=later, coverage=0.7)) == 0
    out, err = capsys.readouterr()
    assert out.startswith("input,value,lower,upper\n")
    assert "Forecast: on average over tasks, at least 70% of the intervals" in err
    assert np.isinf(found.predict_intervals(later, 0.99)).all()
    assert "it takes 99" in found.guarantee(coverage=0.99)
    assert found.score(later, coverage=0.7).checks[1].benefit["width"] == pytest.approx(
        2 * half, 3e-3
    )
    with pytest.raises(InputError, match="serves only --coverage with no --delta"):
        found.predict_intervals(later, 0.7, delta=0.1)


def test_a_run_reports_its_sets_and_gives_them_to_one_shot(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(500).repeat(12)
    inputs = (random.normal(size=(500, 4))[labels] + random.normal(0, 0.6, (6000, 4))).astype("f4")
    collection = data.dataset_from_arrays(inputs[:4800], labels[:4800])
    result = runs.run(out=tmp_path, data=collection, coverage=0.7, **QUICK | {"test_tasks": 60})
    for sets in (result[name]["sets"] for name in ("forecast", "holdout_certificate")):
        assert 0.68 < sets["coverage"] < 0.9
        assert 0.7 < sets["size"] < 1.3
    found = runs.adapt(tmp_path, support=(inputs[[4800, 4812]], ["a", "b"]), forecast=True)
    scores = found._evidence.other_tasks.scores
    limit = np.quantile(np.append(scores, [9e9] * 22), 0.9, method="inverted_cdf")
    chances = found.predict(inputs[4800:]).probabilities
    assert ((-np.log(chances) <= limit) == found.predict_sets(inputs[4800:], 0.9)).mean() > 0.999

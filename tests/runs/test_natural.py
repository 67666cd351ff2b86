"""Natural tasks, for classification and for regression."""

import csv
import io
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import beta

import metalearn
from metalearn import Examples, InputError, data, runs
from metalearn.bounds import bounded_mean
from metalearn.cli import main
from tests.helpers import fingerprint, flags, refusal, write_sites

REGRESSION = {"task_column": "site", "target_column": "price", "ignore_columns": "kind", "shots": 6}
CLASSES = {"task_column": "site", "label_column": "kind", "ignore_columns": "price", "shots": 6}
BIASED = REGRESSION | {"method": "biased-regularisation", "steps": 200, "task_batch": 8}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("data") / "sites.csv")


@pytest.fixture(scope="module")
def ridge_run(tmp_path_factory, sites):
    out = tmp_path_factory.mktemp("ridge")
    runs.run(out=out, data=sites, loss_cap=4e4, validate_every=100, validation_tasks=5, **BIASED)
    return out


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


def chernoff(mean, count, cap, delta=0.05):
    def excess(bound):
        kl = rel_entr(mean / cap, bound) + rel_entr(1 - mean / cap, 1 - bound)
        return kl - np.log(1 / delta) / count

    return cap * brentq(excess, mean / cap, 1 - 1e-12)


def test_each_task_is_its_own_rows_once():
    sizes = [3, 9, 5]
    owners = np.random.RandomState(0).permutation(np.repeat(range(3), sizes))
    rows = Examples(np.arange(17.0)[:, None], owners, np.ones(17, bool), num_classes=3)
    source = data.NaturalTasks.of(jax.random.key(0), rows, owners, shots=2)
    tasks = jax.device_get(source.tasks(jnp.arange(6)))
    for number in range(6):
        support, query = (x.inputs[number, x.mask[number], 0] for x in (tasks.support, tasks.query))
        assert len(support) == 2
        assert sorted([*support, *query]) == np.flatnonzero(owners == number % 3).tolist()
    assert (tasks.support.inputs[1] != tasks.support.inputs[4]).any()
    with pytest.raises(InputError, match="more rows than its 3 shots"):
        data.NaturalTasks.of(jax.random.key(0), rows, owners, shots=3)


@pytest.mark.parametrize("count", [3, 12])
def test_the_ridge_learner_zeroes_the_gradient_of_equation_1(count):
    random = np.random.RandomState(count)
    x, y, bias = (
        random.normal(size=(count, 5)),
        random.normal(size=(count, 1)),
        random.normal(size=(1, 6)),
    )
    mask = np.arange(count) != 1
    support = Examples(np.where(mask[:, None], x, np.nan), y, mask, num_classes=1)
    learner = metalearn.biased_ridge(None, optax.sgd(0.1), strength=0.7)
    state = learner.init(
        jax.random.key(0), jax.tree.map(lambda a: a[None], metalearn.Task(np.zeros(()), support))
    )
    state = state._replace(weights={"trunk": {}, "head": {"bias": jnp.asarray(bias)}})
    head = np.asarray(learner.adapt(jax.random.key(0), state, support).weights["head"])[0]
    design = np.column_stack([x, np.ones(count)])[mask]
    slope = 2 * design.T @ (design @ head - y[mask, 0]) / mask.sum() + 0.7 * (head - bias[0])
    np.testing.assert_allclose(slope, 0, atol=1e-4)


def test_regression_is_scored_in_the_targets_units_on_all_other_rows(ridge_run, sites):
    run, table = runs.load(ridge_run), rows_of(sites)
    result, names = run.result, run.result["data"]["tasks"]
    assert [len(names[part]) for part in names] == [19, 5, 6]
    prices = np.array([float(x["price"]) for x in table if x["site"] in names["train"]])
    for number, name in enumerate(names["test"]):
        task = run.tasks().task(number)
        own = [x for x in table if x["site"] == name]
        assert task.query.mask.sum() == len(own) - 6
        adapted = run.learner.adapt(jax.random.key(0), run.state, task.support)
        inputs, _ = run.encoder(np.float32([[x["area"], x["year"]] for x in own]))
        predicted = prices.mean() + prices.std() * run.learner.predict(adapted, inputs)[:, 0]
        errors = np.square(predicted - np.float32([x["price"] for x in own]))
        is_support = np.isclose(inputs[:, None], task.support.inputs, atol=1e-5).all(-1).any(-1)
        assert errors[~is_support].mean() == pytest.approx(result["mse"]["per_task"][number], 1e-3)
    assert result["mse"]["mean"] < 0.1 * prices.var()
    assert result["validation"]["best_mse"] == min(result["validation"]["mse"])
    bound = result["environment_certificates"]["heldout_tasks"]["bound"]
    assert bound == pytest.approx(chernoff(result["capped_mse"]["mean"], 6, 4e4), 1e-5)
    assert runs.report([ridge_run])[0]["measure"] == "mse"


def test_a_new_task_is_adapted_to_and_predicted(ridge_run, sites, tmp_path, capsys):
    new = write_sites(tmp_path / "new.csv", sites=1, least=60, seed=5)
    assert main(flags("adapt", ridge_run, support=new, out=tmp_path / "model")) == 0
    assert (
        "mean squared error, capped at 40000 for each example, is at most"
        in capsys.readouterr().out
    )
    (tmp_path / "ask.csv").write_text(
        "year,area\n" + "".join(f"{x['year']},{x['area']}\n" for x in rows_of(new))
    )
    assert main(flags("predict", tmp_path / "model", inputs=tmp_path / "ask.csv")) == 0
    values = [float(x["value"]) for x in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    prices = [float(x["price"]) for x in rows_of(new)]
    assert np.square(np.subtract(values, prices)).mean() < 0.1 * np.var(prices)
    holdout = json.loads((tmp_path / "model/classifier.json").read_text())["guarantee"]
    scores = runs.Classifier.load(tmp_path / "model")._evidence.held_out
    assert len(scores.targets) == len(prices) - round(len(prices) / 2)
    wanted = 4e4 * float(bounded_mean(losses=scores.losses() / 4e4, delta=0.05).total)
    assert holdout["value"] == pytest.approx(wanted, 1e-4)

    assert "--loss-cap" in str(runs.adapt(ridge_run, support=new, loss_cap=0))
    assert "holds 30 tasks" in refusal(
        capsys, "adapt", ridge_run, support=sites, out=tmp_path / "x"
    )
    old = runs.load(ridge_run).result["data"]["tasks"]["train"][0]
    new.write_text(
        "\n".join(x for x in sites.read_text().splitlines() if x.startswith(("site,", f"{old},")))
    )
    assert "were in the run's training data" in str(runs.adapt(ridge_run, support=new))


@pytest.mark.slow
def test_a_run_is_scored_on_other_tasks(ridge_run, sites, tmp_path):
    own = runs.score(ridge_run, data=sites, split="default", out=tmp_path / "own")
    assert own["mse"]["per_task"] == pytest.approx(runs.load(ridge_run).result["mse"]["per_task"])
    everything = runs.score(ridge_run, data=sites, out=tmp_path / "all")
    assert len(everything["mse"]["per_task"]) == 30
    some = runs.score(ridge_run, data=sites, out=tmp_path / "some", test_tasks=4)
    assert len(some["mse"]["per_task"]) == 4
    assert not {"environment_certificates", "forecast"} & everything.keys()
    later = write_sites(tmp_path / "later.csv", seed=1)
    later.write_text(later.read_text().replace("site 1.", "site 0."))
    known = runs.score(ridge_run, data=later, out=tmp_path / "later", certify=True)
    reason = known["environment_certificates"]["heldout_tasks"]["no_certificate"]
    assert known["no_forecast"] == reason
    assert reason.startswith("The run learned from 'site 0.")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["lml", "noisy-maml", "biased-regularisation"])
def test_classes_in_natural_tasks_learn_count_real_tasks_and_resume_exactly(
    sites, tmp_path, method
):
    settings = CLASSES | {"data": sites, "method": method, "steps": 40, "schedule_steps": 40}
    settings |= {"lml": {"anchors": 8, "adapt_steps": 20}, "noisy-maml": {"target_tasks": 19}}.get(
        method, {}
    )
    result = runs.run(out=tmp_path / "whole", **settings)
    runs.run(
        out=tmp_path / "resumed", **settings | {"steps": 20, "certify": False, "gap_tasks": 2000}
    )
    runs.run(out=tmp_path / "resumed", **settings)
    assert fingerprint(tmp_path / "whole") == fingerprint(tmp_path / "resumed")
    assert result["accuracy"]["mean"] > (0.45 if method == "noisy-maml" else 0.6)
    errors = 1 - result["accuracy"]["mean"]
    certificate = result["environment_certificates"]["heldout_tasks"]
    assert certificate["bound"] == pytest.approx(chernoff(errors, 6, 1), 1e-5)
    assert "new task from the same environment" in certificate["population"]
    possible = [*beta.ppf(0.95, np.arange(1, 5), np.arange(4, 0, -1)), 1]
    assert np.isclose(np.c_[result["holdout_certificate"]["per_task"]], possible).any(1).all()
    if method == "noisy-maml":
        assert result["information"]["num_tasks"] == 19
        assert result["data"]["encoder_tasks"] == result["data"]["tasks"]["val"]
    if method == "lml":
        new = write_sites(tmp_path / "new.csv", sites=1, least=60, seed=5)
        new.write_text("".join(x for x in new.read_text().splitlines(True) if "dear" not in x))
        classifier = runs.adapt(tmp_path / "whole", support=new, out=tmp_path / "c")
        assert (classifier.class_names, classifier.class_sizes[1]) == (("cheap", "dear", "fair"), 0)
        assert "counting equally" not in str(classifier)
        labels = runs.Classifier.load(tmp_path / "c").predict(new).labels
        wrong = np.mean([x != row["kind"] for x, row in zip(labels, rows_of(new), strict=True)])
        assert wrong < classifier.error_bound < 0.6


@pytest.mark.parametrize(
    "method",
    [
        "noisy-maml",
        "ml-a",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("scratch", "ml-am", "ml-pl", "reptile")
        ),
    ],
)
def test_other_methods_do_regression(sites, tmp_path, method):
    changes = {"noise": 0.05} if method == "noisy-maml" else {}
    result = runs.run(
        out=tmp_path, data=sites, method=method, steps=400, certify=False, **REGRESSION | changes
    )
    assert result["mse"]["mean"] < 0.5 * result["data"]["inputs"]["target"]["scale"] ** 2
    if method == "noisy-maml":
        assert "--loss-cap" in result["no_information"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "lml"}, "lml can't do regression, as it predicts a prior for each class"),
        ({"method": "proto"}, "proto can't do regression"),
        ({"task_column": ""}, "--task-column"),
        ({"shots": 12}, "--min-task-size 13"),
        ({"test_tasks": 7}, "the split has 6 test tasks"),
        ({"method": "noisy-maml", "train_tasks": 1000}, "the split has 19 train tasks"),
        ({"method": "noisy-maml", "train_queries": 0}, "needs queries"),
        ({"label_column": "kind"}, "not both"),
    ],
)
def test_what_cannot_work_says_why(sites, tmp_path, capsys, change, message):
    assert message in refusal(capsys, out=tmp_path / "run", data=sites, **BIASED | change)
    assert not (tmp_path / "run").exists()


def test_arrays_and_a_dataset_give_the_tables_run(ridge_run, sites, tmp_path, capsys):
    table = rows_of(sites)
    x, y = [[float(x["area"]), float(x["year"])] for x in table], [float(x["price"]) for x in table]
    tasks = [x["site"] for x in table]
    np.savez(tmp_path / "sites.npz", x=x, price=y, task=tasks)
    settings = {"validate_every": 100, "validation_tasks": 5, "certify": False} | BIASED
    settings |= {"task_column": None, "ignore_columns": None}
    for source in (tmp_path / "sites.npz", data.dataset_from_arrays(x, targets=y, tasks=tasks)):
        out = shutil.copytree(ridge_run, tmp_path / type(source).__name__)
        if isinstance(source, data.Dataset):
            out = tmp_path / "new"
        found = runs.run(out=out, data=source, **settings)
        assert found["mse"] == runs.load(ridge_run).result["mse"]


@pytest.mark.slow
def test_a_run_takes_its_datas_own_split_and_an_older_run_keeps_its_own(
    on_vectors, tmp_path, capsys
):
    arrays = dict(np.load(on_vectors["data"]))
    parts = {"train": slice(72), "test": slice(72, None)}
    np.savez(
        path := tmp_path / "parts.npz",
        **{f"{x}_{part}": arrays[x][rows] for x in "xy" for part, rows in parts.items()},
    )
    settings = on_vectors | {"data": path}
    assert main(flags(out=tmp_path / "own", **settings)) == 0
    assert "and 9 more), with its own split of 6/0/6." in capsys.readouterr().err
    before = runs.run(out=tmp_path / "old", legacy="parts", **settings)
    assert list(map(len, before["data"]["classes"].values())) == [8, 2, 2]
    for name in ("run.json", ".run.json.spare"):
        record = json.loads((tmp_path / "old" / name).read_text())
        del record["digest"], record["settings"]["parts"], record["settings"]["legacy"]
        (tmp_path / "old" / name).write_text(json.dumps(record | {"format": 1}))
    assert runs.run(out=tmp_path / "old", **settings) == before


def test_a_long_tail_is_counted_and_can_be_left_out(on_vectors, tmp_path, capsys):
    arrays = dict(np.load(on_vectors["data"]))
    np.savez(
        path := tmp_path / "tail.npz",
        x=[*arrays["x"], *arrays["x"][:10]],
        y=[*arrays["y"], *"abcdefghij"],
    )
    settings = on_vectors | {"data": path, "out": tmp_path / "run"}
    assert "10 classes with fewer, by --min-class-size 7" in refusal(capsys, **settings)
    assert main(flags(min_class_size=7, **settings)) == 0
    assert "Left out: 10 classes of fewer than 7 examples." in capsys.readouterr().err

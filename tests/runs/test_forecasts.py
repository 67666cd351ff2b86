"""A run with a metric, its forecast, and the classifiers that come from it."""

import json
import shutil

import jax
import numpy as np
import pytest

from metalearn import data, runs
from metalearn.cli import main
from tests.helpers import compiled_programs, flags, refusal, write_clusters, write_sites

SETTINGS = {
    **{"method": "lml", "objective": "queries", "class_means": True, "anchors": 4, "steps": 10},
    **{"metric": True, "metric_steps": 50, "metric_lr": 1e-2, "adapt_steps": 5},
    **{"ways": 2, "shots": 3, "test_tasks": 20, "certify": False, "forecast": True, "delta": 0.2},
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return SETTINGS | {"data": write_clusters(tmp_path_factory.mktemp("data") / "clusters.npz")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, settings):
    runs.run(out=(out := tmp_path_factory.mktemp("run")), **settings)
    return out


def new_task(tmp_path, sizes):
    """Its support, and other examples of its classes."""
    dataset = data.load_dataset(write_clusters(tmp_path / "new.npz", classes=len(sizes), seed=7))
    is_given = np.arange(len(dataset.labels)) % 30 < np.array(sizes)[dataset.labels]
    return [
        data.dataset_from_arrays(dataset.inputs[x], dataset.labels[x])
        for x in (is_given, ~is_given)
    ]


def test_the_metric_pays_and_the_forecast_is_beside_it(folder, settings, tmp_path):
    result = runs.load(folder).result
    plain = runs.run(out=tmp_path, **settings | {"metric": False, "forecast": False})
    assert result["accuracy"]["mean"] > plain["accuracy"]["mean"] + 0.1
    assert result["metric"]["validation_accuracy"] > result["metric"]["plain_validation_accuracy"]
    forecast = result["forecast"]
    assert (forecast["num_tasks"], forecast["tasks_needed"], forecast["delta"]) == (6, 4, 0.2)
    assert forecast["calibration_error"] < forecast["mean"] < 0.5
    assert "forecast" in {row["measure"] for row in runs.report([folder])}


def test_the_metric_is_part_of_what_a_run_was_trained_with(folder, settings, tmp_path, capsys):
    copy = shutil.copytree(folder, tmp_path / "copy")
    for change in ({"metric": False}, {"metric_steps": 25}):
        assert "--metric" in refusal(capsys, out=copy, **settings | change)
    split = runs.load(folder).result["data"]["classes"]
    (tmp_path / "split.json").write_text(json.dumps(split | {"val": split["val"][1:]}))
    assert "other validation classes" in refusal(
        capsys, out=copy, split=tmp_path / "split.json", **settings
    )
    assert "frozen features" in refusal(capsys, out=tmp_path / "x", unit_length=False, **settings)
    tuned_on = data.load_dataset(settings["data"]).select(split["val"][:2])
    assert "were in the run's training data" in str(runs.adapt(folder, support=tuned_on))


def test_adapt_fits_all_and_forecasts_for_the_users_own_sizes(folder, tmp_path, capsys):
    support, others = new_task(tmp_path, (2, 9, 4))
    np.savez(tmp_path / "support.npz", x=support.inputs, y=support.labels)
    command = "adapt", folder
    assert (
        main(
            flags(
                *command,
                support=tmp_path / "support.npz",
                out=tmp_path / "c",
                forecast=True,
                delta=0.05,
            )
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert printed.startswith("Forecast: with 80% confidence, the error is at most")
    assert "% on 21 new examples of each class" in printed
    assert "95% would need 19 tasks, from 57 test classes." in printed
    assert "only if your task is like the 4" in printed
    assert "ertif" not in printed
    classifier = runs.Classifier.load(tmp_path / "c")
    assert (classifier.error_bound, classifier.certificate) == (None, None)
    found = classifier.predict(others.inputs)
    assert np.mean(np.int32(found.labels) != others.labels) < classifier.forecast < 0.6
    # The metric travels with it: these are the run's own encoder and learner.
    run, whole = (
        runs.load(folder),
        runs.adapt(folder, support=support, certify=False, equal_classes=True),
    )
    assert (whole.forecast, whole.predict(others.inputs).labels) == (None, found.labels)
    assert (
        jax.tree.leaves(classifier._network.weights["frozen"])[-1].tolist()
        == run.encoder.trunk.metric.matrix.tolist()
    )


@pytest.mark.slow
def test_a_task_that_is_unlike_the_runs_gets_a_warning(folder):
    x = np.random.RandomState(0).normal(size=(40, 8)) * 500
    classifier = runs.adapt(
        folder, support=data.dataset_from_arrays(x, np.arange(40) % 2), forecast=True
    )
    assert "Warning: your own leave-one-out error" in str(classifier)


@pytest.mark.parametrize("options", [{"forecast": True}, {"certify": True}])
def test_another_task_of_the_same_shape_compiles_nothing(folder, tmp_path, options):
    support, _ = new_task(tmp_path, (2, 9, 4))
    runs.adapt(folder, support=support, **options).predict(support.inputs)
    with compiled_programs() as names:
        other = (-support.inputs, support.labels)
        runs.adapt(folder, support=other, seed=1, **options).predict(support.inputs)
        jax.jit(lambda x: x)(1)
    assert names == ["jit(<lambda>)"]


def test_what_cannot_be_forecast_is_refused(folder, settings, tmp_path, capsys):
    def why(run, x, y):
        np.savez(tmp_path / "s.npz", x=x, y=y)
        return refusal(
            capsys, "adapt", *run, support=tmp_path / "s.npz", out=tmp_path / "c", forecast=True
        )

    tested = data.load_dataset(settings["data"]).select(
        runs.load(folder).result["data"]["classes"]["test"][:2]
    )
    x = np.random.RandomState(0).normal(size=(70, 8)) * 500
    assert "were in the run's data" in why([folder], tested.inputs[::10], tested.labels[::10])
    assert "has 12 test classes" in why([folder], x, np.arange(70) % 14)
    assert "at most 25 examples of a class" in why([folder], x, np.arange(70) % 2)
    assert "needs a run" in why([], x, np.arange(70) % 5)
    copy = shutil.copytree(folder, tmp_path / "copy")
    content = bytearray((copy / "forecast.npz").read_bytes())
    content[2000] ^= 1
    (copy / "forecast.npz").write_bytes(content)
    assert "is damaged" in why([copy], x, np.arange(70) % 5)
    runs.run(out=copy, **settings | {"forecast": False})  # An earlier command's pools don't stay.
    assert "with --forecast" in why([copy], x, np.arange(70) % 5)
    assert not (tmp_path / "c").exists()


@pytest.mark.slow
def test_a_regression_is_forecast_with_no_cap(tmp_path):
    columns = {"task_column": "site", "target_column": "price", "ignore_columns": "kind"}
    sites = write_sites(tmp_path / "sites.csv")
    result = runs.run(
        out=tmp_path / "run",
        data=sites,
        method="biased-regularisation",
        shots=6,
        steps=100,
        **columns,
    )
    assert (result["forecast"]["num_tasks"], result["forecast"]["delta"]) == (6, 1 / 7)
    assert 1 < result["forecast"]["mean"] / result["mse"]["mean"] < 6
    classifier = runs.adapt(
        tmp_path / "run",
        support=write_sites(tmp_path / "new.csv", sites=1, least=6, seed=3),
        forecast=True,
    )
    assert "other rows" in str(classifier)
    assert 1 < classifier.forecast / result["mse"]["mean"] < 6

"""The figures and benchmarks run at a tiny scale, and the defaults are the tuned ones."""

import json
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy import optimize, special

from experiments import (
    better_priors,
    central_claim,
    certificate_table,
    figure_4,
    figure_5,
    figure_7,
    figures,
)
from experiments.benchmarks import adapted_step, against_pytorch, growth, scaling
from experiments.benchmarks.workloads import common, in_jax
from metalearn import runs
from metalearn.runs.settings import read_config_file
from metalearn.training import chunked
from tests.helpers import resolve


@pytest.mark.parametrize(
    ("script", "sizes"), [(figure_4, {"tasks": (2, 20)}), (figure_5, {"samples": (2, 20)})]
)
def test_the_bernoulli_figures(script, sizes, tmp_path):
    few, many = script.main(tmp_path, **sizes)["rows"]
    assert many["gap"] < few["gap"] < few["itmi"] < few["mi"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".png"]


@pytest.mark.slow
def test_every_bound_of_figure_7_is_above_the_gap(tmp_path):
    (row,) = figure_7.main(tmp_path, runs=300, ratios=(1,))["rows"]
    trajectory = min(row["second_moment"], row["task_variance"])
    assert 0 < row["gap"] < trajectory < row["theorem_2"] < row["lemma_4"] < row["equation_49"]
    assert 30 * trajectory < row["equation_49"] == pytest.approx(13.4974869826)


@pytest.mark.slow
def test_the_stock_layers_give_the_same_gradient():
    assert (
        adapted_step.gradient_error(2, *adapted_step.workload(tasks=2, images=3, filters=2)) < 1e-9
    )


def megabytes_held():
    return psutil.Process().memory_info().rss / 1e6


def assert_is_a_peak(megabytes, held_before):
    """A wrong unit is out by a factor of 1,000. The system's two counts differ a little."""
    assert 0.9 * held_before < megabytes < psutil.virtual_memory().total / 1e6


@pytest.mark.slow
def test_the_scaling_benchmark(monkeypatch):
    read_events, logged = scaling.read_events, []

    def at_7_ms_a_step(folder):
        for event in read_events(folder):
            event.wall_time = 0.007 * event.step
            logged.extend(event.step for x in event.summary.value if x.tag == "meta/objective")
            yield event

    monkeypatch.setattr(scaling, "read_events", at_7_ms_a_step)
    change, held = {"steps": 30, "test_tasks": 2, "adapt_steps": 1, "anchors": 2}, megabytes_held()
    row = scaling.measure(change)
    assert logged == [10, 20, 30]
    assert_is_a_peak(row.pop("peak_memory_mb"), held)
    assert row == scaling.BASE | change | {"milliseconds_per_step": pytest.approx(7)}


def query_loss_at_the_optimum(arrays, task):
    """Of LML's objective for a new task, by SciPy."""
    labels = {x: np.eye(common.WAYS)[arrays[f"{x}_y"][task]] for x in ("support", "query")}
    mean_codes = labels["support"].T @ arrays["codes"][task] / labels["support"].sum(0)[:, None]
    prior, pull = mean_codes @ arrays["predictor"], common.TASK_PENALTY / len(labels["support"])

    def loss_and_slope(move, part):
        inputs = np.pad(arrays[f"{part}_x"][task], [(0, 0), (0, 1)], constant_values=1)
        logs = special.log_softmax(inputs @ (prior + move.reshape(prior.shape)).T, axis=1)
        slope = (np.exp(logs) - labels[part]).T @ inputs / len(inputs)
        return -(labels[part] * logs).sum(1).mean(), slope.ravel()

    def objective(move):
        loss, slope = loss_and_slope(move, "support")
        return loss + pull * move @ move, slope + 2 * pull * move

    best = optimize.minimize(objective, np.zeros(prior.size), jac=True, method="L-BFGS-B")
    return loss_and_slope(best.x, "query")[0]


@pytest.mark.parametrize("adam", [True, False])
def test_our_side_of_a_comparison_with_pytorch(adam):
    assert against_pytorch.WORKLOADS.keys() == in_jax._WORKLOADS.keys()
    arrays = common.inputs("frozen_tasks", exact=True)
    losses = in_jax._frozen_tasks(arrays, chunked(10), True, adam)()
    assert losses.shape == (10,)
    # Its labels are random, so fitting them is harmful.
    assert (losses > np.log(common.WAYS)).all()
    expected = [query_loss_at_the_optimum(arrays, task) for task in range(10)]
    np.testing.assert_allclose(losses, expected, rtol=1e-3)


def test_the_defaults_tie_with_what_tuning_chose():
    """The defaults are released, so they don't move for a tie.

    A fifth of a point is a tie: another trunk from the same command moves a lead by that much.
    """
    tuning = json.loads(certificate_table.TUNING.read_text())
    searches = [*tuning["methods"].values()]
    searches += [tuning["priors"][f"{name}, adapted on the prior part"] for name in ("LML", "Zero")]
    for search in searches:
        defaults = vars(resolve({"method": search["chosen"]["method"]})).items()
        score, best = (
            ("accuracy", max) if "accuracy" in search["tried"][0] else ("certificate", min)
        )
        (at_defaults,) = (x for x in search["tried"] if x.items() - {(score, x[score])} <= defaults)
        wanted = best(point[score] for point in search["tried"])
        assert at_defaults[score] == pytest.approx(wanted, abs=2e-3 if best is max else 4e-3)


@pytest.mark.slow
def test_the_growth_benchmark(monkeypatch):
    seen = SimpleNamespace()

    def run(**settings):
        with np.load(settings["data"]) as arrays:
            seen.sizes = np.bincount(arrays["y"])
        seen.result = runs.run(**settings)

    def adapt(*arguments, **settings):
        seen.classifier = runs.adapt(*arguments, **settings)

    monkeypatch.setattr(growth, "runs", SimpleNamespace(run=run, adapt=adapt))
    start, held = time.perf_counter(), megabytes_held()
    row = growth.time_certificate(14, 4)
    assert (row["classes"], row["rows"], seen.classifier.class_sizes) == (14, 56, (4,) * 14)
    assert seen.classifier.certificate.delta == 0.05  # So the time of `adapt` includes one.
    assert min(row["adapt_seconds"], row["certify_seconds"]) > 0
    assert row["adapt_seconds"] + 3 * row["certify_seconds"] < time.perf_counter() - start

    row = growth.measure_memory(200, test_tasks=2)
    assert sorted(seen.sizes) == [100] * 99 + [row["largest_class"]] == [100] * 99 + [200]
    assert str(seen.sizes.argmax()) in seen.result["data"]["classes"]["test"]
    assert len(seen.result["certificate"]["per_task"]) == 2
    assert_is_a_peak(row["peak_memory_mb"], held)


def test_the_certified_configs_are_what_equal_tuning_chose():
    tuning = json.loads((figures.RESULTS / "central_claim_tuning.json").read_text())
    assert len({len(search["tried"]) for search in tuning.values()}) == 1
    for label, path in central_claim.METHODS.items():
        assert tuning[label]["chosen"].items() <= read_config_file(path).items()


def test_the_best_priors_config_is_what_was_measured():
    measured = json.loads((figures.RESULTS / "better_priors.json").read_text())["test"]["lml_best"]
    assert measured["chosen"].items() <= vars(resolve(read_config_file(better_priors.BEST))).items()

"""The figures and benchmarks run at a tiny scale, and the defaults are the tuned ones."""

import json

import numpy as np
import pytest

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
    assert 0 < row["gap"] < trajectory < row["lemma_4"] < row["equation_49"]
    assert 30 * trajectory < row["equation_49"] == pytest.approx(13.4974869826)


@pytest.mark.slow
def test_the_stock_layers_give_the_same_gradient():
    assert (
        adapted_step.gradient_error(2, *adapted_step.workload(tasks=2, images=3, filters=2)) < 1e-9
    )


@pytest.mark.slow
def test_the_scaling_benchmark():
    row = scaling.measure({"steps": 30, "test_tasks": 2, "adapt_steps": 1, "anchors": 2})
    assert min(row["milliseconds_per_step"], row["peak_memory_mb"]) > 0


def test_our_side_of_a_comparison_with_pytorch():
    assert against_pytorch.VERSIONS.keys() == in_jax._WORKLOADS.keys()
    losses = in_jax._frozen_tasks(common.inputs("frozen_tasks", exact=True), chunked(10), True)()
    assert losses.shape == (10,)
    assert (
        losses > np.log(common.WAYS)
    ).all()  # Its labels are random, so fitting them is harmful.


def test_the_defaults_are_those_that_tuning_chose():
    tuning = json.loads(certificate_table.TUNING.read_text())
    searches = [*tuning["methods"].values()]
    searches += [tuning["priors"][f"{name}, adapted on the prior part"] for name in ("LML", "Zero")]
    for chosen in (search["chosen"] | {"certify": True} for search in searches):
        assert resolve(chosen) == resolve({"method": chosen["method"]})


@pytest.mark.slow
def test_the_growth_benchmark():
    row = growth.time_certificate(14, 4) | growth.measure_memory(200, test_tasks=2)
    assert min(row["adapt_seconds"], row["certify_seconds"], row["peak_memory_mb"]) > 0


def test_the_certified_configs_are_what_equal_tuning_chose():
    tuning = json.loads((figures.RESULTS / "central_claim_tuning.json").read_text())
    assert len({len(search["tried"]) for search in tuning.values()}) == 1
    for label, path in central_claim.METHODS.items():
        assert tuning[label]["chosen"].items() <= read_config_file(path).items()


def test_the_best_priors_config_is_what_was_measured():
    measured = json.loads((figures.RESULTS / "better_priors.json").read_text())["test"]["lml_best"]
    assert measured["chosen"].items() <= vars(resolve(read_config_file(better_priors.BEST))).items()

"""Each script runs at a tiny scale, and the shipped defaults are the tuned ones."""

import json

import pytest
import tomli_w

from experiments import (
    certificate_table,
    coverage,
    figure_4,
    figure_5,
    figure_7,
    omniglot_gap,
    tune,
)
from metalearn.runs import run
from metalearn.runs.settings import resolve
from tests.helpers import TINY_RUN, write_images


@pytest.mark.parametrize(
    ("script", "sizes"), [(figure_4, {"tasks": (2, 20)}), (figure_5, {"samples": (2, 20)})]
)
def test_the_bernoulli_figures(script, sizes, tmp_path):
    few, many = script.main(tmp_path, **sizes)["rows"]
    assert many["gap"] < few["gap"] < few["itmi"] < few["mi"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".png"]


def test_every_bound_of_figure_7_is_above_the_gap(tmp_path):
    (row,) = figure_7.main(tmp_path, runs=300, ratios=(1,))["rows"]
    trajectory = min(row["second_moment"], row["task_variance"])
    assert 0 < row["gap"] < trajectory < row["lemma_4"] < row["equation_49"]
    assert 30 * trajectory < row["equation_49"] == pytest.approx(13.4974869826)


@pytest.mark.slow
def test_the_omniglot_figure(tmp_path):
    (config := tmp_path / "tiny.toml").write_text(
        tomli_w.dumps(TINY_RUN | {"method": "noisy-maml", "pretrain_epochs": 0, "gap_tasks": 3})
    )
    data = str(write_images(tmp_path / "stripes.npz"))
    numbers = omniglot_gap.main(
        data, "default", tmp_path, tmp_path, config, 1, (1.0,), (4, 16), 1.0
    )
    few, many = numbers["by_tasks"]
    assert few["lemma_4"] == pytest.approx(2 * many["lemma_4"])


@pytest.mark.slow
def test_tuning_the_table_and_coverage(tmp_path, monkeypatch):
    run(out=tmp_path / "lml", data=write_images(tmp_path / "stripes.npz"), **TINY_RUN)
    monkeypatch.setattr(tune, "METHODS", {"scratch": tune.METHODS["scratch"]})
    monkeypatch.setattr(
        tune, "PRIORS", {certificate_table.BASELINE: tune.PRIORS[certificate_table.BASELINE]}
    )
    folders = tmp_path / "lml", tmp_path / "study"
    tuning = tune.main(*folders, tasks=3, queries=3, tries=1)
    (tmp_path / "tuning.json").write_text(json.dumps(tuning))
    table = certificate_table.main(*folders, tmp_path / "tuning.json")
    assert table.splitlines()[2].startswith(f"| {certificate_table.BASELINE} | 30% | ")
    assert coverage.main(*folders, tasks=3)["lml"]["failures"] == 0


def test_the_defaults_are_those_that_tuning_chose():
    tuning = json.loads(certificate_table.TUNING.read_text())
    searches = [*tuning["methods"].values()]
    searches += [tuning["priors"][f"{name}, adapted on the prior part"] for name in ("LML", "Zero")]
    for chosen in (search["chosen"] | {"certify": True} for search in searches):
        assert resolve(chosen) == resolve({"method": chosen["method"]})

"""A run that centres its hyperprior on one set of tasks, and certifies on another."""

from importlib import import_module

import chex
import jax
import numpy as np
import pytest
from scipy.stats import norm

from metalearn import runs
from metalearn.cli import main
from metalearn.data import dataset_from_arrays
from metalearn.evaluation import environment
from metalearn.runs.encode import encoded_tasks
from tests.helpers import flags, refusal, write_sites

CENTRED = {"centre_tasks": 6, "centre_steps": 20}


def test_the_centre_does_not_depend_on_the_certified_tasks(on_vectors, tmp_path, monkeypatch):
    def trained(name, **changes):
        runs.run(out=tmp_path / name, **on_vectors | CENTRED | changes)
        return runs.load(tmp_path / name)

    first = trained("first")

    def other_training_tasks(*arguments, **named):
        tasks = encoded_tasks(*arguments, **named)
        return tasks.replace(key=jax.random.key(9)) if arguments[-1] == "train" else tasks

    monkeypatch.setattr(import_module("metalearn.runs.run"), "encoded_tasks", other_training_tasks)
    other, unmoved = trained("other"), trained("unmoved", steps=0, train_tasks=5)
    chex.assert_trees_all_equal(first.state.centre, other.state.centre, unmoved.state.centre)
    chex.assert_trees_all_equal(unmoved.state.shared, unmoved.state.centre)
    assert np.abs(first.state.centre.mean["head"]).max() > 0.1
    assert not np.allclose(first.state.shared.mean["head"], other.state.shared.mean["head"])


@pytest.mark.slow
def test_a_run_that_is_not_centred_makes_no_draw_and_says_what_to_do(
    on_vectors, tmp_path, monkeypatch, capsys
):
    monkeypatch.delattr(environment, "_draws")
    settings = on_vectors | {"certify": True, "forecast": False, "theorems": True}
    assert main(flags(out=tmp_path, details=True, **settings)) == 0
    printed, trained = capsys.readouterr().out, runs.load(tmp_path)
    entry = trained.result["environment_certificates"]["environment_kl_kl"]
    assert (entry["bound"], entry["vacuous"]) == (1, True)
    assert printed.count("--centre-tasks") == 1
    assert "Theorem 2, no certificate" in printed
    assert trained.theorems() == trained.result["theorems"]
    assert trained.theorems(lipschitz=0.0)["lemma_2"] == {"sq_prior_error": 0}


def test_centring_is_refused_where_it_cannot_serve(on_vectors, tmp_path, capsys):
    out = tmp_path / "run"
    message = refusal(capsys, out=out, **on_vectors | CENTRED | {"method": "maml"})
    assert "--centre-tasks needs --method lml" in message
    sites = {"data": write_sites(tmp_path / "sites.csv"), "task_column": "site", "shots": 4}
    message = refusal(capsys, out=out, method="ml-a", target_column="price", **sites, **CENTRED)
    assert "episodes from a pool of classes" in message


def true_risk(trained, episodes=4000):
    """Of the predicted prior, under the hyperposterior, on fresh two-class episodes."""
    config, source, random = trained.config, trained.tasks("train"), np.random.default_rng(0)
    members, codes = np.asarray(source.pool.members), np.float64(source.codes)
    design = np.column_stack([source.inputs, np.ones(len(codes))])
    learned, risks = np.float64(trained.state.shared.mean["head"]), []
    for _ in range(episodes):
        rows = random.permuted(random.permutation(members)[:2], axis=1)
        prior_part, rest = np.split(rows, [round(config.prior_fraction * config.shots)], axis=1)
        head = codes[prior_part].mean(1) @ random.normal(learned, config.hyper_std)
        std = config.prior_noise * np.sqrt(head.var(0).sum())
        margins = design[rest] @ (head[0] - head[1]) * [[1], [-1]]
        risks.append(norm.sf(margins / (std * np.sqrt(2 * (design[rest] ** 2).sum(-1)))).mean())
    return np.mean(risks)


@pytest.mark.parametrize("seeds", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_the_centred_certificate_covers_the_true_risk_of_new_episodes(seeds, tmp_path):
    random = np.random.default_rng(0)
    points = random.normal(size=(15, 1, 6)) + 1.3 * random.normal(size=(15, 40, 6))
    data = dataset_from_arrays(np.float32(points).reshape(-1, 6), np.repeat(np.arange(15), 40))
    settings = {
        **{"ways": 2, "shots": 10, "queries": 3, "anchors": 8, "adapt_steps": 1, "test_tasks": 50},
        **{"centre_tasks": 40, "centre_steps": 200, "train_tasks": 400, "steps": 60},
        **{"hyper_penalty": 30.0, "hyper_std": 0.3, "delta": 0.1, "forecast": False},
        **{"fit_prior": False, "prior_noise": 0.1, "certificate_steps": 0, "kl_cap": 0.1},
    }
    slacks = []
    for seed in range(seeds):
        out = tmp_path / str(seed)
        result = runs.run(out=out, data=data, seed=seed, theorems=False, **settings)
        entry = result["environment_certificates"]["environment_kl_kl"]
        risk, measured = true_risk(runs.load(out, data=data)), entry["measured_risk"]
        assert risk < entry["bound"] < 0.5
        slacks.append(entry["bound"] - risk)
        assert entry["terms"]["empirical"] == pytest.approx(risk, abs=0.03)
        assert measured["mean"] == pytest.approx(risk, abs=2 * measured["ci95"])
        assert sum(entry["terms"].values()) == pytest.approx(entry["bound"])
    assert np.mean(slacks) < 0.2

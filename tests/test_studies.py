"""The scripts that make many runs, each at a tiny scale."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tomli_w

from experiments import (
    anchors,
    better_priors,
    cauchy,
    central_claim,
    certificate_table,
    coverage,
    forecast_shift,
    forecasts,
    learned_metric,
    natural_tasks,
    omniglot_noise,
    published,
    record,
    training_tasks,
    tune,
)
from experiments.study import Study, paired
from experiments.tables import cells
from experiments.tables import central_claim as claim_tables
from metalearn.data import load_dataset
from metalearn.runs import run
from metalearn.runs.reports import one_run
from metalearn.runs.settings import all_checked
from metalearn.runs.sweeps.study import Study as StudyFile
from tests.helpers import (
    TINY_RUN,
    plan_for,
    write_clusters,
    write_images,
    write_sites,
    write_vectors,
)

TINY = TINY_RUN | {"trunk": "none", "pretrain_epochs": 0}


@pytest.fixture(autouse=True)
def _no_plots_in_runs(monkeypatch):
    monkeypatch.setattr(one_run, "draw_plots", lambda result, metrics: {})


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A finished run, and the folder that all the studies of it share."""
    root = tmp_path_factory.mktemp("studies")
    run(out=root / "lml", data=write_vectors(root / "vectors.npz"), **TINY)
    return root / "lml", root / "study"


@pytest.mark.slow
def test_accuracy_against_the_training_tasks(folders, tmp_path, monkeypatch):
    size = replace(
        training_tasks.SCALES["frozen", "cpu"],
        **{"train_tasks": (4,), "task_batch": 2, "epochs": 10, "least_steps": 0, "seeds": 1},
        **{"tries": 1, "val_tasks": 3, "test_tasks": 3, "random_trunk": None},
    )
    monkeypatch.setitem(training_tasks.SCALES, ("frozen", "cpu"), size)
    monkeypatch.setattr(training_tasks, "LABELS", {"scratch": "scratch", "lml": "LML"})
    found = training_tasks.main(*folders, "frozen", out=tmp_path)["pre-trained"]
    (lml,), (scratch,) = found["lml"]["rows"], found["scratch"]["rows"]
    lead = lml["accuracy"]["mean"] - scratch["accuracy"]["mean"]
    assert lml["lead"]["mean"] == pytest.approx(lead)
    assert (tmp_path / "cifar_frozen.png").exists()


@pytest.mark.parametrize(("trunk", "scale"), training_tasks.SCALES)
def test_every_method_gets_the_same_images_of_a_task(trunk, scale):
    size = training_tasks.SCALES[trunk, scale]
    shared = {"ways": 5, "shots": 50, "adapt_trunk": trunk == "adapted"} | size.settings
    for method, grid in training_tasks.GRIDS[trunk].items():
        assert len(grid) >= size.tries
        study, fewest = SimpleNamespace(settings=shared), size.train_tasks[0]
        settings = training_tasks._training(study, method, fewest, size)
        ways, shots, queries = plan_for(shared | settings | grid[0]).shape("train")
        assert ways * (shots + queries) == 250


def test_each_stored_posterior_moves_as_often_at_every_number_of_tasks_or_more():
    size = training_tasks.SCALES["frozen", "cpu"]
    study = SimpleNamespace(settings={"ways": 5, "shots": 50, "adapt_trunk": False})
    for n in size.train_tasks:
        settings = training_tasks._training(study, "lml", n, size)
        assert settings["steps"] * settings["task_batch"] / n >= size.epochs


@pytest.mark.parametrize(("start", "rate"), [("pre-trained", 5e-4), ("random", 5e-3)])
def test_the_papers_scale_has_the_papers_penalties_rates_and_coder(start, rate):
    size = training_tasks.SCALES["adapted", "paper"]
    shared = training_tasks.shared_settings("adapted", start, size, "paper")
    config = plan_for(shared | {"adapt_trunk": True}).config
    assert (config.hyper_penalty, config.task_penalty, config.adapt_penalty) == (0.01,) * 3
    assert (config.head_lr, config.coder, config.embedding) == (rate, "sparse", "autoencoder")


@pytest.mark.slow
def test_the_central_claim(folders, tmp_path, monkeypatch):
    tiny = {"centre_tasks": 4, "centre_steps": 10, "steps": 10, "environment_draws": 20}
    for label, path in central_claim.METHODS.items():
        settings = central_claim.read_settings(path) | tiny | {"train_tasks": 200}
        (tmp_path / path.name).write_text(tomli_w.dumps(settings))
        monkeypatch.setitem(central_claim.METHODS, label, tmp_path / path.name)
        monkeypatch.setitem(central_claim.GRIDS, label, central_claim.GRIDS[label][:1])
    tuning = central_claim.tune(*folders, draws=20, out=tmp_path)
    assert len(tuning["LML"]["tried"]) == len(tuning["ML-A"]["tried"])
    found = central_claim.measure(*folders, train_tasks=(200,), out=tmp_path)
    assert [each["theorem"] for each in found["theorems"]["ours"].values()] == [2, 1]
    for (row,) in found["certificates"].values():
        assert row["measured_risk"]["mean"] < row["bound"]


@pytest.mark.slow
def test_accuracy_against_the_anchors(folders, tmp_path, monkeypatch):
    size = anchors.Scale(anchors=(3,), train_tasks=(4,), settings={})
    monkeypatch.setitem(anchors.SCALES, "cpu", size)
    monkeypatch.setattr(anchors, "VARIANTS", {"scratch": {"method": "scratch"}})
    found = anchors.main(*folders, out=tmp_path)
    assert found["by_anchors"][0]["lead_over_default"] == {"mean": 0, "ci95": 0}
    assert found["variants"]["scratch"]["prior_distance"]["mean"] == pytest.approx(1)


@pytest.mark.slow
def test_the_best_prior_against_its_rivals(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(better_priors, "PENALTIES", (0.35,))
    found = better_priors.main(*folders, shots=4, queries=3, test_tasks=3, out=tmp_path)
    assert found["test"]["lml_best"]["prior_accuracy"]["mean"] > 0.8


@pytest.mark.slow
def test_a_published_setting(tmp_path, monkeypatch):
    name, tiny = "omniglot_proto_1_shot", {"trunk": "mlp", "filters": 2, "test_tasks": 3}
    config = published.read_settings(published.CONFIGS / f"{name}.toml")
    (tmp_path / f"{name}.toml").write_text(tomli_w.dumps(config | tiny | {"train_ways": 6}))
    monkeypatch.setattr(published, "CONFIGS", tmp_path)
    monkeypatch.setitem(published.SETTINGS, name, published.Setting(0.9, 20))
    data = str(write_images(tmp_path / "stripes.npz"))
    curve = published.main(name, data, tmp_path / "runs", points=2, out=tmp_path)[name]
    assert [row["steps"] for row in curve["rows"]] == [10, 20]
    (saved,) = tmp_path.glob("runs/runs/steps-20-*/result.json")
    result = json.loads(saved.read_text())
    assert "rotations" in result["environment_certificates"]["unseen_classes"]["no_certificate"]


@pytest.mark.slow
def test_the_omniglot_figure(tmp_path):
    settings = TINY | {"method": "noisy-maml", "gap_tasks": 3}
    (config := tmp_path / "tiny.toml").write_text(tomli_w.dumps(settings))
    data = str(write_vectors(tmp_path / "vectors.npz"))
    numbers = omniglot_noise.main(data, "default", tmp_path, tmp_path, config, (0.5,), 2, 2)
    (row,) = numbers["short"]
    assert row["gap"]["mean"] < row["theorem_2"] <= 0.5 < row["lemma_4"]


@pytest.mark.slow
def test_tuning_the_table_and_coverage(folders, tmp_path, monkeypatch):
    baseline = certificate_table.BASELINE
    monkeypatch.setattr(tune, "METHODS", {"scratch": tune.METHODS["scratch"]})
    monkeypatch.setattr(tune, "PRIORS", {baseline: tune.PRIORS[baseline]})
    tuning = tune.main(*folders, tasks=3, queries=3, tries=1)
    (tmp_path / "tuning.json").write_text(json.dumps(tuning))
    table = certificate_table.main(*folders, tmp_path / "tuning.json", results=tmp_path)
    assert table.splitlines()[2].startswith(f"| {baseline} | 30% | ")
    assert coverage.main(*folders, tasks=3, results=tmp_path)["lml"]["failures"] == 0
    monkeypatch.setattr(cells, "RESULTS", tmp_path)
    monkeypatch.setattr(claim_tables, "_PRIORS", (baseline,))
    _, row = claim_tables.by_prior()
    printed = table.splitlines()[2].split(" | ")
    assert 0 <= float(row[2]) - float(printed[2]) < 0.0011  # The page rounds bounds up.
    assert list(claim_tables.coverage())[1][1] == "0"


def test_the_record_of_a_run_has_its_means_but_no_lists_or_paths(folders, tmp_path):
    record.main([folders[0]], out=tmp_path)
    text = (tmp_path / "runs/lml.json").read_text()
    accuracy = json.loads((folders[0] / "result.json").read_text())["accuracy"]
    assert json.loads(text)["accuracy"] == {name: accuracy[name] for name in ("mean", "ci95")}
    assert "[" not in text
    assert str(folders[0].parent) not in text
    with pytest.raises(SystemExit, match="Finish that run"):
        record.main([tmp_path], out=tmp_path)


@pytest.mark.slow
def test_a_study_does_not_pair_other_tasks(folders):
    study = Study(*folders)
    with pytest.raises(ValueError, match="different tasks"):
        paired([study.result()], [study.result(evaluate_on="val")])


@pytest.mark.slow
def test_the_study_of_natural_tasks(tmp_path, monkeypatch):
    study = {"task_column": "site", "target_column": "price", "shots": 3, "folds": 2}
    study |= {"certify": False, "grid": {"method": ["scratch", "biased-regularisation"]}}
    (tmp_path / "sites.toml").write_text(tomli_w.dumps(study))
    monkeypatch.setattr(natural_tasks, "STUDIES", tmp_path)
    monkeypatch.setitem(natural_tasks.RIVALS, "mixed model", natural_tasks.pooled)
    found = natural_tasks.main("sites", write_sites(tmp_path / "sites.csv"), tmp_path, out=tmp_path)
    errors = {name: row["mse"]["mean"] for name, row in found.items()}
    assert errors["biased-regularisation"] < 0.8 * errors["scratch"]
    assert errors["pooled"] < errors["scratch"] < errors["training mean"]


@pytest.mark.parametrize("path", sorted(natural_tasks.STUDIES.glob("*.toml")), ids=lambda x: x.stem)
def test_a_study_file_has_only_valid_settings(path):
    for point in StudyFile.of(path).points:
        for candidate in point.candidates or [{}]:
            assert all_checked(point.settings | candidate) == point.settings | candidate


@pytest.mark.slow
def test_the_cauchy_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(cauchy, "FAMILIES", {"linear mean": cauchy.FAMILIES["linear mean"]})
    found = cauchy.main(seeds=2, steps=100, tasks=20, out=tmp_path)
    assert 0.171 < found["chosen"]["rmse"]["mean"] < 0.3  # The first is the true prior's.


@pytest.mark.slow
def test_the_table_of_what_a_metric_adds(tmp_path, monkeypatch):
    monkeypatch.setattr(learned_metric, "PENALTIES", {"zero": (0.1,), "predicted": (1.0,)})
    data = str(write_clusters(tmp_path / "clusters.npz"))
    rows = learned_metric.main("vectors", data, tmp_path, shots=(1,), tasks=20, out=tmp_path)
    assert rows["1-shot"]["lml_backbone"]["lead"]["mean"] > 0.1


@pytest.mark.slow
def test_the_forecasts_studies(tmp_path, monkeypatch):
    settings = {"method": "scratch", "delta": 0.2, "queries": 5}
    monkeypatch.setitem(forecasts.CASES, "clinc150", forecasts.Case(settings, (2,), (10, 20), 1, 3))
    data = write_clusters(tmp_path / "clusters.npz")
    (row,) = forecasts.main("clinc150", data, tmp_path, out=tmp_path)["clinc150"]
    assert row["calibration_tasks"] == 7
    assert row["error"] < row["forecast"] < row["holdout_certificate"]
    monkeypatch.setattr(forecast_shift, "features_of", load_dataset)
    monkeypatch.setitem(forecasts.CASES, "cifar100", forecasts.CASES["clinc150"])
    monkeypatch.setattr(forecast_shift, "_HOMES", 1)
    other = write_clusters(tmp_path / "other.npz", classes=5, seed=1)
    found = forecast_shift.main(tmp_path / "shift", [data, other], (2,), tasks=2, out=tmp_path)
    assert found["clusters.npz"]["2-shot"].keys() == {"clusters.npz", "other.npz"}

"""Studies: their grids, their sharing, their failures and their reports."""

import csv
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import submitit
import tomli_w
from scipy.stats import ttest_1samp

from metalearn import InputError, runs
from metalearn.cli import main
from metalearn.learners import LogisticRegression
from metalearn.runs.reports import plot
from metalearn.runs.sweeps.study import Study
from tests import processes
from tests.helpers import contents, refusal, write_clusters, write_sites

METHODS, SHOTS, SEEDS = ["logistic", "ml-a"], [2, 1], [0, 1]


@pytest.fixture(autouse=True)
def _no_pictures_unless_checked(request, monkeypatch):
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("metalearn.runs.reports.files.as_png", lambda figure: b"")


@pytest.fixture(scope="module")
def shared(on_vectors, tmp_path_factory):
    data = write_clusters(tmp_path_factory.mktemp("data") / "clusters.npz", classes=15)
    return on_vectors | {"data": str(data), "train_shots": 2}


@pytest.fixture(scope="module")
def grid(shared):
    fixed = {name: value for name, value in shared.items() if name != "shots"}
    return fixed | {"grid": {"method": METHODS, "shots": SHOTS, "seed": SEEDS}}


def written(folder, study):
    (path := folder / "study.toml").write_text(tomli_w.dumps(study))
    return path


def table(folder):
    """Without the columns that name folders."""
    with (folder / "comparison.csv").open() as file:
        return [{x: row[x] for x in row.keys() - {"run", "group"}} for row in csv.DictReader(file)]


def test_a_grid_gives_a_table_of_what_single_runs_give_and_is_not_done_twice(
    grid, shared, tmp_path, capsys, caplog
):
    found = runs.sweep(grid, out=tmp_path / "study")
    assert [(run.name, run.settings["shots"]) for run in found.runs[::2]] == [
        (method, shots) for method in METHODS for shots in SHOTS
    ]
    assert caplog.text.count("meta: reused") == len(SEEDS)
    alone = [
        runs.run(out=tmp_path / str(seed), **shared | {"method": "ml-a", "shots": 1, "seed": seed})
        for seed in SEEDS
    ]
    cells = {
        (row["name"], row["value"]): row
        for row in found.rows
        if row["measure"] == "accuracy" and "seeds" in row
    }
    means = [result["accuracy"]["mean"] for result in alone]
    assert len(cells) == 4
    assert cells["ml-a", 1]["mean"] == pytest.approx(np.mean(means))
    lead = np.mean(means) - cells["logistic", 1]["mean"]
    assert cells["ml-a", 1]["difference"] == pytest.approx(lead)
    assert "& shots = 1 & shots = 2" in (tmp_path / "study/comparison.tex").read_text()

    first, _ = plot.comparison_figure(found.rows).axes[0].containers
    np.testing.assert_allclose(
        np.float64(first.lines[0].get_ydata()), [cells["logistic", x]["mean"] for x in (1, 2)]
    )

    before = {path: path.stat().st_mtime_ns for path in contents(tmp_path / "study/runs")}
    assert runs.sweep(grid, out=tmp_path / "study").rows == found.rows
    assert {path: path.stat().st_mtime_ns for path in before} == before
    folders = [run.folder for run in found.runs]
    assert runs.report(folders, against="shots", names=METHODS) == found.rows


@pytest.mark.slow
def test_a_study_that_is_killed_resumes_to_the_same_table(grid, tmp_path):
    def attempt(out, fatal_save):
        command = ["sweep", str(written(tmp_path, grid)), "--out", out]
        process = processes.start(command, tmp_path, processes.die_while_saving, fatal_save)
        return processes.status(process)

    assert attempt("unbroken", "never") == 0
    for fatal in (r"seed-1-\w+/checkpoints/meta/20", r"ml-a-shots-1-seed-0-\w+", "comparison.tex"):
        assert attempt("broken", fatal) == -signal.SIGKILL, (tmp_path / "stderr").read_text()
    assert attempt("broken", "never") == 0
    assert table(tmp_path / "broken") == table(tmp_path / "unbroken")
    for name in ("comparison.png", "curves.png"):
        assert (tmp_path / "broken" / name).read_bytes().startswith(b"\x89PNG")


def fussy(penalty=1.0):
    def build(config, model, map_tasks):
        return LogisticRegression(penalty)

    def check(config):
        if config.seed in json.loads(os.environ.get("BAD_SEEDS", "[]")):
            raise OSError("The licence server is down")

    return runs.Method(name="fussy", build=build, reads=(), check=check, meta_trains=False)


def test_a_failed_run_loses_no_other_and_is_tried_again(shared, tmp_path, monkeypatch, capsys):
    study = shared | {"method": f"{__name__}:fussy", "grid": {"seed": [0, 1, 2]}}
    command = ["sweep", str(written(tmp_path, study)), "--out", str(tmp_path / "out")]
    monkeypatch.setenv("BAD_SEEDS", "[1]")
    assert main(command) == 1
    printed = capsys.readouterr().err
    assert "licence server is down" in printed
    assert "1 of 3 runs failed" in printed
    assert table(tmp_path / "out")[-1]["seeds"] == "2"
    (missing,) = {row["missing"] for row in table(tmp_path / "out")}
    assert missing.startswith("Incomplete: 1 of 3 runs failed (")
    assert missing.endswith("seed 1).")
    assert "1 of 3 runs failed" in (tmp_path / "out/comparison.tex").read_text()
    monkeypatch.delenv("BAD_SEEDS")
    assert main(command) == 0
    assert table(tmp_path / "out")[-1]["seeds"] == "3"
    assert "missing" not in table(tmp_path / "out")[0]


@pytest.mark.parametrize("name", ["comparison.tex", "comparison.csv", "curves.png"])
def test_a_users_own_file_is_never_replaced(name, shared, tmp_path):
    (tmp_path / name).write_text("my own")
    with pytest.raises(InputError, match=f"{name} isn't a report's"):
        runs.sweep(shared, out=tmp_path)
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [(name, "my own")]


def from_the_environment():
    return fussy(float(os.environ["PENALTY"]))


def test_an_edited_method_gets_a_new_run_and_its_old_one_is_kept(shared, tmp_path, monkeypatch):
    study = shared | {"method": f"{__name__}:from_the_environment", "grid": {"seed": [0]}}

    def folder_with(penalty):
        monkeypatch.setenv("PENALTY", str(penalty))
        (run,) = runs.sweep(study, out=tmp_path).runs
        assert run.failure is None
        assert runs.load(run.folder, method=from_the_environment).learner.penalty == penalty
        return run.folder

    before = contents(first := folder_with(7))
    second = folder_with(8)
    assert contents(first) == before
    assert (folder_with(8), folder_with(7)) == (second, first)
    assert sorted((tmp_path / "runs").glob("[!.]*")) == [first, second]


def test_a_method_takes_arguments_from_a_file_and_they_can_be_swept(shared, tmp_path):
    own = shared | {"method": f"{__name__}:fussy"}
    runs.run(
        out=tmp_path / "run", config=written(tmp_path, own | {"method_arguments": {"penalty": 7}})
    )
    assert runs.load(tmp_path / "run", method=fussy).learner.penalty == 7
    for arguments, message in (
        ({"penalty": 8}, "--method-arguments was .*7.* is now .*8"),
        ({"tax": 8}, "'tax'"),
    ):
        with pytest.raises(InputError, match=message):
            runs.run(out=tmp_path / "run", **own, method_arguments=arguments)
    with pytest.raises(InputError, match="a class or a function of your own"):
        runs.resolve(method="lml", method_arguments='{"penalty": 8}')

    study = own | {"grid": {"method_arguments": {"penalty": [7, 1e3]}}}
    found = runs.sweep(study, out=tmp_path / "study")
    assert [runs.load(x.folder, method=fussy).learner.penalty for x in found.runs] == [7, 1e3]
    assert [row["value"] for row in found.rows] == [7, 1e3]


def test_tuning_takes_what_did_best_on_validation_tasks(shared, tmp_path):
    fixed = {x: y for x, y in shared.items() if x != "adapt_steps"}
    fixed |= {"method": "scratch", "shots": 20}
    (run,) = runs.sweep(fixed | {"tune": {"adapt_steps": [0, 5]}}, out=tmp_path / "study").runs
    del fixed["test_tasks"]
    on_validation = runs.run(out=tmp_path / "val", **fixed, adapt_steps=5, evaluate_on="val")
    assert run.tried == [
        {"adapt_steps": 0, "score": 0.5},
        {"adapt_steps": 5, "score": on_validation["accuracy"]["mean"]},
    ]
    config = runs.load(run.folder).config
    assert (config.adapt_steps, config.evaluate_on) == (5, "test")
    scored = runs.score(run.folder, data=fixed["data"], out=tmp_path / "all", test_tasks=1)
    split = on_validation["data"]["classes"]
    assert scored["data"]["seen_in_training"] == 30 * len(split["train"] + split["val"])


@pytest.mark.slow
def test_bounds_on_the_training_tasks_allow_for_the_choice_among_settings(shared, tmp_path):
    def bound(**changes):
        settings = shared | {"certify": True, "forecast": False, "environment_draws": 20}
        settings |= {"method": "ml-a", "train_tasks": 30}
        found = runs.run(out=tmp_path / "ml-a", **settings, **changes)["environment_certificates"]
        return found["environment_kl_kl"]["bound"], found["environment_kl_kl"]["delta"]

    assert bound(delta=0.2, chosen_among=4) == (bound(delta=0.05)[0], 0.2)
    noisy = runs.run(out=tmp_path / "noisy", **shared, method="noisy-maml", chosen_among=2)
    assert "information" not in noisy
    assert "chosen by their score" in noisy["no_information"]


def test_data_and_objects_can_be_swept_and_only_the_first_row_is_a_baseline(shared, tmp_path):
    other = str(write_clusters(tmp_path / "other.npz", classes=15, seed=1))
    rows = {"a": {"method": "logistic", "data": shared["data"]}}
    rows["b"] = {"grid": {"method": [LogisticRegression(1.0), LogisticRegression(9.0)]}}
    study = {x: y for x, y in shared.items() if x != "data"} | {"steps": 0, "rows": rows}
    found = runs.sweep(study | {"grid": {"data": [shared["data"], other]}}, out=tmp_path)
    assert [(row["name"], row["value"], "difference" in row) for row in found.rows] == [
        ("a", shared["data"], False),
        *(
            (f"b, LogisticRegression {n}", x, x != other)
            for x in (shared["data"], other)
            for n in "12"
        ),
    ]


def test_cross_validation_tests_each_natural_task_once(tmp_path):
    study = {"data": write_sites(tmp_path / "sites.csv", sites=14), "method": "scratch", "folds": 2}
    study |= {"task_column": "site", "target_column": "price", "ignore_columns": "kind"}
    found = runs.sweep(study | {"shots": 6, "certify": False}, out=tmp_path / "study")
    results = [json.loads((run.folder / "result.json").read_text()) for run in found.runs]
    splits = [result["data"]["tasks"] for result in results]
    sites = sorted(f"site 0.{number}" for number in range(14))
    assert sorted(name for split in splits for name in split["test"]) == sites
    assert all(sorted(x for part in split.values() for x in part) == sites for split in splits)
    errors = np.concatenate([result["mse"]["per_task"] for result in results])
    low, high = ttest_1samp(errors, 0).confidence_interval()
    row = found.rows[0]
    assert (row["mean"], row["ci95"]) == pytest.approx(((low + high) / 2, (high - low) / 2))
    assert row["folds"] == "2 of 2"
    assert runs.report([found.runs[0].folder])[0]["folds"] == "1 of 2"


def test_a_rows_name_stays_text(shared, tmp_path):
    name = r"=../\input{x} 5% & $a_b$"
    found = runs.sweep(shared | {"rows": {name: {"method": "logistic"}}}, out=tmp_path)
    assert found.runs[0].folder.parent == tmp_path / "runs"
    escaped = r"=../\textbackslash{}input\{x\} 5\% \& \$a\_b\$"
    assert escaped in (tmp_path / "comparison.tex").read_text()
    assert table(tmp_path)[0]["name"] == "'" + name


def test_a_row_overrides_what_the_study_fixes_sweeps_or_tunes():
    rows = {"a": {}, "b": {"head-lr": 1.0, "shots": 9, "grid": {"steps": [3, 4]}}}
    study = Study.of(
        {"steps": 2, "grid": {"shots": [1, 5]}, "tune": {"head_lr": [0.1, 0.2]}, "rows": rows}
    )
    assert study.against == "shots"
    assert [(x.name, x.settings, len(x.candidates)) for x in study.points] == [
        ("a", {"steps": 2, "shots": 1}, 2),
        ("a", {"steps": 2, "shots": 5}, 2),
        ("b, steps 3", {"head_lr": 1.0, "shots": 9, "steps": 3}, 0),
        ("b, steps 4", {"head_lr": 1.0, "shots": 9, "steps": 4}, 0),
    ]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"grid": {"shot": [1]}}, "Did you mean 'shots'"),
        ({"grid": {"shots": 1}}, "a list of values"),
        ({"grid": {"shots": [1, 1]}}, "twice"),
        ({"grid": {"shots": [1, 0]}}, "shots 0: --shots must be a whole number"),
        ({"grid": {"method": ["lml", "lm"]}}, "There is no method 'lm'"),
        ({"seed": [0, 1]}, "Put it under [grid]"),
        ({"shots": 1, "tune": {"shots": [1]}}, "gives shots twice"),
        ({"tune": {"seed": [0, 1]}}, "can't be tuned"),
        ({"out": "x"}, "give --out"),
        ({"rows": ["a"]}, "must be a table"),
        ({"against": "sots"}, "no setting 'sots'"),
        ({"grid": {x: list(range(1, 200)) for x in ("seed", "steps", "ways")}}, "10,000 runs"),
    ],
)
def test_a_mistake_in_a_study_is_named_before_any_run(study, message, tmp_path, capsys):
    assert message in refusal(capsys, "sweep", written(tmp_path, study), out=tmp_path / "out")
    assert not list(tmp_path.glob("out/runs/*"))


def test_jobs_give_the_same_rows_and_a_job_that_fails_is_reported(shared, tmp_path, monkeypatch):
    study = shared | {"method": f"{__name__}:fussy", "grid": {"seed": [0, 1, 2]}}
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="no sbatch"):
        runs.sweep(study, out=tmp_path, slurm=True)
    monkeypatch.setattr(
        "metalearn.runs.sweeps.slurm.executor_for",
        lambda out, options: submitit.DebugExecutor(Path(out, "slurm")),
    )
    monkeypatch.setenv("BAD_SEEDS", "[1]")
    found = runs.sweep(study, out=tmp_path / "jobs", slurm=True)
    assert [run.failure is None for run in found.runs] == [True, False, True]
    runs.sweep(study, out=tmp_path / "here")
    assert table(tmp_path / "jobs") == table(tmp_path / "here")

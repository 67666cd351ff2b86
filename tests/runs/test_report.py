import csv
import json
import shutil
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import ttest_1samp, ttest_rel

from metalearn.cli import main
from metalearn.errors import InputError
from metalearn.records import sealed
from metalearn.runs import report, run
from metalearn.runs.reports.plot import comparison_figure
from tests.helpers import refusal


def resealed(content):
    return sealed({key: value for key, value in content.items() if key != "digest"})


def edited(original, folder, change):
    """A copy of a run, as if it had been made with other settings or had other results."""
    shutil.copytree(original, folder)
    result, record = (json.loads((folder / n).read_text()) for n in ("result.json", "run.json"))
    change(result)
    record["settings"] |= result["settings"]
    (folder / "run.json").write_text(json.dumps(resealed(record | {"data": result["data"]})))
    (folder / "result.json").write_text(json.dumps(resealed(result)))
    return folder


def test_two_methods_are_paired_as_scipy_pairs_them(original, settings, tmp_path):
    scratch = settings | {"method": "scratch", "adapt_steps": 0}
    rival = run(out=tmp_path / "rival", reuse=original, **scratch)
    # The run's own accuracies are all alike, and would give the interval no width.
    varied = {"per_task": (accuracies := [1, 0.5, 0.75]), "mean": 0.75}
    first = edited(original, tmp_path / "first", lambda result: result["accuracy"].update(varied))
    rows = report([first, tmp_path / "rival"])
    assert [row["measure"] for row in rows] == ["accuracy"] * 2 + ["prior_accuracy"] * 2
    assert "difference" not in rows[0]
    low, high = ttest_rel(rival["accuracy"]["per_task"], accuracies).confidence_interval()
    assert rows[1]["mean"] == 0.5
    assert rows[1]["difference"] == pytest.approx((low + high) / 2)
    assert rows[1]["difference_ci95"] == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda result: result["settings"].update(seed=1, steps=9), "--seed is 1 and 0"),
        (lambda result: result["settings"].update(shots=5), "--shots is 5 and 4"),
        (lambda result: result["settings"].update(queries=9), "--queries is 9 and 3"),
        (lambda result: result["settings"].update(test_tasks=9), "--test-tasks is 9 and 3"),
        (lambda result: result["settings"].update(evaluate_on="val"), "--evaluate-on"),
        (lambda result: result["settings"].update(rotate_classes=True), "--rotate-classes"),
        (lambda result: result["data"].update(digest="0"), "the data differ"),
        (lambda result: result["data"]["classes"]["test"].reverse(), "other test classes"),
        (lambda result: result.update(first_task="0"), "other random numbers"),
    ],
)
def test_runs_on_other_tasks_are_not_paired(original, tmp_path, capsys, change, message):
    other = edited(original, tmp_path / "other", change)
    assert message in refusal(capsys, "report", original, other, out=tmp_path / "report")
    assert not (tmp_path / "report").exists()
    assert not any("difference" in row for row in report([original, other], paired=False))


def test_names_stay_text_and_vacuous_certificates_are_shown(
    original, tmp_path, capsys, monkeypatch
):
    def certified(delta, bounds):
        entry = {"mean": np.mean(bounds), "per_task": bounds, "delta": delta, "vacuous_tasks": 1}
        return lambda result: result.update(certificate=entry)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    names = ["=1+1", "a,b [red]", r"$\x$"]
    for name, delta, last in zip(names, (0.05, 0.05, 0.1), (0.9, 0.6, 0.9), strict=True):
        edited(original, tmp_path / name, certified(delta, [0.1, 0.2, last]))
    assert main(["report", *names]) == 0
    table = capsys.readouterr().out
    assert all(name in table for name in names)
    assert "0.300 at δ = 0.05, 1 vacuous" in table.replace("0.301", "0.300")
    with open("report/comparison.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["measure"] == "certificate"]
    assert [row["run"] for row in rows] == ["'=1+1", *names[1:]]
    assert [row["difference"] for row in rows] == ["", "-0.1", ""]
    assert (tmp_path / "report/comparison.png").read_bytes()[1:4] == b"PNG"


def test_runs_on_other_platforms_are_paired(original, tmp_path):
    other = edited(original, tmp_path / "gpu", lambda run: run["platform"].update(name="gpu"))
    older = edited(original, tmp_path / "old", lambda run: run.pop("platform"))
    assert {row.get("difference", 0) for row in report([original, other, older])} == {0}


def test_a_run_from_before_a_setting_had_its_default(original, tmp_path):
    older = edited(original, tmp_path / "old", lambda run: run["settings"].pop("rotate_classes"))
    assert report([original, older])[1]["difference"] == 0


def test_what_is_not_a_finished_run_is_named(original, finished, tmp_path, capsys):
    out = tmp_path / "report"
    assert "is not a run folder" in refusal(capsys, "report", original, tmp_path, out=out)
    assert "one run folder or more" in refusal(capsys, "report", out=out)
    assert "Can't write" in refusal(capsys, "report", original, out=original / "run.json")
    with pytest.raises(InputError, match="a list"):
        report(str(original))

    record = json.loads((finished / "run.json").read_text())
    record["settings"]["steps"] += 10
    (finished / "run.json").write_text(json.dumps(resealed(record)))
    assert "unfinished" in refusal(capsys, "report", finished, out=out)
    (finished / "result.json").write_bytes(np.arange(9).tobytes())
    assert "damaged" in refusal(capsys, "report", finished, out=out)


@pytest.fixture
def seeded(original, tmp_path):
    """Three seeds each of two settings, in mixed order, and each one's mean accuracy."""
    means = {
        (0, 1.0): 0.5,
        (0, 2.0): 0.6,
        (1, 2.0): 0.7,
        (2, 1.0): 0.8,
        (1, 1.0): 0.55,
        (2, 2.0): 0.85,
    }

    def change(result, seed, penalty):
        result["settings"].update(seed=seed, encoder_seed=seed, task_penalty=penalty)
        mean = means[seed, penalty]
        result["accuracy"] = {"mean": mean, "per_task": [mean - 0.1, mean, mean + 0.1]}
        result["first_task"] = str(seed)
        if penalty == 2:
            del result["prior_accuracy"]

    return [
        edited(
            original,
            tmp_path / f"{'long ' * 20}{key}",
            lambda result, key=key: change(result, *key),
        )
        for key in means
    ]


def test_seeds_are_grouped_and_paired_seed_by_seed(seeded, tmp_path, capsys, monkeypatch):
    first, second, _ = [row for row in report(seeded) if "seeds" in row]
    assert (first["seeds"], "difference" in first) == (3, False)
    for prefix, values in (("mean", [0.6, 0.7, 0.85]), ("difference", [0.1, 0.15, 0.05])):
        half = second["ci95" if prefix == "mean" else "difference_ci95"]
        expected = ttest_1samp(values, 0).confidence_interval()
        assert (second[prefix] - half, second[prefix] + half) == pytest.approx(expected)
    monkeypatch.setenv("COLUMNS", "400")
    assert main(["report", *map(str, seeded), "--out", str(tmp_path / "report")]) == 0
    assert capsys.readouterr().out.count("over 3 seeds") == 3
    with pytest.raises(InputError, match="--seed is 2 and 0"):
        report([seeded[0], seeded[5]])


def test_the_plot_has_no_empty_panel_and_no_overprinted_label(seeded):
    for paired in (True, False):
        figure = comparison_figure(report(seeded if paired else seeded[:2], paired=paired))
        figure.draw_without_rendering()
        assert [bool(axes.containers) for axes in figure.axes] == [True] * (3 if paired else 2)
        labels = [axes.title for axes in figure.axes]
        for axes in figure.axes:
            low, high = axes.get_xlim()
            labels += [x for x in axes.get_xticklabels() if low <= x.get_position()[0] <= high]
            labels += axes.get_yticklabels()
        boxes = [label.get_window_extent() for label in labels]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))

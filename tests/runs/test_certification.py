import json

import numpy as np
import pytest
from scipy import stats

from metalearn.cli import main
from metalearn.runs import run
from metalearn.runs.reports.one_run import summary
from metalearn.text import round_up
from tests.helpers import flags


@pytest.mark.plots
def test_a_run_reports_its_certificates_and_calls_the_vacuous_ones_vacuous(
    finished, settings, capsys
):
    assert (
        main(flags(out=finished, details=True, **settings | {"certify": True, "delta": 0.01})) == 0
    )
    result, printed = json.loads((finished / "result.json").read_text()), capsys.readouterr().out
    printed = " ".join(printed.split())
    certificate, environment = result["certificate"], result["environment_certificates"]
    assert (certificate["delta"], certificate["num_samples"]) == (0.01, 4)
    assert certificate["mean"] == pytest.approx(np.mean(certificate["per_task"]))
    assert certificate["mean"] == pytest.approx(sum(certificate["mean_terms"].values()))
    assert np.less(certificate["gibbs_risk_per_task"], certificate["per_task"]).all()
    assert {"holdout_mean", "mean_kl", "posterior_mean_accuracy"} <= set(certificate)
    holdout = result["holdout_certificate"]
    by_errors = stats.beta.ppf(0.99, np.arange(4) + 1, 4 - np.arange(4))
    errors = [np.flatnonzero(np.isclose(by_errors, bound))[0] for bound in holdout["per_task"]]
    assert np.mean(errors) / holdout["num_samples"] == pytest.approx(holdout["held_out_error"])
    assert len({entry["population"] for entry in environment.values()}) == 3
    assert environment["heldout_tasks"]["terms"]["empirical"] == pytest.approx(
        1 - result["accuracy"]["mean"]
    )
    for words in (
        "new examples of that task, which is vacuous",
        "δ = 0.01",
        "Hold-out certificate",
        "Predictor:",
        "Covers:",
        "100.0% on tasks of unseen classes, which is vacuous",
    ):
        assert words in printed
    assert (finished / "certificate.png").exists()

    page, brief = (finished / "report.html").read_text(), summary(result)
    assert page.count("<img") == len([*finished.glob("*.png")])
    assert f"<p>Hold-out certificate {round_up(holdout['mean'])}, at δ = 0.01." in page
    [vacuous] = [line for line in brief if line.startswith("Vacuous")]
    assert "the hold-out certificate; the PAC-Bayes certificate" in vacuous
    assert "new tasks of the training classes" in vacuous
    assert len(brief) <= 10
    assert "_" not in "".join(brief)

    holdout |= {"mean": 0.3, "vacuous_tasks": 0}
    certificate |= {"mean": 0.2001, "vacuous_tasks": 1}
    [tightest] = [line for line in summary(result) if "a test task's" in line]
    assert "PAC-Bayes certificate, which averages 20.1% and is vacuous for 1 of 3 tasks" in tightest


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"shots": 1}, "has 1 of the 2 examples"),
        pytest.param(
            {"adapt_trunk": True, "transductive": True}, "transductive", marks=pytest.mark.slow
        ),
    ],
)
def test_a_run_says_why_it_has_no_certificate(original, settings, tmp_path, change, reason):
    result = run(
        out=tmp_path, reuse=original, **settings | {"method": "scratch", "certify": True} | change
    )
    assert "certificate" not in result
    assert reason in result["no_certificate"]
    assert reason in result["no_holdout_certificate"]
    assert (
        result["environment_certificates"]["heldout_tasks"]["bound"]
        > 1 - result["accuracy"]["mean"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(
            {"method": "ml-am", "objective": "seeger", "adapt_trunk": True}
            | {"complexity_weight": 1e-3},  # With four tasks, the default swamps the loss.
            marks=pytest.mark.slow,
        ),
        {"method": "ml-pl", "complexity_weight": 1e-6},
        {
            "objective": "theorem",
            "coder": "non-negative",
            "anchor_batch": 32,
            "complexity_weight": 1e-6,
        },
    ],
    ids=["ml-am", "ml-pl", "theorem 2"],
)
def test_runs_learn_from_bounds(original, settings, tmp_path, change):
    result = run(out=tmp_path, reuse=original, **settings | {"adapt_steps": 50} | change)
    assert result["accuracy"]["mean"] > 0.6

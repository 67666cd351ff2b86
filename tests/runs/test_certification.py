import json
import re

import numpy as np
import pytest
from scipy import stats

from metalearn.cli import main
from metalearn.evaluation.certificate import round_up
from metalearn.runs import run
from metalearn.runs.evaluators.summary import in_brief
from tests.helpers import flags


@pytest.mark.plots
def test_a_run_reports_its_certificates_and_calls_the_vacuous_ones_vacuous(
    finished, settings, capsys
):
    assert (
        main(flags(out=finished, details=True, **settings | {"certify": True, "delta": 0.01})) == 0
    )
    result, printed = json.loads((finished / "result.json").read_text()), capsys.readouterr().out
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
        "vacuous on 3 of 3 tasks",
        "δ = 0.01",
        "Hold-out certificate",
        "Predictor:",
        "Covers:",
        "1.000 vacuous",
    ):
        assert words in printed
    assert (finished / "certificate.png").exists()

    page, brief = (finished / "report.html").read_text(), in_brief(result)
    assert page.count("<img") == len([*finished.glob("*.png")])
    assert (
        f"<td>Hold-out certificate (vacuous on 3 of 3 tasks)</td><td>{round_up(holdout['mean'])}"
        in page
    )
    [each_task] = [line for line in brief if line.startswith("Each task's")]
    tightest = min(holdout["mean"], certificate["mean"])
    assert 0 <= float(re.search(r"at most (.*?)%", each_task)[1]) - 100 * tightest < 0.1
    assert ("hold-out" in each_task) == (tightest == holdout["mean"])
    [vacuous] = [line for line in brief if line.startswith("Vacuous")]
    assert "PAC-Bayes certificate of 3 of 3 tasks" in vacuous
    assert "new tasks of the training classes" in vacuous
    assert len(brief) <= 10
    assert "_" not in "".join(brief)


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

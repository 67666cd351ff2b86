import math

import pytest

from tests.check_device import checks
from tests.check_device.command import main
from tests.check_device.report import Report


@pytest.mark.slow
def test_on_a_cpu_it_says_so_and_passes_and_a_broken_check_fails(tmp_path, monkeypatch):
    only = "core-lml", "biased-regularisation", "dinov2", "noisy_runs"
    assert main(out := tmp_path / "report.md", only) == 0, out.read_text()
    for words in ("no GPU or TPU", "passed, on the CPU alone", "killed and resumed", "noisy_runs"):
        assert words in out.read_text()

    monkeypatch.setitem(checks.FAMILIES, "maml", {"ways": 1})
    assert main(out, ("maml", "dinov2")) == 1
    for words in ("1 of 2 checks FAILED", "## maml FAILED", "--ways must"):
        assert words in out.read_text()


@pytest.mark.parametrize(("difference", "failures"), [(0.1, 0), (0.2, 1), (math.nan, 1)])
def test_a_difference_past_its_limit_fails(difference, failures):
    gpu, cpu = {"name": "gpu", "model": "G", "devices": 2}, {"name": "cpu", "model": "C"}
    report = Report(gpu, cpu, [("lml", checks.Comparison("codes", difference, 0.1))])
    text = report.text(is_finished=True)
    assert (report.failures, "FAILED" in text) == (failures, bool(failures))
    assert "2 × G" in text
    assert "alone" not in text

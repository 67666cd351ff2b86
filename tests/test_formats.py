"""Run folders from every released format still open. The samples in `formats/` are never edited.

A sample is a finished tiny run on `write_images`'s data, without its plots and its test scores.
Orbax's `commit_success.txt` files held absolute paths, and are emptied.
"""

import json
import shutil
from pathlib import Path

import pytest

from metalearn.runs import folder, run
from metalearn.training import checkpoints
from tests.helpers import write_images

FORMATS = Path(__file__).with_name("formats")


def test_the_current_formats_have_samples():
    assert {str(folder.FORMAT), str(checkpoints.FORMAT)} <= {
        path.name for path in FORMATS.iterdir()
    }


@pytest.mark.parametrize(
    "sample", sorted(FORMATS.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_saved_run_resumes_to_its_own_result(sample, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_images("stripes.npz")
    shutil.copytree(sample, "run")
    result = run(out="run", config=sample / "config.toml")
    saved, progress = json.loads((sample / "result.json").read_text()), capsys.readouterr().err
    assert "meta: at 20 of 20" in progress
    assert "trunk" not in progress
    assert result["accuracy"]["per_task"] == pytest.approx(saved["accuracy"]["per_task"])
    assert Path("run/metrics.jsonl").read_bytes() == (sample / "metrics.jsonl").read_bytes()

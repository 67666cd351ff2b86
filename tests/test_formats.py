"""Run folders and classifiers from every released format still open.

The samples in `formats/` are never edited.
A run is a finished tiny one on `write_images`'s data or, as `sites`, on `write_sites`'s, without
its plots and its test scores. A classifier comes with what it predicted for `NEW_IMAGES`,
`NEW_ROWS`, `NEW_TEXTS` or `NEW_TABLE`.
Orbax's `commit_success.txt` files held absolute paths, and are emptied. So did a backbone's name.
"""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metalearn.data import dataset_from_arrays
from metalearn.migrations.classifiers import CLASSIFIER_FORMAT
from metalearn.migrations.runs import RUN_FORMAT
from metalearn.runs import Classifier, adapt, run
from metalearn.training import checkpoints
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import tickets, write_text_checkpoint
from tests.helpers import stripes, write_images, write_sites
from tests.models.own_trunks import Stock

FORMATS = Path(__file__).with_name("formats")
NEW_IMAGES = stripes(2, 3).reshape(6, 16, 16)
NEW_ROWS = [[3000, 1995], [12_000, 2001], [19_000, 2018]]
NEW_TEXTS = tickets(2, seed=9)[0] + ["zzz qqq"]
NEW_TABLE = pd.DataFrame({"bark": ["grey", "white", "blue"], "weight": [None, 900, 1], "size": 0.5})
OWN_CODE = {"anil": {"method": "tests.runs.outside.anil:method", "trunk": Stock()}}


def test_the_current_formats_have_samples():
    runs = (f"runs/{version}" for version in (RUN_FORMAT, checkpoints.FORMAT))
    for folder in (*runs, f"classifiers/{CLASSIFIER_FORMAT}"):
        assert any((FORMATS / folder).iterdir())


def name_of(sample):
    return f"{sample.parent.name}-{sample.name}"


@pytest.mark.parametrize("sample", sorted(FORMATS.glob("classifiers/*/*")), ids=name_of)
def test_a_saved_classifier_predicts_as_it_did(sample, tmp_path):
    own = OWN_CODE.get(sample.name, {})
    if sample.name == "backbone":
        own = {"trunk": f"hf:{write_checkpoint(tmp_path / 'model', 'vit')}"}
    elif sample.name == "texts":
        own = {"trunk": f"hf:{write_text_checkpoint(tmp_path / 'model')}"}
    loaded = Classifier.load(shutil.copytree(sample, tmp_path / "c"), **own)
    expected = json.loads((sample / "expected.json").read_text())
    inputs = {"sites": NEW_ROWS, "texts": NEW_TEXTS, "table": NEW_TABLE}.get(
        sample.name.split("-")[0], NEW_IMAGES
    )
    found = loaded.predict(inputs)
    for method, (level, answers) in expected.get("answers", {}).items():
        np.testing.assert_allclose(getattr(loaded, method)(inputs, level), answers, rtol=1e-4)
    if "values" in expected:
        np.testing.assert_allclose(found.values, expected["values"], rtol=1e-4)
    else:
        assert found.labels == expected["labels"]
        np.testing.assert_allclose(found.probabilities, expected["probabilities"], atol=1e-4)
    assert getattr(loaded.certificate, "bound", None) == expected["bound"]
    if "error_bound" in expected:
        assert loaded.error_bound == expected["error_bound"]
    assert loaded.forecast == expected.get("forecast")
    assert loaded.details().endswith(loaded.guarantee(gibbs=True))
    assert loaded.guarantee() in str(loaded)

    loaded.save(tmp_path / "upgraded")
    assert (tmp_path / "upgraded/report.html").exists() <= (int(sample.parent.name) >= 10)
    for copy in (Classifier.load(tmp_path / "upgraded", **own), pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_array_equal(copy.predict(inputs)[-1], found[-1])
        assert (str(copy), copy.details()) == (str(loaded), loaded.details())


@pytest.mark.slow
def test_a_pickle_that_needs_a_runs_code_opens_in_a_new_process():
    loaded = Classifier.load(FORMATS / "classifiers/6/anil", **OWN_CODE["anil"])
    program = "import pickle, sys; c, x = pickle.load(sys.stdin.buffer); print(c.predict(x).labels)"
    given, command = pickle.dumps((loaded, NEW_IMAGES)), [sys.executable, "-c", program]
    printed = subprocess.check_output(command, input=given, cwd=FORMATS.parents[1])
    assert printed.decode().strip() == str(loaded.predict(NEW_IMAGES).labels)


@pytest.mark.parametrize("sample", sorted(FORMATS.glob("runs/*/*")), ids=name_of)
def test_a_saved_run_resumes_to_its_own_result(sample, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_images("stripes.npz")
    shutil.copytree(sample, "run")
    support = dataset_from_arrays(NEW_IMAGES, list("aaabbb"))
    own = OWN_CODE.get(sample.name, {})
    if sample.name == "metric":
        assert 0 <= adapt("run", support=support, forecast=True).forecast <= 1.01
    elif sample.name == "sites":
        write_sites(Path("sites.csv"))
        assert adapt("run", support=write_sites(Path("new.csv"), sites=1, seed=5)).class_sizes == (
            12,
        )
    else:
        assert adapt("run", support=support, certify=sample.name == "lml", **own).class_sizes == (
            3,
            3,
        )
    result = run(out="run", config=sample / "config.toml", **own)
    saved, progress = json.loads((sample / "result.json").read_text()), capsys.readouterr().err
    assert "meta: at 20 of 20" in progress
    assert "trunk" not in progress
    score = "mse" if sample.name == "sites" else "accuracy"
    assert result[score]["per_task"] == pytest.approx(saved[score]["per_task"], rel=1e-4)
    assert Path("run/metrics.jsonl").read_bytes() == (sample / "metrics.jsonl").read_bytes()

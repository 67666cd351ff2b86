"""From photos or vectors to a classifier, with no run."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_sample_images

from metalearn import InputError, runs
from metalearn.cli import main
from metalearn.data import dataset_from_arrays
from tests.backbones.tiny import write_checkpoint
from tests.helpers import flags, refusal, stripes, write_folders, write_vectors


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    return f"hf:{write_checkpoint(tmp_path_factory.mktemp('model'), 'vit')}"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """The third class is like the first, so that some are got wrong."""
    first, second = stripes(2, 20)
    classes = {"$a{$": first[:10], "b": second[:10], "第三": first[10:]}
    return write_folders(tmp_path_factory.mktemp("photos"), classes)


def test_adapt_needs_no_run_and_speaks_plainly(photos, trunk, tmp_path, capsys):
    out = tmp_path / "c"
    assert main(flags("adapt", "--show-examples", support=photos, out=out, trunk=trunk)) == 0
    printed, classifier = capsys.readouterr().out, runs.Classifier.load(out)
    right = [int(count) for count in re.findall(r"(\d) of 6 right, from 10 examples", printed)]
    assert (len(right), right[1]) == (3, 6)
    assert printed.startswith(f"Accuracy: {sum(right) / 18:.1%}, on 18 held-out examples")
    assert classifier.error_bound == pytest.approx(
        stats.beta.ppf(0.95, 19 - sum(right), sum(right))
    )
    shown = float(re.search(r"With 95% confidence, the error is at most (.*?)%", printed)[1])
    assert 0 <= shown - 100 * classifier.error_bound < 0.1
    assert not re.search("Gibbs|KL|posterior|δ", printed)
    assert all(
        (out / name).read_bytes()[1:4] == b"PNG" for name in ("confusion.png", "mistakes.png")
    )

    assert main(flags("predict", out, inputs=photos / "b")) == 0
    printed = capsys.readouterr()
    assert {row["label"] for row in csv.DictReader(io.StringIO(printed.out))} == {"b"}
    assert "in the cache" not in printed.err
    assert "no posterior" in refusal(capsys, "predict", out, inputs=photos, gibbs=True)


def test_other_weights_are_refused_and_moved_ones_are_not(photos, tmp_path):
    model = write_checkpoint(tmp_path / "model", "vit")
    before = runs.adapt(support=photos, trunk=f"hf:{model}", out=tmp_path / "c").predict(photos)
    moved = shutil.copytree(model, tmp_path / "moved")
    write_checkpoint(model, "vit", seed=1)
    with pytest.raises(InputError, match="has others"):
        runs.Classifier.load(tmp_path / "c").predict(photos)
    after = runs.Classifier.load(tmp_path / "c", trunk=f"hf:{moved}").predict(photos)
    assert (after.probabilities == before.probabilities).all()


def test_vectors_are_used_as_they_are(tmp_path):
    inputs, labels = np.linspace(0, 3, 90, endpoint=False)[:, None], np.arange(90) // 30
    classifier = runs.adapt(support=dataset_from_arrays(inputs, labels), out=tmp_path / "c")
    assert runs.Classifier.load(tmp_path / "c").predict([[0.5], [1.5], [2.5]]).labels == [*"012"]
    assert (classifier.error_bound < 0.3, classifier.certificate) == (True, None)


def test_mistakes_with_no_run_are_explained(photos, trunk, tmp_path, capsys):
    vectors = write_vectors(tmp_path / "vectors.npz")
    for change, message in (
        ({"trunk": "conv4"}, "must be hf:NAME"),
        ({"support": vectors}, "holds vectors"),
        ({"support": photos / "b"}, "no class folders"),
        ({"image_size": 33}, "a multiple of 8"),
        ({"method": "lml"}, "needs a run"),
    ):
        arguments = {"support": photos, "trunk": trunk, "out": tmp_path / "c"} | change
        assert message in refusal(capsys, "adapt", **arguments)
    assert "metalearn adapt --support" in refusal(
        capsys, data=photos, trunk=trunk, out=tmp_path / "r"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["vectors.npz"]


def test_the_advice_names_the_small_class_and_halves_the_margin():
    def margin(size):
        count = 3 * (size - round(0.4 * size))
        return 1 - 0.05 ** (1 / count)

    labels = np.repeat([0, 1, 2], [50, 5, 50])
    inputs = 10 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(105, 3)) / 10
    classifier = runs.adapt(
        support=dataset_from_arrays(inputs, np.array(list("abc"))[labels]), equal_classes=True
    )
    assert classifier.error_bound == pytest.approx(margin(5))
    more = int(re.search(r"About (\d+) more of b would", str(classifier))[1])
    assert margin(5 + more) <= margin(5) / 2 < margin(4 + more)


@pytest.mark.slow
def test_the_default_backbone_tells_two_real_photographs_apart(tmp_path):
    """It downloads DINOv2-small, and so runs in processes of its own."""

    def command(*words):
        command = [sys.executable, "-m", "metalearn", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        if "hub can't be reached" in done.stderr:
            pytest.skip("The Hugging Face hub can't be reached.")
        assert done.returncode == 0, done.stderr
        return done.stdout

    crops = {
        name: [image[20 * i : 20 * i + 280, 100 + 30 * i : 400 + 30 * i] for i in range(6)]
        for name, image in zip(("temple", "flower"), load_sample_images().images, strict=True)
    }
    write_folders(tmp_path / "photos", {name: each[:5] for name, each in crops.items()})
    write_folders(tmp_path / "new", {name: each[5:] for name, each in crops.items()})
    assert "Accuracy: 100.0%" in command(
        "adapt", "--support", "photos", "--out", "c", "--image-size", "112"
    )
    rows = csv.DictReader(io.StringIO(command("predict", "c", "--inputs", "new")))
    assert [row["label"] for row in rows] == ["flower", "temple"]
    record = json.loads((tmp_path / "c/classifier.json").read_text())
    assert len(record["encoder"]["checkpoint"]["revision"]) == 40

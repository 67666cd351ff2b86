"""Runs on a backbone's features."""

import pytest

from metalearn import InputError, runs
from metalearn.data import load_dataset
from tests.backbones.tiny import write_checkpoint
from tests.helpers import refusal


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    return f"hf:{write_checkpoint(tmp_path_factory.mktemp('model'), 'vit')}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "lml",
        "maml",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in runs.methods.METHODS
            if x not in {"lml", "maml", "pacoh"}  # The last takes no classes.
        ),
    ],
)
def test_every_method_runs_on_a_backbones_features(settings, trunk, tmp_path, method, capsys):
    shared = settings | {
        "method": method,
        "trunk": trunk,
        "gap_tasks": 2,
        "certify": method != "lml",
    }
    result = runs.run(out=(folder := tmp_path / "run"), **shared)
    assert result["data"]["inputs"]["shape"] == [12]
    assert (result["backbone"]["image_size"], len(result["backbone"]["digest"])) == (32, 64)
    if method != "lml":
        assert "public benchmark" in result["holdout_certificate"]["caveat"]
        return
    assert result["accuracy"]["mean"] > 0.8
    assert runs.load(folder).tasks().inputs.shape == (24, 12)
    scored = runs.score(folder, data=settings["data"], split="default", out=tmp_path / "scores")
    assert scored["accuracy"] == result["accuracy"]
    trained_on = load_dataset(settings["data"]).select(result["data"]["classes"]["train"][:2])
    assert "in the run's training data" in runs.adapt(folder, support=trained_on).guarantee()
    other = f"hf:{write_checkpoint(tmp_path / 'other', 'vit', seed=1)}"
    for change, message in (
        ({"trunk": other}, "has others"),
        ({"image_size": 48}, "--image-size was 32"),
        ({"adapt_trunk": True}, "is frozen"),
    ):
        assert message in refusal(capsys, out=folder, **shared | change)
    with pytest.raises(InputError, match="--trunk was a backbone with digest"):
        runs.run(out=tmp_path / "new", reuse=folder, **shared | {"trunk": other})

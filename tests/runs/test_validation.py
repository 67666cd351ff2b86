"""Validation keeps the best state, resumes exactly, and shows its curve."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest

from experiments.benchmarks.scaling import read_events
from metalearn import InputError, runs
from metalearn.data import dataset_from_arrays
from metalearn.runs.folder import RunFolder
from metalearn.training import Checkpoints
from tests.helpers import fingerprint, refusal


class RightAtOneTime:
    """The nearest mean after `good` steps, and at any other time the farthest."""

    def __init__(self, good):
        self.good = good

    def init(self, key, example_tasks):
        return jnp.zeros((), jnp.int32)

    def step(self, key, steps, tasks):
        return steps + 1, {"objective": 1 / (steps + 1)}

    def adapt(self, key, steps, support):
        return jnp.where(steps == self.good, 1, -1), support.class_means(support.inputs)

    def predict(self, adapted, inputs):
        return -adapted[0] * jnp.square(inputs[:, None] - adapted[1]).sum(-1)


@pytest.fixture(scope="module")
def validated(on_vectors):
    return on_vectors | {"validate_every": 6, "validation_tasks": 3, "checkpoint_every": 7}


@pytest.mark.plots
@pytest.mark.parametrize("good", [12, 20])
def test_the_best_state_is_tested_loaded_and_adapted(validated, tmp_path, good):
    result = runs.run(out=tmp_path, method=(learner := RightAtOneTime(good)), **validated)
    assert result["validation"]["steps"] == [6, 12, 18, 20]
    assert result["validation"]["best_step"] == good
    assert result["accuracy"]["mean"] > 0.9
    assert runs.load(tmp_path, method=learner).state == good
    x = 500 * np.eye(6)[:2]
    classifier = runs.adapt(tmp_path, method=learner, support=dataset_from_arrays(x, ["a", "b"]))
    assert classifier.predict(x).labels == ["a", "b"]
    assert (tmp_path / "validation.png").read_bytes()[1:4] == b"PNG"


def test_it_resumes_exactly_and_each_event_stands_once(validated, tmp_path, monkeypatch):
    shared = validated | {"method": RightAtOneTime(12), "tensorboard": True}
    runs.run(out=tmp_path / "unbroken", **shared)
    save = Checkpoints.save

    def die_after_the_best(self, step, state):
        save(self, step, state)
        if (self.folder.name, step) == ("best", 12):
            raise KeyboardInterrupt

    runs.run(out=tmp_path / "broken", **shared | {"steps": 7, "schedule_steps": 20})
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", die_after_the_best)
        with pytest.raises(KeyboardInterrupt):
            runs.run(out=tmp_path / "broken", **shared)
    for _ in range(2):
        runs.run(out=tmp_path / "broken", **shared)
        assert fingerprint(tmp_path / "broken") == fingerprint(tmp_path / "unbroken")
    events = [
        (value.tag, event.step, pytest.approx(value.simple_value))
        for event in read_events(tmp_path / "broken/tensorboard")
        for value in event.summary.value
    ]
    lines = [list(line.items()) for line in RunFolder(tmp_path / "broken").metrics()]
    assert events == [(f"{stage}/{name}", step, x) for (_, stage), (_, step), (name, x) in lines]


@pytest.mark.slow
def test_the_curve_is_what_a_run_of_that_length_scores(validated, on_vectors, tmp_path):
    hard = {"weight_std": 3.0, "adapt_steps": 0, "queries": 8}
    curve = runs.run(out=tmp_path / "curve", **validated | hard)["validation"]
    short = {"steps": 12, "schedule_steps": 20, "evaluate_on": "val"}
    result = runs.run(out=tmp_path / "short", **on_vectors | hard | short)
    assert curve["accuracy"][1] == result["accuracy"]["mean"]
    assert len(RunFolder(tmp_path / "curve").seen()) == (8 + 2) * 12
    with pytest.raises(InputError, match="--adapt-steps was 0"):
        runs.run(out=tmp_path / "curve", **validated | hard | {"adapt_steps": 1})
    shutil.rmtree(tmp_path / "curve/checkpoints/best")
    with pytest.raises(InputError, match="lost its best checkpoint"):
        runs.run(out=tmp_path / "curve", **validated | hard)


def test_a_noisy_method_refuses_it(validated, tmp_path, capsys):
    assert "bounds don't hold" in refusal(capsys, out=tmp_path, method="noisy-maml", **validated)

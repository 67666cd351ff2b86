"""A run on data from Python, a reloaded run, and a run that is scored on other data."""

import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metalearn import Examples, InputError, Task, data, runs
from metalearn.cli import main
from metalearn.evaluation import score_task
from tests.helpers import contents, flags, refusal, stripes, write_folders, write_images


@dataclass
class Clusters:
    noise: float = 0.2

    def sample(self, key, ids):
        def task(task_id):
            centre_key, noise_key = jax.random.split(jax.random.fold_in(key, task_id))
            labels = jnp.arange(14) % 2
            inputs = jax.random.normal(centre_key, (2, 5))[labels]
            inputs += self.noise * jax.random.normal(noise_key, inputs.shape)
            examples = Examples(inputs, labels, labels >= 0, num_classes=2)
            return Task(task_id, examples.take(jnp.arange(8)), examples.take(jnp.arange(8, 14)))

        return jax.vmap(task)(ids)


class ByNumber:
    def sample(self, key, ids):
        return Clusters().sample(jax.random.key(0), ids)


def accuracies(run, part="test"):
    def accuracy(task):
        return score_task(run.adaptation_key(task.id), run.learner, run.state, task)["accuracy"]

    return jax.jit(jax.vmap(accuracy))(run.tasks(part).tasks(jnp.arange(3))).tolist()


@pytest.mark.slow
def test_a_reloaded_run_reproduces_its_accuracies(on_vectors, tmp_path):
    x, y = np.random.RandomState(0).normal(size=(144, 6)), np.arange(144) % 12
    np.savez(moved := tmp_path / "data.npz", x=x, y=y)
    noisy = {"data": moved, "weight_std": 30.0, "adapt_head_lr": 30.0, "queries": 8}
    result = runs.run(out=tmp_path / "run", **on_vectors | noisy)
    run = runs.load(tmp_path / "run")
    assert accuracies(run) == pytest.approx(result["accuracy"]["per_task"])
    assert len(set(accuracies(run))) > 1
    assert (run.config.weight_std, run.result["accuracy"]) == (30, result["accuracy"])
    for part, names in result["data"]["classes"].items():
        assert run.tasks(part).pool.class_names == tuple(names)
    moved = moved.rename(tmp_path / "moved.npz")
    with pytest.raises(InputError, match="data="):
        runs.load(tmp_path / "run").tasks()
    assert accuracies(runs.load(tmp_path / "run", data=moved)) == accuracies(run)


def test_a_dataset_is_as_good_as_its_file(finished, settings, capsys):
    before = json.loads((finished / "result.json").read_text())
    result = runs.run(out=finished, **settings | {"data": data.load_dataset(settings["data"])})
    assert result["accuracy"] == before["accuracy"]
    assert "meta: at 20 of 20" in capsys.readouterr().err


@pytest.mark.slow
def test_tasks_of_your_own_are_trained_on_scored_and_reloaded(on_vectors, tmp_path):
    shared = on_vectors | {"data": Clusters(), "certify": True, "validate_every": 10}
    result = runs.run(out=tmp_path, validation_tasks=3, **shared)
    assert result["accuracy"]["mean"] > 0.9
    assert "independent" in result["no_certificate"]
    assert result["environment_certificates"]["heldout_tasks"]["bound"] < 1
    run = runs.load(tmp_path, data=Clusters())
    assert accuracies(run) == pytest.approx(result["accuracy"]["per_task"])
    firsts = [
        run.tasks(part).task(0).support.inputs[0, 0].item() for part in ("train", "val", "test")
    ]
    assert len(set(firsts)) == 3
    harder = {"train": Clusters(), "val": Clusters(), "test": Clusters(30.0)}
    assert (
        runs.run(out=tmp_path, validation_tasks=3, **shared | {"data": harder})["accuracy"]["mean"]
        < 0.8
    )
    with pytest.raises(InputError, match="the data's digest was"):
        runs.run(out=tmp_path, validation_tasks=3, **shared | {"data": Clusters(0.3)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": data.SinusoidTasks()}, "scores classification"),
        ({"data": np.zeros((3, 3))}, "data must be a path"),
        ({"data": {"train": Clusters()}}, "needs test tasks"),
        ({"data": ByNumber()}, "ignores its key"),
        ({"data": Clusters("much")}, "must give a batch of Tasks"),
        ({"data": Clusters(), "shots": 9}, "fix --shots at 4"),
        ({"data": data.Dataset("d", np.ones((2, 2)), np.arange(2), ("a",))}, "needs a label"),
    ],
)
def test_data_that_cannot_work_is_refused(on_vectors, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        runs.run(out=tmp_path / "run", **on_vectors | change)
    assert not (tmp_path / "run").exists()


def test_scoring_a_run_on_its_own_test_classes_repeats_its_result(original, settings, tmp_path):
    before = contents(original)
    result = runs.score(original, data=settings["data"], split="default", out=tmp_path)
    assert result["accuracy"] == json.loads((original / "result.json").read_text())["accuracy"]
    assert runs.report([original, tmp_path])[1]["difference"] == 0
    assert contents(original) == before


@pytest.mark.slow
def test_the_advice_for_other_data_works(finished, settings, tmp_path, capsys):
    images = stripes(4, 8, side=24)
    other = write_folders(tmp_path / "other", dict(zip("abcd", images, strict=True)))
    more = write_images(tmp_path / "more.npz", count=13)
    for folders in ({"out": finished}, {"out": tmp_path / "new", "reuse": finished}):
        assert f"`metalearn score {finished} --data" in refusal(
            capsys, **folders, **settings | {"data": more}
        )
    out = tmp_path / "scores"
    assert main(flags("score", finished, data=other, out=out, ways=3, shots=2)) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "trained on stripes.npz) on other: 3-way 2-shot" in printed
    assert runs.report([out])[0]["mean"] > 0.5
    assert "holds a run" in refusal(capsys, "score", finished, data=other, out=finished)
    assert "only scores" in refusal(capsys, "adapt", out, support=other, out=tmp_path / "c")
    assert "another run's scores" in refusal(capsys, out=out, **settings)
    with pytest.raises(InputError, match="can't take --steps"):
        runs.score(finished, data=other, out=out, steps=3)


def test_examples_that_were_trained_on_are_counted_and_not_certified(original, settings, tmp_path):
    result = runs.score(original, data=settings["data"], out=tmp_path, certify=True)
    assert result["data"]["seen_in_training"] == 8 * 12
    assert not {"certificate", "environment_certificates"} & result.keys()

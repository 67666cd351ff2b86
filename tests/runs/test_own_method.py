"""A researcher's own learner or method gets what the built-in ones do."""

import json
import shutil
import signal
import sys
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import metalearn
from metalearn import InputError, runs
from metalearn.claims import Claim
from metalearn.data import dataset_from_arrays
from metalearn.encoders import VectorEncoder
from metalearn.learners import Adaptation, InnerLoop
from metalearn.runs import own_code
from metalearn.runs.contract import with_own_code_checked
from metalearn.runs.evaluators import EVALUATORS, Evaluator
from metalearn.runs.methods import METHODS
from metalearn.runs.methods.own import _holds_network
from tests import processes
from tests.helpers import fingerprint, flags, plan_for, refusal, stripes, write_outside_code
from tests.runs.outside import anil


@pytest.fixture(scope="module")
def ridge_run(ridge, on_vectors, tmp_path_factory):
    runs.run(out=(folder := tmp_path_factory.mktemp("ridge")), method=ridge(), **on_vectors)
    return folder


@pytest.mark.slow
def test_outside_files_train_survive_sigkill_and_are_compared(
    original, settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(write_outside_code(tmp_path))
    settings = settings | {"reuse": original, "checkpoint_every": 7, "devices": 1}
    for method in ("ridge:Ridge", "anil:method"):
        name = method.partition(":")[0]
        command = flags(out=name, method=method, **settings)
        killed = processes.start(command, tmp_path, processes.die_while_saving, "meta/14")
        assert processes.status(killed) == -signal.SIGKILL, (tmp_path / "stderr").read_text()
        for folder in (name, "unbroken"):
            runs.run(out=folder, method=method, **settings)
        assert fingerprint(tmp_path / name) == fingerprint(tmp_path / "unbroken")
        shutil.rmtree("unbroken")
    rows = runs.report([original, "ridge", "anil"])[1:3]
    assert [row["method"] for row in rows] == [
        "ridge:Ridge (frozen trunk)",
        "anil:method (learned trunk)",
    ]
    assert all(row["mean"] > 0.8 and "difference" in row for row in rows)


def test_a_resume_names_the_field_that_changed(ridge, ridge_run, on_vectors):
    for learner, message in (
        (ridge(penalty=2.0), "`penalty` was 0.1 and is now 2"),
        (ridge(optimizer=optax.adam(0.5)), "the method's code, or a value that it reads"),
        ("lml", "--method was your own Ridge and is now lml"),
    ):
        with pytest.raises(InputError, match=message):
            runs.run(out=ridge_run, method=learner, **on_vectors)
    with pytest.raises(InputError, match=r"another method.*`penalty`"):
        runs.load(ridge_run, method=ridge(penalty=2.0))


@pytest.mark.slow
def test_a_plain_learner_uses_the_devices_and_gets_the_same_result(
    ridge, ridge_run, on_vectors, tmp_path
):
    runs.run(out=tmp_path, method=ridge(), **on_vectors, devices=4)
    one, four = (runs.load(folder, method=ridge()) for folder in (ridge_run, tmp_path))
    np.testing.assert_allclose(four.state["metric"], one.state["metric"], atol=1e-5)
    assert np.abs(one.state["metric"] - np.eye(6)).max() > 1e-3


def test_its_classifier_is_ridge_regression_and_opens_only_with_its_code(
    ridge, ridge_run, tmp_path
):
    x, labels = 500 * np.random.RandomState(0).normal(size=(9, 6)), np.arange(9) % 3
    support = dataset_from_arrays(x, labels)
    runs.adapt(ridge_run, method=ridge(), support=support, certify=False, out=tmp_path / "c")
    with pytest.raises(InputError, match=r"your own method, Ridge.*--method"):
        runs.Classifier.load(tmp_path / "c")
    classifier = runs.Classifier.load(tmp_path / "c", method=ridge())
    found, temperature = classifier.predict(x).probabilities, classifier._record.temperature
    run = runs.load(ridge_run, method=ridge())
    features = np.asarray(run.encoder(support.inputs)[0] @ run.state["metric"])
    head = np.linalg.solve(features.T @ features + 0.1 * np.eye(6), features.T @ np.eye(3)[labels])
    np.testing.assert_allclose(found, jax.nn.softmax(5 * features @ head / temperature), atol=1e-4)


def test_a_saved_folder_imports_nothing(on_vectors, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_outside_code(tmp_path))
    shutil.move("ridge.py", "kept_out.py")
    runs.run(out="run", method="kept_out:Ridge", **on_vectors)
    del sys.modules["kept_out"]
    message = refusal(capsys, "adapt", "run", support=on_vectors["data"], out="c")
    assert "--method kept_out:Ridge" in message
    runs.report(["run"])
    assert "kept_out" not in sys.modules


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"predict": None}, "has no `predict`"),
        ({"init": lambda self, key, tasks: {"key": key}}, "holds a key"),
        ({"step": lambda self, key, state, tasks: state}, "a dict of scalars"),
        ({"step": lambda self, key, state, tasks: ({}, {})}, "keep its state's form"),
        ({"step": lambda self, key, state, tasks: (state, {"step": 1.0})}, "reports 'step'"),
        ({"adapt": lambda self, key, state, support: 1 / 0}, r"ZeroDivisionError.*own_method.py"),
        ({"step": lambda self, key, state, tasks: (state, {}), "predict": lambda self, head, x: x},
         r"logits of shape \(8, 2\)"),
    ],
)  # fmt: skip
def test_a_slip_is_named_before_anything_is_written(ridge, on_vectors, tmp_path, slip, message):
    with pytest.raises(InputError, match=message):
        runs.run(out=tmp_path / "run", method=type("Slip", (ridge,), slip)(), **on_vectors)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["absent:learner", "json:absent", "ridge.py:", "json:dumps"])
def test_a_name_that_gives_no_learner_is_explained(on_vectors, tmp_path, capsys, name):
    assert "--method" in refusal(capsys, out=tmp_path, method=name, **on_vectors)


@pytest.mark.slow
def test_a_learner_with_its_own_network_gets_the_images_as_floats(settings, tmp_path):
    class Bare(anil.Anil):
        def adapt(self, key, state, support):
            assert (support.inputs.shape[1:], support.inputs.dtype) == ((16, 16, 1), jnp.float32)
            return super().adapt(key, state, support)

    learner = Bare(nn.Conv(2, (3, 3)), optax.adam(1e-3), 0.1)
    runs.run(out=tmp_path, method=learner, **settings | {"trunk": None})
    assert 0.9 < runs.load(tmp_path, method=learner).tasks().inputs.max() <= 1
    images = stripes(2, 3).reshape(6, 16, 16)
    classifier = runs.adapt(
        tmp_path, method=learner, support=dataset_from_arrays(images, [*"aaabbb"])
    )
    assert classifier.predict(images).labels == [*"aaabbb"]


@pytest.mark.slow
def test_the_librarys_learners_keep_their_guarantees(on_vectors, tmp_path):
    shared = on_vectors | {"train_tasks": None, "certify": True, "gap_tasks": 4}
    lml = metalearn.lml(None, optax.adam(0.1), num_tasks=6, adaptation=Adaptation(steps=5))
    result = runs.run(out=tmp_path / "lml", method=lml, **shared)
    assert (result["settings"]["train_tasks"], len(result["certificate"]["per_task"])) == (6, 3)
    noisy = metalearn.noisy_fomaml(
        None, optax.sgd(1.0), inner=InnerLoop(steps=1), noise_std=2.0, clip_norm=1.0
    )
    found = runs.run(out=tmp_path / "noisy", method=noisy, **shared)["information"]
    nats = 20 * 14 / 2 * np.log1p(1 / (14 * 4))
    assert found["bounds"]["lemma_4"]["value"] == pytest.approx(np.sqrt(nats / 2 / 40))


@pytest.mark.parametrize(
    "method", [each for main in METHODS.values() for each in (main, *main.objectives.values())]
)
def test_a_built_in_method_declares_what_it_reads(method):
    needed = {"coder": "non-negative", "objective": method.defaults.get("objective")}
    if method.name == "pacoh":
        needed = {"task_column": "site", "target_column": "price", "trunk": "none"}
    plan = plan_for({"method": method.name} | needed)
    values, read = asdict(plan.config), set()

    class Spy:
        def __getattr__(self, name):
            read.add(name)
            return values[name]

    method.build(Spy(), None, jax.vmap)
    # Other methods refuse these.
    switches = {"class_means", "class_names", "learn_step_sizes"}
    assert read - switches <= plan.settings_read


def test_an_ignored_setting_warns_and_lets_a_run_resume(finished, original, settings, caplog):
    result = runs.run(out=finished, **settings, inner_lr=3.0, complexity_weight=2.0)
    assert "lml ignores --inner-lr, --complexity-weight." in caplog.text
    assert result["accuracy"] == json.loads((original / "result.json").read_text())["accuracy"]


def described(method, **settings):
    plan = plan_for({"method": method, "ways": 2, "shots": 1, "task_batch": 1} | settings)
    return with_own_code_checked(plan, VectorEncoder.like(np.ones((2, 3), "float32"))).own


@pytest.mark.slow
def test_a_description_follows_what_is_computed_and_not_identity():
    def learner(rate=0.1, widths=(3,), **more):
        optimizer = optax.sgd(optax.cosine_decay_schedule(rate, 9))
        return metalearn.proto(metalearn.models.MLP(widths), optimizer, **more)

    first = described(learner())
    assert described(learner(), seed=3, delta=0.1, steps=7, shots=9, train_shots=1) == first
    assert described(learner(rate=0.2)) != first != described(learner(widths=(3, 3)))


def test_another_releases_program_blocks_nothing(
    ridge, ridge_run, on_vectors, tmp_path, monkeypatch
):
    monkeypatch.setattr(own_code, "version", lambda package: "99")
    folder, edited = shutil.copytree(ridge_run, tmp_path / "run"), ridge(optimizer=optax.adam(0.5))
    with pytest.raises(InputError, match="`penalty` was"):
        runs.run(out=folder, method=ridge(penalty=2.0), **on_vectors)
    result = runs.run(out=folder, method=edited, **on_vectors)
    assert result["accuracy"] == runs.load(ridge_run, method=ridge()).result["accuracy"]
    assert result["version"] == metalearn.__version__


def test_a_guarantee_is_one_entry(on_vectors, tmp_path, monkeypatch):
    evaluator = Evaluator(
        "promise",
        applies=lambda judged: True,
        evaluate=lambda judged, result: {"bound": 1 - result["accuracy"]["mean"]},
        claims=lambda result: [
            Claim(kind="certificate", value=result["ours"]["bound"], delta=0.1, population="tasks")
        ],
    )
    monkeypatch.setitem(EVALUATORS, "ours", evaluator)
    runs.run(out=tmp_path, **on_vectors | {"method": "scratch", "adapt_steps": 0})
    page = (tmp_path / "report.html").read_text()
    assert "With 90% confidence, the error is at most 50.0% on tasks." in page


@pytest.mark.parametrize(
    "hold",
    [
        lambda net: SimpleNamespace(layers={"a": [net]}),
        lambda net: lambda: net,
        lambda net: partial(print, net),
        lambda net: type("Learner", (), {"net": net})(),
    ],
)
def test_a_network_is_found_wherever_a_learner_holds_it(hold):
    assert _holds_network(hold(nn.Dense(1)))
    assert _holds_network(hold(nnx.Linear(1, 1, rngs=nnx.Rngs(0))))
    assert not _holds_network(hold(optax.adam(0.1)))


def test_any_setting_that_your_method_reads_blocks_a_resume(ridge, on_vectors, tmp_path):
    method = runs.Method(
        name="mine", build=lambda config, *_: ridge(config.adapt_penalty), reads=("adapt_penalty",)
    )
    runs.run(out=tmp_path, method=method, **on_vectors)
    with pytest.raises(InputError, match="--adapt-penalty was"):
        runs.run(out=tmp_path, method=method, adapt_penalty=2.0, **on_vectors)

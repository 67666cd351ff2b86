"""The programs that a GPU or a TPU would be given. None of them is run on one."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import coding
from metalearn.backbones import load_backbone
from metalearn.data import Encoder, FrozenTrunk
from metalearn.data.dataset import as_texts
from metalearn.evaluation import accuracy, score_task
from metalearn.evaluation.balancing import fit_balanced
from metalearn.evaluation.gap import task_loss
from metalearn.learners.fine_tuning import Batch, FineTuned, fine_tuning_step
from metalearn.models import Conv4, init_trunk
from metalearn.models.convolution import pool
from metalearn.models.network import zero_one_loss
from metalearn.runs import run
from metalearn.runs.context import RunContext
from tests import processes
from tests.backbones.tiny import write_checkpoint
from tests.check_device.checks import tiny_checkpoint
from tests.helpers import (
    ANCHORS,
    TINY_RUN,
    cluster_tasks,
    flags,
    pick,
    stripes,
    write_folders,
    write_images,
)

KEY = jax.random.key(0)
IMAGES = np.zeros((3, 16, 16, 1), np.uint8)


def lowered(function, *arguments, platforms=("cuda", "tpu")):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=platforms).as_text()


def products(program):
    """Its matrix products and convolutions in float32."""
    return re.findall(r"stablehlo\.(?:dot_general|convolution).*-> tensor<\w*f32>", program)


def is_rounded(program):
    return any("HIGHEST" not in line for line in products(program))


def encoding():
    params, _ = jax.eval_shape(partial(init_trunk, trunk=Conv4(2)), KEY, inputs=IMAGES)

    def encode(params, images):
        return Encoder(FrozenTrunk.measured_on(Conv4(2), params, images), None, np.eye(2))(images)

    return encode, params, IMAGES


def on_a_task(function):
    learner = metalearn.lml(None, optax.sgd(0.1), num_tasks=4)
    tasks = cluster_tasks()
    return partial(function, learner), jax.eval_shape(learner.init, KEY, tasks), pick(tasks, 0)


FULL_PRECISION = {
    "encoder": encoding,
    "closed form": lambda: (coding.closed_form_codes, ANCHORS, ANCHORS),
    "sparse": lambda: (coding.sparse_codes, ANCHORS, ANCHORS),
    "anchors": lambda: (coding.alternating_step, ANCHORS, ANCHORS),
    "score": lambda: on_a_task(partial(score_task, KEY)),
    "loss": lambda: on_a_task(partial(task_loss, KEY, loss=zero_one_loss)),
    "fit": lambda: on_a_task(
        lambda learner, state, task: fit_balanced(learner, True, KEY, state, task.support)
    ),
}


@pytest.mark.parametrize("name", FULL_PRECISION)
def test_encoding_coding_and_scoring_ask_for_full_precision(name):
    assert is_rounded(lowered(jnp.matmul, ANCHORS, ANCHORS.T))
    program = lowered(*FULL_PRECISION[name]())
    assert products(program)
    assert not is_rounded(program)


def exported(function, *arguments):
    found = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)
    assert found.platforms == ("cuda", "tpu")
    program = found.mlir_module()
    assert "lapack" not in program  # Those kernels are the CPU's.
    return program


def readers_of(name, folder):
    """Each module of a tiny checkpoint, with its variables and a block of what it reads."""
    backbone = load_backbone(tiny_checkpoint(folder, name))
    for embedder in filter(None, [backbone._embedder, backbone._captions]):
        inputs = IMAGES if embedder.noun == "image" else as_texts(["my card", "new song"])
        _, data, take = embedder.batches(inputs, [np.arange(2)], 2)
        yield embedder.module, embedder.variables(), take(data, 0)


@pytest.mark.parametrize("name", ["bert", "mpnet", "siglip", "dinov2", "bottleneck"])
def test_a_backbone_and_its_fine_tuning_export_for_both_accelerators(name, tmp_path):
    for module, variables, block in readers_of(name, tmp_path):
        forward = exported(module.apply, variables, block)
        count, width = jax.eval_shape(module.apply, variables, block).shape
        weights = {"trunk": variables["params"], "head": np.ones((2, width), np.float32)}
        state = FineTuned(weights, jax.eval_shape((optimizer := optax.sgd(0.1)).init, weights))
        batch = Batch(variables, block, np.zeros(count, int), np.ones(count, np.float32))
        step = exported(fine_tuning_step(module, optimizer), KEY, state, batch)
        assert len(products(step)) > len(products(forward)) > 0


def test_pacoh_exports_for_both_accelerators():
    learner, points = metalearn.pacoh(optax.sgd(0.1), num_tasks=2), np.ones((2, 4, 1), np.float32)
    support = metalearn.Examples(points, points, np.ones((2, 4), bool), num_classes=1)
    tasks = metalearn.Task(np.arange(2), support)

    def train_and_predict(state):
        adapted = learner.adapt(KEY, learner.step(KEY, state, tasks)[0], pick(support, 0))
        return learner.predict(adapted, points[0]), learner.predict_spread(adapted, points[0])

    assert products(exported(train_and_predict, jax.eval_shape(learner.init, KEY, tasks)))


def dump_programs(folder):
    jax.config.update("jax_dump_ir_to", str(folder))


@pytest.mark.slow
def test_only_training_leaves_its_precision_to_the_platform(tmp_path):
    """Of every program that these commands compile, each in a process with none compiled yet."""
    data = write_images(tmp_path / "stripes.npz", classes=20)
    write_folders(tmp_path / "support", dict(zip("ab", stripes(2, 4), strict=True)))
    settings = TINY_RUN | {"data": data, "certify": True, "forecast_tasks": 4, "validate_every": 10}
    settings |= {"validation_tasks": 2, "metric": True, "metric_steps": 2, "coder": "sparse"}
    backbone = f"hf:{write_checkpoint(tmp_path / 'model', 'dinov2')}"
    commands = [
        flags(out="run", anchor_batch=8, **settings),
        flags("adapt", "run", support="support", out="certified"),
        flags("adapt", "run", support="support", out="forecast", forecast=True),
        flags("predict", "certified", inputs="support"),
        flags("embed", data="support", trunk=backbone, out="features.npz"),
    ]
    rounded = []
    for number, command in enumerate(commands):
        process = processes.start(command, tmp_path, dump_programs, dumps := tmp_path / str(number))
        assert processes.status(process) == 0, (tmp_path / "stderr").read_text()
        programs = {path.name: path.read_text() for path in sorted(dumps.glob("*.mlir"))}
        assert any(map(products, programs.values()))
        rounded += [
            re.sub(r".*_jit_|_compile.*", "", x) for x in programs if is_rounded(programs[x])
        ]
    assert rounded == ["advance", "advance"]  # Pre-training and meta-training.


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_on_an_accelerator_pooling_compares_pixels_that_were_computed_once(platform):
    gradient = jax.grad(lambda images: pool(jnp.sin(images), np.ones(2, bool)).sum())
    program = lowered(gradient, np.ones((1, 4, 4, 2), np.float32), platforms=(platform,))
    assert program.count("optimization_barrier") == (platform != "cpu")


def test_accuracy_compares_no_logit_with_their_maximum():
    query = pick(cluster_tasks().query, 0)
    program = lowered(accuracy, np.zeros((12, 3), np.float32), query)
    assert "argmax" in program
    assert not re.search(r"compare +EQ.*tensor<12x3xf32>", program)


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


class LoweredError(Exception):
    """Stops a run, with the program that it was about to train by."""


@pytest.mark.slow
@pytest.mark.usefixtures("accelerator")
def test_pretraining_has_no_grouped_convolution(tmp_path, monkeypatch):
    def lower_and_stop(self, stage, key, step, state, *, sample, data, steps):
        raise LoweredError(lowered(lambda state: step(key, state, sample(key, 0, data)), state))

    monkeypatch.setattr(RunContext, "train", lower_and_stop)
    data = write_images(tmp_path / "stripes.npz")
    with pytest.raises(LoweredError) as stopped:
        run(
            out=tmp_path / "run",
            **TINY_RUN | {"data": data, "trunk": "conv4", "pretrain_batch": 64},
        )
    assert set(re.findall(r"_group_count = (\d+)", str(stopped.value))) == {"1"}


def test_an_accelerator_encodes_larger_blocks_to_the_same_codes(request):
    def encoded():
        points = np.random.RandomState(0).normal(size=(300, 4))
        encode = jax.jit(lambda points: Encoder(anchors=ANCHORS)(points)[1])
        return encode(points), encode.lower(points).as_text()

    expected, program = encoded()
    assert "tensor<10x32x4xf32>" in program
    request.getfixturevalue("accelerator")
    found, program = encoded()
    assert "tensor<2x256x4xf32>" in program
    np.testing.assert_allclose(found, expected, atol=1e-5)

"""Checks of a researcher's own loop. They need only the JAX stack, NumPy and SciPy."""

import shutil

import jax
import numpy as np
import optax

import metalearn
from metalearn import data, evaluation, models, training
from tests.check_device.findings import RESUMING, SCORES, TRAINING, Comparison, relative

_STEPS, _SAVED_AT, _TASKS, _BATCH = 20, 10, 16, 8
LEARNERS = {
    "core-lml": lambda **on: metalearn.lml(None, optax.adam(0.01), num_tasks=_TASKS, **on),
    "core-ml-am": lambda **on: metalearn.ml_am(None, optax.adam(0.01), num_tasks=_TASKS, **on),
    "core-maml": lambda **on: metalearn.maml(models.Conv4(8), optax.adam(1e-3), **on),
    "core-proto": lambda **on: metalearn.proto(models.Conv4(8), optax.adam(1e-3), **on),
}
NAMES = tuple(LEARNERS)


def check(name, device, cpu):
    """Both sides train on a mesh, from a file. The device resumes, and both score its state."""
    curves = [side.call(_trained, name, side.home / name, side.devices) for side in (device, cpu)]
    yield Comparison("training", relative(*curves), TRAINING)
    shutil.rmtree((trained := device.home / name) / str(_STEPS))
    again = device.call(_trained, name, trained, device.devices)
    yield Comparison("resumed", relative(again, curves[0][_SAVED_AT:]), RESUMING)
    found, expected = (side.call(_scores, name, trained) for side in (device, cpu))
    for what in expected:
        yield Comparison(what, np.abs(found[what] - expected[what]).mean(), SCORES)


def _sources(name, folder):
    """Noisy stripes, which stay in their file."""
    random, labels = np.random.RandomState(0), np.repeat(np.arange(30), 30)
    images = random.rand(30, 16, 1, 1)[labels] + random.normal(0, 1, (len(labels), 16, 16, 1))
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "images.npy", images.astype(np.float32))
    dataset = data.dataset_from_arrays(np.load(folder / "images.npy", mmap_mode="r"), labels)
    anchors = 8 if name == "core-lml" else 0
    return data.task_sources(jax.random.key(0), dataset, ways=4, shots=10, anchors=anchors)


def _trained(name, folder, devices):
    if devices:
        jax.config.update("jax_num_cpu_devices", devices)
    old, _ = _sources(name, folder)
    jax.set_mesh(mesh := jax.make_mesh((jax.device_count(),), ("data",)))
    learner, checkpoints = (
        LEARNERS[name](map_tasks=training.sharded(mesh)),
        training.Checkpoints(folder),
    )
    order = training.batch_order(jax.random.key(1), size=_TASKS, batch_size=_BATCH, steps=_STEPS)
    state, curve = learner.init(jax.random.key(2), old.tasks(order[0])), []
    start, state = checkpoints.restore(state) or (0, state)
    training.train(
        jax.random.key(3),
        learner.step,
        state,
        batches=map(old.tasks, order),
        start=start,
        steps=_STEPS,
        checkpoints=checkpoints,
        checkpoint_every=_SAVED_AT,
        log=lambda done, info: curve.append(info["objective"]),
        log_every=1,
    )
    return curve


def _scores(name, folder):
    (old, new), learner, key = _sources(name, folder), LEARNERS[name](), jax.random.key(4)
    _, state = training.Checkpoints(folder).restore(learner.init(key, old.tasks(np.arange(1))))
    score = jax.jit(jax.vmap(lambda task: evaluation.score_task(key, learner, state, task)))
    support = new.task(0).support
    found = {"accuracy": np.asarray(score(new.tasks(np.arange(8)))["accuracy"])}
    found["hold-out certificate"] = metalearn.certify_holdout(key, learner, state, support).bound
    if hasattr(learner, "prior"):
        found["certificate"] = metalearn.certify(key, learner, state, support).bound
    return found

"""The core needs only the JAX stack, NumPy and SciPy."""

import subprocess
import sys

import pytest

# The stack's own imports go through. Ours fail, even of what the stack has brought along.
PROGRAM = """
import builtins, sys

ALLOWED = {"jax", "flax", "optax", "chex", "orbax", "tensorflow_datasets", "numpy", "scipy"}
ALLOWED |= {"metalearn", *sys.stdlib_module_names}
plain_import = builtins.__import__

def guarded(name, scope=None, *others, **named):
    importer = (scope or {}).get("__name__", "")
    if importer.partition(".")[0] == "metalearn" and name.partition(".")[0] not in ALLOWED:
        raise ModuleNotFoundError(f"{importer} imports {name}")
    return plain_import(name, scope, *others, **named)

builtins.__import__ = guarded

import metalearn
from metalearn import bounds, coding, data, evaluation, learners, models, tasks, training
for name in set(metalearn.__all__) - {"backbones", "classifiers", "FewShotClassifier"}:
    getattr(metalearn, name)
for package in (bounds, coding, data, evaluation, learners, models, training):
    [getattr(package, name) for name in package.__all__ if name != "load_dataset"]
"""
LOOP = """
import jax, numpy as np, optax

training.default_devices()
key, labels = jax.random.key(0), np.arange(1200) // 40
random = np.random.RandomState(0)
rows = random.normal(size=(30, 6))[labels] + random.normal(0, 0.2, (1200, 6))
dataset = data.dataset_from_arrays(rows, labels)
old, new = data.task_sources(key, dataset, ways=2, shots=20, anchors=4)
learner, batch = metalearn.lml(None, optax.adam(0.1), num_tasks=4), old.tasks(np.arange(4))
checkpoints, state = training.Checkpoints("saved"), learner.init(key, batch)
training.train(key, learner.step, state, batches=[batch] * 5, steps=5, checkpoints=checkpoints)
_, state = checkpoints.restore(state)
support = new.task(0).support
assert metalearn.certify_holdout(key, learner, state, support).bound < 0.5
assert metalearn.certify(key, learner, state, support).bound < 1
metalearn.calibrate_forecast(key, learner, state, new, tuning=[old], tuning_tasks=20)
"""


def test_every_name_of_the_core_imports():
    subprocess.check_call([sys.executable, "-c", PROGRAM])


@pytest.mark.slow
def test_a_loop_trains_saves_and_certifies(tmp_path):
    program = f"{PROGRAM}import os; os.chdir({str(tmp_path)!r})\n{LOOP}"
    subprocess.check_call([sys.executable, "-c", program])


def test_the_guard_stops_what_is_not_the_core():
    program = f"{PROGRAM}data.load_dataset"
    assert (
        "imports"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )

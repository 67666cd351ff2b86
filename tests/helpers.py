"""Small tasks and data files for the tests."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from metalearn import Examples, Task
from metalearn.cli import main
from metalearn.coding import closed_form_codes
from metalearn.models import MaskedBatchNorm
from metalearn.runs.planning import checked_arguments, new_plan
from metalearn.runs.records import RunRecord

WIDTH = 4
ANCHORS = np.random.RandomState(1).normal(size=(6, WIDTH))


class NormalisedTrunk(nn.Module):
    @nn.compact
    def __call__(self, inputs, mask):
        return jnp.tanh(MaskedBatchNorm()(nn.Dense(5, use_bias=False)(inputs), mask))


def examples_of(inputs, targets, ways):
    inputs = jnp.asarray(inputs)
    codes = jax.jit(closed_form_codes)(inputs.reshape(-1, WIDTH), ANCHORS)
    return Examples(
        inputs,
        jnp.asarray(targets),
        jnp.ones(targets.shape, bool),
        codes.reshape(*targets.shape, -1),
        num_classes=ways,
    )


def cluster_tasks(count=4, *, ways=3, shots=4, noise=0.4, seed=0):
    """Tasks whose classes are Gaussian clusters around random centres."""
    random = np.random.RandomState(seed)
    centres = random.normal(size=(count, ways, WIDTH))
    targets = np.tile(np.repeat(np.arange(ways), shots), (count, 1))

    def draw():
        means = np.repeat(centres, shots, axis=1)
        return examples_of(means + noise * random.normal(size=means.shape), targets, ways)

    return Task(jnp.arange(count), draw(), draw())


def pick(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def randomised(tree, scale=0.3, seed=0):
    random = np.random.RandomState(seed)
    return jax.tree.map(lambda leaf: leaf + scale * random.normal(size=leaf.shape), tree)


def write_images(path, *, classes=12, count=12, side=16):
    """Noisy stripes, from integer arithmetic alone so that the digest is the same everywhere."""
    random = np.random.RandomState(0)
    labels = np.repeat(np.arange(classes), count)
    patterns = random.randint(0, 128, (classes, side, 1)) + np.zeros((1, 1, side), int)
    images = patterns[labels] + random.randint(0, 128, (len(labels), side, side))
    names = [f"class {number}" for number in range(classes)]
    np.savez(path, x=images.astype(np.uint8), y=labels, class_names=names)
    return path


TINY_RUN = {
    "ways": 2,
    "shots": 4,
    "queries": 3,
    "train_tasks": 4,
    "task_batch": 2,
    "test_tasks": 3,
    "trunk": "mlp",  # It compiles much faster than Conv4, which some tests ask for.
    "filters": 2,
    "pretrain_epochs": 2,
    "pretrain_batch": 8,
    "anchors": 3,
    "steps": 20,
    "adapt_steps": 5,
    "certify": False,
    "theorems": False,
}


def flags(*command, **settings):
    def words(name, value):
        name = name.replace("_", "-")
        if isinstance(value, bool):
            return [f"--{name}" if value else f"--no-{name}"]
        return [f"--{name}", str(value)]

    return [
        *map(str, command or ["run"]),
        *(word for item in settings.items() for word in words(*item)),
    ]


def refusal(capsys, *command, **settings):
    """The one message of a command that exits with status 2."""
    capsys.readouterr()
    assert main(flags(*command, **settings)) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.count("\n") == 1
    return printed.err


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def stripes(classes, count, *, side=16, seed=1):
    """[classes, count, side, side] images like `write_images`'s, but of other classes."""
    random = np.random.RandomState(seed)
    patterns = random.randint(0, 192, (classes, 1, side, 1))
    return (patterns + random.randint(0, 64, (classes, count, side, side))).astype(np.uint8)


def write_folders(root, images_by_class):
    for name, images in images_by_class.items():
        (root / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(root / name / f"{number:02}.png")
    return root


def write_vectors(path, *, classes=12, count=12, width=6, seed=0):
    """Clusters of whole numbers, so that the digest is the same everywhere."""
    random = np.random.RandomState(seed)
    labels = np.repeat(np.arange(classes), count)
    centres = random.randint(-900, 900, (classes, width))
    x = centres[labels] + random.randint(-300, 300, (len(labels), width))
    np.savez(path, x=x.astype(np.float32), y=[f"class {label:02}" for label in labels])
    return path


def write_clusters(path, *, classes=60, seed=0):
    """Classes of 30 that differ in four features, and are drowned by four others. Whole numbers."""
    random, labels = np.random.RandomState(seed), np.repeat(np.arange(classes), 30)
    centres = random.randint(-900, 900, (classes, 8)) * (np.arange(8) < 4)
    x = centres[labels] + random.randint(-200, 200, (len(labels), 8)) * np.repeat([1, 12], 4)
    np.savez(path, x=x.astype(np.float32), y=labels)
    return path


def write_sites(path, *, sites=30, least=12, seed=0):
    """A table of natural tasks of unequal size, in whole numbers. Sites differ in their prices."""
    random, rows = np.random.RandomState(seed), ["site,area,year,price,kind"]
    for site in range(sites):
        offset = random.randint(-40, 40)
        for _ in range(least + site % 7):
            area, year = random.randint(2000, 20_000), random.randint(1990, 2020)
            price = area // 20 + 5 * (year - 1990) + offset + random.randint(-20, 20)
            kind = "cheap" if price < 500 else "fair" if price < 800 else "dear"
            rows.append(f"site {seed}.{site},{area},{year},{price},{kind}")
    path.write_text("\n".join(rows) + "\n")
    return path


def fingerprint(folder):
    """The bytes of a run's result and metrics, and the digest of every stage's last state."""
    files = {name: (folder / name).read_bytes() for name in ("result.json", "metrics.jsonl")}
    for stage in [*folder.glob("checkpoints/*"), *folder.glob("encoder/*")]:
        last = max(int(step.name) for step in stage.iterdir() if step.name.isdecimal())
        manifest = stage / str(last) / "manifest" / "metadata"
        files[str(manifest.relative_to(folder))] = manifest.read_bytes()
    return files


def plan_for(settings, earlier=None):
    record = earlier and RunRecord(data=None, settings=earlier)
    return new_plan(checked_arguments(settings), None, record)


def resolve(settings):
    return plan_for(settings).config


def write_outside_code(folder):
    """The guide's `ridge.py`, and `anil.py`."""
    guide = (Path(__file__).parents[1] / "docs/your-own.md").read_text()
    (folder / "ridge.py").write_text(re.search(r"# ridge.py\n.*?(?=```)", guide, re.DOTALL)[0])
    shutil.copy(Path(__file__).parent / "runs/outside/anil.py", folder)
    return folder


@contextmanager
def compiled_programs():
    """Yields a list that gets the name of each program that is compiled, or read from the cache."""

    def listen(event, seconds, **details):
        names.extend([details["fun_name"]] if "backend_compile" in event else [])

    names = []
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)

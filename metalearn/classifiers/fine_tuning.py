"""Fine-tunes a backbone on the fitted examples, from a checkpoint if an earlier try was stopped."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import optax
from flax import traverse_util
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data.cache import cache_folder
from metalearn.errors import DamagedError
from metalearn.learners import trunk_and_head
from metalearn.learners.fine_tuning import Batch, FineTuned, fine_tuning_step
from metalearn.models.last_blocks import FIRST_LAYERS
from metalearn.tasks import PyTree
from metalearn.training import Checkpoints, train
from metalearn.training.progress import progress

EPOCHS = 8
_BATCH_OF_TEXTS, _BATCH_OF_IMAGES = 32, 16
_RATE_FOR_TEXTS, _RATE_FOR_IMAGES, _HEAD_RATE = 1e-4, 1e-5, 1e-3
_STEPS_BETWEEN_SAVES = 100
_KEPT: ContextVar[ExitStack] = ContextVar("kept")

logger = logging.getLogger(__name__)


@contextmanager
def checkpoints_kept() -> Iterator[None]:
    """Fine-tuning's checkpoints stay until the outermost such block has ended without an error."""
    with ExitStack() as kept:
        kept.callback(_KEPT.reset, _KEPT.set(_KEPT.get(kept)))
        yield


class _SpareCheckpoints(Checkpoints):
    """They only save time, so training goes on without them."""

    def save(self, *arguments: Any, **named: Any) -> None:
        try:
            super().save(*arguments, **named)
        except OSError as error:
            logger.warning("Can't save a checkpoint in %s: %s.", self.folder, error.strerror)


@contextmanager
def _resumed(folder: Path, state: PyTree) -> Iterator[tuple[Checkpoints | None, int, PyTree]]:
    """Where to save, the steps done and their state. The folder goes if the block ends well."""
    with ExitStack() as held:
        checkpoints, found = None, None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(folder / "lock", fallback_to_soft=False)
            held.enter_context(lock.acquire(blocking=False))
            checkpoints = _SpareCheckpoints(folder)
            found = checkpoints.restore(state)
        except DamagedError:
            for step in Checkpoints(folder).steps():
                shutil.rmtree(folder / str(step))
        except OSError as error:  # Another process has the lock, or the cache can't be used.
            logger.info("Fine-tuning without checkpoints: %s", error)
            checkpoints = None
        yield checkpoints, *(found or (0, state))
        if checkpoints:
            shutil.rmtree(folder, ignore_errors=True)


@checkpoints_kept()
def fine_tuned(
    key: Array, backbone: Backbone, inputs: np.ndarray, targets: np.ndarray, balanced: bool = True
) -> dict[str, np.ndarray]:
    """The parameters that changed, by their paths. Every class needs an input."""
    features, fingerprints = backbone._embedder(inputs)
    order_key, train_key = jax.random.split(key)
    seeds = np.asarray(jax.random.bits(order_key, (2,), "uint32"))
    random = np.random.RandomState(seeds)
    size, rate = _BATCH_OF_TEXTS, _RATE_FOR_TEXTS
    if backbone.image_size:
        size, rate = _BATCH_OF_IMAGES, _RATE_FOR_IMAGES
    orders = [random.permutation(len(inputs)) for _ in range(EPOCHS)]
    members, data, take = backbone._embedder.batches(inputs, orders, size)
    shares = np.where(members < 0, 0, 1 / np.bincount(targets)[targets[members]] if balanced else 1)
    shares = (shares / shares.sum(1).mean()).astype(np.float32)

    steps, params = len(members), backbone.variables["params"]
    trunk, head = (optax.adamw(optax.linear_schedule(x, 0, steps)) for x in (rate, _HEAD_RATE))
    optimizer = trunk_and_head(trunk=trunk, head=head)
    fixed = {name: x for name, x in params.items() if name.startswith(FIRST_LAYERS)}
    means = np.stack([features[targets == x].mean(0) for x in range(targets.max() + 1)])
    weights = {
        "trunk": {name: x for name, x in params.items() if name not in fixed},
        "head": means / np.linalg.norm(means, axis=1, keepdims=True),
    }
    state = jax.jit(lambda weights: FineTuned(weights, optimizer.init(weights)))(weights)

    def sample(key: Array, step: Array, given: PyTree) -> Batch:
        fixed, data, targets, shares = given
        return Batch(fixed, take(data, step), targets[step], shares[step])

    identity = hashlib.sha256(
        f"{backbone._embedder.name} {size} {rate} {steps} {balanced}".encode()
    )
    identity.update(b"".join(x.tobytes() for x in (seeds, fingerprints, targets)))
    folder = cache_folder() / "fine-tuning" / identity.hexdigest()[:24]
    checkpoints, start, state = _KEPT.get().enter_context(_resumed(folder, state))
    given: Any = backbone.variables | {"params": fixed}, data, targets[members], shares
    with progress("fine-tune", start, steps) as show:
        state = train(
            train_key,
            fine_tuning_step(backbone.module, optimizer),
            state,
            sample=sample,
            data=jax.device_put(given),
            steps=steps,
            start=start,
            checkpoints=checkpoints,
            checkpoint_every=_STEPS_BETWEEN_SAVES,
            log=lambda done, info: show(done, f"objective {info['objective']:.3g}"),
            log_every=2,
        )
    return traverse_util.flatten_dict(jax.device_get(state.weights["trunk"]), sep="/")

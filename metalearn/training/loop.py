"""The one training loop, for pre-training, anchors and every learner."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.compiling import UNOPTIMISED
from metalearn.tasks import PyTree
from metalearn.training.checkpoints import Checkpoints
from metalearn.training.mapping import compiler_options, map_that_placed, placed_beside
from metalearn.training.signals import HeldSignals

Step = Callable[[Array, PyTree, PyTree], tuple[PyTree, dict[str, Array]]]
Sampler = Callable[[Array, Array, PyTree], PyTree]

_AT_THE_START = (
    "As nothing was learned yet, check the inputs and their scale, that labels run from 0 to "
    "num_classes − 1, that task ids are distinct, and any inner learning rate."
)


def train(
    key: Array,
    step: Step,
    state: PyTree,
    *,
    sample: Sampler,
    data: PyTree,
    steps: int,
    start: int = 0,
    checkpoints: Checkpoints | None = None,
    checkpoint_every: int = 500,
    log: Callable[[int, dict[str, float]], None] = lambda done, info: None,
    log_every: int = 10,
    validate: Callable[[int, PyTree], None] | None = None,
    validate_every: int = 500,
) -> PyTree:
    """Takes `state` from `start` steps done to `steps` done, and returns it.

    A step's keys depend only on `key` and its number, so to resume from a checkpoint, pass its
    state and its step as `start`. On the CPU the result is then the same to the bit.

    Args:
        key: The key of the whole training.
        step: `(key, state, batch) -> (state, info)`, where info holds scalars, such as a learner's
            `step`.
        state: The state to start from. Its buffers are donated, so don't use it afterwards.
        sample: `(key, step number, data) -> batch`. It is jitted together with `step`.
        data: The arrays that `sample` reads.
        steps: The number of steps done at the end.
        start: The number of steps already done.
        checkpoints: Where to save, every `checkpoint_every` steps, at the end, and before Ctrl-C or
            SIGTERM takes effect.
        checkpoint_every: The number of steps between saves. It changes no result.
        log: Called with the steps done and that step's info, every `log_every` steps.
        log_every: The number of steps between calls of `log`, and the most that are sent to the
            device at once.
        validate: Called with the steps done and the state, every `validate_every` steps and before
            that step's checkpoint. The next step uses the state up, so copy what you keep of it.
        validate_every: The number of steps between calls of `validate`. It changes no result.

    Raises:
        FloatingPointError: At the first step whose info isn't finite. That state isn't saved.
    """

    def one_step(key: Array, number: Array, state: PyTree, data: PyTree) -> PyTree:
        sample_key, step_key = step_keys(key, number)
        return step(step_key, state, sample(sample_key, number, data))

    # The bounds are arguments, so one program serves every length and gives the same bits.
    @partial(jax.jit, donate_argnums=1, compiler_options=compiler_options(map_that_placed(state)))
    def advance(key: Array, state: PyTree, data: PyTree, first: Array, stop: Array) -> PyTree:
        # The inner jit lets the loop reuse the trace that found the shape of the info.
        traced_step = jax.jit(one_step)
        _, info = traced_step.eval_shape(key, first, state, data)
        carry: PyTree = (first, state, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), info))
        return jax.lax.while_loop(
            lambda carry: (carry[0] < stop) & _finite(carry[2]),
            lambda carry: (carry[0] + 1, *traced_step(key, carry[0], carry[1], data)),
            carry,
        )

    (key, data), done = placed_beside(state, (key, data)), start
    periods = [log_every, checkpoint_every, *([validate_every] if validate else [])]
    with HeldSignals(enabled=checkpoints is not None) as signals:
        while done < steps:
            stop = min(steps, *((done // n + 1) * n for n in periods))
            reached, state, arrays = advance(key, state, data, np.int32(done), np.int32(stop))
            done, info = int(reached), {name: float(value) for name, value in arrays.items()}
            if not np.isfinite(list(info.values())).all():
                advice = _AT_THE_START if done == 1 else "Try a lower learning rate."
                raise FloatingPointError(f"Step {done} gave {info}. {advice}")
            if done % log_every == 0:
                log(done, info)
            if validate and done % validate_every == 0:
                validate(done, state)
            stopping = signals.has_come()
            due = stopping or done % checkpoint_every == 0 or done == steps
            if checkpoints is not None and due:
                if not _is_sound(state):
                    raise FloatingPointError(
                        f"Step {done} left a state that isn't finite. Try a lower learning rate."
                    )
                checkpoints.save(done, state)
            if stopping:
                signals.release()
    return state


def step_keys(key: Array, number: Array) -> tuple[Array, Array]:
    """The keys of one step's sampler and of the step itself."""
    sample_key, step_key = jax.random.split(jax.random.fold_in(key, number))
    return sample_key, step_key


def batch_order(key: Array, *, size: int, batch_size: int, steps: int) -> Array:
    """Which items each step takes, from a fresh shuffle in each epoch.

    An epoch drops its last partial batch. More steps extend the order without changing it.

    Args:
        key: Seeds the shuffles.
        size: The number of items, such as training tasks.
        batch_size: The number of items in a step.
        steps: The number of steps.

    Returns:
        A `[steps, batch_size]` array. Each row holds distinct numbers below `size`.
    """
    if not 1 <= batch_size <= size:
        raise ValueError(f"A batch of {batch_size} distinct items can't be drawn from {size}.")
    batches = size // batch_size

    def shuffle(epoch: Array) -> Array:
        return jax.random.permutation(jax.random.fold_in(key, epoch), size)[: batches * batch_size]

    epochs = jnp.arange(-(-steps // batches))
    return jax.lax.map(shuffle, epochs).reshape(-1, batch_size)[:steps]


@partial(jax.jit, compiler_options=UNOPTIMISED)
def _is_sound(state: PyTree) -> Array:
    """A loss can be finite when its gradient isn't. Scalars, such as sums, may be infinite."""
    leaves = jax.tree.leaves(state)
    checks = [jnp.isfinite(leaf).all() if leaf.ndim else ~jnp.isnan(leaf) for leaf in leaves]
    return jnp.array(checks, bool).all()


def _finite(info: dict[str, Array]) -> Array:
    return jnp.array([jnp.isfinite(value) for value in info.values()], bool).all()

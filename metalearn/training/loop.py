"""The one training loop, for pre-training, anchors and every learner."""

import logging
import re
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from types import FrameType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from metalearn.compiling import UNOPTIMISED
from metalearn.tasks import PyTree, named_leaves
from metalearn.training.batches import prefetched, resumed
from metalearn.training.checkpoints import Checkpoints
from metalearn.training.hosts import (
    from_every_host,
    has_peers,
    largest_on_any_host,
    to_host,
    without_keys,
)
from metalearn.training.mapping import compiler_options, mesh_of, placed_on, sharded

Step = Callable[[Array, PyTree, PyTree], tuple[PyTree, dict[str, Array]]]
Sampler = Callable[[Array, Array, PyTree], PyTree]

_AT_THE_START = (
    "As nothing was learned yet, check the inputs and their scale, that labels run from 0 to "
    "num_classes − 1, that task ids are distinct, and any inner learning rate."
)
_FROM_THE_HOST = "For an iterator, or anything else that Python computes, give train batches=."

logger = logging.getLogger(__name__)


def train(
    key: Array,
    step: Step,
    state: PyTree,
    *,
    sample: Sampler | None = None,
    data: PyTree = None,
    batches: Iterable[PyTree] | None = None,
    sharding: Sharding | None = None,
    steps: int,
    start: int = 0,
    checkpoints: Checkpoints | None = None,
    checkpoint_every: int = 500,
    log: Callable[[int, dict[str, Any]], None] = lambda done, info: None,
    log_every: int = 10,
    validate: Callable[[int, PyTree], None] | None = None,
    validate_every: int = 500,
) -> PyTree:
    """Takes `state` from `start` steps done to `steps` done, and returns it.

    A step's keys depend only on `key` and its number, so to resume from a checkpoint, pass its
    state and its step as `start`. On the CPU the result is then the same to the bit. How often it
    logs, validates or saves changes no result.

    Args:
        step: `(key, state, batch) -> (state, info)`, such as a learner's `step`. The info holds
            scalars, or small arrays such as one number for each seed.
        state: The state to start from. Its buffers are donated, so don't use it afterwards.
        sample: `(key, step number, data) -> batch`. It is jitted together with `step`, so it must
            be a pure function.
        data: The arrays that `sample` reads.
        batches: In place of `sample`: the batches of the whole training, from the host. A thread
            fetches them ahead. If their iterator has `get_state` and `set_state`, as Grain's does,
            each checkpoint holds its place. On a resume, any other skips `start` batches.
        sharding: How the arrays of `batches` are laid out. By default they are copied to all the
            devices of `state`. With several processes it is needed, and each gives its own share.
        checkpoints: Where to save, every `checkpoint_every` steps, at the end, and before Ctrl-C or
            SIGTERM takes effect.
        log: Called with the steps done and that step's info, every `log_every` steps.
        log_every: The number of steps between calls of `log`, and the most that are sent to the
            device at once.
        validate: Called with the steps done and the state, every `validate_every` steps and before
            that step's checkpoint. The next step uses the state up, so copy what you keep of it.

    Raises:
        FloatingPointError: At the first step whose info isn't finite. That state isn't saved.
        ValueError: If `sample` isn't pure, or if `batches` runs out.
    """
    if (sample is None) == (batches is None):
        raise TypeError("Give train either sample= or batches=.")
    mesh = mesh_of(state)
    layout = None if mesh is None else sharded(mesh, axis=mesh.axis_names[-1])
    if batches is not None and sharding is None and mesh is not None:
        if has_peers():
            raise TypeError("Give train sharding=, to say which share each process's batches are.")
        sharding = NamedSharding(mesh, PartitionSpec())
    key, data = placed_on(mesh, (key, data))
    if sample is not None and start < steps:
        _check_pure(sample, key, data)

    def one_step(key: Array, number: Array, state: PyTree, data: PyTree) -> PyTree:
        sample_key, step_key = step_keys(key, number)
        return step(step_key, state, data if sample is None else sample(sample_key, number, data))

    # The bounds are arguments, so one program serves every length and gives the same bits.
    @partial(jax.jit, donate_argnums=1, compiler_options=compiler_options(layout))
    def advance(key: Array, state: PyTree, data: PyTree, first: Array, stop: Array) -> PyTree:
        # The inner jit lets the loop reuse the trace that found the shape of the info.
        traced_step = jax.jit(one_step)
        _, info = traced_step.eval_shape(key, first, state, data)

        def goes_on(carry: PyTree) -> Array:
            number, _, info = carry
            return (number < stop) & _finite(info)

        def next_step(carry: PyTree) -> PyTree:
            number, state, _ = carry
            return number + 1, *traced_step(key, number, state, data)

        no_info = jax.tree.map(jnp.zeros_like, info)
        return jax.lax.while_loop(goes_on, next_step, (first, state, no_info))

    def save() -> None:
        if checkpoints is None:
            return
        if not _is_sound(state):
            raise FloatingPointError(
                f"Step {done} left a state that isn't finite. Try a lower learning rate."
            )
        more = {"positions": from_every_host(position)} if position else {}
        checkpoints.save(done, state, **more)

    done, position, saves = start, None, checkpoints is not None
    periods = [log_every, checkpoint_every, *([validate_every] if validate else [])]
    iterator = iter(()) if batches is None else resumed(batches, start, checkpoints)
    feed = prefetched(iterator, steps - start, sharding, with_positions=saves)
    with HeldSignals(enabled=saves) as signals, closing(feed):
        while done < steps:
            stop = min(steps, *((done // n + 1) * n for n in periods))
            if batches is not None:
                if (fetched := next(feed, None)) is None:
                    if done > start and done % checkpoint_every:
                        save()
                    raise ValueError(f"The batches ran out after step {done} of {steps}.")
                (data, position), stop = fetched, done + 1
            reached, state, arrays = advance(key, state, data, np.int32(done), np.int32(stop))
            info = {name: x.astype(float).tolist() for name, x in to_host(arrays).items()}
            done = int(reached)
            if not all(np.isfinite(value).all() for value in info.values()):
                advice = _AT_THE_START if done == 1 else "Try a lower learning rate."
                raise FloatingPointError(f"Step {done} gave {info}. {advice}")
            if done % log_every == 0:
                log(done, info)
            if validate and done % validate_every == 0:
                validate(done, state)
            if (stopping := signals.has_come()) or done % checkpoint_every == 0 or done == steps:
                save()
            if stopping:
                signals.release()
    return state


def step_keys(key: Array, number: Array) -> tuple[Array, Array]:
    """The keys of one step's sampler and of the step itself."""
    sample_key, step_key = jax.random.split(jax.random.fold_in(key, number))
    return sample_key, step_key


def batch_order(key: Array, *, size: int, batch_size: int, steps: int) -> Array:
    """`[steps, batch_size]`: the distinct items below `size` that each step takes.

    Each epoch is a fresh shuffle, and drops its last partial batch. More steps extend the order
    without changing it.
    """
    if not 1 <= batch_size <= size:
        raise ValueError(f"A batch of {batch_size} distinct items can't be drawn from {size}.")
    batches = size // batch_size

    def shuffle(epoch: Array) -> Array:
        return jax.random.permutation(jax.random.fold_in(key, epoch), size)[: batches * batch_size]

    epochs = jnp.arange(-(-steps // batches))
    return jax.lax.map(shuffle, epochs).reshape(-1, batch_size)[:steps]


def _check_pure(sample: Sampler, key: Array, data: PyTree) -> None:
    """What Python computes while `sample` is traced becomes a constant. Two traces show that."""

    def traced() -> tuple[bool, str, list[Any]]:
        program = jax.make_jaxpr(lambda *given: sample(*given))(key, np.int32(0), data)
        read = [*program.jaxpr.outvars, *(x for step in program.eqns for x in step.invars)]
        constants = [*program.consts, *(x.val for x in read if hasattr(x, "val"))]
        reads_nothing = {*map(id, read)}.isdisjoint(map(id, program.jaxpr.invars))
        return (
            reads_nothing and bool(program.out_avals),
            re.sub(r"0x\w+", "", str(program)),
            constants,
        )

    def as_bytes(constant: Any) -> bytes:
        return np.asarray(without_keys(constant)).tobytes()

    (is_constant, text, constants), (_, other_text, others) = traced(), traced()
    pairs = zip(constants, others, strict=False)
    if text != other_text or any(x is not y and as_bytes(x) != as_bytes(y) for x, y in pairs):
        raise ValueError(
            "sample gave two results for the same arguments. It is traced once, so every step "
            f"would train on its first batch. {_FROM_THE_HOST}"
        )
    if is_constant:
        logger.warning("sample reads no argument, so all steps get one batch. %s", _FROM_THE_HOST)


@partial(jax.jit, compiler_options=UNOPTIMISED)
def _is_sound(state: PyTree) -> Array:
    """A loss can be finite when its gradient isn't. Scalars and sums of information may be inf."""
    checks = [
        (jnp.isfinite(leaf) if leaf.ndim and "information/" not in name else ~jnp.isnan(leaf)).all()
        for name, leaf in named_leaves(without_keys(state)).items()
    ]
    return jnp.array(checks, bool).all()


def _finite(info: dict[str, Array]) -> Array:
    return jnp.array([jnp.isfinite(value).all() for value in info.values()], bool).all()


class HeldSignals:
    """Inside it, the first SIGINT or SIGTERM waits for `release`. A second one acts at once."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._handlers: dict[int, Any] = {}
        self._held: int | None = None

    def has_come(self) -> bool:
        """Whether a signal is waiting. One that reaches any process then waits in them all."""
        if number := self._enabled and largest_on_any_host(self._held or 0):
            self._held = number
        return bool(number)

    def release(self) -> None:
        """Lets a waiting signal do what it would have done, which is usually to raise or exit."""
        if self._held is not None:
            self.__exit__()
            self.__enter__()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            if signal.getsignal(number) not in {signal.SIG_IGN, None}:
                self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *exception: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        held, self._held = self._held, None
        if held is not None:
            signal.raise_signal(held)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        is_second, self._held = self._held is not None, number
        if is_second:
            self.release()

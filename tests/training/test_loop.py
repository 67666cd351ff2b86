import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metalearn.training import Checkpoints, batch_order, chunked, sharded, train

KEY = jax.random.key(0)


def walk(key, position, batch):
    position = 0.9 * position + batch + jax.random.normal(key)
    return position, {"objective": position}


def run(steps, state=0.0, step=walk, **options):
    def sample(key, number, data):
        return data * jax.random.normal(key) + number

    return train(KEY, step, jnp.float32(state), sample=sample, data=2.0, steps=steps, **options)


def test_resuming_and_the_intervals_change_no_bit(tmp_path):
    checkpoints, logged = Checkpoints(tmp_path), []
    run(11, checkpoints=checkpoints, checkpoint_every=3)
    assert checkpoints.steps() == [9, 11]
    start, state = checkpoints.restore(jnp.float32(0))
    resumed = run(25, state, start=start, log=lambda done, info: logged.append(done), log_every=4)
    assert resumed == run(25)
    assert logged == [12, 16, 20, 24]


def test_a_step_is_traced_once():
    traces = []
    run(25, step=lambda *arguments: traces.append(1) or walk(*arguments))
    assert len(traces) == 1


def test_a_non_finite_step_is_named_and_never_saved(tmp_path):
    def fall(key, height, batch):
        return height - 1, {"objective": jnp.log(height)}

    with pytest.raises(FloatingPointError, match="Step 8 "):
        run(20, 7.0, fall, checkpoints=Checkpoints(tmp_path), checkpoint_every=4)
    assert Checkpoints(tmp_path).restore(jnp.float32(0)) == (4, 3.0)


def test_each_epoch_is_a_new_shuffle_and_more_steps_extend_the_order():
    order = batch_order(KEY, size=13, batch_size=4, steps=9)
    epochs = np.reshape(order, (3, 12)).tolist()
    assert [len(set(epoch)) for epoch in epochs] == [12] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3
    np.testing.assert_array_equal(batch_order(KEY, size=13, batch_size=4, steps=4), order[:4])


@pytest.mark.parametrize("count", [3, 6, 8])
def test_maps_keep_each_tasks_gradient_of_shared_parameters_apart(count):
    values = np.arange(count, dtype=np.float32)
    for map_tasks in (chunked(1), chunked(4), sharded(jax.devices("cpu"))):

        def slopes(shared, values, map_tasks=map_tasks):
            return map_tasks(lambda value: jax.grad(lambda w: w * w * value)(shared))(values)

        chex.assert_trees_all_close(np.asarray(jax.jit(slopes)(3.0, values)), 6 * values)


def test_a_state_that_is_not_finite_is_never_saved_even_if_the_loss_is(tmp_path):
    def step(key, position, batch):
        return jnp.where(position == 3, jnp.nan, position + 1), {"objective": position}

    with pytest.raises(FloatingPointError, match="Step 4 left a state"):
        run(9, step=step, checkpoints=Checkpoints(tmp_path), checkpoint_every=2)
    assert Checkpoints(tmp_path).steps() == [2]


def test_a_programs_own_signal_handler_runs_after_the_save_and_training_goes_on(tmp_path):
    checkpoints, saved = Checkpoints(tmp_path), []
    previous = signal.signal(signal.SIGTERM, lambda *details: saved.append(checkpoints.steps()))
    try:
        end = run(25, checkpoints=checkpoints, log=lambda *_: signal.raise_signal(signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert saved == [[10], [10, 20]]
    assert end == run(25)


def test_with_no_step_to_take_nothing_is_sampled():
    assert train(KEY, walk, 1.0, sample=lambda _, n, x: x[n], data=np.zeros(0), steps=0) == 1

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading

import chex
import grain
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from metalearn.training import Checkpoints, train

KEY = jax.random.key(0)
ROWS = np.random.RandomState(0).normal(size=(23, 4)).astype(np.float32)
FEW = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)


def walk(key, position, batch):
    position = 0.9 * position + batch.mean() + jax.random.normal(key)
    return position, {"objective": position}


def run(batches, steps, state=0.0, **options):
    return train(KEY, walk, jnp.float32(state), batches=batches, steps=steps, **options)


class Reader:
    """It reuses its buffer and its state, and can only be resumed by `set_state`."""

    def __init__(self):
        self.place, self.buffer, self.reads = {0: (np.int64(0), b"\xff")}, np.zeros(4, "f"), 0

    def __iter__(self):
        return self

    def __next__(self):
        row, tag = self.place[0]
        self.buffer[:], self.place[0], self.reads = ROWS[row], (row + 1, tag), self.reads + 1
        return self.buffer

    def get_state(self):
        return self.place

    def set_state(self, place):
        assert place[0][1] == b"\xff"
        self.place = place


def shuffled():
    return grain.MapDataset.source(ROWS).shuffle(seed=1).repeat().batch(3).to_iter_dataset(FEW)


def loader():
    sampler = grain.samplers.IndexSampler(len(ROWS), shuffle=True, seed=1)
    return grain.DataLoader(data_source=ROWS, sampler=sampler, read_options=FEW)


def test_batches_give_what_a_sampler_of_them_does_and_no_more_are_taken():
    sampled = train(KEY, walk, 0.0, sample=lambda _, n, rows: rows[n], data=ROWS, steps=20)
    assert run(reader := Reader(), 20) == run(ROWS, 20) == pytest.approx(float(sampled), rel=1e-6)
    assert reader.reads == 20


@pytest.mark.parametrize("make", [Reader, shuffled, loader, lambda: iter(ROWS), lambda: ROWS])
def test_a_stopped_loop_resumes_to_the_bit(tmp_path, make, request):
    # A shell's background job starts with this signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    def interrupt(done, info):
        if done == 7:
            signal.raise_signal(signal.SIGINT)

    checkpoints = Checkpoints(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run(make(), 20, checkpoints=checkpoints, checkpoint_every=5, log=interrupt, log_every=1)
    start, state = checkpoints.restore(0.0)
    assert start == 7
    assert run(again := make(), 20, state, start=7, checkpoints=checkpoints) == run(make(), 20)
    assert getattr(again, "reads", 13) == 13


def test_an_iterator_goes_on_from_one_call_to_the_next():
    rows = iter(ROWS)
    assert run(rows, 20, run(rows, 8), start=8) == run(ROWS, 20)


def test_the_next_batch_is_fetched_during_a_step():
    fetched = [threading.Event() for _ in range(6)]
    batches = (event.set() or ROWS[0] for event in fetched)
    ahead = []
    run(batches, 6, log=lambda done, _: ahead.append(fetched[min(done, 5)].wait(20)), log_every=1)
    assert ahead == [True] * 6


def test_batches_that_run_out_or_fail_say_so(tmp_path):
    with pytest.raises(ValueError, match="ran out after step 23 of 30"):
        run(ROWS, 30, checkpoints=Checkpoints(tmp_path))
    assert Checkpoints(tmp_path).restore(0.0) == (23, run(ROWS, 23))
    with pytest.raises(ZeroDivisionError):
        run((ROWS[1 // (3 - n)] for n in range(9)), 9)


def impure_samplers():
    rows, count, random = iter(ROWS), itertools.count(), np.random.RandomState(0)
    on_device = iter(jnp.asarray(ROWS))
    return {
        "iterator": lambda *_: next(rows),
        "on the device": lambda *_: next(on_device),
        "augmented": lambda key, *_: next(rows) + jax.random.normal(key),
        "counter": lambda key, number, data: data[next(count)],
        "NumPy's draws": lambda key, number, data: data[random.choice(23, 5)],
        "a scalar": lambda key, number, data: data[number] + random.normal(),
    }


@pytest.mark.parametrize("kind", impure_samplers())
def test_a_sampler_that_would_be_frozen_by_tracing_is_refused(kind):
    with pytest.raises(ValueError, match="give train batches="):
        train(KEY, walk, 0.0, sample=impure_samplers()[kind], data=ROWS, steps=3)


def test_one_batch_on_purpose_is_allowed_and_one_that_is_closed_over_is_named(caplog):
    expected = run([ROWS] * 3, 3)
    assert train(KEY, walk, 0.0, sample=lambda *x: x[2], data=ROWS, steps=3) == expected
    assert not caplog.text
    assert train(KEY, walk, 0.0, sample=lambda *_: ROWS, steps=3) == pytest.approx(float(expected))
    assert "all steps get one batch" in caplog.text


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize("splits", [True, False])
def test_seeds_keys_and_numbers_train_and_resume_on_a_mesh(tmp_path, kind, splits):
    mesh = jax.make_mesh((2, 2), ("seeds", "data"), (kind, kind))
    by_seed, by_row = (NamedSharding(mesh, PartitionSpec(axis)) for axis in mesh.axis_names)

    def step(key, state, batch):
        positions, info = jax.vmap(walk, (0, 0, None))(state["keys"], state["positions"], batch)
        keys = jax.vmap(jax.random.fold_in, (0, None))(state["keys"], state["count"])
        return {"keys": keys, "positions": positions, "count": state["count"] + 1}, info

    def first(sharding):
        arrays = {"keys": jax.random.split(KEY, 6), "positions": jnp.zeros(6)}
        return jax.device_put(arrays, sharding) | {"count": 0}

    logged, options = (
        [],
        {"checkpoints": Checkpoints(tmp_path), "sharding": by_row if splits else None},
    )
    train(KEY, step, first(by_seed), batches=Reader(), steps=4, **options)
    start, state = options["checkpoints"].restore(first(by_seed))
    assert (state["count"], state["keys"].sharding) == (4, by_seed)
    options["log"] = lambda done, info: logged.append(info["objective"])
    found = train(KEY, step, state, batches=Reader(), start=start, steps=10, **options)
    expected = train(KEY, step, first(None), batches=ROWS, steps=10)
    chex.assert_trees_all_close(logged[0], expected["positions"].tolist(), atol=1e-5)
    assert found["positions"].sharding == by_seed


TWO_PROCESSES = """
import sys, grain, jax, numpy as np
from metalearn.data.host_rows import HostRows
from metalearn.training import Checkpoints, train

address, index, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
)
mesh, rows = jax.make_mesh((2,), ("data",)), HostRows(np.arange(100))
options = {"checkpoints": Checkpoints(folder), "sharding": jax.NamedSharding(mesh, jax.P("data"))}
zero = jax.jit(lambda: np.int32(0), out_shardings=jax.NamedSharding(mesh, jax.P()))
key = jax.random.key(0)
for steps in (3, 7):
    batches = iter(grain.MapDataset.range(50 * index, 100).batch(1).to_iter_dataset())
    batches.set_state({"next_index": 10 * index})
    start, total = options["checkpoints"].restore(zero()) or (0, zero())
    step = lambda key, total, batch: (total + rows[batch].sum(), {})
    total = train(key, step, total, batches=batches, start=start, steps=steps, **options)
assert int(total) == sum(range(7)) + sum(range(60, 67)), total
"""


@pytest.mark.slow
def test_each_of_two_processes_resumes_its_own_share(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        command = [sys.executable, "-c", TWO_PROCESSES, f"127.0.0.1:{free.getsockname()[1]}"]
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    both = [subprocess.Popen([*command, index, tmp_path], env=direct) for index in "01"]
    try:
        assert [process.wait(200) for process in both] == [0, 0]
    finally:
        for process in both:
            process.kill()

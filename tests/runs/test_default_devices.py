"""What a run takes when it is given no --devices."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from metalearn import runs, training
from metalearn.runs import context
from metalearn.runs.sources import find_source
from metalearn.training import devices as cpu


@pytest.fixture
def meshes(monkeypatch):
    """The number of devices of each map that runs make. JAX has started, with four."""
    sizes = []

    def sharded(devices, on_each):
        sizes.append(len(devices))
        return training.sharded(devices, on_each)

    monkeypatch.setattr(context, "default_devices", training.default_devices)
    monkeypatch.setattr(context, "sharded", sharded)
    return sizes


@pytest.mark.parametrize(
    ("cores", "chosen", "flags", "has_peers", "counts"),
    [
        (3, -1, "", False, [3]),
        (96, -1, "", False, [8]),
        (3, 2, "", False, []),
        (3, -1, "--xla_force_host_platform_device_count=2", False, []),
        (3, -1, "", True, []),
    ],
)
def test_each_core_is_a_device_unless_told_otherwise(
    monkeypatch, cores, chosen, flags, has_peers, counts
):
    asked, started = [], jax.devices()
    monkeypatch.setenv("XLA_FLAGS", flags)
    monkeypatch.setattr(type(jax.config), "values", {"jax_num_cpu_devices": chosen})
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: has_peers)
    monkeypatch.setattr(cpu, "cpu_count", lambda: cores)
    monkeypatch.setattr(cpu, "split_cpu", asked.append)
    assert training.default_devices() == started
    assert asked == counts


@pytest.mark.slow
@pytest.mark.parametrize(("before", "count"), [("", 3), ("jax.devices()", 1)])
def test_the_cpu_is_split_unless_jax_has_started(before, count):
    program = f"""
import jax
from metalearn import platforms
platforms.cpu_count = lambda: 3
from metalearn.training import default_devices
{before}
print(len(default_devices()))
"""
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=on_cpu)) == count


@pytest.mark.skipif(sys.platform != "linux", reason="The policy is Linux's.")
def test_threads_that_jax_starts_get_the_batch_policy_and_the_caller_keeps_its_own(monkeypatch):
    def start():
        with ThreadPoolExecutor(1) as pool:
            policies.append(pool.submit(os.sched_getscheduler, 0).result())

    policies, own = [], os.sched_getscheduler(0)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(jax, "devices", start)
    for cores in (4, 8):
        monkeypatch.setattr(cpu, "cpu_count", lambda cores=cores: cores)
        cpu.split_cpu(4)
    assert policies == [os.SCHED_BATCH if own == os.SCHED_OTHER else own, own]
    assert (os.sched_getscheduler(0), os.environ["PJRT_NPROC"]) == (own, "8")
    assert os.environ["XLA_FLAGS"].count("disable_loop_unrolling") == 1


@pytest.mark.slow
def test_a_run_takes_all_devices_but_no_more_than_it_has_groups(settings, tmp_path, meshes):
    settings = settings | {"pretrain_batch": 64, "certify": True}
    found = runs.run(out=tmp_path / "all", **settings)
    assert (meshes[0], set(meshes[1:])) == (2, {4})
    expected = runs.run(out=tmp_path / "one", devices=1, **settings)
    for name in ("accuracy", "holdout_certificate", "certificate", "forecast"):
        assert found[name]["per_task"] == pytest.approx(expected[name]["per_task"], abs=1e-3)


@pytest.mark.slow
def test_a_run_on_one_device_resumes_on_one(on_vectors, tmp_path, meshes):
    expected = runs.run(out=tmp_path, **on_vectors, devices=1)
    assert runs.run(out=tmp_path, **on_vectors) == expected
    assert meshes == []


@pytest.mark.parametrize(("copies", "asked", "count"), [(9, 0, 4), (2, 0, 2), (0, 0, 1), (0, 3, 3)])
def test_large_data_gets_fewer_devices(on_vectors, monkeypatch, meshes, copies, asked, count):
    source = find_source({"data": str(on_vectors["data"])})
    size = source.examples("train").inputs.nbytes
    monkeypatch.setattr(context, "machine_memory", lambda: 3 * size * copies + size)
    assert len(context.devices_for(runs.Config(devices=asked), source, ["train"])) == count


def test_batched_linear_algebra_on_every_core_ends_and_gives_one_devices_codes():
    program = """
import numpy as np
from metalearn.data import Encoder
from metalearn.runs.encode import encoded
from metalearn.training import default_devices
devices, normal = default_devices(), np.random.default_rng(0).standard_normal
encoder, points = Encoder(anchors=normal((64, 128), "f4")), normal((4001, 128), "f4")
shared, alone = encoded(encoder, points, devices), encoded(encoder, points)
np.testing.assert_allclose(shared[1], alone[1], atol=1e-4)
"""
    environment = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    # One of pytest's workers has one core, and XLA needs two to hang.
    on_all = "import os; os.sched_setaffinity(0, range(os.cpu_count()))"
    start = on_all if hasattr(os, "sched_setaffinity") else ""
    subprocess.run(
        [sys.executable, "-c", start + program], check=True, timeout=120, env=environment
    )

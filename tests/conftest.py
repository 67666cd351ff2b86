import gc
import ipaddress
import logging
import os
import socket

from tests.quick_compilation import QUICK_COMPILATION

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # `make check-device` is for accelerators.
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
# Two workers whose thread pools share the cores spend their time waiting on one another.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: count] or cores)

import hypothesis
import jax
import pytest

logging.getLogger("metalearn.training.progress").setLevel(logging.INFO)  # Tests read the bars.
gc.set_threshold(50_000)  # Tracing makes many objects, and the default collects far too often.
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_traceback_in_locations_limit", 0)  # It makes lowering quicker.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _loopback_only():
    connect = socket.socket.connect

    def guarded(self, address):
        if self.family in {socket.AF_INET, socket.AF_INET6}:
            host = address[0]
            assert host == "localhost" or ipaddress.ip_address(host).is_loopback, address
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", guarded)
        yield


@pytest.fixture(autouse=True, scope="session")
def _compile_each_program_once(tmp_path_factory):
    """Most of a tiny run's time is compilation, and the tests repeat the same programs."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if worker else base) / "compiled"  # The workers share it.
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(autouse=True, scope="session")
def _own_folders(tmp_path_factory):
    os.environ["METALEARN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(autouse=True, scope="session")
def _one_device_unless_asked():
    """A run would take all four, and compile more slowly. `test_default_devices.py` lets it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metalearn.runs.context.default_devices", lambda: jax.devices()[:1])
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield

"""Ctrl-C, SIGTERM and a lack of memory end a command with one line, whenever they come."""

import gc
import resource
import signal
import subprocess
import sys
import time

import jax.numpy as jnp
import numpy as np
import pytest

from metalearn import InputError
from metalearn.cli import main
from metalearn.data import load_dataset, memory

SIGNAL_WHILE_IMPORTING = """
import signal, sys
from metalearn.cli import main
assert "jax" not in sys.modules
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, details: event == "import" and details[0] == "jax" and signal.raise_signal(2)
)
main(["run", "--out", "run"])
"""


@pytest.fixture
def run_with(monkeypatch, capsys):
    """The status and the message of a run that does only the given work."""

    def command(work):
        monkeypatch.setattr("metalearn.runs.run", lambda **settings: work())
        return main(["run"]), capsys.readouterr().err

    return command


def test_ctrl_c_while_the_libraries_load(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SIGNAL_WHILE_IMPORTING], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 130
    assert done.stderr == "metalearn: Interrupted. The same command resumes the run.\n"


def swallowed_by_the_collector():
    def callback(phase, details):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGTERM)

    gc.callbacks.append(callback)
    gc.collect()
    for _ in range(3000):
        time.sleep(0.01)


def turned_into_another_error():
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException:
        raise ImportError("initialization failed") from None


@pytest.mark.parametrize("work", [swallowed_by_the_collector, turned_into_another_error])
def test_a_signal_that_gets_lost_still_stops_the_command(run_with, work):
    assert run_with(work) == (143, "metalearn: Terminated. The same command resumes the run.\n")


@pytest.mark.parametrize("zeros", [np.zeros, jnp.zeros])
def test_running_out_of_memory_is_explained(run_with, zeros):
    status, printed = run_with(lambda: zeros(2**56).sum().item())
    assert (status, printed.count("\n")) == (1, 1)
    assert printed.startswith("metalearn: Out of memory.")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_the_memory_limit_follows_the_process(kind):
    program = f"""
import resource
from metalearn.data.memory import machine_memory
resource.setrlimit({kind}, (2**30, 2**30))
print(machine_memory())
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == 2**30


def test_narrow_vectors_count_as_the_floats_that_they_become(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 3 * 200_000)
    np.savez(tmp_path / "images.npz", x=np.zeros((100, 32, 32), np.uint8), y=np.arange(100))
    np.savez(tmp_path / "vectors.npz", x=np.zeros((100, 1024), np.int8), y=np.arange(100))
    assert load_dataset(tmp_path / "images.npz").inputs.nbytes == 102_400
    with pytest.raises(InputError, match="The arrays of"):
        load_dataset(tmp_path / "vectors.npz")

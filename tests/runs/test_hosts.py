"""Two processes on the loopback address, with no shared files, against one process."""

import json
import os
import shutil
import signal
import socket

import jax
import pytest

from metalearn.cli.launch import join_processes
from metalearn.runs import run
from metalearn.runs.folder import RunFolder
from tests import processes
from tests.helpers import flags, refusal


def launch_two(tmp_path, settings, *, number=0, step=0):
    """Each process's exit status and stderr. The second sends itself a signal at a step."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    started = []
    for index in range(2):
        launch = {"coordinator": coordinator, "processes": 2, "process_id": index}
        command, home = flags(out="run", **settings, **launch), tmp_path / str(index)
        started.append(
            processes.start(command, home, processes.signal_at_step, number * index, step)
        )
    return [processes.status(process) for process in started], (
        tmp_path / "0" / "stderr"
    ).read_text()


@pytest.mark.slow
def test_two_processes_lose_one_resume_and_match_one_process(settings, tmp_path):
    settings = settings | {"train_tasks": 5, "task_batch": 3, "steps": 40, "certify": True}
    # Centring leaves an MLP's biases gradients of pure rounding, which Adam makes large.
    settings |= {"checkpoint_every": 15, "trunk": "conv4"}
    folder = RunFolder(tmp_path / "0" / "run")

    statuses, printed = launch_two(tmp_path, settings, number=signal.SIGKILL, step=20)
    assert statuses[0] != 0, printed
    assert statuses[1] == -signal.SIGKILL, printed
    assert folder.checkpoints("meta").steps() == [15]

    statuses, printed = launch_two(tmp_path, settings)
    assert statuses == [0, 0], printed
    assert os.listdir(tmp_path / "1") == ["stderr"]

    expected = run(out=tmp_path / "alone", **settings)
    found = json.loads((folder.path / "result.json").read_text())
    # A certificate has an optimiser of its own, which makes more of the rounding.
    for name, margin in {
        "accuracy": 1e-3,
        "holdout_certificate": 1e-3,
        "certificate": 5e-3,
    }.items():
        assert found[name]["per_task"] == pytest.approx(expected[name]["per_task"], abs=margin)
    assert found["platform"]["processes"] == 2
    alone = RunFolder(tmp_path / "alone").metrics()
    for line, other in zip(folder.metrics(), alone, strict=True):
        assert (line["stage"], line["step"]) == (other["stage"], other["step"])
        assert line["objective"] == pytest.approx(other["objective"], rel=1e-3)


@pytest.mark.slow
def test_a_signal_to_one_process_saves_and_stops_both(settings, tmp_path):
    statuses, printed = launch_two(tmp_path, settings, number=signal.SIGTERM, step=10)
    assert statuses == [143, 143], printed
    assert RunFolder(tmp_path / "0" / "run").checkpoints("meta").steps() == [10]


@pytest.mark.slow
def test_a_run_on_another_machine_than_the_first_is_not_begun_again(original, settings, tmp_path):
    shutil.copytree(original, tmp_path / "1" / "run")
    statuses, printed = launch_two(tmp_path, settings)
    assert statuses == [2, 2], printed
    assert "is on the machine of process 1" in printed
    assert not (tmp_path / "0" / "run").exists()


@pytest.fixture
def joined(monkeypatch):
    """The keywords of each call of `jax.distributed.initialize`, which joins nothing."""
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: calls.append(named))
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS", "SLURM_LOCALID"):
        monkeypatch.delenv(name, raising=False)
    return calls


@pytest.mark.parametrize(("tasks", "number"), [("4", 0), ("4(x2),5", 0), ("4,1", 3)])
def test_slurm_tasks_that_see_too_few_gpus_are_refused(
    joined, monkeypatch, tmp_path, capsys, tasks, number
):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", tasks)
    monkeypatch.setenv("SLURM_LOCALID", str(number))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "--gpus-per-node=4" in refusal(capsys, out=tmp_path, distributed=True)
    assert not joined
    for enough_or_none in ("0,1,2,3", ""):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", enough_or_none)
        join_processes(None, None, None)
    assert len(joined) == 2


def test_processes_on_one_machine_each_take_their_own_gpu(joined, monkeypatch):
    join_processes("localhost:1", 2, 1)
    join_processes("another.invalid:1", 2, 1)
    monkeypatch.setenv("JAX_LOCAL_DEVICE_IDS", "2,3")
    join_processes("localhost:1", 2, 1)
    assert [call["local_device_ids"] for call in joined] == [1, None, None]


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"processes": 2}, "needs all three details"),
        ({"coordinator": "127.0.0.1:1", "processes": 2, "process_id": 2}, "from 0 to 1"),
    ],
)
def test_a_bad_launch_is_explained(tmp_path, capsys, launch, message):
    assert message in refusal(capsys, out=tmp_path, **launch)

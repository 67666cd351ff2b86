"""Two processes on the loopback address, with no shared files, against one process."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from metalearn.runs import run
from metalearn.runs.folder import RunFolder
from tests.helpers import flags, refusal

SIGNAL_AT_STEP = """
import os, sys
from metalearn.cli import main
from metalearn.runs.folder import RunFolder

number, step = map(int, sys.argv[1:3])
log = RunFolder.log

def log_and_signal(self, entries):
    log(self, entries)
    if (entries[0]["stage"], entries[0]["step"]) == ("meta", step):
        os.kill(os.getpid(), number)

RunFolder.log = log_and_signal
sys.exit(main(sys.argv[3:]))
"""


def launch_two(tmp_path, settings, *, number=0, step=0):
    """Each process's exit status and stderr. The second sends itself a signal at a step."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    started = []
    for index in range(2):
        (home := tmp_path / str(index)).mkdir(exist_ok=True)
        launch = {"coordinator": coordinator, "processes": 2, "process_id": index}
        command = [sys.executable, "-c", SIGNAL_AT_STEP, str(number * index), str(step)]
        command += flags(out="run", **settings, **launch)
        environment = {
            key: value for key, value in os.environ.items() if "proxy" not in key.lower()
        }
        with (home / "stderr").open("w") as stderr:
            started.append(subprocess.Popen(command, cwd=home, stderr=stderr, env=environment))
    try:
        statuses = [process.wait(timeout=240) for process in started]
    finally:
        for process in started:
            process.kill()
    return statuses, (tmp_path / "0" / "stderr").read_text()


def test_two_processes_lose_one_resume_and_match_one_process(settings, tmp_path):
    settings = settings | {"train_tasks": 5, "task_batch": 3, "steps": 40, "certify": True}
    settings |= {"checkpoint_every": 15}
    folder = RunFolder(tmp_path / "0" / "run")

    statuses, printed = launch_two(tmp_path, settings, number=signal.SIGKILL, step=20)
    assert statuses[0] != 0, printed
    assert statuses[1] == -signal.SIGKILL, printed
    assert folder.checkpoints("meta").steps() == [15]

    statuses, printed = launch_two(tmp_path, settings, number=signal.SIGTERM, step=20)
    assert statuses == [143, 143], printed
    assert folder.checkpoints("meta").steps() == [15, 20]

    statuses, printed = launch_two(tmp_path, settings)
    assert statuses == [0, 0], printed
    assert os.listdir(tmp_path / "1") == ["stderr"]

    expected = run(out=tmp_path / "alone", **settings)
    found = json.loads((folder.path / "result.json").read_text())
    for name in ("accuracy", "certificate"):
        assert found[name]["per_task"] == pytest.approx(expected[name]["per_task"], abs=1e-3)
    alone = RunFolder(tmp_path / "alone").metrics()
    for line, other in zip(folder.metrics(), alone, strict=True):
        assert (line["stage"], line["step"]) == (other["stage"], other["step"])
        assert line["objective"] == pytest.approx(other["objective"], rel=1e-3)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"processes": 2}, "needs all three details"),
        ({"coordinator": "127.0.0.1:1", "processes": 2, "process_id": 2}, "from 0 to 1"),
    ],
)
def test_a_bad_launch_is_explained(tmp_path, capsys, launch, message):
    assert message in refusal(capsys, out=tmp_path, **launch)

"""A run that is killed in every stage, and resumed each time, ends as an unbroken one does."""

import signal
import subprocess
import sys

from metalearn.runs.folder import RunFolder
from tests.helpers import TINY_RUN, fingerprint, flags, write_images

# Dies at the last moment of a save: its lines are logged, and its files await their final name.
DIE_WHILE_SAVING = """
import os, re, signal, sys

def watch(event, arguments):
    if event == "os.rename" and re.search(sys.argv[1] + "$", str(arguments[1])):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
from metalearn.cli import main
sys.exit(main(sys.argv[2:]))
"""


def test_a_run_killed_in_every_stage_ends_bit_identical(tmp_path):
    settings = TINY_RUN | {
        "data": write_images(tmp_path / "stripes.npz", count=8, side=32),
        "adapt_trunk": True,
        "batch_size": 4,
        "pretrain_epochs": 3,
        "embedding": "autoencoder",
        "autoencoder_epochs": 1,
        "autoencoder_batch": 4,
        "coder": "sparse",
        "anchor_batch": 8,
        "checkpoint_every": 7,
        "certify": True,
        "certificate_draws": 20,
    }

    def attempt(folder, fatal_save):
        command = [
            sys.executable,
            "-c",
            DIE_WHILE_SAVING,
            fatal_save,
            *flags(out=folder, **settings),
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=400)

    unbroken = attempt(tmp_path / "unbroken", "never")
    assert unbroken.returncode == 0, unbroken.stderr
    trained = [f"{stage}/14" for stage in ("trunk", "autoencoder", "anchors", "meta")]
    for fatal_save in [*trained, r"test-\w+/2", r"certificate-\w+/2"]:
        killed = attempt(tmp_path / "broken", f"checkpoints/{fatal_save}")
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = attempt(tmp_path / "broken", "never")
    assert "certificate: at 1 of 3" in resumed.stderr

    assert fingerprint(tmp_path / "broken") == fingerprint(tmp_path / "unbroken")
    logged = [(line["stage"], line["step"]) for line in RunFolder(tmp_path / "broken").metrics()]
    assert len(set(logged)) == len(logged) == 7

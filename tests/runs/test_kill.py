"""A run that is killed in every stage, and resumed each time, ends as an unbroken one does."""

import signal

import pytest

from metalearn.runs.folder import RunFolder
from tests import processes
from tests.helpers import TINY_RUN, fingerprint, flags, plan_for, write_images

LIGHT = TINY_RUN | {
    "pretrain_epochs": 3,
    "coder": "sparse",
    "anchor_batch": 8,
    "checkpoint_every": 7,
    "chunk_size": 1,
    "certify": True,
}
EVERYTHING = LIGHT | {
    "trunk": "conv4",
    "adapt_trunk": True,
    "batch_size": 4,
    "embedding": "autoencoder",
    "autoencoder_epochs": 1,
    "autoencoder_batch": 4,
    "certificate_draws": 20,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [LIGHT, pytest.param(EVERYTHING, marks=pytest.mark.slow)], ids=["light", "all"]
)
def test_a_run_killed_in_every_stage_ends_bit_identical(tmp_path, settings):
    stages = plan_for(settings).stages
    settings = settings | {"data": write_images(tmp_path / "stripes.npz", count=8, side=32)}

    def attempt(folder, fatal_save):
        command = flags(out=folder, **settings)
        process = processes.start(command, tmp_path, processes.die_while_saving, fatal_save)
        return processes.status(process), (tmp_path / "stderr").read_text()

    status, printed = attempt("unbroken", "never")
    assert status == 0, printed
    trained = [f"{stage}/14" for stage in stages]
    for fatal_save in [*trained, r"test-\w+/2", r"certificate-\w+/2"]:
        status, printed = attempt("broken", f"checkpoints/{fatal_save}")
        assert status == -signal.SIGKILL, printed
    assert "certificate: at 1 of 3" in attempt("broken", "never")[1]

    assert fingerprint(tmp_path / "broken") == fingerprint(tmp_path / "unbroken")
    logged = [(line["stage"], line["step"]) for line in RunFolder(tmp_path / "broken").metrics()]
    assert len(set(logged)) == len(logged) >= 6

"""Fine-tuning's checkpoints save time, and never cost the result."""

import contextlib
import errno
from pathlib import Path

import jax
import numpy as np
import pytest

from metalearn.backbones import load_backbone
from metalearn.classifiers import fine_tuning
from tests.backbones.tiny_texts import tickets, write_text_checkpoint


@pytest.mark.slow
def test_a_stop_a_rival_damage_or_a_full_disk_changes_no_result(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path))
    backbone = load_backbone(write_text_checkpoint(tmp_path / "model"))
    starts, train = [], fine_tuning.train

    def noted(*arguments, **named):
        starts.append(named["start"] / named["steps"])
        return train(*arguments, **named)

    def tuned():
        texts = np.array(tickets(2)[0], object)
        return fine_tuning.fine_tuned(jax.random.key(0), backbone, texts, np.arange(6) // 2)

    def stop_before_saving():
        with contextlib.suppress(KeyboardInterrupt), fine_tuning.checkpoints_kept():
            found = tuned()
            raise KeyboardInterrupt
        return found

    def full(*arguments, **named):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(fine_tuning, "train", noted)
    whole = stop_before_saving()
    with fine_tuning.checkpoints_kept():
        np.testing.assert_equal(tuned(), whole)
        np.testing.assert_equal(tuned(), whole)  # The first still has the folder.
    assert starts == [0, 1, 0]
    assert not any((tmp_path / "fine-tuning").iterdir())
    stop_before_saving()
    for path in filter(Path.is_file, (tmp_path / "fine-tuning").rglob("*")):
        path.write_bytes(b"")
    monkeypatch.setattr("os.posix_fallocate", full)
    np.testing.assert_equal(tuned(), whole)
    assert "Can't save a checkpoint" in caplog.text

import errno
import json

import chex
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from metalearn import InputError
from metalearn.training import Checkpoints


def state(seed):
    weights = jnp.asarray(np.random.RandomState(seed).normal(size=5000), jnp.float32)
    return {
        "weights": weights,
        "rest": (jnp.int32(seed), jnp.zeros((0, 3)), None, np.float64([0.1])),
    }


@pytest.fixture
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoints = Checkpoints("relative")
    for step in (1, 2, 3):
        checkpoints.save(step, state(step))
    return checkpoints


def damage(folder, change):
    largest = max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    largest.write_bytes(change(largest.read_bytes()))


def flip_a_bit(content):
    return content[:9000] + bytes([content[9000] ^ 1]) + content[9001:]


def test_the_newest_state_comes_back_exactly(checkpoints):
    step, restored = checkpoints.restore(state(0))
    assert (step, checkpoints.steps()) == (3, [2, 3])
    chex.assert_trees_all_equal(restored, state(3), strict=True)
    assert Checkpoints("absent").restore(state(0)) is None


@pytest.mark.parametrize("change", [flip_a_bit, lambda content: content[:100]], ids=["bit", "cut"])
def test_damage_falls_back_to_the_checkpoint_before(checkpoints, change, caplog):
    damage(checkpoints.folder / "3", change)
    chex.assert_trees_all_equal(checkpoints.restore(state(0)), (2, state(2)))
    assert "damaged" in caplog.text
    checkpoints.save(3, state(3))
    assert (checkpoints.folder / "3.damaged").is_dir()


def test_nothing_is_moved_when_every_checkpoint_is_damaged(checkpoints):
    for step in "23":
        damage(checkpoints.folder / step, flip_a_bit)
    with pytest.raises(InputError, match="Every checkpoint"):
        checkpoints.restore(state(0))
    assert checkpoints.steps() == [2, 3]


@pytest.mark.parametrize(
    "weights", [jnp.zeros(4), jnp.zeros(5000, jnp.int32)], ids=["shape", "dtype"]
)
def test_another_model_is_refused(checkpoints, weights):
    with pytest.raises(InputError, match=r"another model .* at weights"):
        checkpoints.restore({**state(0), "weights": weights})


def test_a_newer_format_is_refused(checkpoints):
    manifest = checkpoints.folder / "3" / "manifest" / "metadata"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        checkpoints.restore(state(0))


def test_an_old_step_is_not_silently_dropped(checkpoints):
    with pytest.raises(ValueError, match="is at step 3"):
        checkpoints.save(3, state(0))


@pytest.mark.parametrize("hidden", [False, True], ids=["plain", "as TensorStore reports it"])
def test_a_passing_fault_is_not_taken_for_damage(checkpoints, monkeypatch, hidden):
    restore = ocp.CheckpointManager.restore

    def fail_once(self, *arguments, **options):
        monkeypatch.setattr(ocp.CheckpointManager, "restore", restore)
        raise ValueError("UNAVAILABLE") if hidden else OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(ocp.CheckpointManager, "restore", fail_once)
    if not hidden:
        with pytest.raises(OSError, match="Stale"):
            checkpoints.restore(state(0))
    chex.assert_trees_all_equal(checkpoints.restore(state(0)), (3, state(3)))

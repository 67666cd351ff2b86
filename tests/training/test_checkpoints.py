import errno
import json

import chex
import jax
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


def loop_state(seed):
    return {
        "key": jax.random.key(seed),
        "keys": jax.random.split(jax.random.key(seed, impl="rbg"), 3),
        "numbers": [2**40 + seed, 0.1 + seed, bool(seed), np.float64(0.1 + seed)],
    }


def test_keys_numbers_and_a_record_come_back_as_they_were(tmp_path):
    checkpoints, extra = Checkpoints(tmp_path), {"place": [3, None], "name": "é", "big": 2**100}
    assert checkpoints.extra() is None
    checkpoints.save(1, loop_state(1), extra=extra)
    checkpoints.save(2, loop_state(2))
    assert (checkpoints.extra(1), checkpoints.extra()) == (extra, None)
    shapes = loop_state(0) | {"key": jax.eval_shape(jax.random.key, 0)}
    for template in (loop_state(0), shapes):
        step, found = checkpoints.restore(template, step=1)
        assert (step, found["key"], found["numbers"]) == (
            1,
            jax.random.key(1),
            loop_state(1)["numbers"],
        )
        assert [*map(type, found["numbers"])] == [int, float, bool, np.float64]
        assert (found["keys"] == loop_state(1)["keys"]).all()


def test_the_record_is_that_of_the_checkpoint_that_is_whole(checkpoints):
    for step in (4, 5):
        checkpoints.save(step, state(step), extra=step)
    damage(checkpoints.folder / "5", flip_a_bit)
    assert checkpoints.extra() == checkpoints.restore(state(0))[0] == 4


@pytest.mark.parametrize(("keep", "kept"), [(1, [3]), (3, [1, 2, 3]), (None, [0, 1, 2, 3])])
def test_so_many_are_kept(tmp_path, keep, kept):
    for step in range(4):
        Checkpoints(tmp_path, keep=keep).save(step, step)
    assert Checkpoints(tmp_path).steps() == kept


def test_what_cannot_be_saved_is_refused_and_nothing_is_lost(checkpoints):
    with pytest.raises(TypeError, match="name is no array"):
        checkpoints.save(4, {"name": "text"})
    with pytest.raises(TypeError, match="JSON"):
        checkpoints.save(4, state(4), extra={1, 2})
    with pytest.raises(ValueError, match="at least 1"):
        Checkpoints("other", keep=0)
    assert checkpoints.steps() == [2, 3]


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
def test_a_state_on_a_mesh_is_restored_there_even_from_its_shapes(tmp_path, kind):
    mesh = jax.make_mesh((2, 2), ("seeds", "data"), (kind, kind))
    layout = jax.NamedSharding(mesh, jax.P("seeds", "data"))
    init = jax.jit(
        lambda: [jnp.arange(8.0).reshape(2, 4), jax.random.split(jax.random.key(1), (2, 4))],
        out_shardings=layout,
    )
    with jax.set_mesh(mesh):
        Checkpoints(tmp_path).save(1, init())
        for template in (init(), init.eval_shape(), jax.eval_shape(lambda: init())):
            _, restored = Checkpoints(tmp_path).restore(template)
            for found, leaf, shape in zip(restored, init(), template, strict=True):
                assert (found == leaf).all()
                assert str(jax.typeof(found)) == str(jax.typeof(shape))  # With any explicit axes.
        assert Checkpoints(tmp_path).restore(init())[1][0].sharding == layout


def test_a_noisy_state_from_before_theorem_2_gets_no_such_bound(tmp_path):
    Checkpoints(tmp_path).save(1, {"own": {"information": {"lemma_4": np.ones(3)}}})
    information = {"lemma_4": np.zeros(3), "theorem_2": np.zeros(3)}
    template = {"own": {"information": information, "task_batch": np.zeros(3, np.int32)}}
    found = Checkpoints(tmp_path).restore(template)[1]["own"]
    assert found["information"]["theorem_2"].tolist() == [np.inf] * 3
    assert found["task_batch"].tolist() == [-1] * 3

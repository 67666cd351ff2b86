import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from metalearn import InputError
from metalearn.data import (
    Dataset,
    TaskSource,
    class_pool,
    dataset_from_arrays,
    load_split,
    task_sources,
)
from metalearn.data.host_rows import HostRows
from metalearn.data.tasks.augmentation import augment

LABELS = np.random.RandomState(0).permutation(np.repeat(np.arange(5), [6, 7, 9, 6, 12]))
DATASET = Dataset("rows", np.arange(len(LABELS))[:, None], LABELS, tuple("abcde"))


def source(seed=0, ways=3, shots=2, queries=4):
    key, pool = jax.random.key(seed), class_pool(DATASET)
    return TaskSource(key, pool, DATASET.inputs, ways=ways, shots=shots, queries=queries)


@given(st.integers(0, 999))
def test_support_and_queries_are_disjoint_rows_of_the_labelled_class(seed):
    draw = jax.jit(lambda source, ids: (source.episodes(ids), source.tasks(ids)))
    episodes, tasks = jax.device_get(draw(source(seed), jnp.arange(8)))
    rows = np.concatenate([tasks.support.inputs, tasks.query.inputs], axis=1)[..., 0]
    targets = np.concatenate([tasks.support.targets, tasks.query.targets], axis=1)
    assert all(len(set(task_rows)) == 18 for task_rows in rows)
    assert all(len(set(classes)) == 3 for classes in episodes.classes)
    np.testing.assert_array_equal(LABELS[rows], np.take_along_axis(episodes.classes, targets, 1))


def test_labels_and_rows_are_uniform():
    episodes = jax.device_get(source().episodes(jnp.arange(3000)))
    _, pairs = np.unique(episodes.classes[:, :2], axis=0, return_counts=True)
    _, rows = np.unique(episodes.support[episodes.classes == 2], return_counts=True)
    assert (len(pairs), len(rows)) == (20, 9)
    assert min(chisquare(pairs).pvalue, chisquare(rows).pvalue) > 0.01


def test_a_task_depends_on_its_id_alone_and_its_support_not_on_the_queries():
    together = source().episodes(jnp.arange(6))
    alone = source().episodes(jnp.array([4]))
    chex.assert_trees_all_equal(alone, jax.tree.map(lambda leaf: leaf[4:5], together))
    np.testing.assert_array_equal(
        source(queries=0).episodes(jnp.arange(6)).support, together.support
    )
    assert source(queries=0).tasks(jnp.arange(6)).query is None


def test_a_pool_may_hold_only_some_classes():
    some = source(ways=2).replace(pool=class_pool(DATASET, ["e", "b"]))
    assert set(LABELS[some.task(3).support.inputs[:, 0]]) == {1, 4}
    with pytest.raises(InputError, match="class_names"):
        class_pool(DATASET, ["z"])


def test_impossible_episodes_are_refused():
    with pytest.raises(InputError, match="need 6 classes, but there are 5"):
        source(ways=6).tasks(jnp.arange(1))
    with pytest.raises(InputError, match="'a' has 6 examples"):
        source(shots=3).tasks(jnp.arange(1))


def test_augmentation_shifts_and_mirrors():
    images = jnp.zeros((400, 7, 7, 1)).at[:, 3, 1].set(1)

    def places(**options):
        return set(map(tuple, np.argwhere(augment(jax.random.key(0), images, **options))[:, 1:3]))

    assert places(shift=0, flip=True) == {(3, 1), (3, 5)}
    assert places(shift=1, flip=False) == {(row, col) for row in (2, 3, 4) for col in (0, 1, 2)}


def test_task_sources_share_no_class_and_find_their_anchors_among_the_training_ones():
    labels = np.arange(25).repeat(4)
    inputs = np.float32(np.random.RandomState(0).normal(size=(100, 3)))
    split = load_split("default", [str(x) for x in range(25)])
    is_old = np.isin(labels, np.int32(split.train))
    shape = {"ways": 2, "shots": 2, "queries": 1, "anchors": 3}
    (old, new), (moved, _) = (
        task_sources(jax.random.key(0), dataset_from_arrays(x, labels), **shape)
        for x in (inputs, inputs + 5 * ~is_old[:, None])
    )
    for source, names in ((old, split.train), (new, split.test)):
        assert {*labels[np.ravel(source.pool.members)]} == {*map(int, names)}
    np.testing.assert_array_equal(old.codes[is_old], moved.codes[is_old])
    np.testing.assert_allclose(old.codes.sum(1), 1, atol=1e-5)


def test_ranges_give_each_task_its_own_ways_and_shots_uniformly():
    tasks = jax.device_get(source(ways=(2, 5), shots=(1, 3), queries=3).tasks(jnp.arange(2400)))
    ways = tasks.support.class_mask.sum(1)
    shots, queries = (x.mask.reshape(2400, 5, 3).sum(2) for x in (tasks.support, tasks.query))
    has_class = np.arange(5) < ways[:, None]
    np.testing.assert_array_equal(tasks.query.class_mask, has_class)
    np.testing.assert_array_equal(shots, has_class * shots[:, :1])
    np.testing.assert_array_equal(queries, has_class * 3)
    pairs, counts = np.unique(np.stack([ways, shots[:, 0]], 1), axis=0, return_counts=True)
    assert pairs.tolist() == [[way, shot] for way in range(2, 6) for shot in range(1, 4)]
    assert chisquare(counts).pvalue > 0.01
    for support, query in zip(
        *(rows_by_label(x) for x in (tasks.support, tasks.query)), strict=True
    ):
        assert not {*np.concatenate(support)} & {*np.concatenate(query)}
        classes = [{*LABELS[np.concatenate(rows)]} for rows in zip(support, query, strict=True)]
        assert all(len(each) == 1 for each in classes)
        assert len(set.union(*classes)) == len(classes)


def rows_by_label(examples):
    for rows, targets, mask in zip(examples.inputs, examples.targets, examples.mask, strict=True):
        yield [rows[mask & (targets == label), 0] for label in np.unique(targets[mask])]


def test_new_draws_keep_to_the_classes_that_a_task_has():
    varied = source(ways=[2, 5])
    tasks = jax.vmap(lambda i: varied.task_with_new_draws(jax.random.key(1), i, 7))(jnp.arange(9))
    np.testing.assert_array_equal(tasks.query.class_mask, tasks.support.class_mask)
    np.testing.assert_array_equal(tasks.query.mask, tasks.support.class_mask.repeat(7, axis=1))


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"ways": (4, 2)}, "range of ways"),
        ({"shots": (0, 2)}, "range of shots"),
        ({"ways": (2, 3, 4)}, "range of ways"),
        ({"ways": (2, 6)}, "need 6 classes"),
        ({"shots": (1, 3)}, "3 shots and 4 queries"),
    ],
)
def test_a_range_that_cannot_be_drawn_is_refused(shape, words):
    with pytest.raises(InputError, match=words):
        source(**shape).task(0)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", ">f4"])
def test_a_memory_mapped_array_gives_the_same_tasks_and_stays_on_its_disk(tmp_path, dtype):
    np.save(
        tmp_path / "x.npy", inputs := np.arange(len(LABELS) * 6).reshape(-1, 2, 3).astype(dtype)
    )
    mapped, ids = np.load(tmp_path / "x.npy", mmap_mode="r"), jnp.arange(4)
    in_memory = inputs.astype(inputs.dtype.newbyteorder("="))
    expected = source(ways=(2, 4)).replace(inputs=in_memory, codes=in_memory[:, 0]).tasks(ids)
    on_disk = source(ways=(2, 4)).replace(inputs=mapped, codes=mapped[:, 0])
    assert len(jax.tree.leaves(on_disk)) == len(["key", "pool"])
    one_by_one = jax.jit(jax.vmap(TaskSource.task, (None, 0)))
    for found in (on_disk.tasks(ids), one_by_one(on_disk, ids), jax.lax.map(on_disk.task, ids)):
        chex.assert_trees_all_equal(found, expected, strict=True)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
@pytest.mark.parametrize("count", [3, 4])
def test_on_a_mesh_no_device_fetches_rows_for_another(kind, count):
    mesh = jax.make_mesh((2,), ("data",), (kind,))
    rows = jax.device_put(np.arange(2 * count).reshape(-1, 2), jax.NamedSharding(mesh, jax.P()))
    fetch = jax.jit(HostRows(DATASET.inputs).__getitem__)
    np.testing.assert_array_equal(fetch(rows)[..., 0], rows)
    assert "all-" not in fetch.lower(rows).compile().as_text()

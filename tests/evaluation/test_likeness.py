"""A forecast is only for a task like its calibration tasks, and for the fit that they had."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from metalearn import Examples, InputError, calibrate_forecast, data
from metalearn.evaluation import NoForecastError
from metalearn.learners import LogisticRegression

KEY = jax.random.key(0)


@dataclass(frozen=True)
class NearestMean:
    def adapt(self, key, state, support):
        return support.class_means(support.inputs)

    def predict(self, adapted, inputs):
        return -jnp.square(inputs[:, None] - adapted).sum(-1)


@dataclass(frozen=True)
class OwnMean:
    def adapt(self, key, state, support):
        return support.average(support.targets.T)

    def predict(self, adapted, inputs):
        return jnp.broadcast_to(adapted, (len(inputs), 1))


NEAREST_MEAN, OWN_MEAN = NearestMean(), OwnMean()


def source(centres, *, ways=5, shots=4, queries=15, seed=0):
    labels = np.repeat(np.arange(len(centres)), 60)
    noise = np.random.default_rng(seed).normal(size=(len(labels), centres.shape[1]))
    dataset = data.dataset_from_arrays(centres[labels] + noise, labels)
    pool = data.class_pool(dataset)
    return data.TaskSource(KEY, pool, dataset.inputs, ways=ways, shots=shots, queries=queries)


def support_with(sizes, centres, seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    x = centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), centres.shape[1]))
    return Examples(x.astype(np.float32), labels, labels >= 0, num_classes=len(sizes))


CENTRES = 0.45 * np.random.default_rng(0).normal(size=(200, 32))


def test_a_forecast_returns_the_predictor_that_it_is_about():
    sizes, learner = (20, 20, 20, 20, 3), LogisticRegression()
    calibration = calibrate_forecast(KEY, learner, {}, source(CENTRES[:100]), class_sizes=sizes)
    own, plain, bounds = [], [], []
    for task in range(10):
        centres = CENTRES[100 + 5 * task :][:5]
        support, query = support_with(sizes, centres), support_with([200] * 5, centres, 1)
        found = calibration.forecast(support)
        unbalanced = learner.predict(jax.jit(learner.adapt)(KEY, {}, support), query.inputs)
        own.append(np.mean(found.predict(query.inputs).argmax(1) != query.targets))
        plain.append(np.mean(unbalanced.argmax(1) != query.targets))
        bounds.append(found.bound)
    assert np.mean(np.greater(own, bounds)) <= 0.1
    assert np.mean(own) == pytest.approx(calibration.errors.mean(), abs=0.05)
    assert np.mean(plain) > np.mean(own) + 0.01
    later = calibration.forecast(support).predict
    np.testing.assert_allclose(jax.jit(later)(query.inputs), later(query.inputs), atol=1e-4)


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize("sizes", [[2] * 10, [16, 1, 1, 1, 1], [5] * 4, [5] * 5, [4] * 5 + [0]])
def test_other_class_sizes_are_refused(sizes, as_batch):
    tasks = source(CENTRES[:20])
    calibration = calibrate_forecast(
        KEY, NEAREST_MEAN, {}, tasks.tasks(np.arange(4)) if as_batch else tasks
    )
    assert "on " in str(calibration.forecast(support_with([4] * 5, CENTRES)))
    with pytest.raises(InputError, match="Calibrate again"):
        calibration.forecast(support_with(sizes, CENTRES))


@pytest.mark.parametrize("as_batch", [False, True])
def test_too_few_queries_are_refused(as_batch):
    tasks = source(CENTRES[:20], ways=10, queries=1)
    with pytest.raises(NoForecastError, match="5 queries of each class"):
        calibrate_forecast(KEY, NEAREST_MEAN, {}, tasks.tasks(np.arange(4)) if as_batch else tasks)


def test_related_classes_are_covered_only_if_their_groups_are_named():
    random, family = np.random.default_rng(0), np.arange(600) // 15
    centres = random.normal(size=(40, 32))[family] + 0.4 * random.normal(size=(600, 32))
    tasks = source(centres[:300])
    groups = {name: str(family[int(name)]) for name in tasks.pool.class_names}
    errors = []
    for first in range(300, 600, 5):
        support, query = (support_with([n] * 5, centres[first:], first + n) for n in (4, 15))
        logits = NEAREST_MEAN.predict(NEAREST_MEAN.adapt(KEY, {}, support), query.inputs)
        errors.append(np.mean(logits.argmax(1) != query.targets))
    careless, careful = (
        calibrate_forecast(KEY, NEAREST_MEAN, {}, tasks, class_groups=x).forecast(
            support, delta=0.1
        )
        for x in (None, groups)
    )
    assert np.mean(np.greater(errors, careful.bound)) < 0.2
    assert np.mean(np.greater(errors, careless.bound)) > 0.8
    assert "drawn at random" in str(careless)
    assert "from one group" in str(careful)


def drifting_sites(seed, count):
    """[sites, 40] readings that follow an AR(1) process."""
    random, readings = np.random.default_rng(seed), np.zeros((count, 40))
    readings[:, 0] = random.normal(size=count)
    for step in range(1, 40):
        readings[:, step] = 0.95 * readings[:, step - 1] + 0.31 * random.normal(size=count)
    return readings.astype(np.float32)


@pytest.mark.parametrize("names_order", [True, False])
def test_first_rows_are_covered_only_if_the_order_is_named(names_order):
    readings, shuffle = drifting_sites(0, 400), np.random.default_rng(0).permutation(16_000)
    site, time = np.divmod(shuffle, 40)
    targets = readings[site, time][:, None]
    examples = Examples(0 * targets, targets, site >= 0, num_classes=1)
    tasks = data.NaturalTasks.of(KEY, examples, site, shots=6, order=time if names_order else None)
    calibration = calibrate_forecast(KEY, OWN_MEAN, {}, tasks, loss=optax.squared_error)
    found, new = calibration.forecast(tasks.task(0).support), drifting_sites(1, 4000)
    errors = np.square(new[:, 6:] - new[:, :6].mean(1, keepdims=True)).mean(1)
    if names_order:
        np.testing.assert_array_equal(tasks.task(403).support.targets[:, 0], readings[3, :6])
        assert np.mean(errors > found.bound) == pytest.approx(0.05, abs=0.025)
        assert "must be its first rows" in str(found)
    else:
        assert np.mean(errors > found.bound) > 0.2
        assert "must be a random sample" in str(found)

import itertools
from dataclasses import dataclass
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import Examples, InputError, bounds, calibrate_forecast, data
from metalearn.data.tasks.sized_episodes import SizedEpisodes
from metalearn.evaluation import Forecast, check_forecast
from tests.shrunk_mean import ShrunkMean

DELTA, WAYS, SHOTS, QUERIES = 0.1, 2, 3, 40
CALIBRATIONS, NEW_TASKS = 200, 10


@dataclass(frozen=True)
class NearestMean:
    def adapt(self, key, state, support):
        return support.class_means(support.inputs)

    def predict(self, adapted, inputs):
        return -jnp.square(inputs[:, None] - adapted).sum(-1)


LEARNER = NearestMean()


def new_classes(random, count):
    """[classes, examples, 4]. They differ in their spread, so some tasks are far harder."""
    spreads = random.uniform(0.3, 1.8, (count, 1, 1))
    noise = random.normal(size=(count, SHOTS + QUERIES, 4))
    return (random.normal(size=(count, 1, 4)) + spreads * noise).astype(np.float32)


def source_of(classes):
    labels = np.repeat(range(len(classes)), classes.shape[1])
    dataset = data.dataset_from_arrays(classes.reshape(-1, 4), labels)
    pool, shape = data.class_pool(dataset), {"ways": WAYS, "shots": SHOTS, "queries": QUERIES}
    return data.TaskSource(jax.random.key(0), pool, dataset.inputs, **shape)


def new_tasks(random):
    """Supports, and their true errors on queries, worked out in NumPy."""
    x = new_classes(random, NEW_TASKS * WAYS).reshape(NEW_TASKS, WAYS, -1, 4)
    distances = np.square(x[:, :, SHOTS:, None] - x[:, None, None, :, :SHOTS].mean(-2)).sum(-1)
    errors = (distances.argmin(-1) != np.arange(WAYS)[:, None]).mean((1, 2))
    labels = np.tile(np.repeat(range(WAYS), SHOTS), (NEW_TASKS, 1))
    inputs = x[:, :, :SHOTS].reshape(NEW_TASKS, -1, 4)
    return Examples(inputs, labels, labels >= 0, num_classes=WAYS), errors


def exceeded(tasks_of, **how):
    """The share of 2,000 new tasks above their forecast, its standard error, and the mean one."""
    random, shares, forecasts = np.random.RandomState(0), [], []
    for number in range(CALIBRATIONS):
        found = calibrate_forecast(jax.random.key(number), LEARNER, {}, tasks_of(random), **how)
        assert len(found.errors) == 9
        supports, errors = new_tasks(random)
        forecasts.append(found.bounds(supports, delta=DELTA))
        shares.append((errors > forecasts[-1]).mean())
    return np.mean(shares), np.std(shares) / np.sqrt(CALIBRATIONS), np.mean(forecasts)


def independent(random):
    return source_of(new_classes(random, 9 * WAYS + 1))


@pytest.fixture(scope="module")
def fitted_predictor():
    random = np.random.RandomState(1)
    tuning = [source_of(new_classes(random, 100))]
    found = calibrate_forecast(
        jax.random.key(0), LEARNER, {}, independent(random), tuning=tuning, tuning_tasks=400
    )
    return found.error_predictor


def test_new_tasks_exceed_it_as_rarely_as_promised_whatever_the_predictor(fitted_predictor):
    predictors = {"good": fitted_predictor, "bad": lambda supports: -3 * fitted_predictor(supports)}
    found = {name: exceeded(independent, error_predictor=x) for name, x in predictors.items()}
    for share, error, _ in found.values():
        assert DELTA - 3 * error < share < DELTA + 2 * error
    assert found["good"][2] < 0.5 * found["bad"][2]


def test_the_same_check_catches_calibrating_on_overlapping_episodes():
    draw = jax.jit(lambda source: source.tasks(jnp.arange(9)))
    share, error, _ = exceeded(lambda random: draw(source_of(new_classes(random, 3))))
    assert share > DELTA + 5 * error


@pytest.mark.parametrize(("count", "delta"), [(3, 0.25), (4, 0.2), (4, 0.5), (4, 0.1), (9, 0.3)])
def test_coverage_by_enumeration(x64, count, delta):
    """Each of G + 1 exchangeable tasks is as likely to be the new one."""
    errors, guesses = np.random.RandomState(count).uniform(size=(2, count + 1))
    misses = 0
    for new in range(count + 1):
        others = {"errors": np.delete(errors, new), "guesses": np.delete(guesses, new)}
        misses += (
            errors[new] > bounds.task_forecast(**others, guess=guesses[new], delta=delta).total
        )
    assert misses == int(Fraction(str(delta)) * (count + 1))


@pytest.mark.parametrize("count", [1, 19, 28, 48, 92])
def test_the_tasks_needed_are_just_enough(count):
    assert bounds.tasks_needed(delta := 1 / (count + 1)) == count
    assert bounds.task_forecast(errors=np.ones(count), delta=delta).total == 1
    assert bounds.tasks_needed(0.999 * delta) == count + 1


def test_the_formula_has_its_terms_a_gradient_and_checks():
    def forecast(errors):
        return bounds.task_forecast(errors=errors, guesses=[0.1, 0.1, 0.5], guess=0.2, delta=0.25)

    errors = jnp.array([0.0, 0.16, 0.25])
    found = jax.jit(forecast)(errors)
    assert (found.total, found.terms["predicted"]) == pytest.approx((0.25, 0.04))
    np.testing.assert_allclose(jax.grad(lambda x: forecast(x).total)(errors), [0, 1.25, 0], 1e-6)
    with pytest.raises(ValueError, match="one entry for each task"):
        forecast(jnp.ones(2))


def test_a_partition_shares_no_class_and_has_the_sizes_asked_for():
    source, key = source_of(new_classes(np.random.RandomState(0), 10)), jax.random.key(0)
    rows = np.arange(len(source.inputs))[:, None]
    episodes = SizedEpisodes.of(key, source.pool.members, rows, None, sizes=(1, 4, 2), queries=5)
    tasks = jax.device_get(episodes.tasks(np.arange(episodes.count)))
    assert (tasks.support.targets == [0, 1, 1, 1, 1, 2, 2]).all()
    used = np.concatenate([tasks.support.inputs, tasks.query.inputs], 1)[..., 0]
    labels = np.concatenate([tasks.support.targets, tasks.query.targets], 1)
    assert len(np.unique(used)) == 3 * (7 + 15)
    pairs = {
        (x // (SHOTS + QUERIES), i, y)
        for i in range(3)
        for x, y in zip(used[i], labels[i], strict=True)
    }
    assert len(pairs) == len({pair[0] for pair in pairs}) == 9


def test_too_few_tasks_give_the_confidence_that_they_allow_and_a_tie_is_covered():
    random = np.random.RandomState(0)
    found = calibrate_forecast(jax.random.key(0), LEARNER, {}, independent(random))
    support = jax.tree.map(lambda leaf: leaf[0], new_tasks(random)[0])
    forecast = found.forecast(support, delta=0.01)
    assert (forecast.delta, forecast.num_tasks, forecast.tasks_needed) == (0.1, 9, 99)
    assert 0 <= forecast.bound - round(80 * found.errors.max()) / 80 < 1e-5
    assert "needs 99" in str(forecast)
    with pytest.raises(InputError, match="supports of 6 examples"):
        found.forecast(support.take(np.array([0, 5])))
    with pytest.raises(InputError, match="2 classes or more"):
        calibrate_forecast(jax.random.key(0), LEARNER, {}, source_of(new_classes(random, 1)))


def test_an_unbounded_loss_is_forecast():
    tasks = data.LinearTasks(jnp.zeros(2), spread=30.0).sample(jax.random.key(0), jnp.arange(19))
    found = calibrate_forecast(
        jax.random.key(0), ShrunkMean(0.5), 0.0, tasks, loss=optax.squared_error
    )
    guesses = 0.5 * tasks.support.targets.mean(1, keepdims=True)
    worst = np.square(tasks.query.targets - guesses).mean((1, 2)).max()
    support = jax.tree.map(lambda leaf: leaf[0], tasks.support)
    assert found.forecast(support).bound == pytest.approx(worst, 1e-4)


def test_the_check_is_leave_one_out_and_warns_only_on_evidence():
    x, y = np.random.RandomState(0).normal(size=(13, 4)).astype(np.float32), np.arange(13) // 6
    support = metalearn.Examples(x, y, y >= 0, num_classes=3)
    wrong = []
    for row in range(12):  # The last class has one example, which is never left out.
        means = [x[(y == label) & (np.arange(13) != row)].mean(0) for label in range(3)]
        wrong.append(np.square(x[row] - means).sum(1).argmin() != y[row])
    for bound, size in itertools.product((0.05, 0.6), (13, 1)):
        forecast = Forecast(bound=bound, delta=0.1, num_tasks=9, tasks_needed=9)
        some = support.replace(mask=(np.arange(13) % 6 < size))
        found = check_forecast(jax.random.key(0), LEARNER, {}, some, forecast)
        wanted = (pytest.approx(np.mean(wrong)), bound < 0.1) if size > 1 else (None, False)
        assert found == wanted

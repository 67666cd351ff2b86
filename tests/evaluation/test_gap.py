from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import metalearn
from metalearn import bounds
from metalearn.data import (
    BernoulliTasks,
    Dataset,
    LinearTasks,
    LogisticTasks,
    SinusoidTasks,
    TaskSource,
    class_pool,
)
from metalearn.evaluation import gap_bounds, measure_gap, zero_one_loss
from metalearn.learners import InnerLoop
from tests.helpers import NormalisedTrunk, cluster_tasks
from tests.shrunk_mean import ShrunkMean

KEY = jax.random.key(0)
MEANS, CHANCES = [0.1, 0.5, 0.9], [0.5, 0.2, 0.3]


@pytest.mark.parametrize("joint", [False, True], ids=["separate", "joint"])
def test_simulated_bernoulli_gaps_match_the_corrected_closed_forms(joint):
    environment = BernoulliTasks(np.array(MEANS), np.array(CHANCES), num_support=3, num_query=2)
    found = measure_gap(
        KEY,
        ShrunkMean(0.5),
        environment,
        loss=optax.squared_error,
        num_tasks=4,
        steps=1,
        runs=20_000,
        joint=joint,
        scored_tasks=10,
    )
    exact = bounds.bernoulli_analysis(
        task_means=MEANS,
        task_probabilities=CHANCES,
        alpha=0.5,
        num_tasks=4,
        num_support=3,
        num_query=None if joint else 2,
    )
    for (value, error), expected in zip(
        (found.train, found.test, found.gap),
        (exact.train_loss, exact.test_loss, exact.gap),
        strict=True,
    ):
        assert abs(value - expected) < 3.5 * error < 0.004
    if not joint:
        # Equation 40 as printed has 1 + α² where (1 − α)² belongs.
        printed = exact.gap + 2 * (1.25 - 0.25) * np.cov(MEANS, aweights=CHANCES, ddof=0) / 4
        assert abs(found.gap.value - printed) > 20 * found.gap.standard_error


def bounded_loss(outputs, targets):
    return jnp.minimum(jnp.square(outputs - targets), 1)


def measured(learner, runs=50, key=KEY, **options):
    environment = LinearTasks(np.array([0.5, -0.5]), spread=0.3, num_support=5)
    sizes = {"num_tasks": 6, "task_batch": 3, "steps": 10, "runs": runs}
    found = measure_gap(key, learner, environment, loss=bounded_loss, **sizes, **options)
    return found, gap_bounds(
        learner, found.state, found.example_tasks, num_tasks=6, history=found.history
    )


NOISY = {"loss": optax.l2_loss, "head_bias": False, "step_size": 0.5, "noise_std": 1.0}


@pytest.mark.slow
def test_estimates_average_over_runs_before_the_logarithm_and_give_standard_errors():
    learner = metalearn.noisy_maml(None, optax.sgd(0.2), clip_norm=1.0, **NOISY)
    found, estimates = measured(learner, runs=400)

    def estimate(second_moments):
        return np.sqrt(np.log1p(0.25 * np.float64(second_moments).mean(0) / 2).sum() / 12)

    history = found.history["second_moment"]
    resampled = [
        estimate(history[rows]) for rows in np.random.RandomState(0).randint(400, size=(1000, 400))
    ]
    assert estimates["second_moment"].value == pytest.approx(estimate(history), rel=1e-9)
    assert estimates["second_moment"].standard_error == pytest.approx(np.std(resampled), rel=0.1)
    assert estimates["lemma_4"].value == pytest.approx(
        np.sqrt(10 * np.log1p(0.25 / 2) / 12), rel=1e-9
    )
    assert [bound.kind for bound in estimates.values()] == ["bound"] * 2 + ["estimate"] * 2
    assert all(abs(found.gap.value) < bound.value for bound in estimates.values())

    # The state's sums are the same estimate, from the first run alone.
    alone = gap_bounds(learner, found.state, found.example_tasks, num_tasks=6)["second_moment"]
    assert (alone.value, alone.standard_error) == (
        pytest.approx(estimate(history[:1]), rel=1e-5),
        None,
    )


@pytest.mark.slow
def test_noisy_reptile_includes_the_within_task_term_in_every_bound():
    inner = InnerLoop(step_size=0.2, steps=3, clip_norm=1.0, noise_std=0.3)
    learner = metalearn.noisy_reptile(None, optax.sgd(0.2), inner=inner, **NOISY)
    found, estimates = measured(learner)
    expected = bounds.noisy_reptile_bound(
        inner_clip_norm=1,
        inner_step_sizes=[0.2] * 3,
        inner_noise_stds=0.3,
        step_sizes=0.5,
        noise_stds=1,
        repeats=10,
        dim=2,
        num_tasks=6,
        num_samples=5,
        variance=0.25,
        task_variance=0.25,
    )
    assert found.example_tasks.query is None
    assert (
        abs(found.gap.value)
        < estimates["lemma_4"].value
        == pytest.approx(float(expected.total), rel=1e-5)
    )
    for bound in estimates.values():
        assert bound.terms["within_task"] == pytest.approx(
            float(expected.terms["within_task"]), rel=1e-5
        )

    # The drift has no known length under another inner optimiser.
    other = metalearn.noisy_reptile(
        None, optax.sgd(0.2), inner=replace(inner, optimizer=optax.sgd(9.0)), **NOISY
    )
    assert (
        gap_bounds(other, found.state, found.example_tasks, num_tasks=6)["lemma_4"].value == np.inf
    )


@pytest.mark.parametrize(
    ("model", "noise"), [(None, 0.0), (NormalisedTrunk(), 1.0)], ids=["no noise", "statistics"]
)
def test_joint_sets_are_unbounded_if_the_support_reaches_a_prediction_without_noise(model, noise):
    inner = InnerLoop(clip_norm=1.0, noise_std=noise)
    learner, tasks = (
        metalearn.noisy_maml(model, optax.sgd(0.1), inner=inner, noise_std=1.0, clip_norm=1.0),
        cluster_tasks(),
    )
    state = learner.init(KEY, tasks)
    assert gap_bounds(learner, state, tasks, num_tasks=4)["lemma_4"].value == 0
    assert (
        gap_bounds(learner, state, tasks.replace(query=None), num_tasks=4)["lemma_4"].value
        == np.inf
    )


def test_a_state_that_had_less_noise_gets_no_bound():
    plain, tasks = metalearn.fomaml(None, optax.sgd(0.1)), cluster_tasks()
    warm_up, later = (
        metalearn.noisy(plain, noise_std=noise, clip_norm=1.0) for noise in (0.5, 1.0)
    )
    state, _ = jax.jit(warm_up.step)(KEY, warm_up.init(KEY, tasks), tasks)
    with pytest.raises(metalearn.InputError, match="less noise"):
        gap_bounds(later, state, tasks, num_tasks=4)


@pytest.mark.slow
def test_joint_sets_from_a_pool_are_tested_on_each_class_as_a_whole():
    """Every image is orthogonal to the others, so only a repeat of the support beats a guess."""
    dataset = Dataset("one-hot", np.eye(8, dtype=np.float32), np.arange(8) // 4, ("a", "b"))
    source = TaskSource(KEY, class_pool(dataset), dataset.inputs, ways=2, shots=1)
    learner = metalearn.reptile(None, optax.sgd(0.0), head_bias=False)
    sizes = {"loss": zero_one_loss, "num_tasks": 2, "steps": 1, "runs": 50}
    found = measure_gap(KEY, learner, source, **sizes)
    assert (found.train.value, found.test.value) == pytest.approx((0, 3 / 4 / 2), abs=0.01)
    with pytest.raises(metalearn.InputError, match="have queries"):
        measure_gap(KEY, replace(learner, joint=False), source, **sizes)


def test_bounds_need_a_noisy_learner_and_a_fixed_set():
    plain, tasks = metalearn.maml(None, optax.sgd(0.1)), cluster_tasks()
    with pytest.raises(metalearn.InputError, match=r"metalearn\.noisy"):
        gap_bounds(plain, None, tasks, num_tasks=4)
    with pytest.raises(metalearn.InputError, match="fixed set"):
        gap_bounds(metalearn.noisy(plain, noise_std=1.0), None, tasks, num_tasks=0)


@pytest.mark.slow
def test_a_pac_bayes_learners_gap_can_be_measured_too():
    learner = metalearn.ml_a(None, optax.adam(0.05), num_tasks=3, loss=optax.l2_loss)
    found = measure_gap(
        KEY,
        learner,
        LinearTasks(np.ones(4), num_support=4),
        loss=optax.l2_loss,
        num_tasks=3,
        steps=20,
        runs=20,
        joint=True,
        scored_tasks=5,
    )
    assert found.gap.value > 3 * found.gap.standard_error


def test_the_zero_one_loss_gives_ties_to_the_first_class_and_fails_nan():
    logits = jnp.array([[1.0, 0.0], [1.0, 0.0], [0.0, 0.0], [np.nan, 0.0]])
    assert zero_one_loss(logits, jnp.array([0, 1, 0, 0])).tolist() == [0, 1, 0, 1]
    assert np.isnan(zero_one_loss(logits, jnp.array([2, -1, 2, -1]))).all()


def test_the_environments_follow_their_laws():
    def support(environment):
        examples = jax.device_get(environment.sample(KEY, np.arange(2000)).support)
        return examples.inputs, examples.targets[..., 0]

    inputs, targets = support(LogisticTasks(np.array([[1.0, -0.5]])))
    assert inputs.mean() == pytest.approx(0.4, abs=0.01)
    assert targets[(inputs == [1, 0]).all(-1)].mean() == pytest.approx(expit(1), abs=0.02)

    inputs, targets = support(LinearTasks(np.array([2.0, -1.0]), spread=0.5, noise_std=0.0))
    weights = (np.linalg.pinv(inputs) @ targets[..., None])[..., 0]
    np.testing.assert_allclose([weights.mean(0), weights.std(0)], [[2, -1], [0.5, 0.5]], atol=0.04)

    inputs, targets = support(SinusoidTasks())
    basis = np.concatenate([np.sin(inputs), np.cos(inputs)], axis=-1)
    parts = (np.linalg.pinv(basis) @ targets[..., None])[..., 0]
    amplitudes = np.linalg.norm(parts, axis=1)
    assert (amplitudes.min(), amplitudes.max(), parts[:, 1].min()) == pytest.approx(
        (0.1, 5, 0), abs=0.02
    )


def test_only_the_tasks_that_training_visits_are_counted_and_scored():
    class Memoriser:
        """Errs on every task but those whose first input it has been trained on."""

        def init(self, key, tasks, trunk_params):
            return jnp.full((3, 2), jnp.inf)

        def step(self, key, seen, tasks):
            return jnp.roll(seen, 1, 0).at[0].set(tasks.support.inputs[:, 0, 0]), {}

        def adapt(self, key, seen, support):
            return (seen != support.inputs[0, 0]).all()

        def predict(self, is_new, inputs):
            return jnp.full((len(inputs), 1), is_new, float)

    sizes = {"num_tasks": 50, "task_batch": 2, "steps": 3, "runs": 2}
    found = measure_gap(KEY, Memoriser(), SinusoidTasks(), loss=lambda y, t: y + 0 * t, **sizes)
    assert (found.num_tasks, found.train.value, found.test.value) == (6, 0, 1)

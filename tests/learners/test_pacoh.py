import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import metalearn
from metalearn import Examples, InputError, Task
from metalearn.models import gaussian_process as process
from tests.helpers import pick

KEY = jax.random.key(0)


def random_examples(seed, *shape):
    random = np.random.RandomState(seed)
    inputs, targets = random.normal(size=(*shape, 2)), random.normal(size=(*shape, 1))
    return Examples(inputs, targets, np.ones(shape, bool), num_classes=1)


def scattered(learner, examples, seed):
    """A state whose particles are far from the start, so that every term matters."""
    state = learner.init(KEY, Task(np.arange(1), jax.tree.map(lambda x: x[None], examples)))
    random = np.random.RandomState(seed)
    particles = jax.tree.map(lambda x: x + 0.5 * random.normal(size=x.shape), state.particles)
    return state._replace(particles=particles)


def in_scikit_learn(prior, examples, inputs):
    """Its linear kernel has one variance, so the inputs are scaled by each weight's own."""
    own = {name.removeprefix("log_"): np.exp(value) for name, value in prior.items()}
    *scales, intercept = np.sqrt(own["weight_variances"])
    lengths = own["lengths"] * scales
    kernel = (
        kernels.DotProduct(intercept)
        + float(own["smooth_variance"]) * kernels.RBF(lengths)
        + float(own["rough_variance"]) * kernels.Matern(lengths * own["rough_length"], nu=0.5)
        + kernels.WhiteKernel(own["noise_variance"])
    )
    *slopes, level = np.asarray(prior["weights"])
    residuals = examples.targets[:, 0] - examples.inputs @ slopes - level
    model = GaussianProcessRegressor(kernel, optimizer=None)
    means, stds = model.fit(examples.inputs * scales, residuals).predict(inputs * scales, True)
    return model.log_marginal_likelihood_value_, means + inputs @ slopes + level, stds


@pytest.mark.parametrize("seed", range(3))
def test_the_marginal_likelihood_and_the_predictions_are_scikit_learns(seed, x64):
    learner = metalearn.pacoh(optax.sgd(0.1), num_tasks=1, particles=2, mean_width=0)
    examples, inputs = random_examples(seed, 9), random_examples(seed + 9, 4).inputs
    state = scattered(learner, examples, seed)
    theirs = [in_scikit_learn(pick(state.particles, x), examples, inputs) for x in range(2)]
    log_z, means, stds = map(np.array, zip(*theirs, strict=True))

    @jax.jit
    def ours(state, examples):
        adapted = learner.adapt(KEY, state, examples)
        outputs = learner.predict(adapted, inputs), learner.predict_spread(adapted, inputs)
        return learner.log_marginal_likelihood(state, examples), *(x[:, 0] for x in outputs)

    mixture_std = np.sqrt(np.mean(stds**2 + means**2, 0) - means.mean(0) ** 2)
    chex.assert_trees_all_close(
        ours(state, examples), (log_z, means.mean(0), mixture_std), rtol=1e-7
    )


def test_the_written_out_gradient_is_that_of_finite_differences(x64):
    learner = metalearn.pacoh(optax.sgd(0.1), num_tasks=1, mean_width=2, kernel_width=2)
    examples = random_examples(0, 7).replace(mask=np.arange(7) != 2).zero_padding()
    point, unflatten = ravel_pytree(pick(scattered(learner, examples, 1).particles, 0))

    def log_z(point):
        return process.log_marginal_likelihood(unflatten(point), examples)

    ahead, behind = (
        jax.jit(jax.vmap(log_z))(point + step * np.eye(len(point))) for step in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(jax.jit(jax.grad(log_z))(point), (ahead - behind) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("temperature", [1.0, 0.1])
def test_the_particles_recover_a_gaussian_hyper_posterior(temperature):
    """With the kernel held fixed, ln Z is quadratic in the weights of the mean."""
    frozen = process.hyperprior_mean(2, 0, 0)
    labels = {name: name == "weights" for name in frozen}
    adam = optax.adam(optax.cosine_decay_schedule(0.1, 400))
    optimizer = optax.partition({True: adam, False: optax.set_to_zero()}, labels)
    learner = metalearn.pacoh(
        optimizer, num_tasks=3, particles=80, mean_width=0, temperature=temperature
    )
    sizes = np.array([2, 5, 4])
    support = random_examples(0, 3, 5).replace(mask=np.arange(5) < sizes[:, None])
    support = support.replace(targets=support.targets + 2 * support.inputs[..., :1])
    tasks = Task(np.arange(3), support)

    @jax.jit
    def trained():
        state = learner.init(KEY, tasks)
        same = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (80, *leaf.shape)), frozen)
        state = state._replace(particles=same | {"weights": state.particles["weights"]})
        return jax.lax.scan(lambda state, _: learner.step(KEY, state, tasks), state, length=400)[0]

    precision, pull = np.eye(3) / 3**2, np.zeros(3)
    for inputs, targets, size in zip(support.inputs, support.targets, sizes, strict=True):
        x, y = inputs[:size], targets[:size, 0]
        distances = np.linalg.norm(x[:, None] - x, axis=-1) / np.sqrt(2)
        shapes = x @ x.T / 2 + 1 + np.exp(-(distances**2) / 2) + np.exp(-distances) + np.eye(size)
        design = np.column_stack([x, np.ones(size)])
        precision += temperature * design.T @ np.linalg.solve(0.1 * shapes, design)
        pull += temperature * design.T @ np.linalg.solve(0.1 * shapes, y)
    offsets = trained().particles["weights"] - np.linalg.solve(precision, pull)
    whitened = offsets @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(whitened.mean(0), 0, atol=0.05)
    # A finite number of particles is known to be somewhat too close together.
    np.testing.assert_allclose(np.cov(whitened.T), 0.85 * np.eye(3), atol=0.15)


def test_without_its_two_kernels_a_prior_is_the_mixed_model(x64):
    examples, variances = random_examples(0, 6), np.array([0.3, 2.0, 0.7])
    prior = process.hyperprior_mean(2, 0, 0) | {
        "weights": np.array([1.0, -2.0, 0.5]),
        "log_weight_variances": np.log(variances),
        **dict.fromkeys(["log_smooth_variance", "log_rough_variance"], -50.0),
    }
    design = np.column_stack([examples.inputs, np.ones(6)])
    covariance = design * variances @ design.T + 0.1 * np.eye(6)
    expected = multivariate_normal(design @ prior["weights"], covariance).logpdf(examples.targets.T)
    assert jax.jit(process.log_marginal_likelihood)(prior, examples) == pytest.approx(expected)


def test_classes_and_tasks_that_are_too_large_are_refused():
    learner, examples = metalearn.pacoh(optax.sgd(0.1), num_tasks=1), random_examples(0, 1, 2001)
    with pytest.raises(InputError, match="at most 2,000 examples"):
        learner.adapt(KEY, None, pick(examples, 0))
    with pytest.raises(ValueError, match="one real target"):
        learner.init(KEY, Task(np.arange(1), examples.replace(targets=np.zeros((1, 2001), int))))

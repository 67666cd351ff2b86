import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import brentq

from metalearn import bounds


def bound(losses, delta=0.05):
    return bounds.bounded_mean(losses=losses, delta=delta).total


def by_scipy(losses, delta=0.05):
    stakes = np.array([0.1, 0.25, 0.5, 0.75, 0.95])[:, None]

    def surplus(p):
        return np.prod(1 + stakes * (p - losses) / (1 - p), axis=1).mean() - 1 / delta

    return brentq(surplus, losses.mean(), 0.99, xtol=1e-14)


def test_it_is_the_root_of_the_evidence_and_has_its_gradient():
    losses = np.random.default_rng(0).beta(1, 4, 20)
    with jax.enable_x64(True):
        value, gradient = jax.jit(jax.value_and_grad(bound))(losses)
    assert value == pytest.approx(by_scipy(losses), abs=1e-10)
    step = 1e-6 * np.eye(20)[3]
    slope = (by_scipy(losses + step) - by_scipy(losses - step)) / 2e-6
    assert gradient[3] == pytest.approx(slope, rel=1e-4)


def test_it_holds_by_enumeration_for_unlike_losses():
    outcomes = np.array(list(itertools.product([0, 0.3, 1], repeat=7)))
    found = np.asarray(jax.jit(jax.vmap(lambda x: bound(x, 0.3)))(outcomes))
    assert found[-1] == 1
    random, places, rates = np.random.default_rng(0), np.searchsorted([0, 0.3, 1], outcomes), []
    for _ in range(300):
        chances = random.dirichlet(random.uniform(0.1, 3, 3), 7)
        fails = found < (chances @ [0, 0.3, 1]).mean()
        rates.append(chances[np.arange(7), places].prod(1) @ fails)
    assert 0.03 < max(rates) <= 0.3


def test_it_beats_the_kl_bound_on_losses_that_vary_little():
    losses = np.random.default_rng(0).binomial(10, 0.2, 50) / 10
    kl = bounds.heldout_tasks(error=losses.mean(), num_tasks=50, delta=0.05).total
    assert losses.mean() < bound(losses) < kl - 0.07

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

from metalearn import Examples
from metalearn.learners import optimizers
from metalearn.learners.head_loss import head_loss

CROSS_ENTROPY = optax.softmax_cross_entropy_with_integer_labels


@pytest.mark.parametrize("reused", [False, True])
def test_the_layout_by_class_gives_the_plain_loss_and_its_derivatives(reused, x64):
    random = np.random.default_rng(0)
    features, head = random.normal(size=(9, 4)), random.normal(size=(3, 5))
    targets, mask = np.array([0, 0, 0, 1, 1, 2, 2, 2, 0]), np.arange(9) < 7
    examples = Examples(features, targets, mask, num_classes=3, balanced=True)

    def loss_by(loss):
        return lambda head, features: head_loss(loss, features, examples, reused=reused)(head)

    fast, plain = loss_by(CROSS_ENTROPY), loss_by(lambda *pair: CROSS_ENTROPY(*pair))
    losses = -log_softmax(features @ head[:, :-1].T + head[:, -1], axis=1)[np.arange(9), targets]
    by_class = [losses[mask & (targets == label)].mean() for label in range(3)]
    assert fast(head, features) == pytest.approx(np.mean(by_class))
    found, wanted = (jax.jit(jax.hessian(f, (0, 1)))(head, features) for f in (fast, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), found, wanted)


@pytest.mark.parametrize("steps", [0, 7, 12])
def test_drawing_for_many_steps_at_once_changes_no_draw(steps, monkeypatch):
    monkeypatch.setattr(optimizers, "_DRAWS_AT_A_TIME", 10)
    keys, expected = jax.random.split(jax.random.key(0), steps), np.ones(2)

    def draw(key):
        return jax.random.normal(key, (2,))

    for key in keys:
        expected -= 0.1 * (expected - draw(key))
    found = optimizers.minimise_with_draws(
        lambda x, drawn: jnp.square(x - drawn).sum() / 2, optax.sgd(0.1), jnp.ones(2), draw, keys
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)

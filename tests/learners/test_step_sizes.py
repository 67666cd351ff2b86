"""Meta-SGD: MAML with a learned step size for each weight."""

import jax
import numpy as np
import optax
import pytest

import metalearn
from metalearn import Examples, Task
from metalearn.learners import InnerLoop

KEY = jax.random.key(0)
INNER = InnerLoop(step_size=0.1, steps=1, learn_step_sizes=True)


def test_a_step_moves_the_weights_and_their_step_sizes_as_the_closed_form_does():
    random = np.random.RandomState(0)
    (x, u), (y, v) = random.normal(size=(2, 1, 5, 3)), random.normal(size=(2, 1, 5, 1))
    parts = (Examples(a, b, np.ones((1, 5), bool), num_classes=1) for a, b in ((x, y), (u, v)))
    tasks = Task(np.arange(1), *parts)
    learner = metalearn.maml(
        None, optax.sgd(1.0), inner=INNER, loss=optax.squared_error, head_bias=False
    )
    state = learner.init(KEY, tasks)
    np.testing.assert_array_equal(state.weights["step_factors"]["head"], np.ones((1, 3)))
    start, factors = random.normal(size=(2, 3))
    weights = {"trunk": {}, "head": start[None]}
    state = state._replace(weights=weights | {"step_factors": weights | {"head": factors[None]}})
    stepped = jax.jit(learner.step)(KEY, state, tasks)[0].weights

    x, y, u, v = x[0], y[0, :, 0], u[0], v[0, :, 0]
    inner = 2 * x.T @ (x @ start - y) / 5
    outer = 2 * u.T @ (u @ (start - 0.1 * factors * inner) - v) / 5
    through = outer - 0.1 * 2 * x.T @ x @ (factors * outer) / 5
    np.testing.assert_allclose(stepped["head"][0], start - through, rtol=1e-4)
    learned = stepped["step_factors"]["head"][0]
    np.testing.assert_allclose(learned, factors + 0.1 * inner * outer, rtol=1e-4)


@pytest.mark.parametrize("factory", [metalearn.fomaml, metalearn.reptile])
def test_a_first_order_method_refuses_to_learn_step_sizes(factory):
    with pytest.raises(ValueError, match="can't learn step sizes"):
        factory(None, optax.sgd(1.0), inner=INNER)

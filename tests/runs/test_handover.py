"""A classifier's own description of a network predicts as the run's learner does."""

import jax
import numpy as np
import pytest

from metalearn.classifiers.network import BuiltIn, FromRun, Network
from metalearn.encoders import ImageEncoder
from metalearn.runs.components import Components, build_learner
from metalearn.runs.handover import _standing_alone
from metalearn.runs.methods import METHODS
from metalearn.runs.trunks import TRUNKS
from tests.helpers import plan_for, stripes
from tests.models.own_trunks import Stock

IMAGES = stripes(2, 2).reshape(4, 16, 16, 1)
CASES = [
    *({"method": name} for name in METHODS if name != "pacoh"),
    {"method": "pacoh", "target_column": "price", "task_column": "site", "adapt_trunk": False},
    *({"method": "scratch", "trunk": name} for name in TRUNKS),
    {"method": "scratch", "metric": True},
    {"method": "ml-a", "trunk": "conv4", "adapt_trunk": True, "transductive": True},
    {"method": "proto", "adapt_trunk": False},
    {"method": "biased-regularisation", "target_column": "price", "task_column": "site"},
]


def random_network(settings):
    plan = plan_for({"trunk": "mlp", "filters": 2, "ways": 2} | settings)
    shapes, learner = Components.shapes(plan, ImageEncoder.like(IMAGES)), build_learner(plan)
    support = shapes.example_shapes(ways=plan.shape("test").ways, count=6)
    support = support.replace(balanced=plan.problem_type.is_balanced)
    adapted = jax.eval_shape(learner.adapt, jax.random.key(0), shapes.state_shapes(), support)
    random = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda leaf: random.uniform(0.1, 1.9, leaf.shape).astype(leaf.dtype),
        {"frozen": shapes.encoder.trunk, "adapted": adapted},
    )
    description = FromRun(settings=settings, own={}, balanced=True)
    return Network(_standing_alone(description, learner, weights["frozen"]), learner, weights)


def outputs(network):
    def predict(weights):
        inputs = IMAGES if weights["frozen"] is None else weights["frozen"](IMAGES)
        return network.learner.predict(weights["adapted"], inputs)

    return jax.jit(predict)(network.weights)


@pytest.mark.parametrize("settings", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_every_built_in_network_stands_alone(settings):
    network = random_network(settings)
    alone = network.as_opened(ways=2)
    assert isinstance(alone.description, BuiltIn)
    expected = outputs(network)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(outputs(alone), expected)


def test_a_network_with_no_description_keeps_its_runs_settings():
    network = random_network({"method": "scratch", "trunk": Stock()})
    assert isinstance(network.description, FromRun)

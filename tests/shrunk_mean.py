"""The learner of Jose and Simeone's Bernoulli example, whose gap is known in closed form."""

from dataclasses import dataclass

import jax.numpy as jnp


@dataclass(frozen=True)
class ShrunkMean:
    """Predicts α·(the support's mean) + (1 − α)·U. One step on all tasks gives the best U."""

    alpha: float

    def init(self, key, example_tasks, trunk_params=None):
        return jnp.zeros(())

    def step(self, key, state, tasks):
        scored = tasks.support if tasks.query is None else tasks.query
        return (_mean(scored) - self.alpha * _mean(tasks.support)).mean() / (1 - self.alpha), {}

    def adapt(self, key, state, support):
        return self.alpha * _mean(support) + (1 - self.alpha) * state

    def predict(self, adapted, inputs):
        return jnp.full((len(inputs), 1), adapted)


def _mean(examples):
    return examples.average(examples.targets.reshape(examples.mask.shape))

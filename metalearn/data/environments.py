"""Synthetic task environments. All give real targets of shape [examples, 1]."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn.tasks import Examples, Task


class Environment(Protocol):
    """A distribution of tasks, as a pytree. A `TaskSource` is one too."""

    def sample(self, key: Array, ids: Array) -> Task:
        """Independent tasks with queries. Each depends on the key and its own id alone."""


class _Synthetic(struct.PyTreeNode):
    """Draws `num_support` + `num_query` independent examples of each task."""

    num_support: int = struct.field(pytree_node=False, kw_only=True, default=10)
    num_query: int = struct.field(pytree_node=False, kw_only=True, default=10)

    def sample(self, key: Array, ids: Array) -> Task:
        """Independent tasks with queries. Each depends on the key and its own id alone."""
        count = self.num_support + self.num_query

        def sample_one(task_id: Array) -> Task:
            task_key, input_key, target_key = jax.random.split(jax.random.fold_in(key, task_id), 3)
            inputs, targets = self._draw(task_key, input_key, target_key, count)
            examples = Examples(
                inputs, targets[:, None].astype(float), jnp.ones(count, bool), num_classes=1
            )
            rows = jnp.arange(count)
            return Task(
                task_id,
                examples.take(rows[: self.num_support]),
                examples.take(rows[self.num_support :]),
            )

        return jax.vmap(sample_one)(jnp.asarray(ids))

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        raise NotImplementedError


class BernoulliTasks(_Synthetic):
    """Coins with one of these `means`, equally likely unless `probabilities` are given.

    The inputs are zeros. `bounds.bernoulli_analysis` has this environment's exact informations.
    """

    means: Array
    probabilities: Array | None = None

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        chances = None if self.probabilities is None else jnp.asarray(self.probabilities)
        mean = jax.random.choice(task_key, jnp.asarray(self.means, float), p=chances)
        return jnp.zeros((count, 1)), jax.random.bernoulli(target_key, mean, (count,))


class LogisticTasks(_Synthetic):
    """Jose and Simeone's Section 5.2: y is 1 with chance sigmoid(μ·x), for one of the `vectors` μ.

    Each entry of x is 1 with chance `input_mean`, and otherwise 0.
    """

    vectors: Array
    input_mean: float = 0.4

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        vector = jax.random.choice(task_key, jnp.asarray(self.vectors))
        inputs = jax.random.bernoulli(input_key, self.input_mean, (count, len(vector))).astype(
            float
        )
        return inputs, jax.random.bernoulli(target_key, jax.nn.sigmoid(inputs @ vector))


class LinearTasks(_Synthetic):
    """y = w·x + N(0, `noise_std`²), with standard normal x and w ~ N(`mean`, `spread`²·I)."""

    mean: Array
    spread: float = 1.0
    noise_std: float = 0.1

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        mean = jnp.asarray(self.mean, float)
        weights = mean + self.spread * jax.random.normal(task_key, mean.shape)
        inputs = jax.random.normal(input_key, (count, len(mean)))
        return inputs, inputs @ weights + self.noise_std * jax.random.normal(target_key, (count,))


class SinusoidTasks(_Synthetic):
    """y = a·sin(x + φ), with a, φ and x uniform on [0.1, 5], [0, π] and [−5, 5]."""

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        amplitude = jax.random.uniform(task_key, minval=0.1, maxval=5)
        phase = jax.random.uniform(target_key, maxval=jnp.pi)
        inputs = jax.random.uniform(input_key, (count, 1), minval=-5, maxval=5)
        return inputs, amplitude * jnp.sin(inputs[:, 0] + phase)

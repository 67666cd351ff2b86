"""Synthetic environments: tasks from a formula, or from rearranging one set of images."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn.tasks import Examples, Task


class Environment(Protocol):
    """A distribution of tasks, as a pytree. A `TaskSource` is one too."""

    def sample(self, key: Array, ids: Array) -> Task:
        """A batch of independent tasks with queries. Each depends on the key and its id alone."""


class _Synthetic(struct.PyTreeNode):
    """Draws `num_support` + `num_query` independent examples, with targets `[examples, 1]`."""

    num_support: int = struct.field(pytree_node=False, kw_only=True, default=10)
    num_query: int = struct.field(pytree_node=False, kw_only=True, default=10)

    def sample(self, key: Array, ids: Array) -> Task:
        """A batch of tasks, of `num_support` examples and `num_query` queries each."""
        count = self.num_support + self.num_query

        def sample_one(task_id: Array) -> Task:
            task_key, input_key, target_key = jax.random.split(jax.random.fold_in(key, task_id), 3)
            inputs, targets = self._draw(task_key, input_key, target_key, count)
            examples = Examples(
                inputs, targets[:, None].astype(float), jnp.ones(count, bool), num_classes=1
            )
            rows = jnp.arange(count)
            support, query = rows[: self.num_support], rows[self.num_support :]
            return Task(task_id, examples.take(support), examples.take(query))

        return jax.vmap(sample_one)(jnp.asarray(ids))

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        raise NotImplementedError


class BernoulliTasks(_Synthetic):
    """Tasks that are coins: each target is a toss, and the inputs are zeros.

    `bounds.bernoulli_analysis` has this environment's exact informations.

    Attributes:
        means: Each coin's chance of a one.
        probabilities: The chance of drawing each coin. By default they are equally likely.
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
    """Tasks in which y is 1 with chance sigmoid(μ·x), and otherwise 0.

    They are from Section 5.2 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*.

    Attributes:
        vectors: `[kinds of task, features]`. Each task draws one row as its μ.
        input_mean: The chance that an entry of x is 1. The others are 0.
    """

    vectors: Array
    input_mean: float = 0.4

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        vector = jax.random.choice(task_key, jnp.asarray(self.vectors))
        bits = jax.random.bernoulli(input_key, self.input_mean, (count, len(vector)))
        inputs = bits.astype(float)
        return inputs, jax.random.bernoulli(target_key, jax.nn.sigmoid(inputs @ vector))


class LinearTasks(_Synthetic):
    """Regression tasks with y = w·x + noise, for standard normal x. Each task draws its own w.

    Attributes:
        mean: `[features]`, the mean of w.
        spread: The standard deviation of each entry of w, across tasks.
        noise_std: The standard deviation of the Gaussian noise on y.
    """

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
    """Regression tasks with y = a·sin(x + φ). Each task draws its own a and φ.

    a, φ and x are uniform on [0.1, 5], [0, π] and [−5, 5].
    """

    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        amplitude = jax.random.uniform(task_key, minval=0.1, maxval=5)
        phase = jax.random.uniform(target_key, maxval=jnp.pi)
        inputs = jax.random.uniform(input_key, (count, 1), minval=-5, maxval=5)
        return inputs, amplitude * jnp.sin(inputs[:, 0] + phase)


class CauchyTasks(_Synthetic):
    """Regression tasks that share two peaks, and each add a smooth random function of their own.

        y = 1 + 6/(π(1 + ‖x + 1‖²)) + 3/(π(1 + ‖x − 2‖²)) + g(x) + N(0, 0.05²)

    g is a Gaussian process with the kernel 0.04·exp(−‖x − x′‖²). Each of the two entries of x is
    2.5 times a standard normal that is cut to [−3, 2]. They are from Rothfuss, Fortuin, Josifoski
    and Krause, *PACOH: Bayes-Optimal Meta-Learning with PAC-Guarantees*.
    """

    @jax.default_matmul_precision("highest")
    def _draw(
        self, task_key: Array, input_key: Array, target_key: Array, count: int
    ) -> tuple[Array, Array]:
        inputs = 2.5 * jax.random.truncated_normal(input_key, -3, 2, (count, 2))

        def peak(centre: float) -> Array:
            return 1 / (jnp.pi * (1 + jnp.square(inputs - centre).sum(-1)))

        kernel = 0.04 * jnp.exp(-jnp.square(inputs[:, None] - inputs).sum(-1))
        mean, covariance = 1 + 6 * peak(-1) + 3 * peak(2), kernel + 0.05**2 * jnp.eye(count)
        return inputs, jax.random.multivariate_normal(task_key, mean, covariance)


class _Rearranged(struct.PyTreeNode):
    """Draws with replacement: supports from the even rows, and queries from the odd ones."""

    images: Array
    labels: Array
    num_classes: int = struct.field(pytree_node=False, kw_only=True)
    num_support: int = struct.field(pytree_node=False, kw_only=True, default=100)
    num_query: int = struct.field(pytree_node=False, kw_only=True, default=100)

    def sample(self, key: Array, ids: Array) -> Task:
        """A batch of tasks, of `num_support` examples and `num_query` queries each."""
        if len(self.images) != len(self.labels) or len(self.labels) < 2:
            raise ValueError("These tasks need two images or more, and a label for each.")
        is_real = jnp.ones(len(self.labels), bool)
        pool = Examples(self.images, self.labels, is_real, num_classes=self.num_classes)

        def sample_one(task_id: Array) -> Task:
            task_key, support_key, query_key = jax.random.split(jax.random.fold_in(key, task_id), 3)

            def draw(key: Array, count: int, parity: int) -> Examples:
                rows = 2 * jax.random.randint(key, (count,), 0, len(is_real) // 2) + parity
                return self._rearrange(task_key, pool.take(rows))

            support = draw(support_key, self.num_support, 0)
            return Task(task_id, support, draw(query_key, self.num_query, 1))

        return jax.vmap(sample_one)(jnp.asarray(ids))

    def _rearrange(self, key: Array, examples: Examples) -> Examples:
        raise NotImplementedError


class PermutedLabels(_Rearranged):
    """Tasks that share their images, and each number the classes in an order of their own.

    This is an environment of Amit and Meir, *Meta-Learning by Adjusting Priors Based on Extended
    PAC-Bayes Theory*. Examples are drawn with replacement, and no query is ever in a support.

    Attributes:
        images: `[images, ...]`.
        labels: `[images]`, class numbers from 0.
    """

    def _rearrange(self, key: Array, examples: Examples) -> Examples:
        order = jax.random.permutation(key, self.num_classes)
        return examples.replace(targets=order[examples.targets])


class SwappedPixels(_Rearranged):
    """Tasks that share their labels, and each swap some pairs of pixels in all their images.

    This is an environment of Amit and Meir, *Meta-Learning by Adjusting Priors Based on Extended
    PAC-Bayes Theory*. Examples are drawn with replacement, and no query is ever in a support.

    Attributes:
        images: `[images, height, width, channels]`.
        swaps: How many random pairs are swapped, one after another.
    """

    swaps: int = struct.field(pytree_node=False, kw_only=True, default=200)

    def _rearrange(self, key: Array, examples: Examples) -> Examples:
        def swap(order: Array, pair: Array) -> tuple[Array, None]:
            return order.at[pair].set(order[pair[::-1]]), None

        pixels = jax.lax.collapse(examples.inputs, 1, 3)
        pairs = jax.random.randint(key, (self.swaps, 2), 0, pixels.shape[1])
        order, _ = jax.lax.scan(swap, jnp.arange(pixels.shape[1]), pairs)
        return examples.replace(inputs=pixels[:, order].reshape(examples.inputs.shape))

"""Tasks that are one set of images, with its labels or its pixels rearranged for each task.

Both are from Amit and Meir, *Meta-Learning by Adjusting Priors Based on Extended PAC-Bayes Theory*.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn.tasks import Examples, Task


class _Rearranged(struct.PyTreeNode):
    """Draws with replacement: supports from the even rows, and queries from the odd ones."""

    images: Array
    labels: Array
    num_classes: int = struct.field(pytree_node=False, kw_only=True)
    num_support: int = struct.field(pytree_node=False, kw_only=True, default=100)
    num_query: int = struct.field(pytree_node=False, kw_only=True, default=100)

    def sample(self, key: Array, ids: Array) -> Task:
        """A batch of independent tasks with queries. Each depends on the key and its id alone.

        Args:
            key: Seeds the tasks.
            ids: `[tasks]`, an integer for each task to draw.
        """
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
        num_classes: The number of classes.
        num_support: The number of examples that a task learns from, of all its classes together.
        num_query: The number of further examples that it is scored on.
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
        labels: `[images]`, class numbers from 0.
        num_classes: The number of classes.
        num_support: The number of examples that a task learns from, of all its classes together.
        num_query: The number of further examples that it is scored on.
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

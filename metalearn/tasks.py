"""The pytree types that every layer shares."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.meshes import with_automatic_axes

PyTree: TypeAlias = Any

TaskMap: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Turns a function of one task into a function of a batch of tasks, as `jax.vmap` does."""


class Examples(struct.PyTreeNode):
    """Labelled examples of one task, or of a batch of tasks along a leading axis.

    Attributes:
        inputs: `[examples, ...]`, images or features.
        targets: `[examples]` class numbers from 0, or `[examples, outputs]` real values.
        mask: `[examples]` booleans, True for a real example. The other rows are padding, which
            gives tasks of unequal sizes one shape, and may hold anything.
        codes: `[examples, anchors]`, from `metalearn.coding`. Only LML reads them.
        num_classes: The rows of the linear head: the classes, or the outputs of a regression. It is
            static under `jit`.
        balanced: Whether each class counts equally, whatever its size, and not each example. A fit
            then minimises the class-balanced loss. It is static under `jit`.
        groups: `[examples]` numbers, if some examples belong together, as the rows of one patient
            do. Holding out and cross-validation then keep each group whole.
        class_mask: `[classes]` booleans, True for a class that the task has. The others are
            padding, which gives tasks of unequal ways one shape, and are never predicted. None
            stands for all.
    """

    inputs: Array
    targets: Array
    mask: Array
    codes: Array | None = None
    num_classes: int = struct.field(pytree_node=False, kw_only=True)
    balanced: bool = struct.field(pytree_node=False, kw_only=True, default=False)
    groups: Array | None = struct.field(kw_only=True, default=None)
    class_mask: Array | None = struct.field(kw_only=True, default=None)

    def take(self, rows: Array) -> Self:
        """One task's examples at some integer positions."""
        return map_rows(lambda leaf: jnp.asarray(leaf)[rows], self)

    def subsample(self, key: Array, size: int | None) -> Self:
        """Some of one task's examples, without replacement and padding last. None keeps all."""
        if size is None or size >= len(self.mask):
            return self
        return with_automatic_axes(partial(Examples._subsample, size=size))(self, key)

    def _subsample(self, key: Array, size: int) -> Self:
        priorities = self.random_priorities(key)
        if self.balanced:  # A race of exponential clocks draws in proportion to the weights.
            clocks = -jnp.log1p(-priorities) / self.weights()
            priorities = jnp.where(self.mask, clocks, jnp.inf)
        return self.take(jax.lax.top_k(-priorities, size)[1])

    def compact(self, size: int) -> Self:
        """One task's real examples in order and then its padding, in at most `size` rows."""
        return self.take(jnp.argsort(~self.mask, stable=True)[:size])

    def zero_padding(self) -> Self:
        """The same examples with zeros for padding, since 0 × NaN would leak through a mask."""

        def zeroed(leaf: Array) -> Array:
            mask = jnp.expand_dims(self.mask, range(self.mask.ndim, leaf.ndim))
            return jnp.where(mask, leaf, jnp.zeros_like(jnp.asarray(leaf)))

        return map_rows(zeroed, self)

    def memberships(self) -> Array:
        """[examples, classes]: one where an example is real and belongs to the class."""
        return jax.nn.one_hot(_classes(self), self.num_classes)

    def class_means(self, values: Array) -> Array:
        """Each class's mean of `[examples, width]` values. It is zero for an empty class."""
        members = self.memberships()
        totals = jnp.swapaxes(members, -1, -2) @ jnp.where(self.mask[..., None], values, 0)
        return totals / jnp.maximum(members.sum(-2), 1)[..., None]

    def average(self, values: Array) -> Array:
        """The real examples' mean of `[examples]` values. If `balanced`, classes count equally."""
        values = values * self.weights() if self.balanced else values
        return jnp.where(self.mask, values, 0).sum(-1) / jnp.maximum(self.mask.sum(-1), 1)

    def weights(self) -> Array:
        """[examples]: how much each counts in `average`. Those of real examples have mean one."""
        if not self.balanced:
            return self.mask.astype(float)
        sizes = class_counts(self)
        shares = sizes.sum(-1, keepdims=True) / (sizes > 0).sum(-1, keepdims=True).clip(min=1)
        own_sizes = jnp.take_along_axis(sizes, self.targets, axis=-1, mode="clip")
        return jnp.where(self.mask, shares / own_sizes.clip(min=1), 0)

    def effective_count(self) -> Array:
        """The number of real examples or, if `balanced`, how many equal ones they are worth."""
        count = self.mask.sum(-1)
        if not self.balanced:
            return count
        return count * (count / jnp.square(self.weights()).sum(-1).clip(min=1))

    def class_ranks(self, key: Array) -> Array:
        """Each real example's place in a shuffle of its own class, from 1. Padding gets 0."""
        classes = _classes(self)
        order = jnp.lexsort((self.random_priorities(key), classes))
        ranks = jnp.argsort(order) - jnp.searchsorted(classes[order], classes) + 1
        return jnp.where(classes < self.num_classes, ranks, 0).astype(float)

    def folds(self, key: Array, count: int) -> Array:
        """Each example's fold in a cross-validation. Classes are spread, and groups kept whole."""
        if self.groups is None:
            return self.class_ranks(key).astype(jnp.int32) % count
        rows = jnp.arange(len(self.mask))
        groups = jnp.where(self.mask, self.groups, jnp.iinfo(self.groups.dtype).max)
        _, firsts, own = jnp.unique(groups, return_index=True, return_inverse=True, size=len(rows))
        is_first = self.mask & (firsts[own] == rows)
        by_class = jnp.where(is_first, self.targets + self.random_priorities(key), jnp.inf)
        return jnp.argsort(jnp.argsort(by_class))[firsts[own]] % count

    def random_priorities(self, key: Array) -> Array:
        """A uniform draw for each real example and infinity for padding, to shuffle by.

        The j-th real example gets the same draw wherever the padding is.
        """
        draws = jax.random.uniform(key, self.mask.shape, jnp.float32)
        return jnp.where(self.mask, draws[jnp.cumsum(self.mask) - 1], jnp.inf)


class Task(struct.PyTreeNode):
    """One small learning problem, or a batch of them along a leading axis.

    Attributes:
        id: An integer that selects the task's random numbers, and any posterior that a learner
            stores for it. The ids in a batch must differ.
        support: The examples to learn from.
        query: Other examples to score on. With None, the support serves for both (*joint sets*).
    """

    id: Array
    support: Examples
    query: Examples | None = None


class Gaussian(struct.PyTreeNode):
    """A distribution over a network's weights, each an independent Gaussian.

    A PAC-Bayes learner's *prior* for a task is one, and so is the *posterior* that it learns.

    Attributes:
        mean: `{"trunk": Flax parameters, "head": [classes, features + 1]}`. The head's last column
            is the bias, and `"trunk"` is empty when the trunk is frozen.
        std: Standard deviations, with the structure and shapes of `mean`.
        statistics: The trunk's normalisation statistics. They are not random.
        class_mask: The classes that its task has, as in `Examples`.
    """

    mean: PyTree
    std: PyTree
    statistics: PyTree = None
    class_mask: Array | None = None

    def sample(self, key: Array) -> PyTree:
        """Weights drawn by reparameterisation, so that gradients reach `mean` and `std`."""
        noise = standard_normal_like(key, self.mean)
        return jax.tree.map(lambda mean, std, draw: mean + std * draw, self.mean, self.std, noise)


class Breakdown(struct.PyTreeNode):
    """The value of a bound or an objective, as `total`, with the named `terms` that it is made of.

    The function that returns it says which of the terms add up to the total.
    """

    total: Array
    terms: dict[str, Array]

    @classmethod
    def of_sum(cls, **terms: Array) -> Self:
        """A total that is the sum of its terms."""
        return cls(jnp.asarray(sum(terms.values())), terms)


@jax.tree_util.register_static
@dataclass(frozen=True)
class TaskCount:
    """A number of tasks that is a part of a pytree's structure, and not a leaf."""

    value: int


def map_rows(function: Callable[..., Any], examples: Any) -> Any:
    """`jax.tree.map` over the arrays of `Examples` that have a row for each example."""
    rows = examples.replace(class_mask=None)
    return jax.tree.map(function, rows).replace(class_mask=examples.class_mask)


def mask_logits(logits: Array, class_mask: Array | None) -> Array:
    """One task's `[..., classes]` logits, with no probability on the classes that it lacks."""
    # Minus infinity would give NaN gradients, and NaN when a loss multiplies it by a one-hot zero.
    return logits if class_mask is None else jnp.where(class_mask, logits, -1e9)


def map_task_rows(function: Callable[[Any, int, int], Any], tree: PyTree) -> PyTree:
    """Applies `function(leaf, n, axis)` to each leaf that has a row for each of n training tasks.

    A state says which those are with a method of this name. On several devices, spare rows follow.
    """

    def has_rows(node: Any) -> bool:
        return hasattr(node, "map_task_rows")

    return jax.tree.map(
        lambda node: node.map_task_rows(function) if has_rows(node) else node,
        tree,
        is_leaf=has_rows,
    )


def without_rows(state: PyTree) -> PyTree:
    """The state without what it stores for each training task, which no new task reads."""
    return map_task_rows(lambda *_: None, state)


def placed(map_tasks: TaskMap, tree: PyTree) -> PyTree:
    """The arrays laid out on the devices of `map_tasks`. Only a `sharded` map moves anything."""
    return map_tasks.place(tree) if hasattr(map_tasks, "place") else tree


def safe_divisor(values: Array, axis: int | None = None) -> Array:
    """What to divide by so that squares stay within float32. It is 1 at ordinary magnitudes."""
    largest = jax.lax.stop_gradient(jnp.abs(values).max(axis, keepdims=axis is not None))
    is_extreme = (largest > 1e9) | ((largest < 1e-2) & (largest > 0))
    return jnp.where(is_extreme, largest, 1)


def standard_normal_like(key: Array, tree: PyTree) -> PyTree:
    """Independent standard normal draws in the shapes of `tree`."""
    leaves, structure = jax.tree.flatten(tree)
    keys = jax.random.split(key, len(leaves))
    # Leaves of one shape are drawn together, since each draw is slow to compile.
    groups = defaultdict(list)
    for place, leaf in enumerate(leaves):
        groups[leaf.shape, leaf.dtype].append(place)
    draws: dict[int, Array] = {}
    for (shape, dtype), places in groups.items():
        draw = jax.vmap(partial(jax.random.normal, shape=shape, dtype=dtype))
        draws.update(zip(places, draw(keys[np.array(places)]), strict=True))
    return jax.tree.unflatten(structure, [draws[place] for place in range(len(leaves))])


def named_leaves(tree: PyTree) -> dict[str, Any]:
    """Each leaf by its path, such as `mean/head`, in the order of `jax.tree.leaves`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def class_counts(examples: Examples) -> Array:
    """`[..., classes]`, as floats. It needs far less memory than summing the `memberships`."""
    count = partial(jnp.bincount, length=examples.num_classes)
    return jnp.vectorize(count, signature="(n)->(c)")(_classes(examples)).astype(float)


def _classes(examples: Examples) -> Array:
    """Each example's class, or `num_classes` for padding and for a label that is no class."""
    if not jnp.issubdtype(examples.targets.dtype, jnp.integer):
        raise ValueError(
            f"This needs integer class numbers as targets, not {examples.targets.dtype}. "
            "For regression, use a global prior such as metalearn.ml_a."
        )
    labels, ways = examples.targets.astype(jnp.int32), examples.num_classes  # Narrower ones wrap.
    return jnp.where(examples.mask & (labels >= 0) & (labels < ways), labels, ways)

"""A pre-trained network as a learner's trunk, in which only the last blocks move."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from metalearn.models.network import to_unit_length
from metalearn.models.text_transformer import Packed, TextTransformer
from metalearn.tasks import PyTree

FIRST_LAYERS = ("words", "types", "positions", "distances", "patches", "class_token", "stem")
"""These stay as they are. Training would move only the words that it happens to meet."""


class LastBlocks(nn.Module):
    """The blocks of a network from `start` on. Its params have the same names as the network's.

    It reads images or `[texts, length]` tokens, padded with -1. From a later `start`, it reads what
    `first_blocks` makes of those.

    Attributes:
        length: The length that features are scaled to. None leaves them as they are.
    """

    network: nn.Module
    start: int
    length: float | None

    def __call__(self, inputs: Array, train: bool = False) -> Array:
        fixed = dict(self.variables["fixed"])
        variables = fixed | {"params": fixed["params"] | self.variables["params"]}
        rngs = {"dropout": self.make_rng("dropout")} if train else {}
        given = _given(self.network, inputs)
        features: Any = self.network.apply(variables, given, start=self.start, rngs=rngs)
        features = features[: len(inputs)]
        return features if self.length is None else self.length * to_unit_length(features)

    @nn.nowrap
    def bound_to(self, variables: PyTree, inputs: ArrayLike) -> nn.Module:
        """With what these blocks read of the whole network's variables, for inputs like these."""

        def init() -> PyTree:
            given = _given(self.network, jnp.asarray(inputs))
            if self.start:
                states = first_blocks(self.network, variables, jnp.asarray(inputs), self.start)
                given = _given(self.network, states)
            return self.network.init(jax.random.key(0), given, start=self.start)

        read = jax.eval_shape(init)
        fixed = {part: {name: variables[part][name] for name in read[part]} for part in read}
        moving = [name for name in read["params"] if not name.startswith(FIRST_LAYERS)]
        params = {name: fixed["params"].pop(name) for name in moving}
        return self.bind({"params": params, "fixed": fixed})


def first_blocks(network: nn.Module, variables: PyTree, inputs: Array, stop: int) -> Array:
    """The states that reach block `stop`. Those of a text's padding are zeros."""
    states: Any = network.apply(variables, _given(network, inputs), stop=stop)
    if isinstance(network, TextTransformer):
        return jnp.where(inputs[..., None] < 0, 0, states)
    return states


def _given(network: nn.Module, inputs: Array) -> Any:
    """A model of texts reads them packed, here with one in each row."""
    if not isinstance(network, TextTransformer):
        return inputs
    is_token = inputs >= 0 if inputs.ndim == 2 else inputs.any(-1)
    rows, places = jnp.indices(is_token.shape)
    return Packed(inputs, places, jnp.where(is_token, rows, -1))

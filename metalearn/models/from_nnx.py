"""Presents an NNX module as a Linen one, so that the rest of the library knows only one kind."""

from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from jax import Array

from metalearn.models.calling import BATCH_STATS, wanted_arguments
from metalearn.tasks import PyTree


class FromNNX(nn.Module):
    """Starts from the module's own weights and statistics, and never changes the module."""

    source: nnx.Module

    @nn.compact
    def __call__(self, inputs: Array, mask: Array | None = None, train: bool = False) -> Array:
        graph, *own = nnx.split(self.source, nnx.Param, nnx.RngKey, nnx.RngCount, ...)
        params, keys, counts, rest = own
        params = _filled(params, self.param("weights", lambda key: _named(own[0])))
        if has_rest := bool(_named(rest)):
            stored = self.variable(BATCH_STATS, "state", _named, rest)
            rest = _filled(rest, stored.value)
        rngs = nnx.Rngs(self.make_rng("dropout") if train else 0)
        keys = jax.tree.map(lambda old: jax.random.split(rngs(), old.shape), keys)
        module = nnx.merge(graph, params, keys, counts, rest, copy=True)

        is_measuring = self.is_mutable_collection(BATCH_STATS) and not self.is_initializing()
        _set_mode(module, rngs, dropout=train, is_measuring=is_measuring)
        features = module(inputs, **wanted_arguments(module, mask=mask, train=train, rngs=rngs))
        if has_rest and is_measuring:
            stored.value = _named(nnx.state(module, nnx.Param, nnx.RngState, ...)[-1])
        return features


class _Dropout(nnx.Dropout):
    def __call__(self, inputs: Array, **ignored: Any) -> Array:
        return super().__call__(inputs)


class _BatchNorm(nnx.BatchNorm):
    def __call__(self, x: Array, use_running_average: Any = None, **options: Any) -> Array:
        return super().__call__(x, **options)


def _set_mode(module: nnx.Module, rngs: nnx.Rngs, *, dropout: bool, is_measuring: bool) -> None:
    """As `calling.stock_layers`. NNX has no interceptor, so the layers' classes are swapped."""
    modes = {"deterministic": not dropout, "use_running_average": not is_measuring}
    module.set_attributes(raise_if_not_found=False, **modes)
    for _, layer in nnx.iter_graph(module):
        if isinstance(layer, nnx.BatchNorm):
            layer.momentum = 0.0
        if isinstance(layer, nnx.Dropout):
            layer.rngs = nnx.data(nnx.Rngs(rngs()).default)
        for deaf_to_arguments in (_Dropout, _BatchNorm):
            if type(layer) is deaf_to_arguments.__base__:
                object.__setattr__(layer, "__class__", deaf_to_arguments)


def _named(state: nnx.State) -> dict[str, Array]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _filled(state: nnx.State, arrays: PyTree) -> nnx.State:
    return jax.tree.unflatten(jax.tree.structure(state), [arrays[name] for name in _named(state)])

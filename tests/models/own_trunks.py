"""Trunks as people write them."""

import flax.linen as nn
from flax import nnx


class Stock(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, inputs, train: bool):
        hidden = nn.Dense(6)(inputs.reshape(len(inputs), -1))
        hidden = nn.BatchNorm(use_running_average=not train)(hidden)
        return nn.Dropout(self.rate, deterministic=not train)(nn.tanh(hidden))


class InSetup(nn.Module):
    rate: float = 0.5

    def setup(self):
        self.dense, self.norm, self.drop = nn.Dense(6), nn.BatchNorm(), nn.Dropout(self.rate)

    def __call__(self, inputs, *, deterministic=True):
        return self.drop(nn.tanh(self.norm(self.dense(inputs), deterministic)), deterministic)


class AlwaysTraining(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, inputs):
        hidden = nn.BatchNorm(use_running_average=False)(nn.Dense(6)(inputs))
        return nn.Dropout(self.rate, deterministic=False, rng_collection="drop")(nn.tanh(hidden))


class Stateful(nnx.Module):
    def __init__(self, rate=0.5, width=4):
        rngs = nnx.Rngs(0)
        self.layers = nnx.List([nnx.Linear(width, 6, rngs=rngs), nnx.BatchNorm(6, rngs=rngs)])
        self.drop = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, inputs):
        hidden = self.layers[0](inputs.reshape(len(inputs), -1))
        return self.drop(nnx.tanh(self.layers[1](hidden)))


class StatefulWithFlag(Stateful):
    def __call__(self, inputs, train=False):
        hidden = self.layers[1](self.layers[0](inputs), use_running_average=not train)
        return self.drop(nnx.tanh(hidden), deterministic=not train)

"""Flax modules, and the functions that run them.

A network here is a *trunk*, which maps inputs to features, and a linear *head*, which maps features
to one output for each class. You choose the trunk, and the learner owns the head. `Conv4`,
`ResNet12`, `MLP` and `Adapter` are trunks, and so is any Linen or NNX module of your own.
`init_trunk`, `measure_features` and `fixed_features` run any of them inside a learner that you
write.
"""

from metalearn.models.metric import Metric
from metalearn.models.network import fixed_features, init_trunk, measure_features
from metalearn.models.normalisation import MaskedBatchNorm
from metalearn.models.resnet import ResNet12
from metalearn.models.trunks import MLP, Adapter, Conv4, UnitLength

__all__ = [
    "MLP",
    "Adapter",
    "Conv4",
    "MaskedBatchNorm",
    "Metric",
    "ResNet12",
    "UnitLength",
    "fixed_features",
    "init_trunk",
    "measure_features",
]

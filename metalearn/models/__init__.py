"""Flax modules. A trunk maps inputs to features; the library owns the linear head."""

from metalearn.models.autoencoders import AutoEncoder
from metalearn.models.metric import Metric
from metalearn.models.network import fixed_features, init_trunk, measure_features
from metalearn.models.normalisation import MaskedBatchNorm
from metalearn.models.resnet import ResNet12
from metalearn.models.trunks import MLP, Adapter, Conv4, UnitLength

__all__ = [
    "MLP",
    "Adapter",
    "AutoEncoder",
    "Conv4",
    "MaskedBatchNorm",
    "Metric",
    "ResNet12",
    "UnitLength",
    "fixed_features",
    "init_trunk",
    "measure_features",
]

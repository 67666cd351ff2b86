"""Flax modules. A trunk maps inputs to features; the library owns the linear head."""

from metalearn.models.autoencoders import AutoEncoder
from metalearn.models.normalisation import MaskedBatchNorm
from metalearn.models.trunks import MLP, Adapter, Conv4, UnitLength

__all__ = ["MLP", "Adapter", "AutoEncoder", "Conv4", "MaskedBatchNorm", "UnitLength"]

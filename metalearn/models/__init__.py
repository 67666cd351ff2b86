"""Flax modules. A trunk maps inputs to features; the library owns the linear head."""

from metalearn.models.autoencoders import AutoEncoder
from metalearn.models.normalisation import MaskedBatchNorm
from metalearn.models.trunks import MLP, Conv4, UnitLength

__all__ = ["MLP", "AutoEncoder", "Conv4", "MaskedBatchNorm", "UnitLength"]

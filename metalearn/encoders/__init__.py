"""Encoders turn a user's files or arrays into numbers. Each is a record, saved with its model.

A new kind of input, such as sound, takes three things:

1. A member of `InputKind`, and a reader in `data/readers/` that `loading.list_dataset` picks.
2. An `InputEncoder`, which says how to list, conform and embed it.
3. A place for that encoder in `AnyEncoder` and in `fit_encoder`, below.
"""

from metalearn.data.dataset import Dataset, InputKind
from metalearn.data.readers.announcing import announce
from metalearn.encoders.arrays import ArrayEncoder, ImageEncoder, InputEncoder, VectorEncoder
from metalearn.encoders.backbone import (
    BackboneEncoder,
    backbone_for,
    check_readable,
    embedded,
    note_cropping,
)
from metalearn.errors import InputError

__all__ = ["ArrayEncoder", "BackboneEncoder", "ImageEncoder", "InputEncoder", "VectorEncoder"]

AnyEncoder = VectorEncoder | ImageEncoder | BackboneEncoder
"""Those that a saved classifier may name."""


def fit_encoder(
    listed: Dataset, trunk: str | BackboneEncoder | None, image_size: int | None, crop: bool = True
) -> tuple[VectorEncoder | BackboneEncoder, Dataset]:
    """The encoder for a classifier that fits a head of its own, and these rows as numbers.

    The `trunk` may be the encoder of a run that trained its backbone.
    """
    if isinstance(trunk, BackboneEncoder):
        trunk.conform(listed.inputs)
        check_readable(trunk.pretrained, listed)
        announce(listed)
        return trunk, trunk.embed(listed)
    if InputKind.of(listed.inputs) is InputKind.VECTORS:
        if trunk or image_size is not None or not crop:
            raise InputError(
                f"{listed.name} holds vectors. Leave out --trunk, --image-size and --no-crop."
            )
        encoder = VectorEncoder.for_fitting(listed)
        announce(listed)
        return encoder, listed
    backbone = backbone_for(listed.inputs, trunk, image_size, crop)
    check_readable(backbone, listed)
    announce(listed)
    note_cropping(backbone, listed.inputs)
    features = embedded(backbone, listed)
    return BackboneEncoder.of(backbone, VectorEncoder.like(features.inputs)), features


def array_encoder(dataset: Dataset) -> VectorEncoder | ImageEncoder:
    """The encoder that brings new inputs to the shape and type of these."""
    if InputKind.of(dataset.inputs) is InputKind.VECTORS:
        return VectorEncoder.of(dataset)
    return ImageEncoder.like(dataset.inputs)

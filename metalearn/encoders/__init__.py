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
    BackboneChoice,
    BackboneEncoder,
    check_readable,
    embedded,
    note_cropping,
)
from metalearn.errors import InputError

__all__ = ["ArrayEncoder", "BackboneEncoder", "ImageEncoder", "InputEncoder", "VectorEncoder"]

AnyEncoder = VectorEncoder | ImageEncoder | BackboneEncoder
"""Those that a saved classifier may name."""


def fit_encoder(
    listed: Dataset, choice: BackboneChoice
) -> tuple[VectorEncoder | BackboneEncoder, Dataset]:
    """The encoder for a classifier that fits a head of its own, and these rows as numbers."""
    is_of_a_run = isinstance(choice.trunk, BackboneEncoder)
    if InputKind.of(listed.inputs) is InputKind.VECTORS and not is_of_a_run:
        if choice != BackboneChoice():
            raise InputError(
                f"{listed.name} holds vectors. Leave out --trunk, --image-size, --no-crop and "
                "--bfloat16."
            )
        encoder = VectorEncoder.for_fitting(listed)
        announce(listed)
        return encoder, listed
    backbone = choice.load_for(listed.inputs)
    check_readable(backbone, listed)
    announce(listed)
    if is_of_a_run:
        return choice.trunk, choice.trunk.embed(listed)
    note_cropping(backbone, listed.inputs)
    features = embedded(backbone, listed)
    return BackboneEncoder.of(backbone, VectorEncoder.like(features.inputs)), features


def array_encoder(dataset: Dataset) -> VectorEncoder | ImageEncoder:
    """The encoder that brings new inputs to the shape and type of these."""
    if InputKind.of(dataset.inputs) is InputKind.VECTORS:
        return VectorEncoder.of(dataset)
    return ImageEncoder.like(dataset.inputs)

"""The kinds of input. Each has an encoder, which turns a user's files or arrays into numbers.

An encoder is a record, so it is saved with the run or the classifier that it was made for.
"""

from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.encoders.backbone import BackboneEncoder
from metalearn.encoders.images import ImageEncoder
from metalearn.encoders.vectors import VectorEncoder

AnyEncoder = VectorEncoder | ImageEncoder | BackboneEncoder
"""Those that a saved classifier may name."""

DEFAULT_ENCODERS: dict[InputKind, type[VectorEncoder | BackboneEncoder]] = {
    InputKind.VECTORS: VectorEncoder,
    InputKind.TEXTS: BackboneEncoder,
    InputKind.IMAGES: BackboneEncoder,
    InputKind.IMAGE_FILES: BackboneEncoder,
}
"""The one whose `fit` gives features to a classifier that has no run to start from."""


def array_encoder(dataset: Dataset) -> VectorEncoder | ImageEncoder:
    """The encoder that brings new inputs to the shape and type of these."""
    if InputKind.of(dataset.inputs) is InputKind.VECTORS:
        return VectorEncoder.of(dataset)
    return ImageEncoder.like(dataset.inputs)

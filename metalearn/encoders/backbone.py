"""Images or texts as the features that a pre-trained model, or backbone, gives them."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct

from metalearn.backbones import Backbone, load_backbone
from metalearn.backbones.backbone import PREFIX, check_kind, viewed_backbone
from metalearn.backbones.embedding import ImageEmbedder
from metalearn.backbones.preprocessing import Viewing
from metalearn.data.dataset import Dataset, InputKind, as_texts, fingerprints, folded
from metalearn.data.readers.images import check_files, check_pictures
from metalearn.data.readers.loading import list_dataset
from metalearn.data.readers.options import Reading
from metalearn.encoders.arrays import InputEncoder, VectorEncoder, check_batch
from metalearn.errors import InputError
from metalearn.training.progress import progress

logger = logging.getLogger(__name__)

DEFAULT_TRUNK = "hf:facebook/dinov2-small"
DEFAULT_TEXT_TRUNK = "hf:sentence-transformers/all-MiniLM-L6-v2"
_FORMER = Viewing(is_former=True)
_SAMPLED, _MUCH_CROPPED = 50, 1 / 3
_MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MOST_UNREADABLE, _TEXTS_SAMPLED = 0.1, 1000
_FEW = 8
_LEAST_KNOWN = 1e-3
"""Even a text of unknown tokens isn't blank."""


class BackboneRecord(Struct, frozen=True, omit_defaults=True):
    """What identifies a backbone. A folder keeps this, and never the weights."""

    name: str
    revision: str | None
    digest: str
    image_size: int
    viewing: Viewing = _FORMER

    @classmethod
    def of(cls, backbone: Backbone) -> Self:
        """The record of a loaded backbone."""
        return cls(
            backbone.name,
            backbone.revision,
            backbone.digest,
            backbone.image_size,
            backbone._embedder.viewing,
        )

    def moved_to(self, trunk: Any, where: object) -> Self:
        """The same weights, under the name `hf:FOLDER` or `hf:NAME`. None keeps the name."""
        if trunk in (None, PREFIX + self.name):
            return self
        if not str(trunk).startswith(PREFIX):
            raise InputError(f"{where} has a backbone. Leave out --trunk, or give hf:FOLDER.")
        return msgspec.structs.replace(self, name=trunk.removeprefix(PREFIX), revision=None)

    def load(self, image_size: int | None) -> Backbone:
        """The backbone, unless its weights or the size of its images have changed."""
        found = viewed_backbone(self.name, image_size, self.revision, self.viewing)
        if found.digest != self.digest:
            raise InputError(
                f"This folder was made with weights of digest {self.digest[:12]}, and {found.name} "
                f"has others ({found.digest[:12]}). Give those with --trunk hf:FOLDER, or start "
                "anew in another folder."
            )
        if found.image_size != self.image_size:
            raise InputError(
                f"--image-size was {self.image_size} and is now {found.image_size}. "
                "Change that back, or give another --out."
            )
        return found


class BackboneEncoder(InputEncoder, frozen=True, kw_only=True, dict=True, tag="backbone"):
    """Puts images or texts through a backbone, with the backbone's own preprocessing.

    Attributes:
        checkpoint: Which backbone it is.
        features: What is then done with its output.
        counts_unknown: Whether letters that the backbone lacks count as missing from a text.
    """

    is_pretrained = True

    checkpoint: BackboneRecord
    features: VectorEncoder
    counts_unknown: bool = False

    @classmethod
    def of(cls, backbone: Backbone, features: Any) -> Self:
        """The encoder for a backbone that is loaded already."""
        encoder = cls(
            checkpoint=BackboneRecord.of(backbone), features=features, counts_unknown=True
        )
        encoder.__dict__["_original"] = backbone
        return encoder

    def listed(self, source: Any, reading: Reading) -> Dataset:
        reading = replace(reading, needs_texts=not self.checkpoint.image_size)
        return list_dataset(source, reading, image_shape(self._backbone))

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        check_kind(self._backbone, inputs)
        check_batch(inputs, self._backbone.image_size)
        return inputs

    def embed(self, read: Dataset, *, cache: bool = True) -> Dataset:
        found = embedded(self._backbone, read, cache=cache)
        return replace(found, inputs=self.features.conform(found.inputs))

    def known_shares(self, read: Dataset) -> np.ndarray:
        if self.checkpoint.image_size:
            return np.ones(len(read.inputs))
        unknown = self._backbone.unknown_shares(read.inputs) if self.counts_unknown else 0
        is_blank = np.strings.strip(read.inputs) == ""
        return np.where(is_blank, 0, np.maximum(1 - unknown, _LEAST_KNOWN))

    def with_model(self, trunk: Any, where: object) -> Self:
        return msgspec.structs.replace(self, checkpoint=self.checkpoint.moved_to(trunk, where))

    @property
    def arrays(self) -> Mapping[str, np.ndarray]:
        """The parameters that fine-tuning changed, by their paths."""
        return self.__dict__.get("_changed", {})

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        encoder = msgspec.structs.replace(self)
        encoder.__dict__.update(_changed=arrays)
        if "_original" in self.__dict__:
            encoder.__dict__["_original"] = self._original
        return encoder

    @property
    def pretrained(self) -> Backbone:
        return self._backbone

    @property
    def embedded_form(self) -> VectorEncoder:
        return self.features

    @cached_property
    def _backbone(self) -> Backbone:
        return self._original.with_params(self.arrays) if self.arrays else self._original

    @cached_property
    def _original(self) -> Backbone:
        return self.checkpoint.load(self.checkpoint.image_size)


class BackboneChoice(NamedTuple):
    """What a user says of the backbone. The `trunk` may be the encoder of a run that trained it."""

    trunk: Any = None
    image_size: int | None = None
    crop: bool = True
    bfloat16: bool = False

    def load(self, default: str) -> Backbone:
        """The backbone that the `trunk` names, or else that one."""
        if isinstance(self.trunk, BackboneEncoder):
            return self.trunk.pretrained
        if self.trunk is None:
            logger.info("Using the backbone %s. --trunk picks another.", default)
        name, side = self.trunk or default, self.image_size or None
        return load_backbone(name, image_size=side, crop=self.crop, bfloat16=self.bfloat16)

    def load_for(self, inputs: np.ndarray) -> Backbone:
        """The backbone, which by default is the one for such inputs."""
        are_texts = InputKind.of(inputs) is InputKind.TEXTS
        check_kind(found := self.load(DEFAULT_TEXT_TRUNK if are_texts else DEFAULT_TRUNK), inputs)
        return found


def check_readable(backbone: Backbone, examples: Dataset) -> None:
    """Refuses texts in a script that the backbone lacks. They would all get the same features."""
    if backbone.image_size:
        return
    some = examples.inputs[:: 1 + len(examples.inputs) // _TEXTS_SAMPLED]
    if (share := np.mean(backbone.unknown_shares(some) > 0.5)) > _MOST_UNREADABLE:
        raise InputError(
            f"{backbone.name} can't read most of the letters in {share:.0%} of the texts of "
            f"{examples.name}. Give a backbone that can, such as --trunk {_MULTILINGUAL}."
        )


def note_cropping(backbone: Backbone, inputs: np.ndarray) -> None:
    """Warns if the backbone never sees much of most of the images."""
    if not isinstance(embedder := backbone._embedder, ImageEmbedder):
        return
    shapes = [inputs.shape[1:]]
    if InputKind.of(inputs) is InputKind.IMAGE_FILES:
        shapes = check_files([(str(x)[:200], x) for x in inputs[:: 1 + len(inputs) // _SAMPLED]])
    share = np.median([embedder.preprocessing.share_cropped(*shape[:2]) for shape in shapes])
    if share > _MUCH_CROPPED:
        logger.warning(
            "The backbone keeps only the middle of each image, so about %s is cropped away. If "
            "what matters may lie at the edges, give --no-crop.",
            f"{share:.0%}",
        )


def image_shape(backbone: Backbone) -> tuple[int, int] | None:
    """The size that images are brought to if they can't wait to be decoded."""
    return (side, side) if (side := backbone.image_size) else None


def embedded(backbone: Backbone, listed: Dataset, *, cache: bool = True) -> Dataset:
    """What `list_dataset` gave, with features in place of its images or texts."""
    inputs = listed.inputs
    check_kind(backbone, inputs)
    if backbone.image_size:
        check_pictures(inputs)
    encoded, noun = 0, backbone._embedder.noun
    is_brief = not cache and len(inputs) <= _FEW  # A bar would take as long as the work.
    with nullcontext(lambda _: None) if is_brief else progress("embed", 0, len(inputs)) as show:

        def note(done: int, new: int) -> None:
            nonlocal encoded
            encoded = new
            show(done)

        features, origins = backbone._embedder(inputs, note, cache=cache)
    if cache:
        logger.info(
            "Encoded %d %ss, and found %d in the cache.", encoded, noun, len(inputs) - encoded
        )
    # A backbone reads a text that was exported in capitals as the same one, or nearly.
    wordings = None if backbone.image_size else fingerprints(as_texts(map(folded, inputs)))
    return replace(listed, inputs=features, origins=origins, wordings=wordings)

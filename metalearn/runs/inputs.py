"""What stands between a run's files and its trunk: nothing, or a backbone. Only this asks which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from metalearn.backbones import Backbone, load_backbone
from metalearn.backbones.backbone import PREFIX, check_kind
from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.data.readers.loading import decoded
from metalearn.encoders import AnyEncoder, BackboneEncoder
from metalearn.encoders.backbone import (
    BackboneRecord,
    check_readable,
    embedded,
    image_shape,
    note_cropping,
)
from metalearn.errors import InputError
from metalearn.runs.settings import Config

ImageShape = tuple[int, int] | None


class Inputs:
    """Inputs that reach the trunk as they are."""

    def record(self) -> BackboneRecord | None:
        """What identifies any backbone."""
        return None

    def encoder(self, form: Any) -> AnyEncoder:
        """What brings a user's new inputs to the `form` that the trunk reads."""
        return form

    def read(
        self, data: str | Dataset, listed_at: Callable[[ImageShape], Dataset], shape: ImageShape
    ) -> Dataset:
        """The examples, ready for `embed`. The settings ask for images of this `shape`."""
        if InputKind.of((listed := listed_at(shape)).inputs) is InputKind.TEXTS:
            raise InputError(f"{listed.name} holds texts. Leave out --trunk, or give hf:NAME.")
        return decoded(data, listed, shape)

    def embed(self, examples: Dataset, before_long_work: Callable[[], None]) -> Dataset:
        """The examples as the trunk reads them."""
        return examples

    def check(self, config: Config, stages: Sequence[str], *, has_dataset: bool = True) -> None:
        """Raises `InputError` for settings that can't work on these inputs."""
        if config.class_names:
            self.name_features(())

    def name_features(self, class_names: Sequence[str]) -> np.ndarray:
        """The features that some classes' names predict for them."""
        raise InputError(
            "--class-names needs a backbone that reads text: texts, or images with --trunk "
            "hf:google/siglip-base-patch16-224."
        )

    def caveat(self, words: str) -> str:
        """The words, if a model may have seen these inputs before the run did."""
        return ""


@dataclass(eq=False)
class BackboneInputs(Inputs):
    """Inputs that a backbone turns into features. It is downloaded when it is first needed."""

    name: str
    image_size: int | None
    saved: BackboneRecord | None
    crop: bool = True

    def record(self) -> BackboneRecord:
        return BackboneRecord.of(self._backbone)

    def encoder(self, form: Any) -> AnyEncoder:
        return BackboneEncoder.of(self._backbone, form)

    def read(
        self, data: str | Dataset, listed_at: Callable[[ImageShape], Dataset], shape: ImageShape
    ) -> Dataset:
        check_kind(self._backbone, (listed := listed_at(image_shape(self._backbone))).inputs)
        return listed

    def embed(self, examples: Dataset, before_long_work: Callable[[], None]) -> Dataset:
        if not self.saved:
            check_readable(self._backbone, examples)
        before_long_work()
        if not self.saved:
            note_cropping(self._backbone, examples.inputs)
        return embedded(self._backbone, examples)

    def check(self, config: Config, stages: Sequence[str], *, has_dataset: bool = True) -> None:
        own = "give metalearn.backbones.load_backbone(NAME).trunk as a trunk of your own."
        if config.adapt_trunk:
            raise InputError(
                f"An hf: trunk is frozen, so leave out --adapt-trunk. To adapt one, {own}"
            )
        if config.rotate_classes or "autoencoder" in stages:
            raise InputError(
                "A run with an hf: trunk keeps only features, and --rotate-classes and --embedding "
                "autoencoder need the images. Leave them out."
            )
        if not has_dataset:
            raise InputError(f"An hf: trunk needs a data set. For your own tasks, {own}")
        super().check(config, stages)

    def name_features(self, class_names: Sequence[str]) -> np.ndarray:
        found = self._backbone.embed_names(class_names)
        return super().name_features(class_names) if found is None else found

    def caveat(self, words: str) -> str:
        return words

    @cached_property
    def _backbone(self) -> Backbone:
        if self.saved and self.saved.viewing.crop != self.crop:
            raise InputError("--crop has changed. Change that back, or give another --out.")
        if self.saved:
            return self.saved.moved_to(self.name, "The run").load(self.image_size)
        return load_backbone(self.name, image_size=self.image_size, crop=self.crop)


def inputs_for(trunk: str, config: Config, saved: BackboneRecord | None) -> Inputs:
    """The inputs of a trunk of this name. A folder may have `saved` which backbone it needs."""
    if not trunk.startswith(PREFIX):
        return Inputs()
    return BackboneInputs(trunk, config.image_size or None, saved, config.crop)

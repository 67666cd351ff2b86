"""What every encoder does, and the two that compute nothing: those of pixels and of vectors."""

import logging
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import jax
import msgspec
import numpy as np
from msgspec import Struct

from metalearn.backbones import Backbone
from metalearn.data.dataset import Dataset, InputKind, are_numbered
from metalearn.data.memory import check_memory
from metalearn.data.readers.images import resize_images
from metalearn.data.readers.labelling import check_same_backbone
from metalearn.data.readers.loading import decoded, has_headers, list_dataset
from metalearn.data.readers.names import is_data_frame
from metalearn.data.readers.npz import usual_layout
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError

logger = logging.getLogger(__name__)

_SUSPECT_RATIO = 30
_LEAST_SPREAD_OF_A_CATEGORY = 0.3
_NO_WEIGHT = 1e30
_WIDEST_RATIO_OF_COLUMNS, _WIDEST_RATIO_IN_A_VECTOR = 4, 100
_LONG_VECTOR = 32
_FOLDERS = re.compile(r"^hf:(/|~|[A-Za-z]:).*[/\\]")
_COPIES_IN_A_FIT = 3
"""Scaling and cross-validating a table hold about seven copies, and the limit is a third."""
_CHANCE_OF_A_FALSE_FLAG = 0.01


class InputEncoder(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    """Turns one kind of input into the array that a trunk or a learner reads."""

    is_pretrained: ClassVar[bool] = False
    """Whether it has learned from data that we can't compare with a user's examples."""

    def read(self, source: Any, reading: Reading) -> Dataset:
        """A source's rows, ready for `embed`. This is quick, and refuses what doesn't fit."""
        listed = self.listed(source, reading)
        return replace(listed, inputs=self.conform(listed.inputs))

    def embed(self, read: Dataset, *, cache: bool = True) -> Dataset:
        """The same rows as numbers. This may take long. With no `cache`, it writes nothing."""
        return read

    def listed(self, source: Any, reading: Reading) -> Dataset:
        """The source, read in the way that suits this encoder, and not yet conformed."""
        raise NotImplementedError

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        """Inputs in the shape and type of the training data."""
        raise NotImplementedError

    def known_shares(self, read: Dataset) -> np.ndarray:
        """How much of each input there is to go by, from 0 for a blank one to 1."""
        return np.ones(len(read.inputs)) if read.known is None else read.known.astype(float)

    def fitted_to(self, inputs: np.ndarray, labels: np.ndarray) -> Self:
        """This encoder, with what it learns from some examples that it took as they were."""
        return self

    def with_model(self, trunk: Any, where: object) -> Self | None:
        """This encoder, reading the pre-trained model that `trunk` names. None if it has none."""
        return None

    @property
    def arrays(self) -> Mapping[str, np.ndarray]:
        """Any weights of its own, which a classifier must save."""
        return {}

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """This encoder, with those weights."""
        return self

    @property
    def pretrained(self) -> Backbone | None:
        """Its pre-trained model, if it has one."""
        return None

    @property
    def embedded_form(self) -> "ArrayEncoder":
        """The shape, the type and the range of what `embed` gives."""
        raise NotImplementedError

    @property
    def repeats_by_chance(self) -> bool:
        """Whether independent inputs are often equal, as rows of measurements are."""
        return False


class ArrayEncoder(InputEncoder, frozen=True, kw_only=True):
    """Brings inputs to the shape and type of the training data, and computes nothing from them.

    Attributes:
        shape: The shape of one input.
        dtype: The type of its numbers.
        range: The least and the greatest number in the training data.
    """

    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32"]
    range: tuple[int | float, int | float]

    @classmethod
    def like(cls, inputs: np.ndarray, **more: Any) -> Self:
        """The encoder for this training data."""
        extremes = np.nanmin(inputs).item(), np.nanmax(inputs).item()
        dtype: Any = inputs.dtype.name
        return cls(shape=inputs.shape[1:], dtype=dtype, range=extremes, **more)

    @property
    def embedded_form(self) -> Self:
        return self

    def shapes(self, count: int) -> Any:
        """The shape and type of a batch, for tracing."""
        return jax.ShapeDtypeStruct((count, *self.shape), self.dtype)

    @property
    def standard(self) -> tuple[np.ndarray, np.ndarray] | None:
        """What is subtracted from each input and what it is divided by, if it is standardised."""
        return None

    def standardise(self, inputs: np.ndarray) -> np.ndarray:
        """Inputs less the centre and over the scale, if there are any."""
        return inputs if (by := self.standard) is None else (inputs - by[0]) / by[1]

    def _warn_of_scale(self, inputs: np.ndarray, *, may_be_small: bool = False) -> None:
        if not inputs.dtype == self.dtype == "float32":
            return
        ratio = np.abs(inputs).max() / (max(map(abs, self.range)) or 1)
        if ratio > _SUSPECT_RATIO or (ratio < 1 / _SUSPECT_RATIO and not may_be_small):
            logger.warning(
                "These inputs run from %g to %g, and the training data from %g to %g. "
                "Check that they are scaled in the same way.",
                inputs.min(),
                inputs.max(),
                *self.range,
            )


class ImageEncoder(ArrayEncoder, frozen=True, kw_only=True, tag="images"):
    """Brings images to the size, the channels and the type of the training data."""

    def listed(self, source: Any, reading: Reading) -> Dataset:
        # Arrays keep their axes if the training data had a shape that a reader would change.
        image = np.empty((1, *self.shape), bool)
        reading = replace(reading, keeps_layout=usual_layout(image)[0].shape != image.shape)
        listed = list_dataset(source, reading, self.shape)
        if InputKind.of(listed.inputs) is not InputKind.IMAGE_FILES:
            return listed
        return decoded(source if reading.may_cache else listed, listed, self.shape)

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        if InputKind.of(inputs) in {InputKind.VECTORS, InputKind.TEXTS}:
            raise InputError(f"The model reads images, but the inputs have shape {inputs.shape}.")
        self._warn_of_scale(inputs)
        check_batch(inputs, self.shape[1])
        if self.dtype == "uint8" and inputs.dtype != np.uint8:
            if inputs.min() < 0 or inputs.max() > 1:
                raise InputError(
                    f"The model reads 8-bit images, and these floats run from {inputs.min():g} to "
                    f"{inputs.max():g}. Give uint8, or floats from 0 to 1."
                )
            inputs = np.rint(255 * inputs).astype(np.uint8)
        inputs, (low, high) = resize_images(inputs, self.shape), self.range
        if inputs.dtype == self.dtype:
            return inputs
        if low < 0 or high > 1:
            raise InputError(
                f"The model was trained on floats from {low:g} to {high:g}, and can't tell how "
                "8-bit images were scaled to those. Give an .npz file of floats, scaled in the "
                "same way."
            )
        check_memory(4 * inputs.size, "The images, as float32,", "Give fewer at a time.")
        return inputs.astype(np.float32) / 255


class VectorEncoder(ArrayEncoder, frozen=True, kw_only=True, tag="vectors"):
    """Checks each vector's length, fills a table's gaps, and standardises it if the examples were.

    Attributes:
        features: The header of each feature, if they are a table's columns.
        backbone: The model that made the training data's vectors, if their file said so.
        centre: What is subtracted from each feature, if they are standardised.
        scale: What each is then divided by.
        fill: What a gap in each is taken for, if they have no `centre`.
        is_coarse: Whether its columns take so few values that independent rows often agree.
        flagged: The features whose gaps tell the class. Each gets one more, which is 1 at a gap.
    """

    features: tuple[str, ...] = ()
    backbone: str = ""
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    fill: tuple[float, ...] = ()
    is_coarse: bool = False
    flagged: tuple[int, ...] = ()

    @classmethod
    def for_fitting(cls, examples: Dataset) -> Self:
        """The encoder that takes these examples as they are, until it is `fitted_to` some."""
        if any("=" in name for name in examples.features):
            what = f"Fitting the {len(examples.features):,} features of {examples.name}"
            remedy = "Give fewer rows, or fewer categories with --ignore-columns."
            check_memory(_COPIES_IN_A_FIT * examples.inputs.nbytes, what, remedy)
        return msgspec.structs.replace(cls.of(examples), is_coarse=_is_coarse(examples))

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """The encoder that takes vectors like these as they are."""
        backbone = _FOLDERS.sub("hf:", dataset.backbone)  # Its digest identifies it.
        return cls.like(dataset.inputs, features=dataset.features, backbone=backbone)

    @classmethod
    def standardising(cls, dataset: Dataset) -> Self:
        """The encoder that gives these columns a mean of 0, and equal variances that add up to 1.

        Rows are then about as long as the unit-length features that the defaults suit.
        """
        dataset = replace(dataset, inputs=_filled(dataset.inputs, _means(dataset.inputs)))
        spread = dataset.inputs.std(0, dtype=np.float64)
        scale = tuple((np.where(spread > 0, spread, 1) * math.sqrt(len(spread))).tolist())
        centre = tuple(dataset.inputs.mean(0, dtype=np.float64).tolist())
        inputs = (dataset.inputs - np.array(centre, np.float32)) / np.array(scale, np.float32)
        standard = cls.of(replace(dataset, inputs=inputs))
        return msgspec.structs.replace(standard, centre=centre, scale=scale)

    def filling(self, known: np.ndarray) -> Self:
        """This encoder, taking a gap in a table for the mean of that column in some rows."""
        fill = tuple(_means(known).tolist()) if self.features else ()
        return msgspec.structs.replace(self, fill=fill)

    def fitted_to(self, inputs: np.ndarray, labels: np.ndarray) -> Self:
        flagging = msgspec.structs.replace(self, flagged=_telling_gaps(inputs, labels))
        rows = (encoder := flagging.filling(flagging._with_flags(inputs))).standardise(inputs)
        is_vector = not self.features or are_numbered(self.features)
        if self.backbone or _are_on_one_scale(rows, labels, is_vector=is_vector):
            return encoder
        spread = rows.std(0, dtype=np.float64)
        # A rare category would count for too much, and a column that never varies tells nothing.
        least = _LEAST_SPREAD_OF_A_CATEGORY * np.isin(rows, (0, 1)).all(0)
        scale = np.where(np.ptp(rows, axis=0) > 0, np.maximum(spread, least), _NO_WEIGHT)
        centre = rows.mean(0, dtype=np.float64)
        standard = {"centre": tuple(centre.tolist()), "scale": tuple(scale.tolist())}
        extremes = self.like((np.stack([rows.min(0), rows.max(0)]) - centre) / scale).range
        return msgspec.structs.replace(flagging, range=extremes, **standard)

    def standardise(self, inputs: np.ndarray) -> np.ndarray:
        filled = _filled(self._with_flags(inputs), self.centre or self.fill)
        return ArrayEncoder.standardise(self, filled)

    def _with_flags(self, inputs: np.ndarray) -> np.ndarray:
        return np.hstack([inputs, np.isnan(inputs[:, self.flagged])]) if self.flagged else inputs

    @property
    def repeats_by_chance(self) -> bool:
        return bool(self.centre) or self.is_coarse

    @property
    def standard(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.centre:
            return None
        return np.array(self.centre, np.float32), np.array(self.scale, np.float32)

    def listed(self, source: Any, reading: Reading) -> Dataset:
        if is_data_frame(source) and not (
            reading.needs_labels or has_headers(source, self.features)
        ):
            source = np.asarray(source)
        listed = list_dataset(source, replace(reading, features=self.features))
        check_same_backbone(listed.backbone, listed.name, self.backbone, "the model")
        return listed

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        wanted = f"The model reads vectors of {self.shape[0]} features"
        if (kind := InputKind.of(inputs)) in {InputKind.IMAGE_FILES, InputKind.TEXTS}:
            given = "texts" if kind is InputKind.TEXTS else "images"
            raise InputError(f"{wanted}. Give a table or an .npz file of them, and not {given}.")
        if inputs.shape[1:] != self.shape:
            raise InputError(f"{wanted}, but the inputs have shape {inputs.shape}.")
        if (is_gap := np.isnan(inputs := self.standardise(inputs))).any():
            raise InputError(
                f"Row {is_gap.any(1).argmax() + 1:,} has a gap, and this model has nothing to fill "
                "it with. Fill it in, or learn again from a table with headers and gaps."
            )
        # A standardised row is small if it is an ordinary one.
        self._warn_of_scale(inputs, may_be_small=bool(self.centre))
        return inputs


def check_batch(images: np.ndarray, width: int) -> None:
    """Refuses one colour image, which would pass for a batch of thin grey ones."""
    if images.shape[2:] in {(3, 1), (4, 1)} and images.shape[2] != width:
        raise InputError("This looks like one colour image. Give a batch of them, such as x[None].")


def _is_coarse(examples: Dataset) -> bool:
    if examples.features and not np.nan_to_num(examples.inputs % 1).any():
        return True
    rows = examples.inputs[:1000]
    count = len({row.tobytes() for row in rows})  # Copies must not make a column look coarse.
    return all(len(np.unique(column)) < 0.9 * count for column in rows.T)


def _telling_gaps(inputs: np.ndarray, labels: np.ndarray) -> tuple[int, ...]:
    """The columns whose share of gaps differs between the classes, by a chi-squared test."""
    is_gap, own = np.isnan(inputs), np.unique_inverse(labels)[1]
    if not len(places := np.flatnonzero(is_gap.any(0) & ~is_gap.all(0))) or not own.any():
        return ()
    from scipy.special import chdtri

    sizes, overall = np.bincount(own), is_gap[:, places].mean(0)
    shares = np.stack([np.bincount(own, is_gap[:, x]) / sizes for x in places], 1)
    statistic = sizes @ np.square(shares - overall) / (overall * (1 - overall))
    return tuple(places[statistic > chdtri(len(sizes) - 1, _CHANCE_OF_A_FALSE_FLAG)].tolist())


def _means(inputs: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(inputs)).sum(0)
    return np.nansum(inputs, 0, np.float64) / np.maximum(counts, 1)


def _filled(inputs: np.ndarray, values: Any) -> np.ndarray:
    if not (len(values) and (is_gap := np.isnan(inputs)).any()):
        return inputs
    return np.where(is_gap, np.array(values, inputs.dtype), inputs)


def _are_on_one_scale(rows: np.ndarray, labels: np.ndarray, *, is_vector: bool) -> bool:
    """Whether the columns vary about equally, either in all or within the classes.

    Some of an embedding's features hardly vary, and standardising would magnify their noise.
    """
    if not is_vector and np.isin(rows, (0, 1)).all(0).any():
        return False

    def are_alike(values: np.ndarray) -> bool:
        spreads = values.std(0, dtype=np.float64)
        if not len(spreads := spreads[spreads > 1e-6 * np.abs(rows).max(0)]):
            return values is rows
        least = np.median(spreads) if is_vector and len(spreads) >= _LONG_VECTOR else spreads.min()
        return spreads.max() <= least * (
            _WIDEST_RATIO_IN_A_VECTOR if is_vector else _WIDEST_RATIO_OF_COLUMNS
        )

    if are_alike(rows):
        return True
    own = np.unique_inverse(labels)[1]
    means = np.stack([rows[own == x].mean(0) for x in range(own.max() + 1)])
    return are_alike(rows - means[own])

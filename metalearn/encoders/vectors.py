"""Vectors: embeddings, or the numbers in a table's columns."""

import math
import re
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import InputKind, are_numbered
from metalearn.data.memory import check_memory
from metalearn.data.readers.loading import Location, list_dataset, list_inputs
from metalearn.data.readers.options import Reading
from metalearn.data.readers.rows import Rows, announce, check_same_backbone
from metalearn.encoders.base import ArrayEncoder
from metalearn.errors import InputError

_LEAST_SPREAD_OF_A_CATEGORY = 0.3
_NO_WEIGHT = 1e30
_WIDEST_RATIO_OF_COLUMNS, _WIDEST_RATIO_IN_A_VECTOR = 4, 100
_LONG_VECTOR = 32
_FOLDERS = re.compile(r"^hf:(/|~|[A-Za-z]:).*[/\\]")
_COPIES_IN_A_FIT = 3
"""Scaling and cross-validating a table hold about seven copies, and the limit is a third."""
_CHANCE_OF_A_FALSE_FLAG = 0.01


class VectorEncoder(ArrayEncoder, frozen=True, kw_only=True, tag="vectors"):
    """Checks each vector's length, fills a table's gaps, and standardises it if the examples were.

    Attributes:
        features: The header of each feature, if they are a table's columns.
        backbone: The model that made the training data's vectors, if their file said so.
        centre: What is subtracted from each feature, if they are standardised.
        scale: What each is then divided by.
        fill: What a gap in each is taken for, if they have no `centre`.
        is_coarse: Whether a table held only whole numbers and categories.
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
    def fit(
        cls, examples: Dataset, trunk: str | None, image_size: int | None, crop: bool = True
    ) -> tuple[Self, Dataset]:
        """The encoder that takes these examples as they are, until it is `fitted_to` some."""
        if trunk or image_size is not None or not crop:
            raise InputError(
                f"{examples.name} holds vectors. Leave out --trunk, --image-size and --no-crop."
            )
        if any("=" in name for name in examples.features):
            what = f"Fitting the {len(examples.features):,} features of {examples.name}"
            remedy = "Give fewer rows, or fewer categories with --ignore-columns."
            check_memory(_COPIES_IN_A_FIT * examples.inputs.nbytes, what, remedy)
        announce(examples)
        is_coarse = bool(examples.features) and not np.nan_to_num(examples.inputs % 1).any()
        return msgspec.structs.replace(cls.of(examples), is_coarse=is_coarse), examples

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

    def read_examples(self, source: Location | Dataset, reading: Reading) -> Dataset:
        examples = list_dataset(source, replace(reading, features=self.features), None)
        check_same_backbone(examples.backbone, examples.name, self.backbone, "the run")
        return replace(examples, inputs=self.conform(examples.inputs))

    def read_inputs(self, source: Location, reading: Reading) -> Rows:
        rows = list_inputs(source, replace(reading, features=self.features))
        check_same_backbone(rows.backbone, rows.name, self.backbone, "the classifier")
        return rows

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
                "it with. Fill it in, or learn again from a table with headers."
            )
        # A standardised row is small if it is an ordinary one.
        self._warn_of_scale(inputs, may_be_small=bool(self.centre))
        return inputs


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

"""What every kind of input must be able to do."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np
from msgspec import Struct

from metalearn.backbones import Backbone
from metalearn.data import Dataset
from metalearn.data.readers.loading import Location
from metalearn.data.readers.options import Reading
from metalearn.data.readers.rows import Rows

logger = logging.getLogger(__name__)

_SUSPECT_RATIO = 30


class InputEncoder(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    """Turns one kind of input into the array that a trunk or a learner reads.

    Reading and conforming are quick, and refuse what doesn't fit. Embedding may take long.
    """

    is_pretrained: ClassVar[bool] = False
    """Whether it has learned from data that we can't compare with a user's examples."""

    def read_examples(self, source: Location | Dataset, reading: Reading) -> Dataset:
        """Labelled examples, ready for `embed_examples`."""
        raise NotImplementedError

    def read_inputs(self, source: Location, reading: Reading) -> Rows:
        """Rows that need no labels, ready for `conform`."""
        raise NotImplementedError

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        """Checked inputs, ready for `embed`."""
        raise NotImplementedError

    def embed(self, inputs: np.ndarray) -> np.ndarray:
        """The numbers for some conformed inputs. It leaves nothing of them on disk."""
        return inputs

    def embed_examples(
        self, examples: Dataset, before_long_work: Callable[[], None], *, cache: bool = True
    ) -> Dataset:
        """The examples, with numbers in place of their inputs."""
        return examples

    def known_shares(self, read: Dataset | Rows) -> np.ndarray:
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

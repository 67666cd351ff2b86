"""What the classes' names say of them, before any example. It costs a certificate nothing."""

from typing import NamedTuple, Self

import numpy as np

from metalearn.backbones import Backbone
from metalearn.learners.logistic import Fitted

_SCALE_FOR_TEXTS, _SCALE_FOR_IMAGES = 20.0, 100.0
_SCALES_TRIED = (10, 30, 100, 300)
_LEAST_ODDS = 3
"""Names that mean nothing reach these odds at most one time in three."""


class Names(NamedTuple):
    """A backbone's features of the classes' names.

    Attributes:
        features: `[classes, features]`.
        are_examples: Whether a name is one more input of its class, as it is among texts. A
            caption's features lie apart from all images', so they only centre the head.
    """

    features: np.ndarray
    are_examples: bool

    @classmethod
    def of(cls, backbone: Backbone, names: tuple[str, ...]) -> Self | None:
        """None, if the backbone reads no text."""
        features = backbone.embed_names(names)
        return None if features is None else cls(features, not backbone.image_size)

    @property
    def weights(self) -> np.ndarray:
        """[classes, features]: a head that scores each class by the cosine to its name."""
        return self._cosines * (_SCALE_FOR_TEXTS if self.are_examples else _SCALE_FOR_IMAGES)

    @property
    def alone(self) -> Fitted:
        """The classifier that is fitted to no example."""
        head = np.pad(self.weights, [(0, 0), (0, 1)])
        return Fitted(np.zeros_like(self.features[0]), np.float32(1), head)  # type: ignore[arg-type]

    def mean_something(self, inputs: np.ndarray, targets: np.ndarray) -> bool:
        """Whether they predict some examples' classes better than guessing does."""
        from scipy.special import log_softmax, logsumexp

        cosines, rows = inputs.astype(np.float64) @ self._cosines.T, np.arange(len(inputs))
        fits = [log_softmax(scale * cosines, 1)[rows, targets].sum() for scale in _SCALES_TRIED]
        guessing = -len(rows) * np.log(len(self.features))
        return bool(logsumexp(fits) - guessing >= np.log(_LEAST_ODDS * len(fits)))

    @property
    def _cosines(self) -> np.ndarray:
        """An input's features are about as long as a name's."""
        lengths = np.linalg.norm(self.features, axis=1, keepdims=True)
        return self.features / (lengths * lengths.mean())

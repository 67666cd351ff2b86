"""Learns from the fitted examples alone: the head, its temperature, and any change of backbone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
from jax import Array

from metalearn.backbones.backbone import in_words
from metalearn.classifiers.calibration import UNSCORED, Fit, calibrated_fit, folds_of
from metalearn.classifiers.names import Names
from metalearn.classifiers.starting_point import StartingPoint, Support
from metalearn.classifiers.tuned_head import FOLDS, tuned_fit
from metalearn.compiling import split_key
from metalearn.data import Encoder
from metalearn.data.dataset import as_texts
from metalearn.platforms import whole_blocks
from metalearn.tasks import Examples, PyTree
from metalearn.training.progress import progress

_ENCODED_AT_A_TIME = 1024
_KEPT_FROM_FINE_TUNING = 100
"""So many examples are enough to choose a penalty and a temperature."""


@dataclass(frozen=True)
class Lesson:
    """A user's examples, and all that is fixed before they are fitted."""

    start: StartingPoint
    support: Support
    seed: int

    @property
    def key(self) -> Array:
        """The root of all the random streams."""
        return jax.random.key(self.seed)

    @property
    def keys(self) -> tuple[Array, ...]:
        """The keys of the hold-out, of the fit, of its folds and of fine-tuning."""
        return split_key(self.key, 4)

    @cached_property
    def examples(self) -> Examples:
        """All the examples, as the learner reads them."""
        dataset, problem = self.support.embedded, self.start.problem
        inputs, codes = _encoded(self.start.frozen, dataset.inputs)
        codes = jax.device_get(self.start.with_names(dataset, codes))
        groups: PyTree = None if dataset.groups is None else np.unique_inverse(dataset.groups)[1]
        columns: PyTree = inputs, problem.targets(dataset), np.ones(len(inputs), bool), codes
        return Examples(*columns, num_classes=problem.ways, groups=groups)

    @cached_property
    def names(self) -> Names | None:
        """The backbone's features of the classes' names, if they may count."""
        tuning, backbone = self.start.tuning, self.start.tuning and self.start.encoder.pretrained
        if not (tuning and tuning.class_names and backbone):
            return None
        return Names.of(backbone, self.support.embedded.class_names)

    def learned(self, key: Array, rows: np.ndarray) -> tuple[Self, Fit]:
        """The fit to some rows, and the same lesson with any encoder that they have changed."""
        start, (fold_key, tuning_key) = self.start, self.keys[2:]
        if start.tuning is None:
            with progress("fit", 0, 1):
                fit = calibrated_fit(key, fold_key, start.learner, start.state, self._some(rows))
            return self, fit._replace(adapted=finite(fit.adapted))
        lesson, folds = self._scaled_by(rows), folds_of(fold_key, self._some(rows), FOLDS)
        if start.tuning.fine_tune:
            # Features that were tuned on an example flatter it, so only the others are scored.
            is_kept = self._kept_from_fine_tuning(rows, folds)
            lesson = self._fine_tuned(tuning_key, rows[~is_kept])
            folds = np.where(is_kept, 0, UNSCORED)
        examples, names = lesson._some(rows), lesson.names
        with progress("fit", 0, 1):
            fit = tuned_fit(examples, folds, names, start.tuning.penalty)
        return lesson, fit._replace(adapted=finite(fit.adapted))

    def _scaled_by(self, rows: np.ndarray) -> Self:
        """The same lesson, with a table's gaps filled and its columns scaled as some rows say."""
        listed, embedded = self.support
        encoder = self.start.encoder.fitted_to(embedded.inputs[rows], embedded.labels[rows])
        if encoder is self.start.encoder:
            return self
        support = Support(listed, replace(embedded, inputs=encoder.conform(embedded.inputs)))
        return replace(self, start=replace(self.start, encoder=encoder), support=support)

    def _some(self, rows: np.ndarray) -> Examples:
        some = jax.tree.map(lambda leaf: leaf[rows], self.examples)
        return some.replace(balanced=self.start.problem.is_balanced)

    def _kept_from_fine_tuning(self, rows: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Some of one fold, but never all of a class."""
        targets, is_kept = np.asarray(self.examples.targets)[rows], folds == 1
        others = np.bincount(targets, ~is_kept)
        is_kept &= others[targets] > 0
        if self.examples.groups is None:
            spare = np.random.RandomState(self.seed).permutation(np.flatnonzero(is_kept))
            is_kept[spare[_KEPT_FROM_FINE_TUNING:]] = False
        return is_kept

    def _fine_tuned(self, key: Array, rows: np.ndarray) -> Self:
        from metalearn.classifiers.fine_tuning import fine_tuned

        listed, backbone = self.support.listed, self.start.encoder.pretrained
        assert backbone is not None
        inputs, targets = listed.inputs[rows], listed.labels[rows]
        names, features = self.names, self.support.embedded.inputs[rows]
        if names and names.are_examples and names.mean_something(features, targets):
            words = as_texts(map(in_words, listed.class_names))
            inputs, targets = np.append(inputs, words), np.append(targets, range(len(words)))
        encoder = self.start.encoder.with_arrays(fine_tuned(key, backbone, inputs, targets))
        support = Support(listed, encoder.embed(listed))
        return replace(self, start=replace(self.start, encoder=encoder), support=support)


def finite(tree: PyTree) -> PyTree:
    """The arrays on the host, unless one holds NaN or infinity."""
    tree = jax.device_get(tree)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise FloatingPointError("The adapted weights aren't finite. Check the inputs' scale.")
    return tree


def _encoded(encoder: Encoder, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if encoder.trunk is None and encoder.anchors is None:
        return rows, None
    encode, size, blocks = jax.jit(Encoder.__call__), min(len(rows), _ENCODED_AT_A_TIME), []
    with progress("encode", 0, len(rows)) as show:
        for block in whole_blocks(len(rows), size):
            blocks.append(jax.device_get(encode(encoder, rows[block])))
            show(int(block[-1]) + 1)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *blocks)

"""Cross-validates a fit within the fitted examples, and so calibrates its probabilities."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from metalearn.compiling import UNOPTIMISED, jitted_for
from metalearn.evaluation.balancing import fit_balanced, is_uneven
from metalearn.evaluation.predicting import predict_each
from metalearn.learners import Learner
from metalearn.tasks import Examples, PyTree

UNSCORED = -1
"""The fold of an example that is in every fit."""

_FOLDS_AFTER_A_RUN = 3
_FEWEST_ROWS = 2048
_LOG_TEMPERATURES = (-7.0, 7.0)


class OutOfFold(NamedTuple):
    """The logits that some examples got from fits that never saw them.

    Attributes:
        weights: How much each counts. They have mean one.
    """

    logits: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, targets: np.ndarray, *, balanced: bool) -> Self:
        """With `balanced`, each class counts equally."""
        weights = 1 / np.bincount(targets)[targets] if balanced else np.ones(len(targets))
        return cls(np.asarray(logits, np.float64), targets, weights / weights.mean())

    def calibrated(self) -> tuple[float, float]:
        """The temperature with the least log loss, and that loss, summed over the examples.

        As by Laplace's rule, one more example is taken to be of its runner-up class. With no
        mistakes to go by, the temperature would otherwise fall to zero.
        """
        rows, logits = np.arange(len(self.targets)), self.logits
        rivals = np.where(np.arange(logits.shape[1]) == self.targets[:, None], -np.inf, logits)
        doubt = 1 / (len(rows) + 2)
        own = (1 - doubt) * logits[rows, self.targets] + doubt * rivals.max(1)
        below = logits - (top := logits.max(1))[:, None]

        # The loss is convex in 1/temperature, so the sign of its slope says which half to keep.
        low, high = _LOG_TEMPERATURES
        while high - low > 0.005:
            sharpness = np.exp(-(middle := (low + high) / 2))
            totals = (odds := np.exp(sharpness * below)).sum(1)
            slope = self.weights @ (top - own + (odds * below).sum(1) / totals)
            low, high = (middle, high) if slope > 0 else (low, middle)
        loss = self.weights @ (sharpness * (top - own) + np.log(totals))
        return float(1 / sharpness), float(loss)


class Fit(NamedTuple):
    """What was learned from the fitted examples. Outputs are (logits + offsets) / temperature.

    Attributes:
        out_of_fold: What cross-validation showed, offsets included, if the examples allowed it.
        notes: Sentences on what was chosen.
        penalty: That of a head that tuned itself.
    """

    adapted: PyTree
    offsets: np.ndarray
    temperature: float = 1.0
    out_of_fold: OutOfFold | None = None
    notes: tuple[str, ...] = ()
    penalty: float | None = None


def folds_of(key: Array, examples: Examples, count: int) -> np.ndarray:
    """Each example's fold, with classes spread and groups kept whole."""
    if examples.groups is None:
        return ranks_of(key, examples) % count
    return np.asarray(_folds(examples.replace(inputs=None, codes=None), key, count), int)


def ranks_of(key: Array, examples: Examples) -> np.ndarray:
    """`Examples.class_ranks`, padded so that one program serves tasks of many sizes."""
    count = len(examples.mask)
    spare = max(1 << count.bit_length(), _FEWEST_ROWS) - count
    labels = examples.replace(inputs=None, codes=None, groups=None, balanced=False)
    padded = jax.tree.map(lambda leaf: np.pad(leaf, (0, spare)), labels)
    return np.asarray(_class_ranks(padded, key), int)[:count]


def without_lone_classes(folds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The same folds, but a class that lies in only one is never left out."""
    spread = np.bincount(np.unique(np.column_stack([targets, folds]), axis=0)[:, 0])
    return np.where(spread[targets] > 1, folds, UNSCORED)


def cross_validated(
    logits_without: Callable[[np.ndarray], np.ndarray], folds: np.ndarray, examples: Examples
) -> OutOfFold | None:
    """`logits_without` gives some examples' logits, from a fit that leaves them out."""
    if not (is_scored := folds != UNSCORED).any():
        return None
    logits = np.zeros((is_scored.sum(), examples.num_classes))
    for fold in np.unique(folds[is_scored]):
        logits[folds[is_scored] == fold] = logits_without(folds == fold)
    if not np.isfinite(logits).all():
        raise FloatingPointError("The adapted weights aren't finite. Check the inputs' scale.")
    targets = np.asarray(examples.targets)[is_scored]
    return OutOfFold.of(logits, targets, balanced=examples.balanced)


def calibrated_fit(
    key: Array, fold_key: Array, learner: Learner, state: PyTree, examples: Examples
) -> Fit:
    """Any learner's fit, with a temperature if it classifies."""
    uneven = examples.balanced and bool(is_uneven(examples))
    fit = partial(jitted_for(_fit_and_score, learner, uneven), key, state)
    adapted, offsets, _ = jax.device_get(fit(examples))
    if examples.targets.dtype.kind == "f":
        return Fit(adapted, offsets)
    folds = folds_of(fold_key, examples, _FOLDS_AFTER_A_RUN)
    found = cross_validated(
        lambda left_out: np.asarray(fit(examples.replace(mask=~left_out))[2])[left_out],
        without_lone_classes(folds, np.asarray(examples.targets)),
        examples,
    )
    return Fit(adapted, offsets, found.calibrated()[0] if found else 1.0, found)


_class_ranks = jax.jit(Examples.class_ranks, compiler_options=UNOPTIMISED)
_folds = jax.jit(Examples.folds, static_argnums=2, compiler_options=UNOPTIMISED)


@jax.default_matmul_precision("highest")
def _fit_and_score(
    learner: Learner, uneven: bool, key: Array, state: PyTree, examples: Examples
) -> tuple[PyTree, Array, Array]:
    adapted, offsets = fit_balanced(learner, uneven, key, state, examples)
    return adapted, offsets, predict_each(learner, adapted, examples.inputs) + offsets

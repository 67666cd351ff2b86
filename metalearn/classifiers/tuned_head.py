"""The head for when there is no run: logistic regression, tuned within the fitted examples."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from metalearn.classifiers.calibration import (
    UNSCORED,
    Fit,
    OutOfFold,
    cross_validated,
    without_lone_classes,
)
from metalearn.classifiers.names import Names
from metalearn.classifiers.small_fit import fit_on_the_host
from metalearn.evaluation.balancing import EVEN_ENOUGH, evening_offsets
from metalearn.learners.logistic import Fitted, fit_logistic
from metalearn.tasks import Examples

FOLDS = 5
FIRST_PENALTY = 0.1
_STEP, _MOST_STEPS = 5.0, 5
_LEAST_GAIN = 1.0
"""The fall in the total log loss, in nats, that is worth leaving the usual choice for."""
_ENOUGH_SCORED, _MOST_SCORED = 1000, 2000
_SMALL_FIT, _MORE_CLASSES = 2**27, 32
"""Examples × classes × features. Reading the inputs costs as much as some more classes would."""


class _Trial(NamedTuple):
    """One choice of settings, and how it did in cross-validation."""

    fitter: "_Fitter"
    penalty: float
    out_of_fold: OutOfFold | None
    loss: float


def tuned_fit(
    examples: Examples, folds: np.ndarray, names: Names | None, penalty: float | None
) -> Fit:
    """Chooses whether the `names` count, the penalty unless it is given, and then a temperature."""
    inputs, targets = np.asarray(examples.inputs), np.asarray(examples.targets)
    sizes, useful = np.bincount(targets), names and names.mean_something(inputs, targets)
    is_uneven = sizes.max() > EVEN_ENOUGH * sizes.min()
    scored = without_lone_classes(folds, targets)
    if can_search := bool((scored != UNSCORED).any()):
        scored = scored if is_uneven else _enough_of(scored, has_groups=examples.groups is not None)
    elif useful and sizes.max() == 1:  # With every example left out, the names remain.
        scored = np.minimum(folds, 0)

    def trial(fitter: _Fitter, penalty: float) -> _Trial:
        found = cross_validated(
            lambda rows: _logits(fitter.fit(penalty, rows), inputs[rows]), scored, examples
        )
        return _Trial(fitter, penalty, found, found.calibrated()[1] if found else 0.0)

    best = trial(_Fitter(examples, names if useful else None), penalty or FIRST_PENALTY)
    if can_search and useful:
        plain = trial(_Fitter(examples, None), best.penalty)
        best = plain if plain.loss < best.loss - _LEAST_GAIN else best
    for factor in (1 / _STEP, _STEP) if can_search and penalty is None else ():
        for _ in range(_MOST_STEPS):
            if (other := trial(best.fitter, factor * best.penalty)).loss > best.loss - _LEAST_GAIN:
                break
            best = other
        if best.penalty != FIRST_PENALTY:
            break
    adapted = best.fitter.fit(best.penalty, np.zeros(len(targets), bool))
    offsets, temperature, found = np.zeros(examples.num_classes), 1.0, best.out_of_fold
    if found and is_uneven:
        logits = _logits(adapted, inputs)
        logits[scored != UNSCORED], scale = found.logits, found.calibrated()[0]
        offsets = scale * np.asarray(_evening_offsets(logits / scale, examples), np.float64)
        found = found._replace(logits=found.logits + offsets)
    if found:
        temperature = found.calibrated()[0]
    notes = (_of_names(is_used=bool(best.fitter.names)),) if names else ()
    return Fit(jax.device_get(adapted), offsets, temperature, found, notes, best.penalty)


def _of_names(*, is_used: bool) -> str:
    if is_used:
        return "It learned from the words in the classes' names too."
    return "The classes' names didn't help to tell these examples apart, so it ignores them."


def _enough_of(folds: np.ndarray, *, has_groups: bool) -> np.ndarray:
    """Each fold costs a fit, so among many examples only some are scored."""
    numbers, sizes = np.unique(folds[folds != UNSCORED], return_counts=True)
    kept = numbers[np.cumsum(sizes) - sizes < _ENOUGH_SCORED]
    rows = np.flatnonzero(np.isin(folds, kept))
    rows = rows if has_groups else rows[:: 1 + len(rows) // _MOST_SCORED]
    return np.where(np.isin(np.arange(len(folds)), rows), folds, UNSCORED)


def _logits(fitted: Fitted, inputs: np.ndarray) -> np.ndarray:
    centre, scale, head = map(np.asarray, fitted)
    return np.asarray((inputs - centre) / scale @ head[:, :-1].T + head[:, -1], np.float64)


@dataclass(eq=False)
class _Fitter:
    """Fits parts of one set of examples: a small one in NumPy, and a large one in one program."""

    examples: Examples
    names: Names | None
    _starts: dict[bytes, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        inputs, targets = np.asarray(self.examples.inputs), np.asarray(self.examples.targets)
        ways, count = self.examples.num_classes, len(inputs)
        self._prior = np.zeros((ways, inputs.shape[1]), np.float32)
        if self.names and self.names.are_examples:
            inputs = np.concatenate([inputs, self.names.features])
            targets = np.concatenate([targets, np.arange(ways, dtype=targets.dtype)])
        elif self.names:
            self._prior = self.names.weights
        self._inputs, self._targets = inputs, targets
        self._is_small = count * (ways + _MORE_CLASSES) * inputs.shape[1] <= _SMALL_FIT

    def fit(self, penalty: float, left_out: np.ndarray) -> Fitted:
        """The fit to the other examples."""
        kept = ~np.pad(left_out, (0, len(self._targets) - len(left_out)))
        # A start from another fold's fit would have seen this fold's examples.
        start = self._starts.get(key := left_out.tobytes())
        if self._is_small:
            examples = self._inputs[kept], self._targets[kept]
            fitted = fit_on_the_host(*examples, penalty, self._prior, start)
        else:
            mask = np.pad(kept, (0, len(self._padded.mask) - len(kept)))
            start = 0 * np.pad(self._prior, [(0, 0), (0, 1)]) if start is None else start
            fitted = _fit(self._padded.replace(mask=mask), np.float32(penalty), self._prior, start)
        self._starts[key] = (fitted := jax.device_get(fitted)).head
        return fitted

    @cached_property
    def _padded(self) -> Examples:
        """With or without names, and for tasks of about this size, the shape is the same."""
        count, ways = len(self.examples.mask), self.examples.num_classes
        unit = max(2 ** ((count + ways).bit_length() - 4), 32)
        rows = np.arange(count + ways + -(count + ways) % unit)
        last = len(self._targets) - 1
        padded = jax.device_put([x[rows.clip(max=last)] for x in (self._inputs, self._targets)])
        padded.append(rows <= last)
        return Examples(*padded, num_classes=ways, balanced=True)


_evening_offsets = jax.jit(evening_offsets)
_fit = jax.jit(jax.default_matmul_precision("highest")(fit_logistic))

"""The fitter for when there is no run: a linear head, tuned within the fitted examples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from metalearn.backbones.backbone import in_words
from metalearn.classifiers.fitter import (
    UNCALIBRATED,
    UNSCORED,
    Fit,
    Fitter,
    Keys,
    OutOfFold,
    as_examples,
    cross_validated,
    finite,
    folds_of,
    without_lone_classes,
)
from metalearn.classifiers.linear import Logistic, Names, fit_ridge, logits_of
from metalearn.classifiers.network import LOGISTIC, BuiltIn, Network
from metalearn.data import Dataset
from metalearn.data.dataset import as_texts
from metalearn.encoders import AnyEncoder
from metalearn.evaluation.balancing import EVEN_ENOUGH, evening_offsets
from metalearn.learners.logistic import Fitted
from metalearn.tasks import Examples
from metalearn.text import listed
from metalearn.training.progress import progress

_FOLDS = 5
_FIRST_PENALTY = 0.1
_STEP, _MOST_STEPS = 5.0, 5
_LEAST_GAIN = 1.0
"""The fall in the total log loss, in nats, that is worth leaving the usual choice for."""
_ENOUGH_SCORED, _MOST_SCORED = 1000, 2000
_KEPT_FROM_FINE_TUNING = 100
"""So many examples are enough to choose a penalty and a temperature."""
_ERROR_OF_GOOD_NAMES = 0.1
"""With nothing to cross-validate, names that err no more than this are kept alone."""


class _Trial(NamedTuple):
    """One choice of settings, and how it did in cross-validation."""

    solver: Logistic
    penalty: float
    out_of_fold: OutOfFold | None
    loss: float


@dataclass(frozen=True, kw_only=True)
class Head(Fitter):
    """Logistic or ridge regression on an encoder's features.

    Attributes:
        penalty: The price of large weights, or None to cross-validate it.
        names: The classes' names, if they may count.
        fine_tune: Whether the backbone is adapted too.
        weights: How much each example counts in the fit, if not equally.
    """

    penalty: float | None = None
    names: Names | None = None
    fine_tune: bool = False
    weights: np.ndarray | None = None

    def needs_no_example(self, embedded: Dataset) -> bool:
        """One example of each class can't be split, but it can test names that are good."""
        is_one_shot = self.problem.is_balanced and len(embedded.labels) == self.problem.ways
        if not (self.names and is_one_shot) or self.fine_tune:
            return False
        found = self.names.tried_on(embedded.inputs, embedded.labels, self.problem)
        return found.error() <= _ERROR_OF_GOOD_NAMES + 1e-9

    def fit(
        self,
        keys: Keys,
        encoder: AnyEncoder,
        examples: Dataset,
        embedded: Dataset,
        is_held_out: np.ndarray,
    ) -> Fit:
        if is_held_out.all():
            return self._by_names(encoder, embedded, is_held_out)
        is_fitted, names = ~is_held_out & (embedded.labels >= 0), self.names
        scaled = encoder.fitted_to(embedded.inputs[is_fitted], embedded.labels[is_fitted])
        if scaled is not encoder:
            encoder, embedded = scaled, replace(embedded, inputs=scaled.conform(embedded.inputs))
        fitted = as_examples(self.problem, embedded.take(is_fitted))
        folds = folds_of(keys.folds, fitted.replace(targets=embedded.labels[is_fitted]), _FOLDS)
        if not self.problem.has_classes:
            ridge, penalty = fit_ridge(fitted, folds, self.penalty)
            return Fit(encoder, embedded, self._network(finite(ridge)), penalty=penalty)
        if self.fine_tune:
            # Features that were tuned on an example flatter it, so only the others are scored.
            is_kept = _kept_from_fine_tuning(keys.seed, fitted, folds)
            folds, rows = np.where(is_kept, 0, UNSCORED), np.flatnonzero(is_fitted)[~is_kept]
            encoder = self._fine_tuned(keys, encoder, examples, embedded, rows)
            embedded = encoder.embed(examples)
            fitted = as_examples(self.problem, embedded.take(is_fitted))
            if names and encoder.pretrained:
                names = Names.of(encoder.pretrained, examples.class_names)
        weights = None if self.weights is None else self.weights[is_fitted]
        with progress("fit", 0, 1):
            fit = self._tuned(encoder, embedded, fitted, folds, names, weights)
        # Among texts a name is only one more example, so names alone are never the better.
        has_rival = names and not names.are_examples and not self.fine_tune
        if not (has_rival and is_held_out.any() and embedded.groups is None):
            return fit
        alone = self._by_names(encoder, embedded, is_fitted)
        error = fit.out_of_fold.error() if fit.out_of_fold else _ERROR_OF_GOOD_NAMES
        assert alone.out_of_fold is not None
        return replace(alone if alone.out_of_fold.error() <= error else fit, candidates=2)

    def _tuned(
        self,
        encoder: AnyEncoder,
        embedded: Dataset,
        fitted: Examples,
        folds: np.ndarray,
        names: Names | None,
        weights: np.ndarray | None,
    ) -> Fit:
        """Chooses whether the `names` count, any penalty, offsets, and then a temperature."""
        inputs, targets = np.asarray(fitted.inputs), np.asarray(fitted.targets)
        sizes, are_useful = np.bincount(targets), names and names.beat_guessing(inputs, targets)
        unseen = tuple(sorted({*self.declared} - {*targets.tolist()}))
        is_uneven = fitted.balanced and sizes.max() > EVEN_ENOUGH * sizes.min()
        scored = without_lone_classes(folds, targets)
        if can_search := bool((scored != UNSCORED).any()):
            if not is_uneven:
                scored = _enough_of(scored, has_groups=fitted.groups is not None)
        elif are_useful and sizes.max() == 1:  # With every example left out, the names remain.
            scored = np.minimum(folds, 0)

        def trial(solver: Logistic, penalty: float) -> _Trial:
            found = cross_validated(
                lambda rows: logits_of(solver.fit(penalty, rows), inputs[rows]),
                scored,
                fitted,
                weights,
            )
            return _Trial(solver, penalty, found, found.calibrated()[1] if found else 0.0)

        solver = Logistic(fitted, names if are_useful or unseen else None, weights, unseen)
        best = trial(solver, self.penalty or _FIRST_PENALTY)
        if can_search and are_useful and not unseen:
            plain = trial(Logistic(fitted, None, weights), best.penalty)
            best = plain if plain.loss < best.loss - _LEAST_GAIN else best
        if can_search and self.penalty is None:
            best = _searched(trial, best)
        head = finite(best.solver.fit(best.penalty, np.zeros(len(targets), bool)))
        network, found = self._network(head), best.out_of_fold
        if found and is_uneven:
            logits = logits_of(head, inputs)
            logits[scored != UNSCORED], scale = found.logits, found.calibrated()[0]
            offsets = scale * np.asarray(_evening_offsets(logits / scale, fitted), np.float64)
            found = found._replace(logits=found.logits + offsets)
            network = replace(network, offsets=tuple(offsets.tolist()))
        notes = []
        if best.solver.names:
            notes.append("It learned from the words in the classes' names too.")
        elif names:
            notes.append(
                "The classes' names didn't help to tell these examples apart, so it ignores them."
            )
        if unseen:
            words = listed(embedded.class_names[x] for x in unseen)
            notes.append(f"It has only their names to go by for {words}.")
        if found:
            network = replace(network, temperature=found.calibrated()[0])
        else:
            notes.append(UNCALIBRATED)
        return Fit(encoder, embedded, network, found, tuple(notes), best.penalty)

    def _by_names(self, encoder: AnyEncoder, embedded: Dataset, rows: np.ndarray) -> Fit:
        """The names alone. The rows only set the temperature, which changes no label."""
        assert self.names is not None
        network, note = self._network(self.names.alone), "It goes by the classes' names alone"
        if not rows.any():
            return Fit(encoder, embedded, network, notes=(f"{note}.", UNCALIBRATED), by_names=True)
        found = self.names.tried_on(embedded.inputs[rows], embedded.labels[rows], self.problem)
        network = replace(network, temperature=found.calibrated()[0])
        notes = (f"{note}, so the examples could test it.",)
        return Fit(encoder, embedded, network, found, notes, by_names=True)

    def _network(self, weights: Fitted) -> Network:
        description = BuiltIn(head="logistic", balanced=self.problem.is_balanced)
        offsets = (0.0,) * self.problem.ways
        return Network(description, LOGISTIC, {"frozen": None, "adapted": weights}, offsets=offsets)

    def _fine_tuned(
        self,
        keys: Keys,
        encoder: AnyEncoder,
        examples: Dataset,
        embedded: Dataset,
        rows: np.ndarray,
    ) -> AnyEncoder:
        from metalearn.classifiers.fine_tuning import fine_tuned

        assert encoder.pretrained is not None
        inputs, targets, names = examples.inputs[rows], examples.labels[rows], self.names
        learned = np.unique(targets)
        if names and names.are_examples and names.beat_guessing(embedded.inputs[rows], targets):
            words = as_texts(map(in_words, examples.class_names))[learned]
            inputs, targets = np.append(inputs, words), np.append(targets, learned)
        targets, backbone = np.searchsorted(learned, targets), encoder.pretrained
        changed = fine_tuned(keys.fine_tuning, backbone, inputs, targets, self.problem.is_balanced)
        return encoder.with_arrays(changed)


def _searched(trial: Callable[[Logistic, float], _Trial], first: _Trial) -> _Trial:
    """Lowers the penalty while the loss falls or, if it doesn't, raises it."""
    for factor in (1 / _STEP, _STEP):
        best = first
        for _ in range(_MOST_STEPS):
            if (other := trial(best.solver, factor * best.penalty)).loss > best.loss - _LEAST_GAIN:
                break
            best = other
        if best is not first:
            break
    return best


def _enough_of(folds: np.ndarray, *, has_groups: bool) -> np.ndarray:
    """Each fold costs a fit, so among many examples only some are scored."""
    numbers, sizes = np.unique(folds[folds != UNSCORED], return_counts=True)
    kept = numbers[np.cumsum(sizes) - sizes < _ENOUGH_SCORED]
    rows = np.flatnonzero(np.isin(folds, kept))
    rows = rows if has_groups else rows[:: 1 + len(rows) // _MOST_SCORED]
    return np.where(np.isin(np.arange(len(folds)), rows), folds, UNSCORED)


def _kept_from_fine_tuning(seed: int, fitted: Examples, folds: np.ndarray) -> np.ndarray:
    """Some of one fold, but never all of a class."""
    targets, is_kept = np.asarray(fitted.targets), folds == 1
    is_kept &= np.bincount(targets, ~is_kept)[targets] > 0
    if fitted.groups is None:
        spare = np.random.RandomState(seed).permutation(np.flatnonzero(is_kept))
        is_kept[spare[_KEPT_FROM_FINE_TUNING:]] = False
    return is_kept


_evening_offsets = jax.jit(evening_offsets)

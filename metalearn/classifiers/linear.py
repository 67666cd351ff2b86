"""Solves for a linear head: from some examples, and from what the classes' names say of them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from metalearn.backbones import Backbone
from metalearn.classifiers.fitter import OutOfFold
from metalearn.evaluation.problem_base import Problem
from metalearn.learners.logistic import MOST_STEPS, TOLERANCE, Fitted, fit_logistic
from metalearn.tasks import Examples

_SCALE_FOR_TEXTS, _SCALE_FOR_IMAGES = 20.0, 100.0
_SCALES_TRIED = (10, 30, 100, 300)
_LEAST_ODDS = 3
"""Names that mean nothing reach these odds at most one time in three."""
_SMALL_FIT, _MORE_CLASSES = 2**29, 32
"""Examples × classes × features. Reading the inputs costs as much as some more classes would."""
_RIDGE_PENALTIES = np.geomspace(1e3, 1e-5, 33)
_MEMORY = 6
_MOST_HALVINGS = 20
_BIAS_UNIT = 0.4
"""The biases have more curvature than the weights. In this unit, a third fewer steps are needed."""


class Names(NamedTuple):
    """A backbone's features of the classes' names. They cost a certificate nothing.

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

    def tried_on(self, inputs: np.ndarray, targets: np.ndarray, problem: Problem) -> OutOfFold:
        """What they alone make of some examples."""
        return OutOfFold.of(inputs @ self.weights.T, targets, balanced=problem.is_balanced)

    def beat_guessing(self, inputs: np.ndarray, targets: np.ndarray) -> bool:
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


@dataclass(eq=False)
class Logistic:
    """Fits parts of one set of examples: a small one in NumPy, and a large one in one program."""

    examples: Examples
    names: Names | None
    weights: np.ndarray | None = None
    unseen: tuple[int, ...] = ()
    """The classes that have only their names."""
    _starts: dict[bytes, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        inputs, targets = np.asarray(self.examples.inputs), np.asarray(self.examples.targets)
        ways, count = self.examples.num_classes, len(inputs)
        self._prior = np.zeros((ways, inputs.shape[1]), np.float32)
        if self.names and self.names.are_examples:
            # Only held-out rows may have brought in the others.
            learned = np.unique([*targets, *self.unseen]).astype(targets.dtype)
            inputs = np.concatenate([inputs, self.names.features[learned]])
            targets = np.concatenate([targets, learned])
        elif self.names:
            self._prior = self.names.weights
        self._inputs, self._targets = inputs, targets
        self._weights = np.ones(len(targets))
        self._is_small = count * (ways + _MORE_CLASSES) * inputs.shape[1] <= _SMALL_FIT
        if self.weights is not None:  # The compiled fit takes none.
            self._weights[:count], self._is_small = self.weights / self.weights.mean(), True

    def fit(self, penalty: float, left_out: np.ndarray) -> Fitted:
        """The fit to the other examples."""
        kept = ~np.pad(left_out, (0, len(self._targets) - len(left_out)))
        # A start from another fold's fit would have seen this fold's examples.
        start = self._starts.get(key := left_out.tobytes())
        if self._is_small:
            targets, weights = self._targets[kept], self._weights[kept]
            if self.examples.balanced:
                weights = weights / np.bincount(targets)[targets]
            fitted = fit_on_the_host(
                self._inputs[kept], targets, weights, penalty, self._prior, start
            )
        else:
            mask = np.pad(kept, (0, len(self._padded.mask) - len(kept)))
            if start is None:
                start = np.zeros(np.add(self._prior.shape, (0, 1)), np.float32)
            fitted = _fit(self._padded.replace(mask=mask), np.float32(penalty), self._prior, start)
        self._starts[key] = (fitted := jax.device_get(fitted)).head
        if not self.unseen or not self.names or self.names.are_examples:
            return fitted
        # No image holds up such a class's bias. It keeps its caption, and moves as the others did.
        centre, scale, head = map(np.array, fitted)
        prior = np.column_stack([scale * self._prior, self._prior @ centre])
        unseen, seen = list(self.unseen), np.unique(self._targets)
        head[unseen] = prior[unseen] + (head - prior)[seen].mean(0)
        return fitted._replace(head=head)

    @cached_property
    def _padded(self) -> Examples:
        """With or without names, and for tasks of about this size, the shape is the same."""
        count, ways = len(self.examples.mask), self.examples.num_classes
        unit = max(2 ** ((count + ways).bit_length() - 4), 32)
        rows = np.arange(count + ways + -(count + ways) % unit)
        last = len(self._targets) - 1
        padded = jax.device_put([x[rows.clip(max=last)] for x in (self._inputs, self._targets)])
        padded.append(rows <= last)
        return Examples(*padded, num_classes=ways, balanced=self.examples.balanced)


def fit_ridge(examples: Examples, folds: np.ndarray, penalty: float | None) -> tuple[Fitted, float]:
    """Ridge regression and its penalty, which the `folds` choose unless it is given."""
    inputs, targets = np.asarray(examples.inputs, np.float64), np.asarray(examples.targets)[:, 0]
    centre = inputs.mean(0)
    scale = np.sqrt(inputs.var(0).sum()) or 1.0
    features = (inputs - centre) / scale

    def heads(rows: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """One for each penalty, from one decomposition."""
        means, mean = features[rows].mean(0), targets[rows].mean()
        left, sizes, right = np.linalg.svd(features[rows] - means, full_matrices=False)
        slopes = sizes * ((targets[rows] - mean) @ left) / (sizes**2 + penalties[:, None]) @ right
        return np.column_stack([slopes, mean - slopes @ means])

    if penalty is None:
        errors = np.zeros(len(_RIDGE_PENALTIES))
        for left_out in (folds == fold for fold in np.unique(folds) if np.ptp(folds)):
            found = heads(~left_out, _RIDGE_PENALTIES)
            predicted = features[left_out] @ found[:, :-1].T + found[:, -1]
            errors += np.square(predicted - targets[left_out, None]).sum(0)
        penalty = float(_RIDGE_PENALTIES[errors.argmin()])
    head = heads(np.ones(len(targets), bool), np.array([penalty]))
    return Fitted(*(np.asarray(x, np.float32) for x in (centre, scale, head))), penalty  # type: ignore[arg-type]


def logits_of(fitted: Fitted, inputs: np.ndarray) -> np.ndarray:
    """`[inputs, classes]`, with nothing compiled."""
    centre, scale, head = map(np.asarray, fitted)
    return np.asarray((inputs - centre) / scale @ head[:, :-1].T + head[:, -1], np.float64)


def fit_on_the_host(
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    prior: np.ndarray,
    start: np.ndarray | None,
) -> Fitted:
    """`fit_logistic` in NumPy, for tasks that take less time than XLA's compiling."""
    shares, wide = weights / weights.sum(), inputs.astype(np.float64)
    centre = shares @ wide
    scale = np.sqrt(shares @ np.square(wide - centre).sum(1)) or 1.0
    strength = np.float32(penalty * (shares @ shares))
    unit = np.append(np.ones(wide.shape[1]), _BIAS_UNIT).astype(np.float32)
    design = np.column_stack([(wide - centre) / scale, np.ones(len(wide))]).astype(np.float32)
    design, weights, own = design * unit, shares.astype(np.float32), (targets, np.arange(len(wide)))
    mean = np.column_stack([scale * prior, prior @ centre]).astype(np.float32) / unit

    def with_slope(head: np.ndarray) -> tuple[float, np.ndarray]:
        logits, offset = head @ design.T, head - mean
        logits -= logits.max(0)
        totals, offset[:, -1] = (odds := np.exp(logits)).sum(0), 0
        loss = shares @ (np.log(totals) - logits[own]) + strength / 2 * np.vdot(offset, offset)
        odds *= weights / totals
        odds[own] -= weights
        return loss, odds @ design + strength * offset

    head = _minimised(with_slope, mean if start is None else start / unit, unit) * unit
    return Fitted(*(np.asarray(x, np.float32) for x in (centre, scale, head)))  # type: ignore[arg-type]


def _minimised(
    with_slope: Callable[[np.ndarray], tuple[float, np.ndarray]],
    point: np.ndarray,
    unit: np.ndarray,
) -> np.ndarray:
    """L-BFGS with backtracking. SciPy's spends several times as long on its own bookkeeping."""
    (value, slope), history = with_slope(point), deque[tuple](maxlen=_MEMORY)
    for _ in range(MOST_STEPS):
        if not np.linalg.norm(slope / unit) > TOLERANCE:
            break
        step = -_newton_step(slope, history)
        for _ in range(_MOST_HALVINGS):
            new_value, new_slope = with_slope(point + step)
            if new_value <= value + 1e-4 * np.vdot(slope, step):
                break
            step /= 2
        else:  # Rounding hides any further gain.
            break
        if (curvature := np.vdot(step, change := new_slope - slope)) > 0:
            history.append((step, change, curvature))
        point, value, slope = point + step, new_value, new_slope
    return point


def _newton_step(slope: np.ndarray, history: deque[tuple]) -> np.ndarray:
    """The slope times the inverse Hessian that the last steps suggest, by the two-loop rule."""
    if not history:
        return slope / np.linalg.norm(slope)
    found, parts = slope.copy(), []
    for step, change, curvature in reversed(history):
        parts.append(np.vdot(step, found) / curvature)
        found -= parts[-1] * change
    _, change, curvature = history[-1]
    found *= curvature / np.vdot(change, change)
    for step, change, curvature in history:
        found += (parts.pop() - np.vdot(change, found) / curvature) * step
    return found


_fit = jax.jit(jax.default_matmul_precision("highest")(fit_logistic))

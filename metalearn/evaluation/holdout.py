"""The hold-out certificate: any learner is fitted to some examples, and tested on the others."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.errors import InputError
from metalearn.evaluation.assumptions import (
    check_classes,
    check_holdout,
    check_rows_apart,
    check_unseen,
    is_transductive,
)
from metalearn.evaluation.balancing import fit_balanced
from metalearn.evaluation.certificate import POPULATION, Certificate, NoCertificateError
from metalearn.evaluation.losses import Error, ScoredLoss
from metalearn.evaluation.posterior import SplitShape, split_support
from metalearn.learners import GradientLearner, Learner, LogisticRegression, PacBayesLearner
from metalearn.learners.interface import Loss
from metalearn.models.decisions import zero_one_loss
from metalearn.tasks import Examples, PyTree

PREDICTOR = "the class with the largest logit, after fitting the examples that were not held out"
REGRESSOR = "the fit to the examples that were not held out"
_FEW_SHOTS = 30


@dataclass(frozen=True, kw_only=True)
class HoldoutCertificate(Certificate):
    """What `certify_holdout` returns: a certificate for one task, and its classifier.

    Attributes:
        bound: The upper bound on the error.
        delta: The chance that the bound is wrong.
        terms: Named parts that add up to the bound.
        predictor: In words, the classifier that the bound is about.
        population: In words, the inputs or tasks that it is about, and what it assumes of them.
        vacuous: Whether guessing among the classes would do as well.
        errors: How many of the held-out examples it got wrong.
        held_out: Which rows of the support were held out, as booleans.
        adapted: What the learner made of the other rows.
        offsets: `[classes]`, added to its logits. They are zero unless the classes are unequal.
        predict: From inputs to the certified classifier's logits, offsets and all.
    """

    errors: int
    held_out: np.ndarray = field(repr=False)
    adapted: PyTree = field(repr=False)
    offsets: np.ndarray = field(repr=False)
    predict: Callable[[Array], Array] = field(repr=False)


class HoldoutShape(NamedTuple):
    """What the labels alone say of a split. It is static, so the learner gets no other rows.

    A split that isn't `balanced` ignores the labels, and certifies the plain mean loss.
    """

    fraction: float
    fitted: int
    held_out: int
    uneven: bool
    balanced: bool = True

    @classmethod
    def plain(cls, count: int) -> Self:
        """The split of so many examples of a natural task."""
        if count < 2:
            raise NoCertificateError("It needs 2 examples: one to learn from, and one to test on.")
        fitted = max(round(default_fraction(count) * count), 1)
        return cls(fitted / count, fitted, count - fitted, uneven=False, balanced=False)

    @classmethod
    def of(cls, support: Examples, fraction: float | None = None) -> Self:
        """The shape of one task's split, whatever its key."""
        if fraction is None:
            fraction = default_fraction(check_classes(support))
        held_out, _, uneven = SplitShape.of(support, fraction)
        return cls(fraction, int(np.sum(support.mask)) - held_out, held_out, uneven)


class HoldoutFit(NamedTuple):
    """A fit, and the rows of the support that it never saw."""

    adapted: PyTree
    offsets: Array
    held_out: Array


def certify_holdout(
    key: Array,
    learner: Learner,
    state: PyTree,
    support: Examples,
    *,
    delta: float = 0.05,
    fit_fraction: float | None = None,
    seen_inputs: Array | None = None,
) -> HoldoutCertificate:
    """Holds out equally many examples of each class, fits the rest, and bounds that fit's error.

    With k errors on m held-out examples, the bound is Clopper and Pearson's exact binomial one:

        the p at which P(Binomial(m, p) ≤ k) = δ, but at least (k + 1)/m

    The error is class-balanced, and so is the fit. Call it once for a task: the best of several
    keys or learners is not certified.

    Args:
        key: Seeds the split and the fit.
        learner: Any learner of classifiers.
        state: Its meta-learned state.
        support: The task's examples.
        delta: The chance that the certificate is wrong.
        fit_fraction: The share of the smallest class that is fitted. By default it is 0.4 up to 30
            examples, and 0.5 above.
        seen_inputs: The `[rows, ...]` inputs that trained `state`. A support that holds one of them
            is refused.

    Raises:
        NoCertificateError: If an assumption doesn't hold.
    """
    for name, value in {"delta": delta, "fit_fraction": fit_fraction}.items():
        if value is not None and not 0 < value < 1:
            raise InputError(f"{name} must be between 0 and 1, not {value}.")
    check_holdout(learner, support)
    check_rows_apart(learner, state, support)
    if seen_inputs is not None:
        check_unseen(support, seen_inputs)
    shape = HoldoutShape.of(support, fit_fraction)
    fit = jax.jit(partial(fit_holdout, learner, shape))(key, state, support)
    errors = jax.jit(partial(count_errors, learner, shape))(fit, support)
    if not np.isfinite(errors):
        raise FloatingPointError(
            "The fit isn't finite. Check the inputs, or lower the learning rates."
        )
    loss = Error(support.num_classes)
    return HoldoutCertificate(
        **vars(holdout_certificate(loss, int(errors), shape.held_out, delta, balanced=True)),
        errors=int(errors),
        held_out=np.asarray(fit.held_out),
        adapted=fit.adapted,
        offsets=np.asarray(fit.offsets),
        predict=partial(jax.jit(partial(logits_of, learner)), fit),
    )


def default_fraction(smallest: int) -> float:
    """The share to fit that gave the tightest certificates, for a smallest class of this size."""
    return 0.4 if smallest <= _FEW_SHOTS else 0.5


def holdout_certificate(
    loss: ScoredLoss, total: float, count: int, delta: float, *, balanced: bool
) -> Certificate:
    """For a fit whose bounded loss came to `total` on `count` held-out examples.

    They are equally many of each class if it is `balanced`, and else rows of a natural task.
    """
    plain = (
        f"the {loss.name} on new rows of this task, if its rows are independent draws "
        "and played no part in the run"
    )
    bound = loss.upper_bound(total, count, delta)
    return Certificate(
        bound=bound,
        delta=delta,
        terms={"empirical": total / count, "margin": bound - total / count},
        predictor=PREDICTOR if isinstance(loss, Error) else REGRESSOR,
        population=POPULATION if balanced else plain,
        vacuous=loss.is_vacuous(bound),
    )


@jax.default_matmul_precision("highest")
def fit_holdout(
    learner: Learner, shape: HoldoutShape, key: Array, state: PyTree, support: Examples
) -> HoldoutFit:
    """The pure part of `certify_holdout`, which can be mapped across tasks of one `shape`."""
    split_key, fit_key = jax.random.split(key)
    if shape.balanced:
        fitted, held_out = split_support(split_key, support, shape.fraction)
    else:
        is_fitted = jnp.argsort(jnp.argsort(support.random_priorities(split_key))) < shape.fitted
        fitted, held_out = (support.replace(mask=support.mask & x) for x in (is_fitted, ~is_fitted))
    fitted = fitted.compact(shape.fitted)
    adapted, offsets = fit_balanced(learner, shape.uneven, fit_key, state, fitted)
    return HoldoutFit(adapted, offsets, held_out.mask)


def count_errors(
    learner: Learner,
    shape: HoldoutShape,
    fit: HoldoutFit,
    support: Examples,
    loss: Loss = zero_one_loss,
) -> Array:
    """The fit's total loss on the held-out examples, or NaN if its logits aren't finite."""
    held_out = support.replace(mask=fit.held_out).compact(shape.held_out)
    logits = logits_of(learner, fit, held_out.inputs)
    errors = loss(logits, held_out.targets).sum()
    return jnp.where(jnp.isfinite(logits).all(), errors, jnp.nan)


@jax.default_matmul_precision("highest")
def logits_of(learner: Learner, fit: HoldoutFit, inputs: Array) -> Array:
    """The certified classifier's logits."""
    return predict_each(learner, fit.adapted, inputs) + fit.offsets


def predict_each(learner: Learner, adapted: PyTree, inputs: Array) -> Array:
    """`learner.predict`. A user's own gets one input at a time, so that none depends on another."""
    is_ours = isinstance(learner, PacBayesLearner | GradientLearner | LogisticRegression)
    if is_ours or is_transductive(learner):
        return learner.predict(adapted, inputs)
    return jax.vmap(lambda row: learner.predict(adapted, row[None])[0])(inputs)

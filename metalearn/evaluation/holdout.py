"""The hold-out certificate: any learner is fitted to some examples, and tested on the others."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.compiling import UNOPTIMISED
from metalearn.errors import InputError
from metalearn.evaluation.assumptions import (
    check_classes,
    check_rows_apart,
    check_unseen,
)
from metalearn.evaluation.balancing import fit_balanced
from metalearn.evaluation.certificate import Certificate, reporting_precision
from metalearn.evaluation.posterior import split_support
from metalearn.evaluation.predicting import predict_each, with_spread
from metalearn.evaluation.problems import BalancedClasses, HoldoutShape, Problem
from metalearn.learners import Learner
from metalearn.tasks import Examples, PyTree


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


class HoldoutFit(NamedTuple):
    """A fit, and the rows of the support that it never saw."""

    adapted: PyTree
    offsets: Array
    held_out: Array


class HeldOutScores(struct.PyTreeNode):
    """What a fit made of the examples that it never saw. Its guarantees are functions of these.

    Attributes:
        outputs: `[examples, outputs]`, the logits with any offsets, or standardised predictions.
        targets: What a learner would have been given for each.
        problem: Says how the examples were drawn, and what counts as an error.
        groups: Each one's group, if whole groups were held out.
    """

    outputs: Any
    targets: Any
    problem: Problem = struct.field(pytree_node=False)
    groups: Any = None

    @property
    def group_count(self) -> int:
        """How many groups were held out, or 0 if the examples are in none."""
        return 0 if self.groups is None else len(np.unique(self.groups))

    def losses(self) -> Array:
        """Each example's bounded loss, or NaN if an output isn't finite."""
        losses = self.problem.bounded_loss(self.outputs, self.targets)
        return jnp.where(jnp.isfinite(self.outputs).all(), losses, jnp.nan)

    def certificate(self, delta: float) -> Certificate:
        """The bound on the fit's mean loss on new examples."""
        with reporting_precision():  # Logits that tie in float32 may differ as `predict` has them.
            losses = jax.jit(HeldOutScores.losses, compiler_options=UNOPTIMISED)(self)
        problem, losses = self.problem, np.asarray(losses, np.float64)
        if not np.isfinite(losses).all():
            raise FloatingPointError(
                "The fit isn't finite. Check the inputs, or lower the learning rates."
            )
        if self.groups is None:
            bound = problem.upper_bound(float(losses.sum()), len(losses), delta)
            population = problem.population()
        else:
            own = np.unique(self.groups, return_inverse=True)[1]
            losses = np.bincount(own, losses) / np.bincount(own)
            bound = problem.mean_bound(float(losses.mean()), len(losses), delta)
            population = (
                f"the {problem.bounded_name()} on a row of a new group, with each group counting "
                "equally, if the groups are independent draws and played no part in the run"
            )
        mean = float(losses.sum()) / len(losses)
        return Certificate(
            bound=bound,
            delta=delta,
            terms={"empirical": mean, "margin": bound - mean},
            predictor=problem.predictor,
            population=population,
            vacuous=problem.is_vacuous(bound),
        )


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

    If the support has `groups`, whole ones are held out. The bound is then on the error on a row of
    a new group: kl_inverse(the mean of the G held-out groups' errors, ln(1/δ)/G).

    Args:
        key: Seeds the split and the fit.
        learner: Any learner of classifiers.
        state: Its meta-learned state.
        support: The task's examples.
        delta: The chance that the certificate is wrong.
        fit_fraction: The share of the smallest class that is fitted. By default it is 0.4 up to 30
            examples and 0.5 above, or more if that still holds out a fifth and about 150 in all.
        seen_inputs: The `[rows, ...]` inputs that trained `state`. A support that holds one of them
            is refused.

    Raises:
        NoCertificateError: If an assumption doesn't hold.
    """
    for name, value in {"delta": delta, "fit_fraction": fit_fraction}.items():
        if value is not None and not 0 < value < 1:
            raise InputError(f"{name} must be between 0 and 1, not {value}.")
    check_classes(support)
    problem = BalancedClasses(ways=support.num_classes)
    shape = problem.holdout_shape(key, learner, support, fit_fraction)
    check_rows_apart(learner, state, support)
    if seen_inputs is not None:
        check_unseen(support, seen_inputs)
    fit = jax.jit(partial(fit_holdout, learner, shape))(key, state, support)
    scores = jax.jit(partial(score_held_out, learner, problem, shape))(fit, support)
    return HoldoutCertificate(
        **vars(scores.certificate(delta)),
        errors=int(scores.losses().sum()),
        held_out=np.asarray(fit.held_out),
        adapted=fit.adapted,
        offsets=np.asarray(fit.offsets),
        predict=partial(jax.jit(partial(logits_of, learner)), fit),
    )


@jax.default_matmul_precision("highest")
def fit_holdout(
    learner: Learner, shape: HoldoutShape, key: Array, state: PyTree, support: Examples
) -> HoldoutFit:
    """The pure part of `certify_holdout`, which can be mapped across tasks of one `shape`."""
    split_key, fit_key = jax.random.split(key)
    is_held_out = held_out_mask(shape, split_key, support)
    fitted = support.replace(mask=support.mask & ~is_held_out, balanced=shape.balanced)
    fitted = fitted.zero_padding().compact(shape.fitted)
    adapted, offsets = fit_balanced(learner, shape.uneven, fit_key, state, fitted)
    return HoldoutFit(adapted, offsets, is_held_out)


def held_out_mask(shape: HoldoutShape, key: Array, support: Examples) -> Array:
    """Which rows are held out. It reads no inputs."""
    if shape.groups:
        return support.mask & jnp.isin(jnp.asarray(support.groups), jnp.array(shape.groups))
    if shape.balanced:
        return split_support(key, support, shape.fraction)[1].mask
    return support.mask & (jnp.argsort(jnp.argsort(support.random_priorities(key))) >= shape.fitted)


def score_held_out(
    learner: Learner, problem: Problem, shape: HoldoutShape, fit: HoldoutFit, support: Examples
) -> HeldOutScores:
    """The fit's outputs on the examples that it never saw."""
    held_out = support.replace(mask=fit.held_out).compact(shape.held_out)
    outputs = logits_of(learner, fit, held_out.inputs)
    return HeldOutScores(outputs, held_out.targets, problem, held_out.groups)


@jax.default_matmul_precision("highest")
def logits_of(learner: Learner, fit: HoldoutFit, inputs: Array) -> Array:
    """The certified classifier's logits, or a regression's values and any spreads."""
    outputs = predict_each(learner, fit.adapted, inputs) + fit.offsets
    return with_spread(learner, fit.adapted, inputs, outputs)

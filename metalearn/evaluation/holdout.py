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
from jax.tree_util import Partial

from metalearn import bounds
from metalearn.compiling import UNOPTIMISED
from metalearn.errors import InputError
from metalearn.evaluation.assumptions import (
    check_classes,
    check_inductive,
    check_rows_apart,
    check_unseen,
)
from metalearn.evaluation.balancing import fit_balanced
from metalearn.evaluation.certificate import Certificate, each_task, own_ways, reporting_precision
from metalearn.evaluation.posterior import split_support
from metalearn.evaluation.predicting import predict_each, with_spread
from metalearn.evaluation.problem_base import HoldoutShape, Problem
from metalearn.learners import Learner
from metalearn.tasks import Examples, PyTree, map_rows, without_rows

_bounded_mean = jax.jit(bounds.bounded_mean)


@dataclass(frozen=True, kw_only=True)
class HoldoutCertificate(Certificate):
    """What `certify_holdout` returns: a `Certificate` for one task, and its classifier.

    Attributes:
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


@dataclass(frozen=True)
class _Classes(Problem):
    ways: int
    is_balanced = True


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
        population = problem.population()
        if self.groups is not None:
            own = np.unique(self.groups, return_inverse=True)[1]
            losses = np.bincount(own, losses) / np.bincount(own)
            population = (
                f"the {problem.bounded_name()} on a row of a new group, with each group counting "
                "equally, if the groups are independent draws and played no part in the run"
            )
        if self.groups is None and problem.has_classes:
            bound = problem.upper_bound(float(losses.sum()), len(losses), delta)
        else:
            with reporting_precision():
                shares = np.minimum(losses / problem.limit(), 1)
                bound = problem.limit() * float(_bounded_mean(losses=shares, delta=delta).total)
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
) -> Any:
    """Holds out equally many examples of each class, fits the rest, and bounds that fit's error.

    With k errors on m held-out examples, the bound is Clopper and Pearson's exact binomial one:

        the p at which P(Binomial(m, p) ≤ k) = δ, but at least (k + 1)/m

    The error is class-balanced, and so is the fit. Call it once for a task: the best of several
    keys or learners is not certified.

    If the support has `groups`, whole ones are held out. The bound is then on the error on a row of
    a new group: `bounds.bounded_mean` of the held-out groups' errors.

    Args:
        key: Seeds the split and the fit.
        learner: Any learner of classifiers.
        state: Its meta-learned state.
        support: The task's examples, or a batch of tasks, which the key is split among.
        delta: The chance that the certificate is wrong.
        fit_fraction: The share of the smallest class that is fitted. By default it is 0.4 up to 30
            examples and 0.5 above, or more if that still holds out a fifth and about 150 in all.
        seen_inputs: The `[rows, ...]` inputs that trained `state`. A support that holds one of them
            is refused.

    Returns:
        A `HoldoutCertificate` or, for a batch, a list. Each is wrong with its own chance δ.

    Raises:
        NoCertificateError: If an assumption doesn't hold.
    """
    for name, value in {"delta": delta, "fit_fraction": fit_fraction}.items():
        if value is not None and not 0 < value < 1:
            raise InputError(f"{name} must be between 0 and 1, not {value}.")
    check_classes(support)
    check_inductive(learner)
    check_rows_apart(learner, state, support)
    if seen_inputs is not None:
        check_unseen(support, seen_inputs)
    predict = jax.jit(partial(logits_of, learner))

    def certified(fit: HoldoutFit, task: Examples) -> HoldoutCertificate:
        held_out = np.asarray(fit.held_out)
        rows = map_rows(lambda leaf: np.asarray(leaf)[held_out], task)
        problem = _Classes(own_ways(task))
        scores = HeldOutScores(predict(fit, rows.inputs), rows.targets, problem, rows.groups)
        return HoldoutCertificate(
            **vars(scores.certificate(delta)),
            errors=int(scores.losses().sum()),
            held_out=held_out,
            adapted=fit.adapted,
            offsets=np.asarray(fit.offsets),
            predict=partial(predict, fit),
        )

    def certify_one(key: Array, task: Examples) -> HoldoutCertificate:
        shape = _Classes(task.num_classes).holdout_shape(key, learner, task, fit_fraction)
        return certified(jax.jit(partial(fit_holdout, learner, shape))(key, state, task), task)

    if support.mask.ndim == 1:
        return certify_one(key, support)
    keys, tasks = jax.random.split(key, len(support.mask)), each_task(jax.device_get(support))
    if support.groups is not None:  # Which groups are held out is a part of a split's shape.
        return list(map(certify_one, keys, tasks))
    shape, fractions = HoldoutShape.covering([HoldoutShape.of(x, fit_fraction) for x in tasks])

    def fit(state: PyTree, key: Array, task: Examples, fraction: Any) -> HoldoutFit:
        return fit_holdout(learner, shape._replace(fraction=fraction), key, state, task)

    map_tasks = getattr(learner, "map_tasks", jax.vmap)
    fit_all = jax.jit(lambda state, *batch: map_tasks(Partial(fit, state))(*batch))
    fits = fit_all(without_rows(state), keys, jax.device_get(support), fractions)
    return list(map(certified, each_task(fits), tasks))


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

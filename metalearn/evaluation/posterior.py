"""The posterior that minimises a task's certificate, and the prior that it is measured from.

Everything here is pure, and maps across tasks. The certified samples reach only the posterior.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn import bounds
from metalearn.compiling import UNOPTIMISED
from metalearn.errors import InputError
from metalearn.evaluation.balancing import are_uneven, class_offsets, own_class_counts
from metalearn.evaluation.gibbs import RIVALS, drawn_features, head_errors
from metalearn.learners import PacBayesLearner
from metalearn.learners.optimizers import descend
from metalearn.models.network import fixed_features
from metalearn.tasks import Breakdown, Examples, Gaussian, PyTree, class_counts, safe_divisor

_TRUNK_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class CertificateOptions:
    """How to certify. Fix these before looking at a task: only the choice of `noise` is paid for.

    Attributes:
        delta: The chance that the certificate is wrong, Monte-Carlo error included.
        prior_fraction: The share of each class that builds the prior; the rest is certified. A
            prior that reads no examples may take 0.
        fit_prior: Whether the prior is centred on the learner's fit to that part, or only on the
            prior that the learner predicts from it.
        noise: The priors to choose from, each as the head's standard deviation relative to its
            rows' length.
        form: The bound's formula: `catoni` is `bounds.catoni_tight`, and `kl` is `bounds.seeger`.
        tradeoff: Catoni's c, which weighs the error against the KL. None picks it from δ and the
            number of certified samples.
        steps: The number of gradient steps that fit the posterior, by lowering the bound.
        kl_cap: If given, the posterior is shrunk toward its prior to keep the KL at most this.
        head_only: Whether an adapted trunk stays as the prior part left it, with no noise. The
            error is then exact, and needs no draws.
        draws: How many draws of an adapted trunk's weights its error is sampled on. They take a
            fifth of `delta`.
    """

    delta: float = 0.05
    prior_fraction: float = 0.5
    fit_prior: bool = True
    noise: tuple[float, ...] = (0.005,)
    form: Literal["catoni", "kl"] = "catoni"
    tradeoff: float | None = None
    steps: int = 60
    kl_cap: float | None = None
    head_only: bool = False
    draws: int = 5000

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", tuple(self.noise))
        requirements = {
            "delta": (0 < self.delta < 1, "between 0 and 1"),
            "prior_fraction": (0 <= self.prior_fraction <= 1, "from 0 to 1"),
            "noise": (self.noise and all(0 < x < math.inf for x in self.noise), "positive numbers"),
            "form": (self.form in {"catoni", "kl"}, "catoni or kl"),
            "tradeoff": (self.tradeoff is None or 0 < self.tradeoff < math.inf, "positive"),
            "kl_cap": (self.kl_cap is None or 0 < self.kl_cap < math.inf, "positive"),
            "steps": (self.steps >= 0, "at least 0"),
            "draws": (self.draws >= 1, "at least 1"),
        }
        for name, (holds, words) in requirements.items():
            if not holds:
                raise InputError(
                    f"A certificate's {name} must be {words}, not {getattr(self, name)!r}."
                )

    @property
    def fits_prior_part(self) -> bool:
        """Whether the prior is centred on a fit."""
        return self.fit_prior and self.prior_fraction > 0

    def bound(self, *, error: Array, kl: Array, num_samples: Array, sampled: bool) -> Breakdown:
        """The certificate's formula: both what the posterior minimises and what is reported.

        If the Gibbs `error` is `sampled`, it is the mean of `draws` draws, and not exact.
        """
        form: Callable[..., Breakdown] = bounds.seeger
        if self.form == "catoni":
            # The best c for an error near 1/4 and a KL near 1. It depends on no sample.
            cost = 1 + math.log(len(self.noise) / self.delta)
            form = partial(
                bounds.catoni_tight, tradeoff=self.tradeoff or jnp.sqrt(10 * cost / num_samples)
            )
        return bounds.task_certificate(
            error=error,
            kl=kl,
            num_samples=num_samples,
            num_priors=len(self.noise),
            form=form,
            delta=0.8 * self.delta if sampled else self.delta,
            draws=self.draws if sampled else None,
            draws_delta=0.2 * self.delta if sampled else None,
        )


class Move(NamedTuple):
    """A posterior in its prior's units, where the KL has the same curvature in every direction."""

    shift: PyTree
    log_std_ratio: PyTree

    def apply(self, prior: Gaussian) -> Gaussian:
        """The posterior itself."""
        return prior.replace(
            mean=jax.tree.map(
                lambda mean, std, shift: mean + std * shift, prior.mean, prior.std, self.shift
            ),
            std=jax.tree.map(lambda std, log: std * jnp.exp(log), prior.std, self.log_std_ratio),
        )

    def kl(self) -> Array:
        """KL(posterior ‖ prior)."""
        return bounds.gaussian_kl(
            posterior_mean=self.shift,
            posterior_std=jax.tree.map(jnp.exp, self.log_std_ratio),
            prior_mean=optax.tree.zeros_like(self.shift),
            prior_std=optax.tree.ones_like(self.shift),
        )


def has_random_trunk(learner: PacBayesLearner, options: CertificateOptions) -> bool:
    """Whether the certified classifier is more than a linear head."""
    return learner.adapts_trunk and not options.head_only


def split_support(
    key: Array, support: Examples, prior_fraction: float
) -> tuple[Examples, Examples]:
    """The prior part and the certified part, as masks over the same rows.

    A random permutation certifies equally many of each class, and the prior gets all the rest. That
    part is `balanced`, because the certified error is.
    """
    each = _certified_of_each(own_class_counts(support), prior_fraction)
    certified = support.mask & (support.class_ranks(key) <= each)
    prior_part = support.replace(mask=support.mask & ~certified, balanced=True)
    return prior_part.zero_padding(), support.replace(mask=certified, balanced=False).zero_padding()


def _certified_of_each(sizes: Array, prior_fraction: float) -> Array:
    smallest = sizes.min()
    least = jnp.where(prior_fraction > 0, 1, 0)
    withheld = jnp.clip(jnp.round(prior_fraction * smallest), least, smallest - 1)
    return smallest - withheld


class SplitShape(NamedTuple):
    """What the labels alone say of a split. It is static, so that no work is done in vain.

    Attributes:
        certified: The number of certified examples; in a batch of tasks, the smallest.
        most_certified: The largest.
        uneven: Whether the prior part's classes are so unequal that they need offsets.
    """

    certified: int
    most_certified: int
    uneven: bool

    @classmethod
    def of(cls, support: Examples, prior_fraction: float) -> "SplitShape":
        """The shape of a task's split, or of a batch's, whatever the key."""
        labels = jax.tree.map(np.atleast_2d, support.replace(inputs=None, codes=None))
        counts, uneven = jax.device_get(_measure_splits(labels, prior_fraction))
        return cls(int(counts.min()), int(counts.max()), bool(uneven.any()))

    def compacted(self, prior_part: Examples, certified: Examples) -> tuple[Examples, Examples]:
        """The two parts of a split, each without the other's rows."""
        others = max(len(certified.mask) - self.certified, 1)
        return prior_part.compact(others), certified.compact(self.most_certified)


@partial(jax.jit, static_argnums=1, compiler_options=UNOPTIMISED)
@partial(jax.vmap, in_axes=(0, None))
def _measure_splits(labels: Examples, prior_fraction: float) -> tuple[Array, Array]:
    sizes = own_class_counts(labels)
    certified = jnp.minimum(class_counts(labels), _certified_of_each(sizes, prior_fraction))
    # With no prior part, it is the hold-out bound's half that is fitted.
    fitted = sizes - _certified_of_each(sizes, prior_fraction or 0.5)
    return certified.astype(int).sum(), are_uneven(fitted)


def prior_centre(
    key: Array,
    learner: PacBayesLearner,
    state: PyTree,
    prior_part: Examples,
    *,
    fit: bool,
    uneven: bool,
) -> Gaussian:
    """The Gaussian that the grid of priors is built around, from the prior part alone."""

    def learn(key: Array, part: Examples) -> Gaussian:
        return learner.adapt(key, state, part) if fit else learner.prior(state, part)

    if not uneven:
        return learn(key, prior_part)
    fit_key, fold_key = jax.random.split(key)
    centre = learn(fit_key, prior_part)
    offsets = class_offsets(fold_key, learner, partial(learn, fit_key), prior_part)
    return centre.replace(mean=centre.mean | {"head": centre.mean["head"].at[:, -1].add(offsets)})


def minimise_certificate(
    key: Array,
    learner: PacBayesLearner,
    centre: Gaussian,
    certified: Examples,
    options: CertificateOptions,
) -> tuple[Gaussian, Move]:
    """The best prior of the grid, and the move from it to its posterior."""
    random_trunk = has_random_trunk(learner, options)
    count = certified.mask.sum()
    if not random_trunk:
        features = fixed_features(
            learner.model, centre.mean["trunk"], centre.statistics, certified.inputs
        )
        certified = certified.replace(inputs=features)

    def error(key: Array, posterior: Gaussian, batch_size: int | None) -> Array:
        trunk_key, row_key = jax.random.split(key)
        batch, features = certified, certified.inputs
        if random_trunk:
            batch = certified.subsample(row_key, batch_size)
            features = drawn_features(trunk_key, learner.model, posterior, batch.inputs)
        errors = head_errors(posterior, features, batch.targets, nodes=12, rivals=RIVALS)
        return batch.average(errors)

    def bound(error: Array, kl: Array) -> Array:
        return options.bound(error=error, kl=kl, num_samples=count, sampled=random_trunk).total

    def objective(move: Move, key: Array, prior: Gaussian) -> Array:
        # The certificate's gradient, rescaled to nats so that one learning rate suits any task.
        gibbs_error, kl = error(key, move.apply(prior), _TRUNK_BATCH), move.kl()
        by_error, by_kl = jax.grad(bound, argnums=(0, 1))(*jax.lax.stop_gradient((gibbs_error, kl)))
        return jnp.where(by_kl > 0, by_error / by_kl, count) * gibbs_error + kl

    rate = optax.cosine_decay_schedule(0.02 if random_trunk else 0.1, max(options.steps, 1))
    optimizer = optax.chain(optax.clip_by_global_norm(10.0), optax.sgd(rate, momentum=0.5))
    step_key, score_key = jax.random.split(key)

    def descend_from(noise: Array) -> tuple[Array, Gaussian, Move]:
        prior = _with_noise(centre, noise, random_trunk)

        def update(carry: PyTree, key: Array) -> tuple[PyTree, None]:
            return descend(optimizer, jax.grad(objective)(carry[0], key, prior), *carry), None

        zeros = optax.tree.zeros_like(centre.mean)
        if not random_trunk:  # It stays still, so a number serves for each of its arrays.
            zeros["trunk"] = jax.tree.map(lambda leaf: jnp.zeros((), leaf.dtype), zeros["trunk"])
        start = Move(zeros, zeros)
        keys = jax.random.split(step_key, options.steps)
        (move, _), _ = jax.lax.scan(update, (start, optimizer.init(start)), keys)
        if options.kl_cap is not None:
            # The KL is convex in the move and zero at zero, so it shrinks at least as fast.
            move = optax.tree.scale(options.kl_cap / jnp.maximum(move.kl(), options.kl_cap), move)
        return bound(error(score_key, move.apply(prior), None), move.kl()), prior, move

    scores, *candidates = jax.lax.map(
        descend_from, jnp.array(options.noise, centre.mean["head"].dtype)
    )
    prior, move = jax.tree.map(lambda leaf: leaf[scores.argmin()], candidates)
    return prior, move


def _with_noise(centre: Gaussian, noise: Array, random_trunk: bool) -> Gaussian:
    """Rescales the head's deviations to suit its size, since scaling a head changes no label."""
    head, std = centre.mean["head"], centre.std["head"]
    scale = safe_divisor(head)
    rows = None if centre.class_mask is None else centre.class_mask[:, None]
    length = scale * jnp.sqrt((head / scale).var(0, where=rows).sum())
    # Learned variances keep their proportions. A learner with no noise has none to keep.
    shape = jnp.where(std.min() > 0, std / jnp.sqrt(jnp.square(std).mean(where=rows)), 1)
    trunk_std = centre.std["trunk"] if random_trunk else optax.tree.zeros_like(centre.std["trunk"])
    return centre.replace(
        std={"trunk": trunk_std, "head": noise * jnp.where(length > 0, length, 1) * shape}
    )

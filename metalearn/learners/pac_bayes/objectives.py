"""What the PAC-Bayes learners minimise. An objective is never a certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
from jax import Array

from metalearn.bounds.divergences import gaussian_kl, sq_distance
from metalearn.tasks import Breakdown, Examples, Gaussian, PyTree


@dataclass(frozen=True, kw_only=True)
class ObjectiveInputs:
    """All that an objective may read about a batch of tasks. Arrays have a leading task axis.

    The shared parameters are Gaussian too: the *hyperprior* before training, and the
    *hyperposterior* as it is learned.

    Attributes:
        losses: Each task's mean loss, under weights drawn from its posterior.
        posteriors: Each task's posterior.
        priors: Each task's prior, under shared parameters drawn from the hyperposterior.
        mean_priors: Each task's prior, under the hyperposterior's mean.
        support: Each task's examples.
        shared: The hyperposterior's mean. No task axis.
        centre: The hyperprior's mean. No task axis.
        hyper_std: The hyperposterior's standard deviation.
        num_tasks: n, the number of training tasks that the batch was drawn from.
    """

    losses: Array
    posteriors: Gaussian
    priors: Gaussian
    mean_priors: Gaussian
    support: Examples
    shared: PyTree
    centre: PyTree
    hyper_std: float
    num_tasks: int

    @property
    def num_samples(self) -> Array:
        """Each task's `Examples.effective_count`."""
        return self.support.effective_count().clip(min=1)

    @property
    def sq_distances(self) -> Array:
        """Each task's squared distance from the mean of `priors` to that of its posterior."""
        return jax.vmap(sq_distance)(self.posteriors.mean, self.priors.mean)

    @property
    def mean_sq_distances(self) -> Array:
        """Each task's squared distance from the mean of `mean_priors` to that of its posterior."""
        return jax.vmap(sq_distance)(self.posteriors.mean, self.mean_priors.mean)

    @property
    def task_kls(self) -> Array:
        """Each task's KL divergence of its posterior from `priors`."""
        return jax.vmap(gaussian_kl)(
            posterior_mean=self.posteriors.mean,
            posterior_std=self.posteriors.std,
            prior_mean=self.priors.mean,
            prior_std=self.priors.std,
        )

    @property
    def hyper_sq_norm(self) -> Array:
        """The squared distance from the hyperprior's mean to the hyperposterior's."""
        return sq_distance(self.shared, self.centre)


Objective: TypeAlias = Callable[[ObjectiveInputs], Breakdown | Array]
"""Any differentiable function of a batch: a scalar, or a total with terms for `info` to name."""


def evaluate(objective: Objective, batch: ObjectiveInputs) -> tuple[Array, dict[str, Array]]:
    """An objective's value, and the `info` that names it and its terms."""
    value = objective(batch)
    total, terms = (value.total, value.terms) if isinstance(value, Breakdown) else (value, {})
    return total, {**terms, "objective": total}


def penalised_loss(*, task_penalty: float, hyper_penalty: float = 0.0) -> Objective:
    """The objective of `lml` and `ml_a`: the loss, plus a price on each distance from a prior.

        Σᵢ lossᵢ + Σᵢ (α₂/mᵢ)·‖Wᵢ − priorᵢ‖² + (b/n)·α₁·‖V‖²

    The sums are over a batch of b of the n training tasks. Task i has mᵢ examples and the posterior
    mean Wᵢ, and V is the shared parameters, less where they started.

    The batches of one pass over the tasks add up to equation 11 of *Localized Meta-Learning: A
    PAC-Bayes Analysis for Meta-Learning Beyond Global Prior*. As there, priorᵢ is the one that the
    mean of V predicts, so the noise on V plays no part.

    Args:
        task_penalty: α₂, the price of a task's distance from its prior.
        hyper_penalty: α₁, the price of the shared parameters' distance from where they started.

    Returns:
        An objective for a PAC-Bayes learner, or for its `Adaptation`.
    """

    def objective(batch: ObjectiveInputs) -> Breakdown:
        share = len(batch.losses) / batch.num_tasks
        return Breakdown.of_sum(
            loss=batch.losses.sum(),
            task_complexity=task_penalty * (batch.mean_sq_distances / batch.num_samples).sum(),
            environment_complexity=share * hyper_penalty * batch.hyper_sq_norm,
        )

    return objective

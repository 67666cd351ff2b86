"""Equation 1 of Jose and Simeone with noise, and a closed-form bound on its gap on `LinearTasks`.

The loss is the squared error, with no cap. docs/proofs/joint-sets.md derives it, for λ = 2 and
one outer step of size 2: the constants hold for no other learner.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

import metalearn
from metalearn import Examples, bounds
from metalearn.data import LinearTasks
from metalearn.learners import GradientLearner

STEPS = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class _NoisyHead(GradientLearner):
    head_noise: float

    def adapt(self, key: Array, state: Any, support: Examples) -> Any:
        adapted = super().adapt(key, state, support)
        head = adapted.weights["head"]
        noised = head + self.head_noise * jax.random.normal(key, head.shape)
        return adapted._replace(weights=adapted.weights | {"head": noised})


def noisy_ridge(noise_std: float) -> GradientLearner:
    """Exact biased regularisation on joint sets, with this noise on U and on each task's W."""
    ridge = metalearn.biased_ridge(None, optax.sgd(1.0), strength=2.0)
    learner = metalearn.noisy(ridge, step_size=2.0, noise_std=noise_std)
    return _NoisyHead(**vars(replace(learner, joint=True)), head_noise=noise_std)


class Moments(NamedTuple):
    """Upper bounds on expectations, which are all that the bound on the gap reads.

    Attributes:
        bias_signal: The total variance of U before its noise.
        head_signal: That of W before its noise, given the task and U.
        training_loss: M. A new task's training loss has a k-th moment of at most (2k − 1)!!·Mᵏ.
        loss_square: The mean square of the loss on a new example.
    """

    bias_signal: float
    head_signal: float
    training_loss: float
    loss_square: float


def moments(tasks: LinearTasks, num_tasks: int, noise_std: float) -> Moments:
    """For `noisy_ridge(noise_std)`, after its one step on so many tasks."""
    dim, m = len(tasks.mean) + 1, tasks.num_support
    centre, spread = float(np.square(tasks.mean).sum()), len(tasks.mean) * tasks.spread**2
    label_noise, added = tasks.noise_std**2, dim * noise_std**2
    step_variance = spread + 27 * dim * label_noise / (16 * m)
    distance = centre + spread + step_variance / num_tasks + added
    fit_variance = dim * label_noise / (4 * m)
    excess = distance + fit_variance + added
    return Moments(
        bias_signal=(centre / 4 + step_variance) / num_tasks,
        head_signal=fit_variance + (dim + 1) * distance / (4 * m),
        training_loss=label_noise + distance + added,
        loss_square=3 * (label_noise**2 + 2 * label_noise * excess + 3 * excess**2),
    )


def ridge_bounds(tasks: LinearTasks, num_tasks: int, noise_std: float) -> dict[str, float]:
    """Theorem 4's `bound` on the expected gap with its terms, and `reverse_bound` on minus it."""
    found = moments(tasks, num_tasks, noise_std)
    with jax.enable_x64(True):
        per_task, per_sample = (
            bounds.second_moment_information(
                second_moments=signal, step_sizes=1, noise_stds=noise_std, dim=len(tasks.mean) + 1
            )
            / count
            for signal, count in (
                (found.bias_signal, num_tasks),
                (found.head_signal, tasks.num_support),
            )
        )
        variance = 3 * found.training_loss**2
        above = bounds.joint_itmi_bound(
            informations=per_task,
            variance=variance,
            sample_informations=per_sample.reshape(1, 1),
            task_variances=found.loss_square,
        )
        reverse = bounds.sub_gamma_inverse_dual(
            information=per_task, variance=variance, scale=2 * found.training_loss
        )
        values = {"bound": above.total, **above.terms, "reverse_bound": reverse}
        return {name: float(value) for name, value in values.items()}

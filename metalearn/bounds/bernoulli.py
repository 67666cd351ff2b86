"""The exact gap, informations and bounds of the Bernoulli example of Jose and Simeone.

Tasks are coins. The base learner predicts W = α·(its samples' mean) + (1 − α)·U under squared loss,
and U minimises the meta-training loss, unclipped. U then lies on an integer lattice, where ties are
exact and entropies come from one float64 FFT. This runs on the host and isn't differentiable.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import jax
import numpy as np

from metalearn.bounds.information import itmi_bound, joint_itmi_bound, joint_mi_bound, mi_bound
from metalearn.errors import InputError
from metalearn.tasks import Breakdown

Rational = Fraction | str | float
"""A fraction, its spelling such as "3/20", or a float that is read by its decimal spelling."""

_LARGEST_LATTICE = 2**24


@dataclass(frozen=True, kw_only=True)
class BernoulliAnalysis:
    """The exact expected losses, informations and bounds from `bernoulli_analysis`, in float64.

    Attributes:
        variance: σ², the loss's sub-Gaussian variance that the bounds use.
        information: I(U; Z₁:N), between the meta-learned U and all the training data. It is U's
            entropy.
        task_information: I(U; Zᵢ), between U and one training task's data.
        mi_bound: The value of `mi_bound` or, with joint sets, of `joint_mi_bound`.
        itmi_bound: The value of `itmi_bound` or, with joint sets, of `joint_itmi_bound`.
        set_informations: With joint sets, I(W; Zᵐ | τ) for each coin τ: between the prediction W
            and all of a task's samples.
        sample_informations: With joint sets, I(W; Zⱼ | τ) for each coin τ: between W and one
            sample.
    """

    train_loss: float
    test_loss: float
    variance: float
    information: float
    task_information: float
    mi_bound: Breakdown
    itmi_bound: Breakdown
    set_informations: tuple[float, ...] = ()
    sample_informations: tuple[float, ...] = ()

    @property
    def gap(self) -> float:
        """The expected test loss less the expected training loss."""
        return self.test_loss - self.train_loss


def bernoulli_analysis(
    *,
    task_means: Sequence[Rational],
    alpha: Rational,
    num_tasks: int,
    num_support: int,
    num_query: int | None = None,
    task_probabilities: Sequence[Rational] | None = None,
) -> BernoulliAnalysis:
    """The exact losses, informations and bounds of a small example in which tasks are coins.

    A task's samples are tosses of one coin. Under squared loss, the learner predicts

        W = α·(the mean of the support) + (1 − α)·U

    and U minimises the meta-training loss. This is Section 5.1 of Jose and Simeone. The losses
    correct its equations 40 and A17, which are right only at α = 0. It runs on the host, and is not
    differentiable.

    Args:
        task_means: Each coin's chance of a one.
        alpha: α, at least 0 and below 1. Give a `Fraction`, a spelling such as `"3/20"`, or a short
            decimal: the work grows with its denominator.
        num_tasks: N, the number of training tasks.
        num_support: The tosses that each task learns from.
        num_query: The further tosses that each training task is scored on. None scores it on its
            support, which the paper calls joint sets.
        task_probabilities: The chance of drawing each coin. By default they are equally likely.

    Examples:
        >>> sizes = dict(num_tasks=2, num_support=2, num_query=1)
        >>> exact = bernoulli_analysis(task_means=[0.2, 0.7], alpha=0.5, **sizes)
        >>> round(exact.gap, 5), round(exact.information, 5)
        (0.22375, 2.35502)
    """
    means = np.array([float(_fraction(mean)) for mean in task_means])
    chances = np.full(len(means), 1 / max(len(means), 1))
    if task_probabilities is not None:
        chances = np.array([float(_fraction(chance)) for chance in task_probabilities])
    if not 0 <= (alpha := _fraction(alpha)) < 1:
        raise InputError(f"alpha must be at least 0 and below 1, not {alpha}.")
    if min(num_tasks, num_support, 1 if num_query is None else num_query) < 1:
        raise InputError("num_tasks, num_support and num_query must each be at least 1.")
    if not ((means >= 0) & (means <= 1)).all():
        raise InputError(f"Task means must be from 0 to 1, not {means}.")
    if (
        chances.shape != means.shape
        or (chances < 0).any()
        or not np.isclose(chances.sum(), 1, rtol=1e-9)
    ):
        raise InputError("Give one probability for each task mean, adding up to 1.")
    with jax.enable_x64(True):
        if num_query is None:
            return _joint(means, chances, alpha, num_tasks, num_support)
        return _separate(means, chances, alpha, num_tasks, num_support, num_query)


def _separate(
    means: np.ndarray, chances: np.ndarray, alpha: Fraction, n: int, m: int, m_test: int
) -> BernoulliAnalysis:
    test_stride, train_stride = _coprime(alpha.denominator * m, alpha.numerator * m_test)
    _check_size(n * (test_stride * m_test + train_stride * m), alpha)
    law = chances @ [
        _add(_binomial(m_test, mean), test_stride, _binomial(m, 1 - mean), train_stride)
        for mean in means
    ]
    whole, all_but_one = (_entropy(total) for total in _sums(law, n))
    a, (between, within) = float(alpha), _variances(means, chances)
    spread = (1 - a) ** 2 * between + within * (1 / m_test + a**2 / m)
    train_loss = within + (1 - a) ** 2 * between + a**2 * within / m - spread / n
    variance, one_task = (1 + a) ** 4 / 4, max(whole - all_but_one, 0)
    return BernoulliAnalysis(
        train_loss=train_loss,
        test_loss=train_loss + 2 * spread / n,
        variance=variance,
        information=whole,
        task_information=one_task,
        mi_bound=jax.device_get(mi_bound(information=whole, num_tasks=n, variance=variance)),
        itmi_bound=jax.device_get(itmi_bound(informations=one_task, variance=variance)),
    )


def _joint(
    means: np.ndarray, chances: np.ndarray, alpha: Fraction, n: int, m: int
) -> BernoulliAnalysis:
    own_stride, shared_stride = _coprime(alpha.numerator * n, alpha.denominator - alpha.numerator)
    _check_size(m * (own_stride + shared_stride * n), alpha)
    total, shorter = _sums(chances @ [_binomial(m, mean) for mean in means], n)
    whole = _entropy(total)

    def entropies(count: int) -> np.ndarray:
        laws = (_add(_binomial(count, mean), own_stride, total, shared_stride) for mean in means)
        return np.array([_entropy(law) for law in laws])

    if alpha == 0:  # W ignores its own samples. Rounding must not pretend otherwise.
        sets = samples = np.zeros(len(means))
    else:
        with_all = entropies(m)
        sets, samples = ((with_all - entropies(count)).clip(min=0) for count in (0, m - 1))
    a, (between, within) = float(alpha), _variances(means, chances)
    spread = (1 - a) ** 2 * (between + within / m)
    train_loss = within * (1 - 1 / m) + (1 - 1 / n) * spread
    one_task = max(whole - _entropy(shorter), 0)
    mi = joint_mi_bound(
        information=whole,
        num_tasks=n,
        variance=0.25,
        task_informations=sets,
        num_samples=m,
        task_variances=0.25,
        task_probabilities=chances,
    )
    itmi = joint_itmi_bound(
        informations=one_task,
        variance=0.25,
        sample_informations=samples[:, None],
        task_variances=0.25,
        task_probabilities=chances,
    )
    return BernoulliAnalysis(
        train_loss=train_loss,
        test_loss=train_loss + 2 * spread / n + 2 * a * within / m,
        variance=0.25,
        information=whole,
        task_information=one_task,
        mi_bound=jax.device_get(mi),
        itmi_bound=jax.device_get(itmi),
        set_informations=tuple(sets.tolist()),
        sample_informations=tuple(samples.tolist()),
    )


def _fraction(value: Rational) -> Fraction:
    try:
        return Fraction(str(value))
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{value!r} is not a number or a fraction such as '3/20'.") from None


def _coprime(first: int, second: int) -> tuple[int, int]:
    divisor = math.gcd(first, second)
    return first // divisor, second // divisor


def _check_size(points: int, alpha: Fraction) -> None:
    if points > _LARGEST_LATTICE:
        nearby = min(alpha.limit_denominator(20), Fraction(19, 20))
        simpler = (
            f"an alpha with a small denominator, such as '{nearby}', or " if nearby != alpha else ""
        )
        raise InputError(
            f"With alpha = {alpha}, the exact computation needs {points:,} lattice points, and its "
            f"limit is {_LARGEST_LATTICE:,}. Use {simpler}fewer tasks or samples."
        )


def _variances(means: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
    """The variance of the task means, and the mean variance of a sample within its task."""
    return float(chances @ (means - chances @ means) ** 2), float(chances @ (means * (1 - means)))


def _binomial(count: int, mean: float) -> np.ndarray:
    from scipy.stats import binom

    return binom.pmf(np.arange(count + 1), count, mean)


def _add(short: np.ndarray, short_stride: int, long: np.ndarray, long_stride: int) -> np.ndarray:
    """The law of a·X + b·Y for independent integers X and Y, with laws `short` and `long`."""
    places = long_stride * np.arange(len(long))
    law = np.zeros(short_stride * (len(short) - 1) + places[-1] + 1)
    for value, chance in enumerate(short):
        np.add.at(law, short_stride * value + places, chance * long)
    return law


def _sums(law: np.ndarray, count: int) -> list[np.ndarray]:
    """The laws of the sums of `count` and of `count` − 1 independent copies."""
    from scipy import fft

    size = count * (len(law) - 1) + 1
    padded = fft.next_fast_len(size, real=True)
    spectrum = fft.rfft(law, padded)
    sums = [fft.irfft(spectrum**copies, padded)[:size] for copies in (count, count - 1)]
    # The most negative entry shows the size of the rounding noise, whose logarithm would add up.
    sums = [
        np.where(total > max(-2 * total.min(), 1e-16 * total.max()), total, 0) for total in sums
    ]
    return [total / total.sum() for total in sums]


def _entropy(law: np.ndarray) -> float:
    positive = law[law > 0]
    return max(float(-(positive * np.log(positive)).sum()), 0.0)

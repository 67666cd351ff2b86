"""The formulas for each answer: closed forms, enumeration, and 4,000 simulated supports."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from metalearn import bounds
from metalearn.bounds.conformal import count_needed
from metalearn.evaluation.intervals import binomial_upper_bound

pytestmark = pytest.mark.usefixtures("x64")

SUPPORTS, EACH, LEVELS = 4000, 40, 20
# Each class's chances of the scores 0 to 19. They tie all the time.
WORLDS = {
    "unequal classes": np.array([stats.binom.pmf(range(20), 19, p) for p in (0.02, 0.1, 0.3, 0.8)]),
    "one hard class": np.array([np.eye(LEVELS)[0]] * 3 + [np.full(LEVELS, 1 / LEVELS)]),
    "useless": np.array([np.eye(LEVELS)[7]] * 4),
}


def draw(chances, seed=0):
    """[supports, examples], with equally many of each class."""
    random = np.random.default_rng(seed)
    return np.hstack([random.choice(len(x), (SUPPORTS, EACH), p=x) for x in chances])


def is_rare(failures, delta):
    return stats.binom.sf(np.sum(failures) - 1, len(failures), delta) > 0.001


@pytest.mark.parametrize(
    ("count", "alpha", "rank", "misses"),
    [(154, 0.1, 140, 9), (300, 0.05, 286, 8), (28, 0.1, 27, -1)],
)
def test_the_ranks_have_their_known_values(count, alpha, rank, misses):
    assert bounds.conformal_rank(count=count, alpha=alpha) == rank
    assert bounds.conformal_rank(count=count, alpha=alpha, delta=0.05) == count - misses


@pytest.mark.parametrize(
    ("right", "wrong", "alpha", "value"),
    [(90, 2, 0.1, 46.9038301), (200, 3, 0.05, 20.7380226), (40, 0, 0.1, 20.2302935)],
)
def test_the_evidence_has_its_known_values(right, wrong, alpha, value):
    found = bounds.selective_evidence(right=right, wrong=wrong, alpha=alpha)
    assert found == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize(
    ("alpha", "delta"), [(0.1, 0.05), (0.3, 0.6), (0.05, 0.2), (1 - 0.9, None)]
)
def test_the_rank_is_the_hold_out_bounds_and_the_count_is_the_least(alpha, delta):
    for count in range(1, 120) if delta else ():
        fit = [k for k in range(count) if binomial_upper_bound(k, count, delta) <= alpha]
        assert bounds.conformal_rank(count=count, alpha=alpha, delta=delta) == count + 1 - len(fit)
    for identical in (False, True):
        asked = {"alpha": alpha, "delta": delta, "identical": identical}
        least = next(m for m in range(1, 99) if bounds.conformal_rank(count=m, **asked) <= m)
        assert count_needed(**asked) == least


def test_by_enumeration_a_set_covers_on_average_whatever_the_classes():
    """Each of up to six examples is of its own class, whose score is 0 or 1."""
    random = np.random.default_rng(0)
    for count, alpha in itertools.product(range(2, 7), (0.2, 1 / 3, 0.5)):
        outcomes = np.array(list(itertools.product([0, 1], repeat=count)))
        rank = bounds.conformal_rank(count=count, alpha=alpha)
        limits = np.column_stack([np.sort(outcomes), np.ones(len(outcomes))])[:, rank - 1]
        chances = random.beta(0.3, 0.3, (500, 1, count))
        weights = np.where(outcomes, chances, 1 - chances).prod(-1)
        assert ((weights @ (limits == 0)) * chances.mean((1, 2))).max() <= alpha


@pytest.mark.parametrize("world", WORLDS)
def test_sets_cover_on_average_and_as_a_certificate(world):
    above = np.append(1 - WORLDS[world].mean(0).cumsum(), 0)

    def misses(**options):
        find = jax.vmap(lambda x: bounds.conformal_threshold(scores=x, alpha=0.1, **options))
        return above[np.minimum(jax.jit(find)(draw(WORLDS[world])), LEVELS).astype(int)]

    assert misses().mean() <= 0.1
    assert is_rare(misses(delta=0.05) > 0.1, 0.05)
    assert world == "useless" or misses().mean() > 0.05


@pytest.mark.parametrize("delta", [None, 0.1])
def test_whole_groups_cover_and_their_rows_taken_one_by_one_do_not(delta):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(15), np.arange(15) % 5 * 4 + 1)
    scores = random.normal(0, 3, (SUPPORTS, 15))[:, groups] + random.normal(size=(SUPPORTS, 135))
    options = {"alpha": 0.2, "delta": delta}
    found = (
        jax.vmap(lambda x: bounds.grouped_threshold(scores=x, groups=groups, **options)),
        jax.vmap(lambda x: bounds.conformal_threshold(scores=x, **options)),
    )
    grouped, plain = (stats.norm.sf(jax.jit(x)(scores), scale=math.sqrt(10)) for x in found)
    if delta is None:
        assert 0.12 < grouped.mean() <= 0.2 < plain.mean()
    else:
        assert is_rare(grouped > 0.2, delta)
        assert not is_rare(plain > 0.2, delta)


def test_groups_of_one_give_the_usual_rank_and_padding_changes_nothing():
    find = jax.jit(bounds.grouped_threshold, static_argnames="delta")
    for count, alpha in itertools.product(range(1, 31), (0.1, 0.25, 0.3)):
        scores, groups = np.arange(1.0, 31), np.where(np.arange(30) < count, 7 * np.arange(30), -1)
        rank = bounds.conformal_rank(count=count, alpha=alpha, identical=True)
        assert find(scores=scores, groups=groups, alpha=alpha) == (
            rank if rank <= count else np.inf
        )
        is_enough = count >= count_needed(alpha=alpha, delta=0.05, identical=True)
        assert np.isfinite(find(scores=scores, groups=groups, alpha=alpha, delta=0.05)) == is_enough


# Each class's chance of a mistake at the confidences 0 to 19.
ERRORS = {
    "calibrated": np.linspace(0.5, 0, LEVELS) ** 2 * np.array([[0.2], [0.5], [1], [2]]),
    "just too high": np.array([[0.0], [0.0], [0.0], [0.404]]) * np.ones(LEVELS),
    "surest are wrong": np.tile(np.append(np.full(LEVELS - 4, 0.02), [0.5] * 4), (4, 1)),
    "useless": np.full((4, LEVELS), 0.75),
}


@pytest.mark.parametrize("world", ERRORS)
def test_the_error_among_confident_answers_is_certified(world):
    chances, errors = np.full((4, LEVELS), 1 / LEVELS), ERRORS[world]
    true = np.append(errors.mean(0)[::-1].cumsum() / np.arange(1, LEVELS + 1), 0)

    def sample(seed):
        levels = draw(chances, seed)
        risks = errors[np.arange(4).repeat(EACH), levels]
        return {
            "confidences": levels,
            "is_wrong": np.random.default_rng(seed + 9).random(levels.shape) < risks,
        }

    @jax.vmap
    def threshold(fitted, held_out):
        listed = bounds.confidence_candidates(**fitted, count=4 * EACH, alpha=0.1)
        return bounds.confidence_threshold(**held_out, candidates=listed, alpha=0.1, delta=0.05)

    least = np.ceil(np.clip(jax.jit(threshold)(sample(0), sample(1)), 0, LEVELS)).astype(int)
    assert is_rare(true[LEVELS - 1 - least] > 0.1, 0.05)
    assert world != "calibrated" or (least < LEVELS).mean() > 0.5


def test_a_threshold_passes_exactly_when_its_evidence_does():
    find = jax.jit(bounds.confidence_threshold)
    for wrong in range(8):
        is_wrong, asked = np.arange(100) < wrong, {"alpha": 0.1, "delta": 0.05}
        found = find(confidences=np.ones(100), is_wrong=is_wrong, candidates=jnp.zeros(1), **asked)
        evidence = bounds.selective_evidence(right=100 - wrong, wrong=wrong, alpha=0.1)
        assert found == (0 if evidence >= 20 else np.inf)


def test_copies_within_a_group_add_no_evidence():
    asked = {"confidences": np.ones(400), "is_wrong": np.zeros(400, bool), "candidates": [0.0]}
    found = [
        bounds.confidence_threshold(**asked, groups=np.arange(400) % x, alpha=0.1, delta=0.05)
        for x in (39, 40)
    ]
    assert found == [np.inf, 0]


def test_shapes_are_checked():
    with pytest.raises(ValueError, match="one entry for each example"):
        bounds.grouped_threshold(scores=[1.0, 2.0], groups=[0], alpha=0.5)
    with pytest.raises(ValueError, match="alpha must be between"):
        bounds.conformal_threshold(scores=[1.0], alpha=1.0)

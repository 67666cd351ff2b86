"""`fit_logistic` in NumPy, for tasks that are fitted in less time than XLA takes to compile it."""

from collections import deque
from collections.abc import Callable

import numpy as np

from metalearn.learners.logistic import MOST_STEPS, TOLERANCE, Fitted

_MEMORY = 6
_MOST_HALVINGS = 20
_BIAS_UNIT = 0.4
"""The biases have more curvature than the weights. In this unit, a third fewer steps are needed."""


def fit_on_the_host(
    inputs: np.ndarray,
    targets: np.ndarray,
    penalty: float,
    prior: np.ndarray,
    start: np.ndarray | None,
) -> Fitted:
    """The fit to `[examples, features]` inputs, with each class counting equally."""
    sizes, wide = np.bincount(targets), inputs.astype(np.float64)
    shares = 1 / (sizes[targets] * np.count_nonzero(sizes))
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

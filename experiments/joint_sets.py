"""Theorems 3 and 4 of Jose and Simeone on two learners: the gap on joint sets, against m and N.

    python -m experiments.joint_sets

Noisy Reptile is scored by a capped squared error, and equation 1's learner by the squared error
itself. Nothing is tuned. docs/proofs/joint-sets.md says why each bound's assumptions hold.
"""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import tyro
from jax import Array
from matplotlib.figure import Figure

import metalearn
from experiments import joint_ridge
from experiments.figures import RESULTS, Row, draw, panels, save
from metalearn.data import LinearTasks
from metalearn.evaluation import GapMeasurement, gap_bounds, measure_gap
from metalearn.learners import GradientLearner, InnerLoop
from metalearn.training import chunked

TASKS = LinearTasks(jnp.array([0.5, -0.5]), spread=0.3, noise_std=0.5, num_query=20)
NOISE, REPTILE_STEPS = 0.15, 3


def capped_squared_error(outputs: Array, targets: Array) -> Array:
    """A loss in [0, 1]."""
    return jnp.minimum(optax.squared_error(outputs, targets), 1)


def noisy_reptile(noise_std: float) -> GradientLearner:
    """With the same noise in both loops. The inner clipping bounds the outer update too."""
    inner = InnerLoop(
        step_size=0.3, steps=2, clip_norm=1.0, clip_examples=True, noise_std=noise_std
    )
    return metalearn.noisy_reptile(
        None, optax.sgd(1.0), noise_std=noise_std, inner=inner, loss=optax.l2_loss, head_bias=False
    )


def reptile_row(runs: int, num_samples: int, num_tasks: int, noise_std: float = NOISE) -> Row:
    """Noisy Reptile's gap, with the bounds of Theorems 4 and 3, and the two estimates."""
    learner, tasks = noisy_reptile(noise_std), TASKS.replace(num_support=num_samples)
    found, row = _measure(learner, tasks, capped_squared_error, num_tasks, REPTILE_STEPS, runs)
    if noise_std:
        estimates = gap_bounds(
            learner, found.state, found.example_tasks, num_tasks=num_tasks, history=found.history
        )
        bound = estimates.pop("theorem_2")
        row |= {"bound": bound.value, **bound.terms, "theorem_3": estimates.pop("lemma_4").value}
        for name, estimate in estimates.items():
            row[name], row[f"{name}_se"] = estimate.value, estimate.standard_error
    return row


def ridge_row(runs: int, num_samples: int, num_tasks: int, noise_std: float = NOISE) -> Row:
    """The gap of equation 1's learner, with Theorem 4's bounds on both sides."""
    learner, tasks = joint_ridge.noisy_ridge(noise_std), TASKS.replace(num_support=num_samples)
    _, row = _measure(learner, tasks, optax.squared_error, num_tasks, joint_ridge.STEPS, runs)
    return row | joint_ridge.ridge_bounds(tasks, num_tasks, noise_std) if noise_std else row


def main(
    out: Path = RESULTS,
    runs: int = 2000,
    sizes: tuple[int, ...] = (3, 10, 30, 100, 300),
    fixed: int = 100,
) -> Row:
    """Meta-trains `runs` times at each of the `sizes` of m or N, while the other is `fixed`."""
    points = dict.fromkeys([(m, fixed) for m in sizes] + [(fixed, n) for n in sizes])
    numbers: Row = {"runs": runs, "fixed": fixed, "noise_std": NOISE}
    for name, measure in {"reptile": reptile_row, "ridge": ridge_row}.items():
        rows = [measure(runs, *point) for point in points]
        # No loss is negative, so the gap is never more than the test loss.
        numbers[name] = [row | {"vacuous": row["bound"] >= row["test"]} for row in rows]
        numbers[f"{name}_without_noise"] = measure(runs, fixed, fixed, noise_std=0.0)
    return save(plot(numbers), numbers, out, "joint_sets")


def plot(numbers: Row) -> Figure:
    """A row of plots for each learner: against m, and against N."""
    figure, axes = panels(2, f"Joint sets on linear tasks: {numbers['runs']:,} runs", rows=2)
    learners = {
        "reptile": (
            "Noisy Reptile, capped squared error",
            {"bound": "Theorem 4's bound", "theorem_3": "Theorem 3's bound"},
        ),
        "ridge": ("Equation 1, squared error", {"bound": "Theorem 4's bound"}),
    }
    sweeps = [
        ("num_samples", "samples of a task, m", "num_tasks", "N"),
        ("num_tasks", "training tasks, N", "num_samples", "m"),
    ]
    fixed, remaining = numbers["fixed"], iter(axes)
    for name, (title, lines) in learners.items():
        for x, label, other, symbol in sweeps:
            rows = sorted((r for r in numbers[name] if r[other] == fixed), key=lambda r: r[x])
            draw(
                next(remaining),
                rows,
                x,
                lines | {"gap": "measured gap", "test": "test loss: vacuous above"},
                title=f"{title}, {symbol} = {fixed}",
                xlabel=label,
                ylabel="expected gap",
                xscale="log",
                yscale="log",
            )
    return figure


def _measure(
    learner: GradientLearner,
    tasks: LinearTasks,
    loss: Callable[[Array, Array], Array],
    num_tasks: int,
    steps: int,
    runs: int,
) -> tuple[GapMeasurement, Row]:
    found = measure_gap(
        jax.random.key(0),
        learner,
        tasks,
        loss=loss,
        num_tasks=num_tasks,
        steps=steps,
        runs=runs,
        scored_tasks=50,
        map_runs=chunked(20),
    )
    row: Row = {"num_samples": tasks.num_support, "num_tasks": num_tasks}
    for name in ("train", "test", "gap"):
        row[name], row[f"{name}_se"] = getattr(found, name)
    return found, row


if __name__ == "__main__":
    tyro.cli(main)

"""Figure 7 of Jose and Simeone: noisy FOMAML on logistic tasks, against the noise.

    python -m experiments.figure_7

The paper gives no task vectors. These 20 are uniform in the unit ball. U₀ = 0, and the output is
the last iterate.
"""

import math
from pathlib import Path

import jax
import optax
import tyro
from jax import Array

import metalearn
from experiments.figures import RESULTS, Row, draw, panels, save
from metalearn.data import LogisticTasks
from metalearn.evaluation import gap_bounds, measure_gap
from metalearn.learners import InnerLoop

DIM, TASKS, STEPS, STEP_SIZE = 3, 4, 200, 0.25
PAPERS_NORM = 2 * math.sqrt(DIM) * math.exp(math.sqrt(DIM))
# 2·|φ − y|·φ·(1 − φ) is at most 8/27, so clipping at this length never changes an update.
TIGHT_NORM = 8 / 27 * math.sqrt(DIM)


def squared_probability_error(outputs: Array, targets: Array) -> Array:
    """The paper's loss, which lies in [0, 1]."""
    return optax.squared_error(jax.nn.sigmoid(outputs), targets)


def main(
    out: Path = RESULTS,
    runs: int = 3000,
    ratios: tuple[float, ...] = (0.001, 0.01, 0.1, 1, 10, 100, 1000),
) -> Row:
    """Meta-trains `runs` times at each ratio γ²/β²."""
    vector_key, run_key = jax.random.split(jax.random.key(0))
    environment = LogisticTasks(
        jax.random.ball(vector_key, DIM, shape=(20,)), 0.4, num_support=10, num_query=5
    )
    inner = InnerLoop(step_size=1e-4, steps=1, project=optax.projections.projection_l2_ball)
    plain = metalearn.fomaml(
        None, optax.sgd(1.0), inner=inner, loss=squared_probability_error, head_bias=False
    )

    rows = []
    for ratio in ratios:
        noise = STEP_SIZE * math.sqrt(ratio)
        learner, loose = (
            metalearn.noisy(plain, step_size=STEP_SIZE, noise_std=noise, clip_norm=norm)
            for norm in (TIGHT_NORM, PAPERS_NORM)
        )
        found = measure_gap(
            run_key,
            learner,
            environment,
            loss=squared_probability_error,
            num_tasks=TASKS,
            steps=STEPS,
            runs=runs,
        )
        row: Row = {"ratio": ratio}
        for name in ("train", "test", "gap"):
            row[name], row[f"{name}_se"] = getattr(found, name)
        trained = found.state, found.example_tasks
        for name, bound in gap_bounds(
            learner, *trained, num_tasks=TASKS, history=found.history
        ).items():
            row[name], row[f"{name}_se"] = bound.value, bound.standard_error
        row["equation_49"] = gap_bounds(loose, *trained, num_tasks=TASKS)["lemma_4"].value
        rows.append(row)

    figure, (left, right) = panels(2, f"Noisy FOMAML on logistic tasks: N = {TASKS}, {runs} runs")
    shared = {"xlabel": "γ²/β²", "xscale": "log"}
    draw(
        left,
        rows,
        "ratio",
        {"test": "meta-test", "train": "meta-training"},
        ylabel="measured loss",
        **shared,
    )
    lines = {
        "equation_49": "equation 49",
        "lemma_4": "Lemma 4, tight L",
        "theorem_2": "Theorem 2, tight L",
        "second_moment": "second-moment estimate",
        "task_variance": "task-variance estimate",
        "gap": "measured gap",
    }
    right.axhline(1, color="grey", linestyle=":", label="vacuous above")
    draw(right, rows, "ratio", lines, ylabel="expected gap", yscale="log", **shared)
    return save(
        figure,
        {"runs": runs, "vectors": environment.vectors.tolist(), "rows": rows},
        out,
        "figure_7",
    )


if __name__ == "__main__":
    tyro.cli(main)

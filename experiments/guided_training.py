"""Whether Theorem 2's bound can guide training: a learned schedule, and a penalty on updates.

    python -m experiments.guided_training

The learner is first-order MAML on linear tasks. Schedules and the penalty's weight are chosen on
other draws of the tasks than those that are measured, and all rows are measured on the same draws.
"""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import metalearn
from experiments.figures import RESULTS, Row, panels, save
from metalearn.data import LinearTasks
from metalearn.evaluation import (
    GapMeasurement,
    NoiseSchedule,
    gap_bounds,
    learn_schedule,
    mean_interval,
    measure_gap,
)
from metalearn.learners import GradientLearner, InnerLoop
from metalearn.training import chunked

TASKS = LinearTasks(jnp.full(10, 0.5), spread=0.2, noise_std=0.3, num_support=5, num_query=5)
PLAIN = metalearn.fomaml(
    None, optax.sgd(1.0), inner=InnerLoop(steps=1), loss=optax.l2_loss, head_bias=False
)
START = NoiseSchedule(noise_std=jnp.array(0.03), step_size=jnp.array(0.3), clip_norm=jnp.array(1.0))


def saturating_error(outputs: Array, targets: Array) -> Array:
    """A smooth loss in [0, 1]."""
    return -jnp.expm1(-optax.l2_loss(outputs, targets))


def with_penalty(learner: GradientLearner, weight: float) -> GradientLearner:
    """Each task also descends on its update's squared length, as its share of the second moment."""
    return replace(learner, penalty=lambda update: weight * optax.tree.vdot(update, update))


def compare(num_tasks: int, steps: int, runs: int, iterations: int, weights: tuple) -> Row:
    """Each way of training, at one number of tasks."""
    learn_key, choice_key, test_key = jax.random.split(jax.random.key(num_tasks), 3)
    sizes: Row = {"loss": saturating_error, "num_tasks": num_tasks, "steps": steps}

    def learned(start: NoiseSchedule) -> NoiseSchedule:
        return learn_schedule(
            learn_key, PLAIN, TASKS, start, iterations=iterations, runs=4, **sizes
        )[0]

    def measured(key: Array, learner: GradientLearner) -> GapMeasurement:
        return measure_gap(key, learner, TASKS, runs=runs, map_runs=chunked(20), **sizes)

    constant = learned(START)
    varying = learned(jax.tree.map(lambda x: jnp.full(steps, x), constant))
    learners = {"constant": constant.wrap(PLAIN), "schedule": varying.wrap(PLAIN)}
    tried = {
        x: measured(choice_key, with_penalty(learners["constant"], x)).test.value for x in weights
    }
    weight = min(tried, key=tried.__getitem__)
    learners["penalty"] = with_penalty(learners["constant"], weight)
    learners["no noise"] = constant._replace(noise_std=jnp.zeros(())).wrap(PLAIN)

    found, rows = {name: measured(test_key, each) for name, each in learners.items()}, {}
    for name, own in found.items():
        trained = learners[name], own.state, own.example_tasks
        bounds = gap_bounds(*trained, num_tasks=num_tasks, history=own.history)
        rows[name] = {
            "train": own.train.value,
            "test": own.test.value,
            "lead": mean_interval(own.test_losses - found["constant"].test_losses)._asdict(),
            **{x: bound.value if np.isfinite(bound.value) else None for x, bound in bounds.items()},
        }
    schedules = {"constant": constant._asdict(), "schedule": varying._asdict()}
    listed = jax.tree.map(lambda x: np.broadcast_to(x, steps).tolist(), schedules)
    return {"num_tasks": num_tasks, "weight": weight, "tried": tried, "rows": rows, **listed}


def main(
    out: Path = RESULTS,
    tasks: tuple[int, ...] = (30, 300),
    steps: int = 20,
    runs: int = 400,
    iterations: int = 200,
    weights: tuple[float, ...] = (0.01, 0.1),
) -> Row:
    """Learns the schedules at each number of tasks, and meta-trains `runs` times with each."""
    found = [compare(count, steps, runs, iterations, weights) for count in tasks]
    figure, axes = panels(3, "Schedules that minimise the training loss plus Theorem 2's bound")
    labels = {"noise_std": "noise, γ", "step_size": "step size, β", "clip_norm": "clip, L"}
    for panel, (name, label) in zip(axes, labels.items(), strict=True):
        for colour, each in enumerate(found):
            for kind, style in {"schedule": "-", "constant": ":"}.items():
                line = f"{kind}, N = {each['num_tasks']}"
                panel.plot(range(1, steps + 1), each[kind][name], f"C{colour}{style}", label=line)
        panel.set(xlabel="step", ylabel=label, yscale="log", xticks=[1, steps // 2, steps])
    axes[0].legend(fontsize="small")
    return save(figure, {"runs": runs, "sizes": found}, out, "guided_training")


if __name__ == "__main__":
    tyro.cli(main)

"""Measures a noisy learner's gap, and sets its bounds beside it."""

import math
from dataclasses import asdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.claims import Claim
from metalearn.data.tasks.episodes import extremes
from metalearn.evaluation import NoCertificateError, gap_bounds, mean_interval
from metalearn.evaluation.gap import task_loss
from metalearn.evaluation.information import is_noisy
from metalearn.runs.evaluators.evaluation import Evaluation, Result
from metalearn.runs.plan import stream_key
from metalearn.runs.train import visited_tasks
from metalearn.tasks import PyTree
from metalearn.training import gathered

_BOUNDS = {"theorem_2": "Theorem 2 bound", "lemma_4": "Lemma 4 bound"}
_TO_BE_FINITE = (
    " For the within-task term to be finite, give a noisy maml, fomaml, reptile or imaml "
    "--inner-noise and --inner-clip-norm, and adapt no trunk that has batch normalisation."
)


def applies(judged: Evaluation) -> bool:
    """Whether a noisy learner was trained on a fixed set of tasks."""
    run = judged.run
    if judged.trained.tasks is None or not (is_noisy(run.learner) and run.config.train_tasks):
        return False
    # The bound for joint sets counts a task's examples, and a user's own tasks may be padded.
    return judged.source.has_class_pool or not _is_joint(judged)


def _is_joint(judged: Evaluation) -> bool:
    return not judged.trained.tasks.queries or getattr(judged.run.learner, "joint", False)


def evaluate(judged: Evaluation, result: Result) -> Result:
    """The errors on training tasks and on fresh ones, and the bounds on their difference."""
    if judged.run.config.chosen_among > 1:
        raise NoCertificateError(
            "Its settings were chosen by their score, which reveals more of the training tasks "
            "than the bounds allow for. Fix them, and train on another seed."
        )
    run, learner, source = judged.run, judged.run.learner, judged.trained.tasks
    limit, loss = run.problem.limit(), run.problem.bounded_loss
    states = judged.components.first_state(learner), judged.trained.state
    config, is_joint, visited = run.config, _is_joint(judged), visited_tasks(run.config)
    others, fresh_ids = judged.source.fresh_tasks(source, judged.tasks, config)

    def measure(
        key: Array, states: PyTree, sources: PyTree, number: Array, train_id: Array, fresh_id: Array
    ) -> dict[str, Array]:
        train_key, fresh_key, query_key = jax.random.split(jax.random.fold_in(key, number), 3)
        source, others = sources
        trained_on, fresh = source.task(train_id), others.task(fresh_id)
        if is_joint:
            trained_on = trained_on.replace(query=None)
            fresh = source.task_with_new_draws(query_key, fresh_id, config.queries)
        return {
            "train_error": task_loss(train_key, learner, states[1], trained_on, loss),
            "fresh_error": task_loss(fresh_key, learner, states[1], fresh, loss),
            "start_error": task_loss(fresh_key, learner, states[0], fresh, loss),
        }

    score = run.mapped(measure, stream_key(config, "gap"), states, (source, others))
    names = "train_error", "fresh_error", "start_error"
    errors = judged.score_in_blocks(
        "gap",
        lambda numbers: score(numbers, *(x[numbers % len(x)] for x in (visited, fresh_ids))),
        names,
        count=max(min(len(visited), config.gap_tasks), len(fresh_ids)),
    )
    errors = {x: errors[x][: len(visited if x == "train_error" else fresh_ids)] for x in names}
    errors["gain"] = errors["start_error"] - errors["fresh_error"]
    measured = {name: mean_interval(values) for name, values in errors.items()}
    train, fresh = measured["train_error"], measured["fresh_error"]
    ci95 = None if train.ci95 is None or fresh.ci95 is None else math.hypot(train.ci95, fresh.ci95)

    example_tasks = jax.eval_shape(source.tasks, jnp.arange(1))
    fewest = extremes(source.ways)[0] * extremes(source.shots)[0] if is_joint else None
    sizes: dict[str, Any] = {"num_tasks": len(visited), "loss_range": limit, "num_samples": fewest}
    found = gap_bounds(learner, gathered(states[1]), example_tasks, **sizes)
    return {
        "covers": _covered(judged),
        "sets": "joint" if is_joint else "separate",
        "num_tasks": len(visited),
        "dim": sum(np.size(leaf) for leaf in jax.tree.leaves(states[1].weights)),
        **{name: interval._asdict() for name, interval in measured.items()},
        "gap": {"mean": fresh.mean - train.mean, "ci95": ci95},
        # JSON has no infinity.
        "bounds": jax.tree.map(
            lambda x: "inf" if x == math.inf else x,
            {name: asdict(bound) for name, bound in found.items()},
        ),
    }


def _covered(judged: Evaluation) -> str:
    if judged.run.record.data.tasks:
        return (
            f"the expected gap in {judged.run.problem.bounded_name()} between the training tasks "
            "and new tasks from the same environment, over draws of those tasks and of the noise; "
            "not this run's own gap"
        )
    origin, unseen = "source", "tasks"
    if judged.source.has_class_pool:
        origin, unseen = "pool of training images", "classes"
    return (
        "the expected gap in 0-1 error between the training episodes and fresh episodes from the "
        f"same {origin}, over draws of those episodes and of the noise; not this run's own gap, "
        f"and not the test {unseen}"
    )


def claims(result: Result) -> list[Claim]:
    """Jose and Simeone's bounds. They are fixed in advance, so the lower one holds."""
    entry, found = result["information"], []
    for key, name in _BOUNDS.items():
        if (bound := entry["bounds"].get(key)) is None:
            continue
        terms = {term: float(value) for term, value in bound["terms"].items()}
        remedy = _TO_BE_FINITE if terms.get("within_task") == math.inf else ""
        claim = Claim(
            kind="average",
            name=name,
            says="the gap from the training tasks' error is at most {}",
            value=float(bound["value"]),
            unit="number",
            population="fresh tasks like them",
            averaged_over="runs",
            terms=terms,
            assumes=f"Covers: {entry['covers']}. The score on new tasks is not covered.{remedy}",
            vacuous=bound["vacuous"],
        )
        found.append(claim)
    return found

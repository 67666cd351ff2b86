"""Measures a noisy learner's gap, and sets its bounds beside it."""

import math
from dataclasses import asdict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn.data import NaturalTasks, TaskSource
from metalearn.evaluation import NoCertificateError, gap_bounds, mean_interval
from metalearn.evaluation.certificate import round_up
from metalearn.evaluation.gap import task_loss
from metalearn.evaluation.information import is_noisy
from metalearn.evaluation.losses import ScoredLoss
from metalearn.runs.evaluators.evaluator import Evaluator, Result, Subject
from metalearn.runs.sources.source import Tasks
from metalearn.runs.stages.meta_training import visited_tasks
from metalearn.runs.stages.plan import stream_key
from metalearn.tasks import PyTree, placed
from metalearn.training import gathered

_COVERS = (
    "the expected gap in 0-1 error between the training episodes and fresh episodes from the same "
    "{origin}, over draws of those episodes and of the noise; not this run's own gap, and not the "
    "{unseen}"
)
_COVERS_NATURAL = (
    "the expected gap in {loss} between the training tasks and new tasks from the same "
    "environment, over draws of those tasks and of the noise; not this run's own gap"
)


def _applies(subject: Subject) -> bool:
    if not (subject.training and is_noisy(subject.learner) and subject.run.config.train_tasks):
        return False
    # The bound for joint sets counts a task's examples, and a user's own tasks may be padded.
    tasks = subject.training.tasks
    return isinstance(tasks, TaskSource) or not _is_joint(subject, tasks)


def _is_joint(subject: Subject, tasks: Tasks) -> bool:
    return not tasks.queries or getattr(subject.learner, "joint", False)


def _evaluate(subject: Subject, result: Result) -> Result:
    try:
        return {"information": _information(subject, subject.run.loss.bounded())}
    except NoCertificateError as reason:
        return {"no_information": str(reason)}


def _fresh_tasks(subject: Subject, source: Tasks) -> tuple[Tasks, np.ndarray]:
    """Tasks like the training tasks that played no part in training, and their ids."""
    config, held_out = subject.run.config, subject.tasks
    if isinstance(source, NaturalTasks) and isinstance(held_out, NaturalTasks):
        alike = held_out.replace(shots=source.shots, queries=held_out.largest - source.shots)
        return alike, np.arange(min(held_out.count, config.gap_tasks), dtype=np.int32)
    return source, config.train_tasks + np.arange(config.gap_tasks, dtype=np.int32)


def _information(subject: Subject, loss: ScoredLoss) -> Result:
    assert subject.training is not None
    run, learner, source = subject.run, subject.learner, subject.training.tasks
    states = subject.training.first_state(), subject.state
    config, key, is_joint = run.config, stream_key(run.config, "gap"), _is_joint(subject, source)
    map_tasks = run.task_map(runs_trunk=config.adapt_trunk)
    visited, (others, fresh_ids) = visited_tasks(config), _fresh_tasks(subject, source)

    @jax.jit
    def score(
        key: Array, states: PyTree, sources: tuple[Tasks, Tasks], *ids: Array
    ) -> dict[str, Array]:
        def errors(
            key: Array,
            states: PyTree,
            sources: tuple[Tasks, Tasks],
            number: Array,
            train_id: Array,
            fresh_id: Array,
        ) -> dict[str, Array]:
            train_key, fresh_key, query_key = jax.random.split(jax.random.fold_in(key, number), 3)
            source, others = sources
            trained_on, fresh = source.task(train_id), others.task(fresh_id)
            if is_joint and isinstance(source, TaskSource):
                trained_on = trained_on.replace(query=None)
                fresh = source.task_with_new_draws(query_key, fresh_id, config.queries)
            return {
                "train_error": task_loss(train_key, learner, states[1], trained_on, loss),
                "fresh_error": task_loss(fresh_key, learner, states[1], fresh, loss),
                "start_error": task_loss(fresh_key, learner, states[0], fresh, loss),
            }

        return map_tasks(Partial(errors, key, states, sources))(*ids)

    names = "train_error", "fresh_error", "start_error"
    on_devices = placed(map_tasks, (key, states, (source, others)))
    errors = subject.score_in_blocks(
        "gap",
        lambda numbers: score(
            *on_devices, numbers, *(x[numbers % len(x)] for x in (visited, fresh_ids))
        ),
        names,
        count=max(min(len(visited), config.gap_tasks), len(fresh_ids)),
    )
    errors = {x: errors[x][: len(visited if x == "train_error" else fresh_ids)] for x in names}
    errors["gain"] = errors["start_error"] - errors["fresh_error"]
    measured = {name: mean_interval(values) for name, values in errors.items()}
    train, fresh = measured["train_error"], measured["fresh_error"]
    ci95 = None if train.ci95 is None or fresh.ci95 is None else math.hypot(train.ci95, fresh.ci95)

    example_tasks = jax.eval_shape(source.tasks, jnp.arange(1))
    found = gap_bounds(
        learner, gathered(states[1]), example_tasks, num_tasks=len(visited), loss_range=loss.limit
    )
    covers = _COVERS.format(origin="source", unseen="test tasks")
    if isinstance(source, TaskSource):
        covers = _COVERS.format(origin="pool of training images", unseen="test classes")
    elif isinstance(source, NaturalTasks):
        covers = _COVERS_NATURAL.format(loss=loss.name)
    return {
        "covers": covers,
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


def _show(result: Result) -> list[RenderableType]:
    if "no_information" in result:
        return [Text(f"No bound on the gap. {result['no_information']}")]
    if (information := result.get("information")) is None:
        return []
    heading = f"On the training pool: N = {information['num_tasks']:,}, {information['sets']} sets"
    table = Table(
        heading, "Capped squared error" if "mse" in result else "0-1 error", "95% interval"
    )
    measured = {
        "train_error": "Measured on training tasks",
        "fresh_error": "Measured on fresh tasks",
        "gain": "Gain there over the starting point",
        "gap": "Measured gap",
    }
    for name, label in measured.items():
        mean, ci95 = information[name]["mean"], information[name]["ci95"]
        table.add_row(label, f"{mean:.4f}", "" if ci95 is None else f"± {ci95:.4f}")
    table.add_section()
    bounds = {
        "lemma_4": "Lemma 4 bound",
        "second_moment": "Second-moment estimate, from one run",
        "task_variance": "Task-variance estimate, from one run",
    }
    for name, label in bounds.items():
        bound = information["bounds"][name]
        value = round_up(float(bound["value"]))
        table.add_row(label, f"{value} vacuous" if bound["vacuous"] else value, "")
    notes = [
        "The gap is the error on fresh tasks less that on the training tasks. Jose and Simeone's "
        f"Lemma 4 bounds {information['covers']}. The two estimates put one run's values in place "
        "of expectations, so they guarantee nothing. The score above is not covered."
    ]
    if (within := information["bounds"]["lemma_4"]["terms"].get("within_task")) is not None:
        notes.append(f"Each includes a within-task term of {round_up(float(within))}.")
    if within == "inf":
        notes.append(
            "For that term to be finite, give --inner-noise and --inner-clip-norm, and adapt no "
            "trunk that has batch normalisation."
        )
    return [table, Text(" ".join(notes))]


GAP = Evaluator(applies=_applies, evaluate=_evaluate, show=_show)

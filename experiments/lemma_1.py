"""Lemma 1 of *Localized Meta-Learning*: how closely G·V approximates the network that it replaces.

    python -m experiments.lemma_1 --run runs/lml

It trains equation 6's predictor, the class mean of a network φ, on the features and the tasks of
`--run`. For each number of anchors it then compares that with G·φ(anchors), and with a V learned
directly. φ and each V get the same tries for α₁, judged by the prior alone on validation classes.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array
from matplotlib.figure import Figure

import metalearn
from experiments.figures import RESULTS, Row, draw, draw_intervals, panels, save
from experiments.recoding import Sources, recoded
from metalearn import Examples, Task, bounds, runs, training
from metalearn.data import TaskSource
from metalearn.evaluation import mean_interval, score_task
from metalearn.learners import (
    PacBayesLearner,
    PacBayesState,
    PriorPredictor,
    empirical_prior,
    lcc_prior,
)

NETWORK, NETWORK_RATE = empirical_prior(), 0.01
TANH_CURVATURE = 4 / 27**0.5
"""The largest |tanh″|."""
MEASURES = {"prior_accuracy": "The prior alone", "accuracy": "After adapting"}
Scores = dict[str, Array]


def main(
    run: Path,
    anchors: tuple[int, ...] = (4, 16, 64, 256),
    penalties: tuple[float, ...] = (3e-4, 3e-3, 3e-2),
    steps: int = 1000,
    out: Path = RESULTS,
) -> Row:
    """Writes `lemma_1.json` and its plot."""
    trained = runs.load(run)
    sources = {part: trained.tasks(part) for part in ("train", "val", "test")}
    features = {part: source.inputs for part, source in sources.items()}
    tuned = partial(_tuned, trained, penalties=penalties, steps=steps)
    _, state, network_scores, network = tuned(NETWORK, NETWORK_RATE, sources)
    params = state.shared.mean["head"]
    constants, rows = constants_of(params), []
    for count in anchors:
        points, coded = recoded(sources, features, count)
        scorer, state, learned_scores, learned = tuned(lcc_prior(), trained.config.head_lr, coded)
        at_anchors = state.shared.mean | {"head": network_values(params, points)}
        state = state._replace(shared=state.shared._replace(mean=at_anchors))
        tasks = coded["test"].tasks(jnp.arange(trained.config.test_tasks))
        rows.append(
            {
                "anchors": count,
                **approximation(params, points, tasks.support, constants),
                "coded": _summary(scorer(state, coded["test"]), network_scores),
                "learned": learned | _summary(learned_scores, network_scores),
            }
        )
    numbers = {
        "test_tasks": trained.config.test_tasks,
        "steps": steps,
        "network": network | constants | _summary(network_scores, network_scores),
        "rows": rows,
    }
    return save(_plot(numbers), numbers, out, "lemma_1")


def network_values(params: Row, points: Array) -> Array:
    """φ of each point: the prior of a task in which each point is a class."""
    count, width = points.shape
    examples = Examples(points, jnp.arange(count), jnp.ones(count, bool), num_classes=count)
    return NETWORK.predict(params, examples, (count, width + 1))


def constants_of(params: Row) -> dict[str, float]:
    """Upper bounds on α and β, over all of space, for φ(x) = tanh(x·A + a)·B + b.

    |tanh′| ≤ 1, so α ≤ ‖A‖·‖B‖. After a step h, unit j is within ½·max|tanh″|·(h·Aⱼ)² of its
    tangent, and the vector of the (h·Aⱼ)² is no longer than maxⱼ‖Aⱼ‖·‖A‖·‖h‖².
    """
    first, last = np.float64(params["hidden"]["Dense_0"]["kernel"]), params["output"][:-1]
    lipschitz = float(np.linalg.norm(first, 2) * np.linalg.norm(np.float64(last), 2))
    longest = float(np.linalg.norm(first, axis=0).max())
    return {"lipschitz": lipschitz, "smoothness": TANH_CURVATURE / 2 * longest * lipschitz}


def approximation(params: Row, anchors: Array, supports: Examples, constants: Row) -> Row:
    """Both sides of Lemma 1, as means over every class of these tasks."""
    at_anchors, ways = network_values(params, anchors), supports.num_classes

    def of_class(points: Array, codes: Array) -> Scores:
        exact = network_values(params, points).mean(0)
        bound = bounds.coding_error(points=points, codes=codes, anchors=anchors, **constants)
        return {
            "length": jnp.linalg.norm(exact),
            "distance": jnp.linalg.norm(exact - codes.mean(0) @ at_anchors),
            "bound": bound.total,
            **bound.terms,
        }

    # An episode lists its examples class by class.
    by_class = jax.tree.map(
        lambda leaf: leaf.reshape(len(leaf) * ways, -1, leaf.shape[-1]),
        (supports.inputs, supports.codes),
    )
    found = jax.lax.map(lambda rows: of_class(*rows), by_class)
    closest = float((found["distance"] / found["bound"]).max())
    return {name: float(values.mean()) for name, values in found.items()} | {"closest": closest}


def _tuned(
    run: runs.TrainedRun,
    predictor: PriorPredictor,
    rate: float,
    sources: Sources,
    *,
    penalties: tuple[float, ...],
    steps: int,
) -> tuple[Callable[[PacBayesState, TaskSource], Scores], PacBayesState, Scores, Row]:
    """A scorer of states, the best α₁'s state, its test scores, and what was tried."""
    config, ids = run.config, jnp.arange(run.config.test_tasks)
    assert isinstance(run.learner, PacBayesLearner), "--run must be a run of LML."
    visits = max(steps * config.task_batch // config.train_tasks, 1)
    learner_with = partial(
        metalearn.lml,
        None,
        optax.adam(optax.cosine_decay_schedule(rate, steps)),
        posterior_optimizer=optax.adam(optax.cosine_decay_schedule(config.head_lr, visits)),
        num_tasks=config.train_tasks,
        task_penalty=config.task_penalty,
        prior_predictor=predictor,
        adaptation=run.learner.adaptation,
    )

    @jax.jit
    def scorer(state: PacBayesState, source: TaskSource) -> Scores:
        def score(task: Task) -> Scores:
            return score_task(run.adaptation_key(task.id), learner_with(), state, task)

        return training.chunked(25)(score)(source.tasks(ids))

    @jax.jit
    def trained(penalty: float, source: TaskSource) -> PacBayesState:
        return _train(learner_with(hyper_penalty=penalty), source, config, steps)

    states = [trained(penalty, sources["train"]) for penalty in penalties]
    tried = [float(scorer(state, sources["val"])["prior_accuracy"].mean()) for state in states]
    best = int(np.argmax(tried))
    search = {"hyper_penalty": penalties[best], "tried": dict(zip(penalties, tried, strict=True))}
    return scorer, states[best], scorer(states[best], sources["test"]), search


def _train(
    learner: PacBayesLearner, source: TaskSource, config: runs.Config, steps: int
) -> PacBayesState:
    init_key, order_key, loop_key = jax.random.split(jax.random.key(0), 3)
    tasks = source.tasks(jnp.arange(config.train_tasks))
    order = training.batch_order(
        order_key, size=config.train_tasks, batch_size=config.task_batch, steps=steps
    )

    def step(state: PacBayesState, draw: tuple[Array, Array]) -> tuple[PacBayesState, Row]:
        key, ids = draw
        return learner.step(key, state, jax.tree.map(lambda leaf: leaf[ids], tasks))

    draws = jax.random.split(loop_key, steps), order
    return jax.lax.scan(step, learner.init(init_key, tasks), draws)[0]


def _summary(scores: Scores, network: Scores) -> Row:
    return {name: mean_interval(scores[name])._asdict() for name in MEASURES} | {
        f"{name}_lead": mean_interval(scores[name] - network[name])._asdict() for name in MEASURES
    }


def _plot(numbers: Row) -> Figure:
    rows, shown = numbers["rows"], {"xlabel": "anchors", "xscale": "log"}
    figure, (left, *others) = panels(3, f"Lemma 1, on {numbers['test_tasks']} test tasks")
    lines = {
        "bound": "Lemma 1's bound",
        "reconstruction": "its first term",
        "length": "length of φ's class mean",
        "distance": "distance from it to G·φ(anchors)",
    }
    draw(left, rows, "anchors", lines, title="The approximation", yscale="log", **shown)
    left.set_xticks(counts := [row["anchors"] for row in rows], map(str, counts))
    left.set_xticks([], minor=True)
    priors = {
        "φ, equation 6": [row | numbers["network"] for row in rows],
        "G·φ(anchors), equation 7": [row | row["coded"] for row in rows],
        "G·V, with V learned": [row | row["learned"] for row in rows],
    }
    for axes, (name, title) in zip(others, MEASURES.items(), strict=True):
        draw_intervals(axes, priors, "anchors", name, title=title, ylabel="accuracy", **shown)
    others[1].sharey(others[0])
    others[1].autoscale()
    others[1].legend(loc="lower right")
    return figure


if __name__ == "__main__":
    tyro.cli(main)

"""Certifies each test task, and measures the risk that its certificate bounds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from rich.console import RenderableType
from rich.text import Text

from metalearn import evaluation
from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import gather_examples
from metalearn.evaluation import CertificateOptions, NoCertificateError
from metalearn.evaluation.assumptions import check_certifiable
from metalearn.evaluation.certificate import ONE_OF_TWO
from metalearn.evaluation.gibbs import RIVALS, gibbs_error_of_rows
from metalearn.evaluation.posterior import SplitShape, has_random_trunk
from metalearn.evaluation.task_certificate import PREDICTOR, TERMS, conclude, gather_evidence
from metalearn.learners import PacBayesLearner
from metalearn.runs.evaluators.evaluator import (
    Evaluation,
    Evaluator,
    Measure,
    Metrics,
    Result,
    bound_table,
    caveats,
    each_tasks_finding,
    new_figure,
)
from metalearn.runs.plan import stream_key
from metalearn.runs.settings.judging import certificate_options
from metalearn.tasks import PyTree, without_rows
from metalearn.training.hosts import to_host

_SCORES = ("bound", "kl", "holdout", "gibbs_risk", "accuracy", "num_samples", *TERMS)


def _evaluate(judged: Evaluation, result: Result) -> Result:
    run, state = judged.run, judged.state
    config, options = run.config, certificate_options(run.config)
    if not run.problem.is_balanced:
        raise NoCertificateError(
            "It covers only tasks that are drawn from a pool of classes, and these are natural "
            "tasks."
        )
    judged.source.task_population(run.problem)  # This refuses tasks of a user's own source.
    support = jax.tree.map(lambda *each: np.stack(each), *judged.labels)
    pac_bayes = check_certifiable(judged.learner, state, support, options)
    shape = SplitShape.of(support, options.prior_fraction)

    def examine(key: Array, state: PyTree, source: TaskSource, task_id: Array) -> PyTree:
        return examine_task(key, pac_bayes, state, source, task_id, options, shape)

    key, _ = jax.random.split(stream_key(config, "certificate"))
    examine_block = run.mapped(examine, key, without_rows(state), judged.tasks)

    def score(ids: np.ndarray) -> dict[str, Any]:
        evidence, measured = to_host(examine_block(ids))
        certificates = [
            conclude(jax.tree.map(lambda leaf, row=row: leaf[row], evidence), options)
            for row in range(len(ids))
        ]
        return measured | {
            "bound": [each.bound for each in certificates],
            "kl": [each.kl for each in certificates],
            "holdout": [each.holdout_bound for each in certificates],
            "num_samples": [each.certified.sum() for each in certificates],
            **{name: [each.terms[name] for each in certificates] for name in TERMS},
        }

    scores = judged.score_in_blocks("certificate", score, _SCORES)
    integrated = "exact" if support.num_classes <= RIVALS + 1 else "bounded"
    certificate = {
        "mean": scores["bound"].mean(),
        "per_task": scores["bound"].tolist(),
        "delta": config.delta,
        "vacuous_tasks": judged.count_vacuous(scores["bound"].tolist()),
        "predictor": PREDICTOR,
        "population": "for each task by itself, the class-balanced error on all the examples of "
        "its classes but those that built its prior",
        "gibbs_error": "sampled" if has_random_trunk(pac_bayes, options) else integrated,
        "num_samples": round(scores["num_samples"].mean()),
        "mean_terms": {name: scores[name].mean() for name in TERMS},
        "mean_kl": scores["kl"].mean(),
        "gibbs_risk_per_task": scores["gibbs_risk"].tolist(),
        "holdout_mean": scores["holdout"].mean(),
        "posterior_mean_accuracy": scores["accuracy"].mean(),
    }
    return certificate | caveats(judged)


@jax.default_matmul_precision("highest")
def examine_task(
    key: Array,
    learner: PacBayesLearner,
    state: PyTree,
    source: TaskSource,
    task_id: Array,
    options: CertificateOptions,
    shape: SplitShape,
) -> PyTree:
    """One task's evidence, and how its certified posterior really does."""
    evidence_key, risk_key = jax.random.split(jax.random.fold_in(key, task_id))
    episode = jax.tree.map(lambda leaf: leaf[0], source.episodes(task_id[None]))
    support = gather_examples(episode.support, source.inputs, source.codes)
    support = support.replace(class_mask=episode.class_mask)
    evidence = gather_evidence(evidence_key, learner, state, support, options, shape)

    prior_rows = jnp.where(evidence.rows.reshape(episode.support.shape), -1, episode.support)
    members = source.pool.members[episode.classes]
    in_prior_part = (members[:, :, None] == prior_rows[:, None]).any(-1)
    is_absent = (episode.support < 0).all(-1, keepdims=True)
    row_numbers = jnp.arange(len(source.inputs))
    population = gather_examples(jnp.where(in_prior_part | is_absent, -1, members), row_numbers)
    risk = gibbs_error_of_rows(risk_key, learner, evidence.posterior, population, source.inputs)
    measured = {"gibbs_risk": risk}
    if source.queries:
        query = gather_examples(episode.query, source.inputs)
        logits = learner.predict(evidence.posterior, query.inputs)
        measured["accuracy"] = evaluation.accuracy(logits, query)
    return evidence, measured


def _show(result: Result) -> list[RenderableType]:
    certificate = result["certificate"]
    terms, risks = certificate["mean_terms"], certificate["gibbs_risk_per_task"]
    heading = f"Each task's error, at δ = {certificate['delta']:g}"
    table = bound_table(heading, "PAC-Bayes certificate", certificate)
    table.add_row(
        f"  Error on {certificate['num_samples']} certified examples",
        f"{terms['empirical']:.3f}",
    )
    if certificate["gibbs_error"] == "sampled":
        table.add_row("  Monte-Carlo correction", f"{terms['monte_carlo']:.3f}")
    table.add_row(
        f"  Margin for luck, and for moving from the prior (KL {certificate['mean_kl']:.2f})",
        f"{terms['complexity']:.3f}",
    )
    table.add_row("The error that it bounds, as measured", f"{sum(risks) / len(risks):.3f}")
    notes = [
        f"Predictor: {certificate['predictor']}.",
        f"Its mean weights' accuracy on queries: {certificate['posterior_mean_accuracy']:.1%}.",
        f"Covers: {certificate['population']}.",
        ONE_OF_TWO,
        *([certificate["caveat"]] if "caveat" in certificate else []),
    ]
    return [table, *map(Text, notes)]


def _draw(result: Result, metrics: Metrics) -> dict[str, Any]:
    certificate, figure = result["certificate"], new_figure()
    axes = figure.subplots()
    risks, bounds = certificate["gibbs_risk_per_task"], certificate["per_task"]
    axes.scatter(risks, bounds, s=10, label="a test task")
    axes.axline((0, 0), slope=1, color="black", linewidth=1, label="a certificate below this fails")
    if certificate["vacuous_tasks"] and isinstance(ways := result["settings"]["ways"], int):
        axes.axhline(1 - 1 / ways, color="grey", linestyle=":", label="vacuous above")
    axes.set(
        xlabel="the error that it bounds, as measured",
        ylabel=f"certificate at δ = {certificate['delta']:g}",
    )
    axes.legend(loc="lower right")
    return {"certificate.png": figure}


TASK_CERTIFICATES = Evaluator(
    entry="certificate",
    refusal="No PAC-Bayes certificate for each task.",
    needs_new_examples=True,
    applies=lambda judged: judged.run.config.certify,
    evaluate=_evaluate,
    brief=lambda result: [
        each_tasks_finding(result, result["certificate"], "PAC-Bayes", " with random weights")
    ],
    show=_show,
    draw=_draw,
    measures={"certificate": Measure("PAC-Bayes certificate", is_bound=True)},
)

"""Certifies each test task by itself: by holding examples out, and by PAC-Bayes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.bounds.conformal import conformal_threshold, count_needed
from metalearn.claims import Claim
from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import gather_examples
from metalearn.evaluation import CertificateOptions, NoCertificateError
from metalearn.evaluation.assumptions import check_certifiable
from metalearn.evaluation.certificate import ONE_OF_TWO
from metalearn.evaluation.gibbs import RIVALS, gibbs_error_of_rows
from metalearn.evaluation.holdout import fit_holdout, logits_of, score_held_out
from metalearn.evaluation.independence import IN_TIME_ORDER
from metalearn.evaluation.posterior import SplitShape, has_random_trunk
from metalearn.evaluation.problem_base import HoldoutShape
from metalearn.evaluation.task_certificate import PREDICTOR, TERMS, conclude, gather_evidence
from metalearn.evaluation.thresholds import with_slack
from metalearn.learners import PacBayesLearner
from metalearn.runs.evaluators.claiming import bounded_error, mean_claim
from metalearn.runs.evaluators.evaluation import Evaluation, Result
from metalearn.runs.plan import stream_key
from metalearn.runs.settings.judging import certificate_options, problem_type
from metalearn.runs.train import block_drawer
from metalearn.tasks import PyTree, Task, without_rows
from metalearn.training.hosts import to_host

_POPULATION = "new examples of that task"
_IF_TUNED = "Settings that were chosen on these validation tasks void these values."
_IF_SEEN = (
    "These bounds hold only if the backbone never saw these inputs. A public benchmark may be in "
    "its training data."
)
_SCORES = ("bound", "kl", "holdout", "gibbs_risk", "accuracy", "num_samples", *TERMS)


def holdout(judged: Evaluation, result: Result) -> Result:
    """The hold-out certificates, which any method has."""
    run, learner, config = judged.run, judged.run.learner, judged.run.config
    problem, name = run.problem, run.problem.bounded_measure
    population = _covered(judged)
    key = stream_key(config, "holdout")
    shapes = [problem.holdout_shape(key, learner, labels) for labels in judged.labels]
    shape, fractions = HoldoutShape.covering(shapes)
    counts = np.resize([each.held_out for each in shapes], config.test_tasks)

    alpha, identical = round(1 - config.coverage, 12), not problem.is_balanced
    needed = count_needed(alpha=alpha, delta=None, identical=identical)
    set_names = ("coverage", "size") if shape.held_out >= needed and len(shapes) == 1 else ()

    def examine(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
        assert task.query is not None
        own = shape._replace(fraction=fractions.take(task.id, mode="clip"))
        fit = fit_holdout(learner, own, jax.random.fold_in(key, task.id), state, task.support)
        held_out, query = score_held_out(learner, problem, shape, fit, task.support), task.query
        outputs = logits_of(learner, fit, query.inputs)
        errors = held_out.losses().sum(where=np.arange(shape.held_out) < fit.held_out.sum())
        found = {"errors": errors, name: problem.bounded_score(outputs, query)}
        if set_names:
            scores = problem.nonconformity(held_out.outputs, held_out.targets)
            limit = with_slack(conformal_threshold(scores=scores, alpha=alpha, identical=identical))
            is_covered = problem.nonconformity(outputs, query.zero_padding().targets) <= limit
            found["coverage"] = query.average(is_covered.astype(float))
            found["size"] = query.average(problem.set_sizes(outputs, limit).astype(float))
        return found

    examine_block = run.mapped(examine, key, without_rows(judged.trained.state))
    draw = block_drawer(run, judged.tasks)
    scores = judged.score_in_blocks(
        "holdout", lambda ids: examine_block(draw(ids)), ("errors", name, *set_names)
    )
    bounds = [
        problem.upper_bound(x, count, config.delta)
        for x, count in zip(scores["errors"], counts.tolist(), strict=True)
    ]
    sets = {"level": config.coverage, "needed": needed} | {x: scores[x].mean() for x in set_names}
    return {
        "mean": float(np.mean(bounds)),
        "per_task": bounds,
        "delta": config.delta,
        "vacuous_tasks": judged.count_vacuous(bounds),
        "predictor": problem.predictor,
        "population": f"for each task by itself, {population}",
        "num_samples": round(counts.mean()),
        "held_out_error": scores["errors"].mean() / counts.mean(),
        f"query_{name}": scores[name].mean(),
        **({"sets": sets} if len(shapes) == 1 else {}),
        **_caveat(judged),
    }


def holdout_claims(result: Result) -> list[Claim]:
    """Their mean."""
    entry, problem = result["holdout_certificate"], problem_type(result["settings"])
    measured = {
        f"Error on {entry['num_samples']} held-out examples": entry["held_out_error"],
        "That fit's error on queries": problem.error_of(entry[f"query_{problem.bounded_measure}"]),
    }
    claim = mean_claim(
        result,
        entry,
        name="hold-out certificate",
        bounded=f"a test task's {bounded_error(result)}",
        population=_POPULATION,
        assumes=f"Covers: {entry['population']}.",
        measured=measured,
    )
    return [claim]


def pac_bayes(judged: Evaluation, result: Result) -> Result:
    """The PAC-Bayes certificates, and the risks that they bound."""
    run, state = judged.run, judged.trained.state
    config, options = run.config, certificate_options(run.config)
    if not run.problem.is_balanced:
        raise NoCertificateError(
            "It covers only tasks that are drawn from a pool of classes, and these are natural "
            "tasks."
        )
    _covered(judged)  # This refuses tasks of a user's own source.
    support = jax.tree.map(lambda *each: np.stack(each), *judged.labels)
    learner = check_certifiable(judged.run.learner, state, support, options)
    shape = SplitShape.of(support, options.prior_fraction)

    def examine(key: Array, state: PyTree, source: TaskSource, task_id: Array) -> PyTree:
        return examine_task(key, learner, state, source, task_id, options, shape)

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
        "gibbs_error": "sampled" if has_random_trunk(learner, options) else integrated,
        "num_samples": round(scores["num_samples"].mean()),
        "mean_terms": {name: scores[name].mean() for name in TERMS},
        "mean_kl": scores["kl"].mean(),
        "gibbs_risk_per_task": scores["gibbs_risk"].tolist(),
        "holdout_mean": scores["holdout"].mean(),
        "posterior_mean_accuracy": scores["accuracy"].mean(),
    }
    return certificate | _caveat(judged)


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


def pac_bayes_claims(result: Result) -> list[Claim]:
    """Their mean."""
    entry = result["certificate"]
    measured = {
        "Certified examples": entry["num_samples"],
        "KL from the prior": entry["mean_kl"],
        "The error that it bounds": float(np.mean(entry["gibbs_risk_per_task"])),
        "Its mean weights' accuracy on queries": entry["posterior_mean_accuracy"],
    }
    claim = mean_claim(
        result,
        entry,
        name="PAC-Bayes certificate",
        bounded="a test task's error with random weights",
        population=_POPULATION,
        assumes=f"Covers: {entry['population']}. {ONE_OF_TWO}",
        measured=measured,
    )
    return [claim]


def _covered(judged: Evaluation) -> str:
    """What one task's certificate covers. It raises if the examples may not be independent."""
    if judged.source.has_class_pool:
        return "the class-balanced error on all the examples of its classes that weren't fitted"
    if not judged.run.record.data.tasks:
        raise NoCertificateError(
            "A run can't tell whether your tasks' examples are independent. If they are, use "
            "metalearn.certify_holdout or metalearn.certify."
        )
    if judged.tasks.in_order:
        raise NoCertificateError(IN_TIME_ORDER)
    error = judged.run.problem.bounded_name()
    return f"the {error} on new rows of that task, if its rows are independent"


def _caveat(judged: Evaluation) -> dict[str, str]:
    tuned = _IF_TUNED if judged.run.config.evaluate_on == "val" else ""
    return judged.caveat(tuned, _IF_SEEN if judged.run.plan.backbone else "")

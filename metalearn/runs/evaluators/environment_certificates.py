"""Certifies the expected error on a task that is yet to come. One that can't be given says why."""

from dataclasses import asdict, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.claims import Claim
from metalearn.data import TaskSource
from metalearn.data.tasks.natural import support_in_words
from metalearn.evaluation import CertificateOptions, NoCertificateError, mean_interval
from metalearn.evaluation.environment import drawn_state
from metalearn.evaluation.intervals import Interval
from metalearn.evaluation.posterior import SplitShape
from metalearn.learners import PacBayesLearner, PacBayesState
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.runs.evaluators.claiming import bounded_error, unit_of
from metalearn.runs.evaluators.each_task import examine_task
from metalearn.runs.evaluators.evaluation import Evaluation, Result
from metalearn.runs.plan import stream_key
from metalearn.runs.settings import most_of
from metalearn.runs.settings.judging import certificate_options
from metalearn.tasks import without_rows
from metalearn.training.progress import progress

_TO_CENTRE = (
    "environment_kl_kl pays for all that meta-training learned. To lower it, first train on "
    "other tasks with --centre-tasks, as experiments/configs/lml_certified.toml does."
)
_POPULATIONS = {
    "heldout_tasks": "new tasks like the test tasks",
    "unseen_classes": "tasks of unseen classes",
    "environment_kl_kl": "new tasks of the training classes",
}
_UNLESS_SEEN = "; void if the backbone was pre-trained on these images"
_NO_CLASSES = "This certificate needs episodes: tasks that are drawn from a pool of classes."


def evaluate(judged: Evaluation, result: Result) -> Result:
    """Each certificate by its name, or why there is none."""
    makers = {"heldout_tasks": _heldout_tasks}
    if judged.run.problem.is_balanced:
        makers["unseen_classes"] = _unseen_classes
        learner = pac_bayes_of(judged.run.learner, judged.trained.state)
        if judged.trained.tasks is not None and learner and learner.stores_posteriors:
            makers["environment_kl_kl"] = _training_environment
    entries = {}
    for name, make in makers.items():
        try:
            entries[name] = make(judged, result)
            if judged.run.plan.backbone:
                entries[name]["population"] += _UNLESS_SEEN
        except NoCertificateError as reason:
            entries[name] = {"no_certificate": str(reason)}
    return entries


def _heldout_errors(judged: Evaluation, result: Result) -> np.ndarray:
    if judged.run.config.evaluate_on != "test":
        raise NoCertificateError("Validation tasks are for tuning, so they aren't held out.")
    problem, limit = judged.run.problem, judged.run.problem.limit()
    scores = np.array(result[problem.bounded_measure]["per_task"])
    return np.clip(problem.error_of(scores) / limit, 0, 1)


def _heldout_tasks(judged: Evaluation, result: Result) -> dict[str, Any]:
    problem, errors = judged.run.problem, _heldout_errors(judged, result)
    if not judged.source.has_class_pool:  # New episodes of known classes are still new tasks.
        judged.run.record.data.check_new(NoCertificateError)
    config = judged.run.config
    found = evaluation.certify_heldout_tasks(errors, ways=most_of(config.ways), delta=config.delta)
    entry, limit = asdict(found), problem.limit()
    if judged.run.record.data.tasks:
        entry["predictor"] = "what the learner adapts to the task's support, as it was scored"
        entry["population"] = (
            f"the {problem.bounded_name()} on a new task from the same environment, if the "
            f"{len(errors)} test tasks are independent draws from it, and its support is "
            + support_in_words(in_order=judged.tasks.in_order)
        )
    elif not judged.source.has_class_pool:
        entry["population"] = "new tasks from the test source, if its tasks are independent"
    bound, terms = limit * found.bound, {name: limit * term for name, term in found.terms.items()}
    return entry | {"bound": bound, "terms": terms, "vacuous": problem.is_vacuous(bound)}


def _unseen_classes(judged: Evaluation, result: Result) -> dict[str, Any]:
    config, errors = judged.run.config, _heldout_errors(judged, result)
    if not judged.source.has_class_pool:
        raise NoCertificateError(_NO_CLASSES)
    judged.run.record.data.check_new(NoCertificateError)
    if config.rotate_classes:
        raise NoCertificateError("A class's rotations aren't independent classes.")
    # A task of fewer ways is a part of one of the most, so the bound for those covers it.
    found = evaluation.certify_unseen_classes(
        errors,
        num_classes=len(judged.tasks.pool.sizes),
        ways=most_of(config.ways),
        delta=config.delta,
    )
    return asdict(found) | {"vacuous": judged.run.problem.is_vacuous(found.bound)}


def _training_environment(judged: Evaluation, result: Result) -> dict[str, Any]:
    if not judged.source.has_class_pool:
        raise NoCertificateError(_NO_CLASSES)
    judged.run.plan.check_one_shape("train", NoCertificateError)
    config, learner = judged.run.config, pac_bayes_of(judged.run.learner)
    assert learner is not None
    _, key = jax.random.split(stream_key(config, "certificate"))
    (state, _, tasks), draws = judged.trained, config.environment_draws
    options = replace(certificate_options(config), kl_cap=config.kl_cap)
    # Every candidate was trained on these tasks, so all their bounds must hold at once.
    at_once = replace(options, delta=config.delta / config.chosen_among)
    with progress("environment", 0, draws) as show:
        found = evaluation.certify_environment(
            key, learner, state, tasks, at_once, draws=draws, progress=show
        )
    entry = asdict(found) | {"delta": config.delta}
    if judged.run.plan.centres:
        entry["measured_risk"] = _measured_risk(judged, learner, options)._asdict()
    elif found.vacuous:
        entry["advice"] = _TO_CENTRE
    return entry


def _measured_risk(
    judged: Evaluation, learner: PacBayesLearner, options: CertificateOptions
) -> Interval:
    """What `environment_kl_kl` bounds, on fresh episodes of the training classes."""
    tasks_key, key = jax.random.split(stream_key(judged.run.config, "environment risk"))
    fresh = judged.trained.tasks.replace(key=tasks_key)
    shape = SplitShape.of(fresh.task(0).support, options.prior_fraction)

    def risk(key: Array, state: PacBayesState, fresh: TaskSource, task_id: Array) -> Array:
        hyper_key, task_key = jax.random.split(jax.random.fold_in(key, task_id))
        drawn = drawn_state(hyper_key, state, learner.hyper_std)
        _, measured = examine_task(task_key, learner, drawn, fresh, task_id, options, shape)
        return measured["gibbs_risk"]

    risks = judged.run.mapped(risk, key, without_rows(judged.trained.state), fresh)
    scores = judged.score_in_blocks("risk", lambda ids: {"risk": risks(ids)}, ["risk"])
    return mean_interval(scores["risk"])


def claims(result: Result) -> list[Claim]:
    """Each covers other tasks, so none stands in for another."""
    populations, found = dict(_POPULATIONS), []
    if result["data"]["classes"]["test"] and "tasks" not in result["data"]:
        populations["heldout_tasks"] = "more tasks of these classes"
    for key, entry in result["environment_certificates"].items():
        name = f"certificate for {populations[key]}"
        if "no_certificate" in entry:
            found.append(Claim.refused(entry["no_certificate"], name))
            continue
        risk = entry.get("measured_risk")
        claim = Claim(
            kind="certificate",
            name=name,
            says=f"the expected {bounded_error(result)} is at most {{}}",
            value=entry["bound"],
            unit=unit_of(result),
            population=populations[key],
            delta=entry["delta"],
            terms=entry["terms"],
            measured={"Its risk on fresh episodes": risk["mean"]} if risk else {},
            predictor=entry["predictor"],
            assumes=f"{key} covers {entry['population']}. {entry.get('advice', '')}",
            vacuous=entry["vacuous"],
        )
        found.append(claim)
    return found

"""Certifies the expected error on a task that is yet to come. One that can't be given says why."""

from collections.abc import Callable
from dataclasses import asdict, replace

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn import evaluation
from metalearn.data import NaturalTasks, TaskSource
from metalearn.evaluation import (
    Certificate,
    CertificateOptions,
    Interval,
    NoCertificateError,
    mean_interval,
)
from metalearn.evaluation.certificate import round_up, terms_in_words
from metalearn.evaluation.environment import drawn_state
from metalearn.evaluation.posterior import SplitShape
from metalearn.learners import PacBayesLearner, PacBayesState
from metalearn.learners.pac_bayes.learner import stores_posteriors
from metalearn.runs.evaluators.evaluator import Evaluator, Result, Subject
from metalearn.runs.evaluators.task_certificates import examine_task
from metalearn.runs.progress import progress
from metalearn.runs.settings import Config
from metalearn.runs.settings.certificates import certificate_options
from metalearn.runs.stages.plan import stream_key
from metalearn.tasks import placed, without_rows

_TO_CENTRE = (
    "environment_kl_kl pays for all that meta-training learned. To lower it, first train on "
    "other tasks with --centre-tasks, as experiments/configs/lml_certified.toml does."
)
_NO_CLASSES = "This certificate needs episodes: tasks that are drawn from a pool of classes."


def _evaluate(subject: Subject, result: Result) -> Result:
    makers: dict[str, Callable[[Subject, Result], Certificate]] = {
        "heldout_tasks": _heldout_tasks,
    }
    learner, has_classes = subject.learner, not isinstance(subject.tasks, NaturalTasks)
    if has_classes:
        makers["unseen_classes"] = _unseen_classes
    if has_classes and subject.training and stores_posteriors(learner):
        makers["environment_kl_kl"] = _training_environment
    entries = {}
    for name, make in makers.items():
        try:
            entries[name] = asdict(make(subject, result))
            if subject.run.plan.trunk.has_backbone:
                entries[name]["population"] += "; void if the backbone was trained on these images"
        except NoCertificateError as reason:
            entries[name] = {"no_certificate": str(reason)}
    if "bound" in (entry := entries.get("environment_kl_kl", {})):
        if subject.run.plan.centres:
            entry["measured_risk"] = _measured_risk(subject)._asdict()
        elif entry["vacuous"]:
            entry["advice"] = _TO_CENTRE
    return {"environment_certificates": entries}


def _heldout_errors(subject: Subject, result: Result) -> np.ndarray:
    if subject.run.config.evaluate_on != "test":
        raise NoCertificateError("Validation tasks are for tuning, so they aren't held out.")
    if "mse" in result:
        limit = subject.run.loss.bounded().limit
        return np.clip(np.array(result["capped_mse"]["per_task"]) / limit, 0, 1)
    return np.clip(1 - np.array(result["accuracy"]["per_task"]), 0, 1)


def _heldout_tasks(subject: Subject, result: Result) -> Certificate:
    config, errors = subject.run.config, _heldout_errors(subject, result)
    found = evaluation.certify_heldout_tasks(errors, ways=config.ways, delta=config.delta)
    if isinstance(subject.tasks, TaskSource):
        return found
    if isinstance(subject.tasks, NaturalTasks):
        if reason := subject.known_to_the_run():
            raise NoCertificateError(reason)
        loss = subject.run.loss.bounded()
        return replace(
            found,
            bound=(bound := loss.limit * found.bound),
            terms={name: loss.limit * term for name, term in found.terms.items()},
            vacuous=loss.is_vacuous(bound),
            predictor="what the learner adapts to the task's support, as it was scored",
            population=f"the {loss.name} on a new task from the same environment, if the "
            f"{len(errors)} test tasks are independent draws from it",
        )
    return replace(found, population="new tasks from the test source, if its tasks are independent")


def _unseen_classes(subject: Subject, result: Result) -> Certificate:
    config, errors = subject.run.config, _heldout_errors(subject, result)
    if not isinstance(subject.tasks, TaskSource):
        raise NoCertificateError(_NO_CLASSES)
    if reason := subject.known_to_the_run():
        raise NoCertificateError(reason)
    if config.rotate_classes:
        raise NoCertificateError("A class's rotations aren't independent classes.")
    return evaluation.certify_unseen_classes(
        errors, num_classes=len(subject.tasks.pool.sizes), ways=config.ways, delta=config.delta
    )


def _training_environment(subject: Subject, result: Result) -> Certificate:
    assert subject.training is not None
    assert isinstance(subject.learner, PacBayesLearner)
    if not isinstance(tasks := subject.training.tasks, TaskSource):
        raise NoCertificateError(_NO_CLASSES)
    config = subject.run.config
    _, key = jax.random.split(stream_key(config, "certificate"))
    options, draws = _base_learner(config), config.environment_draws
    with progress("environment", 0, draws) as show:
        return evaluation.certify_environment(
            key, subject.learner, subject.state, tasks, options, draws=draws, progress=show
        )


def _base_learner(config: Config) -> CertificateOptions:
    return replace(certificate_options(config), kl_cap=config.kl_cap)


def _measured_risk(subject: Subject) -> Interval:
    """What `environment_kl_kl` bounds, on fresh episodes of the training classes."""
    run, learner, training = subject.run, subject.learner, subject.training
    assert training is not None
    assert isinstance(learner, PacBayesLearner)
    assert isinstance(training.tasks, TaskSource)
    tasks_key, key = jax.random.split(stream_key(run.config, "environment risk"))
    fresh, options = training.tasks.replace(key=tasks_key), _base_learner(run.config)
    shape = SplitShape.of(fresh.task(0).support, options.prior_fraction)

    def risk(key: Array, state: PacBayesState, fresh: TaskSource, task_id: Array) -> Array:
        hyper_key, task_key = jax.random.split(jax.random.fold_in(key, task_id))
        drawn = drawn_state(hyper_key, state, learner.hyper_std)
        _, measured = examine_task(task_key, learner, drawn, fresh, task_id, options, shape)
        return measured["gibbs_risk"]

    given = placed(learner.map_tasks, (key, without_rows(subject.state), fresh))
    risks = jax.jit(lambda given, ids: learner.map_tasks(Partial(risk, *given))(ids))
    scores = subject.score_in_blocks("risk", lambda ids: {"risk": risks(given, ids)}, ["risk"])
    return mean_interval(scores["risk"])


def _show(result: Result) -> list[RenderableType]:
    if "environment_certificates" not in result:
        return []
    table = Table(
        f"Mean error of tasks to come, at δ = {result['settings']['delta']:g}",
        "Certificate",
        "Covers",
    )
    for name, entry in result["environment_certificates"].items():
        if "no_certificate" in entry:
            table.add_row(name, "none", Text(entry["no_certificate"]))
        else:
            bound = round_up(entry["bound"])
            table.add_row(
                name, f"{bound} vacuous" if entry["vacuous"] else bound, entry["population"]
            )
    entry, notes = result["environment_certificates"].get("environment_kl_kl", {}), []
    if risk := entry.get("measured_risk"):
        terms = terms_in_words(entry["terms"])
        notes.append(
            f"environment_kl_kl is {terms}. It is for {entry['predictor']}. "
            f"On fresh episodes, that classifier's measured risk is {risk['mean']:.3f}."
        )
    if "advice" in entry:
        notes.append(entry["advice"])
    return [table, *map(Text, notes)]


ENVIRONMENT_CERTIFICATES = Evaluator(
    applies=lambda subject: subject.run.config.certify, evaluate=_evaluate, show=_show
)

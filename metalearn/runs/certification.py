"""The stage that certifies each test task, and the environment."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn import evaluation
from metalearn.data import TaskSource
from metalearn.data.episodes import gather_examples
from metalearn.evaluation import CertificateOptions, NoCertificateError
from metalearn.evaluation.certificate import (
    PREDICTOR,
    check_certifiable,
    conclude,
    gather_evidence,
    is_vacuous,
)
from metalearn.evaluation.gibbs import RIVALS, gibbs_error_of_rows
from metalearn.evaluation.posterior import SplitShape, has_random_trunk
from metalearn.learners import Learner, PacBayesLearner
from metalearn.runs.config import Config
from metalearn.runs.context import RunContext
from metalearn.runs.meta_testing import score_in_blocks
from metalearn.runs.methods import method_of
from metalearn.runs.progress import progress
from metalearn.runs.stages import stream_key
from metalearn.tasks import PyTree, placed, without_rows
from metalearn.training import gathered
from metalearn.training.hosts import to_host

_ENVIRONMENT_DRAWS = 2000
_TERMS = ("empirical", "monte_carlo", "complexity")
_SCORES = ("bound", "kl", "holdout", "gibbs_risk", "accuracy", "num_samples", *_TERMS)


def certificate_options(config: Config) -> CertificateOptions:
    """The options that a run's settings stand for."""
    return CertificateOptions(
        delta=config.delta,
        prior_fraction=config.prior_fraction,
        fit_prior=config.fit_prior,
        noise=(config.prior_noise,),
        form=config.certificate_form,
        tradeoff=config.catoni_tradeoff or None,
        head_only=config.certify_head_only,
        draws=config.certificate_draws,
    )


def certify_tasks(
    run: RunContext,
    learner: Learner,
    state: PyTree,
    source: TaskSource,
    identity: Mapping[str, Any],
) -> dict[str, Any]:
    """The `certificate` entry of `result.json`, or else the reason for `no_certificate`."""
    config, options = run.config, certificate_options(run.config)
    try:
        pac_bayes = check_certifiable(learner, support := source.task(0).support, options)
    except NoCertificateError as reason:
        return {"no_certificate": str(reason)}
    shape = SplitShape.of(support, options.prior_fraction)
    map_tasks = run.task_map(runs_trunk=config.adapt_trunk)
    state, source = placed(map_tasks, (state, source))
    key, _ = jax.random.split(stream_key(config, "certificate"))

    @jax.jit
    def examine_block(state: PyTree, source: TaskSource, ids: Array) -> PyTree:
        def examine(state: PyTree, source: TaskSource, task_id: Array) -> PyTree:
            return examine_task(key, pac_bayes, state, source, task_id, options, shape)

        return map_tasks(Partial(examine, without_rows(state), source))(ids)

    def score(ids: np.ndarray) -> dict[str, Any]:
        evidence, measured = to_host(examine_block(state, source, ids))
        certificates = [
            conclude(jax.tree.map(lambda leaf, row=row: leaf[row], evidence), options)
            for row in range(len(ids))
        ]
        return measured | {
            "bound": [each.bound for each in certificates],
            "kl": [each.kl for each in certificates],
            "holdout": [each.holdout_bound for each in certificates],
            "num_samples": [each.certified.sum() for each in certificates],
            **{name: [each.terms[name] for each in certificates] for name in _TERMS},
        }

    scores = score_in_blocks(run, "certificate", score, _SCORES, identity)
    integrated = "exact" if config.ways <= RIVALS + 1 else "bounded"
    certificate = {
        "mean": scores["bound"].mean(),
        "per_task": scores["bound"].tolist(),
        "delta": config.delta,
        "vacuous_tasks": sum(is_vacuous(bound, config.ways) for bound in scores["bound"].tolist()),
        "predictor": PREDICTOR,
        "population": "for each task by itself, the class-balanced error on all the images of its "
        "classes outside the prior part",
        "gibbs_error": "sampled" if has_random_trunk(pac_bayes, options) else integrated,
        "num_samples": int(scores["num_samples"][0]),
        "mean_terms": {name: scores[name].mean() for name in _TERMS},
        "mean_kl": scores["kl"].mean(),
        "gibbs_risk_per_task": scores["gibbs_risk"].tolist(),
        "holdout_mean": scores["holdout"].mean(),
        "posterior_mean_accuracy": scores["accuracy"].mean(),
    }
    if config.evaluate_on == "val":
        certificate["caveat"] = (
            "Settings that were chosen on these validation tasks void these values."
        )
    return {"certificate": certificate}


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
    query = gather_examples(episode.query, source.inputs)
    evidence = gather_evidence(evidence_key, learner, state, support, options, shape)

    prior_rows = jnp.where(evidence.rows.reshape(episode.support.shape), -1, episode.support)
    members = source.pool.members[episode.classes]
    in_prior_part = (members[:, :, None] == prior_rows[:, None]).any(-1)
    row_numbers = jnp.arange(len(source.inputs))
    population = gather_examples(jnp.where(in_prior_part, -1, members), row_numbers)
    risk = gibbs_error_of_rows(risk_key, learner, evidence.posterior, population, source.inputs)
    return evidence, {
        "gibbs_risk": risk,
        "accuracy": evaluation.accuracy(learner.predict(evidence.posterior, query.inputs), query),
    }


def certify_environments(
    run: RunContext,
    learner: Learner,
    state: PyTree,
    train_source: TaskSource,
    result: Mapping[str, Any],
) -> dict[str, Any]:
    """The `environment_certificates` entry of `result.json`. One that can't be given says why."""
    config = run.config
    errors = np.clip(1 - np.array(result["accuracy"]["per_task"]), 0, 1)
    shared: dict[str, Any] = {"ways": config.ways, "delta": config.delta}
    entries: dict[str, Any] = {}
    if config.evaluate_on == "test":
        classes = len(result["data"]["classes"]["test"])
        entries["heldout_tasks"] = asdict(evaluation.certify_heldout_tasks(errors, **shared))
        entries["unseen_classes"] = (
            {"no_certificate": "A class's rotations aren't independent classes."}
            if config.rotate_classes
            else asdict(evaluation.certify_unseen_classes(errors, num_classes=classes, **shared))
        )
    else:
        reason = {"no_certificate": "Validation classes are for tuning, so they aren't held out."}
        entries |= dict.fromkeys(("heldout_tasks", "unseen_classes"), reason)

    if isinstance(learner, PacBayesLearner) and method_of(config).least_tasks:
        _, key = jax.random.split(stream_key(config, "certificate"))
        options = certificate_options(config)
        try:
            with progress("environment", 0, _ENVIRONMENT_DRAWS) as show:
                found = evaluation.certify_environment(
                    key,
                    learner,
                    gathered(state),
                    train_source,
                    options,
                    draws=_ENVIRONMENT_DRAWS,
                    progress=show,
                )
            entries["environment_kl_kl"] = asdict(found)
        except NoCertificateError as error:
            entries["environment_kl_kl"] = {"no_certificate": str(error)}
    return {"environment_certificates": entries}

"""How a run's settings ask for predictions to be judged: the problem, and the certificate."""

from collections.abc import Mapping
from typing import Any

from metalearn.evaluation import CertificateOptions
from metalearn.evaluation.problems import (
    AnyProblem,
    BalancedClasses,
    ClassesAsTheyOccur,
    Regression,
)
from metalearn.runs.settings.schema import Config


def problem_type(settings: Mapping[str, Any]) -> type[AnyProblem]:
    """The kind of problem that the settings name. No other function decides that."""
    if settings.get("target_column"):
        return Regression
    return ClassesAsTheyOccur if settings.get("task_column") else BalancedClasses


def certificate_options(config: Config) -> CertificateOptions:
    return CertificateOptions(
        delta=config.delta,
        prior_fraction=config.prior_fraction,
        fit_prior=config.fit_prior,
        noise=(config.prior_noise,),
        form=config.certificate_form,
        tradeoff=config.catoni_tradeoff or None,
        steps=config.certificate_steps,
        head_only=config.certify_head_only,
        draws=config.certificate_draws,
    )

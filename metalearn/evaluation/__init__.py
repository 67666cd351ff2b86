"""Scores, and the statements that can be made about them.

A *certificate* holds with a stated probability, for a stated predictor and population.

- For one task: `certify_holdout` takes any learner, and `certify` a PAC-Bayes one.
- For tasks to come: `certify_heldout_tasks`, `certify_unseen_classes` and `certify_environment`.

A *forecast* holds with a stated probability if the new task is like some earlier ones: see
`calibrate_forecast`. `gap_bounds` gives a noisy learner's bounds in expectation, and
`evaluate_theorems` the values of LML's theorems. Neither is a certificate.

`score_task`, `accuracy`, `gibbs_error`, `measure_gap` and `mean_interval` only measure, and
`choose_metric` tunes a map of frozen features.
"""

from metalearn.evaluation.certificate import Certificate, NoCertificateError
from metalearn.evaluation.environment import (
    certify_environment,
    certify_heldout_tasks,
    certify_unseen_classes,
)
from metalearn.evaluation.forecast import (
    Calibration,
    Forecast,
    calibrate_forecast,
    check_forecast,
)
from metalearn.evaluation.gap import GapMeasurement, measure_gap
from metalearn.evaluation.gibbs import gibbs_error
from metalearn.evaluation.holdout import HoldoutCertificate, certify_holdout
from metalearn.evaluation.information import GapBound, gap_bounds
from metalearn.evaluation.intervals import Mean, mean_interval
from metalearn.evaluation.likeness import NoForecastError
from metalearn.evaluation.metric_choice import choose_metric
from metalearn.evaluation.posterior import CertificateOptions
from metalearn.evaluation.predicting import accuracy, score_task
from metalearn.evaluation.schedule import NoiseSchedule, learn_schedule
from metalearn.evaluation.task_certificate import TaskCertificate, certify
from metalearn.evaluation.theorems import NoTheoremError, evaluate_theorems
from metalearn.models.network import zero_one_loss

__all__ = [
    "Calibration",
    "Certificate",
    "CertificateOptions",
    "Forecast",
    "GapBound",
    "GapMeasurement",
    "HoldoutCertificate",
    "Mean",
    "NoCertificateError",
    "NoForecastError",
    "NoTheoremError",
    "NoiseSchedule",
    "TaskCertificate",
    "accuracy",
    "calibrate_forecast",
    "certify",
    "certify_environment",
    "certify_heldout_tasks",
    "certify_holdout",
    "certify_unseen_classes",
    "check_forecast",
    "choose_metric",
    "evaluate_theorems",
    "gap_bounds",
    "gibbs_error",
    "learn_schedule",
    "mean_interval",
    "measure_gap",
    "score_task",
    "zero_one_loss",
]

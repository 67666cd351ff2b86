"""The table of evaluators, in the order in which they run and are shown."""

from metalearn.runs.evaluators.accuracy import ACCURACY
from metalearn.runs.evaluators.chosen_metric import METRIC
from metalearn.runs.evaluators.curves import CURVES
from metalearn.runs.evaluators.environment_certificates import ENVIRONMENT_CERTIFICATES
from metalearn.runs.evaluators.forecast import FORECAST
from metalearn.runs.evaluators.gap import GAP
from metalearn.runs.evaluators.holdout import HOLDOUT
from metalearn.runs.evaluators.platform import PLATFORM
from metalearn.runs.evaluators.task_certificates import TASK_CERTIFICATES
from metalearn.runs.evaluators.theorems import THEOREMS

EVALUATORS = [
    PLATFORM,
    ACCURACY,
    METRIC,
    CURVES,
    GAP,
    THEOREMS,
    HOLDOUT,
    FORECAST,
    TASK_CERTIFICATES,
    ENVIRONMENT_CERTIFICATES,
]

"""The forecast for a user's own task: its checks, and its entry in the record."""

import logging
from dataclasses import asdict
from typing import Any

import jax

from metalearn.data import Split
from metalearn.data.reading import listed
from metalearn.evaluation import NoCertificateError, NoForecastError, check_forecast
from metalearn.learners import Learner
from metalearn.runs.classifiers.independence import check_new
from metalearn.runs.classifiers.origins import Origin, class_sizes
from metalearn.runs.progress import progress
from metalearn.runs.stages.forecasting import BACKBONE_CAVEAT, calibrate_for, check_sizes
from metalearn.runs.stages.new_data import known_names
from metalearn.runs.store.pools import Pools
from metalearn.tasks import Examples, without_rows

logger = logging.getLogger(__name__)


def check_forecastable(origin: Origin, pools: Pools) -> str:
    """Raises `NoForecastError` unless the run can vouch for these examples. It gives any caveat."""
    caveats = [BACKBONE_CAVEAT] if origin.plan.trunk.has_backbone else []
    check_sizes(origin.plan, pools, tuple(class_sizes(origin.support).values()))
    if known := known_names(origin.support, origin.saved, Split._fields):
        if origin.plan.config.task_column:
            raise NoForecastError(
                f"The run has a task called {known[0]!r}, and a forecast is for a new one. If "
                "yours is another, rename it."
            )
        caveats.append(
            f"The run has classes called {listed(known, 3)}. The forecast is void if yours are "
            "the same ones."
        )
    try:
        return " ".join([check_new(origin, pools.seen, "the run's data"), *caveats]).strip()
    except NoCertificateError as reason:
        raise NoForecastError(f"A forecast needs new, independent examples. {reason}") from None


def forecast_entry(
    key: jax.Array, origin: Origin, pools: Pools, learner: Learner, examples: Examples
) -> dict[str, Any]:
    """Calibrates for these classes' sizes, and sets the examples' own evidence beside that."""
    plan, state = origin.plan, without_rows(origin.state)
    sizes = tuple(class_sizes(origin.support).values())
    calibration, entries = calibrate_for(plan, origin.form, learner, state, pools, sizes)
    forecast, loss = (
        calibration.forecast(examples, delta=plan.config.delta),
        plan.loss(origin.form, len(sizes)),
    )
    with progress("check", 0, 1):
        check = check_forecast(key, learner, state, examples, forecast, loss=loss)
    if forecast.delta > plan.config.delta:
        logger.warning("The run's test part allows a forecast only at δ = %.3g.", forecast.delta)
    if check.contradicted:
        logger.warning("These examples' own error contradicts the forecast.")
    return {
        **asdict(forecast),
        **check._asdict(),
        **entries,
        "asked_delta": plan.config.delta,
        "vacuous": loss.is_vacuous(forecast.bound),
        "caveat": origin.caveat,
    }

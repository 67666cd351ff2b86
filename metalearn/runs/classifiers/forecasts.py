"""The forecast for a user's own task: its checks, and its entry in the record."""

from dataclasses import asdict
from typing import Any

import jax

from metalearn.evaluation import NoCertificateError, NoForecastError, check_forecast
from metalearn.learners import Learner
from metalearn.runs.classifiers.independence import check_new
from metalearn.runs.classifiers.origins import Origin, class_sizes
from metalearn.runs.progress import progress
from metalearn.runs.stages.forecasting import calibrate_for, check_sizes
from metalearn.runs.store.pools import Pools
from metalearn.tasks import Examples, without_rows


def check_forecastable(origin: Origin, pools: Pools) -> str:
    """Raises `NoForecastError` unless the run can vouch for these examples. It gives any caveat."""
    check_sizes(origin.plan, pools, tuple(class_sizes(origin.support).values()))
    try:
        return check_new(origin, pools.seen, "the run's data")
    except NoCertificateError as reason:
        raise NoForecastError(f"A forecast needs new, independent examples. {reason}") from None


def forecast_entry(
    key: jax.Array, origin: Origin, pools: Pools, learner: Learner, examples: Examples
) -> dict[str, Any]:
    """Calibrates for these classes' sizes, and sets the examples' own evidence beside that."""
    plan, state = origin.plan, without_rows(origin.state)
    sizes = tuple(class_sizes(origin.support).values())
    calibration, entries = calibrate_for(plan, origin.form, learner, state, pools, sizes)
    forecast, loss = calibration.forecast(examples, delta=plan.config.delta), plan.loss(origin.form)
    with progress("check", 0, 1):
        check = check_forecast(key, learner, state, examples, forecast, loss=loss)
    return {
        **asdict(forecast),
        **check._asdict(),
        **entries,
        "asked_delta": plan.config.delta,
        "vacuous": loss.is_vacuous(forecast.bound),
        "caveat": origin.caveat,
    }

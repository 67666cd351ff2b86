"""Logistic regression on each task alone: the head that `adapt` fits when it has no run."""

from metalearn.errors import InputError
from metalearn.learners import LogisticRegression
from metalearn.learners.logistic import DEFAULT_PENALTY
from metalearn.runs.methods.method import Method
from metalearn.runs.settings import Config


def _check(config: Config) -> None:
    if config.adapt_trunk or config.transductive:
        raise InputError(
            "logistic reads frozen features. Leave out --adapt-trunk and --transductive."
        )


LOGISTIC = Method(
    name="logistic",
    build=lambda config, model, map_tasks: LogisticRegression(config.adapt_penalty),
    reads=("adapt_penalty",),
    defaults={"objective": "cross-entropy", "adapt_penalty": DEFAULT_PENALTY},
    check=_check,
    meta_trains=False,
    reads_queries=False,
    regression="it predicts classes",
)

"""What a run measures, with no guarantee: its scores, its choices, and the paper's theorem."""

from typing import Any

import numpy as np

from metalearn.evaluation import mean_interval
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.platforms import describe_platform
from metalearn.runs.evaluators.evaluation import Evaluation, Result
from metalearn.runs.finished import theorems_of
from metalearn.runs.train import Scorer, block_drawer


def measure(judged: Evaluation) -> Result:
    """The platform, each score on the new tasks' queries, and what validation chose."""
    run, state = judged.run, judged.trained.state
    entries: dict[str, Any] = {"platform": describe_platform(run.devices)}
    score, draw = Scorer(run), block_drawer(run, judged.tasks)
    names = score.names(state, draw(np.zeros(run.block_size(run.config.test_tasks), np.int32)))
    scores = judged.score_in_blocks("test", lambda ids: score(state, draw(ids)), names)
    for name, values in scores.items():
        entries[name] = {**mean_interval(values)._asdict(), "per_task": values.tolist()}
    if run.config.metric:
        chosen = judged.components.stages["metric"]
        entries["metric"] = {
            "shrinkage": round(float(chosen.shrinkage), 6),
            "steps": int(chosen.steps),
            "validation_accuracy": float(chosen.accuracy),
            "plain_validation_accuracy": float(chosen.plain_accuracy),
        }
    if judged.trained.validation:
        entries["validation"] = judged.trained.validation
    return entries


def has_theorem(judged: Evaluation) -> bool:
    """Whether the LML paper has a theorem for this learner, and it was asked for."""
    learner = pac_bayes_of(judged.run.learner, judged.trained.state)
    is_covered = learner is not None and learner.stores_posteriors and not learner.learn_variances
    return is_covered and judged.run.config.theorems and judged.trained.tasks is not None


def theorems(judged: Evaluation, result: Result) -> Result:
    """Its value for the trained state. It is never a certificate."""
    learner, (state, _, tasks) = judged.run.learner, judged.trained
    return theorems_of(judged.components, judged.source, learner, state, tasks)

"""Hands `evaluate_theorems` what it needs of a run."""

from typing import Any

from metalearn.data import Encoder
from metalearn.evaluation import evaluate_theorems
from metalearn.learners import Learner
from metalearn.learners.pac_bayes.learner import stores_posteriors
from metalearn.runs.sources.source import Source
from metalearn.runs.stages.encoder import encoded_tasks
from metalearn.runs.stages.parts import Stages, assemble_encoder
from metalearn.runs.stages.plan import Plan, stream_key
from metalearn.tasks import PyTree


def has_theorem(learner: Learner) -> bool:
    """Whether the learner is of the kind that the theorems are about."""
    return stores_posteriors(learner) and not learner.learn_variances


def theorems_of(
    plan: Plan,
    source: Source,
    stages: Stages,
    learner: Learner,
    state: PyTree,
    tasks: Any,
    **constants: float,
) -> dict[str, Any]:
    """The theorem on the run's training `tasks`, at its δ unless `constants` has another."""
    encoder, points = assemble_encoder(plan, stages, source.description["inputs"]), None
    if encoder.embedder is not None:
        points = encoded_tasks(plan, source, Encoder(trunk=encoder.embedder), {}, "train")
    return evaluate_theorems(
        stream_key(plan.config, "theorems"),
        learner,
        state,
        tasks,
        anchors=encoder.anchors,
        points=points,  # type: ignore[arg-type]
        **{"delta": plan.config.delta} | constants,
    )

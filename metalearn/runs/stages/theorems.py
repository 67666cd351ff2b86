"""Hands `evaluate_theorems` what it needs of a run."""

from typing import Any

from metalearn.data import Encoder
from metalearn.evaluation import NoTheoremError, evaluate_theorems
from metalearn.learners import Learner
from metalearn.runs.sources.source import Source
from metalearn.runs.stages.components import Components
from metalearn.runs.stages.encoder import encoded_tasks
from metalearn.runs.stages.plan import stream_key
from metalearn.tasks import PyTree


def theorems_of(
    trained: Components,
    source: Source,
    learner: Learner,
    state: PyTree,
    tasks: Any,
    **constants: float,
) -> dict[str, Any]:
    """The theorem on the run's training `tasks`, at its δ unless `constants` has another."""
    plan, encoder, points = trained.plan, trained.encoder, None
    plan.check_one_shape("train", NoTheoremError)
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

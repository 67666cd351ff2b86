"""What a run needs to know of an evaluator, and what it gives one to work on."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import numpy as np
from rich.console import RenderableType

from metalearn.data import NaturalTasks, TaskSource
from metalearn.data.words import listed
from metalearn.evaluation import NoCertificateError
from metalearn.learners import Learner
from metalearn.runs.progress import progress
from metalearn.runs.sources.source import Source, Tasks
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.parts import Stages
from metalearn.runs.stages.scoring import block_drawer, block_size
from metalearn.runs.store.folder import restore_or_discard
from metalearn.runs.text import printable
from metalearn.tasks import Examples, PyTree
from metalearn.training.hosts import to_host
from metalearn.training.signals import HeldSignals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result: TypeAlias = Mapping[str, Any]
Metrics: TypeAlias = Sequence[Mapping[str, Any]]


class Training(NamedTuple):
    """How a state came about: its tasks, the state it began as, and any `validation` entry."""

    tasks: Tasks
    first_state: Callable[[], PyTree]
    validation: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A trained learner, and the tasks to judge it on.

    Attributes:
        run: The settings, the folder and the devices.
        learner: It maps across the run's devices.
        state: The meta-learned state.
        tasks: The new tasks.
        source: Where they came from.
        stages: What the encoder's stages ended with.
        training: None if nothing was trained, or if a finished run is scored on other data.
        identity: The entries of the result that say what was run.
    """

    run: RunContext
    learner: Learner
    state: PyTree
    tasks: Tasks
    source: Source
    stages: Stages
    training: Training | None
    identity: Result

    def episodes(self) -> TaskSource:
        """The new tasks, if their examples are known to be independent draws from their classes."""
        if isinstance(self.tasks, NaturalTasks):
            raise NoCertificateError(
                "It covers only tasks that are drawn from a pool of classes, and these are "
                "natural tasks."
            )
        if not isinstance(self.tasks, TaskSource):
            raise NoCertificateError(
                "A run can't tell whether your tasks' examples are independent. If they are, use "
                "metalearn.certify_holdout or metalearn.certify."
            )
        return self.tasks

    def supports(self) -> Iterator[Examples]:
        """Those of the test tasks, in equal blocks, so the last may have some more."""
        count, draw = self.run.config.test_tasks, block_drawer(self.run, self.tasks)
        for first in range(0, count, size := block_size(self.run, count)):
            yield to_host(draw(np.arange(first, first + size, dtype=np.int32)).support)

    def first_support(self) -> Examples:
        """That of the first episode. Its labels are those of every other."""
        self.episodes()  # Other kinds of task are refused.
        return jax.tree.map(lambda leaf: leaf[0], next(self.supports()))

    def known_to_the_run(self) -> str:
        """After `score`: why the tasks, or their classes, don't count as new ones. Else empty."""
        if not (known := self.identity["data"].get("known_to_the_run")):
            return ""
        return printable(
            f"The run learned from {listed(known, 3)}. If yours only share those names, rename "
            "them."
        )

    def score_in_blocks(
        self,
        stage: str,
        score: Callable[[np.ndarray], Mapping[str, Any]],
        names: Sequence[str],
        count: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The scores that `score(ids)` gives `count` tasks, by default the test tasks.

        They are saved on the way, and serve a later command with the same `identity`.
        """
        config, folder = self.run.config, self.run.folder
        count, size = count or config.test_tasks, block_size(self.run, config.test_tasks)
        digest = hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()
        checkpoints = folder.checkpoints(f"{stage}-{digest[:12]}")
        folder.drop_scores(stage, keep=checkpoints.folder.name)

        scores = {name: np.zeros(count) for name in names}
        start, scores = restore_or_discard(checkpoints, scores) or (0, scores)
        blocks_per_save = max(1, config.checkpoint_every // max(1, config.adapt_steps))
        with progress(stage, start, count) as show, HeldSignals() as signals:
            for block, first in enumerate(range(start, count, size), 1):
                done = min(first + size, count)
                # The last block is a whole one too, so that one compiled program serves them all.
                for name, values in score(np.arange(first, first + size, dtype=np.int32)).items():
                    scores[name][first:done] = np.asarray(to_host(values))[: done - first]
                    if not np.isfinite(scores[name][first:done]).all():
                        raise FloatingPointError(
                            f"The {name} of tasks {first} to {done - 1} isn't finite. "
                            "Try a lower learning rate."
                        )
                stopping = signals.has_come()
                if stopping or block % blocks_per_save == 0 or done == count:
                    checkpoints.save(done, scores)
                if stopping:
                    signals.release()
                show(done)
        return scores


class Measure(NamedTuple):
    """An entry with `per_task` values, which `report` compares. A bound is rounded up."""

    label: str
    is_bound: bool = False
    is_share: bool = True

    def shown(self, value: float, sign: str = "", digits: int = 1) -> str:
        """A measured value: a share as a percentage, and any other to four figures."""
        return f"{value:{sign}.{digits}%}" if self.is_share else f"{value:{sign}.4g}"


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """One entry of the table. `show` and `draw` get every result, and skip those without its part.

    Attributes:
        applies: Whether it has anything to say of this run.
        evaluate: Its entries of `result.json`. It is also given those of the evaluators before it.
        show: Its tables and notes, for the terminal.
        draw: Its plots, by file name, from the result and the logged metrics.
        measures: Its entries that `report` compares.
    """

    applies: Callable[[Subject], bool] = lambda subject: True
    evaluate: Callable[[Subject, Result], Result]
    show: Callable[[Result], Sequence[RenderableType]]
    draw: Callable[[Result, Metrics], Mapping[str, "Figure"]] = lambda result, metrics: {}
    measures: Mapping[str, Measure] = field(default_factory=dict)


def caveats(subject: Subject) -> dict[str, str]:
    """The `caveat` entry of a task's certificate, if it needs one."""
    notes = []
    if subject.run.config.evaluate_on == "val":
        notes.append("Settings that were chosen on these validation tasks void these values.")
    if subject.run.plan.trunk.has_backbone:
        notes.append(
            "These bounds hold only if the backbone never saw these images. A public benchmark "
            "may be in its training data."
        )
    return {"caveat": " ".join(notes)} if notes else {}


def new_figure(width: float = 7) -> "Figure":
    """An empty plot. Matplotlib is slow to import, so that waits until now."""
    from matplotlib.figure import Figure

    return Figure(figsize=(max(width, 7), 4), layout="constrained")

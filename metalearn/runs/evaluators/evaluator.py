"""What a run needs to know of an evaluator, and what it gives one to work on."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from rich.console import RenderableType
from rich.table import Table

from metalearn.evaluation import NoCertificateError, NoForecastError, NoTheoremError
from metalearn.evaluation.certificate import each_task, is_vacuous, own_ways, round_up
from metalearn.evaluation.independence import check_new
from metalearn.evaluation.problems import Problem
from metalearn.learners import Learner
from metalearn.migrations import runs as migrations
from metalearn.runs.components import Components
from metalearn.runs.context import RunContext
from metalearn.runs.folder import restore_or_discard
from metalearn.runs.plan import LOCAL_SETTINGS, Plan
from metalearn.runs.records import RunRecord
from metalearn.runs.settings.judging import problem_type
from metalearn.runs.sources.source import Source
from metalearn.runs.train import block_drawer
from metalearn.tasks import Examples, PyTree
from metalearn.training.hosts import to_host
from metalearn.training.progress import progress
from metalearn.training.signals import HeldSignals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result: TypeAlias = Mapping[str, Any]
Metrics: TypeAlias = Sequence[Mapping[str, Any]]

logger = logging.getLogger(__name__)

_PACKAGES = ("metalearn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class Independence(NamedTuple):
    """Why the scored examples can have no guarantee, or else what must be said beside one."""

    refusal: str = ""
    caveat: str = ""

    @classmethod
    def of(cls, source: Source, plan: Plan, seen: np.ndarray) -> "Independence":
        """Checks them against one another, and against what a run has `seen`. It logs a refusal."""
        if (examples := source.certified_examples(plan.config.evaluate_on)) is None:
            return cls()
        by_chance = source.record.inputs.repeats_by_chance
        try:
            return cls(caveat=check_new(examples, seen, by_chance=by_chance))
        except NoCertificateError as refusal:
            logger.warning("The scores will be too good, and nothing is certified. %s", refusal)
            return cls(refusal=str(refusal))


class Training(NamedTuple):
    """How a state came about: its tasks, the state it began as, and any `validation` entry."""

    tasks: Any
    first_state: Callable[[], PyTree]
    validation: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A trained learner, and the tasks to judge it on.

    Attributes:
        run: The settings, the folder and the devices.
        learner: It maps across the run's devices.
        state: The meta-learned state.
        tasks: The new tasks.
        source: Where they came from.
        components: The trained encoder.
        training: None if nothing was trained, or if a finished run is scored on other data.
        record: What the folder says was run.
        independence: What the check of the new tasks' examples found.
    """

    run: RunContext
    learner: Learner
    state: PyTree
    tasks: Any
    source: Source
    components: Components
    training: Training | None
    record: RunRecord
    independence: Independence

    @cached_property
    def identity(self) -> Result:
        """The entries of the result that say what was run."""
        settings = self.record.settings
        return {
            "format": migrations.RUN_FORMAT,
            "method": self.run.config.method,
            "versions": {package: version(package) for package in _PACKAGES},
            **self.record.to_json(),
            "first_task": self.source.first_task_digest(self.tasks),
            "settings": {name: settings[name] for name in settings if name not in LOCAL_SETTINGS},
        }

    def supports(self) -> Iterator[Examples]:
        """The test tasks' supports, in equal blocks, so the last may have some more."""
        count, draw = self.run.config.test_tasks, block_drawer(self.run, self.tasks)
        for first in range(0, count, size := self.run.block_size(count)):
            yield to_host(draw(np.arange(first, first + size, dtype=np.int32)).support)

    @cached_property
    def labels(self) -> list[Examples]:
        """Each test task's support, without its inputs. The first stands for all of one shape."""
        blocks = (each_task(x.replace(inputs=None, codes=None)) for x in self.supports())
        varies = str in (type(self.run.config.ways), type(self.run.config.shots))
        return list(chain.from_iterable(blocks)) if varies else next(blocks)[:1]

    def count_vacuous(self, bounds: Sequence[float]) -> int:
        """How many of the test tasks' bounds do no better than a guess among their own classes."""
        if len(self.labels) == 1:
            return sum(map(self.run.problem.is_vacuous, bounds))
        return sum(map(is_vacuous, bounds, map(own_ways, self.labels)))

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
        count, size = count or config.test_tasks, self.run.block_size(config.test_tasks)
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


class Finding(NamedTuple):
    """A line of a run's closing summary.

    Attributes:
        words: The line. It is empty for what is only to be named as vacuous.
        kind: Of the guarantees that share one, only that with the least `bound` is said.
        vacuous: Its name, if it is vacuous.
    """

    words: str
    kind: str = ""
    bound: float = math.inf
    vacuous: str = ""


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """One entry of the table.

    Attributes:
        entry: The key of `result.json` that it fills. With none, it gives a dict of any entries.
        refusal: What is shown if it raises why it has no entry. The reason goes under `no_ENTRY`.
        needs_new_examples: Whether it gives a guarantee that copies among the examples would void.
        applies: Whether it has anything to say of this run.
        evaluate: Its entry. It is also given the entries of the evaluators before it.
        brief: Its lines in the closing summary, from a result that has its entry.
        show: Its tables and notes, for `--details` and the page, from such a result.
        draw: Its plots by file name, from such a result and the logged metrics.
        measures: Its entries that `report` compares.
    """

    entry: str = ""
    refusal: str = ""
    needs_new_examples: bool = False
    applies: Callable[[Evaluation], bool] = lambda judged: True
    evaluate: Callable[[Evaluation, Result], Result]
    brief: Callable[[Result], Sequence[Finding]] = lambda result: []
    show: Callable[[Result], Sequence[RenderableType]] = lambda result: []
    draw: Callable[[Result, Metrics], Mapping[str, "Figure"]] = lambda result, metrics: {}
    measures: Mapping[str, Measure] = field(default_factory=dict)

    def entries(self, judged: Evaluation, result: Result) -> Result:
        """What it adds to the result so far."""
        if self.needs_new_examples and judged.independence.refusal:
            return {f"no_{self.entry}": judged.independence.refusal}
        try:
            found = self.evaluate(judged, result)
        except (NoCertificateError, NoForecastError, NoTheoremError) as reason:
            return {f"no_{self.entry}": str(reason)}
        return {self.entry: found} if self.entry else found

    def is_in(self, result: Result) -> bool:
        """Whether a result has anything for it to show and draw."""
        return not self.entry or self.entry in result


def caveats(judged: Evaluation) -> dict[str, str]:
    """The `caveat` entry of a task's certificate, if it needs one."""
    is_tuned_on = judged.run.config.evaluate_on == "val"
    tuned = "Settings that were chosen on these validation tasks void these values. " * is_tuned_on
    seen = judged.run.plan.inputs.caveat(
        "These bounds hold only if the backbone never saw these images. A public benchmark may be "
        "in its training data."
    )
    caveat = f"{tuned}{seen} {judged.independence.caveat}".strip()
    return {"caveat": caveat} if caveat else {}


def new_figure(width: float = 7) -> "Figure":
    """An empty plot. Matplotlib is slow to import, so that waits until now."""
    from matplotlib.figure import Figure

    return Figure(figsize=(max(width, 7), 4), layout="constrained")


def bound_table(
    heading: str, label: str, entry: Result, vacuous: str = "on {} of {} tasks"
) -> Table:
    """A table that begins with an entry's mean bound, and says how often that was vacuous."""
    if entry["vacuous_tasks"]:
        label += f" (vacuous {vacuous.format(entry['vacuous_tasks'], len(entry['per_task']))})"
    table = Table(heading, "Mean")
    table.add_row(label, round_up(entry["mean"]), style="bold")
    return table


def at_most(result: Result, bound: float, delta: float) -> tuple[str, str, str]:
    """A bound's confidence, its kind of error and its value, in words."""
    problem = problem_type(result["settings"])
    return (
        f"{math.floor(round(1e6 * (1 - delta), 6)) / 1e4:g}%",
        problem.error_name,
        problem.shown(bound),
    )


def each_tasks_finding(result: Result, entry: Result, name: str, of: str = "") -> Finding:
    """The line for a certificate that each test task has, `of` some predictor."""
    level, error, bound = at_most(result, entry["mean"], entry["delta"])
    capped, count = "capped " * ("mse" in result), len(entry["per_task"])
    kind = f"{name} certificate, {level}"
    words = f"Each task's {capped}{error}{of}: at most {bound} on average ({kind})."
    vacuous = f"the {name} certificate of {entry['vacuous_tasks']} of {count} tasks"
    return Finding(words, "each task", entry["mean"], vacuous * bool(entry["vacuous_tasks"]))


def add_set_rows(table: Table, entry: Result, problem: type[Problem], source: str) -> list[str]:
    """Adds the size and the coverage of an entry's sets. It gives a note if they have none."""
    if (sets := entry.get("sets")) is None:
        return []
    if "size" not in sets:
        return [f"A coverage of {sets['level']:g} would take {sets['needed']} {source}."]
    table.add_row(
        f"{problem.set_size_name}, for a coverage of {sets['level']:g}", f"{sets['size']:.4g}"
    )
    table.add_row("  Their coverage on queries", f"{sets['coverage']:.3f}")
    return []

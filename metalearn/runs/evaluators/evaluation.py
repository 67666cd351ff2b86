"""What a run hands to its evaluators: a trained learner, and the tasks to judge it on."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.certificate import each_task, is_vacuous, own_ways
from metalearn.evaluation.independence import check_new
from metalearn.migrations import runs as migrations
from metalearn.runs.components import Components
from metalearn.runs.context import RunContext
from metalearn.runs.folder import restore_or_discard
from metalearn.runs.plan import Plan
from metalearn.runs.recipe import LOCAL_SETTINGS
from metalearn.runs.sources.source import Source
from metalearn.runs.train import Trained, block_drawer
from metalearn.tasks import Examples
from metalearn.training.hosts import to_host
from metalearn.training.loop import HeldSignals
from metalearn.training.progress import progress

Result: TypeAlias = Mapping[str, Any]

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
        ways = plan.shape("test").ways if source.has_class_pool else 0
        try:
            return cls(caveat=check_new(examples, seen, by_chance=by_chance, equal_classes=ways))
        except NoCertificateError as refusal:
            logger.warning("The scores will be too good, and nothing is certified. %s", refusal)
            return cls(refusal=str(refusal))


@dataclass(frozen=True)
class Evaluation:
    """A trained learner, and the new `tasks` to judge it on.

    `trained` has no tasks if nothing was trained, if a backbone was, or if a finished run is scored
    on other data.
    """

    run: RunContext
    source: Source
    components: Components
    trained: Trained
    tasks: Any
    independence: Independence

    @cached_property
    def identity(self) -> Result:
        """The entries of the result that say what was run."""
        settings = self.run.record.settings
        return {
            "format": migrations.RUN_FORMAT,
            "method": self.run.config.method,
            "versions": {package: version(package) for package in _PACKAGES},
            **self.run.record.to_json(),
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

    def caveat(self, *sentences: str) -> dict[str, str]:
        """The `caveat` entry of a guarantee, if it needs one."""
        words = " ".join(filter(None, [*sentences, self.independence.caveat]))
        return {"caveat": words} if words else {}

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

"""What every stage of a run works with: its plan, its folder and its devices."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
from jax import Array
from jax.tree_util import Partial

from metalearn.compiling import QUICKLY
from metalearn.data.host_rows import HostRows
from metalearn.data.memory import machine_memory
from metalearn.errors import InputError
from metalearn.evaluation.problems import Problem
from metalearn.learners import Learner
from metalearn.platforms import by_platform, describe_platform, leaves_a_gpu_idle
from metalearn.runs.components import build_learner
from metalearn.runs.folder import RunFolder
from metalearn.runs.plan import Plan
from metalearn.runs.records import RunRecord
from metalearn.runs.settings import Config
from metalearn.runs.sources import Source
from metalearn.tasks import PyTree, TaskMap, placed
from metalearn.text import counted
from metalearn.training import chunked, sharded, train
from metalearn.training.devices import default_devices, split_cpu
from metalearn.training.hosts import has_peers
from metalearn.training.loop import Step
from metalearn.training.mapping import compiler_options
from metalearn.training.progress import note, progress

_ROWS_THAT_FILL_A_CACHE = 200
"""A CPU learns tasks of this many examples fastest one at a time."""
_ROWS_OF_A_BRIEF_SCORING = 50_000
"""Fitting heads to this many examples in all takes about as long as compiling the fit."""
_MEMORY_FOR_COPIES = 1 / 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunContext:
    """One run in progress."""

    plan: Plan
    folder: RunFolder
    devices: Sequence[Any]
    record: RunRecord

    @property
    def config(self) -> Config:
        return self.plan.config

    @cached_property
    def problem(self) -> Problem:
        return self.record.data.problem(self.record.settings)

    def block_size(self, count: int) -> int:
        """How many of `count` tasks are scored in one call, on all the devices together."""
        return min(self._block_of_one_device() * len(self.devices), count)

    @property
    def map_tasks(self) -> TaskMap:
        """The map across the run's own tasks."""
        ways, shots, _ = self.plan.shape("test")
        is_alone = ways * shots >= _ROWS_THAT_FILL_A_CACHE and not self.config.chunk_size
        together = self._block_of_one_device()
        return self.in_chunks(by_platform(cpu=1 if is_alone else together, accelerator=together))

    @cached_property
    def learner(self) -> Learner:
        """The one that is scored. It maps across the run's devices."""
        return build_learner(self.plan, self.map_tasks)

    def mapped(self, function: Callable[..., PyTree], *shared: PyTree) -> Callable[..., PyTree]:
        """Compiles `function(*shared, *one task's arguments)`, for the arguments of many tasks."""
        map_tasks = self.map_tasks
        compiled = self.jit(lambda shared, *batch: map_tasks(Partial(function, *shared))(*batch))
        return partial(compiled, placed(map_tasks, shared))

    def jit(self, function: Callable[..., PyTree]) -> Any:
        """`jax.jit` for a program that scores tasks, with as much effort as they will repay."""
        config, (ways, shots, _) = self.config, self.plan.shape("test")
        is_brief = config.test_tasks * ways * shots <= _ROWS_OF_A_BRIEF_SCORING
        is_brief &= not (config.adapt_trunk or self.plan.validates)
        options = compiler_options(self.map_tasks) | (QUICKLY if is_brief else {})
        return jax.jit(function, compiler_options=options)

    def in_chunks(self, size: int, items: int | None = None) -> TaskMap:
        """Splits work among the devices, each of which computes `size` items at once.

        It takes no more devices than there are `items`, as the others would only repeat one.
        """
        devices = self.devices if items is None else _at_most(items, self.devices)
        return chunked(size) if len(devices) == 1 else sharded(devices, chunked(size))

    def train(
        self,
        stage: str,
        key: Array,
        step: Step,
        state: PyTree,
        *,
        steps: int,
        validate: Callable[[int, PyTree], None] | None = None,
        **batches: Any,
    ) -> PyTree:
        """Trains a stage from its last checkpoint, or else from `state`."""
        checkpoints = self.folder.checkpoints(stage)
        start, state = checkpoints.restore(state) or (0, state)
        self.folder.rewind(stage, start)
        if validate:  # A last step that was no multiple is scored again, if it is still the last.
            self.folder.rewind("validation", start - start % self.config.validate_every or -1)
        with progress(stage, start, steps) as show:

            def log(done: int, info: dict[str, float]) -> None:
                self.folder.log([{"stage": stage, "step": done, **info}])
                show(done, f"objective {info['objective']:.4g}" if "objective" in info else "")

            try:
                return train(
                    key,
                    step,
                    state,
                    **batches,
                    steps=steps,
                    start=start,
                    checkpoints=checkpoints,
                    checkpoint_every=self.config.checkpoint_every,
                    log=log,
                    validate=validate,
                    validate_every=self.config.validate_every,
                )
            except FloatingPointError as error:
                raise FloatingPointError(
                    f"The {stage} stage diverged. {error} A run can't resume with other settings "
                    "or data, so give the next try a new --out."
                ) from None

    def _block_of_one_device(self) -> int:
        trunks, heads = by_platform(cpu=1, accelerator=8), by_platform(cpu=25, accelerator=200)
        return self.config.chunk_size or (trunks if self.config.adapt_trunk else heads)


def find_devices(count: int) -> list[Any]:
    """The first `count` devices of each process, or with 0 the default ones.

    The CPU is split into that many, if JAX has not started yet.
    """
    if count == 0:
        return default_devices()
    if count > 1:
        split_cpu(count)
    by_host = [jax.local_devices(index) for index in range(jax.process_count())]
    if (fewest := min(map(len, by_host))) < count:
        raise InputError(f"--devices is {count}, but JAX finds {fewest}. Lower it.")
    return [device for devices in by_host for device in devices[:count]]


def devices_for(config: Config, source: Source, parts: Sequence[str]) -> Sequence[Any]:
    """Each CPU device copies these parts' examples, so by default large ones get fewer devices."""
    devices = find_devices(config.devices)
    if config.devices or devices[0].platform != "cpu":
        return devices
    inputs = (source.examples(part).inputs for part in parts)
    size = sum(each.nbytes for each in inputs if not isinstance(each, HostRows))
    return _at_most(int(_MEMORY_FOR_COPIES * machine_memory() / max(size, 1)), devices)


def _at_most(count: int, devices: Sequence[Any]) -> Sequence[Any]:
    """The first `count`, and at least one. With several processes none may sit out, so all."""
    return devices if has_peers() else devices[: max(count, 1)]


def announce_platform(devices: Sequence[Any]) -> None:
    """Says what a run is about to compute on."""
    found = describe_platform(devices)
    count = counted(found["devices"], "device")
    if found["processes"] > 1:
        count += f" in {found['processes']} processes"
    note(f"Platform: {found['name'].upper()} ({found['model']}), {count}.")
    if leaves_a_gpu_idle():
        logger.warning(
            "This machine has a GPU, but JAX can't use it, so the run is on the CPU. For NVIDIA's, "
            'run pip install "jax[cuda12]", and check that nvidia-smi shows it. To choose the CPU, '
            "set JAX_PLATFORMS=cpu."
        )

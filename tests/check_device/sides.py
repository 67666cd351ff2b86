"""The CPU and the device. Each piece of work gets a new process, as a TPU takes one at a time."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax

from tests.quick_compilation import QUICK_COMPILATION

_SECONDS_FOR_A_HANG = 900


@dataclass(frozen=True)
class Side:
    """Where work is done. `home` holds its runs and caches, so that none serves the other side."""

    home: Path
    on_cpu: bool
    devices: int
    is_timed: bool = False

    def call(self, function, *arguments):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), self._enter) as pool:
            return pool.submit(function, *arguments).result()

    def run(self, out, settings, *, killed_at=None):
        """Gives what `metalearn run` printed. It may be killed as it saves a checkpoint."""
        from tests import processes  # These need more than the core.
        from tests.helpers import flags

        command = flags(out=out, devices=self.devices, **settings)
        process = processes.start(command, self.home, self._enter, killed_at)
        status = processes.status(process, _SECONDS_FOR_A_HANG)
        printed = (self.home / "stderr").read_text()
        if status != (-9 if killed_at else 0):
            raise RuntimeError(f"metalearn {' '.join(command)} ended with {status}:\n{printed}")
        return printed

    def _enter(self, killed_at=None):
        os.environ["METALEARN_CACHE"] = str(self.home / "cache")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if self.on_cpu:
            jax.config.update("jax_platforms", "cpu")
        if self.on_cpu and not self.is_timed:
            os.environ["XLA_FLAGS"] = QUICK_COMPILATION
        if killed_at:
            from tests import processes

            processes.die_while_saving(killed_at)

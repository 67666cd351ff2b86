"""A finished run, in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
from jax import Array

from metalearn.data import Encoder, Split
from metalearn.errors import InputError
from metalearn.learners import Learner
from metalearn.runs.settings import Config
from metalearn.tasks import PyTree


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TrainedRun:
    """What `load` gives.

    Attributes:
        learner: The run's learner, on one device.
        state: Its meta-learned state: the best one, if the run was validated.
        encoder: From the data's inputs to the learner's inputs and codes.
        config: The settings.
        result: The content of `result.json`.
    """

    learner: Learner
    state: PyTree
    encoder: Encoder
    config: Config
    result: dict[str, Any]
    _tasks: Callable[[str], Any] = field(repr=False)
    _theorems: Callable[..., dict[str, Any]] = field(repr=False)
    _adaptation_key: Array = field(repr=False)

    def tasks(self, part: str = "test") -> Any:
        """The run's own `train`, `val` or `test` tasks, encoded. This reads the data.

        `.task(i)` of what it returns is task i, and `.tasks(ids)` a batch, as for a `TaskSource`.
        """
        if part not in Split._fields:
            raise InputError(f"A run has train, val and test tasks, and none called {part!r}.")
        return self._tasks(part)

    def theorems(self, **constants: float) -> dict[str, Any]:
        """The LML paper's theorem for this state, as in `result["theorems"]`. This reads the data.

        Args:
            **constants: Any of `delta`, `tradeoff`, `lipschitz` and `smoothness`, as in
                `metalearn.evaluation.evaluate_theorems`. The values are not certificates.

        Raises:
            NoTheoremError: Unless the run is of `lml` or `ml-a`, with the paper's prior.
        """
        return self._theorems(**constants)

    def adaptation_key(self, task_id: Array | int) -> Array:
        """The key that the run adapted to this test or validation task with."""
        return jax.random.fold_in(self._adaptation_key, task_id)

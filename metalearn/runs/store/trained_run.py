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
    """A finished run, as `load` gives it.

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
        """The run's own tasks, as its learner read them. This reads the data.

        Args:
            part: `train`, `val` or `test`.

        Returns:
            A list like a `TaskSource`, whose `.task(i)` is task i and whose `.tasks(ids)` is a
                batch.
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
        """The key that the run adapted to one task with, so that you can repeat that.

        Args:
            task_id: The number of a test or validation task.
        """
        return jax.random.fold_in(self._adaptation_key, task_id)

"""The encoded examples that a run keeps, so that it can calibrate for tasks of any shape."""

import io
from typing import NamedTuple, Self

import numpy as np

from metalearn.errors import InputError
from metalearn.files import READ_ERRORS
from metalearn.runs.store.folder import POOLS, RunFolder


class Pools(NamedTuple):
    """Rows of the three parts.

    Attributes:
        inputs: What the learner reads.
        codes: Their codes, or None.
        targets: In natural tasks, what the learner is given. Episodes make their own.
        groups: Each row's class or natural task, numbered within its part.
        parts: Each row's part, as its place in a `Split`.
        seen: The fingerprints of all the run's examples, kept or not.
        related: Each row's group of related classes, as a number, if the run had such groups.
    """

    inputs: np.ndarray
    codes: np.ndarray | None
    targets: np.ndarray
    groups: np.ndarray
    parts: np.ndarray
    seen: np.ndarray
    related: np.ndarray | None = None

    def save(self, folder: RunFolder) -> None:
        """Replaces those in a run's folder."""
        arrays = {name: array for name, array in self._asdict().items() if array is not None}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        folder.write(POOLS, buffer.getvalue())

    @classmethod
    def load(cls, folder: RunFolder) -> Self:
        """Those in a run's folder."""
        if not (path := folder.path / POOLS).is_file():
            if reason := folder.result().get("no_forecast"):
                raise InputError(f"{folder.path} has no forecast. {reason}")
            raise InputError(
                f"{folder.path} has kept nothing to forecast from. A forecast needs a run on a "
                "data set, scored on its test part. Give the run's command again, with "
                "--forecast."
            )
        try:
            arrays = folder.arrays(POOLS)
            return cls(codes=arrays.pop("codes", None), **arrays)
        except (TypeError, *READ_ERRORS) as error:
            raise InputError(f"{path} is damaged. Give the run's command again.") from error

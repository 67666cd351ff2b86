"""Tunes and makes one run of a study. Its failure is returned, so that the others go on."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax

from metalearn.errors import InputError, OtherRunError
from metalearn.runs.encode import Encodings
from metalearn.runs.folder import RunFolder
from metalearn.runs.own_code import in_one_line
from metalearn.runs.run import make_run
from metalearn.runs.settings.judging import problem_type
from metalearn.runs.sweeps.study import Point, Settings, nested

_ONLY_SCORES = {"evaluate_on": "val", "certify": False, "forecast": False, "theorems": False}
_RUNS_BETWEEN_CLEARING = 12

logger = logging.getLogger(__name__)


class SweptRun(NamedTuple):
    """What became of one run of a study.

    Attributes:
        name: What its row of the table is called.
        settings: Those that the study gave it, with any that tuning chose.
        folder: Its run folder.
        tried: Each candidate of its tuning, with its `score` on validation tasks. That is None for
            one whose training diverged.
        failure: Why it didn't finish, or None if it did.
    """

    name: str
    settings: dict[str, Any]
    folder: Path
    tried: list[dict[str, Any]]
    failure: str | None = None


class Worker:
    """Makes runs in a study's folder. Each takes what it can from those that are already there."""

    def __init__(self, out: Path) -> None:
        self._out, self._count = out, 0
        self._encodings: Encodings = {}

    def __call__(self, point: Point) -> SweptRun:
        logger.info("%s:", point.title)
        tried: list[Settings] = []
        try:
            chosen = self._tuned(point, tried) if point.candidates else {}
            folder, _ = self._run(self._folder(point), point.settings | chosen)
        except Exception as error:  # A user's own code may raise anything.
            is_explained = isinstance(error, InputError | FloatingPointError)
            return self.failed(point, str(error) if is_explained else in_one_line(error), tried)
        return SweptRun(point.name, nested(point.settings | chosen), folder, tried)

    def failed(self, point: Point, reason: str, tried: list[Settings]) -> SweptRun:
        """Says why a run didn't finish."""
        logger.warning("%s failed: %s", point.title, reason)
        return SweptRun(point.name, nested(point.settings), self._folder(point), tried, reason)

    def _folder(self, point: Point) -> Path:
        return self._out / "runs" / point.folder_name()

    def _tuned(self, point: Point, tried: list[Settings]) -> Settings:
        """The best candidate on the run's own validation tasks. Each one joins those `tried`."""
        # There may be fewer validation tasks than the test tasks that were asked for.
        ranked, fixed = [], {x: y for x, y in point.settings.items() if x != "test_tasks"}
        for place, candidate in enumerate(point.candidates):
            folder = self._out / "tuning" / point._replace(candidates=[]).folder_name(candidate)
            try:
                _, result = self._run(folder, fixed | candidate | _ONLY_SCORES)
            except FloatingPointError:
                tried.append(candidate | {"score": None})
                continue
            problem = problem_type(result["settings"])
            tried.append(candidate | {"score": result[problem.measure]["mean"]})
            ranked.append((-problem.sign * tried[-1]["score"], place))
        if not ranked:
            raise FloatingPointError("Every candidate diverged. Try lower learning rates.")
        chosen = point.candidates[min(ranked)[1]]
        logger.info(
            "Chosen on validation tasks: %s.", ", ".join(f"{x} {chosen[x]}" for x in chosen)
        )
        return chosen | {"chosen_among": len(point.candidates)}

    def _run(self, first: Path, settings: Settings) -> tuple[Path, dict[str, Any]]:
        """A folder's name misses an edit to the code or the data, so those runs are numbered."""
        folder, number = first, 1
        while folder.exists():
            with suppress(OtherRunError):
                return folder, self._run_in(folder, settings)
            number += 1
            logger.info("%s is of other code or data, and is kept as it is.", folder)
            folder = first.with_name(f"{first.name}-{number}")
        return folder, self._run_in(folder, settings)

    def _run_in(self, folder: Path, settings: Settings) -> dict[str, Any]:
        self._count += 1
        if self._count % _RUNS_BETWEEN_CLEARING == 0:  # Programs and features would fill memory.
            jax.clear_caches()
            self._encodings.clear()
        finished = sorted(self._out.glob("*/[!.]*/result.json"))
        others = [RunFolder(path.parent) for path in finished if path.parent != folder]
        return make_run(nested(settings) | {"out": folder}, self._encodings, others)

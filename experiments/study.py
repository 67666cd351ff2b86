"""What the experiment scripts share: many runs that vary one finished run."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from experiments.figures import write_json
from metalearn.evaluation import mean_interval
from metalearn.runs import Config, TrainedRun, load, resolve, sweep

Settings = dict[str, Any]
Result = dict[str, Any]
Name = TypeVar("Name")

CONFIGS = Path(__file__).with_name("configs")
_ENCODER = {"encoder_seed", "trunk", "pretrain_epochs", "unit_length"}
"""The settings of the encoder whose defaults depend on the method or on the seed."""
_LEADERS = ("seed", "ways", "shots", "queries", "inner_steps", "certify", "test_tasks", "steps")
"""Other settings follow these."""
_OF_THE_RUN = ("inputs", "seen_in_training", "known_to_the_run")
"""What a result says of its data that depends on the run too."""


class Study:
    """Sweeps with `shared` settings. They live in `out`, and resume from it.

    Given a finished LML `run`, they vary its settings and reuse its encoder.
    """

    def __init__(self, run: Path | None, out: Path, **shared: Any) -> None:
        inherited: Settings = _chosen_settings(run) | {"reuse": run} if run else {}
        self.settings = inherited | shared
        self._out = out

    def results(self, variants: Mapping[Name, Settings]) -> dict[Name, Result]:
        """The content of each variant's `result.json`."""
        return dict(zip(variants, map(result_of, self._runs([*variants.values()])), strict=True))

    def result(self, **changes: Any) -> Result:
        """The same for one variant."""
        return result_of(*self._runs([changes]))

    def trained(self, **changes: Any) -> TrainedRun:
        """A variant's learner and state."""
        return load(folder_of(*self._runs([changes])))

    def tuned(self, grid: Sequence[Settings], measure: str = "accuracy", **fixed: Any) -> Settings:
        """The `chosen` point of the grid on validation tasks, and all that were `tried`."""
        tries = self._runs([fixed | point | {"evaluate_on": "val"} for point in grid])
        scores = [None if run.failure else result_of(run)[measure]["mean"] for run in tries]
        best = (max if measure == "accuracy" else min)(x for x in scores if x is not None)
        return {
            "chosen": grid[scores.index(best)],
            "tried": [point | {measure: score} for point, score in zip(grid, scores, strict=True)],
        }

    def _runs(self, variants: Sequence[Settings]) -> Sequence[Any]:
        names = [", ".join(f"{x} {y}" for x, y in each.items()) or "default" for each in variants]
        rows = dict(zip(names, variants, strict=True))
        found = sweep(self.settings | {"rows": rows}, out=self._out).runs
        return [found[list(rows).index(name)] for name in names]


def folder_of(run: Any) -> Path:
    """That of one of a sweep's `runs`, which must have finished."""
    if run.failure:
        raise SystemExit(f"{run.name} failed: {run.failure}")
    return run.folder


def result_of(run: Any) -> Result:
    """The content of its `result.json`."""
    return json.loads((folder_of(run) / "result.json").read_bytes())


def pooled(results: Sequence[Result], name: str = "accuracy") -> dict[str, float | None]:
    """The `mean` and `ci95` of a measure, over the tasks of all these runs."""
    return mean_interval([result[name]["per_task"] for result in results])._asdict()


def paired(
    results: Sequence[Result], rivals: Sequence[Result], name: str = "accuracy"
) -> dict[str, float | None]:
    """The same for each run's lead over its rival, on the same tasks."""
    leads = []
    for result, rival in zip(results, rivals, strict=True):
        if _tasks_of(result) != _tasks_of(rival):
            raise ValueError("These runs were scored on different tasks, so they can't be paired.")
        leads.append(np.subtract(result[name]["per_task"], rival[name]["per_task"]))
    return mean_interval(leads)._asdict()


def write_split(path: Path, names: Sequence[str], seed: int, ends: Sequence[int] = ()) -> Path:
    """A random split. Its first two parts have these `ends`, or else 64% and 16% of the names."""
    shuffled = np.random.default_rng(seed).permutation(names)
    parts = np.split(shuffled, ends or [round(0.64 * len(names)), round(0.8 * len(names))])
    write_json(path, dict(zip(("train", "val", "test"), map(list, parts), strict=True)))
    return path


def read_settings(path: Path) -> Settings:
    """The content of one of our config files."""
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _tasks_of(result: Result) -> tuple[Any, ...]:
    settings = result["settings"]
    data = {name: x for name, x in result["data"].items() if name not in _OF_THE_RUN}
    return data, result["first_task"], settings["evaluate_on"], settings["queries"]


def _chosen_settings(run: Path) -> Settings:
    """A run's encoder, and what else differs from the defaults. Each method has its own."""
    saved = read_settings(run / "config.toml")
    defaults = asdict(resolve(**{name: saved[name] for name in _LEADERS}))
    defaults |= {name: getattr(Config, name) for name in _LEADERS}
    del saved["evaluate_on"], saved["devices"]
    return {
        name: value
        for name, value in saved.items()
        if name in _ENCODER or name in {"ways", "shots"} or value != defaults[name]
    }

"""What the experiment scripts share: many runs that vary one finished run."""

import hashlib
import json
import tomllib
from collections.abc import Container, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.evaluation import mean_interval
from metalearn.runs import Sweep
from metalearn.runs.comparison import task_differences
from metalearn.runs.config import Config
from metalearn.runs.folder import write_whole
from metalearn.runs.settings import FOLLOWS, resolve
from metalearn.runs.stages import ENCODER_STAGES

Settings = dict[str, Any]
Result = dict[str, Any]

_STAGE_OF = {field.name: field.metadata["trains"] for field in fields(Config)}
_ENCODER = {"encoder_seed", *(name for name in _STAGE_OF if _STAGE_OF[name] in ENCODER_STAGES)}
_TRAINING = {"data", "split", "train_queries", *_ENCODER, *filter(_STAGE_OF.get, _STAGE_OF)}


class Study:
    """Runs with `shared` settings. They live in `out`, and resume from it.

    Given a finished LML `run`, they vary its settings and reuse its encoder.
    """

    def __init__(self, run: Path | None, out: Path, **shared: Any) -> None:
        self.settings = (_chosen_settings(run) if run else {}) | shared
        self._run, self._out, self._sweep = run, out, Sweep()

    def result(self, **changes: Any) -> Result:
        """The content of a variant's `result.json`."""
        settings = self.settings | changes
        saved = self._out / f"{_name(settings)}.json"
        if saved.exists():
            result = json.loads(saved.read_bytes())
            if result["settings"].items() <= asdict(resolve(settings)).items():
                return result
        folder = self._folder(settings)
        self._sweep.run(out=folder, reuse=self._run, **settings)
        write_whole(saved, (folder / "result.json").read_bytes())
        return json.loads(saved.read_bytes())

    def with_encoder(self, **changes: Any) -> "Study":
        """A study on a new trunk and anchors, which are trained once for all its variants."""
        shared, untrained = self.settings | changes, {"steps": 0, "test_tasks": 1, "certify": False}
        study = Study(None, self._out, **shared)
        study.result(**untrained)
        study._run = self._folder(shared | untrained)
        return study

    def _folder(self, settings: Settings) -> Path:
        """Variants that differ only in their evaluation, or in steps done, share their training."""
        return self._out / _name(settings, _TRAINING)

    def tuned(self, grid: Sequence[Settings], **fixed: Any) -> Settings:
        """The `chosen` point of the grid by validation accuracy, and all that were `tried`."""

        def accuracy(point: Settings) -> float | None:
            try:
                return self.result(**fixed | point, evaluate_on="val")["accuracy"]["mean"]
            except FloatingPointError:
                return None

        scores = [accuracy(point) for point in grid]
        return {
            "chosen": grid[int(np.argmax([score or 0 for score in scores]))],
            "tried": [
                point | {"accuracy": score} for point, score in zip(grid, scores, strict=True)
            ],
        }


def pooled(results: Sequence[Result], name: str = "accuracy") -> dict[str, float | None]:
    """The `mean` and `ci95` of a measure, over the tasks of all these runs."""
    return mean_interval([result[name]["per_task"] for result in results])._asdict()


def paired(
    results: Sequence[Result], rivals: Sequence[Result], name: str = "accuracy"
) -> dict[str, float | None]:
    """The same for each run's lead over its rival, on the same tasks."""
    leads = []
    for result, rival in zip(results, rivals, strict=True):
        if changes := task_differences(result, rival):
            raise ValueError(f"These runs can't be paired: {changes}.")
        leads.append(np.subtract(result[name]["per_task"], rival[name]["per_task"]))
    return mean_interval(leads)._asdict()


def _chosen_settings(run: Path) -> Settings:
    """A run's encoder, and what else differs from the defaults. Each method has its own."""
    saved = tomllib.loads((run / "config.toml").read_text(encoding="utf-8"))
    followers = FOLLOWS | {"schedule_steps": "steps"}
    defaults = asdict(resolve({})) | {name: saved[leader] for name, leader in followers.items()}
    del saved["evaluate_on"]
    return {
        name: value
        for name, value in saved.items()
        if name in _ENCODER or name in {"ways", "shots"} or value != defaults[name]
    }


def _name(settings: Settings, counted: Container[str] = _STAGE_OF) -> str:
    """The same for all settings that resolve alike, and after a release adds a setting."""
    config = resolve(settings)
    changed = {
        name: value
        for name, value in asdict(config).items()
        if name in counted and value != getattr(Config, name)
    }
    digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()
    return f"{config.method}-{digest[:10]}"

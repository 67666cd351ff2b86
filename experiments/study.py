"""What the experiment scripts share: many runs that vary one finished run."""

import hashlib
import json
import tomllib
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.figures import write_json
from metalearn.evaluation import mean_interval
from metalearn.runs import Config, Sweep, TrainedRun, load, resolve

Settings = dict[str, Any]
Result = dict[str, Any]

CONFIGS = Path(__file__).with_name("configs")
_STAGE_OF = {field.name: field.metadata["trains"] for field in fields(Config)}
_LEADER_OF = {field.name: field.metadata["follows"] for field in fields(Config)}
_ENCODER = {"encoder_seed", *(name for name in _STAGE_OF if _STAGE_OF[name] not in {None, "meta"})}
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
        with suppress(FileNotFoundError, json.JSONDecodeError):  # A kill may have cut it short.
            result = json.loads(saved.read_bytes())
            if result["settings"].items() <= asdict(_resolved(settings)).items():
                return result
        result = self._sweep.run(out=self._folder(settings), reuse=self._run, **settings)
        return json.loads(write_json(saved, result))

    def trained(self, **changes: Any) -> TrainedRun:
        """A variant's learner and state."""
        settings = self.settings | changes
        self._sweep.run(out=(folder := self._folder(settings)), reuse=self._run, **settings)
        return load(folder)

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
    return result["data"], result["first_task"], settings["evaluate_on"], settings["queries"]


def _resolved(settings: Settings) -> Config:
    """Without the data, which would be read for each variant."""
    return replace(
        resolve(**settings | {"data": None}), data=str(settings.get("data", Config.data))
    )


def _chosen_settings(run: Path) -> Settings:
    """A run's encoder, and what else differs from the defaults. Each method has its own."""
    saved = read_settings(run / "config.toml")
    followers = _LEADER_OF | {"schedule_steps": "steps"}
    defaults = asdict(resolve()) | {name: saved[lead] for name, lead in followers.items() if lead}
    del saved["evaluate_on"], saved["devices"]
    return {
        name: value
        for name, value in saved.items()
        if name in _ENCODER or name in {"ways", "shots"} or value != defaults[name]
    }


def _name(settings: Settings, counted: Container[str] = _STAGE_OF) -> str:
    """The same for all settings that resolve alike, and after a release adds a setting."""
    config = _resolved(settings)
    changed = {
        name: value
        for name, value in asdict(config).items()
        if name in counted and value != getattr(Config, name)
    }
    digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()
    return f"{config.method}-{digest[:10]}"

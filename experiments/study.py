"""What the experiment scripts share: many runs that vary one finished run."""

import hashlib
import json
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from metalearn.runs import Sweep
from metalearn.runs.config import Config

# Each method has its own defaults for these, so they are not inherited.
_BY_METHOD = {"method", "objective", "weight_std", "hyper_std", "complexity_weight"}
_TRAINING = {"steps", *(field.name for field in fields(Config) if field.metadata["trains"])}


class Study:
    """Variants of `run`, which reuse its encoder. They live in `out`, and resume from it."""

    def __init__(self, run: Path, out: Path, **shared: Any) -> None:
        saved = tomllib.loads((run / "config.toml").read_text(encoding="utf-8"))
        self._settings = {name: saved[name] for name in saved.keys() - _BY_METHOD} | shared
        self._run, self._out, self._sweep = run, out, Sweep()

    def result(self, **changes: Any) -> dict[str, Any]:
        """The content of a variant's `result.json`."""
        settings = self._settings | changes
        saved = self._out / f"{_name(settings)}.json"
        if not saved.exists():
            # Variants that differ only in how they are evaluated share their training.
            trained = {name: value for name, value in settings.items() if name in _TRAINING}
            folder = self._out / _name(trained)
            self._sweep.run(out=folder, reuse=self._run, **settings)
            (folder / "result.json").replace(saved)
        return json.loads(saved.read_bytes())


def _name(settings: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    return f"{settings['method']}-{digest[:10]}"

"""What the experiment scripts share: many runs that vary one finished run."""

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Any

from metalearn.runs import Sweep

# Each method has its own defaults for these, so they are not inherited.
_BY_METHOD = {"method", "objective", "weight_std", "hyper_std", "complexity_weight"}


class Study:
    """Variants of `run`, which reuse its encoder. Each has a folder in `out`, so each resumes."""

    def __init__(self, run: Path, out: Path, **shared: Any) -> None:
        saved = tomllib.loads((run / "config.toml").read_text(encoding="utf-8"))
        self._settings = {name: saved[name] for name in saved.keys() - _BY_METHOD} | shared
        self._run, self._out, self._sweep = run, out, Sweep()

    def result(self, **changes: Any) -> dict[str, Any]:
        """The content of a variant's `result.json`."""
        settings = self._settings | changes
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        folder = self._out / f"{settings['method']}-{digest[:10]}"
        if (folder / "result.json").exists():
            return json.loads((folder / "result.json").read_bytes())
        return self._sweep.run(out=folder, reuse=self._run, **settings)

"""Keeps the summary of finished runs, for the tables of the results pages.

    python -m experiments.record runs/lml

Each run's `result.json` goes to `runs/NAME.json` in the results, where NAME is its folder's.
"""

import json
from pathlib import Path
from typing import Any

import tyro

from experiments.figures import RESULTS, write_json


def main(runs: list[Path], /, out: Path = RESULTS) -> None:
    """Writes each run's settings and means, without its lists of tasks and classes."""
    for run in runs:
        if not (result := run / "result.json").exists():
            raise SystemExit(f"There is no {result}. Finish that run first.")
        summary = _without_lists(json.loads(result.read_bytes()))
        write_json(out / "runs" / f"{run.resolve().name}.json", summary)


def _without_lists(entries: dict[str, Any]) -> dict[str, Any]:
    kept = {
        name: _without_lists(value) if isinstance(value, dict) else value
        for name, value in entries.items()
        if not isinstance(value, list)
    }
    return {name: value for name, value in kept.items() if value != {}}


if __name__ == "__main__":
    tyro.cli(main)

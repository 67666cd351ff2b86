"""Figure 4 of *Localized Meta-Learning*: the anchors, the prior's distance, the codes and the α.

    python -m experiments.anchors --run runs/lml --runs runs/study

The data, the tasks' shape and the frozen trunk are those of `--run`. Nothing is tuned here: each
point changes one thing in the scale's settings. The same command resumes.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from experiments.figures import RESULTS, Row, draw_intervals, panels, save
from experiments.study import Settings, Study, paired, pooled

_PAPER_PENALTIES = {"hyper_penalty": 0.01, "task_penalty": 0.01, "adapt_penalty": 0.01}
VARIANTS: dict[str, Settings] = {
    "default": {},
    "scratch": {"method": "scratch"},
    "paper_penalties": _PAPER_PENALTIES,
    "ml_a_paper_penalties": {"method": "ml-a", **_PAPER_PENALTIES},
    "autoencoder_codes": {"embedding": "autoencoder"},
}


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The points of the two curves, and every run's settings."""

    anchors: tuple[int, ...]
    train_tasks: tuple[int, ...]
    settings: Settings


SCALES = {
    "paper": Scale(
        anchors=(4, 8, 16, 32, 64, 128, 256),
        train_tasks=(3, 10, 30, 100, 300, 1000),
        settings={"steps": 20_000, "test_tasks": 600},
    ),
    "cpu": Scale(
        anchors=(4, 16, 64, 256),
        train_tasks=(4, 20, 100),
        settings={
            "steps": 1000,
            "test_tasks": 200,
            "autoencoder_epochs": 1,
            "autoencoder_batch": 64,
            "autoencoder_lr": 2e-3,
        },
    ),
}


def main(
    run: Path,
    runs: Path,
    scale: Literal["cpu", "paper"] = "cpu",
    name: str = "cifar",
    out: Path = RESULTS,
) -> Row:
    """Writes `NAME_anchors.json` and its plot."""
    size = SCALES[scale]
    methods = {"lml": "LML", "ml-a": "ML-A"}
    points: dict[object, Settings] = {
        "default": {},
        **dict(VARIANTS.items()),
        **{(x, n): {"method": x, "train_tasks": n} for x in methods for n in size.train_tasks},
        **{count: {"anchors": count} for count in size.anchors},
    }
    results = Study(run, runs, certify=False, **size.settings).results(points)
    default = results["default"]

    def measured(point: object) -> Row:
        names = ("accuracy", "prior_accuracy", "prior_distance")
        return {name: pooled([results[point]], name) for name in names} | {
            "lead_over_default": paired([results[point]], [default])
        }

    by_tasks = {
        label: [{"train_tasks": n, **measured((method, n))} for n in size.train_tasks]
        for method, label in methods.items()
    }
    by_anchors = [{"anchors": count, **measured(count)} for count in size.anchors]
    variants = {name: measured(name) for name in VARIANTS}

    title = f"{name}, frozen trunk: {default['settings']['test_tasks']} test tasks, 95% intervals"
    figure, (left, right) = panels(2, title)
    for measure, label in {"accuracy": "after adapting", "prior_accuracy": "prior alone"}.items():
        shown = {"xlabel": "anchors", "xscale": "log", "ylabel": "LML's accuracy"}
        draw_intervals(left, {label: by_anchors}, "anchors", measure, **shown)
    shown = {"xlabel": "training tasks", "xscale": "log", "ylabel": "‖W − prior‖ / ‖W‖"}
    draw_intervals(right, by_tasks, "train_tasks", "prior_distance", **shown)
    right.set_ylim(bottom=0)
    left.legend()
    right.legend()
    numbers = {"scale": scale, "by_anchors": by_anchors, "by_tasks": by_tasks, "variants": variants}
    return save(figure, numbers, out, f"{name}_anchors")


if __name__ == "__main__":
    tyro.cli(main)

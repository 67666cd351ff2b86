"""A baseline's learning curve in a published setting, beside the published accuracy.

    python -m experiments.published omniglot_maml --data omniglot.npz --split omniglot.json \
        --runs runs/published

The `paper` scale runs a config as it stands, and `cpu` a much shorter schedule at three times the
learning rate. The last point is the result: none is picked by its score.
The same command resumes.
"""

import json
from pathlib import Path
from typing import Literal, NamedTuple

import tyro

from experiments.figures import RESULTS, Row, draw_intervals, panels, save
from experiments.study import CONFIGS, Study, pooled, read_settings

CPU_RATE = 3e-3


class Setting(NamedTuple):
    """A config's published accuracy, and its steps at the `cpu` scale."""

    published: float
    cpu_steps: int


SETTINGS = {
    "omniglot_proto_1_shot": Setting(0.988, 1600),
    "omniglot_proto_5_shot": Setting(0.997, 240),
    "omniglot_maml": Setting(0.987, 640),
    "cifar_fs_proto": Setting(0.720, 1600),
    "cifar_fs_maml": Setting(0.715, 1600),
}


def main(
    name: str,
    /,
    data: str,
    runs: Path,
    split: str | None = None,
    scale: Literal["cpu", "paper"] = "cpu",
    points: int = 4,
    out: Path = RESULTS,
) -> Row:
    """Adds the curve of one config to `published.json`. Each point doubles the steps."""
    if name not in SETTINGS:
        raise SystemExit(f"There is no setting {name!r}. Choose from: {', '.join(SETTINGS)}.")
    settings = read_settings(CONFIGS / f"{name}.toml") | {"data": data}
    settings["split"] = split or settings.get("split", "default")
    if scale == "cpu":
        settings |= {"steps": SETTINGS[name].cpu_steps, "trunk_lr": CPU_RATE, "head_lr": CPU_RATE}
    last = int(settings.pop("steps"))
    study = Study(None, runs, **settings, schedule_steps=last)
    results = study.results({last >> x: {"steps": last >> x} for x in reversed(range(points))})
    rows = [{"steps": steps, "accuracy": pooled([result])} for steps, result in results.items()]

    earlier = out / "published.json"
    curves = json.loads(earlier.read_bytes()) if earlier.exists() else {}
    curves[name] = {"scale": scale, "published": SETTINGS[name].published, "rows": rows}
    curves = {name: curves[name] for name in SETTINGS if name in curves}
    figure, axes = panels(len(curves), "Accuracy on test classes, with 95% intervals")
    for panel, (title, curve) in zip(axes, curves.items(), strict=True):
        panel.axhline(curve["published"], color="grey", linestyle=":", label="published")
        shown = {"xlabel": "steps", "xscale": "log", "title": title}
        draw_intervals(panel, {"here": curve["rows"]}, "steps", "accuracy", **shown)
        panel.legend(loc="lower right")
    return save(figure, curves, out, "published")


if __name__ == "__main__":
    tyro.cli(main)

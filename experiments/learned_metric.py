"""What whitening, G·V and the learned metric each add to frozen features, paired with scratch.

    python -m experiments.learned_metric dinov2 cifar100.npz runs/metric
    python -m experiments.learned_metric conv4 cifar100.npz runs/metric
    python -m experiments.learned_metric vectors clinc150_minilm.npz runs/metric

Every row gets the same four tries for its penalty, on validation classes.
"""

from pathlib import Path
from typing import Literal

import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import CONFIGS, Settings, Study, paired, pooled, read_settings

FEATURES: dict[str, Settings] = {
    "dinov2": {},
    "conv4": {"trunk": "conv4", "image_size": 0},
    "vectors": {"trunk": "none", "image_size": 0, "split": "default"},
}
_LEARNER = ("method", "objective", "class_means", "metric")
_BEST = {name: read_settings(CONFIGS / "lml_backbone.toml")[name] for name in _LEARNER}
_NEAREST: Settings = {"method": "scratch", "scratch_prior": "nearest-mean"}
ROWS: dict[str, Settings] = {
    "scratch": {"method": "scratch"},
    "nearest mean": _NEAREST,
    "lml_backbone": _BEST,
}
PARTS: dict[str, Settings] = {
    "whitening": _NEAREST | {"metric": True, "metric_steps": 0},
    "G·V": _BEST | {"metric": False},
    "whitening and G·V": _BEST | {"metric_steps": 0},
    "whitening and the metric": _NEAREST | {"metric": True},
}
PENALTIES = {"zero": (0.01, 0.03, 0.1, 0.35), "predicted": (0.1, 0.35, 1.0, 3.0)}
"""By the kind of prior: a good one is worth staying nearer to."""


def main(
    features: Literal["dinov2", "conv4", "vectors"],
    data: str,
    work: Path,
    /,
    shots: tuple[int, ...] = (1, 5),
    tasks: int = 600,
    out: Path = RESULTS,
) -> Row:
    """Writes `metric_FEATURES.json`. Only DINOv2's has a row for each part."""
    config = read_settings(CONFIGS / "lml_backbone.toml")
    shared = {name: value for name, value in config.items() if name not in _LEARNER}
    shared |= FEATURES[features] | {"data": data, "test_tasks": tasks, "certify": False}
    study = Study(None, work / features, **shared, method="scratch")
    numbers: Row = {}
    for count in shots:
        results, rows = {}, {}
        for name, settings in (ROWS | PARTS if features == "dinov2" else ROWS).items():
            grid = [
                {"adapt_penalty": x}
                for x in PENALTIES["zero" if name == "scratch" else "predicted"]
            ]
            tuning = study.tuned(grid, **settings, shots=count, test_tasks=tasks // 2)
            results[name] = study.result(**settings | tuning["chosen"], shots=count)
            rows[name] = tuning | {
                "accuracy": pooled([results[name]]),
                "lead": paired([results[name]], [results["scratch"]]),
                "metric": results[name].get("metric"),
            }
        numbers[f"{count}-shot"] = rows
    write_json(out / f"metric_{features}.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)

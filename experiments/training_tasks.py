"""Figures 3 and 5 of *Localized Meta-Learning*: accuracy against the number of training tasks.

    python -m experiments.training_tasks --run runs/lml --runs runs/study --trunk frozen

The data, the tasks' shape and the pre-trained trunk are those of `--run`. Every method gets the
same images of each training task, and the same number of tries on validation classes. A pre-trained
trunk and LML's anchors have seen all the training images, whatever n is. The same command resumes.

`--scale paper` takes the paper's penalties, rates, encoder and coder, and tunes nothing, unless it
is given `--settings tuned`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro
from matplotlib.ticker import FixedLocator

from experiments.figures import RESULTS, Row, draw_intervals, panels, save
from experiments.study import CONFIGS, Settings, Study, paired, pooled, read_settings

LABELS = {
    "scratch": "scratch",
    "lml": "LML",
    "ml-a": "ML-A",
    "ml-am": "ML-AM",
    "ml-pl": "ML-PL",
    "maml": "MAML",
    "matching": "Matching Networks",
}
EPISODIC = ("maml", "matching")


@dataclass(frozen=True, kw_only=True)
class Scale:
    """How much to run.

    An epoch passes once over every training task's images, so it moves each stored posterior
    equally often whatever n is. The episodic methods have their own.
    """

    train_tasks: tuple[int, ...]
    task_batch: int
    epochs: int
    episodic_epochs: int
    least_steps: int = 0
    seeds: int
    tries: int
    val_tasks: int
    test_tasks: int
    thorough: bool = False
    """Whether to tune at each n, and not only at the middle one, and to train to convergence.

    Episodic methods then keep their best step, and on the pre-trained trunk the others are checked
    by doubling their steps.
    """
    settings: Settings = field(default_factory=dict)
    random_trunk: Settings | None = field(default_factory=dict)
    """Further settings without pre-training. None leaves that half out."""


SCALES = {
    ("adapted", "paper"): Scale(
        train_tasks=(2, 4, 6, 8, 10, 20, 50), task_batch=10, epochs=12, episodic_epochs=100,
        seeds=3, tries=4, val_tasks=50, test_tasks=100, thorough=True,
        settings={"adapt_steps": 320, "test_inner_steps": 40},
        random_trunk={"embedding": "autoencoder"},
    ),
    ("adapted", "cpu"): Scale(
        train_tasks=(2, 4, 12), task_batch=2, epochs=8, episodic_epochs=8,
        seeds=1, tries=2, val_tasks=6, test_tasks=20,
        settings={"adapt_steps": 40, "test_inner_steps": 5, "queries": 50},
    ),
    ("frozen", "paper"): Scale(
        train_tasks=(3, 10, 30, 100, 300, 1000), task_batch=20, epochs=400, episodic_epochs=100,
        least_steps=2000, seeds=5, tries=4, val_tasks=200, test_tasks=600, thorough=True,
    ),
    ("frozen", "cpu"): Scale(
        train_tasks=(10, 100, 1000), task_batch=10, epochs=100, episodic_epochs=10,
        least_steps=1000, seeds=2, tries=4, val_tasks=100, test_tasks=200, thorough=True,
    ),
}  # fmt: skip


def _grid(name: str, *values: float) -> list[Settings]:
    return [{name: value} for value in values]


_PENALTIES = _grid("adapt_penalty", 0.35, 0.09, 1.4, 0.02)
GRIDS = {
    "frozen": {
        "scratch": _PENALTIES,
        # A few tasks are easily overfitted, so one try holds the shared parameters back.
        **{method: [*_PENALTIES[:3], {"hyper_penalty": 0.03}] for method in ("lml", "ml-a")},
        "ml-am": _grid("complexity_weight", 1, 0.3, 3, 0.02),
        "ml-pl": _grid("complexity_weight", 3e-3, 3e-4, 3e-5, 1e-2),
        "maml": [
            {"inner_lr": 5.0, "test_inner_steps": 30, "trunk_lr": rate}
            for rate in (1e-4, 1e-3, 1e-5, 4e-3)
        ],
        "matching": _grid("trunk_lr", 1e-4, 1e-3, 4e-3, 1e-5),
    },
    "adapted": {
        **dict.fromkeys(("scratch", "lml", "ml-a"), _PENALTIES),
        "ml-am": _grid("complexity_weight", 1, 0.01, 0.1, 10),
        "ml-pl": _grid("complexity_weight", 1e-3, 1e-5, 1e-4, 1e-2),
        "maml": _grid("inner_lr", 5, 1, 10, 0.3),
        "matching": _grid("trunk_lr", 3e-3, 3e-4, 1e-3, 1e-4),
    },
}
PAPER_GRIDS: dict[str, list[Settings]] = {
    **{method: [{}] for method in ("scratch", "lml", "ml-a")},
    **{method: _grid("complexity_weight", 1) for method in ("ml-am", "ml-pl")},
    "maml": [{"inner_lr": 0.01, "head_lr": 1e-4, "trunk_lr": 1e-4}],
    "matching": [{"head_lr": 1e-4, "trunk_lr": 1e-4}],
}
_PAPER_CONFIGS = {"pre-trained": "paper.toml", "random": "paper_no_pretraining.toml"}
_SET_BY_THE_STUDY = {
    *("method", "split", "ways", "shots", "adapt_trunk"),
    *("train_tasks", "task_batch", "steps", "test_tasks"),
}
_BATCH = 32
_CONVOLUTION_RATES = {"pre-trained": 3e-4, "random": 3e-3}


def main(
    run: Path,
    runs: Path,
    trunk: Literal["adapted", "frozen"],
    scale: Literal["cpu", "paper"] = "cpu",
    name: str = "cifar",
    out: Path = RESULTS,
    settings: Literal["tuned", "paper"] | None = None,
) -> Row:
    """Writes `NAME_TRUNK.json` and its plot."""
    size = SCALES[trunk, scale]
    settings = settings or ("paper" if scale == "paper" else "tuned")
    base = Study(run, runs, adapt_trunk=trunk == "adapted", certify=False, theorems=False)
    grids = PAPER_GRIDS if settings == "paper" else GRIDS[trunk]
    found = {}
    for start in ("pre-trained", "random")[: 1 if size.random_trunk is None else 2]:
        shared = shared_settings(trunk, start, size, settings)
        study = Study(None, runs, **base.settings | shared)
        if (start, settings) != ("pre-trained", "tuned"):
            del study.settings["reuse"]
        found[start] = _compare(study, grids, size, doubles=size.thorough and start != "random")

    title = f"{name}, {trunk} trunk: 95% intervals over {size.seeds} × {size.test_tasks} test tasks"
    figure, axes = panels(2, title, rows=len(found))
    for left, right, (start, methods) in zip(axes[::2], axes[1::2], found.items(), strict=True):
        lines = {LABELS[method]: entry["rows"] for method, entry in methods.items()}
        shown = {"xlabel": "training tasks", "xscale": "log", "title": f"{start} trunk"}
        draw_intervals(left, lines, "train_tasks", "accuracy", ylabel="accuracy", **shown)
        right.set_yscale("symlog", linthresh=0.02)  # One collapse would flatten the other lines.
        draw_intervals(right, lines, "train_tasks", "lead", ylabel="lead over scratch", **shown)
        right.yaxis.set_major_locator(
            FixedLocator([-0.5, -0.2, -0.05, -0.02, -0.01, 0, 0.01, 0.02])
        )
        right.yaxis.set_major_formatter("{x:g}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return save(figure, {"scale": scale, "settings": settings, **found}, out, f"{name}_{trunk}")


def shared_settings(trunk: str, start: str, size: Scale, settings: str) -> Settings:
    """What all the methods share, on a trunk that starts `pre-trained` or `random`."""
    if settings == "paper":
        paper = read_settings(CONFIGS / _PAPER_CONFIGS[start])
        return size.settings | {name: paper[name] for name in paper.keys() - _SET_BY_THE_STUDY}
    shared = dict(size.settings)
    if start == "random":
        shared |= {"pretrain_epochs": 0, **(size.random_trunk or {})}
    if trunk == "adapted":
        rate = _CONVOLUTION_RATES[start]
        shared |= {"trunk_lr": rate, "adapt_trunk_lr": rate, "batch_size": _BATCH}
    return shared


def _compare(study: Study, grids: dict[str, list[Settings]], size: Scale, *, doubles: bool) -> Row:
    found: Row = {}
    results: Row = {}
    middle = size.train_tasks[len(size.train_tasks) // 2]
    for method in LABELS:
        rows = []
        for n in size.train_tasks:
            settings = _training(study, method, n, size)
            tuned_at = settings if size.thorough else _training(study, method, middle, size)
            tuning = study.tuned(grids[method][: size.tries], **tuned_at, test_tasks=size.val_tasks)
            chosen = settings | tuning["chosen"]
            tested = chosen | {"test_tasks": size.test_tasks}
            by_seed = study.results({seed: tested | {"seed": seed} for seed in range(size.seeds)})
            seeds = results[method] = list(by_seed.values())
            row = {
                "train_tasks": n,
                "steps": chosen.get("steps", 0),
                **tuning,
                "accuracy": pooled(seeds),
                "lead": paired(seeds, results["scratch"]),
                "by_seed": [result["accuracy"]["mean"] for result in seeds],
            }
            if method == "lml":
                row["prior_accuracy"] = pooled(seeds, "prior_accuracy")
            if doubles and method not in {"scratch", *EPISODIC}:
                row["gain_from_doubling"] = _gain_from_doubling(study, chosen, size)
            rows.append(row)
        found[method] = {"rows": rows}
    return found


def _gain_from_doubling(study: Study, chosen: Settings, size: Scale) -> Row:
    """In validation accuracy, from training for twice as many steps."""
    validated = chosen | {"evaluate_on": "val", "test_tasks": size.val_tasks}
    results = study.results({x: validated | {"steps": x * chosen["steps"]} for x in (1, 2)})
    return paired([results[2]], [results[1]])


def _training(study: Study, method: str, n: int, size: Scale) -> Settings:
    """One method's settings for n training tasks."""
    shots, is_adapted = study.settings["shots"], study.settings["adapt_trunk"]
    settings: Settings = {"method": method}
    if method == "scratch":
        return settings
    batch = min(size.task_batch, n)
    if method in EPISODIC:
        support = min(5, shots // 2)
        settings |= {"train_shots": support, "train_queries": shots - support, "inner_steps": 1}
        visits = size.episodic_epochs
    else:
        visits = size.epochs * (-(-shots * study.settings["ways"] // _BATCH) if is_adapted else 1)
    steps = max(visits * (n // batch), size.least_steps)
    if method in EPISODIC and size.thorough:  # On a fixed set of tasks, they overfit.
        settings |= {"validate_every": max(steps // 4, 1), "validation_tasks": size.val_tasks // 2}
    return settings | {"train_tasks": n, "task_batch": batch, "steps": steps}


if __name__ == "__main__":
    tyro.cli(main)

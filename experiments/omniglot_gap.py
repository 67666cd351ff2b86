"""Figure 7 for noisy MAML on Omniglot: the 0-1 gap and its bounds, against the noise and against N.

    python -m experiments.omniglot_gap --data omniglot.npz --split omniglot.json --runs runs/gap

One trunk is pre-trained and frozen. Each point meta-trains an adapter and a head on it, once for
each seed. The same command resumes.
"""

from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, draw, panels, save
from experiments.study import CONFIGS, Study
from metalearn.evaluation import Mean

CONFIG = CONFIGS / "omniglot_noisy_maml.toml"
BOUNDS = {
    "lemma_4": "Lemma 4",
    "second_moment": "second-moment estimate",
    "task_variance": "task-variance estimate",
}


def main(
    data: str,
    split: str,
    runs: Path,
    out: Path = RESULTS,
    config: Path = CONFIG,
    seeds: int = 2,
    noises: tuple[float, ...] = (0.01, 0.1, 0.3, 1.0, 3.0),
    tasks: tuple[int, ...] = (50, 1000, 100_000),
    noise_against_tasks: float = 0.3,
) -> Row:
    """Varies the noise γ/β at the largest number of tasks, and the tasks at one noise."""
    study = Study(None, runs, config=config, data=data, split=split, encoder_seed=0, certify=False)

    def point(noise: float, num_tasks: int) -> Row:
        settings = {"noise": noise, "train_tasks": num_tasks}
        results = study.results({x: settings | {"seed": x} for x in range(seeds)}).values()
        found = [result["information"] for result in results]
        row: Row = {"noise": noise, "num_tasks": found[0]["num_tasks"]}
        row["test_class_accuracy"] = float(
            np.mean([result["accuracy"]["mean"] for result in results])
        )
        for name in ("train_error", "fresh_error", "start_error", "gain", "gap"):
            row[name], across_runs = Mean.of(np.array([each[name]["mean"] for each in found]))
            # A few runs can agree by luck, so the error is at least that of sampling the episodes.
            sampling = np.linalg.norm([(each[name]["ci95"] or 0) / 1.96 for each in found]) / seeds
            row[f"{name}_se"] = max(across_runs or 0, float(sampling))
        for name in BOUNDS:
            row[name], row[f"{name}_se"] = Mean.of(
                np.array([each["bounds"][name]["value"] for each in found])
            )
        return row

    points = [(noise, tasks[-1]) for noise in noises] + [
        (noise_against_tasks, count) for count in tasks
    ]
    rows = {each: point(*each) for each in dict.fromkeys(points)}
    by_noise, by_tasks = (
        [rows[each] for each in part] for part in (points[: len(noises)], points[len(noises) :])
    )

    figure, axes = panels(
        3, f"Noisy MAML on Omniglot's training pool, 5-way 1-shot; mean of {seeds} runs"
    )
    errors = {
        "start_error": "fresh, before training",
        "fresh_error": "fresh episodes",
        "train_error": "training episodes",
    }
    noise_axis = {"xlabel": f"γ/β, at N = {by_noise[0]['num_tasks']:,}", "xscale": "log"}
    draw(axes[0], by_noise, "noise", errors, ylabel="measured 0-1 error", **noise_axis)
    task_axis = {"xlabel": f"N, at γ/β = {noise_against_tasks:g}", "xscale": "log"}
    for panel, part, x, labels in (
        (axes[1], by_noise, "noise", noise_axis),
        (axes[2], by_tasks, "num_tasks", task_axis),
    ):
        panel.axhline(1, color="grey", linestyle=":", label="vacuous above")
        # Linear near zero, since a measured gap may be negative.
        panel.set_yscale("symlog", linthresh=0.01)
        draw(panel, part, x, BOUNDS | {"gap": "measured gap"}, ylabel="expected gap", **labels)
    return save(
        figure, {"seeds": seeds, "by_noise": by_noise, "by_tasks": by_tasks}, out, "omniglot_gap"
    )


if __name__ == "__main__":
    tyro.cli(main)

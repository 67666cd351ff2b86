"""Noisy Prototypical Networks on Omniglot: accuracy against the bound, by Theorem 2 and Lemma 4.

    python -m experiments.omniglot_noise --data omniglot.npz --split omniglot.json --runs runs/noise

Each point is a short run of the config, at its own noise. The same command resumes.
"""

import json
from pathlib import Path

import tyro

from experiments.figures import RESULTS, Row, panels, save
from experiments.study import CONFIGS, Result, Study

CONFIG = CONFIGS / "omniglot_noisy_proto.toml"
BOUNDS = {"theorem_2": "Theorem 2", "lemma_4": "Lemma 4"}


def row_of(result: Result) -> Row:
    """A run's bounds, and its accuracy on test classes."""
    found = result["information"]
    bounds = {name: found["bounds"][name]["value"] for name in BOUNDS}
    accuracy = {name: result["accuracy"][name] for name in ("mean", "ci95")}
    kept = {name: found[name] for name in ("num_tasks", "fresh_error", "gap")}
    return bounds | kept | {"accuracy": accuracy, "task_batch": result["settings"]["task_batch"]}


def main(
    data: str,
    split: str,
    runs: Path,
    out: Path = RESULTS,
    config: Path = CONFIG,
    targets: tuple[float, ...] = (0.005, 0.019, 0.05, 0.19),
    steps: int = 600,
    task_batch: int = 100,
) -> Row:
    """Trains once for each target of Theorem 2. Any recorded long runs join the plot."""
    shared = {"steps": steps, "task_batch": task_batch, "certify": False}
    study = Study(None, runs, config=config, data=data, split=split, **shared)
    short = [*map(row_of, study.results({x: {"target_bound": x} for x in targets}).values())]
    long = [row_of(json.loads(x.read_bytes())) for x in sorted(out.glob("runs/noisy_proto*.json"))]

    figure, (axes,) = panels(1, "A whole Conv4 with noise: Omniglot, 5-way 1-shot")
    for colour, (name, label) in enumerate(BOUNDS.items()):
        lines = (short, ".-", f"{short[0]['num_tasks']:,} episodes"), (long, "*", "long runs")
        for rows, style, size in lines:
            points = [row[name] for row in rows], [100 * row["accuracy"]["mean"] for row in rows]
            axes.plot(*points, style, color=f"C{colour}", label=f"{label}, {size}")
    axes.axvline(1, color="grey", linestyle=":", label="vacuous beyond")
    axes.set(xscale="log", xlabel="bound on the expected gap", ylabel="test characters, % right")
    axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)
    return save(figure, {"short": short, "long": long}, out, "omniglot_noise")


if __name__ == "__main__":
    tyro.cli(main)

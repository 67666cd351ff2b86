"""Figure 4 of Jose and Simeone: the Bernoulli example with separate sets, against N.

    python -m experiments.figure_4

The paper gives no task means. These are 1/13 to 12/13, equally likely.
"""

from pathlib import Path

import tyro

from experiments.figures import RESULTS, Row, bernoulli_figure, save
from metalearn.bounds import bernoulli_analysis


def main(
    out: Path = RESULTS, tasks: tuple[int, ...] = (1, 2, 5, 10, 20, 50, 100, 1000, 10_000)
) -> Row:
    """Computes every point exactly."""
    setting: Row = {
        "task_means": [f"{k}/13" for k in range(1, 13)],
        "alpha": "0.15",
        "num_support": 15,
        "num_query": 5,
    }
    analyses = {count: bernoulli_analysis(num_tasks=count, **setting) for count in tasks}
    title = "Bernoulli tasks, separate sets: α = 0.15, 15 + 5 samples"
    figure, rows = bernoulli_figure(title, "num_tasks", "training tasks, N", analyses)
    return save(figure, {"setting": setting, "rows": rows}, out, "figure_4")


if __name__ == "__main__":
    tyro.cli(main)

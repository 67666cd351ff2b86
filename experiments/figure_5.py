"""Figure 5 of Jose and Simeone: the Bernoulli example with joint sets, against m.

    python -m experiments.figure_5

The paper gives no task means. These are 0.1 to 0.9, equally likely.
"""

from pathlib import Path

import tyro

from experiments.figures import RESULTS, Row, bernoulli_figure, save
from metalearn.bounds import bernoulli_analysis


def main(
    out: Path = RESULTS, samples: tuple[int, ...] = (1, 2, 5, 10, 20, 50, 100, 200, 500)
) -> Row:
    """Computes every point exactly."""
    setting: Row = {
        "task_means": [f"{k}/10" for k in range(1, 10)],
        "alpha": "0.55",
        "num_tasks": 5,
    }
    analyses = {count: bernoulli_analysis(num_support=count, **setting) for count in samples}
    title = "Bernoulli tasks, joint sets: α = 0.55, N = 5"
    figure, rows = bernoulli_figure(title, "num_samples", "samples of a task, m", analyses)
    return save(figure, {"setting": setting, "rows": rows}, out, "figure_5")


if __name__ == "__main__":
    tyro.cli(main)

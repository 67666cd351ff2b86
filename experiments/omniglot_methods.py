"""Six gradient-based methods on Omniglot: the study `experiments/studies/omniglot.toml`.

python -m experiments.omniglot_methods --data omniglot.npz --split omniglot.json --runs DIR
"""

from pathlib import Path

import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import paired, pooled, read_settings, result_of
from metalearn.runs import sweep

STUDY = Path(__file__).with_name("studies") / "omniglot.toml"


def main(data: str, split: str, runs: Path, out: Path = RESULTS, study: Path = STUDY) -> Row:
    """Keeps each method's accuracy, and its lead over the first's. The same command resumes."""
    swept = sweep(read_settings(study) | {"data": data, "split": split}, out=runs).runs
    results = {run.name: [result_of(run)] for run in swept}
    numbers = {
        name: {"accuracy": pooled(own), "lead": paired(own, results[swept[0].name])}
        for name, own in results.items()
    }
    write_json(out / "omniglot_methods.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)

"""Six gradient-based methods on Omniglot: the study `experiments/studies/omniglot.toml`.

python -m experiments.omniglot_methods --data omniglot.npz --split omniglot.json --runs DIR
"""

from pathlib import Path

import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import pooled, read_settings, result_of
from metalearn.runs import sweep

STUDY = Path(__file__).with_name("studies") / "omniglot.toml"


def main(data: str, split: str, runs: Path, out: Path = RESULTS, study: Path = STUDY) -> Row:
    """Keeps each method's accuracy. The same command resumes."""
    swept = sweep(read_settings(study) | {"data": data, "split": split}, out=runs).runs
    numbers = {run.name: {"accuracy": pooled([result_of(run)])} for run in swept}
    write_json(out / "omniglot_methods.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)

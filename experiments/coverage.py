"""How often a task's certificate is below its true Gibbs risk.

    python -m experiments.coverage --run runs/lml --out runs/coverage

The true risk is computed on all the images of the task's classes outside the prior part, which is
the population that the certified samples are drawn from. The same command resumes.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from experiments.study import Study


def main(run: Path, out: Path, tasks: int = 1000) -> dict[str, Any]:
    """Uses the settings and the encoder of a finished LML `run`."""
    result = Study(run, out).result(method="lml", test_tasks=tasks, certify=True)
    certificate = result["certificate"]
    margins = np.subtract(certificate["per_task"], certificate["gibbs_risk_per_task"])
    return {
        "tasks": tasks,
        "delta": certificate["delta"],
        "failures": int((margins < 0).sum()),
        "failure_rate": float((margins < 0).mean()),
        "mean_certificate": certificate["mean"],
        "mean_gibbs_risk": float(np.mean(certificate["gibbs_risk_per_task"])),
    }


if __name__ == "__main__":
    print(json.dumps(tyro.cli(main), indent=2))

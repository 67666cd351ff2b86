"""How often a task's certificate is below its true Gibbs risk, for LML and for scratch.

    python -m experiments.coverage --run runs/lml --out runs/priors

The true risk is computed on all the images of the task's classes outside the prior part, which is
the population that the certified samples are drawn from. The same command resumes.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from experiments.figures import RESULTS, write_json
from experiments.study import Study
from metalearn.evaluation import mean_interval


def main(run: Path, out: Path, tasks: int = 1000, results: Path = RESULTS) -> dict[str, Any]:
    """Uses the settings and the encoder of a finished LML `run`.

    It also writes `coverage.json` into `results`.
    """
    study = Study(run, out, test_tasks=tasks, certify=True)
    results_by_method = study.results({name: {"method": name} for name in ("lml", "scratch")})
    found = {name: result["certificate"] for name, result in results_by_method.items()}
    report: dict[str, Any] = {"tasks": tasks, "delta": found["lml"]["delta"]}
    for name, certificate in found.items():
        risks = np.array(certificate["gibbs_risk_per_task"])
        report[name] = {
            "failures": int((risks > certificate["per_task"]).sum()),
            "mean_certificate": certificate["mean"],
            "mean_gibbs_risk": float(risks.mean()),
        }
    for name, key in {"certificate": "per_task", "gibbs_risk": "gibbs_risk_per_task"}.items():
        paired = mean_interval(np.subtract(found["lml"][key], found["scratch"][key]))
        report[f"lml_less_scratch_{name}"] = paired._asdict()
    write_json(results / "coverage.json", report)
    return report


if __name__ == "__main__":
    print(json.dumps(tyro.cli(main), indent=2))

"""The certificate of each prior on the same test tasks, as a Markdown table.

    python -m experiments.certificate_table --run runs/lml --out runs/priors

Each prior takes the settings that `experiments.tune` chose for it. The same command resumes.
"""

import json
from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import Study, paired

TUNING = RESULTS / "tuning.json"
BASELINE = "Zero, adapted on the prior part"
COLUMNS = (
    "Prior",
    "Prior part",
    "Certificate",
    "Paired with scratch",
    "KL",
    "True Gibbs risk",
    "Mean's accuracy",
    "Hold-out bound",
)


def main(run: Path, out: Path, tuning: Path = TUNING, results: Path = RESULTS) -> str:
    """Uses the data, the test tasks and the encoder of a finished LML `run`.

    It also writes `certificate_table.json` into `results`.
    """
    study = Study(run, out)
    priors = json.loads(tuning.read_bytes())["priors"]
    found = study.results({name: prior["chosen"] for name, prior in priors.items()})
    numbers = {
        name: {
            "prior_fraction": result["settings"]["prior_fraction"],
            "certificate": result["certificate"]["mean"],
            "less_scratch": paired([result], [found[BASELINE]], "certificate"),
            "kl": result["certificate"]["mean_kl"],
            "gibbs_risk": float(np.mean(result["certificate"]["gibbs_risk_per_task"])),
            "posterior_mean_accuracy": result["certificate"]["posterior_mean_accuracy"],
            "holdout": result["certificate"]["holdout_mean"],
        }
        for name, result in found.items()
    }
    write_json(results / "certificate_table.json", numbers)
    rows = [COLUMNS, ("---",) * len(COLUMNS), *(_cells(*each) for each in numbers.items())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(name: str, row: Row) -> tuple[str, ...]:
    return (
        name,
        f"{row['prior_fraction']:.0%}",
        f"{row['certificate']:.3f}",
        "" if name == BASELINE else "{mean:+.4f} ± {ci95:.4f}".format(**row["less_scratch"]),
        f"{row['kl']:.2f}",
        f"{row['gibbs_risk']:.3f}",
        f"{row['posterior_mean_accuracy']:.1%}",
        f"{row['holdout']:.3f}",
    )


if __name__ == "__main__":
    print(tyro.cli(main))

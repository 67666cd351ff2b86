"""The certificate of each prior on the same test tasks, as a Markdown table.

    python -m experiments.certificate_table --run runs/lml --out runs/priors

Each prior takes the settings that `experiments.tune` chose for it. The same command resumes.
"""

import json
from pathlib import Path

import numpy as np
import tyro

from experiments.study import Study, paired

TUNING = Path(__file__).with_name("results") / "tuning.json"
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


def main(run: Path, out: Path, tuning: Path = TUNING) -> str:
    """Uses the data, the test tasks and the encoder of a finished LML `run`."""
    study = Study(run, out)
    priors = json.loads(tuning.read_bytes())["priors"]
    results = {name: study.result(**prior["chosen"]) for name, prior in priors.items()}
    rows: list[tuple[str, ...]] = [COLUMNS, ("---",) * len(COLUMNS)]
    for name, result in results.items():
        certificate = result["certificate"]
        gap, ci95 = paired([result], [results[BASELINE]], "certificate").values()
        rows.append(
            (
                name,
                f"{result['settings']['prior_fraction']:.0%}",
                f"{certificate['mean']:.3f}",
                "" if name == BASELINE else f"{gap:+.4f} ± {ci95:.4f}",
                f"{certificate['mean_kl']:.2f}",
                f"{np.mean(certificate['gibbs_risk_per_task']):.3f}",
                f"{certificate['posterior_mean_accuracy']:.1%}",
                f"{certificate['holdout_mean']:.3f}",
            )
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(tyro.cli(main))

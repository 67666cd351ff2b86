"""Tries to beat scratch with a localised prior, on the same frozen trunk.

    python -m experiments.better_priors --run runs/lml --runs runs/study

It scores every attempt on validation classes. Then `lml_best.toml` and its rivals each get the same
tries for their penalty there, and are compared once on test classes. Those runs resume.
"""

from pathlib import Path
from typing import Literal

import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.prior_attempts import validation_curves
from experiments.study import CONFIGS, Settings, Study, paired, pooled, read_settings

BEST = CONFIGS / "lml_best.toml"
PENALTIES = (0.35, 3.0, 30.0, 0.1)
SCALES: dict[str, Settings] = {
    "paper": {"tasks": 5000, "queries": 50, "steps": (100, 200, 400, 800, 1600)},
    "cpu": {"tasks": 600, "queries": 15, "steps": (100, 400)},
}


def main(
    run: Path,
    runs: Path,
    scale: Literal["cpu", "paper"] = "cpu",
    shots: int = 5,
    out: Path = RESULTS,
) -> Row:
    """Writes `better_priors.json`."""
    size = SCALES[scale]
    tasks = {"shots": shots, "queries": size["queries"], "test_tasks": size["tasks"]}
    study = Study(run, runs, certify=False, **tasks)
    attempts = dict(validation_curves(run, shots=shots, **size))
    shape = {"ways", "split", *tasks}
    contenders: dict[str, Settings] = {
        "scratch": {"method": "scratch"},
        "nearest mean": {"method": "scratch", "scratch_prior": "nearest-mean"},
        "lml": {"method": "lml"},
        "lml_best": {key: value for key, value in read_settings(BEST).items() if key not in shape},
    }
    grid = [{"adapt_penalty": penalty} for penalty in PENALTIES]
    found = {name: study.tuned(grid, **settings) for name, settings in contenders.items()}
    results = study.results({name: contenders[name] | found[name]["chosen"] for name in found})
    for name, result in results.items():
        found[name] |= {
            "accuracy": pooled([result]),
            "prior_accuracy": pooled([result], "prior_accuracy"),
            "lead_over_scratch": paired([result], [results["scratch"]]),
            "lead_over_nearest_mean": paired([result], [results["nearest mean"]]),
        }
    numbers = {"scale": scale, "shots": shots, "attempts": attempts, "test": found}
    write_json(out / "better_priors.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)

"""Compares `lml_best.toml` with plain LML, `scratch` and the nearest mean, on one frozen trunk.

    python -m experiments.better_priors --run runs/lml --runs runs/study

Each gets the same tries for its penalty on validation classes, and is then scored once on test
classes. The same command resumes.
"""

from pathlib import Path

import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import CONFIGS, Settings, Study, paired, pooled, read_settings

BEST = CONFIGS / "lml_best.toml"
PENALTIES = (0.35, 3.0, 30.0, 0.1)


def main(
    run: Path,
    runs: Path,
    shots: int = 5,
    queries: int = 15,
    test_tasks: int = 600,
    out: Path = RESULTS,
) -> Row:
    """Writes `better_priors.json`."""
    tasks = {"shots": shots, "queries": queries, "test_tasks": test_tasks}
    study = Study(run, runs, certify=False, **tasks)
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
    numbers = {"shots": shots, "test": found}
    write_json(out / "better_priors.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
